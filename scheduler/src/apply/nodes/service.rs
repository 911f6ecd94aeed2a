//! Taking a node out of service and back, with the reason that is shown for it.

use muster_proto::Timestamp;
use muster_proto::pb::{self, DownCause};

/// Who is named beside a reason that no person gave.
pub(super) fn system() -> pb::User {
    pb::User { name: "root".into(), ..Default::default() }
}

pub(super) fn set_reason(node: &mut pb::NodeRecord, reason: String, user: pb::User, now: Timestamp) {
    (node.reason, node.reason_user, node.reason_time) = (reason, Some(user), now);
}

pub(super) fn forget_reason_if_in_service(node: &mut pb::NodeRecord) {
    if !node.drain && node.down() == DownCause::NotDown && node.reboot.is_none() {
        (node.reason, node.reason_user, node.reason_time) = (String::new(), None, 0);
    }
}

/// Either way, nothing but another call changes it back.
fn set_drain(node: &mut pb::NodeRecord, drain: bool) {
    (node.drain, node.short_of_config) = (drain, false);
    node.reboot.iter_mut().for_each(|reboot| reboot.drained = false);
}

pub(super) fn drain(node: &mut pb::NodeRecord, reason: String, user: pb::User, now: Timestamp) {
    set_drain(node, true);
    set_reason(node, reason, user, now);
}

/// Keeps the reason of a node that already waits for a person.
pub(super) fn drain_for_fault(node: &mut pb::NodeRecord, reason: String, now: Timestamp) {
    let returns_alone = node.short_of_config || node.reboot.is_some_and(|reboot| reboot.drained);
    if (!node.drain || returns_alone) && node.down() != DownCause::Administrator {
        set_reason(node, reason, system(), now);
    }
    set_drain(node, true);
}

pub(super) fn undrain(node: &mut pb::NodeRecord) {
    set_drain(node, false);
    node.reboot.iter_mut().for_each(|reboot| reboot.asap = false);
    forget_reason_if_in_service(node);
}

/// A drained node keeps its reason, which says more than that it then went away.
pub(super) fn set_down(node: &mut pb::NodeRecord, cause: DownCause, reason: String, user: pb::User, now: Timestamp) {
    node.set_down(cause);
    if !node.drain {
        set_reason(node, reason, user, now);
    }
}

pub(super) fn set_up(node: &mut pb::NodeRecord) {
    if node.down() != DownCause::NotDown {
        node.set_down(DownCause::NotDown);
        forget_reason_if_in_service(node);
    }
}

pub(super) fn heard(node: &mut pb::NodeRecord, return_to_service: u32) {
    node.silent = false;
    if node.down() == DownCause::NotResponding && return_to_service > 0 {
        set_up(node);
    }
}
