//! Picking offers that add up to a job's totals on an allowed number of nodes.
//!
//! With one total, as most jobs have, a set is found whenever one exists. With several under a tight
//! node count the problem is a knapsack, and the search gives up after `SEARCH_STEPS`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Amounts, Offer};
use crate::demand::MAX_TOTALS;
use crate::site::NodeIndex;

const SEARCH_STEPS: u32 = 20_000;
/// Bounds the search's recursion.
const KINDS_IN_ONE_JOB: usize = 128;

#[derive(Clone, Copy, Debug)]
pub struct Goal<'a> {
    pub needs: Amounts,
    /// In ascending order.
    pub required: &'a [NodeIndex],
    pub min_nodes: usize,
    /// Taken if they can be had, even when fewer would do.
    pub wanted_nodes: usize,
    pub max_nodes: usize,
    pub contiguous: bool,
}

/// What is still needed after so many offers like this.
fn less(needs: Amounts, amounts: &Amounts, times: usize) -> Amounts {
    std::array::from_fn(|total| needs[total].saturating_sub(amounts[total].saturating_mul(times as u64)))
}

fn is_met(needs: &Amounts) -> bool {
    *needs == Amounts::default()
}

impl Goal<'_> {
    pub fn requires(&self, node: NodeIndex) -> bool {
        self.required.binary_search(&node).is_ok()
    }

    /// Whether [`Tally::reaches`] is the whole answer, unless some nodes are required.
    pub fn is_simple(&self) -> bool {
        !self.contiguous && self.needs.iter().filter(|&&need| need > 0).count() <= 1
    }

    /// Takes the required nodes and then the earliest of `others` that will do, reading no more of
    /// them than it must. `others` may list the required nodes again.
    pub fn choose(
        &self,
        offer_of: impl FnMut(NodeIndex) -> Option<Offer>,
        others: impl Iterator<Item = Offer>,
    ) -> Option<Vec<Offer>> {
        let mut chosen = self.required.iter().copied().map(offer_of).collect::<Option<Vec<_>>>()?;
        if self.contiguous {
            chosen.extend(others.filter(|offer| !self.requires(offer.node)));
            return self.pick_contiguous(&chosen);
        }
        let rest = Goal {
            needs: chosen.iter().fold(self.needs, |needs, offer| less(needs, &offer.amounts, 1)),
            required: &[],
            min_nodes: self.min_nodes.saturating_sub(chosen.len()),
            wanted_nodes: self.wanted_nodes.saturating_sub(chosen.len()),
            max_nodes: self.max_nodes.checked_sub(chosen.len())?,
            contiguous: false,
        };
        chosen.extend(rest.pick(others.filter(|offer| !self.requires(offer.node)))?);
        Some(chosen)
    }

    fn pick(&self, offers: impl Iterator<Item = Offer>) -> Option<Vec<Offer>> {
        if self.max_nodes == 0 {
            return is_met(&self.needs).then(Vec::new);
        }
        let mut offers = offers.fuse();
        let (mut seen, mut picked, mut needs) = (Vec::new(), Vec::new(), self.needs);
        while picked.len() < self.wanted_nodes || !is_met(&needs) {
            let Some(offer) = offers.next() else { break };
            let after = less(needs, &offer.amounts, 1);
            if picked.len() < self.wanted_nodes || after != needs {
                picked.push(offer);
            }
            seen.push(offer);
            needs = after;
        }
        if picked.len() < self.min_nodes || !is_met(&needs) {
            return None;
        }
        self.drop_spare(&mut picked);
        if picked.len() <= self.max_nodes {
            return Some(picked);
        }

        // The preferred nodes are too small. Go only as far down the list as it takes.
        let mut too_few = seen.len() - 1;
        let mut best = loop {
            if let Some(found) = self.largest(&seen) {
                break found;
            }
            too_few = seen.len();
            seen.extend(offers.by_ref().take(too_few));
            if seen.len() == too_few {
                return None;
            }
        };
        let mut enough = seen.len();
        while enough - too_few > 1 {
            let middle = too_few.midpoint(enough);
            match self.largest(&seen[..middle]) {
                Some(found) => (best, enough) = (found, middle),
                None => too_few = middle,
            }
        }
        Some(best)
    }

    /// A large node late in the list can make small early ones needless.
    fn drop_spare(&self, picked: &mut Vec<Offer>) {
        let mut spare_nodes = picked.len().saturating_sub(self.wanted_nodes);
        if spare_nodes == 0 {
            return;
        }
        let mut surplus: [u128; MAX_TOTALS] = std::array::from_fn(|total| {
            let sum: u128 = picked.iter().map(|offer| u128::from(offer.amounts[total])).sum();
            if self.needs[total] == 0 { u128::MAX } else { sum.saturating_sub(self.needs[total].into()) }
        });
        picked.retain(|offer| {
            let spare = spare_nodes > 0 && surplus.iter().zip(offer.amounts).all(|(&over, n)| over >= n.into());
            if spare {
                spare_nodes -= 1;
                surplus.iter_mut().zip(offer.amounts).for_each(|(over, n)| *over -= u128::from(n));
            }
            !spare
        });
    }

    /// Meets the totals within `max_nodes` by favouring large offers, and keeps their order.
    fn largest(&self, offers: &[Offer]) -> Option<Vec<Offer>> {
        let mut tally = Tally::default();
        let mut kinds = BTreeMap::<_, Vec<usize>>::new();
        for (at, offer) in offers.iter().enumerate() {
            let useful: Amounts = std::array::from_fn(|total| offer.amounts[total].min(self.needs[total]));
            kinds.entry(Reverse(useful)).or_default().push(at);
        }
        let kinds: Vec<Kind> = kinds.into_iter().map(|(Reverse(amounts), members)| Kind { amounts, members }).collect();
        kinds.iter().for_each(|kind| tally.add(self, &kind.amounts, kind.members.len()));
        if !tally.reaches(self) {
            return None;
        }
        let mut taken = vec![false; offers.len()];
        if self.is_simple() {
            kinds.iter().flat_map(|kind| &kind.members).take(self.max_nodes).for_each(|&at| taken[at] = true);
        } else if !Search::new(&kinds, &mut taken).cover(0, self.needs, self.max_nodes, 0) {
            return None;
        }
        let lacking = self.wanted_nodes.saturating_sub(taken.iter().filter(|&&taken| taken).count());
        taken.iter_mut().filter(|taken| !**taken).take(lacking).for_each(|taken| *taken = true);
        let mut picked = offers.iter().zip(taken).filter_map(|(&offer, taken)| taken.then_some(offer)).collect();
        self.drop_spare(&mut picked);
        Some(picked)
    }
}

