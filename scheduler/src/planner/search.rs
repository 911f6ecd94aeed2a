//! Finding a job a spot on the board without disturbing anyone: now, or as early as can be.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

use itertools::Itertools;
use muster_proto::{Seconds, Timestamp, UNLIMITED};

use super::board::{Board, LicenseCounts, Spot};
use super::offers::Offers;
use super::tenure::needed_from;
use super::timeline::Window;
use crate::demand::Demand;
use crate::fit::{Bidder, Fit, Offer, Room, Tally, Terms, Topology};
use crate::site::NodeIndex;

pub struct Search<'a> {
    pub board: &'a Board<'a>,
    pub topology: &'a Topology,
    pub demand: &'a Demand,
    pub uid: u32,
    pub qos: &'a str,
    /// The nodes of its last reservation, in ascending order. It keeps them if it can, so that it does
    /// not push aside the reservations that were fitted around it.
    pub kept: &'a [NodeIndex],
    /// Until then it wants no more switches than it asked for.
    pub choosy_until: Timestamp,
    /// Set when it turns down nodes for that reason.
    pub declined: Cell<bool>,
}

/// The shortest time limit that the job would accept.
pub fn least_time(demand: &Demand, terms: &Terms) -> Seconds {
    demand.time_min.map_or(terms.time_limit, |least| least.min(terms.time_limit))
}

impl<'a> Search<'a> {
    pub fn fits<'b>(&'b self, terms: &'b Terms) -> impl Iterator<Item = Fit<'b>> {
        self.demand.alternatives.iter().map(|alternative| Fit::new(self.board.site, self.demand, terms, alternative))
    }

    /// The limit that the job would get if it started then: `limit`, cut short by its deadline and by the end of its
    /// reservation. None if the deadline leaves less than it asked for, or the reservation is not on.
    pub fn limit_at(&self, start: Timestamp, limit: Seconds) -> Option<Seconds> {
        let (state, own) = (self.board.state, self.demand.reservation);
        let occurrence = state.reservations().confining(own).map(|own| own.occurrence_at(self.board.now));
        if occurrence.is_some_and(|on| on.is_none_or(|on| !on.contains(&start))) {
            return None;
        }
        let until_closing = state.closing_time(own, self.board.now).and_then(|end| Seconds::try_from(end - start).ok());
        let limit = until_closing.map_or(limit, |left| left.min(limit));
        let Some(deadline) = self.demand.deadline else { return Some(limit) };
        let asked = self.demand.time_min.or(self.demand.time_limit).filter(|&asked| asked != UNLIMITED).unwrap_or(1);
        let left = deadline.saturating_sub(start);
        (left >= asked.into()).then(|| Seconds::try_from(left).map_or(limit, |left| left.min(limit)))
    }

    /// The most leaf switches that it would accept at that time, if it is still choosy then.
    pub fn most_switches(&self, time: Timestamp) -> Option<usize> {
        self.demand.switches.filter(|_| time < self.choosy_until).map(|(most, _)| most as usize)
    }

    pub fn may_use(&self, fit: &Fit, node: NodeIndex) -> bool {
        let (config, reservations) = (self.board.site.node(node), self.board.state.reservations());
        self.board.nodes.is_available(node)
            && !fit.excludes(node)
            && fit.suits(config)
            && reservations.lets_onto(self.demand.reservation, &config.name)
    }

    pub fn offer(&self, fit: &Fit, node: NodeIndex, window: &Window, bidder: &mut Bidder) -> Option<Offer> {
        let has_room = self.board.nodes.room(node, window, fit.terms, self.uid, &mut bidder.room);
        (has_room && self.may_use(fit, node)).then(|| bidder.offer(fit, node))?
    }

