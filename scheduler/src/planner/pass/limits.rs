//! The limits of a job's account and QOS, as the pass uses them up.

use std::collections::BTreeSet;
use std::sync::Arc;

use muster_proto::Timestamp;

use crate::accounts::Tallies;
use crate::accounts::limits::{Ask, Hindrance, Rules, longest_allowed};
use crate::fit::Terms;
use crate::job::Job;
use crate::planner::board::Spot;
use crate::site::NodeIndex;
use crate::state::State;

/// Where the job whose turn it is may go.
#[derive(Default)]
pub struct Leeway {
    pub routes: Vec<Terms>,
    /// Ascending: nodes that would count against no limit, or that its reservation has.
    pub preferred: Vec<NodeIndex>,
}

#[derive(Clone)]
pub struct Allowances<'a> {
    state: &'a State,
    now: Timestamp,
    /// With what the pass has started.
    started: Tallies,
    /// And with what it has reserved: jobs that those would hold back must not reserve too.
    reserved: Tallies,
}

impl<'a> Allowances<'a> {
    pub fn new(state: &'a State, now: Timestamp) -> Self {
        Self { state, now, started: state.tallies.clone(), reserved: state.tallies.clone() }
    }

    /// Those of `routes` that the job may take, or what holds it on the first.
    pub fn leeway(&self, job: &Job, routes: &[Terms]) -> Result<Leeway, Hindrance> {
        let (state, site) = (self.state, self.state.site());
        let (mut open, mut first, mut preferred) = (Vec::new(), None, BTreeSet::new());
        for mut terms in routes.iter().copied() {
            let mut own = job.shape.iter().flat_map(|shape| shape.routes());
            let route = own.find(|route| route.terms.partition == terms.partition);
            if let Some(hindrance) = route.and_then(|route| state.hindrance(&self.started, job, route, self.now)) {
                first.get_or_insert(hindrance);
                continue;
            }
            if let Some(rules) = Rules::new(state, job, site.partition(terms.partition)) {
                let mut most = rules.most_nodes().unwrap_or(u64::MAX);
                for (holder, limit) in rules.node_limits() {
                    let nodes = self.started.of(holder).map(|tally| tally.nodes()).unwrap_or_default();
                    // A job with a range of nodes takes no more than are left, if that is enough.
                    most =
                        most.min(limit.saturating_sub(nodes.len() as u64).max(route.map_or(1, |r| r.nodes()).into()));
                    preferred.extend(nodes.into_iter().filter_map(|name| site.node_index(name)));
                }
                terms.max_nodes = terms.max_nodes.min(most.try_into().unwrap_or(u32::MAX));
            }
            open.push(terms);
        }
        let flexible =
            state.reservations.get(job.reservation).filter(|_| state.reservations.confining(job.reservation).is_none());
        let reserved = flexible.filter(|own| own.is_on(self.now)).into_iter().flat_map(|own| &own.nodes);
        preferred.extend(reserved.filter_map(|node| site.node_index(&node.name)));
        match first {
            Some(hindrance) if open.is_empty() => Err(hindrance),
            _ => Ok(Leeway { routes: open, preferred: preferred.into_iter().collect() }),
        }
    }

    fn binds(&self, job: &Job) -> bool {
        self.state.site().accounting.enforce_limits && job.patron.association != 0
    }

    fn hindrance(&self, tallies: &Tallies, job: &Job, spot: &Spot) -> Option<Hindrance> {
        let placement = self.binds(job).then(|| spot.placement(self.state.site()))?;
        self.state.hindrance_at(tallies, job, &placement, self.now)
    }

    /// Cuts a time that the job did not insist on to what its limits allow for all that it would get there.
    pub fn shorten(&self, job: &Job, mut spot: Spot) -> Spot {
        let (state, site) = (self.state, self.state.site());
        let Some(demand) = job.shape.as_ref().map(|shape| shape.demand()).filter(|_| self.binds(job)) else {
            return spot;
        };
        if let Some(least) = demand.time_min {
            let mut placement = spot.placement(site);
            spot.limit = longest_allowed(least..=spot.limit, |limit| {
                placement.time_limit = limit;
                state.hindrance_at(&self.started, job, &placement, self.now).is_none()
            });
        } else if demand.time_limit.is_none()
            && let Some(rules) = Rules::new(state, job, site.partition(spot.partition))
            && let Some(longest) = rules.longest_time(&Ask::placed(site, &spot.placement(site), 0))
        {
            spot.limit = spot.limit.min(longest);
        }
        spot
    }

    pub fn against_starting(&self, job: &Job, spot: &Spot) -> Option<Hindrance> {
        self.hindrance(&self.started, job, spot)
    }

    pub fn may_reserve(&self, job: &Job, spot: &Spot) -> bool {
        self.hindrance(&self.reserved, job, spot).is_none()
    }

    pub fn count(&mut self, job: &Job, spot: &Spot, starts: bool) {
        if self.binds(job) {
            let stake = Arc::new(self.state.planned_stake(job, &spot.placement(self.state.site())));
            self.reserved.plan(job.id(), &stake);
            if starts {
                self.started.plan(job.id(), &stake);
            }
        }
    }
}