/// Offers that are interchangeable.
struct Kind {
    amounts: Amounts,
    members: Vec<usize>,
}

struct Search<'a> {
    kinds: &'a [Kind],
    /// For each kind, the largest amounts among it and those after it.
    ceilings: Vec<Amounts>,
    taken: &'a mut [bool],
    steps: u32,
}

impl<'a> Search<'a> {
    fn new(kinds: &'a [Kind], taken: &'a mut [bool]) -> Self {
        let mut ceilings: Vec<Amounts> = kinds.iter().map(|kind| kind.amounts).collect();
        for at in (1..ceilings.len()).rev() {
            ceilings[at - 1] = std::array::from_fn(|total| ceilings[at - 1][total].max(ceilings[at][total]));
        }
        Self { kinds, ceilings, taken, steps: 0 }
    }

    fn cover(&mut self, first: usize, needs: Amounts, nodes: usize, depth: usize) -> bool {
        if is_met(&needs) {
            return true;
        }
        for (at, kind) in self.kinds.iter().enumerate().skip(first) {
            if depth == KINDS_IN_ONE_JOB || !is_met(&less(needs, &self.ceilings[at], nodes)) {
                break;
            }
            let to_meet = needs.iter().zip(kind.amounts).filter(|&(_, each)| each > 0);
            let of_use = to_meet.map(|(need, each)| need.div_ceil(each)).max().unwrap_or(0);
            let most = kind.members.len().min(nodes).min(of_use.try_into().unwrap_or(usize::MAX));
            self.steps += 1;
            for count in (1..=most).rev() {
                self.steps += 1;
                if self.steps > SEARCH_STEPS {
                    return false;
                }
                if self.cover(at + 1, less(needs, &kind.amounts, count), nodes - count, depth + 1) {
                    kind.members[..count].iter().for_each(|&member| self.taken[member] = true);
                    return true;
                }
            }
        }
        false
    }
}

