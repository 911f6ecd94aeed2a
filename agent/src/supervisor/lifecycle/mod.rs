//! When a run's processes get which signal: its time limit, lease, suspension and ending. The time
//! is passed in and the steps are returned, so nothing here touches a process.

#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use muster_proto::UNLIMITED;
use muster_proto::pb::{EndCause, Ending, RunOrder, SignalScope, WarningSignal};
use nix::libc::{SIGCONT, SIGKILL, SIGTERM, SIGTSTP};

use crate::run::Control;

/// How long processes have to act on SIGTSTP.
const SUSPEND_PAUSE: Duration = Duration::from_secs(1);
/// How long SIGTERM waits for the notice to reach the job's output, which may hang.
const NOTICE_WAIT: Duration = Duration::from_millis(500);
/// Between looks at processes that were told to stop or die.
const RECHECK: Duration = Duration::from_millis(50);

pub const LEASE_OVER: &str = "the node's lease ran out";
pub const ENDED_ON_NODE: &str = "the run was ended on its node";

#[derive(Debug, PartialEq)]
pub enum Step {
    SignalAll(i32),
    SignalScript(i32),
    SignalSteps(i32),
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
    /// OverTimeLimit, unless it is unlimited.
    over_time: Option<Duration>,
    /// Until it has been sent.
    warning: Option<WarningSignal>,
    warns_if_preempted: bool,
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
    pub fn new(now: Instant, warning: Option<WarningSignal>) -> Self {
        Self {
            stage: Stage::Running,
            started: now,
            time_limit: None,
            over_time: None,
            warning,
            warns_if_preempted: false,
            kill_wait: Duration::ZERO,
            suspension: None,
            displaced: false,
            last_signal: 0,
            cause: EndCause::Exited,
            lease_ends: None,
            fenced: false,
        }
    }

    pub fn warn_if_preempted(self, warns_if_preempted: bool) -> Self {
        Self { warns_if_preempted, ..self }
    }

    /// What to report once the processes have gone.
    pub fn cause(&self) -> EndCause {
        self.cause
    }

    /// Why it is a node failure, if it is one.
    pub fn detail(&self) -> &'static str {
        match self.cause {
            EndCause::NodeFailure if self.fenced => LEASE_OVER,
            EndCause::NodeFailure => ENDED_ON_NODE,
            _ => "",
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.stage, Stage::Running)
    }

    /// A job may still use its grace time.
    pub fn admits_steps(&self) -> bool {
        matches!(self.stage, Stage::Running | Stage::Grace(..))
    }

    pub fn is_terminating(&self) -> bool {
        matches!(self.stage, Stage::Terminating(_))
    }

    pub fn is_killing(&self) -> bool {
        matches!(self.stage, Stage::Killing(_) | Stage::Fencing(..))
    }

    /// Whether a suspension has been begun, and not lifted.
    pub fn is_suspending(&self) -> bool {
        self.suspension.is_some()
    }

    pub fn is_fenced(&self) -> bool {
        self.fenced
    }

    /// When to call `check_lease`, by the boot clock.
    pub fn lease_ends(&self) -> Option<u64> {
        self.lease_ends.filter(|_| !self.is_killing())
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
        self.over_time = (order.over_time != UNLIMITED).then(|| seconds(order.over_time));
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
        self.end_for(EndCause::NodeFailure, now);
    }

    pub fn end_for(&mut self, cause: EndCause, now: Instant) {
        if let Stage::Running = self.stage {
            self.cause = cause;
            self.stage = Stage::Grace(now, self.cause);
        }
    }

    /// Ends the steps of a run that is over of itself.
    pub fn wind_up(&mut self, now: Instant) {
        if let Stage::Running = self.stage {
            self.stage = Stage::Grace(now, EndCause::Exited);
        }
    }

    pub fn kill(&mut self, now: Instant) {
        self.suspension = None;
        if !self.is_killing() {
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
        let limit = self.time_limit.zip(self.over_time).map(|(limit, over)| self.started + limit + over);
        match self.stage {
            Stage::Running => self.suspension.as_ref().map_or(self.warn_at().or(limit), |held| held.check_at),
            Stage::Grace(until, _) => Some(limit.map_or(until, |limit| limit.min(until))),
            Stage::Announcing(at) | Stage::Terminating(at) | Stage::Killing(at) | Stage::Fencing(at, _) => Some(at),
        }
    }

    fn warn_at(&self) -> Option<Instant> {
        Some(self.started + self.time_limit?.saturating_sub(seconds(self.warning?.seconds)))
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
                if let Some(warning) = self.take_warning() {
                    return vec![warning];
                }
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

    fn take_warning(&mut self) -> Option<Step> {
        let WarningSignal { number, batch, .. } = self.warning.take()?;
        Some(if batch { Step::SignalScript(number) } else { Step::SignalSteps(number) })
    }

    fn deliver_signals(&mut self, order: &RunOrder, steps: &mut Vec<Step>) {
        for signal in &order.signals {
            if signal.sequence > self.last_signal {
                self.last_signal = signal.sequence;
                steps.extend(match signal.scope() {
                    _ if self.displaced && signal.number == SIGCONT => None,
                    SignalScope::Steps => Some(Step::SignalSteps(signal.number)),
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
                let warns = self.warns_if_preempted && ending.cause() == EndCause::Preempted && !self.displaced;
                let warning = if warns { self.take_warning() } else { None };
                if grace > 0 {
                    // The script is spared: its shell would die, and end the job before its tasks had had their time.
                    steps.extend([Step::SignalAll(SIGCONT), warning.unwrap_or(Step::SignalSteps(SIGTERM))]);
                } else {
                    steps.extend(warning);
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
