//! When a run's processes get which signal: its time limit, lease, suspension and ending. The time
//! is passed in and the steps are returned, so nothing here touches a process.

use std::time::{Duration, Instant};

use muster_proto::UNLIMITED;
use muster_proto::pb::{EndCause, Ending, RunOrder, SignalScope};
use nix::libc::{SIGCONT, SIGKILL, SIGTERM, SIGTSTP};

use crate::run::Control;

/// How long processes have to act on SIGTSTP.
const SUSPEND_PAUSE: Duration = Duration::from_secs(1);
/// How long SIGTERM waits for the notice to reach the job's output, which may hang.
const NOTICE_WAIT: Duration = Duration::from_millis(500);
/// Between looks at processes that were told to stop or die.
const RECHECK: Duration = Duration::from_millis(50);

pub const LEASE_OVER: &str = "the node's lease ran out";

#[derive(Debug, PartialEq)]
pub enum Step {
    SignalAll(i32),
    SignalScript(i32),
    /// SIGKILL for all but the process that is writing the notice.
    KillJob,
    /// Say in the job's output why it is ending, then call `announced`.
    Announce(EndCause),
    /// Send SIGSTOP if `force`, or if nothing runs any more; call `stopped` once all have stopped.
    Freeze {
        force: bool,
    },
}

/// A stage that names an instant gives way to the next at that instant.
#[derive(Clone, Copy)]
enum Stage {
    Running,
    Grace(Instant, EndCause),
    Announcing(Instant),
    Terminating(Instant),
    /// Repeats, since a process may fork between being listed and being killed.
    Killing(Instant),
    /// As `Killing`, but the notice is spared until the second instant.
    Fencing(Instant, Instant),
}

struct Suspension {
    sequence: u32,
    since: Instant,
    /// None once every process has stopped.
    check_at: Option<Instant>,
}

pub struct Lifecycle {
    stage: Stage,
    /// Moves forward by the length of each suspension.
    started: Instant,
    time_limit: Option<Duration>,
    kill_wait: Duration,
    suspension: Option<Suspension>,
    /// The replicas count the run as suspended, so its CPUs may be another's and it must not be continued.
    displaced: bool,
    last_signal: u32,
    cause: EndCause,
    /// By the boot clock.
    lease_ends: Option<u64>,
    fenced: bool,
}

impl Lifecycle {
    pub fn new(now: Instant) -> Self {
        Self {
            stage: Stage::Running,
            started: now,
            time_limit: None,
            kill_wait: Duration::ZERO,
            suspension: None,
            displaced: false,
            last_signal: 0,
            cause: EndCause::Exited,
            lease_ends: None,
            fenced: false,
        }
    }

    /// What to report once the processes have gone.
    pub fn cause(&self) -> EndCause {
        self.cause
    }