/// Counts offers by size, to tell cheaply whether they could reach a goal while they come and go.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    nodes: usize,
    sizes: [BTreeMap<u64, usize>; MAX_TOTALS],
}

impl Tally {
    pub fn add(&mut self, goal: &Goal, amounts: &Amounts, count: usize) {
        self.nodes += count;
        for total in (0..MAX_TOTALS).filter(|&total| goal.needs[total] > 0) {
            *self.sizes[total].entry(amounts[total]).or_default() += count;
        }
    }

    pub fn remove(&mut self, goal: &Goal, amounts: &Amounts) {
        self.nodes -= 1;
        for total in (0..MAX_TOTALS).filter(|&total| goal.needs[total] > 0) {
            self.sizes[total].entry(amounts[total]).and_modify(|count| *count -= 1);
        }
    }

    /// Whether the offers reach each of the totals taken alone. It takes no note of required nodes.
    pub fn reaches(&self, goal: &Goal) -> bool {
        let reaches = |total: usize| {
            let (mut sum, mut nodes) = (0, goal.max_nodes);
            let mut sizes = self.sizes[total].iter().rev();
            while sum < u128::from(goal.needs[total]) {
                let Some((&size, &count)) = sizes.next().filter(|_| nodes > 0) else { return false };
                sum += u128::from(size) * count.min(nodes) as u128;
                nodes -= count.min(nodes);
            }
            true
        };
        self.nodes >= goal.min_nodes && (0..MAX_TOTALS).all(reaches)
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn amounts((slots, gpus): (u64, u64)) -> Amounts {
        [slots, gpus, 0, 0, 0, 0, 0, 0]
    }

    proptest! {
        #[test]
        fn finds_a_set_whenever_one_exists(
            sizes in vec((0..6u64, 0..4u64), 0..8),
            needs in (0..16u64, 0..8u64),
            (min_nodes, extra, spread) in (1..4usize, 0..3usize, any::<bool>()),
            (require_last, contiguous) in any::<(bool, bool)>(),
        ) {
            let offers = (0..).zip(sizes).map(|(n, size)| Offer { node: NodeIndex(n), amounts: amounts(size) });
            let offers = offers.filter(|offer| offer.amounts[0] > 0).collect_vec();
            let required = offers.last().filter(|_| require_last).map(|offer| offer.node);
            let max_nodes = min_nodes + extra;
            let wanted_nodes = if spread { max_nodes } else { min_nodes };
            let goal = Goal { needs: amounts(needs), required: required.as_slice(), min_nodes, wanted_nodes, max_nodes, contiguous };
            let is_valid = |set: &[Offer]| {
                (min_nodes..=max_nodes).contains(&set.len())
                    && set.iter().map(|offer| offer.node.0).all_unique()
                    && (!contiguous || set.iter().map(|offer| offer.node.0).sorted().tuple_windows().all(|(a, b)| a + 1 == b))
                    && required.is_none_or(|node| set.iter().any(|offer| offer.node == node))
                    && is_met(&set.iter().fold(goal.needs, |needs, offer| less(needs, &offer.amounts, 1)))
            };
            let chosen = goal.choose(|node| offers.iter().copied().find(|offer| offer.node == node), offers.iter().copied());
            prop_assert_eq!(chosen.is_some(), offers.iter().copied().powerset().any(|set| is_valid(&set)));
            if let Some(chosen) = chosen {
                prop_assert!(is_valid(&chosen));
                let most = offers.iter().copied().powerset().filter(|set| is_valid(set)).map(|set| set.len()).max();
                prop_assert!(chosen.len() >= wanted_nodes.min(most.unwrap()));
            }
        }
    }
}
