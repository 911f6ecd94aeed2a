//! The job's processes on this node: those below the supervisor, and those in its cgroup.

use muster_confine::{Cgroup, Confinement};
use nix::libc::{SIGCONT, SIGKILL, SIGSTOP};
use nix::unistd::{Pid, getpid};

use crate::processes::{self, Process, Table};

pub struct Members<'a> {
    pub cgroup: Option<&'a Cgroup>,
    /// Children of the supervisor that serve the job without being part of it. Their descendants are.
    pub helpers: Vec<i32>,
}

impl Members<'_> {
    /// As a subreaper, the supervisor also has the processes that have daemonised.
    pub fn list(&self) -> Vec<Process> {
        let mut roots = vec![getpid().as_raw()];
        roots.extend(self.cgroup.and_then(|cgroup| cgroup.processes().ok()).into_iter().flatten().map(Pid::as_raw));
        let mut found = Table::read().trees(&roots);
        found.retain(|process| process.pid != roots[0] && !self.helpers.contains(&process.pid));
        found
    }

    pub fn signal(&self, number: i32) {
        match (number, self.cgroup) {
            (SIGKILL, Some(cgroup)) => drop(cgroup.kill()),
            (SIGCONT, Some(cgroup)) => drop(cgroup.thaw()),
            _ => {}
        }
        self.list().iter().for_each(|process| processes::signal_with_job(process.pid, number));
    }

    /// Stops them if `force`, or if none runs any more. Says whether all have stopped.
    pub fn freeze(&self, force: bool) -> bool {
        let found = self.list();
        let all_in = |found: &[Process], states: &str| found.iter().all(|process| states.contains(process.state));
        if !force && !all_in(&found, "Tt") {
            return false;
        }
        if let Some(cgroup) = self.cgroup.filter(|cgroup| cgroup.freeze().is_ok()) {
            return cgroup.is_frozen().unwrap_or(false);
        }
        processes::signal_all(&found, SIGSTOP);
        // One that waits in the kernel with SIGSTOP pending will run no more code of its own.
        let after = self.list();
        all_in(&after, "TtDZ") && after.iter().map(|process| process.pid).eq(found.iter().map(|process| process.pid))
    }

    pub fn pids(&self) -> Vec<Pid> {
        self.list().iter().map(|process| Pid::from_raw(process.pid)).collect()
    }
}

pub fn is_cgroup_empty(confinement: &Confinement) -> bool {
    confinement.cgroup().is_none_or(|cgroup| cgroup.processes().is_ok_and(|found| found.is_empty()))
}
