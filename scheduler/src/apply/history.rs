//! What `apply` adds to history, and deletes from it once the leader says so.

use std::sync::Arc;

use muster_proto::JobId;
use muster_proto::pb::{self, DownCause};

use super::ending::conclude_record;
use crate::job::Job;
use crate::machine::{Machine, put};
use crate::{history, keys};

impl Machine {
    /// For a job that leaves the queue.
    pub(super) fn keep_job(&mut self, job: &Job) {
        self.keep(&self.state.for_history(job, job.record.clone()), job.uid, false);
    }

    /// Call it before the requeue.
    pub(super) fn keep_requeued_run(&mut self, id: JobId, ending: &pb::Ending) {
        let Some(job) = self.job(id) else { return };
        let (mut record, has_finished) = (job.record.clone(), job.state().is_finished());
        if !has_finished {
            conclude_record(&mut record, ending.clone(), self.now());
        }
        let stored = self.state.for_history(&job, record);
        self.keep(&stored, job.uid, true);
        if !has_finished && self.logs_completions() {
            self.add_completion(&stored);
        }
    }

    fn keep(&mut self, stored: &pb::StoredJob, uid: u32, requeued: bool) {
        self.writes.extend(history::writes(stored, uid, requeued).into_iter().map(|(key, value)| (key, Some(value))));
    }

    /// For a job that has just finished.
    pub(super) fn owe_completion(&mut self, id: JobId) {
        if let Some(job) = self.job(id).filter(|_| self.logs_completions()) {
            self.add_completion(&self.state.for_history(&job, job.record.clone()));
        }
    }

    fn logs_completions(&self) -> bool {
        !self.state.site.accounting.completion_log.is_empty()
    }

    fn add_completion(&mut self, stored: &pb::StoredJob) {
        self.state.cluster.completions += 1;
        put(&mut self.writes, keys::completion(self.state.cluster.completions), stored);
    }

    /// Follows each change to a node. An outage ends, and the next begins, when the state or the reason changes.
    pub(crate) fn follow_outage(&mut self, node: &pb::NodeRecord) {
        let down = node.down() != DownCause::NotDown;
        let lasting = self.state.outages.get(node.name.as_str());
        if lasting.is_some_and(|event| (event.down, event.drain, &event.reason) == (down, node.drain, &node.reason)) {
            return;
        }
        self.end_outage(&node.name);
        if down || node.drain {
            let event = pb::NodeEvent {
                node: node.name.clone(),
                start: self.now(),
                end: 0,
                down,
                drain: node.drain,
                reason: node.reason.clone(),
                reason_user: node.reason_user.clone(),
                tres: self.state.site.node_tres(&node.name),
            };
            put(&mut self.writes, keys::named(keys::LASTING_OUTAGES, &node.name), &event);
            self.state.outages.insert(node.name.as_str().into(), Arc::new(event));
        }
    }

    pub(super) fn end_outage(&mut self, node: &str) {
        if !self.state.outages.contains_key(node) {
            return;
        }
        let event = self.state.outages.remove(node).map(Arc::unwrap_or_clone).unwrap_or_default();
        let event = pb::NodeEvent { end: self.now(), ..event };
        // Outages share the audit trail's numbers, which tell those of one second apart.
        self.state.cluster.transactions += 1;
        self.writes.insert(keys::named(keys::LASTING_OUTAGES, node), None);
        put(&mut self.writes, keys::outage(event.end, self.state.cluster.transactions), &event);
    }

    /// A repeat changes nothing.
    pub(super) fn take_history_progress(&mut self, progress: pb::HistoryProgress) {
        let expired = progress.expired.into_iter().filter(|key| keys::may_expire(key)).map(Vec::from);
        let done = progress.completions.into_iter().map(keys::completion).chain(expired);
        self.writes.extend(done.map(|key| (key, None)));
    }
}
