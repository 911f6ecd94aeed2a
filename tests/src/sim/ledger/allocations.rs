//! An allocation that srun or salloc made has one run, and does not outlast its holder.

use std::collections::BTreeMap;
use std::time::Duration;

use muster_proto::pb::{EndCause, JobKind, RunId};

use super::{Check, Ledger, PartId};
use crate::sim::standin::clock::now;

/// Since when each run has had no holder, until the cluster has freed it.
pub type Abandoned = BTreeMap<RunId, Duration>;

impl Ledger {
    pub fn holder_died(&mut self, job: &str, when: &str) {
        self.note_count(&format!("holders that died {when}"), job);
        self.job(job).has_lost_holder = true;
    }

    pub fn has_lost_holder(&self, run: RunId) -> bool {
        self.runs.all.get(&run).is_some_and(|run| self.jobs.by_name[&run.job].has_lost_holder)
    }

    pub fn abandoned(&mut self, id: &PartId) {
        self.befell(id, EndCause::Cancelled);
        self.abandoned.insert(id.run, now());
    }

    pub(super) fn check_only_run(&mut self, job: &str, run: RunId) {
        if run.number > 1 && self.job(job).wish.kind != JobKind::Batch {
            self.fail(Check::Allocation, format!("{job} has no script, and gets a second run, {run}"));
        }
    }

    pub(super) fn check_releases(&mut self) {
        self.abandoned.retain(|run, _| self.decided.is_open(*run));
        if let Some((run, _)) = self.abandoned.iter().find(|(_, since)| self.is_overdue(**since)) {
            self.fail(Check::Allocation, format!("run {run} keeps its nodes, though it has long had no holder"));
        }
    }
}
