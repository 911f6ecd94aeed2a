//! How a run ended, and what its steps did.

use muster_proto::pb::{self, EndCause, JobState};
use muster_proto::step;

use super::{Story, plural};
use crate::hostlist;
use crate::output::text::{elapsed, short_duration};

/// A job may have tens of thousands.
const STEPS_TOLD: usize = 20;

impl Story<'_> {
    pub(super) fn ended(&mut self, steps: &[pb::StepSummary]) {
        let job = self.job.clone();
        let ending =
            job.record.ending.as_deref().cloned().unwrap_or(pb::Ending { at: job.end(), ..Default::default() });
        self.say(format!("{} {}", self.name, self.ending(&ending, job.run().and_then(|run| run.exit))));
        let nodes = hostlist::compress(job.shares().iter().map(|share| &share.node));
        self.say(match ending.cause() {
            _ if nodes.is_empty() => "it had not started".to_owned(),
            EndCause::LaunchFailed | EndCause::PrologFailed | EndCause::UnknownUser => {
                format!("it had been given {nodes} in {}", job.partition())
            }
            _ => format!("it ran for {} on {nodes} in {}", short_duration(job.time_used()), job.partition()),
        });
        steps.iter().take(STEPS_TOLD).for_each(|step| self.say(step_sentence(step)));
        if steps.len() > STEPS_TOLD {
            self.say(format!("it had {}, which --json lists", plural((steps.len() - STEPS_TOLD) as u64, "more step")));
        }
        if job.state() == JobState::Completing {
            let next = if ending.requeue { ", and then it returns to the queue" } else { "" };
            let waits = job.record.component.is_some() && job.shares().iter().all(|share| share.done);
            let place = if waits { "the nodes of its other components".to_owned() } else { job.nodes() };
            self.say(format!("it is still being cleaned up on {place}{next}"));
        }
    }

    /// What happened and when, as the predicate of a sentence.
    pub(super) fn ending(&self, ending: &pb::Ending, exit: Option<pb::Exit>) -> String {
        let by = ending.by_user.as_ref().map(|user| format!(" by {}", user.name)).unwrap_or_default();
        let on_node = if ending.node.is_empty() { String::new() } else { format!(" on node {}", ending.node) };
        let what = match ending.cause() {
            EndCause::Exited => exited(exit),
            EndCause::Cancelled => format!("was cancelled{by}"),
            EndCause::TimeLimit => "reached its time limit".to_owned(),
            EndCause::NodeFailure => format!("was lost with node {}", ending.node),
            EndCause::Preempted => format!("was preempted by {}", self.other(ending.by_job)),
            EndCause::Requeued => format!("was stopped{by} for a requeue"),
            EndCause::LaunchFailed => "could not be launched".to_owned(),
            EndCause::NodeCannotLaunch => format!("could not be launched through a fault of node {}", ending.node),
            EndCause::OutOfMemory => format!("ran out of memory{on_node}"),
            EndCause::PrologFailed => format!("could not be launched, since a prolog failed{on_node}"),
            EndCause::UnknownUser => format!("could not be launched, since its owner could not be looked up{on_node}"),
            EndCause::Deadline => "could no longer meet its deadline".to_owned(),
            EndCause::Dependency => "was cancelled for a dependency that could never be met".to_owned(),
            EndCause::PartitionRemoved => "lost its partition to a new configuration".to_owned(),
        };
        let detail = if ending.detail.is_empty() { String::new() } else { format!(" ({})", ending.detail) };
        let origin = match ending.with_job {
            0 => String::new(),
            id => format!("ended with job {}, which ", self.job.record.name_of_component(id)),
        };
        format!("{origin}{what} at {}{detail}", self.time(ending.at))
    }
}

fn exited(exit: Option<pb::Exit>) -> String {
    match exit {
        None => "ended".to_owned(),
        Some(pb::Exit { code: 0, signal: 0 }) => "completed".to_owned(),
        Some(pb::Exit { code, signal: 0 }) => format!("failed with exit code {code}"),
        Some(pb::Exit { signal, .. }) => format!("was killed by signal {signal}"),
    }
}

/// Slurm's name for how a step ended.
pub fn step_state(step: &pb::StepSummary) -> JobState {
    match step.cause() {
        EndCause::Cancelled => JobState::Cancelled,
        EndCause::TimeLimit => JobState::Timeout,
        EndCause::OutOfMemory => JobState::OutOfMemory,
        _ if step.exit == Some(pb::Exit::default()) => JobState::Completed,
        _ => JobState::Failed,
    }
}

fn step_sentence(step: &pb::StepSummary) -> String {
    let subject = match step.id {
        step::BATCH => "its script".to_owned(),
        id => format!("step {} ({}, {})", step::Name(id), step.name, plural(step.tasks.into(), "task")),
    };
    let what = match step_state(step) {
        JobState::Cancelled => "was cancelled".to_owned(),
        JobState::Timeout => "reached its time limit".to_owned(),
        JobState::OutOfMemory => "ran out of memory".to_owned(),
        _ => exited(step.exit),
    };
    let usage = step.usage.map(|usage| {
        let seconds = usage.user_cpu_ms.saturating_add(usage.system_cpu_ms) as f64 / 1000.0;
        let mebibytes = usage.peak_memory as f64 / f64::from(1 << 20);
        let task = if step.tasks > 1 { format!(" in task {}", usage.peak_task) } else { String::new() };
        format!(", with {seconds:.2} s of CPU time and a peak of {mebibytes:.1}M of memory{task}")
    });
    let took = short_duration(elapsed(step.started, step.ended));
    format!("{subject} {what} after {took}{}", usage.unwrap_or_default())
}
