//! One walk down the queue. Each job in turn starts if that delays nobody ahead of it, or else preempts
//! if it may, or else reserves its earliest start.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use muster_proto::pb::{self, decision};
use muster_proto::{JobId, Timestamp};

use super::board::{Board, Spot};
use super::held::Fate;
use super::queue::ShapeKey;
use super::search::{Search, least_time};
use super::standing::{Kept, Place, Standings, TaskId, task_id};
use super::tenure::needed_from;
use super::turns::{Turn, Turns};
use super::victims::{self, Prey, Quarry};
use crate::fit::{Terms, Topology};
use crate::job::Job;
use crate::site::PartitionIndex;

/// These bound one log entry. The pass that follows it does the rest.
const SHARES_PER_PASS: usize = 4_000;
const PREEMPTIONS_PER_PASS: usize = 64;

const TURNS_BEFORE_YIELDING: u64 = 1_024;

/// What a pass did for one record.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    /// Tasks that start, or get a claim.
    pub started: u64,
    /// Each with the place at which it was made.
    pub reserved: Vec<(usize, Spot)>,
    /// Nobody ahead of it waits for its nodes or licenses.
    pub is_first: bool,
    pub waits_for_switches: bool,
}

#[derive(Default)]
pub struct Outcome {
    pub decisions: Vec<pb::Decision>,
    pub progress: BTreeMap<JobId, Progress>,
    pub kept: BTreeMap<TaskId, Kept>,
    pub wake_at: Option<Timestamp>,
    /// Whether it reached the end of the queue.
    pub complete: bool,
    /// Jobs that reserved at one place, and can start sooner at this later one.
    pub better_places: BTreeMap<JobId, usize>,
}

enum Next {
    /// The record's next task, if it has one.
    Task,
    Job,
    /// Nothing behind it in its lane can do better.
    Lane,
}

pub struct Pass<'a, 'p> {
    standings: &'a Standings,
    topology: &'p Topology,
    board: Board<'a>,
    /// Gets a reservation, however deep in the queue it is.
    subject: Option<JobId>,
    /// An earlier pass's `better_places`.
    chosen_places: &'p BTreeMap<JobId, usize>,
    quarry: Quarry,
    /// Shapes and places for which nothing more can start in this pass; for this owner, if that matters.
    exhausted: BTreeSet<(ShapeKey, usize, Option<u32>)>,
    array_starts: BTreeMap<JobId, u64>,
    reservations: Vec<u32>,
    /// Partitions with a node that a job waits for.
    contested: BTreeSet<PartitionIndex>,
    shares: usize,
    preemptions: usize,
    outcome: Outcome,
}

impl<'a, 'p> Pass<'a, 'p> {
    pub fn new(
        standings: &'a Standings,
        topology: &'p Topology,
        board: Board<'a>,
        subject: Option<JobId>,
        chosen_places: &'p BTreeMap<JobId, usize>,
    ) -> Self {
        Self {
            reservations: vec![0; board.site.partitions().len()],
            standings,
            topology,
            board,
            subject,
            chosen_places,
            quarry: Quarry::default(),
            exhausted: BTreeSet::new(),
            array_starts: BTreeMap::new(),
            contested: BTreeSet::new(),
            shares: 0,
            preemptions: 0,
            outcome: Outcome::default(),
        }
    }

    pub fn run(mut self, has_news: &mut dyn FnMut() -> bool) -> (Outcome, Board<'a>) {
        let Standings { state, queue, .. } = self.standings;
        for job in queue.claimants.iter().filter_map(|&id| state.job(id)) {
            let fate = job.record.claim.as_ref().map(|claim| self.board.settle_claim(job, claim));
            self.record(job, fate);
        }
        let tier_and_priority = |job: &Job| {
            let placement = job.placement()?;
            Some((state.site().partition_named(&placement.partition)?.priority_tier, placement.priority))
        };
        let suspended = queue.suspended.iter().filter_map(|&id| state.job(id));
        let suspended = suspended.map(|job| (tier_and_priority(job).unwrap_or_default(), job));
        let mut suspended = suspended.sorted_by_key(|(standing, _)| Reverse(*standing)).peekable();

        let mut turns = Turns::new(self.standings, self.subject);
        for taken in 1.. {
            let turn = turns.pop();
            // They go before every waiting job of their tier.
            let tier = turn.as_ref().map_or(0, |turn| turn.position.tier());
            for (_, job) in suspended.peeking_take_while(|((own, _), _)| *own >= tier) {
                let fate = (!self.quarry.was_taken(job.id())).then(|| self.board.resume(job)).flatten();
                self.record(job, fate);
            }
            let Some(turn) = turn else {
                self.outcome.complete = true;
                break;
            };
            let job = self.standings.job(&turn.entry);
            match self.take(&turn, job) {
                Next::Task if self.nth(job, turn.place) < job.task_count() => {
                    turns.push(turn.entry, turn.place, self.nth(job, turn.place));
                }
                Next::Task | Next::Job => turns.push_next(&turn),
                Next::Lane => {}
            }
            let is_full = self.shares >= SHARES_PER_PASS || self.preemptions >= PREEMPTIONS_PER_PASS;
            if is_full || (taken % TURNS_BEFORE_YIELDING == 0 && has_news()) {
                break;
            }
        }
        self.wake_at(self.quarry.next_exemption_ends);
        (self.outcome, self.board)
    }

