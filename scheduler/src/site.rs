//! The configuration in force, indexed for lookup.
//!
//! Stored records name nodes and partitions; the dense indexes here last only as long as one `Site`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_proto::{Seconds, pb};

/// A node's place in the configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeIndex(pub u32);

/// A partition's place in the configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionIndex(pub u32);

#[derive(Debug, Default)]
pub struct Site {
    revision: u64,
    version: pb::ConfigVersion,
    node_indexes: BTreeMap<Arc<str>, NodeIndex>,
    partition_indexes: BTreeMap<String, PartitionIndex>,
    partition_nodes: Vec<Vec<NodeIndex>>,
    node_partitions: Vec<Vec<PartitionIndex>>,
    makes: Vec<u32>,
    features: BTreeSet<String>,
    licenses: BTreeMap<String, u64>,
    // The sections that `version` holds as options, so that readers need not unwrap them.
    pub selection: pb::SelectionConfig,
    pub jobs: pb::JobConfig,
    pub node_policy: pb::NodePolicy,
    pub planner: pb::PlannerConfig,
    pub priority: pb::PriorityConfig,
    pub preemption: pb::PreemptionConfig,
    pub execution: pb::ExecutionConfig,
    pub accounting: pb::AccountingConfig,
}

impl Site {
    pub fn new(revision: u64, mut version: pb::ConfigVersion) -> Self {
        let config = version.site.get_or_insert_default();
        let node_indexes: BTreeMap<Arc<str>, _> =
            config.nodes.iter().zip(0..).map(|(n, i)| (n.name.as_str().into(), NodeIndex(i))).collect();
        let mut node_partitions = vec![Vec::new(); config.nodes.len()];
        let mut partition_nodes = Vec::new();
        for (partition, index) in config.partitions.iter().zip(0..) {
            let members: BTreeSet<NodeIndex> =
                partition.nodes.iter().filter_map(|n| node_indexes.get(n.as_str()).copied()).collect();
            members.iter().for_each(|node| node_partitions[node.0 as usize].push(PartitionIndex(index)));
            partition_nodes.push(members.into_iter().collect());
        }
        Self {
            revision,
            partition_indexes: (config.partitions.iter().zip(0..))
                .map(|(p, i)| (p.name.clone(), PartitionIndex(i)))
                .collect(),
            node_indexes,
            partition_nodes,
            node_partitions,
            makes: makes(&config.nodes),
            features: config.nodes.iter().flat_map(|n| n.features.iter().cloned()).collect(),
            licenses: config.licenses.iter().map(|l| (l.name.clone(), l.count)).collect(),
            selection: config.selection.unwrap_or_default(),
            jobs: config.jobs.unwrap_or_default(),
            node_policy: config.node_policy.unwrap_or_default(),
            planner: config.planner.unwrap_or_default(),
            priority: config.priority.clone().unwrap_or_default(),
            preemption: config.preemption.unwrap_or_default(),
            execution: config.execution.clone().unwrap_or_default(),
            accounting: config.accounting.clone().unwrap_or_default(),
            version,
        }
    }

