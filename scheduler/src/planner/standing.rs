//! Where jobs stand in the queue at one moment: a reservation, tier, then damped priority, then seniority.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use muster_proto::{JobId, Timestamp, pb};

use super::entry::{Entry, Seniority};
use super::places::Place;
use super::precedence::{Floors, Lead};
use super::queue::Queue;
use super::waiting::Kind;
use crate::job::Job;
use crate::priority::{self, Credentials, Scales, UNDAMPED};
use crate::site::NodeIndex;
use crate::state::State;

/// A job, or one task of an array's record.
pub type TaskId = (JobId, Option<u32>);

/// What a job keeps from one pass to the next while it holds a reservation.
#[derive(Clone, Debug)]
pub struct Kept {
    pub damping: u32,
    pub nodes: Vec<NodeIndex>,
}

/// The lower, the sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    lead: Reverse<Lead>,
    tier: Reverse<u32>,
    /// In millionths, so that damping tells even among priorities of 1.
    priority: Reverse<u64>,
    seniority: Seniority,
}

impl Position {
    pub fn lead(&self) -> Lead {
        self.lead.0
    }

    pub fn priority(&self) -> u32 {
        damped(self.priority.0)
    }
}

pub fn damped(millionths: u64) -> u32 {
    u32::try_from(millionths / u64::from(UNDAMPED)).unwrap_or(u32::MAX).max(1)
}

#[derive(Clone, Default)]
pub struct Standings {
    pub state: State,
    pub queue: Queue,
    pub scales: Arc<Scales>,
    pub now: Timestamp,
    kept: Arc<BTreeMap<TaskId, Kept>>,
    /// By owner, the jobs that keep a better factor than the last, with that of their first task.
    spared: BTreeMap<(u32, JobId), u32>,
    /// Of the jobs that have a better factor than the last.
    ranks: BTreeMap<JobId, u64>,
    pub floors: Floors,
}

impl Standings {
    pub fn new(
        state: State,
        queue: Queue,
        scales: Arc<Scales>,
        kept: Arc<BTreeMap<TaskId, Kept>>,
        now: Timestamp,
    ) -> Self {
        let mut this = Self { state, queue, scales, now, kept, ..Self::default() };
        let last = priority::damping(this.damping_steps(), u64::MAX);
        let spared = this.kept.iter().rev().filter(|(_, kept)| kept.damping > last);
        this.spared =
            spared.filter_map(|((id, _), kept)| Some(((this.state.job(*id)?.uid, *id), kept.damping))).collect();
        let special = priority::last_special_rank(this.damping_steps());
        let owners = this.queue.waiting.owners().take_while(|_| special > 0);
        let owners = owners.filter(|&uid| this.queue.started_by(uid) < special);
        this.ranks = owners.flat_map(|uid| this.ranks_of(uid).take_while(|&(_, rank)| rank <= special)).collect();
        if this.state.site().preemption.by_qos {
            this.floors = this.find_floors();
        }
        this
    }

    fn find_floors(&self) -> Floors {
        let spared = self.spared().filter_map(|id| Entry::of(self.state.job(id)?, &self.state)).collect_vec();
        let could_start = |entry: &Entry| {
            let (state, job) = (&self.state, self.job(entry));
            state.is_reservation_open(job, self.now) && state.hindrance_everywhere(job, self.now).is_none()
        };
        let (free, held): (Vec<_>, Vec<_>) = self.queue.waiting.heads().partition(could_start);
        // What holds the first job of a track need not hold those of other shapes.
        let held: BTreeSet<_> = held.iter().filter_map(|head| self.queue.waiting.track(head)).collect();
        let lanes = self
            .queue
            .waiting
            .kinds()
            .filter(|_| !held.is_empty())
            .flat_map(|kind: &Kind| kind.lanes().filter(|lane| held.contains(&kind.track(&lane.party))));
        let others = lanes.chain(spared).filter(could_start).collect_vec();
        let waiting = free.iter().chain(&others).filter_map(|entry| {
            Some((&*self.job(entry).patron.qos, self.position(entry, self.places(entry).first()?, 0).lead()))
        });
        let suspended = self.queue.suspended.iter().filter_map(|&id| self.state.job(id));
        Floors::new(
            self.state.directory(),
            waiting.chain(suspended.map(|job| (&*job.patron.qos, self.lead_to_resume(job)))),
        )
    }

    pub fn lead_to_resume(&self, job: &Job) -> Lead {
        let partition = job.placement().and_then(|placement| self.state.site().partition_named(&placement.partition));
        let lead = Lead::suspended(partition.map_or(0, |partition| partition.priority_tier));
        self.floors.lift(&job.patron.qos, lead.within(job.reservation))
    }

    pub fn damping_steps(&self) -> &[pb::DampingStep] {
        &self.state.site().priority.user_damping
    }

