//! Measuring a job, and the others beside it, against each limit.

use muster_proto::pb::{self, LimitKind};
use muster_proto::tres::{self, Tres};
use muster_proto::{MILLION, Seconds, Timestamp, UNLIMITED};

use super::rules::{Rule, Rules};
use crate::accounts::billing::{bill, bill_placement};
use crate::accounts::stake::bounded;
use crate::accounts::{Stake, Tallies, Tally};
use crate::demand::Demand;
use crate::shape::Route;
use crate::site::Site;

/// A minute, in a meter's units.
const MINUTE: u128 = 60 * MILLION as u128;

/// What a job would take.
pub struct Ask<'a> {
    tres: Tres,
    time_limit: Seconds,
    /// None while it is only a request.
    shares: Option<&'a [pb::Share]>,
}

impl<'a> Ask<'a> {
    pub fn least(site: &Site, demand: &Demand, route: &Route, time_limit: Seconds) -> Self {
        let mut tres = route.tres(demand);
        let billing = bill(site, site.partition(route.terms.partition), &tres);
        tres::add(&mut tres, tres::BILLING, billing / MILLION);
        Self { tres, time_limit, shares: None }
    }

    pub fn placed(site: &Site, placement: &'a pb::Placement, time_limit: Seconds) -> Self {
        let mut tres = placement.tres();
        tres::add(&mut tres, tres::BILLING, bill_placement(site, placement) / MILLION);
        Self { tres, time_limit, shares: Some(&placement.shares) }
    }

    /// The empty TRES is wall time.
    fn of(&self, tres: &str) -> u128 {
        if tres.is_empty() { 1 } else { self.tres.get(tres).copied().unwrap_or(0).into() }
    }

    fn most_on_a_node(&self, tres: &str) -> u128 {
        let on = |share: &pb::Share| {
            let mut amounts = Tres::new();
            share.add_to(&mut amounts);
            amounts.get(tres).map(|&amount| u128::from(amount))
        };
        // Billing and licenses belong to no one node.
        let on_fullest = self.shares.and_then(|shares| shares.iter().filter_map(on).max());
        on_fullest.unwrap_or(self.of(tres).div_ceil(self.of(tres::NODE).max(1)))
    }
}

/// How many of the measure's units make one of the limit's.
fn unit(kind: LimitKind) -> u128 {
    match kind {
        LimitKind::GrpWall => MILLION.into(),
        LimitKind::GrpTresMins
        | LimitKind::GrpTresRunMins
        | LimitKind::MaxTresMins
        | LimitKind::MaxTresRunMinsPerUser
        | LimitKind::MaxTresRunMinsPerAccount => MINUTE,
        _ => 1,
    }
}

fn judge(rule: &Rule, used: u128, needed: u128) -> Option<Box<pb::Breach>> {
    let unit = unit(rule.kind);
    let is_over = needed > 0 && used.saturating_add(needed) > u128::from(rule.value) * unit;
    let whole = |amount: u128| amount.try_into().unwrap_or(u64::MAX);
    is_over.then(|| rule.breach(whole(used / unit), whole(needed.div_ceil(unit))))
}

/// Jobs that share a node count it once.
fn nodes(tally: &Tally, ask: &Ask, limit: u64) -> (u128, u128) {
    let (sum, asked) = (tally.held(tres::NODE), ask.of(tres::NODE));
    if sum + asked <= limit.into() {
        return (sum, asked);
    }
    let used = tally.nodes();
    let more = match ask.shares {
        Some(shares) => shares.iter().filter(|share| !used.contains(share.node.as_str())).count() as u128,
        None => asked.saturating_sub(used.len() as u128),
    };
    (used.len() as u128, more)
}

