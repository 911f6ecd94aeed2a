//! A node's life: registering, going silent or down, draining, rebooting and returning.

mod changes;
mod fitness;
mod leases;
mod power;
mod reboot;
mod reports;
mod service;

use muster_proto::Timestamp;
use muster_proto::pb::{self, Cause, DownCause};

pub(super) use self::fitness::judge_fitness;
use self::service::{drain, heard, set_down, set_up, system};
use super::text::clip;
use crate::machine::Machine;
use crate::state::reboot_issued;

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

    fn register(&mut self, name: &str, mut report: pb::NodeReport) {
        let (now, site) = (self.now(), self.state.site.clone());
        let old = self.state.node(name).and_then(|node| node.report.clone());
        let replaces = report.replaces.take();
        let on_record = old.as_ref().map(|old| &old.incarnation).filter(|&known| *known != report.incarnation);
        if on_record.zip(replaces).is_some_and(|(known, replaced)| *known != replaced) {
            // It may have been held up on its way. An agent that is alive sees who is on record, and tries again.
            return;
        }
        report.unhealthy = clip(&report.unhealthy);
        let changed =
            |field: fn(&pb::NodeReport) -> &String| old.as_ref().is_some_and(|old| field(old) != field(&report));
        let rebooted = changed(|report| &report.boot_id);
        // Agents register on every failover too, and that must not undo an administrator's word.
        let restarted = old.as_ref().is_none_or(|old| old.agent_started != report.agent_started) || rebooted;
        if self.state.node(name).is_some_and(|node| !node.is_on()) {
            return self.register_unpowered(name, report, restarted);
        }
        let issued = self.state.node(name).and_then(reboot_issued);
        let as_told = issued.is_some_and(|issued| rebooted || (restarted && report.agent_started >= issued));
        if changed(|report| &report.incarnation) {
            if rebooted {
                self.give_up_runs(name, "it rebooted", false);
            } else {
                self.lose_runs(name, "its agent lost its spool");
            }
        }
        let policy = site.node_policy.return_to_service;
        self.edit_node(name, |node| {
            let first_contact = old.is_none() && node.down() == DownCause::NotResponding;
            if as_told {
                reboot::complete(node, now);
            } else if first_contact || (policy == 2 && restarted && old.is_some()) {
                set_up(node);
            } else if rebooted && !node.drain && matches!(node.down(), DownCause::NotDown | DownCause::NotResponding) {
                set_down(node, DownCause::Rebooted, "Node unexpectedly rebooted".into(), system(), now);
            }
            if old.is_none() {
                node.last_busy = now;
            }
            node.report = Some(report);
            heard(node, policy);
            judge_fitness(node, &site, now);
        });
    }

    pub(super) fn judge_nodes(&mut self, verdict: &pb::Liveness) {
        let (now, policy) = (self.now(), self.state.site.node_policy.return_to_service);
        verdict.heard.iter().for_each(|name| self.edit_node(name, |node| heard(node, policy)));
        for name in verdict.silent.iter().chain(&verdict.down) {
            self.edit_node(name, |node| node.silent = node.is_on());
        }
        self.end_leases(verdict);
        // The leader heeds the brake too, but this very verdict may have set it.
        if self.state.brake().is_some() {
            return;
        }
        for name in &verdict.down {
            // It may have been powered down since the leader looked.
            if self.state.node(name).is_some_and(|node| !node.is_on()) {
                continue;
            }
            self.edit_node(name, |node| {
                if node.down() == DownCause::NotDown && reboot_issued(node).is_none() {
                    set_down(node, DownCause::NotResponding, "Not responding".into(), system(), now);
                }
            });
            self.lose_runs(name, "it stopped responding");
        }
    }
}

/// The record of a node that a configuration has just named.
pub(super) fn new_node(config: &pb::NodeConfig, now: Timestamp) -> pb::NodeRecord {
    let mut node = pb::NodeRecord { name: config.name.clone(), ..Default::default() };
    if config.dynamic {
        // SuspendTime would otherwise count from the configuration, which is older than the node.
        node.last_busy = now;
    }
    let reason = config.initial_reason.clone();
    match config.initial_state() {
        pb::InitialNodeState::Down => set_down(&mut node, DownCause::Administrator, reason, system(), now),
        pb::InitialNodeState::Drain => drain(&mut node, reason, system(), now),
        pb::InitialNodeState::Cloud => power::enter(&mut node, pb::PowerState::Off, false, now),
        pb::InitialNodeState::Unknown | pb::InitialNodeState::Future => {}
    }
    node
}
