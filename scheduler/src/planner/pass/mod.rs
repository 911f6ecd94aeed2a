//! One walk down the queue. Each job in turn starts if that delays nobody ahead of it, or else preempts
//! if it may, or else reserves its earliest start.

mod chances;
mod limits;
mod quota;
mod start;
mod together;

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use muster_proto::pb::{self, decision};
use muster_proto::{JobId, Timestamp};

use self::limits::{Allowances, Leeway};
use self::quota::{Quota, Ticket};
use self::start::Attempt;
pub use self::together::Misfit;
use super::board::{Board, Spot};
use super::held::Fate;
use super::places::Place;
use super::prey::Quarry;
use super::search::{Search, least_time};
use super::standing::{Kept, Standings, TaskId, task_id};
use super::tenure::needed_from;
use super::turns::{Turn, Turns};
use crate::accounts::limits::Hindrance;
use crate::fit::{Terms, Topology};
use crate::job::Job;
use crate::shape::ShapeKey;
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
    /// What held it, and so the rest of its lane, where it could otherwise have gone.
    pub hindrance: Option<Hindrance>,
    pub misfit: Option<Misfit>,
}

#[derive(Default)]
pub struct Outcome {
    pub decisions: Vec<pb::Decision>,
    pub progress: BTreeMap<JobId, Progress>,
    pub kept: BTreeMap<TaskId, Kept>,
    pub wake_at: Option<Timestamp>,
    /// Whether it reached the end of the queue.
    pub complete: bool,
    /// It stopped in haste, having decided all that a complete pass would.
    pub is_hasty: bool,
    /// A start has left room behind, by suspending a run or giving up a reservation.
    pub has_freed: bool,
    /// What it has learnt that would make it go differently.
    pub hindsight: Hindsight,
}

/// About jobs that have several places in the queue.
#[derive(Default, PartialEq, Eq)]
pub struct Hindsight {
    /// They reserved at one place, and can start sooner at this later one.
    places: BTreeMap<JobId, usize>,
    /// They held off from evicting for the sake of a later place, and then could not start there.
    evictors: BTreeSet<JobId>,
    /// There will be no further pass, so only those may hold off that are known to start later in it.
    pub is_final: bool,
}

impl Hindsight {
    fn may_hold_off(&self, job: JobId) -> bool {
        !self.evictors.contains(&job) && (!self.is_final || self.places.contains_key(&job))
    }

    pub fn add(&mut self, more: Self) {
        self.places.extend(more.places);
        self.evictors.extend(more.evictors);
    }
}

/// Jobs that can start if, and only if, the others can.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Peers {
    shape: ShapeKey,
    place: usize,
    /// If these matter.
    uid: Option<u32>,
    qos: Option<Arc<str>>,
    is_choosy: bool,
}

/// Whether a pass stops once it has nothing more to decide, before the reservations that are only for the forecast.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Haste {
    Never,
    /// They need not wait, and the pass that follows them makes the rest.
    WithDecisions,
    /// With decisions it stops at the next reservation, even if more could follow.
    AtOnce,
    Always,
}

