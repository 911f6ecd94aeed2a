//! Whom a job must evict to start now.
//!
//! It first picks the nodes and license holders that cost least and takes everything preemptable there.
//! Then it spares each victim in turn, the most valuable first, if the job would still fit anywhere
//! without it. So no victim is left that could have been spared.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use muster_proto::pb::{self, PreemptMode};
use muster_proto::{JobId, Timestamp};

use super::board::{Board, LicenseCounts, Spot};
use super::nodes::{NodeLoad, Preference};
use super::search::{Search, least_time};
use super::tenure::needed_from;
use super::timeline::{Kind, Load, Window};
use crate::fit::{Fit, Goal, Offer, Room, Tally, Terms};
use crate::job::Job;
use crate::site::NodeIndex;

/// A run that a higher tier may evict. Those that sort first are the least loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Prey {
    tier: u32,
    /// Its nodes and CPUs, unless the site evicts the youngest first.
    size: (usize, u64),
    youth: Reverse<(Timestamp, JobId)>,
    pub mode: PreemptMode,
    exempt_until: Timestamp,
}

impl Prey {
    fn of(job: &Job, board: &Board) -> Option<Self> {
        let (site, run, placement) = (board.site, job.run()?, job.placement()?);
        let partition = site.partition_named(&placement.partition)?;
        let mode = site.preempt_mode(partition);
        let is_silent = |share: &pb::Share| board.state.node(&share.node).is_none_or(|node| node.silent);
        // A silent node would not hear of the eviction.
        let futile = job.is_ending() || placement.shares.iter().any(is_silent);
        if futile || mode == PreemptMode::Off || (mode == PreemptMode::Suspend && job.suspension().is_some()) {
            return None;
        }
        let size = (placement.shares.len(), placement.shares.iter().map(|share| u64::from(share.cpus)).sum());
        Some(Self {
            tier: partition.priority_tier,
            size: if site.preemption.youngest_first { (0, 0) } else { size },
            youth: Reverse((run.started, job.id())),
            mode,
            exempt_until: run.started + i64::from(site.preemption.exempt_time),
        })
    }

    pub fn job(&self) -> JobId {
        self.youth.0.1
    }
}

/// What one pass has found out about the runs.
#[derive(Default)]
pub struct Quarry {
    known: BTreeMap<JobId, Option<Prey>>,
    taken: BTreeSet<JobId>,
    /// When the first run that was passed over for its youth may be evicted.
    pub next_exemption_ends: Option<Timestamp>,
}

impl Quarry {
    /// The run has been evicted, and is no longer there to be had.
    pub fn take(&mut self, prey: &Prey) {
        self.known.insert(prey.job(), None);
        self.taken.insert(prey.job());
    }

    pub fn was_taken(&self, job: JobId) -> bool {
        self.taken.contains(&job)
    }

    /// In the order to evict them.
    fn among(&mut self, runs: impl Iterator<Item = JobId>, below_tier: u32, board: &Board) -> Vec<Prey> {
        let prey = runs.filter_map(|id| {
            let prey = *self.known.entry(id).or_insert_with(|| Prey::of(board.state.job(id)?, board));
            let prey = prey.filter(|prey| prey.tier < below_tier)?;
            if prey.exempt_until > board.now {
                self.next_exemption_ends = self.next_exemption_ends.into_iter().chain([prey.exempt_until]).min();
            }
            (prey.exempt_until <= board.now).then_some(prey)
        });
        prey.sorted_unstable().collect()
    }
}

type Victims = BTreeMap<JobId, Prey>;

fn victims_of<'a>(prey: impl IntoIterator<Item = &'a Prey>) -> Victims {
    prey.into_iter().map(|prey| (prey.job(), *prey)).collect()
}

/// By how much one license falls short at each of its peaks, as victims come and go.
struct Deficit {
    peaks: Vec<(Timestamp, i128)>,
    /// What evicting each holder would free, and until when it would otherwise keep it.
    frees: BTreeMap<JobId, (u64, Timestamp)>,
}

impl Deficit {
    fn is_covered(&self) -> bool {
        self.peaks.iter().all(|&(_, short)| short <= 0)
    }

    fn set(&mut self, job: JobId, evicted: bool) {
        let Some(&(count, until)) = self.frees.get(&job) else { return };
        let change = if evicted { -i128::from(count) } else { count.into() };
        self.peaks.iter_mut().filter(|(time, _)| *time < until).for_each(|(_, short)| *short += change);
    }
}

/// One partition, and one alternative of the job's constraint.
struct Way<'a> {
    search: &'a Search<'a>,
    fit: Fit<'a>,
    window: Window,
    /// The nodes that would be of use with all their prey gone, and their offers with the victims gone.
    offers: BTreeMap<NodeIndex, Option<Offer>>,
    tally: Tally,
    licenses: Vec<(&'a LicenseCounts, Vec<Deficit>)>,
}

