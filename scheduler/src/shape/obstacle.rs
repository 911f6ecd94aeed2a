//! What keeps a job out of a partition for good, with the numbers behind it.

use muster_proto::pb::{self, Cause, MemoryScope, Reason};
use muster_proto::{Seconds, UNLIMITED};

use crate::demand::Demand;
use crate::fit::{Fit, Goal, Room, Terms};
use crate::site::{NodeIndex, Site, usable_memory};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    TimeLimit {
        limit: Seconds,
        most: Seconds,
    },
    OverMaxNodes {
        nodes: u32,
        most: u32,
    },
    UnderMinNodes {
        nodes: u32,
        least: u32,
    },
    TooFewNodes {
        nodes: u32,
        present: u32,
    },
    TooFewCpus {
        cpus: u64,
        present: u64,
    },
    MemoryLimit {
        memory: u64,
        most: u64,
    },
    LacksNode(NodeIndex),
    AllExcluded,
    Features,
    /// These three are among the nodes that have the features.
    TmpDisk {
        most: u64,
    },
    Layout,
    Threads {
        most: u32,
    },
    NodeMemory {
        memory: u64,
        most: u64,
    },
    NodeCpus {
        cpus: u64,
        most: u64,
    },
    NodeTasks {
        tasks: u64,
        most: u64,
    },
    /// By position in `Demand::gres`.
    NodeGres {
        need: usize,
        count: u64,
        most: u64,
    },
    /// Each thing is there, but not all of them together.
    NoCombination,
}

impl Obstacle {
    /// Whether a change to the partition alone could remove it, so that the job may wait for one.
    pub fn is_partition_limit(self) -> bool {
        self.reason() != Reason::BadConstraints
    }

    pub fn reason(self) -> Reason {
        match self {
            Self::TimeLimit { .. } => Reason::PartitionTimeLimit,
            Self::OverMaxNodes { .. } | Self::UnderMinNodes { .. } | Self::TooFewNodes { .. } => {
                Reason::PartitionNodeLimit
            }
            Self::TooFewCpus { .. } => Reason::PartitionConfig,
            _ => Reason::BadConstraints,
        }
    }

    pub fn cause(self) -> Cause {
        match self {
            Self::TimeLimit { .. } => Cause::InvalidTimeLimit,
            Self::OverMaxNodes { .. } | Self::UnderMinNodes { .. } => Cause::InvalidNodeCount,
            Self::MemoryLimit { .. } => Cause::MemoryLimit,
            Self::NodeMemory { .. } => Cause::MemoryUnavailable,
            Self::NodeCpus { .. } => Cause::CpusUnavailable,
            _ => Cause::NodeConfigUnavailable,
        }
    }

