//! Suspending and resuming. A suspended run gives up its CPUs at once and keeps its memory and GRES.
//! Where the site lets it give up its licenses, that waits until its processes have stopped.

use std::sync::Arc;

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
        placement.shares.iter().filter(|share| !share.done).all(has_cpus)
            && (!suspension.licenses_released || self.has_licenses(&placement.licenses))
            && self.resumes_outside_reservations(job)
    }
}

impl Machine {
    /// `by` is the preemptor; without one, it lasts until an administrator lifts it.
    pub(super) fn suspend(&mut self, id: JobId, by: Option<JobId>) {
        let (since, state) = (self.now(), &self.state);
        let untold = |job: &Arc<Job>| (0..job.shares().len()).map(|share| state.is_withheld(job, share)).collect();
        let untold: Vec<bool> = state.job(id).map(untold).unwrap_or_default();
        self.edit_job(id, JobEvent::Suspended, |job| {
            job.record.set_state(JobState::Suspended);
            let sequence = job.record.revision.max(1);
            let Some(run) = job.record.run.as_deref_mut() else { return };
            let by_job = by.unwrap_or_default().0;
            let suspension =
                run.suspension.get_or_insert(pb::Suspension { since, by_job, sequence, ..Default::default() });
            suspension.until_lifted |= by.is_none();
            // A node that has yet to hear of the run has nothing to stop, and cannot say so.
            let shares = run.placement.iter_mut().flat_map(|it| &mut it.shares).zip(untold);
            shares.filter(|(_, is_untold)| *is_untold).for_each(|(share, _)| share.suspended = suspension.sequence);
        });
        self.settle_suspension(id);
    }

    pub(super) fn confirm_suspension(&mut self, id: JobId, share: usize, sequence: u32) {
        let is_awaited = |job: &Arc<Job>| {
            job.suspension().is_some_and(|suspension| suspension.sequence == sequence)
                && job.shares().get(share).is_some_and(|share| share.suspended != sequence)
        };
        if self.state.job(id).is_some_and(is_awaited) {
            self.edit_share(id, share, |share| share.suspended = sequence);
            self.settle_suspension(id);
        }
    }

    /// Confirms the suspension in force once no node has a process that could run.
    pub(super) fn settle_suspension(&mut self, id: JobId) {
        let Some(job) = self.job(id) else { return };
        let Some(&suspension) = job.suspension().filter(|suspension| !suspension.confirmed) else { return };
        if !job.shares().iter().all(|share| share.done || share.suspended == suspension.sequence) {
            return;
        }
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
