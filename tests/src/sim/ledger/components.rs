//! The two components of a heterogeneous job enter the queue, start and return to it together, each on nodes of its own.

use std::collections::BTreeMap;

use muster_proto::pb::{self, JobState, PreemptMode, RunId};

use super::{Check, Ledger};

const FOLLOWER: &str = "+1";

/// Each component's record as last stored, by name.
pub type Components = BTreeMap<String, pb::JobRecord>;

pub fn follower_of(leader: &str) -> String {
    format!("{leader}{FOLLOWER}")
}

/// Any other job is its own leader.
pub fn leader_of(name: &str) -> &str {
    name.strip_suffix(FOLLOWER).unwrap_or(name)
}

/// The leader's run that goes with a run of this job.
pub(super) fn leading_run(name: &str, run: RunId) -> RunId {
    RunId { job: run.job - u64::from(leader_of(name) != name), ..run }
}

fn nodes(record: &pb::JobRecord) -> impl Iterator<Item = &String> {
    record.run.iter().flat_map(|run| &run.placement).flat_map(|it| &it.shares).map(|share| &share.node)
}

fn discord(leader: &pb::JobRecord, follower: &pb::JobRecord) -> Option<&'static str> {
    let is_pending = |record: &pb::JobRecord| record.state() == JobState::Pending;
    let is_waiting = |record: &pb::JobRecord| record.run.as_ref().map(|run| run.is_waiting());
    let faults = [
        (follower.id != leader.id + 1, "have ids that do not follow each other"),
        (leader.runs != follower.runs || is_pending(leader) != is_pending(follower), "have not started together"),
        (is_waiting(leader) != is_waiting(follower), "have not passed their prologs together"),
        (nodes(leader).any(|node| nodes(follower).any(|other| node == other)), "share a node"),
        (leader.ending.is_some() && follower.ending.is_none(), "are not ending together"),
        (leader.state().is_finished() && !follower.state().is_finished(), "have not finished together"),
    ];
    faults.into_iter().find(|(is_so, _)| *is_so).map(|(_, fault)| fault)
}

impl Ledger {
    /// The job's other component, if it has one.
    pub fn partner(&self, name: &str) -> Option<String> {
        match leader_of(name) {
            leader if leader != name => Some(leader.to_owned()),
            _ => self.jobs.by_name.get(name)?.wish.follower.as_ref().map(|_| follower_of(name)),
        }
    }

    /// With its run that goes with this one.
    pub(super) fn partner_in(&self, name: &str, run: RunId) -> Option<(String, RunId)> {
        let job = if leader_of(name) == name { run.job + 1 } else { run.job - 1 };
        Some((self.partner(name)?, RunId { job, ..run }))
    }

    /// A heterogeneous job is evicted only if both components may be ended, and is requeued if either would be.
    pub(super) fn eviction_mode(&self, name: &str) -> PreemptMode {
        let mode = |name: &str| self.site.preempt_mode(&self.jobs.by_name[name].wish);
        match self.partner(name).map(|partner| [mode(name), mode(&partner)]) {
            None => mode(name),
            Some(both) if both.contains(&PreemptMode::Off) || both.contains(&PreemptMode::Suspend) => PreemptMode::Off,
            Some(both) if both.contains(&PreemptMode::Requeue) => PreemptMode::Requeue,
            Some(_) => PreemptMode::Cancel,
        }
    }

    /// `written` are the jobs that one entry stored.
    pub(super) fn check_components(&mut self, written: &[(String, Box<pb::JobRecord>)]) {
        let written: Vec<_> = written.iter().filter(|(name, _)| self.partner(name).is_some()).collect();
        for (name, record) in &written {
            let before = self.components.insert(name.clone(), pb::JobRecord::clone(record)).unwrap_or_default();
            if leader_of(name) == name && record.runs > before.runs {
                self.count(if record.runs > 1 {
                    "components started together again"
                } else {
                    "components started together"
                });
            }
        }
        for leader in written.into_iter().map(|(name, _)| leader_of(name)) {
            let fault = match self.components.get(leader).zip(self.components.get(&follower_of(leader))) {
                Some((leader, follower)) => discord(leader, follower),
                None => Some("have not entered the queue together"),
            };
            fault
                .into_iter()
                .for_each(|fault| self.fail(Check::Together, format!("the components of {leader} {fault}")));
        }
    }
}
