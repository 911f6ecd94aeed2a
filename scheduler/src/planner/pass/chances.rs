//! Which shapes a pass can still do something for, whoever their jobs belong to.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeSet;

use super::Pass;
use crate::fit::Terms;
use crate::planner::headroom::Headroom;
use crate::planner::places::Place;
use crate::planner::search::{Search, least_time};
use crate::planner::tenure::needed_from;
use crate::planner::waiting::Kind;
use crate::shape::ShapeKey;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Chance {
    /// With victims or without.
    Start,
    /// Also a reservation, or another reason to show.
    Anything,
}

impl<'a> Pass<'a, '_> {
    /// It errs towards too many. A shape that is left out stays so, until the pass frees something.
    pub(super) fn shapes_with_a_chance(&mut self) -> Vec<&'a Kind> {
        self.shapes_that_may(Chance::Anything).collect()
    }

    /// It errs towards yes.
    pub(super) fn may_decide_more(&mut self) -> bool {
        !self.standings.queue.suspended.is_empty() || self.shapes_that_may(Chance::Start).next().is_some()
    }

    fn shapes_that_may(&mut self, chance: Chance) -> impl Iterator<Item = &'a Kind> {
        let (mut headroom, unsettled) = (Headroom::default(), OnceCell::new());
        self.standings.queue.waiting.kinds().filter(move |kind| {
            (kind.has_components() && chance == Chance::Anything)
                || (kind.places.len() > 1 && unsettled.get_or_init(|| self.unsettled_shapes()).contains(&kind.shape))
                || self.has_chance(kind, chance, &mut headroom)
        })
    }

    fn has_chance(&mut self, kind: &Kind, chance: Chance, headroom: &mut Headroom) -> bool {
        let demand = kind.shape.0.demand();
        self.board.read_licenses(&demand.licenses);
        let search = Search {
            board: &self.board,
            topology: self.topology,
            demand,
            uid: u32::MAX,
            qos: "",
            kept: &[],
            choosy_until: 0,
            declined: Cell::new(false),
        };
        let lacks_licenses = search.licenses(&(self.board.now..self.board.now + 1)).is_none();
        let may_be_noted = |routes: &[Terms]| {
            self.quotas[usize::from(demand.reservation != 0)].ticket(routes, lacks_licenses).is_some()
                || routes.iter().any(|terms| self.is_first(&search, terms))
        };
        kind.places.iter().any(|Place { tier, routes, .. }| {
            self.standings.queue.may_have_prey_for(*tier)
                || (chance == Chance::Anything && may_be_noted(routes))
                || (!lacks_licenses && routes.iter().any(|terms| self.may_fit(&search, terms, headroom)))
        })
    }

    /// The shapes of the jobs that have got something at one place, or are owed it at another.
    fn unsettled_shapes(&self) -> BTreeSet<ShapeKey> {
        let jobs = self.outcome.progress.keys().chain(self.hindsight.places.keys());
        jobs.filter_map(|&id| self.board.state.job(id)?.shape.as_ref()).map(ShapeKey::of).collect()
    }

    fn may_fit(&self, search: &Search, terms: &Terms, headroom: &mut Headroom) -> bool {
        let now = self.board.now;
        let Some(limit) = search.limit_at(now, least_time(search.demand, terms)) else { return false };
        let until = needed_from(now, limit).end;
        search.fits(terms).any(|fit| headroom.could_hold(&self.board, terms, fit.least_piece(), until))
            // A search that gives up, or that is for the wrong owner, proves nothing.
            && (self.standings.queue.has_exclusive_users()
                || search.fits(terms).any(|fit| !fit.goal.is_simple())
                || search.now(terms).is_some())
    }
}
