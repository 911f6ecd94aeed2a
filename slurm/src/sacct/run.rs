//! A run and its steps as accounting sees them: their states, exits, times and TRES.

use std::borrow::Cow;
use std::collections::HashSet;

use itertools::Itertools;
use muster_proto::pb::{self, EndCause, Hold, JobState};
use muster_proto::tres::{self, Tres};
use muster_proto::{NORMAL_QOS, Seconds, Timestamp, step};

use super::Setting;
use crate::hostlist;
use crate::output::job::{Job, state_names};
use crate::output::text::elapsed;

/// What Slurm shows in place of the exit of whatever ran out of memory.
const OUT_OF_MEMORY: pb::Exit = pb::Exit { code: 0, signal: 125 };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Job(JobState),
    Requeued,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Job(state) => state_names(state).0,
            Self::Requeued => "REQUEUED",
        }
    }
}

/// An instant that has not come is 0.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Span {
    pub start: Timestamp,
    pub end: Timestamp,
    pub suspended: Seconds,
    pub elapsed: Seconds,
}

impl Span {
    fn new(start: Timestamp, end: Timestamp, suspended: Seconds, setting: &Setting) -> Self {
        if start == 0 {
            return Self { end, ..Self::default() };
        }
        let now = setting.style.now;
        let (mut start, mut end) = (start, end);
        if let Some(window) = setting.truncation {
            let last = if window.until == 0 { now } else { window.until.min(now) };
            end = if end == 0 { last } else { end.min(last) };
            start = start.max(window.from).min(end);
        }
        let whole = elapsed(start, if end == 0 { now } else { end });
        Self { start, end, suspended: suspended.min(whole), elapsed: whole.saturating_sub(suspended) }
    }
}

pub(crate) struct Run<'a> {
    pub job: Job<'a>,
    pub setting: &'a Setting,
    pub state: State,
    pub span: Span,
    pub summaries: &'a [pb::StepSummary],
}

pub(crate) struct Step<'a> {
    pub summary: Cow<'a, pb::StepSummary>,
    pub state: State,
    /// Unknown if its node was lost.
    pub exit: Option<pb::Exit>,
    pub span: Span,
}

impl<'a> Run<'a> {
    pub fn new(view: &'a pb::RunView, setting: &'a Setting) -> Option<Self> {
        let job = Job::new(view.job.as_ref()?, &setting.style);
        let span = match job.run() {
            Some(run) => {
                let end = if run.stopped == 0 { job.record.ended } else { run.stopped };
                let until = if end == 0 { setting.style.now } else { end };
                let lasting = run.suspension.as_ref().map_or(0, |suspension| elapsed(suspension.since, until));
                Span::new(run.started, end, run.time_suspended.saturating_add(lasting), setting)
            }
            None => Span::new(0, job.record.ended, 0, setting),
        };
        Some(Self { state: state(&job, view.requeued), job, setting, span, summaries: &view.steps })
    }

    pub fn cause(&self) -> Option<EndCause> {
        self.job.record.ending.as_ref().map(|ending| ending.cause())
    }

    pub fn is_live(&self) -> bool {
        matches!(self.state, State::Job(JobState::Running | JobState::Suspended))
    }

