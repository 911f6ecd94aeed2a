//! The replicas say why each run ended, and that must really have happened.

use muster_proto::pb::{self, EndCause, JobKind, JobState, PreemptMode, RunId};

use super::components::leading_run;
use super::{Check, Ledger, PartId, leader_of};

impl Ledger {
    /// Whether the cluster may have written off a run's share of `node`, without word from it.
    pub(super) fn is_given_up(&self, id: RunId, node: &str) -> bool {
        let Some((placed, placement)) = self.decided.placed.get(&id) else { return false };
        let has_verdict = self.replicas.verdicts.get(node).is_some_and(|at| at >= placed);
        self.is_of_lost_incarnation(id, node) || (has_verdict && placement.shares.iter().any(|it| it.node == node))
    }

    /// Whether the node has rebooted or lost its spool since the run was placed there.
    pub(super) fn is_of_lost_incarnation(&self, id: RunId, node: &str) -> bool {
        let mut shares = self.decided.placed.get(&id).into_iter().flat_map(|(_, placement)| &placement.shares);
        let current = self.parts.incarnations.get(node);
        shares.any(|share| {
            share.node == node && !share.booting && current.is_some_and(|current| *current != share.incarnation)
        })
    }

    fn is_first_node(&self, id: RunId, node: &str) -> bool {
        self.decided.placed.get(&id).is_some_and(|(_, placement)| placement.shares[0].node == node)
    }

    fn has_happened(&self, name: &str, id: Option<RunId>, ending: &pb::Ending) -> bool {
        if ending.with_job != 0 {
            let (own, its_run) =
                (pb::Ending { with_job: 0, ..ending.clone() }, id.map(|id| RunId { job: ending.with_job, ..id }));
            // Only the leader takes the other with it when it is cancelled or over.
            let spreads = leader_of(name) != name || !matches!(ending.cause(), EndCause::Cancelled | EndCause::Exited);
            return spreads && self.partner(name).is_some_and(|partner| self.has_happened(&partner, its_run, &own));
        }
        let (job, run) = (&self.jobs.by_name[name], id.and_then(|id| self.runs.all.get(&id)));
        let has_befallen = id.is_some_and(|id| self.parts.mishaps_of(id).any(|(_, cause)| cause == ending.cause()));
        match ending.cause() {
            EndCause::Exited => run.is_some_and(|run| run.completed == Some(true)),
            EndCause::TimeLimit if id.is_some_and(|id| self.books.overspent.contains(&id)) => true,
            EndCause::NodeCannotLaunch if self.has_failed_to_boot(id, &ending.node) => true,
            EndCause::TimeLimit | EndCause::OutOfMemory | EndCause::NodeCannotLaunch | EndCause::UnknownUser => {
                has_befallen
            }
            EndCause::PrologFailed => has_befallen && run.is_none(),
            EndCause::Cancelled => job.cancel_sent || has_befallen,
            EndCause::Requeued => job.requeues_sent > 0,
            EndCause::Dependency => job.wish.after.as_ref().is_some_and(|first| !self.is_owed(first)),
            EndCause::Preempted => {
                matches!(self.eviction_mode(name), PreemptMode::Requeue | PreemptMode::Cancel)
            }
            EndCause::NodeFailure => match id {
                Some(id) if job.wish.survives_node_loss && !self.is_first_node(id, &ending.node) => false,
                Some(id) => self.is_lost_on(id, &ending.node),
                None => self.replicas.fleeting.contains(&ending.node),
            },
            EndCause::LaunchFailed | EndCause::Deadline | EndCause::PartitionRemoved => false,
        }
    }

    /// A script that `never_ran` may be tried again even under --no-requeue.
    fn calls_for_rerun(&self, name: &str, cause: EndCause, never_ran: bool) -> bool {
        let wish = &self.jobs.by_name[name].wish;
        match cause {
            _ if wish.kind != JobKind::Batch => false,
            EndCause::NodeCannotLaunch | EndCause::UnknownUser | EndCause::PrologFailed => {
                never_ran || wish.may_requeue
            }
            EndCause::Requeued | EndCause::NodeFailure => wish.may_requeue,
            EndCause::Preempted => wish.may_requeue && self.eviction_mode(name) == PreemptMode::Requeue,
            _ => false,
        }
    }

    pub(super) fn check_rerun(&mut self, name: &str, id: RunId, ending: &pb::Ending) {
        let mut runs = self.decided.placed.keys().copied();
        let previous = runs.rfind(|other| (other.job, other.number + 1) == (id.job, id.number));
        let never_ran = previous.is_none_or(|run| !self.runs.all.contains_key(&leading_run(name, run)));
        if !(self.has_happened(name, previous, ending) && self.calls_for_rerun(name, ending.cause(), never_ran)) {
            self.fail(Check::Rerun, format!("{name} runs again as {id}, after {:?} {}", ending.cause(), ending.node));
        }
        self.count(&format!("reruns after {:?}", ending.cause()));
    }

    pub(super) fn check_outcome(&mut self, name: &str, record: &pb::JobRecord) {
        let (ending, state) = (record.ending.clone().unwrap_or_default(), record.state());
        let (cause, id) = (ending.cause(), record.run.as_ref().and_then(|run| run.id));
        let fitting = match cause {
            EndCause::Exited if self.job(name).wish.exit_code == 0 => JobState::Completed,
            EndCause::Exited | EndCause::PrologFailed | EndCause::UnknownUser => JobState::Failed,
            EndCause::OutOfMemory => JobState::OutOfMemory,
            EndCause::TimeLimit => JobState::Timeout,
            EndCause::NodeFailure | EndCause::NodeCannotLaunch => JobState::NodeFail,
            EndCause::Preempted => JobState::Preempted,
            _ => JobState::Cancelled,
        };
        // When a later node cannot launch, the cluster may not know whether the script has started.
        let never_ran = cause == EndCause::PrologFailed
            || self.has_failed_to_boot(id, &ending.node)
            || id.is_some_and(|id| self.is_first_node(leading_run(name, id), &ending.node));
        if state != fitting || !self.has_happened(name, id, &ending) || self.calls_for_rerun(name, cause, never_ran) {
            self.fail(Check::Outcome, format!("{name}, job {}, is {state:?} for {cause:?} {}", record.id, ending.node));
        }
        if state == JobState::Completed
            && record.run.iter().flat_map(|run| &run.placement).flat_map(|it| &it.shares).any(|share| share.lost)
        {
            self.count("jobs completed without a node");
        }
        self.note_count(&format!("jobs ended as {state:?}"), record.id);
        self.job(name).is_excused |= state != JobState::Completed;
    }

    /// A restored cluster requeues no run from before, and cannot know how those that are over ended.
    pub(super) fn runs_lose_their_cluster(&mut self) {
        self.steps.lose_their_cluster();
        for (&id, run) in &self.runs.all {
            self.jobs.by_name.get_mut(&run.job).expect("a run has a job").wish.may_requeue = false;
            for share in run.shares.iter().filter(|_| run.completed.is_some()) {
                self.parts.note_mishap(PartId { run: id, node: share.node.clone() }, EndCause::NodeFailure);
            }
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
            leader_of(name) == *name
                && self.is_owed(name)
                && !tasks.into_iter().all(|task| self.runs.has_completed(name, task))
        });
        if let Some((name, _)) = undone {
            self.fail(Check::Kept, format!("{name} was acknowledged and never completed"));
        }
    }
}
