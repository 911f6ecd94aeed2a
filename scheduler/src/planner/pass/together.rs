//! A heterogeneous job's turn. Its components all start, or all reserve the same moment, each on nodes of its own. It
//! evicts nobody.
//!
//! Dividing the nodes among them is a packing problem. They choose in turn, and one that finds too little left chooses
//! first at the next try.

use itertools::Itertools;
use muster_proto::{JobId, Timestamp};

use super::limits::{Allowances, Leeway};
use super::{Next, Pass};
use crate::accounts::limits::Hindrance;
use crate::fit::Terms;
use crate::job::Job;
use crate::planner::board::Spot;
use crate::planner::entry::Entry;
use crate::planner::search::Search;
use crate::planner::turns::Turn;

/// These bound the search: the orders that are tried for one moment, and the moments beyond one for each component.
const MOST_ORDERS: usize = 8;
const MOST_MOMENTS: usize = 32;

/// Why there is no time at which it could start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misfit {
    /// This component has none even by itself.
    Component(JobId),
    Together,
}

struct Member<'a> {
    job: &'a Job,
    turn: Turn,
    /// Best first.
    routes: Vec<Terms>,
}

enum Miss {
    Limited(Hindrance),
    /// The next moment that is worth trying.
    Until(Timestamp),
    Never(Misfit),
}

