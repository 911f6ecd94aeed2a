//! Giving up a node's runs. While a node may hold a lease, a run with a share there is only
//! *written off*: it is ending, but keeps its share and its licenses until the node says that it has
//! gone, the node reboots, or the leader has waited its lease out.

use muster_proto::JobId;
use muster_proto::pb::{self, Cause, EndCause};

use crate::machine::Machine;
use crate::site::Site;
use crate::state::State;

impl State {
    /// Those that its agent may know of.
    fn run_ids_on(&self, node: &str) -> impl Iterator<Item = pb::RunId> + use<'_> {
        self.runs_on(node).filter(|(job, share)| !job.shares()[*share].booting).filter_map(|(job, _)| job.run_id())
    }

    /// Nobody would wait for the leases of a node that has left the configuration.
    pub(in crate::apply) fn check_leases(&self, next: &Site) -> Result<(), pb::Refusal> {
        if self.longest_lease().max(next.lease()) == 0 {
            return Ok(());
        }
        let mut removed = self.nodes().map(|node| &node.name).filter(|name| next.node_index(name).is_none());
        match removed.find_map(|name| Some((name, self.run_ids_on(name).next()?.job))) {
            None => Ok(()),
            Some((name, job)) => Err(Cause::InvalidConfig.because(format!(
                "it removes {name}, where job {job} may still run; under NodeLossPolicy=fence, set the node DOWN \
                 and wait until its jobs have left it"
            ))),
        }
    }
}

impl Machine {
    /// Call it once a configuration has replaced `old`.
    pub(in crate::apply) fn change_leases(&mut self, old: &Site) {
        let before = old.lease();
        if before == self.state.site.lease() {
            return;
        }
        let cluster = &mut self.state.cluster;
        cluster.earlier_lease = cluster.earlier_lease.max(before);
        cluster.lease_changes = cluster.lease_changes.wrapping_add(1);
        if before == 0 {
            // A node that is cut off now would never hear that its runs need a lease.
            for name in self.state.nodes.clone().keys() {
                let running = self.state.run_ids_on(name).collect();
                self.edit_node(name, |node| node.unleased = running);
            }
        }
    }

    /// Ends every run on a node that may still be running them.
    pub(in crate::apply) fn lose_runs(&mut self, node: &str, why: &str) {
        self.give_up_runs(node, why, self.state.longest_lease() > 0);
    }

    pub(super) fn give_up_runs(&mut self, node: &str, why: &str, wait_for_leases: bool) {
        self.fail_booting_runs(node, why);
        let runs: Vec<(JobId, usize)> = self.state.runs_on(node).map(|(job, share)| (job.id(), share)).collect();
        for (id, share) in runs {
            let lost = pb::RunDone { cause: EndCause::NodeFailure.into(), detail: why.into(), ..Default::default() };
            self.end_on_node(id, share, node, lost);
            if !wait_for_leases {
                self.free_share(id, share, node);
            }
        }
        let left = self.state.run_ids_on(node).collect();
        self.edit_node(node, |node| node.written_off = left);
    }

    pub(super) fn end_leases(&mut self, verdict: &pb::Liveness) {
        for (position, run) in verdict.expired.iter().enumerate() {
            let first = || Some(&self.state.job_of_run(*run)?.shares().first()?.node);
            let node = verdict.expired_on.get(position).or_else(first).and_then(|name| self.state.node(name));
            let Some(name) = node.filter(|node| node.written_off.contains(run)).map(|node| node.name.clone()) else {
                continue;
            };
            if let Some(share) = self.state.share_on(&name, run.job_id()) {
                self.free_share(run.job_id(), share, &name);
            }
        }
        if verdict.earlier_leases_over == Some(self.state.cluster.lease_changes) {
            self.state.cluster.earlier_lease = 0;
        }
    }
}