impl Rules<'_> {
    /// The first limit that the job would break by starting beside these others.
    pub fn breach(&self, tallies: &Tallies, ask: &Ask, now: Timestamp) -> Option<Box<pb::Breach>> {
        let nobody = Tally::default();
        self.rules.iter().find_map(|rule| {
            let spent = || self.spent(rule, now);
            self.check(rule, tallies.of(&rule.holder).unwrap_or(&nobody), spent, ask, now)
        })
    }

    /// The first that it would break if it were alone, and nothing had been used.
    pub fn breach_alone(&self, ask: &Ask) -> Option<Box<pb::Breach>> {
        self.rules.iter().find_map(|rule| self.check(rule, &Tally::default(), || 0, ask, 0))
    }

    /// The first that so many more jobs in the queue would break. A group that has `counted` has them already.
    pub fn queue_breach(&self, jobs: u64, counted: Option<&Stake>) -> Option<Box<pb::Breach>> {
        let kinds = [LimitKind::GrpSubmitJobs, LimitKind::MaxSubmitJobs, LimitKind::MaxSubmitJobsPerAccount];
        let is_new = |rule: &Rule| counted.is_none_or(|stake| !stake.holders.contains(&rule.holder));
        self.rules.iter().filter(|rule| kinds.contains(&rule.kind) && is_new(rule)).find_map(|rule| {
            let queued = self.state.tallies.of(&rule.holder).map_or(0, |tally| tally.submitted);
            judge(rule, queued.into(), jobs.into())
        })
    }

    /// The first budget of a running job's that has run out. Under `safe` none stops a job that has started.
    pub fn exhausted(&self, has: &Tres, now: Timestamp) -> Option<Box<pb::Breach>> {
        let is_budget = |rule: &&Rule| matches!(rule.kind, LimitKind::GrpWall | LimitKind::GrpTresMins);
        let spends = |rule: &&Rule| self.usage_factor > 0 && (rule.tres.is_empty() || has.contains_key(rule.tres));
        let mut budgets = self.rules.iter().filter(|_| !self.is_safe).filter(is_budget).filter(spends);
        budgets.find_map(|rule| judge(rule, self.spent(rule, now), 1))
    }

    /// The longest time limit, in whole minutes, that such a job could have if it were alone.
    pub fn longest_time(&self, ask: &Ask) -> Option<Seconds> {
        let allowed = self.rules.iter().filter_map(|rule| {
            let rate = match rule.kind {
                LimitKind::MaxWall => return Some(rule.value.into()),
                kind if unit(kind) > 1 => self.rate(rule, ask),
                _ => return None,
            };
            Some((u128::from(rule.value) * unit(rule.kind)).checked_div(rate)? / 60 * 60)
        });
        allowed.min().and_then(|seconds: u128| Seconds::try_from(seconds).ok()).filter(|&seconds| seconds > 0)
    }

    /// What each second of the job counts for against a limit on time.
    fn rate(&self, rule: &Rule, ask: &Ask) -> u128 {
        ask.of(rule.tres) * u128::from(self.usage_factor)
    }

    fn spent(&self, rule: &Rule, now: Timestamp) -> u128 {
        let used = self.state.usage(&rule.holder, now);
        if rule.tres.is_empty() { used.wall } else { used.of(rule.tres) }
    }

    fn check(
        &self,
        rule: &Rule,
        tally: &Tally,
        spent: impl Fn() -> u128,
        ask: &Ask,
        now: Timestamp,
    ) -> Option<Box<pb::Breach>> {
        use LimitKind::*;
        let cost = || self.rate(rule, ask).saturating_mul(bounded(ask.time_limit).into());
        let (used, needed) = match rule.kind {
            GrpJobs | MaxJobs | MaxJobsPerAccount => (tally.jobs().len() as u128, 1),
            GrpTres | MaxTresPerUser | MaxTresPerAccount if rule.tres == tres::NODE => nodes(tally, ask, rule.value),
            GrpTres | MaxTresPerUser | MaxTresPerAccount => (tally.held(rule.tres), ask.of(rule.tres)),
            GrpWall | GrpTresMins if self.is_safe => (spent().saturating_add(tally.promised(rule.tres, now)), cost()),
            // Anything left will do.
            GrpWall | GrpTresMins => (spent(), cost().min(1)),
            GrpTresRunMins | MaxTresRunMinsPerUser | MaxTresRunMinsPerAccount => {
                (tally.promised(rule.tres, now), cost())
            }
            MaxWall if ask.time_limit == UNLIMITED => return Some(rule.breach(0, UNLIMITED.into())),
            MaxWall => (0, ask.time_limit.into()),
            MaxTres => (0, ask.of(rule.tres)),
            MaxTresPerNode => (0, ask.most_on_a_node(rule.tres)),
            MaxTresMins => (0, cost()),
            MinTres if ask.shares.is_none() && ask.of(rule.tres) < rule.value.into() => {
                return Some(rule.breach(0, ask.of(rule.tres) as u64));
            }
            _ => return None,
        };
        judge(rule, used, needed)
    }
}
