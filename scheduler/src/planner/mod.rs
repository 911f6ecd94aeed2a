//! The one planner that starts, backfills and preempts.
//!
//! It follows `apply`'s events to keep the [`queue`] and the [`nodes`]' timelines. A [`pass`]
//! takes the jobs in their [`standing`] order, and books each on a [`board`]: where a [`search`] finds
//! room, or where [`victims`] can make some. The result is decisions for the log, and a [`Forecast`]
//! for everything that it left waiting. docs/scheduling.md gives the rules as users see them.

mod board;
mod entry;
mod explain;
mod forecast;
mod headroom;
mod held;
mod licenses;
mod nodes;
mod offers;
mod pass;
mod places;
mod precedence;
mod prey;
mod queue;
mod search;
mod standing;
mod tenure;
mod timeline;
mod trial;
mod turns;
mod victims;
mod waiting;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_proto::{JobId, Timestamp, pb};

use self::board::Board;
pub use self::forecast::Forecast;
use self::nodes::Nodes;
use self::pass::{Haste, Hindsight, Outcome, Pass, Progress};
use self::queue::Queue;
use self::standing::{Kept, Standings, TaskId};
use crate::event::Event;
use crate::fit::Topology;
use crate::job::Job;
use crate::priority::Scales;
use crate::site::NodeIndex;
use crate::state::State;

/// While jobs wait, ages grow and runs overstay without any event.
const SECONDS_BETWEEN_IDLE_PASSES: i64 = 30;

/// Then a pass goes to the end of the queue whatever happens, so that every job is considered.
const MOST_PASSES_CUT_SHORT: u32 = 3;

/// How often one pass is made, for the sake of jobs in several partitions.
const MOST_ROUNDS: u32 = 4;

pub struct Plan {
    pub decisions: pb::Decisions,
    /// When to plan again if nothing happens.
    pub wake_at: Option<Timestamp>,
    /// The same, without the passes that could only refresh the forecast.
    pub due_at: Option<Timestamp>,
    /// Once its decisions are applied, another pass at the same moment would decide nothing more for the jobs
    /// that it saw.
    pub is_conclusive: bool,
    pub forecast: Arc<Forecast>,
    /// The pass went through the whole queue.
    pub complete: bool,
}

#[derive(Clone, Default)]
pub struct Planner {
    state: State,
    scales: Arc<Scales>,
    topology: Arc<Topology>,
    queue: Queue,
    nodes: Nodes,
    changed_nodes: BTreeSet<NodeIndex>,
    kept: Arc<BTreeMap<TaskId, Kept>>,
    progress: Arc<BTreeMap<JobId, Progress>>,
    passes_cut_short: u32,
    /// The last pass was complete, and decided nothing.
    was_quiet: bool,
}

impl Planner {
    /// `events` are all that led to `state` from the one last observed. The first needs none.
    pub fn observe(&mut self, state: &State, events: &[Event]) {
        let before = std::mem::replace(&mut self.state, state.clone());
        let weighs_licenses =
            state.site().priority.tres_weights.iter().any(|weight| weight.tres.starts_with("license/"));
        let reorders = |event: &Event| *event == Event::Site || (weighs_licenses && *event == Event::Licenses);
        if !Arc::ptr_eq(before.site(), state.site()) || events.iter().any(reorders) {
            return self.start_afresh(&before);
        }
        let mut jobs = BTreeSet::new();
        for event in events {
            match event {
                Event::Job(id, _) => drop(jobs.insert(*id)),
                Event::Node(name) => self.changed_nodes.extend(state.site().node_index(name)),
                Event::Site
                | Event::NodeState(_)
                | Event::Licenses
                | Event::Cluster
                | Event::MailDropped(_)
                | Event::Accounts
                | Event::Reservations => {}
            }
        }
        if events.contains(&Event::Accounts) {
            self.scales = Arc::new(Scales::new(state));
        }
        if events.contains(&Event::Reservations) {
            self.queue.waiting.find_places_again(state, &self.scales);
            let reserved =
                [&before, state].into_iter().flat_map(|state| state.reservations().iter()).flat_map(|each| &each.nodes);
            self.changed_nodes.extend(reserved.filter_map(|node| state.site().node_index(&node.name)));
        }
        let followers = jobs.iter().filter_map(|&id| state.job(id)).filter(|job| !job.record.is_leader());
        jobs.extend(followers.map(|job| job.record.leader()).collect::<Vec<_>>());
        let reordered = jobs.iter().filter_map(|&id| before.job(id).zip(state.job(id)));
        self.rank_afresh(&reordered.filter(|(old, new)| old.nice != new.nice).map(|(_, job)| job.uid).collect());
        for id in jobs {
            before.job(id).inspect(|job| self.queue.list(job, &before, &self.scales, false));
            state.job(id).inspect(|job| self.queue.list(job, state, &self.scales, true));
        }
    }