    pub fn licenses(&self, window: &Window) -> Option<&'a LicenseCounts> {
        let access = self.board.state.reservations().access(self.demand.reservation);
        self.demand.license_options().find(|licenses| self.board.has_licenses(licenses, window, access))
    }

    pub fn now(&self, terms: &Terms) -> Option<Spot> {
        let limits = [terms.time_limit, least_time(self.demand, terms)];
        let mut spot = limits.into_iter().dedup().find_map(|limit| {
            let limit = self.limit_at(self.board.now, limit)?;
            let window = needed_from(self.board.now, limit);
            let licenses = self.licenses(&window)?;
            let mut spots = self.fits(terms).filter_map(|fit| {
                let site = self.board.site;
                let offers = || {
                    let kept =
                        self.kept.iter().copied().filter(|&node| site.partitions_of(node).contains(&terms.partition));
                    let others = self.open(&fit).filter(|node| !self.keeps(*node));
                    let (fit, window, mut bidder) = (&fit, &window, Bidder::default());
                    kept.chain(others).filter_map(move |node| self.offer(fit, node, window, &mut bidder))
                };
                Some((fit.alternative.is_preferred, self.spot(&fit, &window, limit, licenses, offers)?))
            });
            let merit = |(is_preferred, spot): &(bool, Spot)| Reverse((*is_preferred, spot.portions.len()));
            let best = if self.demand.counts.spread { spots.min_by_key(merit) } else { spots.next() };
            best.map(|(_, spot)| spot)
        })?;
        self.board.stretch(&mut spot, terms);
        Some(spot)
    }

    /// The nodes that may have room now, best first. A job that may leave its reservation still prefers that.
    fn open<'b>(&'b self, fit: &'b Fit) -> impl Iterator<Item = NodeIndex> + 'b {
        let (board, own, terms, piece) = (self.board, self.demand.reservation, fit.terms, fit.least_piece());
        let roams = own != terms.access.enclosure();
        let is_own =
            move |node: &NodeIndex| roams && board.state.reservations().has_node(own, &board.site.node(*node).name);
        let first = roams.then(|| board.nodes.open_to(terms, piece).filter(is_own)).into_iter().flatten();
        first.chain(board.nodes.open_to(terms, piece).filter(move |node| !is_own(node)))
    }

    fn keeps(&self, node: NodeIndex) -> bool {
        self.kept.binary_search(&node).is_ok()
    }

    /// `offers` lists all that there are for the window, best first.
    fn spot<I: Iterator<Item = Offer>>(
        &self,
        fit: &Fit,
        window: &Window,
        limit: Seconds,
        licenses: &LicenseCounts,
        offers: impl Fn() -> I,
    ) -> Option<Spot> {
        let (mut room, mut bidder) = (Room::default(), Bidder::default());
        let mut chosen = fit.goal.choose(|node| self.offer(fit, node, window, &mut bidder), offers())?;
        let span = |chosen: &[Offer]| self.topology.span(chosen.iter().map(|offer| offer.node));
        if span(&chosen) > 1 {
            let closer = self.topology.choose(&fit.goal, &offers().collect_vec());
            // Under a low switch there may be fewer nodes than a job with a range could have.
            let suits = |closer: &Vec<Offer>| {
                let as_many = closer.len() >= chosen.len().min(fit.goal.wanted_nodes) || self.demand.switches.is_some();
                as_many && span(closer) < span(&chosen)
            };
            chosen = closer.filter(suits).unwrap_or(chosen);
        }
        if self.most_switches(window.start).is_some_and(|most| span(&chosen) > most) {
            self.declined.set(true);
            return None;
        }
        let room_of = |node| self.board.nodes.room(node, window, fit.terms, self.uid, &mut room).then(|| room.clone());
        let portions = fit.lay_out(&chosen, self.uid, room_of)?;
        Some(Spot {
            partition: fit.terms.partition,
            start: window.start,
            limit,
            access: fit.terms.access,
            portions,
            licenses: licenses.to_vec(),
        })
    }

    /// The earliest spot that starts within `starts`. Of two that start together, the first route's.
    pub fn earliest(&self, routes: &[Terms], starts: Window) -> Option<Spot> {
        self.earliest_seen_from(starts.start, routes, starts)
    }

    /// Likewise, but it follows the nodes from that earlier time, to know which of them would idle until the start.
    pub fn earliest_seen_from(&self, from: Timestamp, routes: &[Terms], starts: Window) -> Option<Spot> {
        let mut best: Option<Spot> = None;
        for fit in routes.iter().flat_map(|terms| self.fits(terms)) {
            let before = best.as_ref().map_or(starts.end, |best| best.start);
            best = self.sweep(&fit, from, starts.start..before).or(best);
        }
        best
    }

    /// Walks forward in time, looking at a node again only when its load changes. In between its offer
    /// can only shrink, so the tally errs on the hopeful side, and is corrected when it says yes.
    fn sweep(&self, fit: &Fit, from: Timestamp, starts: Window) -> Option<Spot> {
        let goal = fit.goal;
        let names_all = goal.required.len() >= goal.max_nodes;
        let mut changes: BinaryHeap<_> =
            goal.required.iter().filter(|_| names_all).map(|&node| Reverse((from, node))).collect();
        // A node that is too full now joins `changes` when its load first changes, so most are never looked at.
        let nodes = &self.board.nodes;
        let mut open = (!names_all).then(|| nodes.open_to(fit.terms, fit.least_piece()));
        let unseen = nodes.first_changes(fit.terms.partition).take_while(|_| !names_all);
        let mut unseen = unseen.filter(|&(_, node)| self.may_use(fit, node)).peekable();
        let mut offers = Offers::new(self.board.site);
        let (mut tally, mut bidder, mut time) = (Tally::default(), Bidder::default(), from);
        while time < starts.end {
            let limit = self.limit_at(time, least_time(self.demand, fit.terms))?;
            let window = needed_from(time, limit);
            let Some(licenses) = self.licenses(&window) else {
                time = self.board.next_license_change(&self.demand.licenses, time)?;
                continue;
            };
            let mut revise = |node, offers: &mut Offers, tally: &mut Tally| {
                let offer = self.offer(fit, node, &window, &mut bidder);
                let before = offers.replace(node, offer, time);
                if before != offer {
                    before.inspect(|offer| tally.remove(&goal, &offer.amounts));
                    offer.inspect(|offer| tally.add(&goal, &offer.amounts, 1));
                }
            };
            open.take().into_iter().flatten().for_each(|node| revise(node, &mut offers, &mut tally));
            changes.extend(unseen.peeking_take_while(|(due, _)| *due <= time).map(Reverse));
            while let Some(&Reverse((_, node))) = changes.peek().filter(|Reverse((due, _))| *due <= time) {
                changes.pop();
                revise(node, &mut offers, &mut tally);
                changes.extend(self.board.nodes.timeline(node).next_change(time).map(|due| Reverse((due, node))));
            }
            let is_hopeful = time >= starts.start && tally.reaches(&goal);
            if is_hopeful && fit.goal.required.iter().all(|node| offers.has(*node)) {
                let nodes = offers.iter().map(|(offer, _)| offer.node).collect_vec();
                nodes.into_iter().for_each(|node| revise(node, &mut offers, &mut tally));
                let ranked = self.rank_for_later(&offers, time);
                if let Some(spot) = self.spot(fit, &window, limit, licenses, || ranked.iter().copied()) {
                    return Some(spot);
                }
            }
            let relents = [self.choosy_until, starts.start].into_iter().filter(|&until| until > time);
            let due = changes.peek().map(|Reverse(change)| change).into_iter().chain(unseen.peek());
            time = due.map(|(due, _)| *due).chain(relents).min()?;
        }
        None
    }

    /// Nodes that are busy until then anyway come first, which leaves idle ones to other jobs.
    fn rank_for_later(&self, offers: &Offers, time: Timestamp) -> Vec<Offer> {
        let mut ranked = offers.iter().collect_vec();
        ranked.sort_by_cached_key(|(offer, since)| {
            let (nodes, node) = (&self.board.nodes, offer.node);
            let cost = (nodes.is_off(node), self.board.site.node(node).weight);
            (!self.keeps(node), cost, Reverse(*since), nodes.preference_at(node, time), node)
        });
        ranked.into_iter().map(|(offer, _)| *offer).collect()
    }
}