    /// Why it is a node failure, if it is one.
    pub fn detail(&self) -> &'static str {
        match self.cause {
            EndCause::NodeFailure if self.fenced => LEASE_OVER,
            EndCause::NodeFailure => "the run was ended on its node",
            _ => "",
        }
    }

    pub fn is_fenced(&self) -> bool {
        self.fenced
    }

    /// When to call `check_lease`, by the boot clock.
    pub fn lease_ends(&self) -> Option<u64> {
        self.lease_ends.filter(|_| !matches!(self.stage, Stage::Killing(_) | Stage::Fencing(..)))
    }

    /// Kills the run if its lease is over at `clock`, whether it is running, suspended or ending.
    pub fn check_lease(&mut self, clock: u64, now: Instant) -> Vec<Step> {
        if self.lease_ends().is_none_or(|end| clock < end) {
            return Vec::new();
        }
        self.abandon(now);
        (self.fenced, self.suspension) = (true, None);
        self.stage = Stage::Fencing(now + RECHECK, now + NOTICE_WAIT);
        vec![Step::SignalAll(SIGKILL), Step::Announce(EndCause::NodeFailure)]
    }

    /// The suspension that has taken effect.
    pub fn suspended(&self) -> Option<u32> {
        self.suspension.as_ref().filter(|held| held.check_at.is_none()).map(|held| held.sequence)
    }

    pub fn obey(&mut self, control: &Control, now: Instant) -> Vec<Step> {
        let mut steps = Vec::new();
        if control.kill {
            self.abandon(now);
            self.kill(now);
            return steps;
        }
        let order = &control.order;
        self.kill_wait = seconds(control.kill_wait);
        self.lease_ends = control.lease_ends.map(|end| end.max(self.lease_ends.unwrap_or(0)));
        self.time_limit = (!matches!(order.time_limit, 0 | UNLIMITED)).then(|| seconds(order.time_limit));
        self.displaced = order.suspension != 0;
        self.deliver_signals(order, &mut steps);
        match (&order.stop, self.stage) {
            (_, Stage::Terminating(_)) if self.displaced => self.kill(now),
            (Some(ending), _) => self.stop(ending, now, &mut steps),
            (None, Stage::Running) => self.set_suspension(order.suspension, now, &mut steps),
            (None, _) => {}
        }
        steps
    }

    /// Ends the run for a reason of the node's, such as a shutdown.
    pub fn abandon(&mut self, now: Instant) {
        if let Stage::Running = self.stage {
            self.cause = EndCause::NodeFailure;
            self.stage = Stage::Grace(now, self.cause);
        }
    }

    pub fn kill(&mut self, now: Instant) {
        self.suspension = None;
        if !matches!(self.stage, Stage::Fencing(..)) {
            self.stage = Stage::Killing(now);
        }
    }

    pub fn announced(&mut self, now: Instant) {
        if let Stage::Announcing(until) = &mut self.stage {
            *until = now;
        }
    }

    pub fn stopped(&mut self) {
        if let Some(suspension) = &mut self.suspension {
            suspension.check_at = None;
        }
    }

    /// When `advance` next has something to do.
    pub fn wake_at(&self) -> Option<Instant> {
        let limit = self.time_limit.map(|limit| self.started + limit);
        match self.stage {
            Stage::Running => self.suspension.as_ref().map_or(limit, |held| held.check_at),
            Stage::Grace(until, _) => Some(limit.map_or(until, |limit| limit.min(until))),
            Stage::Announcing(at) | Stage::Terminating(at) | Stage::Killing(at) | Stage::Fencing(at, _) => Some(at),
        }
    }

    pub fn advance(&mut self, now: Instant) -> Vec<Step> {
        if self.wake_at().is_none_or(|at| now < at) {
            return Vec::new();
        }
        match (self.stage, &mut self.suspension) {
            (Stage::Running, Some(suspension)) => {
                suspension.check_at = Some(now + RECHECK);
                vec![Step::Freeze { force: now >= suspension.since + SUSPEND_PAUSE }]
            }
            (Stage::Running, None) => {
                self.cause = EndCause::TimeLimit;
                self.stage = Stage::Announcing(now + NOTICE_WAIT);
                vec![Step::Announce(self.cause)]
            }
            (Stage::Grace(_, cause), _) => {
                self.stage = Stage::Announcing(now + NOTICE_WAIT);
                vec![Step::Announce(cause)]
            }
            (Stage::Announcing(_), _) if !self.displaced => {
                self.stage = Stage::Terminating(now + self.kill_wait);
                vec![Step::SignalAll(SIGCONT), Step::SignalAll(SIGTERM)]
            }
            (Stage::Fencing(_, spared_until), _) if now < spared_until => {
                self.stage = Stage::Fencing(now + RECHECK, spared_until);
                vec![Step::KillJob]
            }
            (Stage::Announcing(_) | Stage::Terminating(_) | Stage::Killing(_) | Stage::Fencing(..), _) => {
                self.stage = Stage::Killing(now + RECHECK);
                vec![Step::SignalAll(SIGKILL)]
            }
        }
    }

    fn deliver_signals(&mut self, order: &RunOrder, steps: &mut Vec<Step>) {
        for signal in &order.signals {
            if signal.sequence > self.last_signal {
                self.last_signal = signal.sequence;
                steps.extend(match signal.scope() {
                    _ if self.displaced && signal.number == SIGCONT => None,
                    // The script is not a step, and it is all that a run has.
                    SignalScope::Steps => None,
                    SignalScope::Batch => Some(Step::SignalScript(signal.number)),
                    SignalScope::Full => Some(Step::SignalAll(signal.number)),
                });
            }
        }
    }

    fn stop(&mut self, ending: &Ending, now: Instant, steps: &mut Vec<Step>) {
        let grace = if self.displaced { 0 } else { ending.grace };
        let until = now + seconds(grace);
        match self.stage {
            Stage::Running => {
                self.end_suspension(now);
                if grace > 0 {
                    steps.extend([Step::SignalAll(SIGCONT), Step::SignalAll(SIGTERM)]);
                }
            }
            // A later order can shorten the grace time, but a repeat must not extend it.
            Stage::Grace(earlier, _) if until < earlier => {}
            _ => return,
        }
        self.stage = Stage::Grace(until, ending.cause());
    }

    fn set_suspension(&mut self, sequence: u32, now: Instant, steps: &mut Vec<Step>) {
        if sequence == self.suspension.as_ref().map_or(0, |held| held.sequence) {
            return;
        }
        self.end_suspension(now);
        if sequence == 0 {
            steps.push(Step::SignalAll(SIGCONT));
        } else {
            steps.push(Step::SignalAll(SIGTSTP));
            self.suspension = Some(Suspension { sequence, since: now, check_at: Some(now + RECHECK) });
        }
    }

    fn end_suspension(&mut self, now: Instant) {
        if let Some(suspension) = self.suspension.take() {
            self.started += now - suspension.since;
        }
    }
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

