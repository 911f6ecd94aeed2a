//! Whom a job must evict to start now.
//!
//! It first picks the nodes and license holders that cost least and takes everything preemptable there.
//! Then it spares each victim in turn, the most valuable first, if the job would still fit anywhere
//! without it. So no victim is left that could have been spared.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use muster_proto::pb::PreemptMode;
use muster_proto::{JobId, Seconds, Timestamp};

use super::board::{LicenseCounts, Spot};
use super::licenses::LicensePart;
use super::nodes::NodeLoad;
use super::prey::{Hunter, Prey, Quarry, can_be_kept_waiting};
use super::search::{Search, least_time};
use super::tenure::needed_from;
use super::timeline::{Kind, Load, Window};
use crate::fit::{Bidder, Fit, Goal, Offer, Room, Tally, Terms};
use crate::site::NodeIndex;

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
    limit: Seconds,
    /// From now until the job would end, if its victims took as long as they may.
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
        ready: Timestamp,
        quarry: &mut Quarry,
        doomed: &mut Victims,
    ) -> Option<Self> {
        let limit = search.limit_at(ready, least_time(search.demand, fit.terms))?;
        let window = search.board.now..needed_from(ready, limit).end;
        let (offers, tally, licenses) = Default::default();
        let mut way = Self { search, fit, limit, window, offers, tally, licenses };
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

    fn hunter(&self) -> Hunter<'a> {
        let board = self.search.board;
        Hunter::new(board.state, self.search.qos, board.site.partition(self.fit.terms.partition).priority_tier)
    }

    /// A job on its reservation's nodes gives way only to others of that reservation.
    fn may_disturb(&self, reservation: u64) -> bool {
        reservation == self.fit.terms.access.reservation
            || self.search.board.state.reservations().enclosure(reservation) == 0
    }

    /// With holders enough to cover it, or None if there are too few.
    fn deficit(&self, name: &str, count: u64, quarry: &mut Quarry) -> Option<(Deficit, Victims)> {
        let board = self.search.board;
        let (license, config) = (board.license(name), board.site.preemption);
        let short = |time| i128::from(count) - license.left(&license.timeline.settled_at(time), self.fit.terms.access);
        let peaks = license.timeline.arrivals(&self.window).map(|time| (time, short(time))).collect();
        // What a job has out of another reservation would go back to that.
        let source = |reservation| board.state.reservations().license_source(reservation, name);
        let is_useful = |part: &LicensePart| {
            config.reclaim_licenses
                && source(part.reservation) == source(self.fit.terms.access.reservation)
                && self.may_disturb(part.reservation)
        };
        let holders =
            || license.timeline.stays().iter().filter(|stay| stay.kind.is_preemptable() && is_useful(&stay.part));
        let mut prey = quarry.among(holders().map(|stay| stay.job), self.hunter(), board);
        prey.retain(|prey| prey.mode != PreemptMode::Suspend || config.suspend_releases_licenses);
        let useful = victims_of(&prey);
        let frees = holders()
            .filter(|stay| useful.contains_key(&stay.job))
            .map(|stay| (stay.job, (stay.part.count, stay.window.end)));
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

    /// The nodes that might do. It takes no note of reservations where there is prey, and is cheap.
    fn prospects(&self, quarry: &mut Quarry) -> Vec<Offer> {
        let (search, fit, mut room) = (self.search, &self.fit, Room::default());
        let (site, partition) = (search.board.site, fit.terms.partition);
        let ground = quarry.ground(partition, self.hunter(), search.board);
        let mut offers = Vec::new();
        for (&index, load) in ground.iter().filter(|(node, _)| search.may_use(fit, **node)) {
            room.reset(site.node(index));
            if load.narrow(&mut room, site.node(index), fit.terms, search.uid) {
                offers.extend(fit.offer(index, &room));
            }
        }
        let others = search.board.nodes.open(partition).filter(|node| !ground.contains_key(node));
        let mut bidder = Bidder::default();
        offers.extend(others.filter_map(|node| search.offer(fit, node, &self.window, &mut bidder)));
        offers
    }

    fn cheapest_nodes(&mut self, quarry: &mut Quarry) -> Option<Victims> {
        let board = self.search.board;
        let prospects = self.prospects(quarry);
        let mut tally = Tally::default();
        prospects.iter().for_each(|offer| tally.add(&self.fit.goal, &offer.amounts, 1));
        if !tally.reaches(&self.fit.goal) {
            return None;
        }
        let mut options = Vec::new();
        for Offer { node, .. } in prospects {
            let holders = board.nodes.stays(node).iter().filter(|stay| stay.kind.is_preemptable());
            let holders = holders.filter(|stay| self.may_disturb(stay.part.reservation));
            let prey = quarry.among(holders.map(|stay| stay.job), self.hunter(), board);
            let without_first = |count: usize| self.offer(node, &victims_of(&prey[..count]));
            let Some(offer) = without_first(prey.len()) else { continue };
            let count = (0..prey.len()).collect_vec().partition_point(|&count| without_first(count) != Some(offer));
            let dearest = prey[..count].last().copied();
            options.push(((dearest.map(|prey| prey.tier), count, dearest, node), offer, prey));
        }
        options.sort_by_key(|(cost, ..)| *cost);
        self.offers = options.iter().map(|(_, offer, _)| (offer.node, Some(*offer))).collect();
        let fewest = Goal { wanted_nodes: self.fit.goal.min_nodes, ..self.fit.goal };
        let chosen = self.choose(&fewest, &options.iter().map(|(_, offer, _)| *offer).collect_vec())?;
        self.offers.values_mut().for_each(|offer| *offer = None);
        let chosen: BTreeSet<_> = chosen.iter().map(|offer| offer.node).collect();
        Some(victims_of(
            options.iter().filter(|(_, offer, _)| chosen.contains(&offer.node)).flat_map(|option| &option.2),
        ))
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

    /// The earliest of `offers` that will do, within as few switches as the job insists on.
    fn choose(&self, goal: &Goal, offers: &[Offer]) -> Option<Vec<Offer>> {
        let topology = self.search.topology;
        let chosen = goal.choose(|node| *self.offers.get(&node)?, offers.iter().copied())?;
        let most = self.search.most_switches(self.window.start).unwrap_or(usize::MAX);
        let is_close = |chosen: &Vec<Offer>| topology.span(chosen.iter().map(|offer| offer.node)) <= most;
        if is_close(&chosen) { Some(chosen) } else { topology.choose(goal, offers).filter(is_close) }
    }

    fn is_open(&self) -> bool {
        let goal = &self.fit.goal;
        let is_choosy = self.search.most_switches(self.window.start).is_some();
        let tally_decides = goal.is_simple() && goal.required.is_empty() && !is_choosy;
        self.free_licenses().is_some()
            && self.tally.reaches(goal)
            && (tally_decides || self.choose(goal, &self.offers.values().flatten().copied().collect_vec()).is_some())
    }

    fn spot(&self, victims: &Victims) -> Option<Spot> {
        let Search { board, uid, topology, .. } = *self.search;
        let mut offers = self.offers.values().flatten().copied().collect_vec();
        offers.sort_by_cached_key(|offer| board.nodes.preference_at(offer.node, board.now));
        let mut chosen = self.choose(&self.fit.goal, &offers)?;
        let span = |chosen: &[Offer]| topology.span(chosen.iter().map(|offer| offer.node));
        chosen =
            topology.choose(&self.fit.goal, &offers).filter(|closer| span(closer) < span(&chosen)).unwrap_or(chosen);
        Some(Spot {
            partition: self.fit.terms.partition,
            start: board.now,
            limit: self.limit,
            access: self.fit.terms.access,
            portions: self.fit.lay_out(&chosen, uid, |node| self.room(node, victims))?,
            licenses: self.free_licenses()?.to_vec(),
        })
    }
}

/// The spot that the job could have in one of these partitions, all of one tier, and who must make way.
/// There are no victims if it only has to wait for runs that are leaving.
pub fn find(search: &Search, routes: &[Terms], quarry: &mut Quarry) -> Option<(Spot, Vec<Prey>)> {
    let board = search.board;
    // The job runs from when its victims have gone, and even then must meet its deadline and delay no
    // reservation. How long they may take is known only once they have been chosen.
    let mut grace = 0;
    loop {
        let ready = board.now + i64::from(grace) + i64::from(board.site.jobs.kill_wait);
        let (spot, victims) = find_for(search, routes, ready, quarry)?;
        match victims.iter().map(|prey| prey.grace).max().filter(|&longest| longest > grace) {
            Some(longest) => grace = longest,
            None => return can_be_kept_waiting(&victims, board).then_some((spot, victims)),
        }
    }
}

fn find_for(search: &Search, routes: &[Terms], ready: Timestamp, quarry: &mut Quarry) -> Option<(Spot, Vec<Prey>)> {
    let board = search.board;
    let mut victims = Victims::new();
    let fits = routes.iter().flat_map(|terms| search.fits(terms));
    let mut ways = fits.filter_map(|fit| Way::new(search, fit, ready, quarry, &mut victims)).collect_vec();
    for way in &mut ways {
        way.offers.keys().copied().collect_vec().into_iter().for_each(|node| way.revise(node, &victims));
        victims.keys().for_each(|&job| way.set_licenses(job, true));
    }
    for prey in victims.values().copied().sorted_unstable().rev() {
        let job = board.state.job(prey.job())?;
        let shares = job.placement().or(job.claimed())?.shares.iter();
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
