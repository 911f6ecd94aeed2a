//! Numbering a step's tasks, once each node's count is known.

use std::collections::BTreeMap;

use muster_proto::pb::{Distribution, StepRequest};

/// The ranks of each of these nodes.
pub fn deal(request: &StepRequest, nodes: &[&str], counts: &[u32]) -> Vec<Vec<u32>> {
    let mut ranks = vec![Vec::new(); counts.len()];
    let at_a_time = match request.distribution() {
        Distribution::Block => u32::MAX,
        Distribution::Cyclic => 1,
        Distribution::Plane => request.plane_size.max(1),
        Distribution::Arbitrary => {
            let places: BTreeMap<&str, usize> = nodes.iter().copied().zip(0..).collect();
            let named = request.required_nodes.iter().filter_map(|name| places.get(name.as_str()));
            named.zip(0..).for_each(|(&place, rank)| ranks[place].push(rank));
            return ranks;
        }
    };
    let (mut next, total) = (0, counts.iter().sum());
    while next < total {
        for (ranks, &count) in ranks.iter_mut().zip(counts) {
            let more = at_a_time.min(count - ranks.len() as u32);
            ranks.extend(next..next + more);
            next += more;
        }
    }
    ranks
}
