//! What the passing of time does: begin times, delays, deadlines, grace times, claims, warnings by mail,
//! reboots that take too long, the ends of reservations, decay, and purges.

use muster_proto::JobId;
use muster_proto::pb::{self, EndCause, JobState};

use crate::event::JobEvent;
use crate::keys;
use crate::machine::Machine;

/// Bounds one log entry's work. `State::next_tick` stays due until the rest is done.
const JOBS_PER_TICK: usize = 2_000;

impl Machine {
    pub(super) fn tick(&mut self) {
        let (now, index) = (self.now(), &self.state.index);
        let until = |jobs: &imbl::OrdSet<(i64, JobId)>, time| -> Vec<JobId> {
            jobs.range(..=(time, JobId::MAX)).take(JOBS_PER_TICK).map(|&(_, id)| id).collect()
        };
        let due = until(&index.timers, now);
        let expired = match self.state.site.jobs.min_job_age {
            0 => Vec::new(),
            age => until(&index.finished, now - i64::from(age)),
        };
        due.into_iter().for_each(|id| self.wake(id));
        let expired =
            expired.into_iter().filter_map(|id| self.state.job(id)).flat_map(|job| job.record.component_ids());
        // The leader goes last, since history notes whether a component could be requeued.
        expired.collect::<Vec<_>>().into_iter().rev().for_each(|id| self.purge(JobId(id)));
        self.time_reboots_out();
        self.pass_reservations();
        self.decay_usage();
    }

    fn wake(&mut self, id: JobId) {
        let (now, Some(job)) = (self.now(), self.job(id)) else { return };
        if job.is_ending() {
            // Its grace time is over.
            self.edit_job(id, JobEvent::Ending, |job| job.record.set_state(JobState::Completing));
        } else if let Some(run) = job.run() {
            if let Some((_, percent, kind)) = job.mail.next_warning(run) {
                self.edit_run_quietly(id, |run| run.percent_mailed = percent);
                self.mail(id, kind);
            }
        } else if job.last_start().is_some_and(|last| last < now) {
            self.end(id, self.ending(EndCause::Deadline));
        } else {
            self.edit_job(id, JobEvent::Changed, |job| drop(job.record.claim.take_if(|claim| claim.expires <= now)));
            self.settle_dependencies(id);
        }
    }

    /// Moves a finished job from the queue to history.
    fn purge(&mut self, id: JobId) {
        let Some(job) = self.state.jobs.remove(&id) else { return };
        self.state.index.remove(&job);
        self.blobs.release(&job.spec(), &mut self.writes);
        self.keep_job(&job);
        self.job_changed(id, JobEvent::Purged);
        if job.array_id() != Some(id) {
            self.dependents.forget(id);
        }
        let Some(&array) = job.array_id().and_then(|id| self.state.arrays.get(&id)) else { return };
        if !self.state.index.arrays.contains_key(&JobId(array.id)) {
            self.state.arrays.remove(&JobId(array.id));
            self.writes.insert(keys::numbered(keys::ARRAYS, array.id), None);
            self.dependents.forget(JobId(array.id));
        } else if job.state() != JobState::Completed && !array.purged_failure {
            self.put_array(pb::ArrayRecord { purged_failure: true, ..array });
        }
    }
}
