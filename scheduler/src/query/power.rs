//! Which nodes the leader is to power down or up.

use std::collections::BTreeSet;

use muster_proto::pb::{self, DownCause, PowerState, PowerWish, SparedState};
use muster_proto::{Seconds, Timestamp};

use crate::site::{NodeIndex, Site};
use crate::state::State;

const RATE_PERIOD: i64 = 60;

/// When each of the last minute's nodes was ordered down, and up. Each leader begins afresh.
#[derive(Clone, Default)]
pub struct PowerPace {
    downs: Vec<Timestamp>,
    ups: Vec<Timestamp>,
}

impl PowerPace {
    /// What is due and within the rates. No node fails for time that passed before `listening_since`, when it may
    /// have had no leader to register with.
    pub fn orders(&mut self, state: &State, now: Timestamp, listening_since: Timestamp) -> pb::PowerOrders {
        let Some(config) = &state.site.config().power else { return pb::PowerOrders::default() };
        let mut orders = state.due_power_orders(config, now, listening_since);
        keep_to_rate(&mut orders.power_down, config.suspend_rate, &mut self.downs, now);
        keep_to_rate(&mut orders.power_up, config.resume_rate, &mut self.ups, now);
        orders
    }
}

fn keep_to_rate(nodes: &mut Vec<String>, rate: u32, recent: &mut Vec<Timestamp>, now: Timestamp) {
    recent.retain(|at| (0..RATE_PERIOD).contains(&(now - at)));
    if rate != 0 {
        nodes.truncate((rate as usize).saturating_sub(recent.len()));
    }
    recent.extend(std::iter::repeat_n(now, nodes.len()));
}

impl Site {
    fn highest_of_partitions(
        &self,
        node: NodeIndex,
        setting: fn(&pb::PartitionConfig) -> Option<Seconds>,
    ) -> Option<Seconds> {
        self.partitions_of(node).iter().filter_map(|&partition| setting(self.partition(partition))).max()
    }

    /// Its SuspendTimeout and its ResumeTimeout.
    pub fn power_timeouts(&self, node: NodeIndex) -> (Seconds, Seconds) {
        let suspend = self.config().power.as_ref().map_or(0, |power| power.suspend_timeout);
        (
            self.highest_of_partitions(node, |partition| partition.suspend_timeout).unwrap_or(suspend),
            self.highest_of_partitions(node, |partition| partition.resume_timeout)
                .unwrap_or(self.execution.reboot_timeout),
        )
    }
}

impl State {
    fn due_power_orders(
        &self,
        config: &pb::PowerConfig,
        now: Timestamp,
        listening_since: Timestamp,
    ) -> pb::PowerOrders {
        let mut orders = pb::PowerOrders::default();
        let mut idle = Vec::new();
        for (index, node) in self.site.nodes() {
            let Some(record) = self.node(&node.name) else { continue };
            let (power, name) = (record.power.unwrap_or_default(), || node.name.clone());
            let has_passed = |since: Timestamp, seconds: Seconds| now > since + i64::from(seconds);
            match power.state() {
                _ if node.initial_state() == pb::InitialNodeState::Future => {}
                PowerState::On if !self.can_power_down(record) => {}
                PowerState::On if power.wish() != PowerWish::None => orders.power_down.push(name()),
                PowerState::On => {
                    let of_partitions = || self.site.highest_of_partitions(index, |partition| partition.suspend_time);
                    let patience = node.suspend_time.or_else(of_partitions).unwrap_or(config.suspend_time);
                    let since = if record.last_busy == 0 { self.site.version().committed } else { record.last_busy };
                    if has_passed(since, patience) && !self.is_spared(config, index, record, now) {
                        idle.push(node.name.as_str());
                    }
                }
                PowerState::PoweringUp
                    if has_passed(power.since.max(listening_since), self.site.power_timeouts(index).1) =>
                {
                    orders.failed.push(name());
                }
                _ if power.program_owed => {}
                PowerState::PoweringDown if has_passed(power.since, self.site.power_timeouts(index).0) => {
                    orders.off.push(name())
                }
                PowerState::Off if power.wish() == PowerWish::Up || self.runs_on(&node.name).next().is_some() => {
                    orders.power_up.push(name());
                }
                _ => {}
            }
        }
        if !idle.is_empty() {
            config.spared_nodes.iter().for_each(|spared| self.keep_on(spared, &mut idle));
        }
        orders.power_down.extend(idle.into_iter().map(str::to_owned));
        orders
    }

    pub(crate) fn can_power_down(&self, node: &pb::NodeRecord) -> bool {
        node.is_on() && node.reboot.is_none() && self.runs_on(&node.name).next().is_none()
    }

    fn is_spared(&self, config: &pb::PowerConfig, index: NodeIndex, node: &pb::NodeRecord, now: Timestamp) -> bool {
        let reservations =
            || self.reservations.on_node(&node.name).map(|(each, _)| each).filter(|each| each.is_on(now));
        let is_in = |state| match state {
            SparedState::Down => node.down() != DownCause::NotDown,
            SparedState::Drain => node.drain,
            SparedState::Cloud => self.site.node(index).initial_state() == pb::InitialNodeState::Cloud,
            SparedState::DynamicNorm => self.site.node(index).dynamic,
            SparedState::Maintenance => reservations().any(|each| each.has(pb::ReservationFlag::Maint)),
            SparedState::NotResponding => node.silent || node.report.is_none(),
            SparedState::Reserved => reservations().next().is_some(),
        };
        let mut partitions =
            self.site.partitions_of(index).iter().map(|&partition| &self.site.partition(partition).name);
        config.spared_states().any(is_in) || partitions.any(|name| config.spared_partitions.contains(name))
    }

    /// Takes out of `idle` those that must stay on.
    fn keep_on(&self, spared: &pb::SparedNodes, idle: &mut Vec<&str>) {
        let mut members: BTreeSet<&str> = spared.nodes.iter().map(String::as_str).collect();
        let mut surplus = spared.count.map_or(0, |count| {
            members.retain(|name| self.is_available(name) && self.node(name).is_some_and(pb::NodeRecord::is_on));
            members.len().saturating_sub(count as usize)
        });
        idle.retain(|name| !members.contains(name) || surplus.checked_sub(1).map(|left| surplus = left).is_some());
    }
}
