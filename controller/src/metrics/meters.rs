//! What a replica counts and times from its start on.

use std::collections::BTreeMap;

use muster_proto::pb::{EndCause, EventKind, JobState};
use muster_scheduler::{Event, Job, JobEvent, State};
use muster_slurm::output::job::state_names;
use muster_slurm::output::queue::all_states;
use parking_lot::Mutex;
use prometheus::{Histogram, HistogramOpts};
use tokio::time::Instant;

use super::page::{Page, WELL_NAMED};
use crate::chronicle::kind_of;

const PREEMPT_MODES: [&str; 3] = ["cancel", "requeue", "suspend"];

pub(crate) struct Meters {
    pub commits: Histogram,
    pub passes: Histogram,
    counts: Mutex<Counts>,
    /// The latest, with when it is to be taken again.
    pub(super) census: tokio::sync::Mutex<Option<(Instant, String)>>,
}

/// Each series is there from the start, since a rate would miss its first step.
struct Counts {
    events: BTreeMap<EventKind, u64>,
    finished: BTreeMap<JobState, u64>,
    preemptions: BTreeMap<&'static str, u64>,
}

impl Default for Meters {
    fn default() -> Self {
        let buckets: Vec<_> = (0..15).map(|doublings| 0.0005 * f64::from(1 << doublings)).collect();
        let seconds = |name, help| {
            Histogram::with_opts(HistogramOpts::new(name, help).buckets(buckets.clone())).expect(WELL_NAMED)
        };
        let events = [JobEvent::Submitted, JobEvent::Started, JobEvent::Requeued, JobEvent::Finished];
        let counts = Counts {
            events: events.into_iter().filter_map(kind_of).map(|kind| (kind, 0)).collect(),
            finished: all_states().filter(|state| state.is_finished()).map(|state| (state, 0)).collect(),
            preemptions: PREEMPT_MODES.map(|mode| (mode, 0)).into(),
        };
        Self {
            commits: seconds("raft_commit_seconds", "On the leader, from a change's proposal until it is applied"),
            passes: seconds("planner_pass_seconds", "On the leader, the length of a planning pass"),
            counts: Mutex::new(counts),
            census: Default::default(),
        }
    }
}

/// How it is being preempted, if it is.
fn preemption(job: &Job) -> Option<&'static str> {
    match job.record.ending.as_deref().filter(|ending| ending.cause() == EndCause::Preempted) {
        Some(ending) => Some(if ending.requeue { "requeue" } else { "cancel" }),
        None => job.suspension().filter(|suspension| suspension.by_job != 0).map(|_| "suspend"),
    }
}

impl Meters {
    /// `events` lead from `before` to `after`.
    pub fn count(&self, before: &State, after: &State, events: &[Event]) {
        let mut counts = self.counts.lock();
        let mut preempted = BTreeMap::new();
        for event in events {
            let &Event::Job(id, what) = event else { continue };
            let Some(job) = after.job(id) else { continue };
            let jobs = match what {
                // An array's other records are split off its first.
                JobEvent::Submitted if job.array_id() == Some(id) => {
                    after.job_view(id).and_then(|view| view.array).map_or(0, |array| array.count.into())
                }
                JobEvent::Submitted => job.array_id().is_none().into(),
                _ => job.task_count(),
            };
            if let Some(count) = kind_of(what).and_then(|kind| counts.events.get_mut(&kind)) {
                *count += jobs;
            }
            match what {
                JobEvent::Finished => {
                    counts.finished.get_mut(&job.state()).into_iter().for_each(|count| *count += jobs)
                }
                JobEvent::Ending | JobEvent::Suspended
                    if before.job(id).and_then(|old| preemption(old)) != preemption(job) =>
                {
                    preempted.extend(preemption(job).map(|mode| (id, mode)));
                }
                _ => {}
            }
        }
        preempted.into_values().for_each(|mode| *counts.preemptions.entry(mode).or_default() += 1);
    }

    pub(super) fn page(&self) -> Page {
        let (mut page, counts) = (Page::new(), self.counts.lock());
        page.histogram(&self.commits);
        page.histogram(&self.passes);
        let events = counts.events.iter().map(|(kind, &count)| (kind.word().replace("job_", ""), count));
        page.counters("job_events", "What has happened to jobs and array tasks", "event", events);
        let finished =
            counts.finished.iter().map(|(&state, &count)| (state_names(state).0.to_ascii_lowercase(), count));
        page.counters("jobs_finished", "Jobs and array tasks that have finished", "state", finished);
        let preemptions = counts.preemptions.iter().map(|(&mode, &count)| (mode.into(), count));
        page.counters("preemptions", "Runs that were preempted", "mode", preemptions);
        page
    }
}
