//! Where jobs stand in the queue at one moment: a reservation, tier, then damped priority, then seniority.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use muster_proto::pb::{self, PartitionState};
use muster_proto::{JobId, Timestamp};

use super::precedence::{Floors, Lead};
use super::queue::{Entry, Queue, Seniority, ShapeKey};
use crate::fit::Terms;
use crate::job::Job;
use crate::priority::{self, Scales, UNDAMPED};
use crate::shape::Shape;
use crate::site::NodeIndex;
use crate::state::State;

/// Those of a job's partitions in which it has the same tier and priority. It has a turn for each place.
#[derive(Debug)]
pub struct Place {
    pub tier: u32,
    points: f64,
    pub routes: Vec<Terms>,
}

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
    places: BTreeMap<ShapeKey, Arc<[Place]>>,
    /// The first entry of each lane, by owner.
    lanes: Vec<Entry>,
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
        let lanes = queue.lanes().cloned().collect_vec();
        let mut this = Self { state, queue, scales, now, kept, ..Self::default() };
        for Entry { shape, .. } in lanes.iter().flat_map(Entry::with_others) {
            if !this.places.contains_key(shape) {
                this.places.insert(shape.clone(), this.find_places(&shape.0));
            }
        }
        this.lanes = lanes;
        let last = priority::damping(this.damping_steps(), u64::MAX);
        let spared = this.kept.iter().rev().filter(|(_, kept)| kept.damping > last);
        this.spared =
            spared.filter_map(|((id, _), kept)| Some(((this.state.job(*id)?.uid, *id), kept.damping))).collect();
        let special = priority::last_special_rank(this.damping_steps());
        let owners = this.lanes.iter().map(|lane| lane.uid).dedup().filter(|_| special > 0);
        this.ranks = owners.flat_map(|uid| this.ranks_of(uid).take_while(|&(_, rank)| rank <= special)).collect();
        if this.state.site().preemption.by_qos {
            this.floors = this.find_floors();
        }
        this
    }

    fn find_floors(&self) -> Floors {
        let spared = self.spared().filter_map(|id| Entry::of(self.state.job(id)?, &self.state)).collect_vec();
        let could_start = |entry: &&Entry| {
            let (state, job) = (&self.state, self.job(entry));
            state.is_reservation_open(job, self.now) && state.hindrance_everywhere(job, self.now).is_none()
        };
        let waiting = self.lanes.iter().chain(&spared).filter(could_start).filter_map(|entry| {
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

    fn find_places(&self, shape: &Shape) -> Arc<[Place]> {
        let mut places = Vec::<Place>::new();
        for route in shape.routes().iter().filter(|route| route.obstacle.is_none()) {
            let partition = self.state.site().partition(route.terms.partition);
            if !matches!(partition.state(), PartitionState::Up | PartitionState::Drain) {
                continue;
            }
            let (tier, points) =
                (partition.priority_tier, priority::shape_points(&self.scales.shape_parts(&self.state, shape, route)));
            let terms = self.state.reservations().adapt(route.terms, shape.demand().reservation);
            match places.iter_mut().find(|place| (place.tier, place.points) == (tier, points)) {
                Some(place) => place.routes.push(terms),
                None => places.push(Place { tier, points, routes: vec![terms] }),
            }
        }
        places.sort_by(|a, b| b.tier.cmp(&a.tier).then(b.points.total_cmp(&a.points)));
        places.into()
    }

    /// Best first. None while all of its partitions are closed to it.
    pub fn places(&self, entry: &Entry) -> &[Place] {
        self.places.get(&entry.shape).map_or(&[], |places| places)
    }

    /// The places at which it has a turn. A heterogeneous job has one turn, for all the places of all its components.
    pub fn turns(&self, entry: &Entry) -> Range<usize> {
        match entry.others {
            None => 0..self.places(entry).len(),
            Some(_) => 0..usize::from(entry.with_others().all(|each| !self.places(each).is_empty())),
        }
    }

    pub fn lanes(&self) -> &[Entry] {
        &self.lanes
    }

    pub fn job(&self, entry: &Entry) -> &Arc<Job> {
        self.state.job(entry.seniority.job).expect("the queue follows the state")
    }

    /// The user's waiting jobs in order, each with the rank of its first task. Those that a reservation
    /// has spared come first, or each new job could take the first rank and keep it.
    pub fn ranks_of(&self, uid: u32) -> impl Iterator<Item = (JobId, u64)> + '_ {
        let own = &self.lanes[self.lanes.partition_point(|lane| lane.uid < uid)..];
        let undamped = |entry: &Entry| Some(self.position_with(entry, self.places(entry).first()?, UNDAMPED));
        let head = move |entry| Some(Reverse((undamped(entry)?, entry)));
        let mut heads: BinaryHeap<_> = own.iter().take_while(|lane| lane.uid == uid).filter_map(head).collect();
        let in_order = std::iter::from_fn(move || {
            let Reverse((_, entry)) = heads.pop()?;
            heads.extend(self.queue.next_in_lane(entry).and_then(head));
            Some(self.job(entry))
        });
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
    pub fn kept(&self, job: &Job, nth: u64) -> Option<&Kept> {
        self.kept.range((job.id(), None)..=(job.id(), Some(u32::MAX))).next()?;
        self.kept.get(&task_id(job, nth))
    }

    /// In millionths.
    pub fn damping(&self, job: &Job, nth: u64) -> u32 {
        let is_exempt =
            || self.state.directory().qos(&job.patron.qos).is_some_and(|qos| qos.has(pb::QosFlag::NoDamping));
        if job.fixed_priority.is_some() || self.damping_steps().is_empty() || is_exempt() {
            return UNDAMPED;
        }
        let rank = self.ranks.get(&job.id()).map_or(u64::MAX, |rank| rank + nth);
        priority::damping(self.damping_steps(), rank).max(self.kept(job, nth).map_or(0, |kept| kept.damping))
    }

    pub fn position(&self, entry: &Entry, place: &Place, nth: u64) -> Position {
        let job = self.job(entry);
        let own = self.position_with(entry, place, self.damping(job, nth));
        if job.is_component() {
            // It preempts nobody, and so is lifted over nobody.
            return own;
        }
        Position { lead: Reverse(self.floors.lift(&job.patron.qos, own.lead())), ..own }
    }

    /// A heterogeneous job stands at the last place of any component, so that none is carried past jobs that are ahead
    /// of it.
    fn position_with(&self, entry: &Entry, place: &Place, damping: u32) -> Position {
        let position = |job: &Job, own: &Entry, place: &Place| {
            let priority =
                u64::from(self.scales.priority(&self.state, job, place.points, self.now)) * u64::from(damping);
            Position {
                lead: Reverse(Lead::new(place.tier, priority).within(own.shape.0.demand().reservation)),
                tier: Reverse(place.tier),
                priority: Reverse(priority),
                seniority: entry.seniority,
            }
        };
        let job = self.job(entry);
        let own = position(job, entry, place);
        if entry.others.is_none() {
            return own;
        }
        let all = self.state.components(job).zip(entry.with_others());
        all.filter_map(|(job, each)| Some(position(job, each, self.places(each).last()?))).fold(own, Ord::max)
    }
}

pub fn task_id(job: &Job, nth: u64) -> TaskId {
    (job.id(), job.record.tasks.as_ref().and_then(|tasks| tasks.iter().nth(nth as usize)))
}