    /// An owner who reorders their jobs is not held to the order in which those got their reservations.
    fn rank_afresh(&mut self, owners: &BTreeSet<u32>) {
        if !owners.is_empty() {
            let is_theirs = |id| self.state.job(id).is_some_and(|job| owners.contains(&job.uid));
            let theirs = Arc::make_mut(&mut self.kept).iter_mut().filter(|((id, _), _)| is_theirs(*id));
            theirs.for_each(|(_, kept)| kept.damping = 0);
        }
    }

    fn start_afresh(&mut self, before: &State) {
        let (state, site) = (&self.state, self.state.site());
        self.scales = Arc::new(Scales::new(state));
        self.topology = Arc::new(Topology::new(site));
        self.queue = Queue::new(state, &self.scales);
        self.nodes = Nodes::new(site);
        self.changed_nodes = site.nodes().map(|(index, _)| index).collect();
        self.progress = Arc::default();
        for Kept { nodes, .. } in Arc::make_mut(&mut self.kept).values_mut() {
            *nodes = nodes.iter().filter_map(|&node| site.node_index(&before.site().node(node).name)).collect();
            nodes.sort_unstable();
        }
    }

    /// A long pass asks `has_news` now and then, and may stop early if so.
    pub fn plan(&mut self, now: Timestamp, has_news: &mut dyn FnMut() -> bool) -> Plan {
        if self.passes_cut_short < MOST_PASSES_CUT_SHORT {
            // What is freed in a quiet cluster is refilled first. In a busy one, more is gained by deciding much at a time.
            self.plan_with(now, if self.was_quiet { Haste::AtOnce } else { Haste::WithDecisions }, has_news)
        } else {
            self.plan_with(now, Haste::Never, &mut || false)
        }
    }

    /// For a caller that wants no forecast. Damping depends on who holds reservations, so with it they are all made.
    pub fn decide(&mut self, now: Timestamp) -> Plan {
        let damps = !self.state.site().priority.user_damping.is_empty();
        self.plan_with(now, if damps { Haste::WithDecisions } else { Haste::Always }, &mut || false)
    }