    /// The rest of a sentence that begins with the partition.
    pub(super) fn describe(self, demand: &Demand, site: &Site) -> String {
        match self {
            Self::TimeLimit { limit: UNLIMITED, most } => {
                format!("allows {} minutes, and the job has no time limit", most.div_ceil(60))
            }
            Self::TimeLimit { limit, most } => {
                format!("allows {} minutes, and the job asks for {}", most.div_ceil(60), limit.div_ceil(60))
            }
            Self::OverMaxNodes { nodes, most } => format!("has MaxNodes={most}, and the job needs {nodes}"),
            Self::UnderMinNodes { nodes, least } => format!("has MinNodes={least}, and the job can use {nodes}"),
            Self::TooFewNodes { nodes, present } => format!("has {present} of the {nodes} nodes that the job needs"),
            Self::TooFewCpus { cpus, present } => format!("has {present} of the {cpus} CPUs that the job needs"),
            Self::MemoryLimit { memory, most } => format!("allows {most} MiB a node, and the job needs {memory}"),
            Self::LacksNode(node) => format!("does not have node {}", site.node(node).name),
            Self::AllExcluded => "has only nodes that the job excludes".into(),
            Self::Features if demand.excluded.is_empty() => "has no node with the features asked for".into(),
            Self::Features => "has no node with the features asked for, but for any that the job excludes".into(),
            Self::TmpDisk { most } => {
                format!("has at most {most} MiB of TmpDisk on a suitable node, and the job needs {}", demand.tmp_disk)
            }
            Self::Layout => {
                let (sockets, cores) = (demand.layout.sockets.max(1), demand.layout.cores_per_socket.max(1));
                format!("has no suitable node with at least Sockets={sockets} and CoresPerSocket={cores}")
            }
            Self::NodeTasks { tasks, most } => {
                format!("has sockets for at most {most} tasks on a suitable node, and the job needs {tasks}")
            }
            Self::Threads { most } => {
                let threads = demand.threads_per_core.unwrap_or(1);
                format!("has at most ThreadsPerCore={most} on a suitable node, and the job needs {threads}")
            }
            Self::NodeMemory { memory, most } => {
                format!("has at most {most} MiB on a suitable node, and the job needs {memory}")
            }
            Self::NodeCpus { cpus, most } => {
                format!("has at most {most} CPUs on a suitable node, and the job needs {cpus}")
            }
            Self::NodeGres { need, most: 0, .. } => format!("has no suitable node with {}", demand.gres[need].tres()),
            Self::NodeGres { need, count, most } => {
                let (most, tres, count) = (with_unit(most), demand.gres[need].tres(), with_unit(count));
                format!("has at most {most} {tres} on a suitable node, and the job needs {count}")
            }
            Self::NoCombination if demand.contiguous => {
                "has no row of nodes with all that the job asks for together".into()
            }
            Self::NoCombination => "has no set of nodes with all that the job asks for together".into(),
        }
    }
}

/// Such as `4T`, as counts of GRES are written.
fn with_unit(count: u64) -> String {
    const UNITS: [&str; 6] = ["", "K", "M", "G", "T", "P"];
    let power = if count == 0 { 0 } else { (count.trailing_zeros() as usize / 10).min(UNITS.len() - 1) };
    format!("{}{}", count >> (10 * power), UNITS[power])
}

/// How many nodes the job would take if the partition were empty, or why it would not fit.
pub(super) fn try_empty(demand: &Demand, terms: &Terms, site: &Site) -> Result<u32, Obstacle> {
    let members = site.nodes_of(terms.partition);
    if let Some(&node) = demand.required.iter().find(|node| members.binary_search(node).is_err()) {
        return Err(Obstacle::LacksNode(node));
    }
    if let Some(nodes) = nodes_taken(demand, terms, site) {
        return Ok(nodes);
    }
    let counts = demand.counts;
    let unlimited = Terms { min_nodes: counts.min_nodes, max_nodes: counts.max_nodes, ..*terms };
    if let Some(obstacle) = too_large_for_any_node(demand, &unlimited, site).filter(|_| !members.is_empty()) {
        return Err(obstacle);
    }
    if terms.min_nodes > counts.max_nodes {
        return Err(Obstacle::UnderMinNodes { nodes: counts.max_nodes, least: terms.min_nodes });
    }
    let present = members.len() as u32;
    if terms.min_nodes > present {
        return Err(Obstacle::TooFewNodes { nodes: terms.min_nodes, present });
    }
    let without_limits = (unlimited != *terms).then(|| nodes_taken(demand, &unlimited, site)).flatten();
    if let Some(nodes) = without_limits.filter(|&nodes| nodes > terms.max_nodes) {
        return Err(Obstacle::OverMaxNodes { nodes, most: terms.max_nodes });
    }
    let tasks = u64::from(counts.slots_on(terms.min_nodes)) * u64::from(counts.tasks_per_slot);
    let cpus = tasks.saturating_mul(demand.cpus_per_task.unwrap_or(1).into());
    let present = members.iter().map(|&node| u64::from(site.node(node).cpus)).sum();
    Err(if cpus > present && !demand.overcommit {
        Obstacle::TooFewCpus { cpus, present }
    } else {
        Obstacle::NoCombination
    })
}

