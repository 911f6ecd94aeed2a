//! The site's programs that a leader runs: PrologSlurmctld, EpilogSlurmctld and MailProg. Each dies with
//! the replica that runs it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use muster_controller::programs::{Call, Programs, Purpose};
use muster_proto::pb::RunId;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use tokio::time::sleep;

use super::clock::{TICK, mostly_brief, now};
use super::machine::Trouble;
use crate::sim::flaw::Flaw;
use crate::sim::ledger::{Cue, SharedLedger};
use crate::sim::site::PROLOG_TIMEOUT;

/// Clones are the same programs, on other replicas.
#[derive(Clone)]
pub struct SitePrograms {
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
        Self { troubles: Arc::default(), started: Arc::default(), random: Arc::new(random.into()), flaw, ledger }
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

    async fn call(self, call: Call) -> Result<(), String> {
        let purpose = call.purpose.expect("the site has no programs for power saving");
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
