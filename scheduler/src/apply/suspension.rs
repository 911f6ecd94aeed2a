//! Suspending and resuming. A suspended run gives up its CPUs at once and keeps its memory and GRES.
//! Where the site lets it give up its licenses, that waits until its processes have stopped.

use muster_proto::pb::{self, JobState};
use muster_proto::{JobId, Timestamp};

use crate::event::JobEvent;
use crate::job::Job;
use crate::machine::Machine;
use crate::state::State;

/// Adds the suspension in force, if any, to the time that does not count.
pub(super) fn close(run: &mut pb::Run, now: Timestamp) {
    if let Some(suspension) = run.suspension.take() {
        let seconds = u32::try_from(now - suspension.since).unwrap_or(0);
        run.time_suspended = run.time_suspended.saturating_add(seconds);
    }
}

impl State {
    fn has_room_to_resume(&self, job: &Job) -> bool {
        let Some((placement, suspension)) = job.placement().zip(job.suspension()) else { return false };
        let has_cpus = |share: &pb::Share| {
            let Some(node) = self.site.node_named(&share.node) else { return false };
            // A node that has since been configured smaller takes the run back once it is idle.
            share.cpus.min(node.cpus) <= self.occupancy(node).free_cpus(node, placement.cpu_ways.max(1))
        };
        placement.shares.iter().all(has_cpus)
            && (!suspension.licenses_released || self.has_licenses(&placement.licenses))
    }
}

impl Machine {
    /// `by` is the preemptor; without one, it lasts until an administrator lifts it.
    pub(super) fn suspend(&mut self, id: JobId, by: Option<JobId>) {
        let since = self.now();
        self.edit_job(id, JobEvent::Suspended, |job| {
            job.record.set_state(JobState::Suspended);
            let sequence = job.record.revision.max(1);
            let Some(run) = job.record.run.as_deref_mut() else { return };
            let by_job = by.unwrap_or_default().0;
            let suspension =
                run.suspension.get_or_insert(pb::Suspension { since, by_job, sequence, ..Default::default() });
            suspension.until_lifted |= by.is_none();
        });
    }

    pub(super) fn confirm_suspension(&mut self, job: &Job, sequence: u32) {
        let Some(&suspension) = job.suspension().filter(|s| s.sequence == sequence && !s.confirmed) else { return };
        // The licenses of a run that is ending pass on once it has gone.
        let licenses_released = self.state.site.preemption.suspend_releases_licenses && !job.is_ending();
        let confirmed = pb::Suspension { confirmed: true, licenses_released, ..suspension };
        self.edit_run(job.id(), JobEvent::Changed, |run| run.suspension = Some(confirmed));
    }

    /// Resumes the job if nothing holds it back and what it gave up is free.
    pub(super) fn resume(&mut self, id: JobId) {
        let Some(job) = self.job(id).filter(|job| job.state() == JobState::Suspended) else { return };
        if job.suspension().is_some_and(|s| s.until_lifted) || !self.state.has_room_to_resume(&job) {
            return;
        }
        let now = self.now();
        self.edit_job(id, JobEvent::Resumed, |job| {
            job.record.set_state(JobState::Running);
            job.record.run.iter_mut().for_each(|run| close(run, now));
        });
    }
}
