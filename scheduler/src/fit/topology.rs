//! The switch tree of topology.conf, and choosing nodes under as few of its switches as will do.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{Goal, Offer};
use crate::site::{NodeIndex, Site};

#[derive(Debug, Default)]
pub struct Topology {
    /// Each node's leaf switch. Empty without a topology.
    leaf_of: Vec<Option<usize>>,
    /// From the leaves up, the leaves below each switch of that height.
    levels: Vec<Vec<BTreeSet<usize>>>,
}

impl Topology {
    pub fn new(site: &Site) -> Self {
        let switches = &site.config().switches;
        if switches.is_empty() {
            return Self::default();
        }
        let mut leaf_of = vec![None; site.nodes().len()];
        for (leaf, switch) in switches.iter().enumerate() {
            for node in switch.nodes.iter().filter_map(|name| site.node_index(name)) {
                leaf_of[node.0 as usize].get_or_insert(leaf);
            }
        }
        let mut below = BTreeMap::<&str, BTreeSet<usize>>::new();
        let mut levels = Vec::new();
        let mut waiting = switches.iter().enumerate().collect_vec();
        loop {
            let ready =
                waiting.extract_if(.., |(_, s)| s.switches.iter().all(|name| below.contains_key(name.as_str())));
            let level = ready
                .map(|(index, switch)| {
                    let inherited = switch.switches.iter().flat_map(|name| &below[name.as_str()]).copied();
                    (switch.name.as_str(), inherited.chain(switch.switches.is_empty().then_some(index)).collect())
                })
                .collect::<Vec<(_, BTreeSet<usize>)>>();
            if level.is_empty() {
                return Self { leaf_of, levels };
            }
            levels.push(level.iter().map(|(_, leaves)| leaves.clone()).sorted().dedup().collect());
            below.extend(level);
        }
    }

    fn leaf(&self, node: NodeIndex) -> Option<usize> {
        self.leaf_of.get(node.0 as usize).copied().flatten()
    }

    /// How many leaf switches the nodes hang from. Those outside the tree count as one more.
    pub fn span(&self, nodes: impl Iterator<Item = NodeIndex>) -> usize {
        if self.leaf_of.is_empty() { 1 } else { nodes.map(|node| self.leaf(node)).sorted().dedup().count() }
    }

    /// Chooses below the lowest switch that can hold the job. `offers` are all that there are, best first.
    pub fn choose(&self, goal: &Goal, offers: &[Offer]) -> Option<Vec<Offer>> {
        let mut by_leaf = BTreeMap::<usize, Vec<(usize, Offer)>>::new();
        for (place, &offer) in offers.iter().enumerate() {
            self.leaf(offer.node).into_iter().for_each(|leaf| by_leaf.entry(leaf).or_default().push((place, offer)));
        }
        let required: BTreeMap<_, _> = offers.iter().filter(|o| goal.requires(o.node)).map(|o| (o.node, *o)).collect();
        let required_leaves = goal.required.iter().map(|&node| self.leaf(node)).collect::<Option<BTreeSet<_>>>()?;
        // The leaves that give most of what the job is counting go first.
        let measure = goal.needs.iter().rposition(|&need| need > 0);
        let capacity = |members: &[(usize, Offer)]| -> u128 {
            members.iter().map(|(_, offer)| measure.map_or(1, |total| u128::from(offer.amounts[total]))).sum()
        };
        let choose_below = |leaves: &BTreeSet<usize>| {
            let mut groups = leaves.iter().filter_map(|leaf| Some((*leaf, by_leaf.get(leaf)?))).collect_vec();
            groups.sort_by_cached_key(|(leaf, members)| (!required_leaves.contains(leaf), Reverse(capacity(members))));
            let members = || groups.iter().flat_map(|(_, members)| *members);
            let chosen = goal.choose(|node| required.get(&node).copied(), members().map(|&(_, offer)| offer))?;
            let nodes: BTreeSet<_> = chosen.iter().map(|offer| offer.node).collect();
            let worst_place = members().filter(|(_, offer)| nodes.contains(&offer.node)).map(|&(place, _)| place).max();
            Some(((self.span(nodes.into_iter()), worst_place), chosen))
        };
        self.levels.iter().find_map(|switches| {
            let able = switches.iter().filter(|leaves| leaves.is_superset(&required_leaves));
            able.filter_map(choose_below).min_by_key(|(cost, _)| *cost).map(|(_, chosen)| chosen)
        })
    }
}
