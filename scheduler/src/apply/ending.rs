//! The end of a job or a run. An `Ending` says why; each node then frees its share when it is done,
//! and the last one frees the licenses and finishes or requeues the job.

use std::sync::Arc;

use muster_proto::JobId;
use muster_proto::pb::{self, EndCause, JobState};

use crate::event::{Event, JobEvent};
use crate::job::Job;
use crate::machine::Machine;

/// After this many nodes have failed to launch a job it is held, in case the fault is its own.
const MOST_FAILED_LAUNCHES: u32 = 5;

impl Machine {
    pub(super) fn ending(&self, cause: EndCause) -> pb::Ending {
        pb::Ending { cause: cause.into(), at: self.now(), ..Default::default() }
    }

    pub(super) fn may_requeue(&self, job: &Job) -> bool {
        job.requeue.unwrap_or(self.state.site.jobs.requeue)
    }

    /// Finishes a pending job, or tells a run's nodes to stop. It replaces any earlier ending.
    pub(super) fn end(&mut self, id: JobId, ending: pb::Ending) {
        let Some(job) = self.job(id).filter(|job| !job.state().is_finished()) else { return };
        if job.run().is_none() {
            return self.finish(id, ending);
        }
        self.edit_job(id, JobEvent::Ending, |job| {
            if ending.grace == 0 {
                job.record.set_state(JobState::Completing);
            }
            job.record.ending = Some(Box::new(ending));
        });
    }

    /// Ends the run for what became of it on one node, unless it is ending already.
    pub(super) fn end_on_node(&mut self, id: JobId, share: usize, node: &str, done: pb::RunDone) {
        let Some(job) = self.job(id) else { return };
        let cause = done.cause();
        let node_failed = matches!(cause, EndCause::NodeFailure | EndCause::NodeCannotLaunch);
        if share == 0 && done.exit.is_some() {
            self.edit_run(id, JobEvent::Changed, |run| run.exit = done.exit);
        }
        match job.record.ending.as_deref() {
            // Any exit during a grace time counts as the preemption.
            Some(ending) if job.state() == JobState::Running => self.end(id, pb::Ending { grace: 0, ..ending.clone() }),
            Some(_) => {}
            None if share == 0 && !node_failed => {
                self.end(id, pb::Ending { detail: done.detail, ..self.ending(cause) })
            }
            None => {
                let never_ran = cause == EndCause::NodeCannotLaunch;
                // A run from before a restore may have completed since, and must not run twice.
                let is_restored = job.run_id().is_some_and(|run| run.epoch < self.state.cluster.epoch);
                let ending = pb::Ending {
                    requeue: !is_restored && (never_ran || self.may_requeue(&job)),
                    node: node.to_owned(),
                    detail: done.detail,
                    ..self.ending(if never_ran { cause } else { EndCause::NodeFailure })
                };
                self.end(id, ending);
            }
        }
    }

    /// Bypasses `edit_job`, which would tell all of a wide job's nodes about each of the others.
    pub(super) fn free_share(&mut self, id: JobId, share: usize, node: &str) {
        let Some(record) = self.state.jobs.get_mut(&id).map(|job| &mut Arc::make_mut(job).record) else { return };
        let Some(placement) = record.run.as_mut().and_then(|run| run.placement.as_mut()) else { return };
        if let Some(share) = placement.shares.get_mut(share) {
            share.done = true;
        }
        let last = placement.shares.iter().all(|share| share.done);
        let ending = record.ending.as_deref().filter(|_| last).cloned();
        self.state.index.remove_share(node, id);
        self.job_changed(id, JobEvent::Changed);
        self.events.push(Event::Node(node.into()));
        let (now, idle) = (self.now(), !self.state.index.shares.contains_key(node));
        self.edit_node(node, |node| {
            node.written_off.retain(|run| run.job_id() != id);
            node.unleased.retain(|run| run.job_id() != id);
            if idle {
                node.last_busy = now;
            }
        });
        match ending {
            Some(ending) if ending.requeue => self.requeue(id, ending),
            Some(ending) => self.finish(id, ending),
            None => {}
        }
    }

    fn finish(&mut self, id: JobId, ending: pb::Ending) {
        let now = self.now();
        self.edit_job(id, JobEvent::Finished, |job| {
            let record = &mut job.record;
            let exit = record.run.as_ref().and_then(|run| run.exit);
            if let Some(run) = record.run.as_deref_mut() {
                super::suspension::close(run, ending.at);
            }
            record.set_state(final_state(ending.cause(), exit));
            record.ending = Some(Box::new(ending));
            record.ended = now;
        });
        self.job(id).into_iter().for_each(|job| self.dependents.moved(&job));
    }

    /// Returns a job that holds no node to the queue.
    pub(super) fn requeue(&mut self, id: JobId, ending: pb::Ending) {
        let (now, config) = (self.now(), self.state.site.jobs);
        let first_of_name = self.state.job(id).and_then(|job| self.state.index.first_named(&job.name, job.uid));
        self.edit_job(id, JobEvent::Requeued, |job| {
            let record = &mut job.record;
            let exhausted = match ending.cause() {
                // The script never ran, so the job keeps its place and its requeues.
                EndCause::NodeCannotLaunch => record.runs.saturating_sub(record.restarts) >= MOST_FAILED_LAUNCHES,
                cause => {
                    record.restarts += 1;
                    record.submitted = now;
                    record.eligible = 0;
                    if cause == EndCause::NodeFailure {
                        record.failure_requeues += 1;
                    } else {
                        record.not_before = now + i64::from(config.requeue_delay);
                    }
                    record.failure_requeues > config.max_requeues
                }
            };
            if exhausted {
                record.set_hold(pb::Hold::RequeueLimit);
                record.failure_requeues = 0;
            }
            record.set_state(JobState::Pending);
            record.previous_ending = Some(Box::new(ending));
            (record.run, record.ending, record.dependencies, record.ended) = (None, None, None, 0);
        });
        if let Some(job) = self.job(id) {
            self.renew_singletons(&job, first_of_name);
            self.dependents.moved(&job);
        }
    }
}

fn final_state(cause: EndCause, exit: Option<pb::Exit>) -> JobState {
    match cause {
        EndCause::Exited if exit == Some(pb::Exit::default()) => JobState::Completed,
        EndCause::Exited | EndCause::LaunchFailed | EndCause::PrologFailed | EndCause::UnknownUser => JobState::Failed,
        EndCause::OutOfMemory => JobState::OutOfMemory,
        EndCause::TimeLimit => JobState::Timeout,
        EndCause::NodeFailure | EndCause::NodeCannotLaunch => JobState::NodeFail,
        EndCause::Preempted => JobState::Preempted,
        EndCause::Deadline => JobState::Deadline,
        EndCause::Cancelled | EndCause::Requeued | EndCause::Dependency | EndCause::PartitionRemoved => {
            JobState::Cancelled
        }
    }
}