    pub fn cancelled_by(&self) -> Option<&'a pb::User> {
        self.job.record.ending.as_ref()?.by_user.as_ref().filter(|_| self.state == State::Job(JobState::Cancelled))
    }

    /// A job that was ended from outside has none of its own. Its steps have theirs.
    pub fn exit(&self) -> pb::Exit {
        match self.state {
            State::Job(JobState::Failed) => self.job.exit(),
            State::Requeued if self.cause() == Some(EndCause::Exited) => self.job.exit(),
            State::Job(JobState::OutOfMemory) => OUT_OF_MEMORY,
            _ => pb::Exit::default(),
        }
    }

    /// The highest of the steps that `srun` started.
    pub fn derived_exit(&self) -> pb::Exit {
        derived_exit(self.summaries)
    }

    /// What kept it from starting, other than its turn.
    pub fn reason(&self) -> Cow<'static, str> {
        let reason = match self.job.record.hold() {
            _ if self.job.run().is_some() => None,
            Hold::Admin => Some("JobHeldAdmin".into()),
            Hold::User | Hold::Requeued => Some("JobHeldUser".into()),
            _ if self.job.is_pending() => Some(self.job.reason()),
            _ => self.job.last_wait_reason(),
        };
        reason.filter(|reason| !["Priority", "Resources"].contains(&reason.as_ref())).unwrap_or("None".into())
    }

    /// From becoming eligible to starting, or to leaving the queue.
    pub fn waited(&self) -> Seconds {
        let until = match (self.job.run(), self.job.record.ended) {
            (Some(run), _) => run.started,
            (None, 0) => self.setting.style.now,
            (None, ended) => ended,
        };
        if self.job.record.eligible == 0 { 0 } else { elapsed(self.job.record.eligible, until) }
    }

    pub fn nodes(&self) -> String {
        match self.job.shares() {
            [] => "None assigned".into(),
            shares => hostlist::compress(shares.iter().map(|share| &share.node)),
        }
    }

    /// Only the leader knows that of a job that waits and is not held.
    pub fn priority(&self) -> Option<u32> {
        let held = (self.job.record.hold() != Hold::None).then_some(0);
        self.job.placement().map(|placement| placement.priority).or(held)
    }

    pub fn qos(&self) -> &'a str {
        self.job.request().qos.as_deref().unwrap_or(NORMAL_QOS)
    }

    pub fn flag(&self) -> &'static str {
        self.job.placement().map_or("", |placement| if placement.backfilled { "SchedBackfill" } else { "SchedMain" })
    }

    pub fn association(&self) -> u64 {
        self.job.view.spec.as_ref().map_or(0, |spec| spec.association)
    }

    pub fn reservation(&self) -> u64 {
        self.job.view.spec.as_ref().map_or(0, |spec| spec.reservation)
    }

    pub fn asked(&self) -> &'a pb::Footprint {
        self.job.view.asked.as_ref().unwrap_or(self.job.footprint())
    }

    pub fn asked_tres(&self) -> Tres {
        let mut amounts = self.asked().tres();
        if let Some(request) = self.job.parsed().and_then(|parsed| parsed.licenses.as_ref()) {
            tres::add_licenses(&mut amounts, request.licenses.iter().take(if request.any { 1 } else { usize::MAX }));
        }
        amounts
    }

    pub fn tres(&self) -> Tres {
        self.job.run().map(pb::Run::tres).unwrap_or_default()
    }

    /// The CPU times of all its steps.
    pub fn usage(&self) -> pb::Usage {
        let add = |sum: pb::Usage, usage: pb::Usage| pb::Usage {
            user_cpu_ms: sum.user_cpu_ms.saturating_add(usage.user_cpu_ms),
            system_cpu_ms: sum.system_cpu_ms.saturating_add(usage.system_cpu_ms),
            ..sum
        };
        self.summaries.iter().filter_map(|summary| summary.usage).fold(pb::Usage::default(), add)
    }

    /// The script's, the interactive one, and then the numbered ones.
    pub fn steps(&self) -> Vec<Step<'a>> {
        let is_in_window = |summary: &&pb::StepSummary| {
            let overlaps = |window: pb::Period| {
                summary.ended >= window.from && (window.until == 0 || summary.started <= window.until)
            };
            self.setting.truncation.is_none_or(overlaps)
        };
        let steps = self.summaries.iter().filter(is_in_window).map(|summary| self.ended_step(summary));
        let steps = steps.chain(self.unreported_script());
        steps.sorted_by_key(|step| (step.summary.id < step::INTERACTIVE, step.summary.id)).collect()
    }

    fn ended_step(&self, summary: &'a pb::StepSummary) -> Step<'a> {
        let state = match summary.exit {
            _ if summary.cause() == EndCause::OutOfMemory => JobState::OutOfMemory,
            Some(pb::Exit { code: 0, signal: 0 }) => JobState::Completed,
            Some(pb::Exit { signal: 0, .. }) => JobState::Failed,
            _ => JobState::Cancelled,
        };
        let suspended = if summary.id == step::BATCH { self.span.suspended } else { 0 };
        let span = Span::new(summary.started, summary.ended, suspended, self.setting);
        Step { summary: Cow::Borrowed(summary), state: State::Job(state), exit: step_exit(summary), span }
    }

    /// A script that still runs, or whose node has not told of its end.
    fn unreported_script(&self) -> Option<Step<'a>> {
        use EndCause::{LaunchFailed, NodeCannotLaunch, PrologFailed, UnknownUser};
        let (run, first) = (self.job.run()?, self.job.shares().first()?);
        let never_began = run.is_waiting()
            || matches!(self.cause(), Some(LaunchFailed | NodeCannotLaunch | PrologFailed | UnknownUser));
        if !self.job.is_batch() || never_began || self.summaries.iter().any(|summary| summary.id == step::BATCH) {
            return None;
        }
        let (name, nodes) = ("batch".to_owned(), vec![first.node.clone()]);
        let summary =
            pb::StepSummary { id: step::BATCH, name, tasks: 1, cpus: first.cpus, nodes, ..Default::default() };
        let (state, exit) = match self.cause() {
            _ if self.is_live() => (self.state, Some(pb::Exit::default())),
            Some(EndCause::Exited) => (self.state, run.exit),
            _ => (State::Job(JobState::Cancelled), run.exit),
        };
        Some(Step { summary: Cow::Owned(summary), state, exit, span: self.span })
    }

    /// A step's memory is not recorded, so it is what a step gets that does not ask for any.
    pub fn step_tres(&self, summary: &pb::StepSummary) -> Tres {
        let mut amounts = Tres::new();
        if let (step::BATCH, Some(first)) = (summary.id, self.job.shares().first()) {
            first.add_to(&mut amounts);
            return amounts;
        }
        let nodes: HashSet<&String> = summary.nodes.iter().collect();
        let shares = self.job.shares().iter().filter(|share| nodes.contains(&share.node));
        let booked = shares.map(|share| share.memory).fold(0, u64::saturating_add);
        let per_cpu = self.job.footprint().memory.filter(|memory| memory.per() == pb::MemoryScope::Cpu);
        let memory = per_cpu.map_or(booked, |memory| memory.mebibytes.saturating_mul(summary.cpus.into()).min(booked));
        for (name, amount) in
            [(tres::CPU, summary.cpus.into()), (tres::MEMORY, memory), (tres::NODE, nodes.len() as u64)]
        {
            tres::add(&mut amounts, name, amount);
        }
        amounts
    }
}

