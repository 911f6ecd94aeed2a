//! Counts the jobs and the planner's passes of one term, for `sdiag`.

use muster_proto::pb::{self, EndCause, PassEffort};
use muster_proto::{JobId, Timestamp};
use muster_scheduler::{Event, JobEvent, State};

const DAY: i64 = 86_400;

#[derive(Default)]
pub(super) struct Tally(pb::Scheduling);

impl Tally {
    /// The counts of the UTC day of `now`.
    pub fn at(&mut self, now: Timestamp) -> &mut pb::Scheduling {
        if self.0.since == 0 {
            self.0.since = now;
        } else if now / DAY > self.0.since / DAY {
            self.reset(now - now % DAY);
        }
        &mut self.0
    }

    pub fn reset(&mut self, since: Timestamp) {
        let pb::Scheduling { backfilled_in_term, last_pass_time, .. } = self.0;
        self.0 = pb::Scheduling { since, backfilled_in_term, last_pass_time, ..Default::default() };
    }

    /// `state` is that after all of `events`.
    pub fn count_jobs(&mut self, now: Timestamp, state: &State, events: &[Event]) {
        let counts = self.at(now);
        for event in events {
            if let Event::Job(id, event) = event {
                count_job(counts, state, *id, *event);
            }
        }
    }

    pub fn count_pass(&mut self, now: Timestamp, effort: PassEffort) {
        let counts = self.at(now);
        counts.passes += 1;
        (counts.last_pass_time, counts.last_pass) = (now, Some(effort));
        counts.longest_pass_microseconds = counts.longest_pass_microseconds.max(effort.microseconds);
        let all = counts.all_passes.get_or_insert_default();
        all.microseconds += effort.microseconds;
        all.queued += effort.queued;
        all.placed += effort.placed;
        all.reserved += effort.reserved;
    }
}

fn count_job(counts: &mut pb::Scheduling, state: &State, id: JobId, event: JobEvent) {
    let Some(job) = state.job(id) else { return };
    match event {
        JobEvent::Submitted if job.array_id().is_none() => counts.submitted += 1,
        // Its other records were split off this one.
        JobEvent::Submitted if job.array_id() == Some(id) => {
            counts.submitted +=
                state.job_view(id).and_then(|view| view.array).map_or(0, |array| u64::from(array.count));
        }
        JobEvent::Started => {
            let backfilled = u64::from(job.record.run.iter().flat_map(|run| &run.placement).any(|it| it.backfilled));
            counts.started += 1;
            counts.backfilled += backfilled;
            counts.backfilled_in_term += backfilled;
            counts.backfilled_components += backfilled * u64::from(job.record.component.is_some());
        }
        JobEvent::Finished => {
            let count = match job.record.ending.as_ref().map_or(EndCause::Exited, |ending| ending.cause()) {
                EndCause::Exited | EndCause::TimeLimit | EndCause::OutOfMemory => &mut counts.completed,
                EndCause::Cancelled | EndCause::Preempted | EndCause::Dependency | EndCause::Deadline => {
                    &mut counts.cancelled
                }
                _ => &mut counts.failed,
            };
            *count += job.task_count();
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passes_add_up_until_midnight() {
        let mut tally = Tally::default();
        for (time, microseconds) in [(DAY + 5, 70), (DAY + 9, 30)] {
            tally.count_pass(time, PassEffort { microseconds, queued: 2, ..Default::default() });
        }
        let counts = *tally.at(2 * DAY - 1);
        assert_eq!((counts.since, counts.passes, counts.longest_pass_microseconds), (DAY + 5, 2, 70));
        assert_eq!(counts.all_passes, Some(PassEffort { microseconds: 100, queued: 4, ..Default::default() }));
        let next_day = pb::Scheduling { since: 2 * DAY, last_pass_time: DAY + 9, ..Default::default() };
        assert_eq!(*tally.at(2 * DAY + 60), next_day);
    }
}
