//! A run's supervisor on one node: it takes the run through the prolog, the work and the epilog, and
//! enforces the lease.

use std::time::Duration;

use muster_agent::{Control, HostEvent, RunSpec};
use muster_proto::pb::{self, EndCause, JobKind, RunDone};
use rand::rngs::StdRng;

use super::clock::{TICK, elapse, mostly_brief};
use super::machine::{Surroundings, Trouble};
use super::script::Script;
use super::work::{Purpose, Work};
use crate::sim::flaw::Flaw;
use crate::sim::ledger::{Cue, PartId};

/// Fencing allows 2 s for a SIGKILL to take effect.
const SLOWEST_KILL_MS: u64 = 1950;
/// For how long a failed look-up of the owner is retried.
const LOOK_UP_PATIENCE: Duration = Duration::from_millis(400);

enum Stage {
    LookUp,
    Prolog,
    /// For the other prologs, or to be resumed.
    Waiting,
    Working(Work),
    /// What is left does no work, and will not give up its memory and devices.
    Remains(RunDone),
    Epilog(RunDone),
}

pub struct Supervisor {
    pub id: PartId,
    stage: Stage,
    /// In this stage.
    spent: Duration,
    order: pb::RunOrder,
    /// By its machine's clock.
    pub lease_ends: Option<u64>,
    /// It ends with the job's processes, since the spool is gone.
    pub is_orphan: bool,
    has_passed_prolog: bool,
    purpose: Purpose,
    lingers: Duration,
    sluggishness: Duration,
    /// How long the site's programs take, and may take.
    prolog: Duration,
    epilog: Option<Duration>,
    prolog_timeout: Duration,
    unkillable_timeout: Duration,
    /// What the agent knows already.
    told: Vec<HostEvent>,
}

pub fn failed(cause: EndCause) -> RunDone {
    RunDone { cause: cause.into(), ..Default::default() }
}

impl Supervisor {
    pub fn new(id: PartId, spec: &RunSpec, execution: &pb::ExecutionConfig, random: &mut StdRng) -> Self {
        let mut time = |chance, longest_ms| mostly_brief(random, chance, longest_ms);
        let request = spec.launch.job.as_ref().and_then(|job| job.spec.as_ref()?.request.as_ref());
        let (purpose, lingers) = match request.map(pb::JobRequest::kind).filter(|_| spec.control.order.batch) {
            Some(JobKind::Batch) => {
                let Script { work, lingers, is_hog } = Script::read(&spec.launch.script);
                (Purpose::Script { work, is_hog }, lingers)
            }
            Some(JobKind::Interactive) => (Purpose::Unclaimed, time(0.3, 800)),
            Some(JobKind::Detached) | None => (Purpose::Steps, time(0.3, 800)),
        };
        Self {
            id,
            stage: Stage::LookUp,
            spent: Duration::ZERO,
            order: spec.control.order.clone(),
            lease_ends: spec.control.lease_ends,
            is_orphan: false,
            has_passed_prolog: false,
            purpose,
            lingers,
            sluggishness: time(0.3, SLOWEST_KILL_MS),
            prolog: time(0.2, 600),
            epilog: (!execution.epilog.is_empty()).then(|| time(0.2, 600)),
            prolog_timeout: Duration::from_secs(execution.prolog_timeout.into()),
            unkillable_timeout: Duration::from_secs(execution.unkillable_timeout.into()),
            told: Vec::new(),
        }
    }

    pub fn work(&mut self) -> Option<&mut Work> {
        match &mut self.stage {
            Stage::Working(work) => Some(work),
            _ => None,
        }
    }

    fn enter(&mut self, stage: Stage) {
        (self.stage, self.spent) = (stage, Duration::ZERO);
    }

    fn is_before_work(&self) -> bool {
        matches!(self.stage, Stage::LookUp | Stage::Prolog | Stage::Waiting)
    }

    /// A new agent is told everything again.
    pub fn adopted(&mut self) {
        self.told.clear();
    }

    /// What has become true since the agent was last told.
    pub fn news(&mut self) -> Vec<HostEvent> {
        let run = self.id.run;
        let suspended = match &self.stage {
            Stage::Working(work) => work.suspended(),
            _ => Some(self.order.suspension).filter(|&sequence| sequence != 0 && self.is_before_work()),
        };
        let is_stuck = matches!(self.stage, Stage::Remains(_)) && self.spent >= self.unkillable_timeout;
        let ending = match &self.stage {
            Stage::Remains(done) if is_stuck => Some(done),
            Stage::Epilog(done) if self.epilog.is_some() => Some(done),
            _ => None,
        };
        let facts = [
            ending.map(|done| HostEvent::Ending(run, RunDone { steps: Vec::new(), ..done.clone() })),
            self.has_passed_prolog.then_some(HostEvent::Ready(run)),
            suspended.map(|sequence| HostEvent::Suspended(run, sequence)),
            is_stuck.then(|| HostEvent::Stuck(run, "Kill task failed".into())),
        ];
        let news: Vec<_> = facts.into_iter().flatten().filter(|fact| !self.told.contains(fact)).collect();
        self.told.extend_from_slice(&news);
        news
    }

