//! A waiting job without an association gets the one that it would get now, as soon as there is one.

use itertools::Itertools;
use muster_proto::JobId;
use muster_proto::pb::JobState;

use crate::event::JobEvent;
use crate::job::Job;
use crate::machine::Machine;

impl Machine {
    /// A finished job's association may have been deleted before the job was requeued.
    pub(super) fn adopt_if_stray(&mut self, id: JobId) {
        let Some(job) = self.job(id).filter(|job| self.is_stray(job)) else { return };
        let mut spec = job.spec();
        spec.association = 0;
        self.state.adopt(&mut spec);
        if spec.association != job.patron.association {
            let shape = self.shapes.of(&spec, &self.state.site).ok();
            self.edit_job(id, JobEvent::Changed, |job| {
                *job = Job::new(std::mem::take(&mut job.record), &spec, shape);
                job.record.claim = None;
            });
            self.review_guest(id);
        }
    }

    pub(super) fn adopt_strays(&mut self) {
        let strays = self.state.jobs.values().filter(|job| self.is_stray(job)).map(|job| job.id()).collect_vec();
        strays.into_iter().for_each(|id| self.adopt_if_stray(id));
    }

    fn is_stray(&self, job: &Job) -> bool {
        job.state() == JobState::Pending && self.state.directory.association(job.patron.association).is_none()
    }
}
