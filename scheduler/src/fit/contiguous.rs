//! `--contiguous`: picking nodes that follow one another in the configuration.

use std::cmp::Reverse;

use itertools::Itertools;

use super::{Goal, Offer};
use crate::demand::MAX_TOTALS;

impl Goal<'_> {
    /// As many nodes as can be had of those wanted, from as few of the first `offers` as give that many.
    pub(super) fn pick_contiguous(&self, offers: &[Offer]) -> Option<Vec<Offer>> {
        let size = self.stretch(offers)?.len().min(self.wanted_nodes);
        let among_first = |count: usize| self.stretch(&offers[..count]).filter(|stretch| stretch.len() >= size);
        among_first((0..offers.len()).collect_vec().partition_point(|&count| among_first(count).is_none()))
    }

    fn stretch(&self, offers: &[Offer]) -> Option<Vec<Offer>> {
        let sorted = offers.iter().copied().sorted_by_key(|offer| offer.node).collect_vec();
        let rows = sorted.chunk_by(|a, b| a.node.0 + 1 == b.node.0);
        let rank = |stretch: &&[Offer]| (Reverse(stretch.len().min(self.wanted_nodes)), stretch.len());
        rows.filter_map(|row| self.shortest_in(row)).min_by_key(rank).map(<[Offer]>::to_vec)
    }

    /// The shortest part of an unbroken row that meets the goal with as many of the wanted nodes as the row has.
    fn shortest_in<'o>(&self, row: &'o [Offer]) -> Option<&'o [Offer]> {
        let mut sums = vec![[0u128; MAX_TOTALS]];
        for (at, offer) in row.iter().enumerate() {
            let before = sums[at];
            sums.push(std::array::from_fn(|total| before[total] + u128::from(offer.amounts[total])));
        }
        let suffices = |start: usize, end: usize| {
            let nodes = row[start].node..=row[end - 1].node;
            [self.required.first(), self.required.last()].into_iter().flatten().all(|node| nodes.contains(node))
                && (0..MAX_TOTALS).all(|total| sums[end][total] - sums[start][total] >= u128::from(self.needs[total]))
        };
        let least = self.wanted_nodes.min(row.len()).max(self.min_nodes).max(1);
        // A later start never has an earlier end.
        let mut end = 0;
        let parts = (0..row.len()).map_while(|start| {
            end = (end.max(start + least)..=row.len()).find(|&end| suffices(start, end))?;
            Some(&row[start..end])
        });
        parts.filter(|part| part.len() <= self.max_nodes).min_by_key(|part| part.len())
    }
}
