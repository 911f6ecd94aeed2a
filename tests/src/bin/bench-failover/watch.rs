//! Commands and waits that add as little as they can to a measured time.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use muster_tests::cluster::Cluster;
use nix::sys::signal::{SigHandler, Signal, signal};

const PATIENCE: Duration = Duration::from_secs(90);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Makes the next wait panic instead, which takes the cluster down.
pub fn catch_interrupts() {
    extern "C" fn note(_: i32) {
        INTERRUPTED.store(true, Ordering::Relaxed);
    }
    for interrupt in [Signal::SIGINT, Signal::SIGTERM] {
        // SAFETY: the handler only stores to an atomic.
        unsafe { signal(interrupt, SigHandler::Handler(note)) }.unwrap();
    }
}

/// Looks every millisecond.
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Runs the cluster's commands without a shell.
pub struct Commands<'a> {
    cluster: &'a Cluster,
    socket: String,
}

impl<'a> Commands<'a> {
    pub fn of(cluster: &'a Cluster) -> Self {
        Self { cluster, socket: cluster.ok("echo \"$MUSTER_SOCKET\"") }
    }

    /// The output of a command that must succeed.
    pub fn run(&self, name: &str, arguments: &[&str]) -> String {
        let mut command = Command::new(self.cluster.dir().join("c/bin").join(name));
        command.args(arguments).current_dir(self.cluster.dir()).env_clear();
        let output = command.env("PATH", "/usr/bin:/bin").env("MUSTER_SOCKET", &self.socket).output().unwrap();
        assert!(output.status.success(), "{name} {arguments:?} failed: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into()
    }

    pub fn sbatch(&self, options: &str, script: &str) -> u64 {
        let arguments = options.split_whitespace().chain(["--parsable", "-o", "/dev/null", "--wrap", script]);
        self.run("sbatch", &arguments.collect::<Vec<_>>()).trim().parse().unwrap()
    }
}
