//! Prologs and `EpilogSlurmctld`. A run waits until every prolog has passed, and its job is completing
//! until the epilog has been run. So what the leader owes follows from the runs, and a new leader goes on
//! with it.

use muster_proto::JobId;
use muster_proto::pb::{self, EndCause, MailKind};

use super::text::clip;
use crate::event::JobEvent;
use crate::job::Job;
use crate::machine::Machine;
use crate::state::State;

impl State {
    /// The runs that wait for `PrologSlurmctld`.
    pub fn owed_prologs(&self) -> impl Iterator<Item = pb::RunId> {
        self.jobs_in(Some(&self.index.owed_prologs)).filter_map(|job| job.run_id())
    }

    pub fn owed_epilogs(&self) -> impl Iterator<Item = pb::RunId> {
        self.jobs_in(Some(&self.index.owed_epilogs)).filter_map(|job| job.run_id())
    }
}

impl Job {
    pub fn is_owed_prolog(&self) -> bool {
        self.run().is_some_and(|run| run.in_controller_prolog) && !self.is_ending()
    }

    pub fn is_owed_epilog(&self) -> bool {
        self.run().is_some_and(|run| run.in_controller_epilog)
    }
}

impl Machine {
    pub(super) fn take_program_results(&mut self, results: pb::ProgramResults) {
        for pb::PrologResult { run, failure } in results.prologs {
            let job = run.and_then(|run| self.state.job_of_run(run));
            let Some(job) = job.filter(|job| job.is_owed_prolog()).cloned() else { continue };
            if let Some(failure) = failure {
                self.fail_run(&job, pb::Ending { detail: clip(&failure), ..self.ending(EndCause::PrologFailed) });
            } else {
                self.edit_run_quietly(job.id(), |run| run.in_controller_prolog = false);
                self.begin_if_ready(job.id());
            }
        }
        for run in results.epilogs {
            if self.state.job_of_run(run).is_some_and(|job| job.is_owed_epilog()) {
                self.edit_run_quietly(run.job_id(), |run| run.in_controller_epilog = false);
                self.conclude(run.job_id());
            }
        }
        results.mails.into_iter().for_each(|number| self.forget_mail(number));
    }

    /// A run that is ending waits for good, which is how it is known never to have begun.
    pub(super) fn pass_node_prolog(&mut self, id: JobId, share: usize) {
        let Some(job) = self.state.job(id).filter(|job| !job.is_ending()) else { return };
        if job.shares().get(share).is_some_and(|share| share.in_prolog) {
            self.edit_share(id, share, |share| share.in_prolog = false);
            self.edit_run_quietly(id, |run| run.nodes_in_prolog = run.nodes_in_prolog.saturating_sub(1));
            self.begin_if_ready(id);
        }
    }

    /// Lets the nodes go ahead, and starts the run's clock again, as they do theirs.
    pub(super) fn begin_if_ready(&mut self, id: JobId) {
        let Some(job) = self.job(id) else { return };
        if self.state.components(&job).all(|each| each.run().is_some_and(|run| !run.is_in_prolog())) {
            self.component_ids(&job).into_iter().for_each(|id| self.begin(id));
        }
    }

    fn begin(&mut self, id: JobId) {
        let Some(job) = self.job(id) else { return };
        let (now, mut limit) = (self.now(), job.placement().map_or(0, |placement| placement.time_limit));
        self.state.keep_to_ends(&job, &mut limit, now);
        self.edit_run(id, JobEvent::Changed, |run| {
            (run.started, run.time_suspended, run.awaits_components) = (now, 0, false);
            run.suspension.iter_mut().for_each(|suspension| suspension.since = now);
            run.placement.iter_mut().for_each(|placement| placement.time_limit = limit);
        });
        self.mail(id, MailKind::Begin);
    }

    /// Call it once every node is done with the run.
    pub(super) fn leave_nodes(&mut self, id: JobId) {
        if self.state.site.execution.controller_epilog.is_empty() {
            self.conclude(id);
        } else {
            self.edit_run(id, JobEvent::Changed, |run| run.in_controller_epilog = true);
        }
    }
}
