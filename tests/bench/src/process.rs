//! What the kernel says of a process.

use std::fmt;
use std::time::Duration;

use crate::watch::patiently;
use muster_harness::cluster::Cluster;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

/// In one second.
const IDLE_CPU: Duration = Duration::from_millis(200);

pub struct Process(pub u32);

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kibibytes(pub u64);

impl fmt::Display for Kibibytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} MiB", self.0.div_ceil(1024))
    }
}

impl Process {
    pub fn daemon(cluster: &Cluster, name: &str) -> Self {
        Self(cluster.read(&format!("c/pid/{name}")).trim().parse().unwrap())
    }

    fn read(&self, file: &str) -> String {
        std::fs::read_to_string(format!("/proc/{}/{file}", self.0)).unwrap_or_default()
    }

    fn status(&self, field: &str) -> Option<u64> {
        self.read("status").lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok())
    }

    pub fn memory(&self) -> Kibibytes {
        Kibibytes(self.status("VmRSS:").expect("the process runs"))
    }

    pub fn peak(&self) -> Kibibytes {
        self.peak_if_alive().expect("the process runs")
    }

    pub fn peak_if_alive(&self) -> Option<Kibibytes> {
        self.status("VmHWM:").map(Kibibytes)
    }

    /// A zombie holds its locks until its other threads have gone too.
    pub fn has_exited(&self) -> bool {
        self.peak_if_alive().is_none() && self.status("Threads:").is_none_or(|threads| threads <= 1)
    }

    /// Of all its threads, past and present.
    pub fn cpu_time(&self) -> Duration {
        let clock = clock_getcpuclockid(Pid::from_raw(self.0 as i32)).expect("the process runs");
        clock.now().expect("the process runs").into()
    }

    /// So that its store has no compaction left to do.
    pub fn wait_until_idle(&self) {
        patiently("a replica to come to rest", || {
            let before = self.cpu_time();
            std::thread::sleep(Duration::from_secs(1));
            self.cpu_time() - before < IDLE_CPU
        });
    }
}
