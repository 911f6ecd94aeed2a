//! Power saving. The leader says when a node is to be powered down or up, and its agent's registration ends the wait.
//!
//! A run may be placed on a node that is off. Its share there is *booting*: it belongs to no agent, so it can be
//! given up at any time, and the run waits for it as for a prolog.

use muster_proto::pb::{self, DownCause, EndCause, JobState, PowerState, PowerWish};
use muster_proto::{JobId, Timestamp};

use super::fitness::judge_fitness;
use super::service::{heard, set_down, set_up, system, undrain};
use crate::event::{Event, JobEvent};
use crate::machine::Machine;

const TOO_SLOW: &str = "ResumeTimeout reached";

pub(super) fn enter(node: &mut pb::NodeRecord, state: PowerState, program_owed: bool, now: Timestamp) {
    let power = node.power.get_or_insert_default();
    let is_met = match power.wish() {
        PowerWish::Up => matches!(state, PowerState::PoweringUp | PowerState::On),
        _ => matches!(state, PowerState::PoweringDown | PowerState::Off),
    };
    let wish = if is_met { PowerWish::None.into() } else { power.wish };
    *power =
        pb::NodePower { state: state.into(), since: now, sequence: power.sequence.wrapping_add(1), program_owed, wish };
    node.silent = false;
}

/// A wish for what holds already only withdraws an earlier one.
pub(super) fn wish(node: &mut pb::NodeRecord, wish: PowerWish) {
    let is_up = matches!(node.power_state(), PowerState::On | PowerState::PoweringUp);
    node.power.get_or_insert_default().set_wish(if is_up == (wish == PowerWish::Up) { PowerWish::None } else { wish });
}

impl Machine {
    pub(in crate::apply) fn take_power_orders(&mut self, orders: pb::PowerOrders) {
        let now = self.now();
        for (name, &sequence) in &orders.ran {
            self.edit_node(name, |node| {
                if let Some(power) =
                    node.power.as_mut().filter(|power| power.sequence == sequence && power.program_owed)
                {
                    power.program_owed = false;
                    if power.state() == PowerState::PoweringDown {
                        power.since = now;
                    }
                }
            });
        }
        let Some(resumes) = self.state.site.config().power.as_ref().map(|config| config.resumes_on_suspend) else {
            return;
        };
        for name in &orders.power_down {
            if self.state.node(name).is_some_and(|node| self.state.can_power_down(node)) {
                self.edit_node(name, |node| {
                    enter(node, PowerState::PoweringDown, true, now);
                    if resumes {
                        set_up(node);
                        undrain(node);
                    }
                });
            }
        }
        orders.off.iter().for_each(|name| self.switch(name, PowerState::PoweringDown, PowerState::Off));
        orders.power_up.iter().for_each(|name| self.switch(name, PowerState::Off, PowerState::PoweringUp));
        for name in &orders.failed {
            if self.state.node(name).is_some_and(|node| node.power_state() == PowerState::PoweringUp) {
                self.edit_node(name, |node| {
                    enter(node, PowerState::Off, true, now);
                    if node.down() == DownCause::NotDown {
                        set_down(node, DownCause::NotResponding, TOO_SLOW.into(), system(), now);
                    }
                });
                self.fail_booting_runs(name, TOO_SLOW);
            }
        }
    }

    fn switch(&mut self, name: &str, from: PowerState, to: PowerState) {
        let now = self.now();
        self.edit_node(name, |node| {
            if node.power.is_some_and(|power| power.state() == from && !power.program_owed) {
                enter(node, to, to == PowerState::PoweringUp, now);
            }
        });
    }

    /// An agent that is on its way out still registers whenever it moves to another replica.
    pub(super) fn register_unpowered(&mut self, name: &str, report: pb::NodeReport, restarted: bool) {
        let (now, site, incarnation) = (self.now(), self.state.site.clone(), report.incarnation.clone());
        self.edit_node(name, |node| {
            node.report = Some(report);
            if node.power_state() == PowerState::PoweringUp || (node.power_state() == PowerState::Off && restarted) {
                enter(node, PowerState::On, false, now);
                node.last_busy = now;
                heard(node, site.node_policy.return_to_service);
                judge_fitness(node, &site, now);
            }
        });
        match self.state.node(name).filter(|node| node.is_on()) {
            Some(node) if node.short_of_config => self.fail_booting_runs(name, &node.reason.clone()),
            Some(_) => {
                for (id, share) in self.booting_shares(name) {
                    self.edit_share(id, share, |share| {
                        (share.booting, share.incarnation) = (false, incarnation.clone())
                    });
                    self.wake_those_waiting(id, share);
                    if site.execution.prolog.is_empty() {
                        self.pass_node_prolog(id, share);
                    }
                }
            }
            None => {}
        }
    }

    /// The nodes whose orders may have been withheld until this share's node was up.
    fn wake_those_waiting(&mut self, id: JobId, share: usize) {
        let Some(job) = self.state.job(id) else { return };
        let own = job.shares().iter().take(if share == 0 { usize::MAX } else { 1 });
        let nodes = own.chain(self.state.leader(job).shares().first());
        self.events.extend(nodes.map(|share| Event::Node(share.node.as_str().into())));
    }

    fn booting_shares(&self, node: &str) -> Vec<(JobId, usize)> {
        let booting = self.state.runs_on(node).filter(|(job, share)| job.shares()[*share].booting);
        booting.map(|(job, share)| (job.id(), share)).collect()
    }

    /// Nothing of these runs has begun, so they are requeued even with `--no-requeue`.
    pub(in crate::apply) fn fail_booting_runs(&mut self, node: &str, why: &str) {
        for (id, share) in self.booting_shares(node) {
            let failure =
                pb::RunDone { cause: EndCause::NodeCannotLaunch.into(), detail: why.into(), ..Default::default() };
            self.end_on_node(id, share, node, failure);
            self.free_share(id, share, node);
        }
    }

    /// Frees the booting shares of the runs that the events from `first_event` on say are ending.
    pub(in crate::apply) fn release_unbooted(&mut self, first_event: usize) {
        let mut next = first_event;
        while let Some(event) = self.events.get(next) {
            next += 1;
            let &Event::Job(id, JobEvent::Ending) = event else { continue };
            let Some(job) = self.job(id).filter(|job| job.run().is_some_and(pb::Run::is_in_prolog)) else { continue };
            let mut booting =
                job.shares().iter().enumerate().filter(|(_, share)| share.booting && !share.done).peekable();
            match job.record.ending.as_deref().filter(|_| booting.peek().is_some()) {
                // There is nothing to give a grace time to.
                Some(ending) if job.state() != JobState::Completing => {
                    self.end(id, pb::Ending { grace: 0, ..ending.clone() })
                }
                Some(_) => booting.for_each(|(position, share)| self.free_share(id, position, &share.node)),
                None => {}
            }
        }
    }

    /// Nothing would power these nodes up any more, so they count as silent until their agents are heard.
    pub(in crate::apply) fn end_power_saving(&mut self) {
        let (now, site) = (self.now(), self.state.site.clone());
        let is_concerned = |node: &&pb::NodeRecord| !node.is_on() || node.power_wish() != PowerWish::None;
        for name in self.state.nodes().filter(is_concerned).map(|node| node.name.clone()).collect::<Vec<_>>() {
            self.fail_booting_runs(&name, "power saving was switched off");
            self.edit_node(&name, |node| {
                if !node.is_on() {
                    enter(node, PowerState::On, false, now);
                    node.silent = node.report.is_some();
                    judge_fitness(node, &site, now);
                }
                wish(node, PowerWish::Up);
            });
        }
    }
}
