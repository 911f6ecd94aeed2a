//! Carries affinities over from one list of a run's CPUs to another, position by position.

use std::{fs, io};

use nix::errno::Errno;
use nix::unistd::Pid;

use super::{Cpu, CpuSet, threads_of};

pub struct Move<'a> {
    pub old: &'a [Cpu],
    pub new: &'a [Cpu],
}

impl Move<'_> {
    /// `None` for a set that reaches beyond the old CPUs, and so was no binding to them.
    pub fn translate(&self, set: &CpuSet) -> Option<CpuSet> {
        let mut moved = Vec::new();
        for (old, new) in self.old.iter().zip(self.new) {
            if old.threads.iter().all(|thread| set.contains(*thread)) {
                moved.extend(&new.threads);
            } else {
                let pairs = old.threads.iter().zip(new.threads.iter().cycle());
                moved.extend(pairs.filter(|(old, _)| set.contains(**old)).map(|(_, new)| *new));
            }
        }
        (!moved.is_empty() && set.is_within(&threads_of(self.old))).then(|| moved.into_iter().collect())
    }

    /// Moves these processes' threads, around a change of their cpusets, which would wipe their affinities out.
    pub fn apply(&self, processes: &[Pid], change_cpusets: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        // A process may end at any time.
        let entries = processes.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task"))).flatten().flatten();
        let threads = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw));
        let moved = |thread| Some((thread, self.translate(&CpuSet::affinity_of(thread).ok()?)?));
        let affinities = Vec::from_iter(threads.filter_map(moved));
        change_cpusets()?;
        let outcomes = affinities.iter().map(|(thread, set)| (thread, set.set_as_affinity_of(*thread)));
        // One thread's refusal must not leave the others behind.
        let failures = Vec::from_iter(outcomes.filter(|(_, outcome)| !matches!(outcome, Ok(()) | Err(Errno::ESRCH))));
        match failures.first() {
            Some((thread, Err(error))) => Err(io::Error::other(format!("cannot move thread {thread}: {error}"))),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpus::{declared, uniform};

    #[test]
    fn a_binding_keeps_its_place_among_the_runs_cpus() {
        let cpus = uniform(1, 4, 2).cpus_of(&declared(4, 1, 4, 2));
        let change = Move { old: &cpus[..2], new: &cpus[1..3] };
        let moved = |list| change.translate(&CpuSet::parse(list).unwrap()).map(|set| set.to_string());
        assert_eq!(moved("0,4").unwrap(), "1,5");
        assert_eq!(moved("5").unwrap(), "6");
        assert_eq!(moved("0-7"), None);
    }
}
