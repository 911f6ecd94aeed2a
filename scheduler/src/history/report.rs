//! Adds up what was used in a period, what there was to use, and how much of that was out of service.

use std::collections::BTreeMap;
use std::io;

use muster_proto::tres::{self, Tres};
use muster_proto::{MILLION, Timestamp, pb};
use prost::Message;

use super::{Course, Filter, Outages, Records, Search, Window};
use crate::accounts::billing::bill;
use crate::actor::Actor;
use crate::keys;
use crate::site::Site;
use crate::state::State;

pub struct Reporter {
    actor: Actor,
    /// It ends no later than `now`.
    window: Window,
    now: Timestamp,
    runs: Search,
    outages: Outages,
    /// By user and account.
    lines: BTreeMap<(String, String), pb::UsageLine>,
    down: Tres,
    withheld: Tres,
}

fn add(sum: &mut Tres, amounts: &Tres, seconds: u64) {
    amounts.iter().for_each(|(name, amount)| tres::add(sum, name, amount.saturating_mul(seconds)));
}

impl Reporter {
    pub fn new(state: &State, actor: Actor, period: pb::Period, now: Timestamp) -> Result<Self, pb::Refusal> {
        let window = Window::from(period);
        let window = Window { until: window.until.min(now), ..window };
        let ran = pb::HistoryFilter {
            period: Some(pb::Period { from: window.from, until: window.until }),
            states: vec![pb::JobState::Running.into()],
            every_run: true,
            ..Default::default()
        };
        let (runs, outages) = (Search::new(state.clone(), Filter::new(ran, now)?), Outages::new(state, period));
        Ok(Self { actor, window, now, runs, outages, lines: BTreeMap::new(), down: Tres::new(), withheld: Tres::new() })
    }

    /// Does a bounded part of the work, and gives the report after the last.
    pub fn advance(&mut self, records: &dyn Records) -> io::Result<Option<pb::Report>> {
        if let Some(runs) = self.runs.next_piece(records)? {
            runs.into_iter().for_each(|run| self.count(run));
        } else if let Some(outages) = self.outages.next_piece(records)? {
            for pb::NodeEvent { start, end, tres, .. } in outages {
                add(&mut self.down, &tres, self.window.overlap(start, if end == 0 { self.now } else { end }));
            }
        } else {
            let (lines, down) = (std::mem::take(&mut self.lines), std::mem::take(&mut self.down));
            return Ok(Some(pb::Report {
                lines: lines.into_values().collect(),
                capacity: self.capacity(records)?,
                down,
                withheld: std::mem::take(&mut self.withheld),
            }));
        }
        Ok(None)
    }

    fn count(&mut self, view: pb::RunView) {
        let Some(pb::JobView { record: Some(record), spec: Some(spec), .. }) = view.job else { return };
        let Some(run) = &record.run else { return };
        let (owner, state) = (spec.owner.unwrap_or_default(), self.runs.state());
        let account = spec.request.and_then(|request| request.account).unwrap_or_default();
        // Without an association, the account is only the owner's word.
        let overseen = if spec.association == 0 { "" } else { &account };
        let (private, seconds) =
            (state.site.private_data(), Course::of(&record, view.requeued).ran_within(self.window, self.now));
        if (private.usage || private.users || private.accounts) && !self.actor.is_privy_to(state, owner.uid, overseen) {
            return add(&mut self.withheld, &run.tres(), seconds);
        }
        let user = if owner.name.is_empty() { owner.uid.to_string() } else { owner.name };
        let line = self.lines.entry((user, account)).or_insert_with_key(|(user, account)| pb::UsageLine {
            user: user.clone(),
            account: account.clone(),
            ..Default::default()
        });
        line.runs += 1;
        add(&mut line.tres, &run.tres(), seconds);
    }

    /// Each configuration counts for as long as it was in force.
    fn capacity(&self, records: &dyn Records) -> io::Result<Tres> {
        let (mut sum, mut in_force) = (Tres::new(), None::<pb::ConfigVersion>);
        let mut count = |config: pb::ConfigVersion, until| {
            let seconds = self.window.overlap(config.committed, until);
            if seconds > 0 {
                add(&mut sum, &Site::new(0, config).tres(), seconds);
            }
        };
        for pair in records.scan(keys::CONFIGS) {
            let next = pb::ConfigVersion::decode(pair?.1)?;
            let until = next.committed;
            in_force.replace(next).into_iter().for_each(|config| count(config, until));
        }
        in_force.into_iter().for_each(|config| count(config, self.now));
        Ok(sum)
    }
}

impl Site {
    /// It is billed as in the dearest of its partitions. One that is only planned for has nothing.
    pub(crate) fn node_tres(&self, name: &str) -> Tres {
        let in_use = |&index: &_| self.node(index).initial_state() != pb::InitialNodeState::Future;
        let Some(index) = self.node_index(name).filter(in_use) else { return Tres::new() };
        let mut amounts = self.node(index).tres();
        let partitions = self.partitions_of(index).iter().map(|&partition| self.partition(partition));
        let billing = partitions.map(|partition| bill(self, partition, &amounts)).max();
        tres::add(&mut amounts, tres::BILLING, billing.unwrap_or(0) / MILLION);
        amounts
    }

    fn tres(&self) -> Tres {
        let mut sum = Tres::new();
        self.nodes().for_each(|(_, node)| add(&mut sum, &self.node_tres(&node.name), 1));
        tres::add_licenses(&mut sum, &self.config().licenses);
        sum
    }
}
