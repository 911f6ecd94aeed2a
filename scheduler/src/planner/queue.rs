//! The jobs that the planner has to think about, kept up to date from `apply`'s events.
//!
//! Waiting jobs fall into lanes: one owner's, of one shape, association, QOS and nice value. A lane's order never
//! changes with time, and if its first job cannot start then none can, so a pass need not read the rest.

use std::cmp::Ordering;
use std::ops::Bound;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use muster_proto::pb::{self, JobState};
use muster_proto::{JobId, Timestamp};

use super::prey::Hunter;
use crate::accounts::Patron;
use crate::job::Job;
use crate::priority::waiting_since;
use crate::shape::Shape;
use crate::state::State;

/// Compares by what is asked for.
#[derive(Clone, Debug)]
pub struct ShapeKey(pub Arc<Shape>);

impl Ord for ShapeKey {
    fn cmp(&self, other: &Self) -> Ordering {
        if Arc::ptr_eq(&self.0, &other.0) { Ordering::Equal } else { self.0.demand().cmp(other.0.demand()) }
    }
}

impl PartialOrd for ShapeKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ShapeKey {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for ShapeKey {}

/// Breaks ties of priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seniority {
    since: Timestamp,
    origin: JobId,
    task: u32,
    pub job: JobId,
}

impl Seniority {
    const FIRST: Self = Self { since: Timestamp::MIN, origin: JobId::MIN, task: 0, job: JobId::MIN };
    const LAST: Self = Self { since: Timestamp::MAX, origin: JobId::MAX, task: u32::MAX, job: JobId::MAX };
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub uid: u32,
    nice: i32,
    fixed_priority: Option<u32>,
    pub patron: Patron,
    pub shape: ShapeKey,
    /// With a heterogeneous job's leader: the lanes that its other components would have.
    pub others: Option<Arc<Vec<Entry>>>,
    pub seniority: Seniority,
}

impl Entry {
    /// A heterogeneous job has one, its leader's, while each of its components would.
    pub fn of(job: &Job, state: &State) -> Option<Self> {
        let own = Self::alone(job, state).filter(|_| job.record.is_leader())?;
        if !job.is_component() {
            return Some(own);
        }
        let lane = |other: &Arc<Job>| Some(Self { seniority: Seniority::FIRST, ..Self::alone(other, state)? });
        let others = state.components(job).skip(1).map(lane).collect::<Option<_>>()?;
        Some(Self { others: Some(Arc::new(others)), ..own })
    }

    /// None unless the record waits for nothing but resources, or its array's throttle.
    pub fn alone(job: &Job, state: &State) -> Option<Self> {
        let waits = job.state() == JobState::Pending && job.record.eligible != 0 && job.record.claim.is_none();
        let shape = job.shape.as_ref().filter(|shape| waits && shape.can_ever_run())?;
        Some(Self {
            uid: job.uid,
            nice: job.nice,
            fixed_priority: job.fixed_priority,
            patron: job.patron.clone(),
            shape: ShapeKey(shape.clone()),
            others: None,
            seniority: Seniority {
                since: waiting_since(job, &state.site().priority).unwrap_or(0),
                origin: job.origin(),
                task: job.record.tasks.as_ref().and_then(pb::TaskSet::first).unwrap_or(0),
                job: job.id(),
            },
        })
    }

    /// Itself, and then those of the other components.
    pub fn with_others(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.others.iter().flat_map(|others| others.iter()))
    }

    fn end_of_lane(&self) -> Self {
        Self { seniority: Seniority::LAST, ..self.clone() }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Queue {
    waiting: OrdSet<Entry>,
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
    /// Adds the job as it is in that state, or takes it out again.
    pub fn list(&mut self, job: &Job, state: &State, present: bool) {
        let set = |set: &mut OrdSet<JobId>| if present { set.insert(job.id()) } else { set.remove(&job.id()) };
        if let Some(entry) = Entry::of(job, state) {
            if present {
                self.waiting.insert(entry)
            } else {
                self.waiting.remove(&entry)
            };
        }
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
        self.waiting.is_empty() && self.claimants.is_empty() && self.suspended.is_empty()
    }

    pub fn waiting_count(&self) -> usize {
        self.waiting.len()
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.waiting.iter()
    }

    /// The first entry of each lane, by owner.
    pub fn lanes(&self) -> impl Iterator<Item = &Entry> {
        std::iter::successors(self.waiting.get_min(), |entry| self.waiting.get_next(&entry.end_of_lane()))
    }

    pub fn first_in_lane(&self, entry: &Entry) -> Option<&Entry> {
        self.waiting.get_next(&Entry { seniority: Seniority::FIRST, ..entry.clone() })
    }

    pub fn next_in_lane(&self, entry: &Entry) -> Option<&Entry> {
        self.waiting.range::<_, Entry>((Bound::Excluded(entry), Bound::Included(&entry.end_of_lane()))).next()
    }

    pub fn started_by(&self, uid: u32) -> u64 {
        self.started.get(&uid).copied().unwrap_or(0)
    }

    /// Whether this user's jobs may fit where the same jobs of others do not, or the reverse.
    pub fn is_exclusive_user(&self, uid: u32) -> bool {
        self.exclusive_users.contains_key(&uid)
    }

    pub fn has_prey_for(&self, hunter: Hunter) -> bool {
        match hunter {
            Hunter::Tier(tier) => self.preemptable.get_min().is_some_and(|(lowest, _)| *lowest < tier),
            Hunter::Qos(prey) => prey.iter().any(|qos| self.placed.contains_key(qos.as_str())),
        }
    }
}
