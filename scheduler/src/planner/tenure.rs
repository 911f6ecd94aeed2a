//! How long the planner expects a run to keep what it has.

use muster_proto::{Seconds, Timestamp, UNLIMITED};

use super::timeline::{ALREADY, Kind, Stay, Window};
use crate::apply::CLAIM_PATIENCE;
use crate::job::Job;
use crate::site::Site;

/// What counts as having no end.
const YEAR: i64 = 365 * 24 * 3600;

/// The time that a job is booked for.
pub fn stay_from(start: Timestamp, limit: Seconds) -> Window {
    start..start + if limit == UNLIMITED { YEAR } else { limit.max(1).into() }
}

/// The time that must be free for it. A job without a limit never slips in ahead of one that waits for
/// another such job, even if that started in the same second.
pub fn needed_from(start: Timestamp, limit: Seconds) -> Window {
    start..stay_from(start, limit).end + i64::from(limit == UNLIMITED)
}

/// The next anniversary of `since`.
fn indefinitely(since: Timestamp, now: Timestamp) -> Timestamp {
    since + ((now - since).max(0) / YEAR + 1) * YEAR
}

#[derive(Clone, Copy, Debug)]
pub struct Tenure {
    pub kind: Kind,
    /// After `now`, and to be worked out again once it has come.
    pub until: Timestamp,
}

impl Tenure {
    pub fn of(job: &Job, site: &Site, now: Timestamp) -> Self {
        if let Some(ending) = &job.record.ending {
            return Self::leaving(ending.at + i64::from(ending.grace), site, now);
        }
        let running = |until| Self { kind: Kind::Running, until };
        match (job.suspension(), job.limit_reached(now)) {
            (Some(suspension), _) => Self::suspended(suspension.since, now),
            (None, None) => running(indefinitely(job.run().map_or(now, |run| run.started), now)),
            (None, Some(limit)) if limit > now => running(limit),
            (None, Some(limit)) => running(Self::overdue(job, limit, site, now)),
        }
    }

    /// As in Slurm, `OverTimeLimit` is planned for only once a run turns out to use it.
    fn overdue(job: &Job, limit: Timestamp, site: &Site, now: Timestamp) -> Timestamp {
        match job.placement().map_or(0, |placement| site.over_time(&placement.partition)) {
            UNLIMITED => indefinitely(limit, now),
            over if now < limit + i64::from(over) => limit + i64::from(over),
            over => Self::leaving(limit + i64::from(over), site, now).until,
        }
    }

    pub fn suspended(since: Timestamp, now: Timestamp) -> Self {
        Self { kind: Kind::Running, until: indefinitely(since, now) }
    }

    /// A suspended run may give these up before the rest.
    pub fn of_licenses(job: &Job, site: &Site, now: Timestamp) -> Self {
        match job.suspension().filter(|suspension| !suspension.confirmed && !job.is_ending()) {
            Some(suspension) if site.preemption.suspend_releases_licenses => Self::leaving(suspension.since, site, now),
            _ => Self::of(job, site, now),
        }
    }

    /// For a run that was, or will be, signalled at that time. One that outlasts its SIGKILL by far is
    /// stuck, and nothing may idle in the hope that it goes.
    pub fn leaving(signalled: Timestamp, site: &Site, now: Timestamp) -> Self {
        let killed = signalled + i64::from(site.jobs.kill_wait);
        if now < killed + CLAIM_PATIENCE {
            Self { kind: Kind::Leaving, until: killed.max(now + 1) }
        } else {
            Self { kind: Kind::Running, until: indefinitely(killed, now) }
        }
    }

    pub fn stay<P>(self, job: &Job, part: P) -> Stay<P> {
        Stay { job: job.id(), kind: self.kind, window: ALREADY..self.until, part }
    }

    pub fn revise<P>(self, stay: &mut Stay<P>) {
        (stay.kind, stay.window.end) = (self.kind, self.until);
    }
}
