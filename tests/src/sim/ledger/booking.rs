//! Adds up what really runs, and compares it with what the site really has.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use muster_proto::pb::RunId;

use super::runs::{Activity, Run};
use super::{Check, Ledger, Wish};
use crate::sim::site::{CPUS, FIXED_LICENSE, GPUS, LICENSES, MEMORY, NodeLoss, Partition, VARIED_LICENSE};

#[derive(Debug, Default)]
struct Load {
    cpus: u32,
    memory: u64,
    gpus: u64,
    devices: BTreeSet<u32>,
    runs: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Counting {
    /// Every script, on the node where it runs.
    Scripts,
    /// The other nodes of wide jobs too, which hear of neither suspensions nor stale runs in time.
    Shares,
}

impl Ledger {
    pub(super) fn check_bookings(&mut self) {
        let failures = [
            (Check::Node, self.overbooked_node(Counting::Scripts)),
            (Check::Node, self.overbooked_node(Counting::Shares)),
            (Check::Licenses, self.overbooked_license(FIXED_LICENSE)),
            (Check::Licenses, self.overbooked_license(VARIED_LICENSE)),
            (Check::Order, self.overrun_throttle()),
        ];
        for (check, cause) in failures {
            cause.into_iter().for_each(|cause| self.fail(check, cause));
        }
    }

    fn wish(&self, run: &Run) -> &Wish {
        &self.jobs.by_name[&run.job].wish
    }

    /// Without fencing, a script on a node that was declared down counts as gone.
    pub(super) fn is_booked(&self, id: RunId, run: &Run) -> bool {
        self.site.node_loss == NodeLoss::Fence || !self.is_given_up(id, run.node())
    }

    /// Nothing runs on a job's other nodes, so they are free as soon as it is told to stop, which its
    /// first node may hear later.
    fn may_be_ending(&self, id: RunId, run: &Run) -> bool {
        let job = &self.jobs.by_name[&run.job];
        job.cancel_sent
            || job.requeues_sent > 0
            || job.suspend_sent
            || job.wish.partition.is_preemptible()
            || run.shares.iter().any(|share| self.is_given_up(id, &share.node))
    }

    fn overbooked_node(&self, counting: Counting) -> Option<String> {
        let mut nodes = BTreeMap::<&str, Load>::new();
        for (&id, run) in
            self.runs.live().filter(|(id, run)| counting == Counting::Scripts || self.is_booked(**id, run))
        {
            let wish = self.wish(run);
            let may_be_suspended = wish.partition == Partition::Suspended || self.jobs.by_name[&run.job].suspend_sent;
            let (shares, has_cpus) = match counting {
                // SIGKILL stops it as well as a suspension would, so its node sends no other signal.
                Counting::Scripts if run.is_killed && may_be_suspended => (1, false),
                Counting::Scripts => (1, run.activity == Activity::Running),
                Counting::Shares if self.may_be_ending(id, run) => (1, !may_be_suspended),
                Counting::Shares => (run.shares.len(), true),
            };
            for share in &run.shares[..shares] {
                let load = nodes.entry(&share.node).or_default();
                load.cpus += if has_cpus { wish.cpus } else { 0 };
                load.memory += wish.memory;
                load.gpus += wish.gpus;
                load.devices.extend(share.gres.iter().flat_map(|gres| &gres.devices));
                load.runs.push(id.to_string());
            }
        }
        let overbooked = |load: &Load| {
            load.cpus > CPUS || load.memory > MEMORY || load.gpus > GPUS || load.devices.len() as u64 != load.gpus
        };
        nodes.iter().find(|(_, load)| overbooked(load)).map(|(node, load)| format!("{node} has {load:?}"))
    }

    fn overbooked_license(&self, name: &str) -> Option<String> {
        let (mut used, mut holders, mut last_placed) = (0, Vec::new(), Duration::ZERO);
        for (id, run) in self.runs.live() {
            let has_released = run.activity == Activity::Frozen && self.site.suspend_releases_licenses;
            let holds = self.is_booked(*id, run) && !has_released;
            if let Some((_, count)) = run.license.filter(|(license, _)| holds && *license == name) {
                (used, last_placed) = (used + count, last_placed.max(run.placed));
                holders.push(id.to_string());
            }
        }
        // Lowering a count evicts nobody, so it is the last to be placed that had to fit.
        let total = if name == VARIED_LICENSE { self.histories.most_licenses_since(last_placed) } else { LICENSES };
        (used > total).then(|| format!("runs {holders:?} use {used} of {total} {name} licenses"))
    }

    fn overrun_throttle(&self) -> Option<String> {
        let tasks = || self.runs.live().filter(|(id, run)| self.is_booked(**id, run)).map(|(_, run)| run);
        tasks().find_map(|run| {
            let ((_, throttle), running) =
                (self.wish(run).array?, tasks().filter(|other| other.job == run.job).count());
            (running > throttle as usize).then(|| format!("{running} tasks of {} run, and {throttle} may", run.job))
        })
    }
}
