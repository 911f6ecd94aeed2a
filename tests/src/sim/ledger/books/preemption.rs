//! A run is preempted only by a job that has the right to, and in the way that is set for it.

use muster_proto::pb::{self, EndCause, PreemptMode, RunId};

use super::{Queued, Step};
use crate::sim::ledger::{Check, Ledger};
use crate::sim::site::Partition;

/// Each preemption that its record tells of: the run, the preemptor, and whether it was a suspension.
fn preemptions(old: &Queued, job: &Queued) -> Vec<(RunId, u64, bool)> {
    let by = |ending: Option<&pb::Ending>| ending.filter(|it| it.cause() == EndCause::Preempted).map(|it| it.by_job);
    let Some(run) = old.run_id() else { return Vec::new() };
    let latest = job.record.run.as_deref().filter(|latest| latest.id == Some(run));
    let ending = if latest.is_some() { &job.record.ending } else { &job.record.previous_ending };
    let suspender = latest.and_then(|it| it.suspension).map(|it| it.by_job).filter(|&by| by != 0);
    let ended = by(ending.as_deref()).map(|by| (run, by, false));
    ended.into_iter().chain(suspender.map(|by| (run, by, true))).collect()
}

impl Ledger {
    pub(super) fn check_preemptions(&mut self, step: &Step) {
        for (old, victim) in step.written().filter_map(|(old, job)| Some((old?, job))) {
            for (run, by, is_suspension) in preemptions(old, victim) {
                if self.books.preempted.insert((run, by)) {
                    self.check_preemption(step, victim, by, is_suspension);
                }
            }
        }
    }

    fn check_preemption(&mut self, step: &Step, victim: &Queued, by: u64, is_suspension: bool) {
        let Some(hunter) = step.after.jobs.get(&by) else {
            return self.fail(Check::Preemption, format!("{} is preempted by job {by}, which is unknown", victim.name));
        };
        let lists_it = |qos: &pb::Qos| qos.preempts.iter().any(|name| name == victim.wish.qos());
        let has_right = match step.accounting.preempts_by_qos {
            true => step.directories.iter().any(|directory| directory.qos(hunter.wish.qos()).is_some_and(lists_it)),
            false => hunter.wish.partition == Partition::Urgent,
        };
        let mode = self.site.preempt_mode(&victim.wish);
        if !has_right || mode == PreemptMode::Off || is_suspension != (mode == PreemptMode::Suspend) {
            let describe = |job: &Queued| format!("{} ({})", job.name, job.wish);
            self.fail(Check::Preemption, format!("{} is preempted by {}", describe(victim), describe(hunter)));
        }
        if step.accounting.preempts_by_qos {
            self.note_count("preemptions by QOS", format_args!("{} by {}, {mode:?}", victim.name, hunter.name));
            if victim.wish.license.is_some() && hunter.wish.license.is_some() {
                self.count("preemptions by QOS among license holders");
            }
        }
    }
}