    /// Gives the result once nothing is left.
    pub fn tick(&mut self, around: &mut Surroundings<'_>) -> Option<RunDone> {
        self.enforce_lease(around);
        self.spent += TICK;
        match &mut self.stage {
            Stage::LookUp => self.look_up(around),
            Stage::Prolog => self.run_prolog(around),
            Stage::Waiting => self.start_if_told(around),
            Stage::Working(work) => {
                let done = work.tick(around)?;
                self.enter(Stage::Remains(done));
            }
            Stage::Remains(_) if around.troubles.contains(&Trouble::Unkillable) && !self.is_orphan => {
                if self.spent == self.unkillable_timeout {
                    around.ledger.note_count("processes that would not die", &self.id);
                }
            }
            Stage::Remains(done) => {
                let done = std::mem::take(done);
                self.enter(Stage::Epilog(done));
            }
            Stage::Epilog(done) => {
                if let Some(left) = self.epilog.as_mut().filter(|_| !self.is_orphan) {
                    elapse(left).then_some(())?;
                    if around.troubles.contains(&Trouble::EpilogFails) {
                        around.ledger.epilog_failed(&self.id);
                        done.drain_reason = "Epilog error".into();
                    }
                }
                around.ledger.left(&self.id);
                return Some(done.clone());
            }
        }
        None
    }

    fn enforce_lease(&mut self, around: &mut Surroundings<'_>) {
        let is_ignored = match around.flaw {
            Some(Flaw::LeaseNotEnforced) => true,
            Some(Flaw::StepsNotFenced) => !self.order.batch,
            _ => false,
        };
        let has_something_to_end = self.is_before_work() || self.work().is_some_and(|work| !work.is_killed());
        if self.lease_ends.is_some_and(|end| around.clock >= end) && has_something_to_end && !is_ignored {
            around.ledger.lease_ran_out(&self.id);
            self.kill(around);
        }
    }

    fn kill(&mut self, around: &mut Surroundings<'_>) {
        if let Some(work) = self.work() {
            work.kill(around.ledger);
        } else if self.is_before_work() {
            self.enter(Stage::Epilog(failed(EndCause::NodeFailure)));
        }
    }

    fn give_up(&mut self, cause: EndCause, detail: &str, around: &mut Surroundings<'_>) {
        around.ledger.befell(&self.id, cause);
        self.enter(Stage::Epilog(RunDone { detail: detail.into(), ..failed(cause) }));
    }

    fn look_up(&mut self, around: &mut Surroundings<'_>) {
        match around.troubles.contains(&Trouble::NoDirectory) {
            true if self.spent < LOOK_UP_PATIENCE => {}
            true => self.give_up(EndCause::UnknownUser, "the directory does not answer", around),
            false if self.order.prolog => self.enter(Stage::Prolog),
            false => {
                self.enter(Stage::Waiting);
                self.start_if_told(around);
            }
        }
    }

    fn run_prolog(&mut self, around: &mut Surroundings<'_>) {
        match around.troubles {
            _ if self.spent > self.prolog_timeout => {
                around.ledger.count("prologs that timed out");
                self.give_up(EndCause::PrologFailed, "it timed out", around);
            }
            troubles if self.spent < self.prolog || troubles.contains(&Trouble::PrologHangs) => {}
            troubles if troubles.contains(&Trouble::PrologFails) => {
                self.give_up(EndCause::PrologFailed, "it exited with 1", around);
            }
            _ => {
                around.ledger.prolog_passed(self.id.run, Some(&self.id.node));
                around.ledger.cue(Cue::Prolog, &self.id.node);
                self.has_passed_prolog = true;
                self.enter(Stage::Waiting);
            }
        }
    }

    fn start_if_told(&mut self, around: &mut Surroundings<'_>) {
        let waits = self.order.waiting && around.flaw != Some(Flaw::PrologsNotAwaited);
        if self.order.stop.is_some() {
            self.enter(Stage::Epilog(RunDone::default()));
        } else if !waits && self.order.suspension == 0 {
            around.ledger.work_started(&self.id);
            let mut work = Work::new(self.id.clone(), self.purpose, self.lingers, self.sluggishness);
            work.obey(&self.order, around.ledger);
            self.enter(Stage::Working(work));
        }
    }

    pub fn obey(&mut self, control: &Control, around: &mut Surroundings<'_>) {
        if control.kill {
            around.ledger.note_count("stale runs killed", &self.id);
            return self.kill(around);
        }
        self.lease_ends = control.lease_ends.map(|end| end.max(self.lease_ends.unwrap_or(0)));
        self.order.clone_from(&control.order);
        if let Some(work) = self.work() {
            work.obey(&control.order, around.ledger);
        }
    }
}
