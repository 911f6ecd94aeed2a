//! A node is rebooted only when it is idle, and once for each request.

use std::collections::{BTreeMap, BTreeSet};

use muster_proto::pb;

use super::{Check, Ledger};
use crate::sim::site::RESUME_TIMEOUT;

/// A node, and when it was told to reboot.
type Order = (String, i64);

#[derive(Default)]
pub struct Reboots {
    /// For each node, the requests that were sent and have yet to lead to a reboot.
    requests: BTreeMap<String, u32>,
    /// Those that are committed, and have yet to be carried out.
    orders: Vec<Order>,
    /// Those that the cluster no longer waits for, though the node has not rebooted.
    dropped: BTreeSet<Order>,
}

fn issued(node: &pb::NodeRecord) -> Option<i64> {
    node.reboot.map(|reboot| reboot.issued).filter(|&issued| issued != 0)
}

impl Ledger {
    pub fn asking_to_reboot(&mut self, node: &str, reboot: pb::Reboot) {
        self.note(format_args!("asking to reboot {node}: {reboot:?}"));
        *self.reboots.requests.entry(node.to_owned()).or_default() += 1;
    }

    /// Call it before the node's record is replaced. None removes it from the configuration.
    pub(super) fn follow_reboot(&mut self, name: &str, after: Option<&pb::NodeRecord>, is_returned: bool) {
        let before = self.decided.nodes.get(name);
        let [old, new] = [before, after].map(|node| node.and_then(|node| node.report.clone()).unwrap_or_default());
        let [was, is] = [before, after].map(|node| node.and_then(issued));
        let has_rebooted = after.is_some() && old.boot_id != new.boot_id;
        if was != is || has_rebooted {
            self.reboots.orders.extend(is.map(|issued| (name.to_owned(), issued)));
        }
        let Some(issued) = was.filter(|_| was != is && !has_rebooted) else { return };
        // Only a site that saves power has a ResumeTimeout short enough to be reached.
        let has_timed_out = self.site.power.is_some()
            && self.decided.time >= issued + RESUME_TIMEOUT.as_secs() as i64
            && after.is_some_and(|node| node.down() != pb::DownCause::NotDown);
        // The cluster takes a restart of the agent for the reboot.
        if is_returned || has_timed_out || after.is_none() || old.agent_started != new.agent_started {
            self.note_count("reboots no longer waited for", name);
            self.reboots.dropped.insert((name.to_owned(), issued));
        } else {
            self.fail(Check::Reboot, format!("{name} has not rebooted, and is no longer waited for"));
        }
    }

    /// RebootProgram runs, for the first time in this boot.
    pub fn told_to_reboot(&mut self, node: &str, issued: i64) {
        self.note(format_args!("{node} runs RebootProgram"));
        self.check_idle(node);
        let Reboots { requests, orders, .. } = &mut self.reboots;
        let order = orders.iter().position(|order| *order == (node.to_owned(), issued));
        let Some((requests, order)) = requests.get_mut(node).filter(|count| **count > 0).zip(order) else {
            return self.fail(Check::Reboot, format!("{node} is rebooted more often than was asked"));
        };
        *requests -= 1;
        orders.remove(order);
    }

    pub fn shutting_down(&mut self, node: &str, issued: i64) {
        self.note_count("reboots on request", node);
        if !self.reboots.dropped.contains(&(node.to_owned(), issued)) {
            self.check_idle(node);
        }
    }

    /// What has outlived a spool is known to nobody.
    fn check_idle(&mut self, node: &str) {
        let mut known = self.parts.live.keys().filter(|id| !self.is_of_lost_incarnation(id.run, &id.node));
        if let Some(id) = known.find(|id| id.node == node) {
            self.fail(Check::Reboot, format!("run {id} is alive as its node is rebooted"));
        }
    }
}
