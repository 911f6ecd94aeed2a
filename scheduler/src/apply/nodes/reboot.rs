//! `scontrol reboot`: requested, issued once the node is idle, and then completed or timed out. Each stage
//! shows at the end of the node's reason, as in Slurm.

use std::sync::Arc;

use muster_proto::Timestamp;
use muster_proto::pb::{self, AfterReboot, DownCause};

use super::service::{forget_reason_if_in_service, set_reason, set_up, undrain};
use crate::event::Event;
use crate::machine::Machine;

const ISSUED: &str = " : reboot issued";

impl Machine {
    /// Looks at the nodes that the events from `first_event` on name. It is part of the command that left a
    /// node idle, so no job can start there in between.
    pub(in crate::apply) fn issue_reboots(&mut self, first_event: usize) {
        if self.state.site.execution.reboot_program.is_empty() {
            return;
        }
        let is_due = |node: &&pb::NodeRecord| {
            node.reboot.is_some_and(|reboot| reboot.issued == 0)
                // An agent that is away might start again without a reboot, and seem to have had one.
                && node.report.is_some()
                && !node.silent
                && node.is_on()
                && self.state.runs_on(&node.name).next().is_none()
        };
        let changed = self.events[first_event..].iter().flat_map(|event| {
            let one = if let Event::Node(name) = event { self.state.node(name) } else { None };
            one.into_iter().chain((*event == Event::Site).then(|| self.state.nodes()).into_iter().flatten())
        });
        let due: Vec<String> = changed.filter(is_due).map(|node| node.name.clone()).collect();
        let now = self.now();
        for name in due {
            self.edit_node(&name, |node| {
                if let Some(reboot) = node.reboot.as_mut().filter(|reboot| reboot.issued == 0) {
                    reboot.issued = now.max(1);
                    node.reason += ISSUED;
                }
            });
        }
    }

    pub(in crate::apply) fn time_reboots_out(&mut self) {
        let (now, timeout) = (self.now(), i64::from(self.state.site.execution.reboot_timeout));
        let overdue = self.state.index.reboots.iter().take_while(|(issued, _)| issued + timeout <= now);
        for name in overdue.map(|(_, name)| name.clone()).collect::<Vec<Arc<str>>>() {
            self.edit_node(&name, |node| {
                let by_request = node.reboot.is_some_and(|reboot| reboot.next_state() == AfterReboot::Down);
                let stays_down = by_request || node.down() == DownCause::Administrator;
                node.set_down(if stays_down { DownCause::Administrator } else { DownCause::Rebooted });
                withdraw(node);
                (node.reason, node.reason_time) = (format!("{} : reboot timed out", node.reason), now);
            });
        }
    }
}

/// A second request changes the first, and causes no second reboot.
pub(super) fn request(node: &mut pb::NodeRecord, asked: pb::Reboot, reason: String, user: pb::User, now: Timestamp) {
    let earlier = node.reboot.unwrap_or_default();
    let drained = earlier.drained || node.short_of_config || (asked.asap && !node.drain);
    let was_in_service = !node.drain && node.down() == DownCause::NotDown;
    if earlier.issued == 0 {
        if !reason.trim().is_empty() {
            set_reason(node, reason, user, now);
        } else if node.reason.is_empty() || (was_in_service && asked.asap) {
            set_reason(node, if asked.asap { "Reboot ASAP" } else { "reboot requested" }.into(), user, now);
        }
    }
    (node.drain, node.short_of_config) = (node.drain || drained, false);
    node.reboot = Some(pb::Reboot { asap: asked.asap || earlier.asap, issued: earlier.issued, drained, ..asked });
}

/// Takes back what the request did to the node.
pub(super) fn withdraw(node: &mut pb::NodeRecord) {
    let Some(reboot) = node.reboot.take() else { return };
    node.reason = node.reason.trim_end_matches(ISSUED).to_owned();
    if reboot.drained {
        undrain(node);
    }
    forget_reason_if_in_service(node);
}

pub(super) fn complete(node: &mut pb::NodeRecord, now: Timestamp) {
    let next_state = node.reboot.unwrap_or_default().next_state();
    if next_state == AfterReboot::Down {
        node.set_down(DownCause::Administrator);
    }
    withdraw(node);
    match next_state {
        AfterReboot::Unchanged => {}
        AfterReboot::Resume => {
            set_up(node);
            undrain(node);
        }
        AfterReboot::Down => {
            undrain(node);
            (node.reason, node.reason_time) = (format!("{} : reboot complete", node.reason), now);
        }
    }
}
