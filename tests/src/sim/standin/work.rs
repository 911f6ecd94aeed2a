//! A job's own processes on one node, and what signals and the time limit do to them.

use std::time::Duration;

use muster_proto::pb::{self, EndCause, RunDone};
use muster_proto::step;

use super::clock::{TICK, elapse, now, unix_seconds};
use super::machine::Surroundings;
use crate::sim::flaw::Flaw;
use crate::sim::ledger::{Activity, Ledger, PartId};

const SIGKILL: pb::Exit = pb::Exit { code: 0, signal: 9 };
const SIGTERM: pb::Exit = pb::Exit { code: 0, signal: 15 };
/// How long an interactive run waits for its srun or salloc.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(30);

/// What keeps the processes going.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Script {
        work: Duration,
        is_hog: bool,
    },
    /// An interactive run's first node, before and after its holder has come.
    Unclaimed,
    Held,
    /// A detached run's first node, or any run's later one: only the cluster or the time limit ends it.
    Steps,
}

pub struct Work {
    id: PartId,
    purpose: Purpose,
    lingers: Duration,
    /// How long SIGSTOP and SIGKILL take to have their effect.
    sluggishness: Duration,
    started: Duration,
    /// Without its suspensions.
    ran: Duration,
    time_limit: Duration,
    /// The suspension that was asked for, and how long until it has taken effect.
    suspension: Option<(u32, Duration)>,
    death: Option<Death>,
}

struct Death {
    left: Duration,
    cause: EndCause,
    exit: pb::Exit,
    /// It did all that it was meant to.
    is_natural: bool,
}

impl Work {
    pub fn new(id: PartId, purpose: Purpose, lingers: Duration, sluggishness: Duration) -> Self {
        let (ran, suspension, death) = Default::default();
        Self { id, purpose, lingers, sluggishness, started: now(), ran, time_limit: Duration::MAX, suspension, death }
    }

    /// The suspension that is in effect.
    pub fn suspended(&self) -> Option<u32> {
        self.suspension.filter(|(_, left)| left.is_zero()).map(|(sequence, _)| sequence)
    }

    pub fn is_killed(&self) -> bool {
        self.death.as_ref().is_some_and(|death| death.exit == SIGKILL)
    }

    pub fn kill(&mut self, ledger: &mut Ledger) {
        ledger.killed(&self.id);
        self.terminate(EndCause::NodeFailure, Duration::MAX);
        if let Some(death) = self.death.as_mut().filter(|death| !death.is_natural) {
            (death.left, death.exit) = (death.left.min(self.sluggishness), SIGKILL);
        }
    }

    fn terminate(&mut self, cause: EndCause, left: Duration) {
        self.death.get_or_insert(Death { left, cause, exit: SIGTERM, is_natural: false });
    }

    fn complete(&mut self, code: i32) {
        let exit = pb::Exit { code, signal: 0 };
        self.death.get_or_insert(Death { left: Duration::ZERO, cause: EndCause::Exited, exit, is_natural: true });
    }

    fn run_out_of_memory(&mut self, ledger: &mut Ledger) {
        ledger.befell(&self.id, EndCause::OutOfMemory);
        self.terminate(EndCause::OutOfMemory, Duration::ZERO);
    }

    /// Gives the result once the processes have gone.
    pub fn tick(&mut self, around: &mut Surroundings<'_>) -> Option<RunDone> {
        match (&self.death, &mut self.suspension) {
            (Some(_), _) => {}
            (None, Some((_, left))) => {
                let is_sham = around.flaw == Some(Flaw::StepsNotSuspended) && self.purpose == Purpose::Steps;
                if !left.is_zero() && elapse(left) {
                    around.ledger.is_now(&self.id, if is_sham { Activity::Running } else { Activity::Frozen });
                }
            }
            (None, None) if self.ran >= self.time_limit => {
                around.ledger.befell(&self.id, EndCause::TimeLimit);
                self.terminate(EndCause::TimeLimit, self.lingers);
            }
            (None, None) => self.run(around),
        }
        let death = self.death.as_mut()?;
        elapse(&mut death.left).then_some(())?;
        let (cause, exit, is_natural) = (death.cause, death.exit, death.is_natural);
        let steps = self.summaries(cause, exit);
        around.ledger.work_ended(&self.id, is_natural, &steps);
        let exit = (self.purpose != Purpose::Steps).then_some(exit);
        Some(RunDone { cause: cause.into(), exit, steps, ..Default::default() })
    }