    /// Best first. None while all of its partitions are closed to it.
    pub fn places(&self, entry: &Entry) -> &[Place] {
        self.queue.waiting.kind(&entry.shape).map_or(&[], |kind| &kind.places)
    }

    /// The places at which it has a turn. A heterogeneous job has one turn, for all the places of all its components.
    pub fn turns(&self, entry: &Entry) -> Range<usize> {
        match entry.party.others {
            None => 0..self.places(entry).len(),
            Some(_) => 0..usize::from(entry.with_others().all(|each| !self.places(each).is_empty())),
        }
    }

    pub fn job(&self, entry: &Entry) -> &Arc<Job> {
        self.state.job(entry.id()).expect("the queue follows the state")
    }

    /// The user's waiting jobs in order, each with the rank of its first task. Those that a reservation
    /// has spared come first, or each new job could take the first rank and keep it.
    pub fn ranks_of(&self, uid: u32) -> impl Iterator<Item = (JobId, u64)> + '_ {
        let undamped = |entry: &Entry| Some(self.position_with(entry, self.places(entry).first()?, UNDAMPED));
        let tracks = self.queue.waiting.tracks_of(uid);
        let in_order = tracks.map(|track| track.map_while(move |entry| Some((undamped(&entry)?, entry.id())))).kmerge();
        let in_order = in_order.filter_map(|(_, id)| self.state.job(id));
        let spared = self.spared.range((uid, JobId::MIN)..=(uid, JobId::MAX)).filter_map(|((_, id), &damping)| {
            let job = self.state.job(*id)?;
            Some(((Reverse(damping), undamped(&Entry::of(job, &self.state)?)?), job))
        });
        let spared = spared.sorted_by_key(|(order, _)| *order).map(|(_, job)| job);
        let jobs = spared.chain(in_order.filter(move |job| !self.spared.contains_key(&(uid, job.id()))));
        jobs.scan(self.queue.started_by(uid) + 1, |next, job| {
            let rank = *next;
            *next += job.task_count().min(self.state.array_room(job));
            Some((job.id(), rank))
        })
    }

    /// Jobs whose reservations have spared them some damping, and so may be out of their lanes' order.
    pub fn spared(&self) -> impl Iterator<Item = JobId> + '_ {
        self.spared.keys().map(|(_, job)| *job)
    }

    /// `nth` counts the record's tasks from 0.
    pub fn kept(&self, id: JobId, nth: u64) -> Option<&Kept> {
        self.kept.range((id, None)..=(id, Some(u32::MAX))).next()?;
        self.kept.get(&task_id(self.state.job(id)?, nth))
    }

    /// In millionths.
    pub fn damping(&self, entry: &Entry, nth: u64) -> u32 {
        let qos = || self.state.directory().qos(&entry.party.patron.qos);
        let is_exempt = || qos().is_some_and(|qos| qos.has(pb::QosFlag::NoDamping));
        if entry.party.fixed_priority.is_some() || self.damping_steps().is_empty() || is_exempt() {
            return UNDAMPED;
        }
        let rank = self.ranks.get(&entry.id()).map_or(u64::MAX, |rank| rank + nth);
        priority::damping(self.damping_steps(), rank).max(self.kept(entry.id(), nth).map_or(0, |kept| kept.damping))
    }

    pub fn position(&self, entry: &Entry, place: &Place, nth: u64) -> Position {
        let own = self.position_with(entry, place, self.damping(entry, nth));
        if entry.party.others.is_some() {
            // It preempts nobody, and so is lifted over nobody.
            return own;
        }
        Position { lead: Reverse(self.floors.lift(&entry.party.patron.qos, own.lead())), ..own }
    }

    /// A heterogeneous job stands at the last place of any component, so that none is carried past jobs that are ahead
    /// of it.
    fn position_with(&self, entry: &Entry, place: &Place, damping: u32) -> Position {
        let position = |job: Credentials, own: &Entry, place: &Place| {
            let priority =
                u64::from(self.scales.priority(&self.state, job, place.points, self.now)) * u64::from(damping);
            Position {
                lead: Reverse(Lead::new(place.tier, priority).within(own.shape.0.demand().reservation)),
                tier: Reverse(place.tier),
                priority: Reverse(priority),
                seniority: entry.seniority,
            }
        };
        let own = position(entry.credentials(), entry, place);
        if entry.party.others.is_none() {
            return own;
        }
        let all = self
            .state
            .components(self.job(entry))
            .map(|job| Credentials::of(job, &self.state))
            .zip(entry.with_others());
        all.filter_map(|(job, each)| Some(position(job, each, self.places(each).last()?))).fold(own, Ord::max)
    }
}

pub fn task_id(job: &Job, nth: u64) -> TaskId {
    (job.id(), job.record.tasks.as_ref().and_then(|tasks| tasks.iter().nth(nth as usize)))
}
