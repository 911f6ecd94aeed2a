//! Heterogeneous jobs. Each component is a record with a shape and a run of its own, and these rules make them one job:
//!
//! - They enter the queue, start, return to the queue and leave it in one step. So all are pending, or none is.
//! - What ends one ends all, except that one other than the leader may be cancelled or time out alone.
//! - Those that end together stay completing until the last node of any is done.
//! - Only the leader has the script, or a holder. The others are allocations that nothing holds.

use std::collections::BTreeSet;

use itertools::Itertools;
use muster_proto::pb::{self, Cause, EndCause, JobState};
use muster_proto::{JobId, limits};

use super::decisions::is_distinct;
use crate::job::Job;
use crate::machine::Machine;
use crate::state::State;

/// Takes a submission apart, the leader first.
pub(super) fn split(
    mut request: pb::JobRequest,
    mut parsed: pb::ParsedRequest,
) -> Result<Vec<(pb::JobRequest, pb::ParsedRequest)>, pb::Refusal> {
    let (requests, lists) = (std::mem::take(&mut request.components), std::mem::take(&mut parsed.components));
    if requests.len() >= limits::COMPONENTS {
        return Err(Cause::InvalidRequest.because(format!("a job may have at most {} components", limits::COMPONENTS)));
    }
    if requests.len() != lists.len() || requests.iter().any(|request| !request.components.is_empty()) {
        return Err(Cause::InvalidRequest.because("a component cannot have components of its own"));
    }
    let follower = |request| pb::JobRequest {
        kind: Some(pb::JobKind::Detached.into()),
        mail_type: None,
        arguments: Vec::new(),
        ..request
    };
    Ok([(request, parsed)].into_iter().chain(requests.into_iter().map(follower).zip(lists)).collect())
}

/// What befell the component `origin`, as the record of the component `id` has it.
pub(super) fn passed_on(ending: &pb::Ending, origin: JobId, id: JobId) -> pb::Ending {
    let origin = if ending.with_job == 0 { origin.0 } else { ending.with_job };
    pb::Ending { with_job: if origin == id.0 { 0 } else { origin }, ..ending.clone() }
}

impl Job {
    /// Whether the other components go on if it ends for this cause.
    pub(super) fn ends_alone(&self, cause: EndCause) -> bool {
        use EndCause::{Cancelled, Exited, OutOfMemory, TimeLimit};
        let will_requeue = self.record.ending.as_ref().is_some_and(|ending| ending.requeue);
        !self.record.is_leader()
            && matches!(cause, Cancelled | TimeLimit | Exited | OutOfMemory)
            && self.run().is_some_and(|run| !run.is_waiting())
            && !will_requeue
    }

    /// It has ended for good, and nothing that befalls another component changes why.
    pub(super) fn is_sealed(&self) -> bool {
        let will_finish = self.record.ending.as_ref().is_some_and(|ending| !ending.requeue);
        self.state().is_finished() || (self.state() == JobState::Completing && will_finish)
    }

    /// Nothing is left of its run on any node, nor for the leader's programs to do.
    pub(super) fn is_over(&self) -> bool {
        self.shares().iter().all(|share| share.done) && !self.is_owed_epilog()
    }

    pub(super) fn require_leader(&self, verb: &str) -> Result<(), pb::Refusal> {
        if self.record.is_leader() {
            return Ok(());
        }
        Err(Cause::NotWholeJob.because(format!("{verb} job {} as a whole", self.record.leader())))
    }
}

impl State {
    /// Refuses components that could each run, but by their counts alone never all at once.
    pub(super) fn check_together(&self, leader: &Job) -> Result<(), pb::Refusal> {
        let demands = self.components(leader).filter_map(|job| Some(job.shape.as_ref()?.demand())).collect_vec();
        let partitions = demands.iter().flat_map(|demand| &demand.partitions).sorted().dedup();
        let nodes = partitions.flat_map(|&partition| self.site.nodes_of(partition)).collect::<BTreeSet<_>>().len();
        let needed: u64 = demands.iter().map(|demand| u64::from(demand.counts.min_nodes)).sum();
        let apart = |fault| Cause::NodeConfigUnavailable.because(format!("components share no node, and {fault}"));
        if needed > nodes as u64 {
            return Err(apart(format!("these need {needed}; their partitions have {nodes}")));
        }
        if !is_distinct(demands.iter().flat_map(|demand| &demand.required)) {
            return Err(apart("two of these name the same".into()));
        }
        let certain = demands.iter().filter(|demand| !demand.any_license).flat_map(|demand| &demand.licenses);
        let licenses = certain.map(|(name, count)| pb::LicenseCount { name: name.clone(), count: *count }).collect();
        super::admission::check_license_totals(self, &pb::LicenseRequest { licenses, any: false })
    }
}

impl Machine {
    /// Makes a change that may be refused halfway, once it has gone through on a copy.
    pub(super) fn all_or_none<T, E>(&mut self, change: impl Fn(&mut Self) -> Result<T, E>) -> Result<T, E> {
        let shapes = std::mem::take(&mut self.shapes);
        let mut rehearsal = Self { state: self.state.clone(), shapes, ..Self::default() };
        let result = change(&mut rehearsal);
        self.shapes = rehearsal.shapes;
        result.and_then(|_| change(self))
    }

    /// Starts all of the job's components, if the decisions start each in order and on nodes of its own.
    pub(super) fn start_together(&mut self, job: &Job, decisions: &[pb::Decision]) {
        let start = |decision: &pb::Decision| match &decision.kind {
            Some(pb::decision::Kind::Start(placement)) => Some((JobId(decision.job), placement.clone())),
            _ => None,
        };
        let starts = decisions.iter().filter_map(start).collect_vec();
        let nodes = starts.iter().flat_map(|(_, placement)| &placement.shares).map(|share| &share.node);
        if starts.iter().map(|(id, _)| id.0).eq(job.record.component_ids()) && is_distinct(nodes) {
            self.all_or_none(|this| starts.iter().cloned().try_for_each(|(id, placement)| this.start(id, placement)))
                .ok();
            if self.state.job(job.id()).and_then(|job| job.run()).is_some_and(|run| run.awaits_components) {
                self.begin_if_ready(job.id());
            }
        }
    }

    /// As in Slurm, the script's exit status is also that of the components that end with the leader.
    pub(super) fn share_exit(&mut self, leader: JobId) {
        let Some(job) = self.state.job(leader).filter(|job| job.is_component()) else { return };
        let exit = job.run().and_then(|run| run.exit);
        let follows =
            |each: &Job| each.is_ending() && each.record.ending.as_ref().is_some_and(|it| it.with_job == leader.0);
        for id in self.state.components(job).filter(|each| follows(each)).map(|each| each.id()).collect_vec() {
            self.edit_run_quietly(id, |run| run.exit = exit);
        }
    }

    pub(super) fn component_ids(&self, job: &Job) -> Vec<JobId> {
        self.state.components(job).map(|job| job.id()).collect()
    }
}
