//! A job's processes, with what their supervisor does to them: signals, the time limit and the lease.

use std::time::Duration;

use muster_agent::{Control, HostEvent};
use muster_proto::pb::{self, EndCause, RunDone, RunId};

use super::clock::TICK;
use crate::sim::ledger::{Activity, Ledger};

const SIGKILL: i32 = 9;
pub const SIGTERM: i32 = 15;

/// A script that exits with 0 after `work`, or `lingers` after a SIGTERM.
pub fn text(work: Duration, lingers: Duration) -> String {
    format!("#!/bin/sh\ntrap 'sleep {} ; exit 1' TERM\nsleep {}\n", lingers.as_secs_f64(), work.as_secs_f64())
}

pub fn done(cause: EndCause, signal: i32) -> RunDone {
    RunDone { cause: cause.into(), exit: Some(pb::Exit { code: 0, signal }), ..Default::default() }
}

/// Counts a tick down, and says whether the time is up.
pub fn elapse(left: &mut Duration) -> bool {
    *left = left.saturating_sub(TICK);
    left.is_zero()
}

pub struct Script {
    id: RunId,
    pub work_left: Duration,
    lingers: Duration,
    /// How long SIGSTOP and SIGKILL take to have their effect.
    sluggishness: Duration,
    /// Without its suspensions.
    ran: Duration,
    time_limit: Duration,
    /// By its machine's clock.
    pub lease_ends: Option<u64>,
    /// The suspension that was asked for, and how long until it has taken effect.
    suspension: Option<(u32, Duration)>,
    death: Option<Death>,
}

struct Death {
    left: Duration,
    cause: EndCause,
    signal: i32,
}

impl Script {
    pub fn new(id: RunId, text: &[u8], sluggishness: Duration) -> Self {
        let text = String::from_utf8_lossy(text);
        let times: Vec<_> =
            text.split_whitespace().filter_map(|word| word.parse().ok()).map(Duration::from_secs_f64).collect();
        let [lingers, work_left] = times[..] else { panic!("no client submitted this script: {text}") };
        let (ran, lease_ends, suspension, death) = Default::default();
        Self { id, work_left, lingers, sluggishness, ran, time_limit: Duration::MAX, lease_ends, suspension, death }
    }

    pub fn suspended(&self) -> Option<HostEvent> {
        self.suspension.filter(|(_, left)| left.is_zero()).map(|(sequence, _)| HostEvent::Suspended(self.id, sequence))
    }

    fn is_killed(&self) -> bool {
        self.death.as_ref().is_some_and(|death| death.signal == SIGKILL)
    }

    fn kill(&mut self, ledger: &mut Ledger) {
        ledger.killed(self.id);
        let death = self.death.get_or_insert(Death { left: Duration::MAX, cause: EndCause::NodeFailure, signal: 0 });
        (death.left, death.signal) = (death.left.min(self.sluggishness), SIGKILL);
    }

    pub fn tick(&mut self, clock: u64, ledger: &mut Ledger) -> Option<HostEvent> {
        if self.lease_ends.is_some_and(|end| clock >= end) && !self.is_killed() {
            ledger.lease_ran_out(self.id);
            self.kill(ledger);
        }
        let end = match (&mut self.death, &mut self.suspension) {
            (Some(death), _) => elapse(&mut death.left).then(|| done(death.cause, death.signal)),
            (None, Some((_, left))) => {
                if left.is_zero() || !elapse(left) {
                    return None;
                }
                ledger.is_now(self.id, Activity::Frozen);
                return self.suspended();
            }
            (None, None) if self.ran >= self.time_limit => {
                ledger.timed_out(self.id);
                self.death = Some(Death { left: self.lingers, cause: EndCause::TimeLimit, signal: SIGTERM });
                None
            }
            (None, None) => {
                self.ran += TICK;
                elapse(&mut self.work_left).then(|| done(EndCause::Exited, 0))
            }
        }?;
        ledger.ended(self.id, self.death.is_none());
        Some(HostEvent::Done(self.id, end))
    }

    /// Returns whether this is what tells it to stop.
    pub fn obey(&mut self, control: &Control, ledger: &mut Ledger) -> bool {
        if control.kill {
            ledger.note_count("stale runs killed", self.id);
            self.kill(ledger);
            return false;
        }
        let order = &control.order;
        self.lease_ends = control.lease_ends.map(|end| end.max(self.lease_ends.unwrap_or(0)));
        self.time_limit = Duration::from_secs(order.time_limit.into());
        ledger.limited(self.id, order.time_limit);
        let was_dying = self.death.is_some();
        if let Some(stop) = order.stop.as_ref().filter(|_| !was_dying) {
            ledger.told_to_stop(self.id, stop);
            self.death = Some(Death { left: self.lingers, cause: EndCause::Exited, signal: SIGTERM });
        }
        if self.death.is_none() {
            self.suspend(order.suspension, ledger);
        } else if order.suspension != 0 && !self.is_killed() {
            // Its CPUs may be another's, so it gets no time to clean up.
            if self.suspension.is_none() {
                ledger.is_now(self.id, Activity::Stopping);
            }
            ledger.note_count("suspended runs killed", self.id);
            self.kill(ledger);
        } else if order.suspension == 0 && !self.is_killed() && self.suspension.take().is_some() {
            ledger.is_now(self.id, Activity::Running);
        }
        self.death.is_some() && !was_dying
    }

    /// Sequence 0 resumes it.
    fn suspend(&mut self, sequence: u32, ledger: &mut Ledger) {
        if sequence == self.suspension.map_or(0, |(sequence, _)| sequence) {
            return;
        }
        let was_frozen = self.suspended().is_some();
        self.suspension = (sequence != 0).then_some((sequence, self.sluggishness.max(TICK)));
        match self.suspension {
            None => ledger.is_now(self.id, Activity::Running),
            Some(_) if was_frozen => {}
            Some(_) => ledger.is_now(self.id, Activity::Stopping),
        }
    }
}
