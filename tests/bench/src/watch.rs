//! Commands and waits that add as little as they can to a measured time.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigHandler, Signal, signal};

use muster_harness::cluster::Cluster;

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

pub fn check_interrupts() {
    assert!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
}

/// Looks every millisecond.
pub fn until(what: &str, condition: impl FnMut() -> bool) {
    wait(what, PATIENCE, Duration::from_millis(1), condition);
}

/// For what may take minutes. Looks twice a second.
pub fn patiently(what: &str, condition: impl FnMut() -> bool) {
    wait(what, 20 * PATIENCE, Duration::from_millis(500), condition);
}

fn wait(what: &str, patience: Duration, pause: Duration, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + patience;
    while !condition() {
        check_interrupts();
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(pause);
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

    pub fn command(&self, name: &str) -> Command {
        let mut command = Command::new(self.cluster.dir().join("c/bin").join(name));
        command.current_dir(self.cluster.dir()).env_clear();
        command.env("PATH", "/usr/bin:/bin").env("TZ", "UTC").env("MUSTER_SOCKET", &self.socket);
        command
    }

    /// The output of a command that must succeed.
    pub fn run(&self, name: &str, arguments: &[&str]) -> String {
        let output = self.command(name).args(arguments).output().unwrap();
        assert!(output.status.success(), "{name} {arguments:?} failed: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into()
    }

    pub fn sbatch(&self, options: &str, script: &str) -> u64 {
        let arguments = options.split_whitespace().chain(["--parsable", "-o", "/dev/null", "--wrap", script]);
        self.run("sbatch", &arguments.collect::<Vec<_>>()).trim().parse().unwrap()
    }
}
