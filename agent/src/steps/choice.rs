//! Which of a job's nodes a step gets, and how many tasks each of them runs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use muster_proto::pb::{Distribution, GresCount, StepRequest};

use super::Node;
use super::room::{Need, Room};

/// Each begins with Slurm's text.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Shortage {
    #[error("More processors requested than permitted")]
    Cpus,
    #[error("Memory required by task is not available")]
    Memory,
    #[error("Invalid generic resource (gres) specification")]
    Gres,
    #[error("Requested node configuration is not available\n{0}")]
    Nodes(String),
}

pub struct Portion {
    /// Its place in the job.
    pub node: usize,
    pub tasks: u32,
    pub room: Room,
}

pub struct Choice<'a> {
    request: &'a StepRequest,
    need: &'a Need,
    nodes: &'a [Node],
    /// Places in the job, each with how often it is named.
    required: BTreeMap<usize, u32>,
    optional: Vec<usize>,
    fewest: usize,
    most: usize,
}

impl<'a> Choice<'a> {
    pub(super) fn new(request: &'a StepRequest, need: &'a Need, nodes: &'a [Node]) -> Result<Self, Shortage> {
        let excluded: BTreeSet<&String> = request.excluded_nodes.iter().collect();
        let all = nodes.iter().enumerate().skip(request.relative() as usize);
        let usable = all.filter(|(_, node)| !node.is_lost && !excluded.contains(&node.share.node));
        let places: BTreeMap<&str, usize> = usable.clone().map(|(place, node)| (&*node.share.node, place)).collect();
        let mut required = BTreeMap::new();
        for name in &request.required_nodes {
            let unusable = || Shortage::Nodes(format!("{name:?} is not one of the nodes that the step can use"));
            *required.entry(*places.get(name.as_str()).ok_or_else(unusable)?).or_insert(0) += 1;
        }
        let optional: Vec<usize> =
            usable.map(|(place, _)| place).filter(|place| !required.contains_key(place)).collect();

        let tasks = request.tasks.map_or(usize::MAX, |tasks| tasks as usize);
        let (fewest, most) = match request.min_nodes.map(|count| count as usize) {
            _ if request.distribution() == Distribution::Arbitrary => (required.len(), required.len()),
            Some(count) if request.nodes_are_inherited => (count.min(places.len()), count),
            Some(count) => (count, request.max_nodes.map_or(count, |most| most as usize)),
            None if required.is_empty() => (1, places.len()),
            None => (required.len(), required.len()),
        };
        let most = most.min(tasks).min(places.len());
        if fewest.min(tasks) > places.len() || most == 0 {
            return Err(Shortage::Nodes(format!("the step can use {} of the job's nodes", places.len())));
        }
        let (required, optional) = match required.len() > most {
            // As in Slurm, a longer list is one to choose from.
            true => (BTreeMap::new(), required.into_keys().collect()),
            false => (required, optional),
        };
        Ok(Self { request, need, nodes, fewest: fewest.min(most).max(required.len()), most, required, optional })
    }

    /// `rooms` has what may be used of each of the job's nodes.
    pub fn choose(&self, rooms: &[&Room]) -> Result<Vec<Portion>, Shortage> {
        let capacity = |&place: &usize| Ok((place, self.need.capacity(&self.nodes[place].share, rooms[place])?));
        let required: Vec<(usize, u32)> = self.required.keys().map(capacity).collect::<Result<_, Shortage>>()?;
        let (mut optional, mut shortage) = (Vec::new(), Shortage::Cpus);
        for found in self.optional.iter().map(capacity) {
            found.map_or_else(|lack| shortage = lack, |fit| optional.push(fit));
        }
        if required.len() + optional.len() < self.fewest.max(1) {
            return Err(shortage);
        }
        let attempt = |optional: &[(usize, u32)]| {
            let mut chosen: Vec<_> = required.iter().chain(optional).copied().take(self.most).collect();
            chosen.sort_unstable();
            self.portions(&chosen, rooms)
        };
        attempt(&optional).or_else(|_| {
            let gres = |place: usize| self.need.per_step.iter().map(|wanted| rooms[place].count(wanted)).sum::<u64>();
            optional.sort_by_key(|&(place, capacity)| Reverse((gres(place), capacity)));
            attempt(&optional)
        })
    }

