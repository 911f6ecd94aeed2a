//! The site's programs that a leader runs: PrologSlurmctld, EpilogSlurmctld, MailProg and those of power saving.
//! Each dies with the replica that runs it, but what it has asked of an outlet happens all the same.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use muster_controller::programs::{Call, Programs, Purpose};
use muster_proto::pb::RunId;
use muster_slurm::hostlist;
use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::StdRng;
use tokio::time::sleep;

use super::clock::{TICK, mostly_brief, now};
use super::machine::Trouble;
use super::outlets::Outlets;
use crate::sim::flaw::Flaw;
use crate::sim::ledger::{Cue, SharedLedger};
use crate::sim::site::{PROLOG_TIMEOUT, PowerProgram, RESUME_TIMEOUT};

/// Some boots outlast ResumeTimeout.
const SLOWEST_BOOT_MS: u64 = 7000;

/// Clones are the same programs, on other replicas.
#[derive(Clone)]
pub struct SitePrograms {
    pub outlets: Outlets,
    troubles: Arc<Mutex<BTreeSet<Trouble>>>,
    /// What has been started, on any replica.
    started: Arc<Mutex<BTreeSet<Purpose>>>,
    random: Arc<Mutex<StdRng>>,
    flaw: Option<Flaw>,
    ledger: SharedLedger,
}

/// Tells the ledger of a prolog or epilog that is killed for taking too long.
struct Stopwatch {
    purpose: Purpose,
    started: Duration,
    ledger: SharedLedger,
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        match self.purpose {
            _ if now() + TICK < self.started + PROLOG_TIMEOUT => {}
            Purpose::Prolog(run) => self.ledger.lock().controller_prolog_failed(run),
            Purpose::Epilog(run) => self.ledger.lock().controller_epilog_ran(run),
            Purpose::Mail(_) => {}
        }
    }
}

impl SitePrograms {
    pub fn new(random: StdRng, flaw: Option<Flaw>, ledger: SharedLedger) -> Self {
        let (outlets, troubles, started) = Default::default();
        Self { outlets, troubles, started, random: Arc::new(random.into()), flaw, ledger }
    }

    pub fn set_trouble(&self, trouble: Trouble, begins: bool) {
        let mut troubles = self.troubles.lock();
        troubles.retain(|&other| other != trouble);
        troubles.extend(begins.then_some(trouble));
    }

    fn has(&self, trouble: Trouble) -> bool {
        self.troubles.lock().contains(&trouble)
    }

    async fn take_time(&self) {
        let time = mostly_brief(&mut self.random.lock(), 0.2, 600);
        sleep(time.max(TICK)).await;
    }

    async fn prolog(&self, run: RunId) -> Result<(), String> {
        self.take_time().await;
        while self.has(Trouble::PrologHangs) {
            sleep(4 * TICK).await;
        }
        if self.has(Trouble::PrologFails) {
            self.ledger.lock().controller_prolog_failed(run);
            return Err("it exited with 1".into());
        }
        self.ledger.lock().prolog_passed(run, None);
        Ok(())
    }

    fn switch(&self, program: PowerProgram, node: &str, at: Duration) {
        let mut random = self.random.lock();
        let slowest = if random.random_bool(0.1) { SLOWEST_BOOT_MS } else { 1000 };
        let booted = at + Duration::from_millis(random.random_range(100..slowest));
        self.ledger.lock().power_program_begins(program, node);
        match program {
            PowerProgram::Suspend if !self.has(Trouble::SuspendFails) => self.outlets.switch_off(node, at),
            PowerProgram::Resume if !self.has(Trouble::ResumeFails) => self.outlets.switch_on(node, booted),
            // The agent of a node that was never powered down registers only once it has started again.
            PowerProgram::ResumeFail if !self.outlets.is_off(node) && !self.ledger.lock().decided.is_on(node) => {
                self.outlets.switch_off(node, now());
                self.outlets.switch_on(node, booted);
            }
            _ => {}
        }
    }

    async fn save_power(self, call: Call) {
        let program = PowerProgram::ALL.into_iter().find(|program| call.programs == [program.path()]);
        let program = program.expect("the site has no other program without a purpose");
        let nodes = hostlist::expand(&call.arguments.concat()).expect("its argument is a hostlist");
        let time = mostly_brief(&mut self.random.lock(), 0.3, 600).max(TICK);
        nodes.iter().for_each(|node| self.switch(program, node, now() + time));
        sleep(time).await;
        if self.flaw == Some(Flaw::LateSuspend) && program == PowerProgram::Resume {
            tokio::spawn(async move {
                sleep(RESUME_TIMEOUT / 2).await;
                nodes.iter().for_each(|node| self.switch(PowerProgram::Suspend, node, now()));
            });
        }
    }

    async fn call(self, call: Call) -> Result<(), String> {
        let Some(purpose) = call.purpose else {
            self.save_power(call).await;
            return Ok(());
        };
        if self.started.lock().insert(purpose) {
            self.ledger.lock().cue(Cue::Program, "");
        } else {
            self.ledger.lock().note_count("programs run again", format_args!("{purpose:?}"));
            if self.flaw == Some(Flaw::MailNotRepeated) && matches!(purpose, Purpose::Mail(_)) {
                return Ok(());
            }
        }
        let _stopwatch = Stopwatch { purpose, started: now(), ledger: self.ledger.clone() };
        match purpose {
            Purpose::Prolog(run) => self.prolog(run).await?,
            Purpose::Epilog(run) => {
                self.ledger.lock().controller_epilog_started(run);
                self.take_time().await;
                self.ledger.lock().controller_epilog_ran(run);
            }
            Purpose::Mail(number) => {
                self.take_time().await;
                self.ledger.lock().mailed(number, &call.variables);
            }
        }
        Ok(())
    }
}

impl Programs for SitePrograms {
    fn run(&self, call: Call) -> BoxFuture<'static, Result<(), String>> {
        self.clone().call(call).boxed()
    }
}
