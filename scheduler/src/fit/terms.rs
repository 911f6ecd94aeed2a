//! A demand's terms in one partition: the defaults, limits and sharing rules that apply there.

use muster_proto::Seconds;
use muster_proto::pb::{self, MemoryScope, OverSubscribe, Sharing};

use crate::demand::{Demand, Memory};
use crate::reserved::Access;
use crate::site::{PartitionIndex, Site};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub partition: PartitionIndex,
    pub time_limit: Seconds,
    pub min_nodes: u32,
    pub max_nodes: u32,
    /// None with neither a request nor a default.
    pub memory: Option<Memory>,
    pub max_memory: Option<Memory>,
    /// 0 if the GPUs do not decide the CPUs.
    pub cpus_per_gpu: u32,
    /// For all of the partition's jobs on a node together.
    pub max_cpus_per_node: Option<u32>,
    pub whole_nodes: bool,
    /// How many jobs may use each CPU; at least 1.
    pub ways: u32,
    pub exclusive_user: bool,
    pub least_loaded: bool,
    /// A shape outlasts changes to reservations, so only the planner fills this in.
    pub access: Access,
}

impl Terms {
    pub fn new(demand: &Demand, index: PartitionIndex, site: &Site) -> Self {
        let (partition, cluster) = (site.partition(index), &site.jobs);
        let mut time_limit = demand.time_limit.or(partition.default_time).unwrap_or(partition.max_time);
        let allowance = demand.allowance;
        let longest = partition.max_time.min(allowance.time_cap.unwrap_or(Seconds::MAX));
        if let Some(least) = demand.time_min {
            time_limit = time_limit.min(longest).max(least);
        } else if demand.time_limit.is_none() {
            time_limit = time_limit.min(longest);
        }

        let configured = |own: Option<pb::MemoryAmount>, shared| {
            own.or(shared).map(Memory::from).filter(|memory| memory.mebibytes > 0)
        };
        let max_memory = configured(partition.max_memory, cluster.max_memory);
        let per_gpu = (partition.default_memory_per_gpu.or(cluster.default_memory_per_gpu))
            .filter(|&mebibytes| mebibytes > 0 && demand.wants_gpus())
            .map(|mebibytes| Memory { mebibytes, per: MemoryScope::Gpu });
        let default_memory = per_gpu.or(configured(partition.default_memory, cluster.default_memory));
        let default_cpus_per_gpu = partition.default_cpus_per_gpu.or(cluster.default_cpus_per_gpu);

        let shares = match partition.over_subscribe() {
            OverSubscribe::Force => true,
            OverSubscribe::Yes => demand.sharing == Sharing::Oversubscribe,
            OverSubscribe::No | OverSubscribe::Exclusive => false,
        };
        Self {
            partition: index,
            time_limit,
            min_nodes: demand.counts.min_nodes.max(if allowance.waives_min_nodes { 0 } else { partition.min_nodes }),
            max_nodes: demand
                .counts
                .max_nodes
                .min(partition.max_nodes.filter(|_| !allowance.waives_max_nodes).unwrap_or(u32::MAX)),
            memory: demand.memory.or(default_memory).or(max_memory),
            max_memory,
            cpus_per_gpu: (demand.cpus_per_gpu.or(default_cpus_per_gpu.filter(|_| demand.cpus_per_task.is_none())))
                .unwrap_or(0),
            max_cpus_per_node: partition.max_cpus_per_node,
            whole_nodes: demand.sharing == Sharing::Exclusive
                || partition.over_subscribe() == OverSubscribe::Exclusive
                || site.selection.unit() == pb::CpuUnit::Node,
            ways: if shares { partition.share_count.max(1) } else { 1 },
            exclusive_user: demand.sharing == Sharing::ExclusiveUser || partition.exclusive_user,
            least_loaded: partition.least_loaded_nodes || site.selection.least_loaded_nodes,
            access: Access::default(),
        }
    }

    pub fn max_memory_per(&self, scope: MemoryScope) -> Option<u64> {
        self.max_memory.filter(|limit| limit.per == scope).map(|limit| limit.mebibytes)
    }
}