#[cfg(test)]
mod tests {
    use muster_proto::pb::Signal;

    use super::Step::*;
    use super::*;

    fn control(order: RunOrder) -> Control {
        Control { order, kill_wait: 30, ..Control::default() }
    }

    #[test]
    fn suspended_time_does_not_count_and_the_limit_can_change() {
        let start = Instant::now();
        let at = |offset| start + seconds(offset);
        let order = |time_limit, suspension| control(RunOrder { time_limit, suspension, ..Default::default() });
        let mut run = Lifecycle::new(start);
        assert_eq!(run.obey(&order(60, 1), at(10)), [SignalAll(SIGTSTP)]);
        assert_eq!(run.advance(at(11)), [Freeze { force: true }]);
        run.stopped();
        assert_eq!((run.suspended(), run.wake_at()), (Some(1), None));
        assert_eq!(run.obey(&order(60, 0), at(110)), [SignalAll(SIGCONT)]);
        assert_eq!(run.wake_at(), Some(at(160)));
        run.obey(&order(120, 0), at(111));
        assert_eq!(run.advance(at(219)), []);
        assert_eq!(run.advance(at(220)), [Announce(EndCause::TimeLimit)]);
        assert_eq!(run.advance(at(221)), [SignalAll(SIGCONT), SignalAll(SIGTERM)]);
        assert_eq!(run.advance(at(250)), []);
        assert_eq!(run.advance(at(251)), [SignalAll(SIGKILL)]);
        assert_eq!(run.cause(), EndCause::TimeLimit);
    }

    #[test]
    fn a_grace_time_warns_once_and_only_shortens() {
        let start = Instant::now();
        let stop = |cause: EndCause, grace| {
            let ending = Ending { cause: cause.into(), grace, ..Default::default() };
            control(RunOrder { stop: Some(ending), ..Default::default() })
        };
        let mut run = Lifecycle::new(start);
        assert_eq!(run.obey(&stop(EndCause::Preempted, 60), start), [SignalAll(SIGCONT), SignalAll(SIGTERM)]);
        assert_eq!(run.obey(&stop(EndCause::Preempted, 60), start + seconds(5)), []);
        assert_eq!(run.wake_at(), Some(start + seconds(60)));
        run.obey(&stop(EndCause::Cancelled, 0), start + seconds(6));
        assert_eq!(run.advance(start + seconds(6)), [Announce(EndCause::Cancelled)]);
        assert_eq!(run.cause(), EndCause::Exited);
    }