    fn record(&mut self, job: &Job, fate: Option<Fate>) {
        match fate {
            Some(Fate::Decided(kind)) => self.decide(job, kind),
            Some(Fate::Waits(spot)) => {
                self.contest(&spot);
                self.progress(job).reserved.push((0, spot));
            }
            None => {}
        }
    }

    fn decide(&mut self, job: &Job, kind: decision::Kind) {
        self.outcome.decisions.push(pb::Decision {
            job: job.id().0,
            assumed_revision: job.record.revision,
            kind: Some(kind),
        });
    }

    fn wake_at(&mut self, time: Option<Timestamp>) {
        self.outcome.wake_at = self.outcome.wake_at.into_iter().chain(time).min();
    }

    fn progress(&mut self, job: &Job) -> &mut Progress {
        self.outcome.progress.entry(job.id()).or_default()
    }

    /// How many of the record's tasks have had their turn at this place.
    fn nth(&self, job: &Job, place: usize) -> u64 {
        let here = |progress: &Progress| progress.reserved.iter().filter(|(at, _)| *at == place).count() as u64;
        self.outcome.progress.get(&job.id()).map_or(0, |progress| progress.started + here(progress))
    }

    fn contest(&mut self, spot: &Spot) {
        self.contested.extend(spot.nodes().flat_map(|node| self.board.site.partitions_of(node)));
    }

    fn take(&mut self, turn: &Turn, job: &Arc<Job>) -> Next {
        let progress = self.outcome.progress.get(&job.id());
        let (started, reserved) =
            progress.map_or((0, 0), |progress| (progress.started, progress.reserved.len() as u64));
        let throttled = job.array_id().and_then(|array| self.array_starts.get(&array)).copied().unwrap_or(0);
        let left = (job.task_count() - started).min(self.board.state.array_room(job).saturating_sub(throttled));
        if left == 0 || job.last_start().is_some_and(|last| last < self.board.now) {
            return Next::Job;
        }
        self.board.read_licenses(&turn.entry.shape.0.demand().licenses);
        if reserved >= left {
            let is_elsewhere = progress.and_then(|p| p.reserved.last()).is_some_and(|(place, _)| *place != turn.place);
            return if is_elsewhere { self.try_later_place(turn, job) } else { Next::Job };
        }

        let is_personal = self.standings.queue.has_exclusive_users();
        let key = (turn.entry.shape.clone(), turn.place, is_personal.then_some(job.uid));
        let is_special = self.subject == Some(job.id()) || self.chosen_places.get(&job.id()) == Some(&turn.place);
        let mut is_imminent = false;
        if !self.exhausted.contains(&key) {
            match self.try_start(turn, job) {
                Attempt::Started => return Next::Task,
                Attempt::Imminent => is_imminent = true,
                Attempt::Declined => {}
                Attempt::Failed => drop(self.exhausted.insert(key)),
            }
        }
        self.note_if_first(turn, job);
        if self.chosen_places.get(&job.id()).is_some_and(|&chosen| chosen != turn.place) {
            return Next::Job;
        }
        let quota = self.partition_with_quota(self.place(turn));
        if quota.is_none() && !is_special && !is_imminent {
            return Next::Lane;
        }
        let earliest = self.search(turn, job).earliest(&self.place(turn).routes, self.board.now + 1..Timestamp::MAX);
        match earliest {
            Some(spot) if job.last_start().is_none_or(|last| spot.start <= last) => {
                self.reserve(turn, job, spot, quota)
            }
            // It would hold nodes for a start that comes too late. Each search counts, to bound them.
            Some(_) => {
                quota.inspect(|partition| self.reservations[partition.0 as usize] += 1);
                Next::Job
            }
            None => Next::Lane,
        }
    }

