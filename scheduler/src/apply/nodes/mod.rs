//! A node's life: registering, going silent or down, draining and returning.

mod leases;

use std::collections::BTreeSet;

use muster_proto::Timestamp;
use muster_proto::pb::{self, Cause, DownCause, EndCause, NodeAction, run_report};

use super::admission::check_copies;
use crate::actor::Actor;
use crate::machine::Machine;
use crate::site::Site;

impl Machine {
    pub(super) fn hear(&mut self, news: pb::NodeNews) -> Result<(), pb::Refusal> {
        let name = news.node.as_str();
        if self.state.node(name).is_none() {
            return Err(Cause::InvalidNodeName.because(format!("node {name} is not in the configuration")));
        }
        if let Some(report) = news.report {
            self.register(name, report);
        }
        news.runs.into_iter().for_each(|report| self.take_report(name, report));
        Ok(())
    }

    /// Agents repeat reports, and a requeued job has a new run id, so one that matches nothing is routine.
    fn take_report(&mut self, node: &str, report: pb::RunReport) {
        let Some(id) = report.run.and_then(|run| self.state.job_of_run(run)).map(|job| job.id()) else { return };
        let Some(share) = self.state.share_on(node, id) else { return };
        match report.kind {
            Some(run_report::Kind::Done(done)) => {
                if done.cause() == EndCause::NodeCannotLaunch {
                    let (now, reason) = (self.now(), format!("Cannot launch jobs: {}", done.detail));
                    self.edit_node(node, |node| drain(node, reason, system(), now));
                }
                self.end_on_node(id, share, node, done);
                self.free_share(id, share, node);
            }
            Some(run_report::Kind::Suspended(sequence)) => self.confirm_suspension(id, share, sequence),
            _ => {}
        }
    }

    fn register(&mut self, name: &str, mut report: pb::NodeReport) {
        let (now, site) = (self.now(), self.state.site.clone());
        let old = self.state.node(name).and_then(|node| node.report.clone());
        let replaces = report.replaces.take();
        let on_record = old.as_ref().map(|old| &old.incarnation).filter(|&known| *known != report.incarnation);
        if on_record.zip(replaces).is_some_and(|(known, replaced)| *known != replaced) {
            // It may have been held up on its way. An agent that is alive sees who is on record, and tries again.
            return;
        }
        let changed =
            |field: fn(&pb::NodeReport) -> &String| old.as_ref().is_some_and(|old| field(old) != field(&report));
        let rebooted = changed(|report| &report.boot_id);
        if changed(|report| &report.incarnation) {
            if rebooted {
                self.give_up_runs(name, "it rebooted", false);
            } else {
                self.lose_runs(name, "its agent lost its spool");
            }
        }
        // Agents register on every failover too, and that must not undo an administrator's word.
        let restarted = old.as_ref().is_none_or(|old| old.agent_started != report.agent_started) || rebooted;
        let policy = site.node_policy.return_to_service;
        self.edit_node(name, |node| {
            let first_contact = old.is_none() && node.down() == DownCause::NotResponding;
            if first_contact || (policy == 2 && restarted && old.is_some()) {
                set_up(node);
            } else if rebooted && !node.drain && node.down() != DownCause::Administrator {
                set_down(node, DownCause::Rebooted, "Node unexpectedly rebooted".into(), system(), now);
            }
            if old.is_none() {
                node.last_busy = now;
            }
            node.report = Some(report);
            heard(node, policy);
            compare_with_config(node, &site, now);
        });
    }

    pub(super) fn judge_nodes(&mut self, verdict: &pb::Liveness) {
        let (now, policy) = (self.now(), self.state.site.node_policy.return_to_service);
        verdict.heard.iter().for_each(|name| self.edit_node(name, |node| heard(node, policy)));
        verdict.silent.iter().chain(&verdict.down).for_each(|name| self.edit_node(name, |node| node.silent = true));
        self.end_leases(verdict);
        // The leader heeds the brake too, but this very verdict may have set it.
        if self.state.brake().is_some() {
            return;
        }
        for name in &verdict.down {
            self.edit_node(name, |node| {
                if node.down() == DownCause::NotDown {
                    set_down(node, DownCause::NotResponding, "Not responding".into(), system(), now);
                }
            });
            self.lose_runs(name, "it stopped responding");
        }
    }

    pub(super) fn change_nodes(&mut self, actor: &Actor, change: &pb::NodeChange) -> Result<(), pb::Refusal> {
        self.check_node_change(actor, change)?;
        let names: BTreeSet<&String> = change.nodes.iter().collect();
        check_copies("the reason", change.reason.len(), names.len(), "nodes")?;
        let now = self.now();
        for name in names {
            let (reason, user) = (change.reason.clone(), actor.user.clone());
            self.edit_node(name, |node| match change.action() {
                NodeAction::SetReason | NodeAction::Reboot | NodeAction::CancelReboot => {
                    set_reason(node, reason, user, now)
                }
                NodeAction::Drain => drain(node, reason, user, now),
                NodeAction::Down => {
                    set_down(node, DownCause::Administrator, reason.clone(), user.clone(), now);
                    set_reason(node, reason, user, now);
                }
                NodeAction::Undrain => undrain(node),
                NodeAction::Resume => {
                    set_up(node);
                    undrain(node);
                }
            });
            if change.action() == NodeAction::Down {
                self.lose_runs(name, "an administrator set it down");
            }
        }
        Ok(())
    }

