//! The jobs that the planner has to think about, kept up to date from `apply`'s events.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use muster_proto::JobId;
use muster_proto::pb::{self, JobState};

use super::entry::Entry;
use super::prey::Hunter;
use super::waiting::Waiting;
use crate::job::Job;
use crate::priority::Scales;
use crate::shape::Shape;
use crate::state::State;

#[derive(Clone, Debug, Default)]
pub struct Queue {
    pub waiting: Waiting,
    pub claimants: OrdSet<JobId>,
    /// Those that resume as soon as there is room.
    pub suspended: OrdSet<JobId>,
    /// Jobs that have started or have a claim, by owner.
    started: OrdMap<u32, u64>,
    /// Runs and claims that a higher tier could evict, by their tier.
    preemptable: OrdMap<u32, u64>,
    /// Under `preempt/qos`, all runs and claims, by QOS.
    placed: OrdMap<Arc<str>, u64>,
    /// Jobs that keep other users off their nodes, or would, by owner.
    exclusive_users: OrdMap<u32, u64>,
}

fn count<K: Ord + Clone>(counts: &mut OrdMap<K, u64>, key: K, present: bool) {
    let count = counts.entry(key.clone()).or_default();
    *count = if present { *count + 1 } else { *count - 1 };
    if *count == 0 {
        counts.remove(&key);
    }
}

impl Queue {
    pub fn new(state: &State, scales: &Scales) -> Self {
        let mut this = Self::default();
        let jobs = state.jobs().inspect(|job| this.note(job, state, true));
        this.waiting = Waiting::new(jobs.filter_map(|job| Entry::of(job, state)), state, scales);
        this
    }

    /// Adds the job as it is in that state, or takes it out again.
    pub fn list(&mut self, job: &Job, state: &State, scales: &Scales, present: bool) {
        match Entry::of(job, state) {
            Some(entry) if present => self.waiting.insert(entry, state, scales),
            Some(entry) => self.waiting.remove(entry),
            None => {}
        }
        self.note(job, state, present);
    }

    fn note(&mut self, job: &Job, state: &State, present: bool) {
        let set = |set: &mut OrdSet<JobId>| if present { set.insert(job.id()) } else { set.remove(&job.id()) };
        if job.record.claim.is_some() {
            set(&mut self.claimants);
        }
        if job.state() == JobState::Suspended && job.suspension().is_some_and(|s| !s.until_lifted) {
            set(&mut self.suspended);
        }
        let runs = job.run().is_some() && !job.is_ending();
        if runs || job.record.claim.is_some() {
            count(&mut self.started, job.uid, present);
            if state.site().preemption.by_qos {
                count(&mut self.placed, job.patron.qos.clone(), present);
            }
        }
        let asks_alone = |shape: &Arc<Shape>| shape.routes().iter().any(|route| route.terms.exclusive_user);
        let is_alone = job.placement().map_or(job.shape.as_ref().is_some_and(asks_alone), |run| run.exclusive_user);
        if is_alone && !job.state().is_finished() {
            count(&mut self.exclusive_users, job.uid, present);
        }
        let partition = job
            .placement()
            .filter(|_| runs)
            .or(job.claimed())
            .and_then(|run| state.site().partition_named(&run.partition));
        if let Some(partition) =
            partition.filter(|partition| state.site().preempt_mode(partition) != pb::PreemptMode::Off)
        {
            count(&mut self.preemptable, partition.priority_tier, present);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.count() == 0 && self.claimants.is_empty() && self.suspended.is_empty()
    }

    pub fn started_by(&self, uid: u32) -> u64 {
        self.started.get(&uid).copied().unwrap_or(0)
    }

    /// Whether this user's jobs may fit where the same jobs of others do not, or the reverse.
    pub fn is_exclusive_user(&self, uid: u32) -> bool {
        self.exclusive_users.contains_key(&uid)
    }

    pub fn has_exclusive_users(&self) -> bool {
        !self.exclusive_users.is_empty()
    }

    /// For any job of that tier.
    pub fn may_have_prey_for(&self, tier: u32) -> bool {
        !self.placed.is_empty() || self.has_prey_for(Hunter::Tier(tier))
    }

    pub fn has_prey_for(&self, hunter: Hunter) -> bool {
        match hunter {
            Hunter::Tier(tier) => self.preemptable.get_min().is_some_and(|(lowest, _)| *lowest < tier),
            Hunter::Qos(prey) => prey.iter().any(|qos| self.placed.contains_key(qos.as_str())),
        }
    }
}