impl<'a> Pass<'a, '_> {
    pub(super) fn take_together(&mut self, turn: &Turn, leader: &Job) -> Next {
        let (standings, state, now) = (self.standings, self.board.state, self.board.now);
        let member = |job: &'a Job| {
            let entry = Entry::alone(job, state)?;
            let routes = standings.places(&entry).iter().flat_map(|place| &place.routes).copied().collect();
            Some(Member { job, turn: Turn { position: turn.position, place: 0, entry }, routes })
        };
        let members = state.components(leader).filter_map(|job| member(job)).collect_vec();
        if members.iter().any(|member| member.job.last_start().is_some_and(|last| last < now)) {
            return Next::Job;
        }
        if !members.iter().all(|member| state.is_reservation_open(member.job, now)) {
            return Next::Lane;
        }
        members.iter().for_each(|member| self.board.read_licenses(&member.turn.entry.shape.0.demand().licenses));
        match self.arrange(&members, now) {
            Ok(spots) => {
                for (member, spot) in members.iter().zip(spots) {
                    self.start(&member.turn, member.job, spot, &[]);
                }
                Next::Job
            }
            Err(miss @ Miss::Limited(_)) => self.note_miss(&members, &miss),
            Err(_) => self.reserve_together(&members),
        }
    }

    fn note_miss(&mut self, members: &[Member], miss: &Miss) -> Next {
        for member in members {
            match miss {
                Miss::Limited(hindrance) => self.progress(member.job).hindrance = Some(hindrance.clone()),
                Miss::Never(misfit) => self.progress(member.job).misfit = Some(*misfit),
                Miss::Until(_) => {}
            }
        }
        Next::Lane
    }

    fn turn_to(&mut self, member: &Member) {
        self.leeway = Leeway { routes: member.routes.clone(), preferred: Vec::new() };
    }

    fn reserve_together(&mut self, members: &[Member]) -> Next {
        let mut has_tickets = true;
        for member in members {
            self.turn_to(member);
            self.note_if_first(&member.turn, member.job);
            has_tickets &= self.ticket(&member.turn, member.job).is_some();
        }
        let is_owed = members.iter().any(|member| self.subject == Some(member.job.id()));
        if !has_tickets && !is_owed {
            return Next::Lane;
        }
        let mut found = Err(Miss::Until(self.board.now + 1));
        for _ in 0..MOST_MOMENTS + members.len() {
            let Err(Miss::Until(time)) = found else { break };
            found = self.arrange(members, time);
        }
        let spots = match found {
            Ok(spots) => spots,
            Err(miss) => return self.note_miss(members, &miss),
        };
        let mut allowances = self.allowances.clone();
        for (member, spot) in members.iter().zip(&spots) {
            if !is_owed && !allowances.may_reserve(member.job, spot) {
                return Next::Lane;
            }
            allowances.count(member.job, spot, false);
        }
        for (member, spot) in members.iter().zip(spots) {
            self.turn_to(member);
            let ticket = self.ticket(&member.turn, member.job);
            self.reserve(&member.turn, member.job, spot, ticket);
        }
        Next::Job
    }

    /// A spot for each member that starts at that time. It books nothing.
    fn arrange(&mut self, members: &[Member], time: Timestamp) -> Result<Vec<Spot>, Miss> {
        let (mut order, mut next) = (members.iter().collect_vec(), None);
        for attempt in 0..MOST_ORDERS.min(members.len() + 1) {
            let (mut spots, mut held) = (Vec::new(), Vec::new());
            let stuck = self.fill(&order, time, attempt > 0, &mut spots, &mut held);
            order.iter().zip(&held).for_each(|(member, held)| self.board.release(member.job.id(), held));
            // Its limits may yet allow the fewest nodes of each range.
            if stuck.is_err() && attempt == 0 {
                continue;
            }
            match (stuck.map_err(Miss::Limited)?, spots.len()) {
                (_, placed) if placed == members.len() => {
                    let by_id = order.iter().zip(spots).sorted_by_key(|(member, _)| member.job.id());
                    return Ok(by_id.map(|(_, spot)| spot).collect());
                }
                (hope, 0) => return Err(hope.map_or(Miss::Never(Misfit::Component(order[0].job.id())), Miss::Until)),
                (hope, placed) => {
                    next = next.into_iter().chain(hope).min();
                    order[..=placed].rotate_right(1);
                }
            }
        }
        Err(next.map_or(Miss::Never(Misfit::Together), Miss::Until))
    }

    /// Adds spots until a member has none at that time, and then says when it would, beside those before it.
    fn fill(
        &mut self,
        order: &[&Member],
        time: Timestamp,
        is_frugal: bool,
        spots: &mut Vec<Spot>,
        held: &mut Vec<Spot>,
    ) -> Result<Option<Timestamp>, Hindrance> {
        let mut allowances = self.allowances.clone();
        for member in order {
            self.leeway = allowances.leeway(member.job, &member.routes)?;
            let others = order.iter().filter(|other| other.job.id() != member.job.id());
            let named = others.flat_map(|other| &other.turn.entry.shape.0.demand().required).copied();
            let mut demand = member.turn.entry.shape.0.demand().clone();
            demand.excluded.extend(spots.iter().flat_map(Spot::nodes).chain(named));
            demand.excluded.sort_unstable();
            demand.counts.spread &= !is_frugal;
            let search = Search { demand: &demand, ..self.search(&member.turn, member.job) };
            let spot = match self.best_spot(&search, member.job, time, &allowances) {
                Some(spot) if spot.start == time => spot,
                later => return Ok(later.map(|spot| spot.start)),
            };
            allowances.against_starting(member.job, &spot).map_or(Ok(()), Err)?;
            allowances.count(member.job, &spot, true);
            held.push(self.board.hold_licenses(member.job.id(), &spot));
            spots.push(spot);
        }
        Ok(None)
    }

    /// If the time is now, the first that its limits allow, or else the first.
    fn best_spot(&self, search: &Search, job: &Job, time: Timestamp, allowances: &Allowances) -> Option<Spot> {
        let (now, routes) = (self.board.now, &self.leeway.routes);
        let shorten = |spot| allowances.shorten(job, spot);
        if time > now {
            return search.earliest_seen_from(now + 1, routes, time..Timestamp::MAX).map(shorten);
        }
        routes
            .iter()
            .filter_map(|terms| search.now(terms).map(shorten))
            .find_or_first(|spot| allowances.against_starting(job, spot).is_none())
    }
}
