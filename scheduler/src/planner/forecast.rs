//! What one pass has to say of each job that it left waiting. It is worked out when asked, so a pass
//! pays nothing for the jobs that nobody looks at.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use itertools::Itertools;
use muster_proto::JobId;
use muster_proto::pb::{self, JobState, PartitionState, Reason};

use super::board::Spot;
use super::entry::Entry;
use super::pass::{Misfit, Progress};
use super::search::least_time;
use super::standing::{Standings, damped};
use super::tenure::needed_from;
use super::timeline::Window;
use crate::accounts::limits::Hindrance;
use crate::fit::{Fit, Room, Terms};
use crate::job::Job;
use crate::priority::{self, Credentials, UNDAMPED};
use crate::reserved::meet;
use crate::shape::{Route, Shape, ShapeKey};
use crate::site::NodeIndex;

#[derive(Default)]
pub struct Forecast {
    pub(super) standings: Standings,
    pub(super) progress: Arc<BTreeMap<JobId, Progress>>,
    has_hindrances: bool,
    ranks: Memo<u32, BTreeMap<JobId, u64>>,
    top_points: Memo<ShapeKey, f64>,
    missing_nodes: Memo<ShapeKey, Vec<String>>,
    reserved_nodes: Memo<ShapeKey, Option<u64>>,
    misfits: Memo<ShapeKey, Option<pb::Refusal>>,
}