impl<'a> Way<'a> {
    /// None if no eviction would do. Otherwise also adds to `doomed` enough prey for this way.
    fn new(
        search: &'a Search,
        fit: Fit<'a>,
        window: Window,
        quarry: &mut Quarry,
        doomed: &mut Victims,
    ) -> Option<Self> {
        let mut way =
            Self { search, fit, window, offers: BTreeMap::new(), tally: Tally::default(), licenses: Vec::new() };
        let mut needed = Victims::new();
        for licenses in search.demand.license_options() {
            let deficits = licenses.iter().map(|(name, count)| way.deficit(name, *count, quarry));
            if let Some((deficits, holders)) = deficits.collect::<Option<(Vec<_>, Vec<_>)>>() {
                way.licenses.push((licenses, deficits));
                needed.extend(holders.into_iter().flatten());
            }
        }
        if way.licenses.is_empty() {
            return None;
        }
        needed.extend(way.cheapest_nodes(quarry)?);
        doomed.extend(needed);
        Some(way)
    }

    fn tier(&self) -> u32 {
        self.search.board.site.partition(self.fit.terms.partition).priority_tier
    }

    /// With holders enough to cover it, or None if there are too few.
    fn deficit(&self, name: &str, count: u64, quarry: &mut Quarry) -> Option<(Deficit, Victims)> {
        let board = self.search.board;
        let (license, config) = (board.license(name), board.site.preemption);
        let short =
            |time| i128::from(license.timeline.settled_at(time)) + i128::from(count) - i128::from(license.total);
        let peaks = license.timeline.arrivals(&self.window).map(|time| (time, short(time))).collect();
        let holders =
            || license.timeline.stays().iter().filter(|stay| stay.kind == Kind::Running && config.reclaim_licenses);
        let mut prey = quarry.among(holders().map(|stay| stay.job), self.tier(), board);
        prey.retain(|prey| prey.mode != PreemptMode::Suspend || config.suspend_releases_licenses);
        let useful = victims_of(&prey);
        let frees = holders()
            .filter(|stay| useful.contains_key(&stay.job))
            .map(|stay| (stay.job, (stay.part, stay.window.end)));
        let mut deficit = Deficit { peaks, frees: frees.collect() };

        let mut enough = Victims::new();
        let mut prey = prey.into_iter();
        while !deficit.is_covered() {
            let next = prey.next()?;
            deficit.set(next.job(), true);
            enough.insert(next.job(), next);
        }
        enough.keys().for_each(|&job| deficit.set(job, false));
        Some((deficit, enough))
    }

    fn cheapest_nodes(&mut self, quarry: &mut Quarry) -> Option<Victims> {
        let board = self.search.board;
        let mut options = Vec::new();
        for node in self.search.candidates(&self.fit) {
            let runs = board.nodes.stays(node).iter().filter(|stay| stay.kind == Kind::Running).map(|stay| stay.job);
            let prey = quarry.among(runs, self.tier(), board);
            let without_first = |count: usize| self.offer(node, &victims_of(&prey[..count]));
            let Some(offer) = without_first(prey.len()) else { continue };
            let count = (0..prey.len()).collect_vec().partition_point(|&count| without_first(count) != Some(offer));
            let dearest = prey[..count].last().copied();
            options.push(((dearest.map(|prey| prey.tier), count, dearest), offer, prey));
        }
        options.sort_by_key(|(cost, ..)| *cost);
        let by_node: BTreeMap<_, _> = options.iter().map(|(_, offer, prey)| (offer.node, (*offer, prey))).collect();
        let fewest = Goal { wanted_nodes: self.fit.goal.min_nodes, ..self.fit.goal };
        let chosen = fewest.choose(|node| Some(by_node.get(&node)?.0), options.iter().map(|(_, offer, _)| *offer))?;
        self.offers = by_node.keys().map(|&node| (node, None)).collect();
        Some(victims_of(chosen.iter().flat_map(|offer| by_node[&offer.node].1)))
    }

    /// What would be free on the node throughout the window, once the victims and the leavers have gone.
    fn room(&self, index: NodeIndex, victims: &Victims) -> Option<Room> {
        let board = self.search.board;
        let (node, timeline) = (board.site.node(index), board.nodes.timeline(index));
        let mut room = Room::whole(node);
        let is_free = timeline.arrivals(&self.window).all(|time| {
            let mut load = NodeLoad::default();
            for stay in timeline.stays().iter().filter(|stay| stay.kind != Kind::Leaving) {
                let mut part = Cow::Borrowed(&stay.part);
                match victims.get(&stay.job).map(|prey| prey.mode) {
                    // It keeps the rest, and now for longer than its limit.
                    Some(PreemptMode::Suspend) => part.to_mut().booking.cpus = 0,
                    None if stay.window.contains(&time) => {}
                    _ => continue,
                }
                load.add(&part);
            }
            load.narrow(&mut room, node, self.fit.terms, self.search.uid)
        });
        is_free.then_some(room)
    }