enum Next {
    /// It stops in haste.
    Nobody,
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
    /// From the earlier tries at this pass.
    hindsight: &'p Hindsight,
    quarry: Quarry,
    /// Of these, nothing more can start in this pass.
    exhausted: BTreeSet<Peers>,
    array_starts: BTreeMap<JobId, u64>,
    /// For the jobs outside administrators' reservations, and for those in them.
    quotas: [Quota; 2],
    allowances: Allowances<'a>,
    leeway: Leeway,
    /// Partitions with a node that a job waits for, each with that job's enclosure.
    contested: BTreeSet<(PartitionIndex, u64)>,
    has_just_freed: bool,
    haste: Haste,
    /// How many decisions there were when it last asked whether there can be more, and how many jobs had had a turn.
    last_asked: Option<(usize, usize)>,
    last_reserved: Option<TaskId>,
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
        hindsight: &'p Hindsight,
    ) -> Self {
        Self {
            quotas: [Quota::new(board.site), Quota::new(board.site)],
            allowances: Allowances::new(board.state, board.now),
            leeway: Leeway::default(),
            standings,
            topology,
            board,
            subject,
            hindsight,
            quarry: Quarry::default(),
            exhausted: BTreeSet::new(),
            array_starts: BTreeMap::new(),
            contested: BTreeSet::new(),
            has_just_freed: false,
            haste: Haste::Never,
            last_asked: None,
            last_reserved: None,
            shares: 0,
            preemptions: 0,
            outcome: Outcome::default(),
        }
    }

    pub fn run(mut self, haste: Haste, has_news: &mut dyn FnMut() -> bool) -> (Outcome, Board<'a>) {
        self.haste = haste;
        let Standings { state, queue, .. } = self.standings;
        for job in queue.claimants.iter().filter_map(|&id| state.job(id)) {
            let fate = job.record.claim.as_ref().map(|claim| self.board.settle_claim(job, claim));
            self.record(job, fate);
        }
        let standing = |job: &Job| (self.standings.lead_to_resume(job), job.placement().map_or(0, |run| run.priority));
        let suspended = queue.suspended.iter().filter_map(|&id| state.job(id)).map(|job| (standing(job), job));
        let mut suspended = suspended.sorted_by_key(|(standing, _)| Reverse(*standing)).peekable();

        let mut turns = Turns::new(self.standings, self.subject);
        for taken in 1.. {
            let turn = turns.pop(|| self.shapes_with_a_chance());
            let lead = turn.as_ref().map(|turn| turn.position.lead()).unwrap_or_default();
            for (_, job) in suspended.peeking_take_while(|((own, _), _)| *own >= lead) {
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
                Next::Lane => turns.close_lane(&turn),
                Next::Nobody => {
                    self.outcome.is_hasty = haste != Haste::AtOnce;
                    break;
                }
            }
            let is_full = self.shares >= SHARES_PER_PASS || self.preemptions >= PREEMPTIONS_PER_PASS;
            // Shapes that were ruled out may have a chance again, which the next pass gives them.
            let is_outdated = std::mem::take(&mut self.has_just_freed) && turns.is_narrowed();
            if is_full || is_outdated || (taken % TURNS_BEFORE_YIELDING == 0 && has_news()) {
                break;
            }
        }
        // Nothing was fitted around the last reservation, so it is free to move to nodes that are busy until its start.
        if let Some(last) = self.last_reserved.filter(|_| self.outcome.complete) {
            self.outcome.kept.entry(last).and_modify(|kept| kept.nodes.clear());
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

    fn note_freed(&mut self) {
        (self.has_just_freed, self.outcome.has_freed) = (true, true);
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
        let partitions = spot.nodes().flat_map(|node| self.board.site.partitions_of(node));
        self.contested.extend(partitions.map(|&partition| (partition, spot.access.enclosure())));
    }

    fn take(&mut self, turn: &Turn, job: &Job) -> Next {
        if job.is_component() {
            return self.take_together(turn, job);
        }
        let progress = self.outcome.progress.get(&job.id());
        let (started, reserved) =
            progress.map_or((0, 0), |progress| (progress.started, progress.reserved.len() as u64));
        let throttled = job.array_id().and_then(|array| self.array_starts.get(&array)).copied().unwrap_or(0);
        let left = (job.task_count() - started).min(self.board.state.array_room(job).saturating_sub(throttled));
        if left == 0 || job.last_start().is_some_and(|last| last < self.board.now) {
            return Next::Job;
        }
        if !self.board.state.is_reservation_open(job, self.board.now) {
            return Next::Lane;
        }
        match self.allowances.leeway(job, &self.place(turn).routes) {
            Ok(leeway) => self.leeway = leeway,
            Err(_) => return Next::Lane,
        }
        self.board.read_licenses(&turn.entry.shape.0.demand().licenses);
        if reserved >= left {
            let is_elsewhere = progress.and_then(|p| p.reserved.last()).is_some_and(|(place, _)| *place != turn.place);
            return if is_elsewhere { self.try_later_place(turn, job) } else { Next::Job };
        }

        let is_choosy = self.search(turn, job).most_switches(self.board.now).is_some();
        let uid = Some(job.uid).filter(|&uid| self.standings.queue.is_exclusive_user(uid));
        let qos = self.board.site.preemption.by_qos.then(|| job.patron.qos.clone());
        let peers = Peers { shape: turn.entry.shape.clone(), place: turn.place, uid, qos, is_choosy };
        let attempt = if self.exhausted.contains(&peers) { Attempt::Failed } else { self.try_start(turn, job) };
        match attempt {
            Attempt::Started => return Next::Task,
            Attempt::TookOver | Attempt::Limited => return Next::Lane,
            // Its peers may have more leeway.
            Attempt::Failed if self.leeway.routes == self.place(turn).routes => drop(self.exhausted.insert(peers)),
            Attempt::Failed | Attempt::Imminent | Attempt::HeldOff => {}
        }
        let ticket = self.ticket(turn, job);
        if ticket.is_some() && self.stops_in_haste() {
            return Next::Nobody;
        }
        self.note_if_first(turn, job);
        let chosen_place = self.hindsight.places.get(&job.id());
        if chosen_place.is_some_and(|&chosen| chosen != turn.place) {
            return Next::Job;
        }
        let is_owed = attempt == Attempt::Imminent || chosen_place.is_some() || self.subject == Some(job.id());
        let starts = self.board.now + 1..Timestamp::MAX;
        let earliest =
            || Some(self.allowances.shorten(job, self.search(turn, job).earliest(&self.leeway.routes, starts)?));
        match (ticket.is_some() || is_owed).then(earliest).flatten() {
            Some(spot) if self.is_limited(job, &spot) => Next::Lane,
            Some(spot) if is_owed || self.allowances.may_reserve(job, &spot) => self.reserve(turn, job, spot, ticket),
            Some(_) => Next::Lane,
            // One behind it may have waited long enough to take any switches.
            None if is_choosy => Next::Job,
            None => Next::Lane,
        }
    }

    /// Asking is dear, so it is done again only after more decisions, and when the pass has got twice as far.
    fn stops_in_haste(&mut self) -> bool {
        let (decisions, reached) = (self.outcome.decisions.len(), self.outcome.progress.len());
        if self.haste == Haste::AtOnce {
            // One that has held off from evicting must still get its later turn.
            return decisions > 0 && self.outcome.hindsight.evictors.is_empty();
        }
        let is_hurried = self.haste == Haste::Always || (self.haste == Haste::WithDecisions && decisions > 0);
        if !is_hurried || self.last_asked.is_some_and(|(then, got)| decisions == then || reached < 2 * got) {
            return false;
        }
        self.last_asked = Some((decisions, reached));
        !self.may_decide_more()
    }

    /// Notes it if what the job would get there is more than its limits allow.
    fn is_limited(&mut self, job: &Job, spot: &Spot) -> bool {
        let Some(hindrance) = self.allowances.against_starting(job, spot) else { return false };
        self.progress(job).hindrance = Some(hindrance);
        true
    }

    /// The job's right to a reservation at this place.
    fn ticket(&self, turn: &Turn, job: &Job) -> Option<Ticket> {
        if self.board.state.directory().qos(&job.patron.qos).is_some_and(|qos| qos.has(pb::QosFlag::NoReserve)) {
            return None;
        }
        let lacks_licenses = self.search(turn, job).licenses(&(self.board.now..self.board.now + 1)).is_none();
        self.quotas[usize::from(job.reservation != 0)].ticket(&self.leeway.routes, lacks_licenses)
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
            qos: &turn.entry.party.patron.qos,
            kept: self
                .standings
                .kept(job.id(), self.nth(job, turn.place))
                .map(|kept| &kept.nodes)
                .filter(|nodes| !nodes.is_empty())
                .unwrap_or(&self.leeway.preferred),
            choosy_until: demand.switches.map_or(0, |(_, wait)| job.record.eligible + i64::from(wait)),
            declined: Cell::new(false),
        }
    }

    /// Whether nobody ahead waits for those nodes, or has the licenses.
    fn is_first(&self, search: &Search, terms: &Terms) -> bool {
        !self.contested.contains(&(terms.partition, terms.access.enclosure()))
            && search.licenses(&needed_from(self.board.now, least_time(search.demand, terms))).is_some()
    }

    fn note_if_first(&mut self, turn: &Turn, job: &Job) {
        let search = self.search(turn, job);
        if self.leeway.routes.iter().any(|terms| self.is_first(&search, terms)) {
            self.progress(job).is_first = true;
        }
    }

    fn reserve(&mut self, turn: &Turn, job: &Job, spot: Spot, ticket: Option<Ticket>) -> Next {
        let (site, now) = (self.board.site, self.board.now);
        ticket.inspect(|&ticket| self.quotas[usize::from(job.reservation != 0)].spend(ticket, spot.partition));
        if !site.planner.backfill && self.blocks_those_behind(&spot) {
            let all = self.board.state.reservations();
            let usable = site
                .nodes_of(spot.partition)
                .iter()
                .filter(|&&node| all.lets_onto(job.reservation, &site.node(node).name));
            usable.for_each(|&node| self.board.nodes.close(node, now));
        }
        let nth = self.nth(job, turn.place);
        let kept = Kept { damping: self.standings.damping(&turn.entry, nth), nodes: spot.nodes().collect() };
        self.outcome.kept.insert(task_id(job, nth), kept);
        self.last_reserved = Some(task_id(job, nth));
        self.allowances.count(job, &spot, false);
        self.board.book(job.id(), &spot);
        self.contest(&spot);
        self.progress(job).reserved.push((turn.place, spot));
        Next::Task
    }

    /// Without backfilling it does, unless it waits for licenses or for an administrator's reservation to end.
    fn blocks_those_behind(&self, spot: &Spot) -> bool {
        let Board { state, site, now, .. } = self.board;
        let mut holds = spot.nodes().flat_map(|node| state.reservations().node_holds(site.node(node)));
        self.board.has_licenses(&spot.licenses, &(now..now + 1), spot.access)
            && !holds.any(|(on, _)| on.end == spot.start)
    }

    /// The job has a reservation from a better place, and gives it up if it can start here now.
    fn try_later_place(&mut self, turn: &Turn, job: &Job) -> Next {
        let Some((place, held)) = self.progress(job).reserved.pop() else { return Next::Job };
        self.board.release(job.id(), &held);
        let started = self.try_start(turn, job) == Attempt::Started;
        let is_sooner_here = || {
            self.ticket(turn, job).is_some()
                && self.search(turn, job).earliest(&self.leeway.routes, self.board.now + 1..held.start).is_some()
        };
        if job.task_count() == 1 && (started || is_sooner_here()) {
            self.outcome.hindsight.places.insert(job.id(), turn.place);
        }
        if started {
            self.note_freed();
            return Next::Task;
        }
        self.board.book(job.id(), &held);
        self.progress(job).reserved.push((place, held));
        Next::Job
    }
}