    /// Rises with each configuration and each change to a partition; 0 before the first.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn version(&self) -> &pb::ConfigVersion {
        &self.version
    }

    pub fn config(&self) -> &pb::SiteConfig {
        static UNCONFIGURED: std::sync::LazyLock<pb::SiteConfig> = std::sync::LazyLock::new(pb::SiteConfig::default);
        self.version.site.as_ref().unwrap_or(&UNCONFIGURED)
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = (NodeIndex, &pb::NodeConfig)> {
        self.config().nodes.iter().enumerate().map(|(i, node)| (NodeIndex(i as u32), node))
    }

    pub fn node(&self, index: NodeIndex) -> &pb::NodeConfig {
        &self.config().nodes[index.0 as usize]
    }

    /// Nodes of one make have the same CPUs, memory, GRES and features.
    pub fn make(&self, index: NodeIndex) -> u32 {
        self.makes[index.0 as usize]
    }

    pub fn node_index(&self, name: &str) -> Option<NodeIndex> {
        self.node_indexes.get(name).copied()
    }

    pub fn node_named(&self, name: &str) -> Option<&pb::NodeConfig> {
        self.node_index(name).map(|index| self.node(index))
    }

    pub fn partitions(&self) -> impl ExactSizeIterator<Item = (PartitionIndex, &pb::PartitionConfig)> {
        self.config().partitions.iter().enumerate().map(|(i, p)| (PartitionIndex(i as u32), p))
    }

    pub fn partition(&self, index: PartitionIndex) -> &pb::PartitionConfig {
        &self.config().partitions[index.0 as usize]
    }

    pub fn partition_index(&self, name: &str) -> Option<PartitionIndex> {
        self.partition_indexes.get(name).copied()
    }

    pub fn partition_named(&self, name: &str) -> Option<&pb::PartitionConfig> {
        self.partition_index(name).map(|index| self.partition(index))
    }

    pub fn default_partition(&self) -> Option<&pb::PartitionConfig> {
        self.config().partitions.iter().rfind(|partition| partition.is_default)
    }

    /// In ascending order.
    pub fn nodes_of(&self, partition: PartitionIndex) -> &[NodeIndex] {
        &self.partition_nodes[partition.0 as usize]
    }

    /// In ascending order.
    pub fn partitions_of(&self, node: NodeIndex) -> &[PartitionIndex] {
        &self.node_partitions[node.0 as usize]
    }

    pub fn has_feature(&self, feature: &str) -> bool {
        self.features.contains(feature)
    }

    /// What slurm.conf says. `State::license_total` has the count in force.
    pub fn configured_license(&self, name: &str) -> Option<u64> {
        self.licenses.get(name).copied()
    }

    /// Whether every job has the same shape under both.
    pub(crate) fn shapes_alike(&self, other: &Self) -> bool {
        // Only the planner and admission look at a partition's state.
        fn essence(site: &Site) -> impl PartialEq + '_ {
            let pb::SiteConfig { nodes, partitions, licenses, gres_types, switches, .. } = site.config();
            let stateless = |partition: &pb::PartitionConfig| pb::PartitionConfig { state: 0, ..partition.clone() };
            let partitions: Vec<_> = partitions.iter().map(stateless).collect();
            (nodes, partitions, licenses, gres_types, switches, site.selection, site.jobs, site.planner.max_switch_wait)
        }
        essence(self) == essence(other)
    }

    /// Whether it has all the other's nodes and partitions, and reads requests as that does. Then jobs that had one
    /// shape have one again.
    pub(crate) fn extends(&self, other: &Self) -> bool {
        other.nodes().all(|(_, node)| self.node_index(&node.name).is_some())
            && other.partitions().all(|(_, partition)| self.partition_index(&partition.name).is_some())
            && self.planner.max_switch_wait == other.planner.max_switch_wait
            && (&self.features, &self.config().gres_types) == (&other.features, &other.config().gres_types)
            && other.licenses.keys().all(|name| self.licenses.contains_key(name))
    }

    /// How long a run in this partition may go on past its time limit.
    pub fn over_time(&self, partition: &str) -> Seconds {
        let own = self.partition_named(partition).and_then(|partition| partition.over_time_limit);
        own.unwrap_or(self.jobs.over_time_limit)
    }

    pub fn private_data(&self) -> pb::PrivateData {
        self.accounting.private_data.unwrap_or_default()
    }

    /// What `preempt/partition_prio` may do to a job that runs in this partition.
    pub fn preempt_mode(&self, partition: &pb::PartitionConfig) -> pb::PreemptMode {
        match partition.preempt_mode {
            _ if !self.preemption.by_partition_tier => pb::PreemptMode::Off,
            Some(_) => partition.preempt_mode(),
            None => self.preemption.mode(),
        }
    }
}

fn makes(nodes: &[pb::NodeConfig]) -> Vec<u32> {
    let mut known = BTreeMap::new();
    let make = |node: &pb::NodeConfig| {
        let (name, address, hostname, port) = Default::default();
        let (anonymous, next) = (pb::NodeConfig { name, address, hostname, port, ..node.clone() }, known.len() as u32);
        *known.entry(prost::Message::encode_to_vec(&anonymous)).or_insert(next)
    };
    nodes.iter().map(make).collect()
}

/// The memory that jobs may book on a node.
pub fn usable_memory(node: &pb::NodeConfig) -> u64 {
    node.memory.saturating_sub(node.reserved_memory)
}

/// How many of its units have a number. None do if it is only counted.
pub fn device_count(gres: &pb::GresConfig) -> u32 {
    /// Far more than any node detects, so that a mistyped count costs nothing.
    const MOST_DETECTED: u64 = 1 << 16;
    if gres.detected { gres.count.min(MOST_DETECTED) as u32 } else { gres.device_files.len() as u32 }
}