    fn check_node_change(&self, actor: &Actor, change: &pb::NodeChange) -> Result<(), pb::Refusal> {
        let action = change.action();
        if action == NodeAction::Down || !change.nodes.iter().all(|name| actor.is_node(name)) {
            actor.require_admin("change a node")?;
        }
        let returning = matches!(action, NodeAction::Undrain | NodeAction::Resume);
        if !returning && change.reason.trim().is_empty() {
            return Err(Cause::InvalidRequest.because("give a reason"));
        }
        let mut any_out = false;
        let mut seen = BTreeSet::new();
        for name in change.nodes.iter().filter(|name| seen.insert(*name)) {
            let unknown = || Cause::InvalidNodeName.because(format!("node {name} is not in the configuration"));
            let node = self.state.node(name).ok_or_else(unknown)?;
            if let Some(lack) = shortfall(node, &self.state.site).filter(|_| returning) {
                return Err(
                    Cause::InvalidNodeState.because(format!("{name} still has less than is configured: {lack}"))
                );
            }
            any_out |= node.drain || (action == NodeAction::Resume && node.down() != DownCause::NotDown);
        }
        if returning && !any_out {
            return Err(Cause::InvalidNodeState.into());
        }
        Ok(())
    }
}

/// The record of a node that a configuration has just named.
pub(super) fn new_node(config: &pb::NodeConfig, now: Timestamp) -> pb::NodeRecord {
    let mut node = pb::NodeRecord { name: config.name.clone(), ..Default::default() };
    let reason = config.initial_reason.clone();
    match config.initial_state() {
        pb::InitialNodeState::Down => set_down(&mut node, DownCause::Administrator, reason, system(), now),
        pb::InitialNodeState::Drain => drain(&mut node, reason, system(), now),
        pb::InitialNodeState::Unknown | pb::InitialNodeState::Future => {}
    }
    node
}

/// Drains a node that has less than its configuration says, and returns one drained only for that.
pub(super) fn compare_with_config(node: &mut pb::NodeRecord, site: &Site, now: Timestamp) {
    match shortfall(node, site) {
        Some(lack) if !node.drain || (node.short_of_config && node.reason != lack) => {
            set_reason(node, lack, system(), now);
            (node.drain, node.short_of_config) = (true, true);
        }
        None if node.short_of_config => undrain(node),
        _ => {}
    }
}

fn shortfall(node: &pb::NodeRecord, site: &Site) -> Option<String> {
    let (report, config) = node.report.as_ref().zip(site.node_named(&node.name))?;
    let measured = !site.selection.trust_declared_nodes;
    if measured && report.cpus < config.cpus {
        return Some(format!("Low CPUs (reported {} < configured {})", report.cpus, config.cpus));
    }
    if measured && report.memory < config.memory {
        return Some(format!("Low RealMemory (reported {} < configured {})", report.memory, config.memory));
    }
    config.gres.iter().find_map(|gres| {
        let missing: Vec<&str> =
            gres.device_files.iter().filter(|file| report.missing_devices.contains(file)).map(String::as_str).collect();
        let (name, all) = (&gres.name, gres.device_files.len());
        let found = all - missing.len();
        (found < all).then(|| {
            format!("gres/{name} count reported lower than configured ({found} < {all}): no {}", missing.join(", "))
        })
    })
}

/// Who is named beside a reason that no person gave.
fn system() -> pb::User {
    pb::User { name: "root".into(), ..Default::default() }
}

fn set_reason(node: &mut pb::NodeRecord, reason: String, user: pb::User, now: Timestamp) {
    (node.reason, node.reason_user, node.reason_time) = (reason, Some(user), now);
}

fn forget_reason_if_in_service(node: &mut pb::NodeRecord) {
    if !node.drain && node.down() == DownCause::NotDown {
        (node.reason, node.reason_user, node.reason_time) = (String::new(), None, 0);
    }
}

fn drain(node: &mut pb::NodeRecord, reason: String, user: pb::User, now: Timestamp) {
    (node.drain, node.short_of_config) = (true, false);
    set_reason(node, reason, user, now);
}

fn undrain(node: &mut pb::NodeRecord) {
    (node.drain, node.short_of_config) = (false, false);
    forget_reason_if_in_service(node);
}

/// A drained node keeps its reason, which says more than that it then went away.
fn set_down(node: &mut pb::NodeRecord, cause: DownCause, reason: String, user: pb::User, now: Timestamp) {
    node.set_down(cause);
    if !node.drain {
        set_reason(node, reason, user, now);
    }
}

fn set_up(node: &mut pb::NodeRecord) {
    if node.down() != DownCause::NotDown {
        node.set_down(DownCause::NotDown);
        forget_reason_if_in_service(node);
    }
}

fn heard(node: &mut pb::NodeRecord, return_to_service: u32) {
    node.silent = false;
    if node.down() == DownCause::NotResponding && return_to_service > 0 {
        set_up(node);
    }
}