struct Memo<K, V>(Mutex<BTreeMap<K, Arc<V>>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord, V> Memo<K, V> {
    fn get(&self, key: K, work_out: impl FnOnce() -> V) -> Arc<V> {
        let mut known = self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        known.entry(key).or_insert_with(|| Arc::new(work_out())).clone()
    }
}

impl Forecast {
    pub(super) fn new(standings: Standings, progress: Arc<BTreeMap<JobId, Progress>>) -> Self {
        let has_hindrances = progress.values().any(|progress| progress.hindrance.is_some());
        Self { standings, progress, has_hindrances, ..Self::default() }
    }

    /// Without its time, which the planner cannot know.
    pub fn effort(&self) -> pb::PassEffort {
        pb::PassEffort {
            microseconds: 0,
            queued: self.standings.queue.waiting.count() as u64,
            placed: self.progress.len() as u64,
            reserved: self.progress.values().map(|progress| progress.reserved.len() as u64).sum(),
        }
    }

    /// The jobs that have a reserved start.
    pub fn planned(&self) -> impl Iterator<Item = JobId> {
        self.progress.iter().filter(|(_, progress)| !progress.reserved.is_empty()).map(|(&id, _)| id)
    }

    /// Empty for a job that does not wait, or that came after this pass.
    pub fn outlook(&self, id: JobId) -> pb::Outlook {
        let Some(job) = self.waiting_job(id) else { return pb::Outlook::default() };
        let (site, mut outlook) = (self.standings.state.site(), self.bare_outlook(job));
        if let Some(spot) = self.reservation(job) {
            outlook.planned_partition = site.partition(spot.partition).name.clone();
            outlook.planned_nodes = spot.nodes().map(|node| site.node(node).name.clone()).collect();
        }
        if job.state() == JobState::Pending {
            outlook.priorities = self.priorities(job);
        }
        outlook
    }

    /// Only what `squeue` shows by default.
    pub fn brief_outlook(&self, id: JobId) -> pb::Outlook {
        let pb::Outlook { reason, priority, expected_start, breach, unavailable_nodes, .. } =
            self.waiting_job(id).map(|job| self.bare_outlook(job)).unwrap_or_default();
        pb::Outlook { reason, priority, expected_start, breach, unavailable_nodes, ..Default::default() }
    }

    fn waiting_job(&self, id: JobId) -> Option<&Arc<Job>> {
        let Standings { state, queue, .. } = &self.standings;
        state.job(id).filter(|job| job.state() == JobState::Pending || queue.suspended.contains(&id))
    }

    fn reservation(&self, job: &Job) -> Option<&Spot> {
        self.progress.get(&job.id())?.reserved.first().map(|(_, spot)| spot)
    }

    fn bare_outlook(&self, job: &Job) -> pb::Outlook {
        let mut outlook = pb::Outlook {
            expected_start: self.reservation(job).map_or(job.record.not_before, |spot| spot.start),
            priority: if job.state() == JobState::Pending { self.priority(job) } else { 0 },
            ..Default::default()
        };
        let reason = self.reason(job, &mut outlook);
        outlook.set_reason(reason);
        outlook
    }

    /// Also puts in the outlook the facts behind it.
    fn reason(&self, job: &Job, outlook: &mut pb::Outlook) -> Reason {
        let (state, site) = (&self.standings.state, self.standings.state.site());
        if state.pause().is_some() && (job.suspension().is_some() || state.blocker(job).is_none()) {
            return Reason::Paused;
        }
        if let Some((suspension, placement)) = job.suspension().zip(job.placement()) {
            let released = placement.licenses.iter().filter(|_| suspension.licenses_released);
            let now = self.standings.now;
            let window = now..job.limit_reached(now).unwrap_or(i64::MAX).max(now + 1);
            outlook.shortages = released
                .filter_map(|license| self.license_shortage(job, &license.name, license.count, &window))
                .collect();
            return if outlook.shortages.is_empty() { Reason::Resources } else { Reason::Licenses };
        }
        let progress = self.progress.get(&job.id());
        if progress.is_some_and(|progress| progress.started == job.task_count()) {
            return Reason::None;
        }
        if let Some(blocker) = state.blocker(job) {
            return blocker;
        }
        if job.record.claim.is_some() {
            return Reason::Preempting;
        }
        let Some(shape) = &job.shape else {
            let refusal = crate::demand::Demand::new(&job.spec(), site).err();
            outlook.obstacles = refusal.map(|refusal| refusal.details).unwrap_or_default();
            return Reason::BadConstraints;
        };
        if let Some(other) = self.blocking_component(job) {
            outlook.held_by_component = other.0;
            return Reason::Resources;
        }
        let routes = self.open_routes(job);
        if routes.is_empty() {
            outlook.obstacles = shape.refusal(site).details;
            // The reason that takes the least to lift.
            let reason = |route: &Route| match (route.obstacle, site.partition(route.terms.partition).state()) {
                (Some(obstacle), _) => obstacle.reason(),
                (None, PartitionState::Inactive) => Reason::PartitionInactive,
                (None, _) => Reason::PartitionDown,
            };
            return shape.routes().iter().map(reason).min().unwrap_or(Reason::BadConstraints);
        }
        if let Some(hindrance) = self.hindrance(job) {
            let reason = hindrance.reason();
            match hindrance {
                Hindrance::Barred(_, why) => outlook.obstacles = vec![why],
                Hindrance::Limit(breach) => outlook.breach = Some(*breach),
            }
            return reason;
        }
        if job.reservation != 0 {
            let misfit = self.misfits.get(ShapeKey::of(shape), || state.check_reserved_nodes(shape).err());
            if let Some(refusal) = &*misfit {
                outlook.obstacles.clone_from(&refusal.details);
                return Reason::BadConstraints;
            }
        }
        if !state.is_reservation_open(job, self.standings.now) {
            outlook.expected_start = state.reservations().get(job.reservation).map_or(0, |own| own.start);
            return Reason::Reservation;
        }
        let in_the_way = self.reserved_nodes.get(ShapeKey::of(shape), || self.reservation_in_the_way(shape, &routes));
        if let Some(other) = in_the_way.and_then(|id| state.reservations().get(id)) {
            outlook.obstacles = vec![format!("it would run into reservation {}", other.name)];
            let is_maintenance = other.has(pb::ReservationFlag::Maint);
            return if is_maintenance { Reason::ReservedForMaintenance } else { Reason::ReservedForOthers };
        }
        if self.reservation(job).is_none() {
            let missing = self.missing_nodes.get(ShapeKey::of(shape), || self.missing_nodes(shape, &routes));
            if !missing.is_empty() {
                outlook.unavailable_nodes = missing.to_vec();
                return Reason::NodesUnavailable;
            }
        }
        let window = self.window(shape, &routes[0]);
        let shortages = |option: &[(String, u64)]| {
            option.iter().filter_map(|(name, count)| self.license_shortage(job, name, *count, &window)).collect_vec()
        };
        let by_option = shape.demand().license_options().map(shortages).collect_vec();
        if by_option.iter().all(|shortages| !shortages.is_empty()) {
            outlook.shortages = by_option.concat();
            let is_reserved =
                |short: &pb::Shortage| short.free < state.licenses_free(short.tres.trim_start_matches("license/"));
            if outlook.shortages.iter().any(is_reserved) {
                outlook.obstacles = vec!["reservations keep it from the other licenses that are not in use".into()];
            }
            return Reason::Licenses;
        }
        match progress {
            Some(progress) if progress.misfit == Some(Misfit::Together) => {
                outlook.obstacles = vec!["what is in service cannot hold all of its components at once".into()];
                Reason::Resources
            }
            Some(progress) if progress.waits_for_switches => Reason::Switches,
            Some(progress) if progress.is_first => Reason::Resources,
            _ => Reason::Priority,
        }
    }

    /// Another component that cannot be planned, where this one could.
    fn blocking_component(&self, job: &Job) -> Option<JobId> {
        let Standings { state, now, .. } = &self.standings;
        let all = || std::iter::once(job).chain(state.components(job).map(Arc::as_ref)).filter(|_| job.is_component());
        let is_shut_out = |each: &&Job| self.open_routes(each).is_empty() || !state.is_reservation_open(each, *now);
        let unplanned = all().find(|each| Entry::alone(each, state).is_none()).or_else(|| all().find(is_shut_out));
        let unplaced = || match self.progress.get(&job.id())?.misfit? {
            Misfit::Component(id) => Some(id),
            Misfit::Together => None,
        };
        unplanned.map(Job::id).or_else(unplaced).filter(|&id| id != job.id())
    }

    /// A pass looks no further down a lane than the first job that is held.
    fn hindrance(&self, job: &Job) -> Option<Hindrance> {
        let Standings { state, queue, now, .. } = &self.standings;
        state.hindrance_everywhere(job, *now).or_else(|| {
            self.has_hindrances.then_some(())?;
            let first = queue.waiting.first_in_lane(&Entry::of(state.leader(job), state)?)?.id();
            let has_none = |id: &JobId| self.progress.get(id).is_none_or(|progress| progress.reserved.is_empty());
            [job.id(), first]
                .iter()
                .filter(|_| has_none(&job.id()))
                .find_map(|id| self.progress.get(id)?.hindrance.clone())
        })
    }

    /// The time that such a job would need if it started now.
    fn window(&self, shape: &Shape, terms: &Terms) -> Window {
        let (state, now, demand) = (&self.standings.state, self.standings.now, shape.demand());
        let closing = state.closing_time(demand.reservation, now).unwrap_or(i64::MAX);
        now..needed_from(now, least_time(demand, terms)).end.min(closing)
    }

    /// A reservation that keeps the job from starting now even on idle nodes. Of several, it is one on a node that the job
    /// names, then one for maintenance, then the first.
    fn reservation_in_the_way(&self, shape: &Shape, routes: &[Terms]) -> Option<u64> {
        let state = &self.standings.state;
        let (site, reservations, demand) = (state.site(), state.reservations(), shape.demand());
        reservations.iter().next()?;
        let first = std::cell::Cell::new(None);
        let could_start = |terms: &Terms, heeds: bool| {
            let window = self.window(shape, terms);
            shape.could_fit(site, terms, |node| {
                if !state.is_available(&node.name) || !reservations.lets_onto(demand.reservation, &node.name) {
                    return None;
                }
                let is_spare = site.node_index(&node.name).is_none_or(|index| !demand.required.contains(&index));
                let others = reservations
                    .node_holds(node)
                    .filter(|(on, hold)| meet(on, &window) && terms.access.is_kept_from(hold));
                let ranks = others.map(|(on, hold)| (is_spare, !hold.is_maintenance, on.start, hold.reservation));
                first.set(ranks.chain(first.get()).min());
                let cpus = if heeds { reservations.cpus_open_to(terms.access, node, &window) } else { node.cpus };
                (cpus > 0).then(|| Room { cpus, ..Room::whole(node) })
            })
        };
        let is_stopped = !routes.iter().any(|terms| could_start(terms, true))
            && routes.iter().any(|terms| could_start(terms, false));
        first.get().filter(|_| is_stopped).map(|(.., id)| id)
    }

    /// The partitions that it could start in, best first.
    pub(super) fn open_routes(&self, job: &Job) -> Vec<Terms> {
        let entry = Entry::alone(job, &self.standings.state);
        entry.iter().flat_map(|entry| self.standings.places(entry)).flat_map(|place| &place.routes).copied().collect()
    }

    fn license_shortage(&self, job: &Job, name: &str, needed: u64, window: &Window) -> Option<pb::Shortage> {
        let state = &self.standings.state;
        let free = state.licenses_free(name).min(state.licenses_left_to(job, name, window.clone()).unwrap_or(u64::MAX));
        let total = state.license_total(name).unwrap_or(0);
        (needed > free).then(|| pb::Shortage { tres: format!("license/{name}"), needed, free, total })
    }

    /// The nodes out of service that would suit it, if it cannot do without some of them.
    fn missing_nodes(&self, shape: &Shape, routes: &[Terms]) -> Vec<String> {
        let (state, site, demand) = (&self.standings.state, self.standings.state.site(), shape.demand());
        let is_available = |node: NodeIndex| state.is_available(&site.node(node).name);
        let mut missing = Vec::new();
        for (terms, alternative) in routes.iter().cartesian_product(&demand.alternatives) {
            let fit = Fit::new(site, demand, terms, alternative);
            let offer = |index: NodeIndex| {
                let node = Some(site.node(index)).filter(|node| !fit.excludes(index) && fit.suits(node))?;
                fit.offer(index, &Room::whole(node))
                    .filter(|_| state.reservations().lets_onto(demand.reservation, &node.name))
            };
            let in_service = |node| offer(node).filter(|_| is_available(node));
            let members = || site.nodes_of(terms.partition).iter().copied();
            if fit.goal.choose(in_service, members().filter_map(in_service)).is_some() {
                return Vec::new();
            }
            let required = demand.required.iter().copied().filter(|&node| !is_available(node)).collect_vec();
            let others = members().filter(|&node| required.is_empty() && !is_available(node) && offer(node).is_some());
            missing.extend(others.chain(required.iter().copied()));
        }
        missing.into_iter().sorted().dedup().map(|node| site.node(node).name.clone()).collect()
    }

    fn damping(&self, job: &Job) -> u32 {
        let standings = &self.standings;
        let damps = !standings.damping_steps().is_empty();
        let entry = damps.then(|| Entry::of(standings.state.leader(job), &standings.state)).flatten();
        entry.filter(|entry| !standings.turns(entry).is_empty()).map_or(UNDAMPED, |entry| standings.damping(&entry, 0))
    }

    /// The highest of its `priorities`.
    fn priority(&self, job: &Job) -> u32 {
        let Standings { state, scales, now, .. } = &self.standings;
        let Some(shape) = job.shape.as_ref().filter(|_| job.record.hold() == pb::Hold::None) else { return 0 };
        let points = self.top_points.get(ShapeKey::of(shape), || {
            let points = |route| priority::shape_points(&scales.shape_parts(state, shape, route));
            shape.routes().iter().map(points).fold(f64::MIN, f64::max)
        });
        let undamped = scales.priority(state, Credentials::of(job, state), *points, *now);
        damped(u64::from(undamped) * u64::from(self.damping(job)))
    }

    fn priorities(&self, job: &Job) -> Vec<pb::PriorityParts> {
        let Standings { state, scales, now, .. } = &self.standings;
        let Some(shape) = &job.shape else { return Vec::new() };
        let ranks = (!self.standings.damping_steps().is_empty())
            .then(|| self.ranks.get(job.uid, || self.standings.ranks_of(job.uid).collect()));
        let rank = ranks.and_then(|ranks| ranks.get(&job.record.leader()).copied());
        let (damping, own) = (self.damping(job), Credentials::of(job, state));
        let parts = |route| {
            let shared = scales.shape_parts(state, shape, route);
            let [fair_share, qos, association] = scales.patron_terms(state, &job.patron);
            let undamped = scales.priority(state, own, priority::shape_points(&shared), *now);
            pb::PriorityParts {
                priority: damped(u64::from(undamped) * u64::from(damping)),
                undamped,
                fixed: job.fixed_priority.is_some(),
                age: state.site().priority.multifactor.then(|| scales.age(own, *now)),
                fair_share,
                qos,
                association,
                nice: job.nice,
                user_rank: rank.map_or(0, |rank| rank.try_into().unwrap_or(u32::MAX)),
                damping: f64::from(damping) / f64::from(UNDAMPED),
                ..shared
            }
        };
        shape.routes().iter().map(parts).collect()
    }
}