    fn plan_with(&mut self, now: Timestamp, haste: Haste, has_news: &mut dyn FnMut() -> bool) -> Plan {
        let standings = self.standings(now);
        let mut outcome = match self.state.pause() {
            Some(_) => Outcome { complete: true, ..Outcome::default() },
            None => self.pass(&standings, None, haste, has_news).0,
        };
        self.passes_cut_short = if outcome.complete { 0 } else { self.passes_cut_short.saturating_add(1) };
        self.was_quiet = outcome.complete && outcome.decisions.is_empty();
        if !outcome.complete {
            self.carry_over(&mut outcome);
        }
        (self.kept, self.progress) = (Arc::new(outcome.kept), Arc::new(outcome.progress));
        let idle_pass = (!self.queue.is_empty()).then_some(standings.now + SECONDS_BETWEEN_IDLE_PASSES);
        let opening = idle_pass.and(self.state.reservations().next_start(standings.now));
        let due_at = outcome.wake_at.into_iter().chain(idle_pass.filter(|_| self.drifts())).chain(opening).min();
        let is_in_order =
            |it: &pb::Decision| matches!(&it.kind, Some(pb::decision::Kind::Start(run)) if !run.backfilled);
        let only_starts = !outcome.has_freed && outcome.decisions.iter().all(is_in_order);
        let site = self.state.site();
        let is_plain = site.planner.backfill && site.priority.user_damping.is_empty() && !self.drifts();
        Plan {
            is_conclusive: (outcome.complete || outcome.is_hasty)
                && (outcome.decisions.is_empty() || (only_starts && is_plain)),
            due_at,
            decisions: pb::Decisions {
                assumed_site_revision: self.state.site().revision(),
                decisions: outcome.decisions,
            },
            wake_at: due_at.into_iter().chain(idle_pass).min(),
            forecast: Arc::new(Forecast::new(standings, self.progress.clone())),
            complete: outcome.complete,
        }
    }

    /// Whether time alone can change what starts, among runs that end when they must.
    fn drifts(&self) -> bool {
        let site = self.state.site();
        (site.priority.multifactor && site.priority.age_weight > 0)
            || site.accounting.enforce_limits
            || site.preemption.by_qos
            || site.preemption.by_partition_tier
            || site.partitions().any(|(_, partition)| site.over_time(&partition.name) > 0)
    }

    /// Jobs that the pass did not reach keep what the last one gave them.
    fn carry_over(&self, outcome: &mut Outcome) {
        let unreached = |id: &JobId| {
            !outcome.progress.contains_key(id)
                && self.state.job(*id).is_some_and(|job| job.state() == pb::JobState::Pending)
        };
        // It may have stopped among an array's tasks.
        let is_owed = |task: &TaskId| {
            let started = outcome.progress.get(&task.0).map_or(0, |progress| progress.started);
            let waits = |job: &Arc<Job>| job.state() == pb::JobState::Pending && started < job.task_count();
            !outcome.kept.contains_key(task) && self.state.job(task.0).is_some_and(waits)
        };
        let owed: Vec<_> =
            self.kept.iter().filter(|(task, _)| is_owed(task)).map(|(task, kept)| (*task, kept.clone())).collect();
        outcome.kept.extend(owed);
        let waiting = self.progress.iter().filter(|(id, progress)| unreached(id) && progress.started == 0);
        outcome.progress.extend(waiting.map(|(id, progress)| (*id, progress.clone())).collect::<Vec<_>>());
    }

    fn standings(&mut self, now: Timestamp) -> Standings {
        let now = now.max(self.state.time());
        self.changed_nodes.extend(self.nodes.expired(now));
        std::mem::take(&mut self.changed_nodes).into_iter().for_each(|node| self.nodes.read(node, &self.state, now));
        Standings::new(self.state.clone(), self.queue.clone(), self.scales.clone(), self.kept.clone(), now)
    }

    /// A job with several places reserves at the first. If a later one turns out to offer an earlier
    /// start, the pass is made again, since the jobs in between have planned around the wrong one.
    fn pass<'a>(
        &self,
        standings: &'a Standings,
        subject: Option<JobId>,
        haste: Haste,
        has_news: &mut dyn FnMut() -> bool,
    ) -> (Outcome, Board<'a>) {
        let (mut hindsight, mut round) = (Hindsight::default(), 1);
        loop {
            hindsight.is_final = round == MOST_ROUNDS;
            let board = Board::new(&standings.state, self.nodes.clone(), standings.now);
            let (outcome, board) =
                Pass::new(standings, &self.topology, board, subject, &hindsight).run(haste, has_news);
            if hindsight.is_final || outcome.hindsight == Hindsight::default() {
                return (outcome, board);
            }
            hindsight.add(outcome.hindsight);
            round += 1;
        }
    }
}
