//! What a job asks of its nodes' sockets and cores.

use muster_proto::pb;

use super::positive;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Layout {
    /// The fewest that a node may have; 0 for any.
    pub sockets: u32,
    pub cores_per_socket: u32,
    /// The most.
    pub tasks_per_socket: Option<u32>,
    pub tasks_per_core: Option<u32>,
}

impl Layout {
    pub(super) fn new(request: &pb::JobRequest) -> Self {
        // Overcommitted tasks take no CPUs, and so no socket or core limits them.
        let limit = |tasks| positive(tasks).filter(|_| !request.overcommit());
        Self {
            sockets: request.sockets_per_node(),
            cores_per_socket: request.cores_per_socket(),
            tasks_per_socket: limit(request.tasks_per_socket),
            tasks_per_core: limit(request.tasks_per_core),
        }
    }

    pub fn suits(&self, node: &pb::NodeConfig) -> bool {
        self.sockets <= node.sockets.max(1) && self.cores_per_socket <= node.cores_per_socket.max(1)
    }

    /// The most tasks that the node's sockets may have.
    pub fn most_tasks(&self, node: &pb::NodeConfig) -> u64 {
        self.tasks_per_socket.map_or(u64::MAX, |tasks| u64::from(tasks) * u64::from(node.sockets.max(1)))
    }
}
