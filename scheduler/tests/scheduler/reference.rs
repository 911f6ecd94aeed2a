//! A planner's questions answered by brute force, for clusters small enough to try everything.
//! It shares no code with the real one.

use itertools::Itertools;

pub const LICENSES: [&str; 2] = ["a", "b"];

/// CPUs, memory in GiB, and GPUs.
pub type Amounts = [u32; 3];

#[derive(Clone, Debug)]
pub struct Partition {
    pub nodes: Vec<usize>,
    pub tier: u32,
}

#[derive(Clone, Debug)]
pub struct Cluster {
    pub nodes: Vec<Amounts>,
    pub partitions: Vec<Partition>,
    pub licenses: [u32; 2],
    pub reserve_depth: u32,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub partitions: Vec<usize>,
    pub nodes: usize,
    pub per_node: Amounts,
    pub licenses: [u32; 2],
    /// Either license will do.
    pub either: bool,
    pub minutes: u32,
    pub nice: u32,
}

/// A run or a reservation.
#[derive(Clone, Debug)]
pub struct Stay {
    pub job: u64,
    pub nodes: Vec<usize>,
    pub per_node: Amounts,
    pub licenses: [u32; 2],
    pub from: i64,
    pub until: i64,
}

impl Request {
    pub fn license_choices(&self) -> Vec<[u32; 2]> {
        match self.licenses {
            [a, b] if self.either && a > 0 && b > 0 => vec![[a, 0], [0, b]],
            both => vec![both],
        }
    }

    pub fn stay(&self, job: u64, nodes: Vec<usize>, licenses: [u32; 2], from: i64) -> Stay {
        Stay { job, nodes, per_node: self.per_node, licenses, from, until: from + 60 * i64::from(self.minutes) }
    }
}

impl Cluster {
    /// Whether nothing is overbooked at any moment.
    pub fn holds(&self, stays: &[Stay]) -> bool {
        stays.iter().map(|stay| stay.from).all(|moment| {
            let present = || stays.iter().filter(|stay| (stay.from..stay.until).contains(&moment));
            let on = |node, kind: usize| {
                present().filter(|s| s.nodes.contains(&node)).map(|s| s.per_node[kind]).sum::<u32>()
            };
            (0..2).all(|kind| present().map(|stay| stay.licenses[kind]).sum::<u32>() <= self.licenses[kind])
                && (0..self.nodes.len())
                    .cartesian_product(0..3)
                    .all(|(node, kind)| on(node, kind) <= self.nodes[node][kind])
        })
    }

    /// Whether the job could start at `from` beside the others, on any nodes of any of its partitions.
    pub fn fits(&self, request: &Request, others: &[Stay], from: i64) -> bool {
        let node_sets = request
            .partitions
            .iter()
            .flat_map(|&p| self.partitions[p].nodes.iter().copied().combinations(request.nodes));
        node_sets
            .cartesian_product(request.license_choices())
            .any(|(nodes, licenses)| self.holds(&[others, &[request.stay(0, nodes, licenses, from)]].concat()))
    }

    pub fn earliest_start(&self, request: &Request, others: &[Stay], now: i64) -> Option<i64> {
        let moments = others.iter().map(|stay| stay.until).filter(|&end| end > now).chain([now]);
        moments.sorted().find(|&moment| self.fits(request, others, moment))
    }
}
