//! What each step on this node has used: looks at `/proc` while it runs, and its summary afterwards.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use muster_proto::limits::STEPS_KEPT;
use muster_proto::pb::{EndCause, Exit, StepSummary, TaskUsage};
use nix::libc::SIGKILL;

use crate::processes::Table;

const NAME_CHARS: usize = 64;

#[derive(Default)]
pub struct Meter {
    live: BTreeMap<u32, (StepSummary, Vec<TaskUsage>)>,
    /// The latest, and the script's, whose id is above them all.
    pub ended: BTreeMap<u32, StepSummary>,
    count: usize,
    /// The kernel keeps each process's peak, but only a look finds that of a task of several processes.
    interval: Option<Duration>,
    pub sample_at: Option<Instant>,
}

impl Meter {
    /// With 0, it looks only when it is asked to.
    pub fn sampling_every(seconds: u32) -> Self {
        Self { interval: (seconds > 0).then(|| Duration::from_secs(seconds.into())), ..Self::default() }
    }

    fn next_sample(&self) -> Option<Instant> {
        self.interval.filter(|_| !self.live.is_empty()).map(|interval| Instant::now() + interval)
    }

    /// Of `tasks`, only the ranks and process ids are set.
    pub fn started(&mut self, id: u32, name: &str, cpus: u32, tasks: Vec<TaskUsage>) {
        let (name, started) = (name.chars().take(NAME_CHARS).collect(), jiff::Timestamp::now().as_second());
        let summary = StepSummary { id, name, started, tasks: tasks.len() as u32, cpus, ..StepSummary::default() };
        self.live.insert(id, (summary, tasks));
        self.count += 1;
        self.sample_at = self.sample_at.or(self.next_sample());
    }

    /// `outcome` has the exit, the cause and the usage. It is None if the step's process was killed.
    pub fn ended(&mut self, id: u32, outcome: Option<StepSummary>) {
        let Some((summary, tasks)) = self.live.remove(&id) else { return };
        let StepSummary { exit, cause, usage, .. } = outcome.unwrap_or(StepSummary {
            exit: Some(Exit { code: 0, signal: SIGKILL }),
            cause: EndCause::Cancelled.into(),
            ..StepSummary::default()
        });
        let mut usage = usage.unwrap_or_default();
        for task in tasks {
            if task.peak_resident > usage.peak_memory {
                (usage.peak_memory, usage.peak_task) = (task.peak_resident, task.rank);
            }
        }
        let ended = jiff::Timestamp::now().as_second();
        self.ended.insert(id, StepSummary { ended, exit, cause, usage: Some(usage), ..summary });
        if self.ended.len() > STEPS_KEPT {
            self.ended.pop_first();
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn live(&self, id: u32) -> Option<&(StepSummary, Vec<TaskUsage>)> {
        self.live.get(&id)
    }

    pub fn sample(&mut self) {
        let table = Table::read();
        for task in self.live.values_mut().flat_map(|(_, tasks)| tasks) {
            let tree = table.trees(&[task.pid as i32]);
            // A task that has ended keeps its last figures, and its number may be another's later.
            if tree.is_empty() {
                task.pid = 0;
                continue;
            }
            let mut now = TaskUsage { rank: task.rank, pid: task.pid, ..TaskUsage::default() };
            tree.iter().for_each(|process| process.add_usage(&mut now));
            now.peak_resident = now.peak_resident.max(now.resident).max(task.peak_resident);
            now.peak_virtual_size = now.virtual_size.max(task.peak_virtual_size);
            *task = now;
        }
        self.sample_at = self.next_sample();
    }
}

#[cfg(test)]
mod tests {
    use muster_proto::step::BATCH;

    use super::*;

    #[test]
    fn samples_come_at_the_sites_interval_or_never() {
        for (seconds, expected) in [(7, Some(7)), (0, None)] {
            let (mut meter, before) = (Meter::sampling_every(seconds), Instant::now());
            meter.started(0, "step", 1, Vec::new());
            assert_eq!(meter.sample_at.map(|at| (at - before).as_secs()), expected);
        }
    }

    #[test]
    fn only_the_latest_summaries_are_kept_but_every_step_counts() {
        let mut meter = Meter::default();
        for id in [BATCH].into_iter().chain(0..STEPS_KEPT as u32 + 5) {
            meter.started(id, "step", 1, Vec::new());
            meter.ended(id, None);
        }
        assert_eq!((meter.count(), meter.ended.len()), (STEPS_KEPT + 6, STEPS_KEPT));
        assert_eq!((meter.ended.keys().next(), meter.ended.keys().last()), (Some(&6), Some(&BATCH)));
    }
}
