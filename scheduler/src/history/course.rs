//! When a run waited, ran and stopped, and what became of it.

use muster_proto::Timestamp;
use muster_proto::pb::{self, JobState};

use super::Window;

#[derive(Clone, Copy, Debug)]
pub struct Course {
    pub eligible: Option<Timestamp>,
    pub started: Option<Timestamp>,
    pub stopped: Option<Timestamp>,
    /// None for a run that counts as requeued. One that was preempted or lost its node counts as that.
    /// A completing job has the state that it will end in.
    pub state: Option<JobState>,
    /// The beginning of a suspension that was not lifted.
    suspended_since: Option<Timestamp>,
    /// Seconds in the other suspensions, whose times are not kept.
    suspended_for: u64,
}

fn known(time: Timestamp) -> Option<Timestamp> {
    (time != 0).then_some(time)
}

impl Course {
    /// `requeued` is whether the job has gone back to the queue since.
    pub fn of(record: &pb::JobRecord, requeued: bool) -> Self {
        let (run, ending) = (record.run.as_deref(), record.ending.as_deref());
        let completing = ending.filter(|_| record.state() == JobState::Completing);
        let state = completing.map_or(record.state(), |end| end.cause().final_state(run.and_then(|run| run.exit)));
        let goes_back = requeued || completing.is_some_and(|ending| ending.requeue);
        let was_evicted = requeued
            && ending.is_some_and(|ending| ending.requeue)
            && matches!(state, JobState::Preempted | JobState::NodeFail);
        let waits_for_time =
            state == JobState::Pending && record.hold() == pb::Hold::None && record.dependencies.is_none();
        Self {
            eligible: known(record.eligible).or(known(record.not_before).filter(|_| waits_for_time)),
            started: run.map(|run| run.started),
            stopped: run.and_then(|run| known(run.stopped)).or(known(record.ended)),
            state: (!goes_back || was_evicted).then_some(state),
            suspended_since: run.and_then(|run| Some(run.suspension?.since)),
            suspended_for: run.map_or(0, |run| run.time_suspended.into()),
        }
    }

    fn end(&self) -> Timestamp {
        self.stopped.unwrap_or(Timestamp::MAX)
    }

    /// From its start until it last ran.
    fn active(&self, now: Timestamp) -> Option<(Timestamp, Timestamp)> {
        Some((self.started?, self.suspended_since.unwrap_or(now).min(self.end())))
    }

    pub(super) fn was_eligible(&self, window: Window) -> bool {
        self.eligible.or(self.started).is_some_and(|from| window.touches(from, self.end()))
    }

    /// A state that it left in the window's first second does not count, so that "now" finds only what is so now.
    pub(super) fn was(&self, state: Option<JobState>, window: Window) -> bool {
        let lasted = |from: Timestamp, until: Timestamp| from <= window.until && window.from < until;
        let active = self.active(Timestamp::MAX);
        match state {
            Some(JobState::Pending) => {
                self.eligible.is_some_and(|from| lasted(from, self.started.unwrap_or(self.end())))
            }
            Some(JobState::Running) => active.is_some_and(|(from, until)| lasted(from, until)),
            Some(JobState::Suspended) => self.suspended_since.is_some_and(|since| lasted(since, self.end())),
            _ => state == self.state && self.stopped.is_some_and(|end| window.touches(end, end)),
        }
    }

    /// Whether the window has too much of the run to have missed all of the suspensions that are over.
    pub(super) fn must_have_paused(&self, window: Window, now: Timestamp) -> bool {
        self.active(now).is_some_and(|(from, until)| window.overlap(from, until) > self.ran(now))
    }

    /// Seconds, without suspensions.
    pub fn ran(&self, now: Timestamp) -> u64 {
        let length = self.active(now).and_then(|(from, until)| u64::try_from(until - from).ok());
        length.unwrap_or(0).saturating_sub(self.suspended_for)
    }

    /// Suspensions that are over count as spread evenly over the run.
    pub(super) fn ran_within(&self, window: Window, now: Timestamp) -> u64 {
        let Some((from, until)) = self.active(now).filter(|(from, until)| from < until) else { return 0 };
        let share = u128::from(window.overlap(from, until)) * u128::from(self.ran(now));
        (share / u128::from(until.abs_diff(from))) as u64
    }
}