    fn run(&mut self, around: &mut Surroundings<'_>) {
        self.ran += TICK;
        let ran = self.ran;
        match &mut self.purpose {
            Purpose::Script { .. } if around.flaw == Some(Flaw::EndlessJobs) => {}
            Purpose::Script { work, is_hog } => {
                *work = around.most_work.min(*work);
                match elapse(work) {
                    true if *is_hog => self.run_out_of_memory(around.ledger),
                    true => self.complete(0),
                    false => {}
                }
            }
            // Like a script, a wait that is known to be in vain is cut short once the faults are over.
            Purpose::Unclaimed
                if ran >= CLAIM_TIMEOUT || (ran >= around.most_work && around.ledger.has_lost_holder(self.id.run)) =>
            {
                around.ledger.count("allocations never claimed");
                self.abandon(around);
            }
            Purpose::Unclaimed | Purpose::Held | Purpose::Steps => {}
        }
    }

    /// The script, if there is one, and one step with a task on every node.
    fn summaries(&self, cause: EndCause, exit: pb::Exit) -> Vec<pb::StepSummary> {
        let is_script = matches!(self.purpose, Purpose::Script { .. });
        let summary = |id| pb::StepSummary {
            id,
            name: step::Name(id).to_string(),
            started: unix_seconds(self.started),
            ended: unix_seconds(now()),
            tasks: 1,
            cpus: 1,
            exit: Some(exit),
            cause: if cause == EndCause::NodeFailure { EndCause::Cancelled } else { cause }.into(),
            usage: Some(pb::Usage { user_cpu_ms: self.ran.as_millis() as u64, ..Default::default() }),
            nodes: Vec::new(),
        };
        is_script.then_some(step::BATCH).into_iter().chain([0]).map(summary).collect()
    }

    /// Says whether the caller now holds the run.
    pub fn hold(&mut self) -> bool {
        let is_free = self.purpose == Purpose::Unclaimed && self.death.is_none();
        if is_free {
            self.purpose = Purpose::Held;
        }
        is_free
    }

    pub fn release(&mut self, release: pb::Release, ledger: &mut Ledger) {
        match self.death {
            Some(_) => {}
            None if release.out_of_memory => self.run_out_of_memory(ledger),
            None => self.complete(release.exit.unwrap_or_default().code),
        }
    }

    /// Nobody holds the run, or ever will.
    pub fn abandon(&mut self, around: &mut Surroundings<'_>) {
        around.ledger.abandoned(&self.id);
        self.purpose = Purpose::Held;
        if around.flaw != Some(Flaw::HolderNotWatched) {
            self.terminate(EndCause::Cancelled, self.lingers);
            self.kill_if_suspended(self.suspension.is_some(), around.ledger);
        }
    }

    pub fn obey(&mut self, order: &pb::RunOrder, ledger: &mut Ledger) {
        self.time_limit = Duration::from_secs(order.time_limit.into());
        ledger.limited(&self.id, order.time_limit);
        if let Some(stop) = order.stop.as_ref().filter(|_| self.death.is_none()) {
            ledger.told_to_stop(&self.id, stop);
            self.terminate(EndCause::Exited, self.lingers);
        }
        if self.death.is_none() {
            return self.suspend(order.suspension, ledger);
        }
        self.kill_if_suspended(order.suspension != 0, ledger);
        if order.suspension == 0 && !self.is_killed() && self.suspension.take().is_some() {
            ledger.is_now(&self.id, Activity::Running);
        }
    }

    /// Its CPUs may be another's, so it gets no time to clean up.
    fn kill_if_suspended(&mut self, is_suspended: bool, ledger: &mut Ledger) {
        if is_suspended && !self.is_killed() {
            if self.suspension.is_none() {
                ledger.is_now(&self.id, Activity::Stopping);
            }
            ledger.note_count("suspended runs killed", &self.id);
            self.kill(ledger);
        }
    }

    /// Sequence 0 resumes it.
    fn suspend(&mut self, sequence: u32, ledger: &mut Ledger) {
        if sequence == self.suspension.map_or(0, |(sequence, _)| sequence) {
            return;
        }
        let was_frozen = self.suspended().is_some();
        self.suspension = (sequence != 0).then_some((sequence, self.sluggishness.max(TICK)));
        match self.suspension {
            None => ledger.is_now(&self.id, Activity::Running),
            Some(_) if was_frozen => {}
            Some(_) => ledger.is_now(&self.id, Activity::Stopping),
        }
    }
}
