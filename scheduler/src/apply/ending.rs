//! The end of a job or a run. An `Ending` says why; each node then frees its share when it is done,
//! and after the last one, and any `EpilogSlurmctld`, the licenses are freed and the job finishes or is requeued.

use itertools::Itertools;
use muster_proto::pb::{self, EndCause, JobState, MailKind};
use muster_proto::{JobId, Timestamp};

use super::components::passed_on;
use crate::accounts::limits::Hindrance;
use crate::event::{Event, JobEvent};
use crate::job::Job;
use crate::machine::Machine;

/// After this many nodes have failed to launch a job it is held, in case the fault is its own.
const MOST_FAILED_LAUNCHES: u32 = 5;

impl Machine {
    pub(super) fn ending(&self, cause: EndCause) -> pb::Ending {
        pb::Ending { cause: cause.into(), at: self.now(), ..Default::default() }
    }

    /// Finishes a pending job, or tells a run's nodes to stop, and likewise for the components that share its fate. It
    /// replaces any earlier ending.
    pub(super) fn end(&mut self, id: JobId, ending: pb::Ending) {
        let Some(job) = self.job(id).filter(|job| !job.state().is_finished()) else { return };
        if !job.is_component() || job.ends_alone(ending.cause()) {
            return self.end_record(id, ending);
        }
        let fellows = self.state.components(&job).filter(|each| each.id() == id || !each.is_sealed());
        for each in fellows.map(|each| each.id()).collect_vec() {
            self.end_record(each, passed_on(&ending, id, each));
        }
        self.share_exit(job.record.leader());
    }

    fn end_record(&mut self, id: JobId, ending: pb::Ending) {
        let Some(job) = self.job(id).filter(|job| !job.state().is_finished()) else { return };
        if job.run().is_none() {
            let hindrance = self.state.hindrance_everywhere(&job, self.now());
            let waited_for = self.state.blocker(&job).or(hindrance.as_ref().map(Hindrance::reason)).unwrap_or_default();
            let breach = hindrance.and_then(Hindrance::into_breach).filter(|_| waited_for == pb::Reason::Limit);
            return self.finish(id, pb::Ending { waited_for: waited_for.into(), breach, ..ending });
        }
        self.edit_job(id, JobEvent::Ending, |job| {
            if ending.grace == 0 {
                job.record.set_state(JobState::Completing);
            }
            job.record.ending = Some(Box::new(ending));
        });
    }

    /// Ends the run for what became of it on one node, unless it is ending already or can do without.
    pub(super) fn end_on_node(&mut self, id: JobId, share: usize, node: &str, done: pb::RunDone) {
        let Some(job) = self.job(id).filter(|job| job.shares().get(share).is_some_and(|share| !share.lost)) else {
            return;
        };
        let cause = believed_cause(done.cause(), share);
        if share == 0 && done.exit.is_some() {
            self.edit_run(id, JobEvent::Changed, |run| run.exit = done.exit);
        }
        if cause == EndCause::NodeFailure && job.outlives_share(share) && job.state() != JobState::Completing {
            self.edit_share(id, share, |share| share.lost = true);
            self.events.extend(job.shares().first().map(|first| Event::Node(first.node.as_str().into())));
            return self.pass_node_prolog(id, share);
        }
        match job.record.ending.as_deref() {
            // Any exit during a grace time counts as the preemption.
            Some(ending) if job.state() == JobState::Running => self.end(id, pb::Ending { grace: 0, ..ending.clone() }),
            // Another node said so first, but now it is known that the script never began.
            Some(ending)
                if ending.cause() == EndCause::UnknownUser
                    && share == 0
                    && job.record.is_leader()
                    && done.exit.is_none()
                    && !never_ran(&job, ending)
                    && cause != EndCause::NodeFailure =>
            {
                self.fail_run(&job, pb::Ending { node: node.to_owned(), ..ending.clone() });
            }
            Some(_) => {}
            None if cause == EndCause::NodeFailure || is_failure_to_launch(cause) => {
                self.fail_run(&job, pb::Ending { node: node.to_owned(), detail: done.detail, ..self.ending(cause) });
            }
            None => self.end(id, pb::Ending { detail: done.detail, ..self.ending(cause) }),
        }
    }

    /// Ends a run for no fault of its job's, which gets another where that is safe.
    pub(super) fn fail_run(&mut self, job: &Job, ending: pb::Ending) {
        // A run from before a restore may have completed since, and must not run twice.
        let is_restored = job.run_id().is_some_and(|run| run.epoch < self.state.cluster.epoch);
        let leader = self.state.leader(job);
        let may_repeat = self.state.may_requeue(job) || (leader.is_batch && never_ran(leader, &ending));
        self.end(job.id(), pb::Ending { requeue: may_repeat && !is_restored, ..ending });
    }

    pub(super) fn free_share(&mut self, id: JobId, share: usize, node: &str) {
        self.edit_share(id, share, |share| share.done = true);
        self.state.index.remove_share(node, id);
        let (now, idle) = (self.now(), !self.state.index.shares.contains_key(node));
        self.edit_node(node, |node| {
            node.written_off.retain(|run| run.job_id() != id);
            node.unleased.retain(|run| run.job_id() != id);
            if idle {
                node.last_busy = now;
            }
        });
        if self.state.job(id).is_some_and(|job| job.shares().iter().all(|share| share.done)) {
            self.leave_nodes(id);
        } else {
            self.settle_suspension(id);
        }
    }

