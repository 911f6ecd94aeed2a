//! The replicas say why each run ended, and that must really have happened.

use muster_proto::pb::{self, EndCause, JobState, RunId};

use super::{Check, Ledger};
use crate::sim::site::Partition;

impl Ledger {
    /// Whether the cluster may have written off a run's share of `node`, without word from it.
    pub(super) fn is_given_up(&self, id: RunId, node: &str) -> bool {
        let Some((placed, placement)) = self.decided.placed.get(&id) else { return false };
        placement.shares.iter().filter(|share| share.node == node).any(|share| {
            self.runs.incarnations.get(node).is_some_and(|current| *current != share.incarnation)
                || self.replicas.verdicts.get(node).is_some_and(|at| at >= placed)
        })
    }

    fn has_happened(&self, name: &str, id: Option<RunId>, ending: &pb::Ending) -> bool {
        let (job, run) = (&self.jobs.by_name[name], id.and_then(|id| self.runs.all.get(&id)));
        match ending.cause() {
            EndCause::Exited => run.is_some_and(|run| run.completed == Some(true)),
            EndCause::TimeLimit => run.is_some_and(|run| run.timed_out),
            EndCause::Cancelled => job.cancel_sent,
            EndCause::Requeued => job.requeues_sent > 0,
            EndCause::Dependency => job.wish.after.as_ref().is_some_and(|first| !self.is_owed(first)),
            EndCause::Preempted => matches!(job.wish.partition, Partition::Requeued | Partition::Cancelled),
            EndCause::NodeFailure => match id {
                Some(id) => self.runs.lost.contains(&id) || self.is_given_up(id, &ending.node),
                None => self.replicas.fleeting.contains(&ending.node),
            },
            EndCause::NodeCannotLaunch | EndCause::OutOfMemory | EndCause::PrologFailed | EndCause::UnknownUser => {
                run.is_none()
            }
            EndCause::LaunchFailed | EndCause::Deadline | EndCause::PartitionRemoved => false,
        }
    }

    fn calls_for_rerun(&self, name: &str, cause: EndCause) -> bool {
        let wish = &self.jobs.by_name[name].wish;
        match cause {
            EndCause::NodeCannotLaunch => true,
            EndCause::Requeued | EndCause::NodeFailure => wish.may_requeue,
            EndCause::Preempted => wish.may_requeue && wish.partition == Partition::Requeued,
            _ => false,
        }
    }

    pub(super) fn check_rerun(&mut self, name: &str, id: RunId, ending: &pb::Ending) {
        let mut runs = self.decided.placed.keys().copied();
        let previous = runs.rfind(|other| (other.job, other.number + 1) == (id.job, id.number));
        if !(self.has_happened(name, previous, ending) && self.calls_for_rerun(name, ending.cause())) {
            self.fail(Check::Rerun, format!("{name} runs again as {id}, after {:?} {}", ending.cause(), ending.node));
        }
        self.count(&format!("reruns after {:?}", ending.cause()));
    }

    pub(super) fn check_outcome(&mut self, name: &str, record: &pb::JobRecord) {
        let (ending, state) = (record.ending.clone().unwrap_or_default(), record.state());
        let cause = ending.cause();
        let fitting = match cause {
            EndCause::Exited => JobState::Completed,
            EndCause::TimeLimit => JobState::Timeout,
            EndCause::NodeFailure => JobState::NodeFail,
            EndCause::Preempted => JobState::Preempted,
            _ => JobState::Cancelled,
        };
        let happened = self.has_happened(name, record.run.as_ref().and_then(|run| run.id), &ending);
        if state != fitting || !happened || self.calls_for_rerun(name, cause) {
            self.fail(Check::Outcome, format!("{name}, job {}, is {state:?} for {cause:?} {}", record.id, ending.node));
        }
        self.note_count(&format!("jobs ended as {state:?}"), record.id);
        self.job(name).is_excused |= state != JobState::Completed;
    }

    /// A restored cluster requeues no run from before, and cannot know how those that are over ended.
    pub(super) fn runs_lose_their_cluster(&mut self) {
        for (&id, run) in &self.runs.all {
            self.jobs.by_name.get_mut(&run.job).expect("a run has a job").wish.may_requeue = false;
            self.runs.lost.extend(run.completed.map(|_| id));
        }
    }

    /// Whether nothing was allowed to keep the job from completing.
    pub(super) fn is_owed(&self, name: &str) -> bool {
        let job = &self.jobs.by_name[name];
        job.id.is_some() && !job.cancel_sent && !job.is_excused
    }

    pub(super) fn check_work_done(&mut self) {
        let undone = self.jobs.by_name.iter().find(|(name, job)| {
            let tasks = job.wish.array.map_or(vec![None], |(size, _)| (0..size).map(Some).collect());
            self.is_owed(name) && !tasks.into_iter().all(|task| self.runs.has_completed(name, task))
        });
        if let Some((name, _)) = undone {
            self.fail(Check::Kept, format!("{name} was acknowledged and never completed"));
        }
    }
}