    #[test]
    fn a_suspended_run_is_killed_without_being_continued() {
        let now = Instant::now();
        let suspended = RunOrder { suspension: 1, ..Default::default() };
        let ending = Ending { cause: EndCause::Cancelled.into(), grace: 60, ..Default::default() };
        let signals = vec![Signal { sequence: 1, number: SIGCONT, scope: SignalScope::Full.into() }];
        for cause in [EndCause::Cancelled, EndCause::NodeFailure] {
            let mut run = Lifecycle::new(now);
            run.obey(&control(suspended.clone()), now);
            assert_eq!(run.obey(&control(RunOrder { signals: signals.clone(), ..suspended.clone() }), now), []);
            if cause == EndCause::Cancelled {
                assert_eq!(run.obey(&control(RunOrder { stop: Some(ending.clone()), ..suspended.clone() }), now), []);
            } else {
                run.abandon(now);
            }
            assert_eq!(run.advance(now), [Announce(cause)]);
            run.announced(now);
            assert_eq!(run.advance(now), [SignalAll(SIGKILL)]);
        }
    }

    #[test]
    fn a_run_that_is_suspended_after_its_time_limit_gets_no_more_time() {
        let start = Instant::now();
        let order = |suspension| control(RunOrder { time_limit: 60, suspension, ..Default::default() });
        let mut run = Lifecycle::new(start);
        run.obey(&order(0), start);
        run.advance(start + seconds(60));
        assert_eq!(run.advance(start + seconds(61)), [SignalAll(SIGCONT), SignalAll(SIGTERM)]);
        run.obey(&order(1), start + seconds(62));
        assert_eq!(run.advance(start + seconds(62)), [SignalAll(SIGKILL)]);
        assert_eq!(run.cause(), EndCause::TimeLimit);
    }

    #[test]
    fn a_lease_only_grows_and_its_end_kills_even_a_suspended_run() {
        let now = Instant::now();
        let until = |lease_ends| Control { lease_ends, ..control(RunOrder { suspension: 1, ..Default::default() }) };
        let mut run = Lifecycle::new(now);
        for (given, in_force) in [(Some(5), Some(5)), (None, None), (Some(9), Some(9)), (Some(0), Some(9))] {
            run.obey(&until(given), now);
            assert_eq!(run.lease_ends(), in_force);
        }
        assert_eq!(run.check_lease(8, now), []);
        assert_eq!(run.check_lease(9, now), [SignalAll(SIGKILL), Announce(EndCause::NodeFailure)]);
        assert_eq!(run.obey(&until(Some(99)), now), []);
        assert_eq!(run.advance(now + RECHECK), [KillJob]);
        assert_eq!(run.advance(now + NOTICE_WAIT), [SignalAll(SIGKILL)]);
        assert_eq!((run.cause(), run.detail(), run.lease_ends()), (EndCause::NodeFailure, LEASE_OVER, None));
    }

    #[test]
    fn each_signal_is_delivered_once() {
        let now = Instant::now();
        let signals = [(1, SignalScope::Batch), (2, SignalScope::Steps), (3, SignalScope::Full)]
            .map(|(sequence, scope)| Signal { sequence, number: 10, scope: scope.into() });
        let first = |count| control(RunOrder { signals: signals[..count].into(), ..Default::default() });
        let mut run = Lifecycle::new(now);
        assert_eq!(run.obey(&first(1), now), [SignalScript(10)]);
        assert_eq!(run.obey(&first(3), now), [SignalAll(10)]);
        assert_eq!(run.obey(&first(3), now), []);
    }
}
