//! What users do to jobs: cancel, signal, hold, release, requeue, suspend and resume.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use muster_proto::pb::job_change::Action;
use muster_proto::pb::{self, Cause, EndCause, Hold, JobState};
use muster_proto::{JobId, limits};
use prost::Message;

use super::admission::check_copies;
use crate::actor::Actor;
use crate::event::JobEvent;
use crate::job::Job;
use crate::machine::Machine;
use crate::query::targets::{Budget, Resolution};

/// A run keeps this many signals for its agent to deliver.
const SIGNALS_KEPT: usize = 32;
const LAST_SIGNAL: i32 = 64;

/// A record, or some of its tasks. They get a record of their own only once the change is certain.
pub(super) struct Part {
    pub job: Arc<Job>,
    pub tasks: Option<pb::TaskSet>,
}

type Verdict = Result<(), pb::Refusal>;

impl Machine {
    pub(super) fn change_jobs(&mut self, actor: &Actor, change: pb::JobChange) -> Result<pb::Outcome, pb::Refusal> {
        let mut action = change.action.ok_or_else(|| Cause::InvalidRequest.because("the request names no action"))?;
        if change.targets.len() > limits::TARGETS_PER_CHANGE {
            let limit = limits::TARGETS_PER_CHANGE;
            return Err(Cause::InvalidRequest.because(format!("one request may name at most {limit} jobs")));
        }
        let found = self.state.resolve(&change.targets, |job| actor.is_stranger_to(&self.state, job))?;
        self.check_cost(&found, &action)?;
        self.check_leaders(&found, &action)?;
        let awaited = match &mut action {
            Action::Update(update) => self.bind_update(update),
            _ => BTreeSet::new(),
        };
        let change_record = |(id, tasks)| {
            let part = Part { job: self.job(id).ok_or(Cause::InvalidJobId)?, tasks };
            self.change_part(actor, &part, &action, &awaited)
        };
        let verdicts: Vec<Verdict> = found.records.into_iter().map(change_record).collect();
        let is_for_each = matches!(action, Action::Update(_) | Action::Release(_));
        let refused = |(target, records): (&pb::JobTarget, Vec<usize>)| {
            // An array's tasks are at all stages, so it is enough that the action applies to some of them. Each
            // component is updated or released by itself, so none may go unmentioned.
            let needs_all = is_for_each && self.state.job(JobId(target.id)).is_some_and(|job| job.is_component());
            let rank = |verdict: &&Verdict| match verdict {
                Err(refusal) if refusal.cause() == Cause::JobFinished => 3,
                Err(_) if needs_all => 0,
                Err(_) => 2,
                Ok(()) => 1,
            };
            let most_telling = records.iter().filter_map(|&position| verdicts.get(position)).min_by_key(rank);
            let refusal = most_telling.cloned().unwrap_or(Err(Cause::InvalidJobId.into())).err()?;
            Some(pb::JobRefusal { target: Some(target.clone()), refusal: Some(refusal) })
        };
        Ok(pb::Outcome { job_refusals: found.targets.into_iter().filter_map(refused).collect(), ..Default::default() })
    }

    /// Requeueing and mail follow a heterogeneous job's leader, so an update of them must reach it.
    fn check_leaders(&self, found: &Resolution, action: &Action) -> Verdict {
        let Action::Update(pb::JobUpdate { request: Some(patch), .. }) = action else { return Ok(()) };
        if patch.requeue.is_none() && patch.mail_type.is_none() {
            return Ok(());
        }
        let named: BTreeSet<JobId> = found.records.iter().map(|(id, _)| *id).collect();
        let jobs = named.iter().filter_map(|&id| self.state.job(id));
        jobs.filter(|job| !named.contains(&job.record.leader()))
            .try_for_each(|job| job.require_leader("set Requeue and MailType for"))
    }

    fn check_cost(&self, found: &Resolution, action: &Action) -> Verdict {
        let mut budget = Budget::new();
        // Parting several tasks from a record goes through all that it has.
        for (id, _) in found.records.iter().filter(|(_, tasks)| tasks.as_ref().is_some_and(|t| t.only().is_none())) {
            budget.spend(self.state.job(*id).map_or(0, |job| job.task_count()))?;
        }
        // Each record keeps a copy of the update, and each target's refusal may quote it.
        let copies = found.records.len().max(found.targets.len());
        match action {
            Action::Update(update) => check_copies("the update", update.encoded_len(), copies, "jobs"),
            _ => Ok(()),
        }
    }

    fn change_part(&mut self, actor: &Actor, part: &Part, action: &Action, awaited: &BTreeSet<JobId>) -> Verdict {
        // An update can redirect the job's output, which is to act as its owner.
        if matches!(action, Action::Update(_)) {
            actor.require_control(&self.state, &part.job)?;
        }
        actor.require_oversight(&self.state, &part.job)?;
        match action {
            Action::Requeue(requeue) => self.requeue_for(actor, &part.job, requeue.hold),
            _ if part.job.state().is_finished() => Err(Cause::JobFinished.into()),
            Action::Cancel(_) => self.cancel(actor, part),
            Action::Signal(signal) => self.signal(&part.job, *signal),
            Action::Hold(hold) => {
                let by_admin = actor.is_operator() && *hold == i32::from(Hold::Admin);
                self.set_hold(actor, part, if by_admin { Hold::Admin } else { Hold::User })
            }
            Action::Release(_) => self.set_hold(actor, part, Hold::None),
            Action::Suspend(_) => self.suspend_for(actor, &part.job),
            Action::Resume(_) => self.resume_for(actor, &part.job),
            Action::Update(update) => self.update(actor, part, update, awaited),
        }
    }