fn nodes_taken(demand: &Demand, terms: &Terms, site: &Site) -> Option<u32> {
    let members = site.nodes_of(terms.partition);
    if terms.min_nodes > terms.max_nodes || terms.min_nodes as usize > members.len() {
        return None;
    }
    demand.alternatives.iter().find_map(|alternative| {
        let fit = Fit::new(site, demand, terms, alternative);
        let offer = |room: &mut Room, index| {
            let node = Some(site.node(index)).filter(|node| !fit.excludes(index) && fit.suits(node))?;
            room.reset(node);
            fit.offer(index, room)
        };
        let (mut room, mut other_room) = Default::default();
        let others = members.iter().filter_map(|&node| offer(&mut other_room, node));
        let chosen =
            Goal { wanted_nodes: fit.goal.min_nodes, ..fit.goal }.choose(|node| offer(&mut room, node), others)?;
        fit.lay_out(&chosen, 0, |node| Some(Room::whole(site.node(node))))?;
        Some(chosen.len() as u32)
    })
}

/// The one thing, if there is one, that every node has too little of.
fn too_large_for_any_node(demand: &Demand, terms: &Terms, site: &Site) -> Option<Obstacle> {
    let fits: Vec<Fit> = demand.alternatives.iter().map(|each| Fit::new(site, demand, terms, each)).collect();
    let fit = fits.first()?;
    let allowed = site.nodes_of(terms.partition).iter().filter(|&&node| !fit.excludes(node));
    let mut nodes: Vec<&pb::NodeConfig> = allowed.map(|&node| site.node(node)).collect();
    if nodes.is_empty() {
        return Some(Obstacle::AllExcluded);
    }
    nodes.retain(|node| fits.iter().any(|fit| fit.has_features(node)));
    let Some(most) = nodes.iter().map(|node| node.tmp_disk).max() else { return Some(Obstacle::Features) };
    nodes.retain(|node| node.tmp_disk >= demand.tmp_disk);
    if nodes.is_empty() {
        return Some(Obstacle::TmpDisk { most });
    }
    nodes.retain(|node| demand.layout.suits(node));
    let Some(most) = nodes.iter().map(|node| node.threads_per_core.max(1)).max() else {
        return Some(Obstacle::Layout);
    };
    nodes.retain(|node| fits.iter().any(|fit| fit.suits(node)));
    if nodes.is_empty() {
        return Some(Obstacle::Threads { most });
    }
    // The nearest miss, as (needed, present), unless some node has enough.
    let shortfall = |measure: &dyn Fn(&pb::NodeConfig) -> (u64, u64)| {
        let nearest = nodes.iter().map(|node| measure(node)).min_by_key(|&(needed, has)| needed.saturating_sub(has));
        nearest.filter(|(needed, has)| needed > has)
    };
    let memory = |node: &pb::NodeConfig| fit.smallest_piece(node).memory;
    let memory_limit = terms.max_memory_per(MemoryScope::Node).unwrap_or(u64::MAX);
    if let Some((memory, most)) = shortfall(&|node| (memory(node), memory_limit)) {
        return Some(Obstacle::MemoryLimit { memory, most });
    }
    let usable_cpus = |node: &pb::NodeConfig| node.cpus.min(terms.max_cpus_per_node.unwrap_or(u32::MAX));
    if let Some((memory, most)) = shortfall(&|node| (memory(node), usable_memory(node))) {
        return Some(Obstacle::NodeMemory { memory, most });
    }
    if let Some((cpus, most)) = shortfall(&|node| (fit.smallest_piece(node).cpus, usable_cpus(node).into())) {
        return Some(Obstacle::NodeCpus { cpus, most });
    }
    if let Some((tasks, most)) = shortfall(&|node| (fit.fewest_tasks(), demand.layout.most_tasks(node))) {
        return Some(Obstacle::NodeTasks { tasks, most });
    }
    demand.gres.iter().enumerate().find_map(|(at, need)| {
        let needed = need.per_node.max(need.per_socket).max(need.per_slot).max(1);
        let (count, most) = shortfall(&|node| {
            let matching = node.gres.iter().filter(|gres| need.matches(&gres.name, &gres.model));
            (needed, matching.fold(0, |sum: u64, gres| sum.saturating_add(gres.count)))
        })?;
        Some(Obstacle::NodeGres { need: at, count, most })
    })
}
