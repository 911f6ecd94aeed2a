//! The brake on mass failure. When much of a cluster falls silent at once, the fault is more likely
//! the network's than the nodes', and requeueing would throw away jobs that are running well.

use muster_proto::pb::{self, DownCause, InitialNodeState};

use crate::state::{State, reboot_issued};

impl State {
    /// While the brake holds: how many nodes are silent, and of how many in service.
    pub fn brake(&self) -> Option<(u32, u32)> {
        let pb::NodePolicy { timeout, brake_percent, brake_min_nodes, .. } = self.site.node_policy;
        if timeout == 0 || brake_percent == 0 {
            return None;
        }
        let silent = self.nodes().filter(|node| node.silent && self.is_in_service(node)).count() as u32;
        if silent < brake_min_nodes {
            return None;
        }
        let in_service = self.nodes().filter(|node| self.is_in_service(node)).count() as u32;
        let exceeded = u64::from(silent) * 100 > u64::from(in_service) * u64::from(brake_percent);
        exceeded.then_some((silent, in_service))
    }

    /// A drained node without jobs may well have been switched off.
    fn is_in_service(&self, node: &pb::NodeRecord) -> bool {
        node.report.is_some()
            && node.is_on()
            && node.down() == DownCause::NotDown
            && reboot_issued(node).is_none()
            && (!node.drain || self.runs_on(&node.name).next().is_some())
            && self.site.node_named(&node.name).is_some_and(|config| config.initial_state() != InitialNodeState::Future)
    }
}