    fn ending_by(&self, actor: &Actor, cause: EndCause) -> pb::Ending {
        pb::Ending { by_user: Some(actor.user.clone()), ..self.ending(cause) }
    }

    fn cancel(&mut self, actor: &Actor, part: &Part) -> Verdict {
        let will_requeue = part.job.record.ending.as_ref().is_some_and(|ending| ending.requeue);
        if part.job.state() == JobState::Completing && !will_requeue {
            return Err(Cause::JobFinished.into());
        }
        if !part.job.ends_alone(EndCause::Cancelled) {
            part.job.require_leader("until it runs, cancel")?;
        }
        let id = self.detach(part.job.id(), part.tasks.as_ref());
        self.end(id, self.ending_by(actor, EndCause::Cancelled));
        Ok(())
    }

    fn signal(&mut self, job: &Job, signal: pb::Signal) -> Verdict {
        if !(1..=LAST_SIGNAL).contains(&signal.number) {
            return Err(Cause::InvalidRequest.because(format!("there is no signal {}", signal.number)));
        }
        require_started(job)?;
        // It would reach the script before that has set its traps.
        if job.run().is_some_and(pb::Run::is_waiting) {
            return Err(Cause::JobPending.because("its prolog is still running"));
        }
        self.edit_run(job.id(), JobEvent::Changed, |run| {
            let sequence = run.signals.last().map_or(1, |last| last.sequence.saturating_add(1));
            run.signals.push(pb::Signal { sequence, ..signal });
            run.signals.drain(..run.signals.len().saturating_sub(SIGNALS_KEPT));
        });
        Ok(())
    }

    fn set_hold(&mut self, actor: &Actor, part: &Part, hold: Hold) -> Verdict {
        if part.job.record.hold() == Hold::Admin && !actor.is_operator() {
            return match hold {
                Hold::None => actor.require_operator("release a job that an administrator held"),
                _ => Ok(()),
            };
        }
        if part.job.record.hold() != hold {
            let id = self.detach(part.job.id(), part.tasks.as_ref());
            self.edit_job(id, JobEvent::Changed, |job| {
                job.record.set_hold(hold);
                // As in Slurm, this is how a job gets its computed priority back.
                if hold == Hold::None && actor.is_operator() && job.fixed_priority.is_some() {
                    let mut spec = job.spec();
                    spec.request.get_or_insert_default().priority = None;
                    *job = Job::new(std::mem::take(&mut job.record), &spec, job.shape.take());
                }
            });
        }
        Ok(())
    }

    fn requeue_for(&mut self, actor: &Actor, job: &Job, hold: bool) -> Verdict {
        if job.state() == JobState::Pending {
            return Err(Cause::JobPending.into());
        }
        if !self.state.leader(job).is_batch {
            return Err(Cause::RequeueDisabled.because("only batch jobs can be requeued"));
        }
        if !self.state.may_requeue(job) {
            return Err(Cause::RequeueDisabled.because("it was submitted with --no-requeue, or JobRequeue is 0"));
        }
        if job.record.run.is_none() {
            return Err(Cause::JobFinished.because("it never ran"));
        }
        job.require_leader("requeue")?;
        let returning = self.state.components(job).filter(|each| each.state().is_finished());
        returning.zip(1..).try_for_each(|(each, count)| self.state.check_limits(each, count, None))?;
        let unheld = self.state.components(job).filter(|each| hold && each.record.hold() != Hold::Admin);
        for id in unheld.map(|each| each.id()).collect_vec() {
            self.edit_job(id, JobEvent::Changed, |job| job.record.set_hold(Hold::Requeued));
        }
        let ending = pb::Ending { requeue: true, ..self.ending_by(actor, EndCause::Requeued) };
        if job.state().is_finished() {
            self.requeue(job.id(), ending);
        } else {
            self.end(job.id(), ending);
        }
        Ok(())
    }

    fn suspend_for(&mut self, actor: &Actor, job: &Job) -> Verdict {
        actor.require_operator("suspend a job")?;
        require_started(job)?;
        if job.is_ending() {
            return Err(Cause::JobFinished.because("it is being preempted"));
        }
        job.require_leader("suspend")?;
        let live = self.state.components(job).filter(|each| each.run().is_some() && !each.is_ending());
        live.map(|each| each.id()).collect_vec().into_iter().for_each(|id| self.suspend(id, None));
        Ok(())
    }

    /// If its CPUs have been taken, the planner resumes it once they are free.
    fn resume_for(&mut self, actor: &Actor, job: &Job) -> Verdict {
        actor.require_operator("resume a job")?;
        let suspended = self.state.components(job).filter(|each| each.state() == JobState::Suspended);
        let suspended = suspended.map(|each| each.id()).collect_vec();
        if suspended.is_empty() {
            return Err(
                if job.state() == JobState::Pending { Cause::JobPending } else { Cause::JobNotSuspended }.into()
            );
        }
        job.require_leader("resume")?;
        for id in suspended {
            self.edit_run(id, JobEvent::Changed, |run| run.suspension.iter_mut().for_each(|s| s.until_lifted = false));
            // What a claim holds may look free, so then that is for the planner too.
            if self.state.index.claims == 0 {
                self.resume(id);
            }
        }
        Ok(())
    }
}

fn require_started(job: &Job) -> Verdict {
    match job.state() {
        JobState::Pending => Err(Cause::JobPending.into()),
        JobState::Running | JobState::Suspended => Ok(()),
        _ => Err(Cause::JobFinished.into()),
    }
}