    fn portions(&self, chosen: &[(usize, u32)], rooms: &[&Room]) -> Result<Vec<Portion>, Shortage> {
        let counts = self.task_counts(chosen).ok_or(Shortage::Cpus)?;
        let mut extras = vec![Vec::new(); chosen.len()];
        for wanted in &self.need.per_step {
            let free: Vec<u64> = chosen.iter().map(|&(place, _)| rooms[place].count(wanted)).collect();
            for (extra, count) in extras.iter_mut().zip(spread(wanted.count, &free).ok_or(Shortage::Gres)?) {
                extra.push(GresCount { count, ..wanted.clone() });
            }
        }
        let used = chosen.iter().zip(counts).zip(extras).filter(|((_, tasks), _)| *tasks > 0);
        used.map(|((&(node, _), tasks), extra)| {
            Ok(Portion { node, tasks, room: self.need.take(&self.nodes[node].share, rooms[node], tasks, &extra)? })
        })
        .collect()
    }

    fn task_counts(&self, chosen: &[(usize, u32)]) -> Option<Vec<u32>> {
        let request = self.request;
        let fits = |counts: &Vec<u32>| counts.iter().zip(chosen).all(|(count, (_, capacity))| count <= capacity);
        if request.distribution() == Distribution::Arbitrary {
            return Some(chosen.iter().map(|(place, _)| self.required.get(place).copied().unwrap_or(1)).collect())
                .filter(fits);
        }
        let tasks = request.tasks.unwrap_or((chosen.len() as u32).saturating_mul(request.tasks_per_node.unwrap_or(1)));
        if request.distribution() == Distribution::Plane {
            let (size, nodes) = (u64::from(request.plane_size.max(1)), chosen.len() as u64);
            let (rounds, rest) = (u64::from(tasks) / (size * nodes), u64::from(tasks) % (size * nodes));
            let counts =
                (0..nodes).map(|node| (rounds * size + rest.saturating_sub(node * size).min(size)) as u32).collect();
            if fits(&counts) {
                return Some(counts);
            }
        }
        // A step of the job's own size is laid out as SLURM_TASKS_PER_NODE says.
        let planned: Vec<u32> = chosen.iter().map(|&(place, _)| self.nodes[place].share.tasks).collect();
        if chosen.len() == self.nodes.len() && planned.iter().sum::<u32>() == tasks && fits(&planned) {
            return Some(planned);
        }
        let capacities: Vec<u64> = chosen.iter().map(|&(_, capacity)| capacity.into()).collect();
        Some(spread(tasks.into(), &capacities)?.into_iter().map(|count| count as u32).collect())
    }
}

/// What dealing `total` round the table gives each, if nobody takes more than their capacity.
fn spread(total: u64, capacities: &[u64]) -> Option<Vec<u64>> {
    let dealt = |rounds: u64| capacities.iter().fold(0, |sum: u64, &capacity| sum.saturating_add(capacity.min(rounds)));
    if dealt(u64::MAX) < total {
        return None;
    }
    // The most full rounds, found bit by bit.
    let rounds = (0..u64::BITS).rev().fold(0, |found, bit| found | u64::from(dealt(found | 1 << bit) <= total) << bit);
    let mut left = total - dealt(rounds);
    let share = |&capacity: &u64| {
        let extra = u64::from(capacity > rounds && left > 0);
        left -= extra;
        capacity.min(rounds) + extra
    };
    Some(capacities.iter().map(share).collect())
}