/// The worst exit of the steps that `srun` started.
pub fn derived_exit(summaries: &[pb::StepSummary]) -> pb::Exit {
    let exits = summaries.iter().filter(|summary| summary.id < step::INTERACTIVE).filter_map(step_exit);
    exits.max_by_key(|exit| (exit.code, exit.signal)).unwrap_or_default()
}

fn step_exit(summary: &pb::StepSummary) -> Option<pb::Exit> {
    if summary.cause() == EndCause::OutOfMemory { Some(OUT_OF_MEMORY) } else { summary.exit }
}

/// Accounting has no COMPLETING: a run that is over has the state that it will keep.
fn state(job: &Job, requeued: bool) -> State {
    let ending = match (job.state(), job.record.ending.as_deref()) {
        (state @ (JobState::NodeFail | JobState::Preempted), Some(ending)) if ending.requeue => {
            return State::Job(state);
        }
        _ if requeued => return State::Requeued,
        // Until the next run is listed, a state that reads as final would make a workflow give the job up.
        (JobState::Completing, Some(ending)) if ending.requeue => return State::Requeued,
        (JobState::Completing, Some(ending)) => ending,
        (state, _) => return State::Job(state),
    };
    State::Job(ending.cause().final_state(job.run().and_then(|run| run.exit)))
}
