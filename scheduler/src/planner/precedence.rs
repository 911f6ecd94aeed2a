//! Under `preempt/qos`, a job goes before those that it could preempt. That alone is no order, so a preemptor is lifted
//! to just ahead of the best placed of them, and otherwise keeps its place.

use std::collections::BTreeMap;

use crate::accounts::Directory;

/// What decides a job's place in the queue before its own priority does. The higher, the sooner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lead {
    has_reservation: bool,
    tier: u32,
    priority: u64,
    lifts: u32,
}

impl Lead {
    pub fn new(tier: u32, priority: u64) -> Self {
        Self { has_reservation: false, tier, priority, lifts: 0 }
    }

    /// Jobs in reservations go first, so that no other job's plans keep them from what is theirs.
    pub fn within(self, reservation: u64) -> Self {
        Self { has_reservation: reservation != 0, ..self }
    }

    /// A suspended job goes before every waiting job of its tier.
    pub fn suspended(tier: u32) -> Self {
        Self::new(tier, u64::MAX)
    }
}

/// By QOS, the least lead that its jobs have: those outside reservations, and those in them.
#[derive(Clone, Default)]
pub struct Floors([BTreeMap<String, Lead>; 2]);

impl Floors {
    /// `waiting` has the QOS and the lead of every job that might be the best placed in its QOS.
    pub fn new<'a>(directory: &Directory, waiting: impl Iterator<Item = (&'a str, Lead)>) -> Self {
        let mut best = [BTreeMap::<&str, Lead>::new(), BTreeMap::new()];
        for (qos, lead) in waiting {
            let best = best[usize::from(lead.has_reservation)].entry(qos).or_insert(lead);
            *best = lead.max(*best);
        }
        Self(best.map(|best| floors_above(directory, &best)))
    }

    pub fn lift(&self, qos: &str, own: Lead) -> Lead {
        self.0[usize::from(own.has_reservation)].get(qos).map_or(own, |&floor| floor.max(own))
    }
}

fn floors_above(directory: &Directory, best: &BTreeMap<&str, Lead>) -> BTreeMap<String, Lead> {
    let (mut floors, mut is_settled) = (BTreeMap::new(), false);
    // Each round settles one more level, and no chain is longer than there are QOS.
    for _ in 0..directory.qos.len() {
        if std::mem::replace(&mut is_settled, true) {
            break;
        }
        for qos in directory.qos.values() {
            let leads = qos.preempts.iter().filter_map(|prey| best.get(prey.as_str()).max(floors.get(prey)));
            let Some(floor) = leads.max().map(|&lead| Lead { lifts: lead.lifts + 1, ..lead }) else { continue };
            is_settled &= floors.insert(qos.name.clone(), floor) == Some(floor);
        }
    }
    floors
}
