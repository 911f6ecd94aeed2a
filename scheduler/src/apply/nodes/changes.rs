//! What administrators do to nodes, and a node's root to its own.

use std::collections::BTreeSet;

use muster_proto::pb::{self, Cause, DownCause, NodeAction, PowerWish};

use super::fitness::{illness, judge_fitness, shortfall};
use super::service::{drain, set_down, set_reason, set_up, undrain};
use super::{power, reboot};
use crate::actor::Actor;
use crate::apply::admission::check_copies;
use crate::machine::Machine;
use crate::state::reboot_issued;

impl Machine {
    pub(in crate::apply) fn change_nodes(&mut self, actor: &Actor, change: &pb::NodeChange) -> Result<(), pb::Refusal> {
        let names: BTreeSet<&String> = change.nodes.iter().collect();
        self.check_node_change(actor, change, &names)?;
        check_copies("the reason", change.reason.len(), names.len(), "nodes")?;
        if change.action() == NodeAction::Delete {
            return self.delete_nodes(&names);
        }
        let (now, site) = (self.now(), self.state.site.clone());
        for name in names {
            let (reason, user) = (change.reason.clone(), actor.user.clone());
            self.edit_node(name, |node| {
                match change.action() {
                    NodeAction::SetReason if node.short_of_config => drain(node, reason, user, now),
                    NodeAction::SetReason => set_reason(node, reason, user, now),
                    NodeAction::Drain => drain(node, reason, user, now),
                    NodeAction::Down => {
                        set_down(node, DownCause::Administrator, reason.clone(), user.clone(), now);
                        set_reason(node, reason, user, now);
                    }
                    NodeAction::Undrain => undrain(node),
                    NodeAction::Resume => {
                        // As in Slurm. A health check that resumes its node must not call a reboot off.
                        node.reboot.take_if(|_| actor.is_admin());
                        set_up(node);
                        undrain(node);
                    }
                    NodeAction::Reboot => reboot::request(node, change.reboot.unwrap_or_default(), reason, user, now),
                    NodeAction::CancelReboot => reboot::withdraw(node),
                    NodeAction::PowerDown => power::wish(node, PowerWish::Down),
                    NodeAction::PowerDownAsap | NodeAction::PowerDownForce => power::wish(node, PowerWish::DownAsap),
                    NodeAction::PowerUp => power::wish(node, PowerWish::Up),
                    NodeAction::Delete => {}
                }
                judge_fitness(node, &site, now);
            });
            match change.action() {
                NodeAction::Down => self.lose_runs(name, "an administrator set it down"),
                NodeAction::PowerDownForce => self.lose_runs(name, "an administrator powered it down"),
                _ => {}
            }
        }
        Ok(())
    }

    fn check_node_change(
        &self,
        actor: &Actor,
        change: &pb::NodeChange,
        names: &BTreeSet<&String>,
    ) -> Result<(), pb::Refusal> {
        let action = change.action();
        let of_reboot = matches!(action, NodeAction::Reboot | NodeAction::CancelReboot);
        let of_power = matches!(
            action,
            NodeAction::PowerDown | NodeAction::PowerDownAsap | NodeAction::PowerDownForce | NodeAction::PowerUp
        );
        let needs_no_reason = of_reboot || of_power || action == NodeAction::Delete;
        if needs_no_reason || action == NodeAction::Down || !names.iter().all(|name| actor.is_node(name)) {
            actor.require_admin("change a node")?;
        }
        if action == NodeAction::Reboot && self.state.site.execution.reboot_program.is_empty() {
            return Err(Cause::NotSupported.because("slurm.conf has no RebootProgram"));
        }
        if of_power && self.state.site.config().power.is_none() {
            return Err(
                Cause::NotSupported.because("power saving needs SuspendProgram and ResumeProgram in slurm.conf")
            );
        }
        let returning = matches!(action, NodeAction::Undrain | NodeAction::Resume);
        if !returning && !needs_no_reason && change.reason.trim().is_empty() {
            return Err(Cause::InvalidRequest.because("give a reason"));
        }
        let mut any_out = false;
        for name in names {
            let unknown = || Cause::InvalidNodeName.because(format!("node {name} is not in the configuration"));
            let node = self.state.node(name).ok_or_else(unknown)?;
            if let Some(obstacle) = self.obstacle(actor, action, node) {
                return Err(Cause::InvalidNodeState.because(format!("{name} {obstacle}")));
            }
            let awaits_resume = node.down() != DownCause::NotDown || node.reboot.is_some();
            any_out |= node.drain || (action == NodeAction::Resume && awaits_resume);
        }
        if returning && !any_out {
            return Err(Cause::InvalidNodeState.into());
        }
        Ok(())
    }

    fn obstacle(&self, actor: &Actor, action: NodeAction, node: &pb::NodeRecord) -> Option<String> {
        match action {
            NodeAction::Undrain | NodeAction::Resume if node.is_on() => {
                let lack = shortfall(node, &self.state.site);
                // The check itself may resume its node, before the agent can say that it has passed.
                let illness = || illness(node).filter(|_| actor.is_admin()).map(|why| format!("is still unfit: {why}"));
                lack.map(|lack| format!("still has less than is configured: {lack}")).or_else(illness)
            }
            NodeAction::CancelReboot => reboot_issued(node).map(|_| "has already been told to reboot".into()),
            NodeAction::Reboot if !node.is_on() => Some("is powered down".into()),
            NodeAction::Delete if self.state.site.node_named(&node.name).is_some_and(|config| !config.dynamic) => {
                Some("is listed in slurm.conf; remove it there".into())
            }
            NodeAction::Delete => {
                self.state.runs_on(&node.name).next().map(|(job, _)| format!("still has job {}", job.id()))
            }
            _ => None,
        }
    }
}
