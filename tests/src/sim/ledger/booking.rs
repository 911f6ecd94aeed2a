//! Adds up what really runs, and compares it with what the site really has.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use muster_proto::pb::{PreemptMode, RunId, Share};

use super::parts::Part;
use super::runs::Run;
use super::{Activity, Check, Ledger, PartId, Wish};
use crate::sim::site::{CPUS, FIXED_LICENSE, GPUS, LICENSES, MEMORY, NodeLoss, VARIED_LICENSE};

#[derive(Debug, Default)]
struct Load {
    cpus: u32,
    memory: u64,
    gpus: u64,
    devices: BTreeSet<u32>,
    runs: Vec<String>,
}

#[derive(Default)]
struct Loads<'a>(BTreeMap<&'a str, Load>);

impl<'a> Loads<'a> {
    fn add(&mut self, node: &'a str, run: RunId, wish: &Wish, has_cpus: bool, devices: impl Iterator<Item = u32>) {
        let load = self.0.entry(node).or_default();
        load.cpus += if has_cpus { wish.cpus } else { 0 };
        load.memory += wish.memory;
        load.gpus += wish.gpus;
        load.devices.extend(devices);
        load.runs.push(run.to_string());
    }

    fn overbooked(&self) -> Option<String> {
        let overbooked = |load: &Load| {
            load.cpus > CPUS || load.memory > MEMORY || load.gpus > GPUS || load.devices.len() as u64 != load.gpus
        };
        self.0.iter().find(|(_, load)| overbooked(load)).map(|(node, load)| format!("{node} has {load:?}"))
    }
}

impl Ledger {
    pub(super) fn check_bookings(&mut self) {
        let failures = [
            (Check::Node, self.loads_of_processes().overbooked()),
            (Check::Node, self.loads_of_shares().overbooked()),
            (Check::Licenses, self.overbooked_license(FIXED_LICENSE)),
            (Check::Licenses, self.overbooked_license(VARIED_LICENSE)),
            (Check::Order, self.overrun_throttle()),
        ];
        for (check, cause) in failures {
            cause.into_iter().for_each(|cause| self.fail(check, cause));
        }
    }

    fn wish(&self, job: &str) -> &Wish {
        &self.jobs.by_name[job].wish
    }

    /// Without fencing, what is on a node that was declared down counts as gone.
    pub(super) fn is_booked(&self, id: &PartId) -> bool {
        self.site.node_loss == NodeLoss::Fence || !self.is_given_up(id.run, &id.node)
    }

    fn booked_runs(&self) -> impl Iterator<Item = (&RunId, &Run)> {
        self.runs.live().filter(|&(&id, run)| self.is_booked(&PartId { run: id, node: run.node().to_owned() }))
    }

    fn may_be_suspended(&self, job: &str) -> bool {
        self.site.preempt_mode(self.wish(job)) == PreemptMode::Suspend || self.jobs.by_name[job].suspend_sent
    }

    /// Each node is free once it is done with a run that has been told to stop, which its first node
    /// may hear later.
    fn may_be_ending(&self, id: RunId, run: &Run) -> bool {
        let with_partner = |(partner, id): (String, RunId)| {
            let is_over = self.runs.all.get(&id).is_some_and(|run| run.completed.is_some());
            is_over
                || self.decided.placed.get(&id).is_some_and(|(_, it)| self.has_cause_to_end(&partner, id, &it.shares))
        };
        self.has_cause_to_end(&run.job, id, &run.shares) || self.partner_in(&run.job, id).is_some_and(with_partner)
    }

    fn has_cause_to_end(&self, name: &str, id: RunId, shares: &[Share]) -> bool {
        let job = &self.jobs.by_name[name];
        job.cancel_sent
            || job.requeues_sent > 0
            || job.suspend_sent
            || self.site.preempt_mode(&job.wish) != PreemptMode::Off
            || self.books.overspent.contains(&id)
            || shares.iter().any(|share| self.is_given_up(id, &share.node))
            || self.parts.mishaps_of(id).next().is_some()
    }

    /// Memory and devices are taken from before the prolog until after the epilog, and CPUs only in between.
    fn loads_of_processes(&self) -> Loads<'_> {
        let mut loads = Loads::default();
        for (id, Part { job, activity, is_killed, devices, .. }) in &self.parts.live {
            // SIGKILL stops it as well as a suspension would, so its node sends no other signal.
            let has_cpus = *activity == Some(Activity::Running) && !(*is_killed && self.may_be_suspended(job));
            loads.add(&id.node, id.run, self.wish(job), has_cpus, devices.iter().copied());
        }
        loads
    }

    /// A script may start a step on any of its nodes, even on one that has yet to hear of the run.
    fn loads_of_shares(&self) -> Loads<'_> {
        let mut loads = Loads::default();
        for (&id, run) in self.booked_runs() {
            let (shares, has_cpus) = match self.may_be_ending(id, run) {
                true => (1, !self.may_be_suspended(&run.job)),
                false => (run.shares.len(), true),
            };
            for share in &run.shares[..shares] {
                let devices = share.gres.iter().flat_map(|gres| &gres.devices).copied();
                loads.add(&share.node, id, self.wish(&run.job), has_cpus, devices);
            }
        }
        loads
    }

    /// A run uses its licenses while it has processes on any node.
    fn overbooked_license(&self, name: &str) -> Option<String> {
        let (mut holders, mut last_placed) = (BTreeMap::new(), Duration::ZERO);
        for (id, part) in self.parts.at_work() {
            let has_released = part.activity == Some(Activity::Frozen) && self.site.suspend_releases_licenses;
            let holds = self.is_booked(id) && !has_released;
            if let Some((_, count)) = part.license.filter(|(license, _)| holds && *license == name) {
                last_placed = last_placed.max(part.placed);
                holders.insert(id.run.to_string(), count);
            }
        }
        // Lowering a count evicts nobody, so it is the last to be placed that had to fit.
        let total = if name == VARIED_LICENSE { self.histories.most_licenses_since(last_placed) } else { LICENSES };
        let used: u64 = holders.values().sum();
        (used > total).then(|| format!("runs {:?} use {used} of {total} {name} licenses", holders.keys()))
    }

    fn overrun_throttle(&self) -> Option<String> {
        let tasks = || self.booked_runs().map(|(_, run)| run);
        tasks().find_map(|run| {
            let ((_, throttle), running) =
                (self.wish(&run.job).array?, tasks().filter(|other| other.job == run.job).count());
            (running > throttle as usize).then(|| format!("{running} tasks of {} run, and {throttle} may", run.job))
        })
    }
}