    fn offer(&self, node: NodeIndex, victims: &Victims) -> Option<Offer> {
        self.fit.offer(node, &self.room(node, victims)?)
    }

    fn revise(&mut self, node: NodeIndex, victims: &Victims) {
        let Some(&before) = self.offers.get(&node) else { return };
        let after = self.offer(node, victims);
        before.inspect(|offer| self.tally.remove(&self.fit.goal, &offer.amounts));
        after.inspect(|offer| self.tally.add(&self.fit.goal, &offer.amounts, 1));
        self.offers.insert(node, after);
    }

    fn set_licenses(&mut self, job: JobId, evicted: bool) {
        self.licenses.iter_mut().flat_map(|(_, deficits)| deficits).for_each(|deficit| deficit.set(job, evicted));
    }

    fn free_licenses(&self) -> Option<&'a LicenseCounts> {
        self.licenses.iter().find(|(_, deficits)| deficits.iter().all(Deficit::is_covered)).map(|option| option.0)
    }

    fn choose(&self, offers: impl Iterator<Item = Offer>) -> Option<Vec<Offer>> {
        self.fit.goal.choose(|node| *self.offers.get(&node)?, offers)
    }

    fn is_open(&self) -> bool {
        let goal = &self.fit.goal;
        let tally_decides = goal.is_simple() && goal.required.is_empty();
        self.free_licenses().is_some()
            && self.tally.reaches(goal)
            && (tally_decides || self.choose(self.offers.values().flatten().copied()).is_some())
    }

    fn spot(&self, victims: &Victims) -> Option<Spot> {
        let Search { board, demand, uid, topology, .. } = *self.search;
        let mut offers = self.offers.values().flatten().copied().collect_vec();
        offers.sort_by_cached_key(|offer| {
            Preference::new(board.site.node(offer.node), &board.nodes.timeline(offer.node).at(board.now).occupancy)
        });
        let chosen = topology.choose(&self.fit.goal, &offers).or_else(|| self.choose(offers.iter().copied()))?;
        Some(Spot {
            partition: self.fit.terms.partition,
            start: board.now,
            limit: least_time(demand, self.fit.terms),
            portions: self.fit.lay_out(&chosen, uid, |node| self.room(node, victims))?,
            licenses: self.free_licenses()?.to_vec(),
        })
    }
}

/// The spot that the job could have in one of these partitions, all of one tier, and who must make way.
/// There are no victims if it only has to wait for runs that are leaving.
pub fn find(search: &Search, routes: &[Terms], quarry: &mut Quarry) -> Option<(Spot, Vec<Prey>)> {
    let board = search.board;
    let mut victims = Victims::new();
    // The job runs from when its victims have gone, and must not delay a reservation even then.
    let graces = board.site.partitions().map(|(_, partition)| partition.grace_time);
    let latest = board.now + i64::from(graces.max().unwrap_or(0)) + i64::from(board.site.jobs.kill_wait);
    let window = |fit: &Fit| board.now..needed_from(latest, least_time(search.demand, fit.terms)).end;
    let fits = routes.iter().flat_map(|terms| search.fits(terms));
    let mut ways = fits.filter_map(|fit| Way::new(search, fit, window(&fit), quarry, &mut victims)).collect_vec();
    for way in &mut ways {
        way.offers.keys().copied().collect_vec().into_iter().for_each(|node| way.revise(node, &victims));
        victims.keys().for_each(|&job| way.set_licenses(job, true));
    }
    for prey in victims.values().copied().sorted_unstable().rev() {
        let shares = board.state.job(prey.job())?.placement()?.shares.iter();
        let nodes: BTreeSet<_> = shares.filter_map(|share| board.site.node_index(&share.node)).collect();
        let revise = |ways: &mut [Way], victims: &Victims| {
            for way in ways {
                nodes.iter().for_each(|&node| way.revise(node, victims));
                way.set_licenses(prey.job(), victims.contains_key(&prey.job()));
            }
        };
        victims.remove(&prey.job());
        revise(&mut ways, &victims);
        if !ways.iter().any(Way::is_open) {
            victims.insert(prey.job(), prey);
            revise(&mut ways, &victims);
        }
    }
    let spot = ways.iter().find_map(|way| way.spot(&victims))?;
    Some((spot, victims.into_values().collect()))
}