    fn place(&self, turn: &Turn) -> &'a Place {
        &self.standings.places(&turn.entry)[turn.place]
    }

    fn search<'b>(&'b self, turn: &'b Turn, job: &Job) -> Search<'b> {
        let demand = turn.entry.shape.0.demand();
        Search {
            board: &self.board,
            topology: self.topology,
            demand,
            uid: job.uid,
            kept: self.standings.kept(job, self.nth(job, turn.place)).map_or(&[], |kept| &kept.nodes),
            choosy_until: demand.switches.map_or(0, |(_, wait)| job.record.eligible + i64::from(wait)),
            declined: Cell::new(false),
        }
    }

    fn partition_with_quota(&self, place: &Place) -> Option<PartitionIndex> {
        let depth = self.board.site.planner.reserve_depth;
        place
            .routes
            .iter()
            .map(|terms| terms.partition)
            .find(|partition| self.reservations[partition.0 as usize] < depth)
    }

    fn note_if_first(&mut self, turn: &Turn, job: &Job) {
        let search = self.search(turn, job);
        let is_free = |terms: &Terms| {
            !self.contested.contains(&terms.partition)
                && search.licenses(&needed_from(self.board.now, least_time(search.demand, terms))).is_some()
        };
        if self.place(turn).routes.iter().any(is_free) {
            self.progress(job).is_first = true;
        }
    }

    fn reserve(&mut self, turn: &Turn, job: &Job, spot: Spot, quota: Option<PartitionIndex>) -> Next {
        let (site, now) = (self.board.site, self.board.now);
        if let Some(fallback) = quota {
            let has_own = self.reservations[spot.partition.0 as usize] < site.planner.reserve_depth;
            self.reservations[if has_own { spot.partition } else { fallback }.0 as usize] += 1;
        }
        if !site.planner.backfill && self.board.has_licenses(&spot.licenses, &(now..now + 1)) {
            site.nodes_of(spot.partition).iter().for_each(|&node| self.board.nodes.close(node, now));
        }
        let nth = self.nth(job, turn.place);
        let kept = Kept { damping: self.standings.damping(job, nth), nodes: spot.nodes().collect() };
        self.outcome.kept.insert(task_id(job, nth), kept);
        self.board.book(job.id(), &spot);
        self.contest(&spot);
        self.progress(job).reserved.push((turn.place, spot));
        Next::Task
    }

    /// The job has a reservation from a better place, and gives it up if it can start here now.
    fn try_later_place(&mut self, turn: &Turn, job: &Job) -> Next {
        let Some((place, held)) = self.progress(job).reserved.pop() else { return Next::Job };
        self.board.release(job.id(), &held);
        let started = self.try_start(turn, job) == Attempt::Started;
        let is_sooner_here = || {
            self.partition_with_quota(self.place(turn)).is_some()
                && self.search(turn, job).earliest(&self.place(turn).routes, self.board.now + 1..held.start).is_some()
        };
        if job.task_count() == 1 && (started || is_sooner_here()) {
            self.outcome.better_places.insert(job.id(), turn.place);
        }
        if started {
            return Next::Task;
        }
        self.board.book(job.id(), &held);
        self.progress(job).reserved.push((place, held));
        Next::Job
    }

    fn try_start(&mut self, turn: &Turn, job: &Job) -> Attempt {
        let (place, mut quarry) = (self.place(turn), std::mem::take(&mut self.quarry));
        let search = self.search(turn, job);
        let start_at =
            |place: &Place| place.routes.iter().find_map(|terms| search.now(terms)).map(|spot| (spot, Vec::new()));
        let mut found = start_at(place);
        let (declined, relents) = (search.declined.get(), search.choosy_until);
        let mut otherwise = if declined { Attempt::Declined } else { Attempt::Failed };
        if found.is_none() && !declined && self.standings.queue.has_prey_below(place.tier) {
            match victims::find(&search, &place.routes, &mut quarry) {
                Some((_, victims)) if victims.is_empty() => otherwise = Attempt::Imminent,
                // Going out of turn in a lesser partition does less harm than an eviction.
                Some(eviction) => {
                    let lesser = &self.standings.places(&turn.entry)[turn.place + 1..];
                    found = lesser.iter().find_map(start_at).or(Some(eviction));
                }
                None => {}
            }
        }
        self.quarry = quarry;
        let Some((spot, victims)) = found else {
            if declined {
                self.progress(job).waits_for_switches = true;
                self.wake_at(Some(relents));
            }
            return otherwise;
        };
        self.start(turn, job, spot, &victims);
        Attempt::Started
    }

    fn start(&mut self, turn: &Turn, job: &Job, mut spot: Spot, victims: &[Prey]) {
        let (state, site) = (self.board.state, self.board.site);
        let mut evicted = Vec::new();
        for (prey, victim) in victims.iter().filter_map(|prey| Some((prey, state.job(prey.job())?))) {
            spot.start = spot.start.max(self.board.evict(victim, prey.mode));
            self.quarry.take(prey);
            evicted.push(pb::Victim { run: victim.run_id(), mode: prey.mode.into() });
        }
        if let Some(terms) = self.place(turn).routes.iter().find(|terms| terms.partition == spot.partition) {
            self.board.stretch(&mut spot, terms);
        }
        let backfilled = self.contested.contains(&spot.partition);
        let placement = pb::Placement { backfilled, priority: turn.position.priority(), ..spot.placement(site) };
        if evicted.is_empty() {
            self.board.book(job.id(), &spot);
            self.decide(job, decision::Kind::Start(placement));
        } else {
            self.board.claim(job.id(), &spot);
            self.decide(job, decision::Kind::Preempt(pb::Preemption { placement: Some(placement), victims: evicted }));
            self.preemptions += 1;
        }
        self.shares += spot.portions.len();
        self.progress(job).started += 1;
        if let Some(array) = job.array_id() {
            *self.array_starts.entry(array).or_default() += 1;
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Attempt {
    Started,
    /// It will fit once the runs that are ending have gone.
    Imminent,
    /// It would fit, but on too many switches.
    Declined,
    Failed,
}