    /// Finishes or requeues a job whose run is over everywhere.
    pub(super) fn conclude(&mut self, id: JobId) {
        let Some(job) = self.job(id) else { return };
        let leader = self.state.leader(&job);
        let first = leader.id();
        let ended = match leader.record.ending.as_deref() {
            None => vec![id],
            Some(_) if !self.state.components(&job).all(|each| each.is_over()) => return,
            Some(ending) if ending.requeue => return self.requeue(first, ending.clone()),
            Some(_) => self.component_ids(&job),
        };
        self.share_exit(first);
        for id in ended {
            let ending = self.state.job(id).filter(|job| job.is_ending()).and_then(|job| job.record.ending.clone());
            ending.into_iter().for_each(|ending| self.finish(id, *ending));
        }
    }

    fn finish(&mut self, id: JobId, ending: pb::Ending) {
        let now = self.now();
        self.edit_job(id, JobEvent::Finished, |job| conclude_record(&mut job.record, ending, now));
        self.owe_completion(id);
        self.job(id).into_iter().for_each(|job| self.dependents.moved(&job));
        self.mail_end(id);
    }

    /// Returns a job that holds no node to the queue, with all the components that it leads.
    pub(super) fn requeue(&mut self, id: JobId, ending: pb::Ending) {
        let Some(leader) = self.job(id) else { return };
        for each in self.component_ids(&leader) {
            self.requeue_record(each, passed_on(&ending, id, each), never_ran(&leader, &ending));
        }
    }

    fn requeue_record(&mut self, id: JobId, ending: pb::Ending, never_ran: bool) {
        let (now, config) = (self.now(), self.state.site.jobs);
        let first_of_name = self.state.job(id).and_then(|job| self.state.index.first_named(&job.name, job.uid));
        let cause = ending.cause();
        if !never_ran {
            self.mail(id, MailKind::Requeue);
        }
        self.keep_requeued_run(id, &ending);
        self.edit_job(id, JobEvent::Requeued, |job| {
            let record = &mut job.record;
            let is_failure = cause == EndCause::NodeFailure || is_failure_to_launch(cause);
            // Where a node is to blame, the next run goes elsewhere and need not wait.
            if !is_failure || ending.node.is_empty() {
                record.not_before = now + i64::from(config.requeue_delay);
            }
            let exhausted = if never_ran {
                // The job keeps its place and its requeues.
                record.runs.saturating_sub(record.restarts) >= MOST_FAILED_LAUNCHES
            } else {
                record.restarts += 1;
                record.submitted = now;
                record.eligible = 0;
                record.failure_requeues += u32::from(is_failure);
                record.failure_requeues > config.max_requeues
            };
            let hold = match cause {
                EndCause::UnknownUser => Some(pb::Hold::UnknownUser),
                _ => exhausted.then_some(pb::Hold::RequeueLimit),
            };
            if let Some(hold) = hold.filter(|_| record.hold() != pb::Hold::Admin) {
                record.set_hold(hold);
                record.failure_requeues = 0;
            }
            record.set_state(JobState::Pending);
            record.previous_ending = Some(Box::new(ending));
            (record.run, record.ending, record.dependencies, record.ended) = (None, None, None, 0);
        });
        if let Some(job) = self.job(id) {
            self.renew_singletons(&job, first_of_name);
            self.dependents.moved(&job);
            self.adopt_if_stray(id);
            self.review_guest(id);
        }
    }
}

/// Makes the record that of a finished job.
pub(super) fn conclude_record(record: &mut pb::JobRecord, ending: pb::Ending, now: Timestamp) {
    let exit = record.run.as_ref().and_then(|run| run.exit);
    if let Some(run) = record.run.as_deref_mut() {
        super::suspension::close(run, if run.stopped == 0 { ending.at } else { run.stopped });
    }
    record.set_state(ending.cause().final_state(exit));
    record.ending = Some(Box::new(ending));
    record.ended = now;
}

/// What a node's word counts as. Only the first node knows of a script's exit or of an `srun`'s death, and
/// none knows of the causes that are the controller's.
fn believed_cause(reported: EndCause, share: usize) -> EndCause {
    match reported {
        EndCause::Exited | EndCause::Cancelled if share == 0 => reported,
        EndCause::TimeLimit | EndCause::OutOfMemory | EndCause::LaunchFailed => reported,
        _ if is_failure_to_launch(reported) => reported,
        _ => EndCause::NodeFailure,
    }
}

fn is_failure_to_launch(cause: EndCause) -> bool {
    matches!(cause, EndCause::NodeCannotLaunch | EndCause::PrologFailed | EndCause::UnknownUser)
}

/// Without prologs, the script may be running by the time that another node fails to launch.
fn never_ran(job: &Job, ending: &pb::Ending) -> bool {
    is_failure_to_launch(ending.cause())
        && (job.run().is_some_and(pb::Run::is_waiting) || job.shares().first().is_some_and(|s| s.node == ending.node))
}
