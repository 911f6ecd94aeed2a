//! One run of the simulation: it steps the cluster for as long as a script asks, and stops at the first
//! failed check.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::task::JoinHandle;

use super::accounting::Accounting;
use super::cluster::Cluster;
use super::flaw::{self, Flaw};
use super::ledger::{Check, Ledger, SharedLedger};
use super::report::{Report, Trial};
use super::schedule::{Schedule, TROUBLE};
use super::site::Site;
use super::standin::clock::now;
use super::users::{self, Client, operator};

/// How long a script may wait for anything, such as for every job to finish once the faults are over.
const PATIENCE: Duration = Duration::from_secs(120);

/// Jobs are cut down to this once the faults are over, when there is little more to learn from them.
const LAST_WORK: Duration = Duration::from_secs(2);

/// Tokio would keep a task's panic to itself.
static PANICS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// A check has failed, and the ledger knows which.
pub struct Halt;

pub type Going<T = ()> = Result<T, Halt>;

pub struct World {
    pub cluster: Cluster,
    pub ledger: SharedLedger,
    pub random: StdRng,
    faults: Option<Schedule>,
}

/// Must be its process's only run: tokio's task ids are process-wide, and decide the order of drops.
pub fn run(trial: Trial, prints_timeline: bool) -> Report {
    let default_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        PANICS.lock().push(panic.to_string());
        default_hook(panic);
    }));
    muster_raft::seed_thread_randomness(trial.seed);
    let mut random = StdRng::seed_from_u64(trial.seed);
    let site = match trial.scenario {
        Some(scenario) => scenario.site(Site::new(&mut random)),
        // Every other seed has accounts, so that a few seeds try both kinds of site.
        None if trial.seed.is_multiple_of(2) => {
            Site { accounting: Some(Accounting::varied(&mut random)), ..Site::varied(&mut random) }
        }
        None => Site::varied(&mut random),
    };
    let is_extended = trial.scenario.is_none() && trial.seed % 4 >= 2 && !trial.plain;
    let site = Arc::new(if is_extended { site.extended(&mut random) } else { site });
    let ledger = Arc::new(Mutex::new(Ledger::new(site.clone(), prints_timeline)));
    let cluster = Cluster::new(site, StdRng::from_rng(&mut random), trial.flaw, ledger.clone());
    let mut world = World { cluster, ledger: ledger.clone(), random, faults: None };
    if world.cluster.site.has_web {
        (0..world.cluster.logins.len()).for_each(|login| drop(world.spawn(login, |root| users::watch(root, login))));
    }
    let played = match trial.scenario {
        Some(scenario) => scenario.play(&mut world),
        None => world.chaos(trial.seed),
    };
    let is_settled = played.and_then(|()| world.settle()).is_ok();
    // Taking the hosts down is no part of the run.
    std::mem::forget(world);
    let mut ledger = ledger.lock();
    ledger.audit(is_settled);
    ledger.report(trial)
}

impl World {
    fn chaos(&mut self, seed: u64) -> Going {
        let mut users = Vec::new();
        if let Some(accounting) = self.cluster.site.accounting {
            self.found_accounts(Some(accounting))?;
            users.push(self.spawn(1, |root| users::keep_accounts(root, accounting, TROUBLE)));
        }
        self.faults = Some(Schedule::new(seed, &mut self.random, &mut self.ledger.lock()));
        for login in 0..self.cluster.logins.len() {
            users.push(self.spawn(login, |client| users::work(client, login, TROUBLE)));
        }
        if self.cluster.site.has_operator {
            let chores = self.cluster.chores.clone();
            users.push(self.spawn(0, |root| operator::work(root, chores, TROUBLE)));
        }
        if self.cluster.site.has_web {
            users.push(self.spawn(0, |root| users::steward::work(root, TROUBLE)));
            users.push(self.spawn(1, |root| users::bearer::work(root, TROUBLE)));
        }
        while self.faults.take_if(|faults| faults.is_over()).is_none() {
            self.step()?;
        }
        self.ledger.lock().note(format_args!("the faults are over"));
        self.cluster.machines.values().for_each(|machine| machine.lock().most_work = LAST_WORK);
        self.until("the users' last calls to return", |_| users.iter().all(JoinHandle::is_finished))
    }

    /// With `limited`, they get limits that suit such a site.
    pub fn found_accounts(&mut self, limited: Option<Accounting>) -> Going {
        self.call("the first accounts", |root| root.found_accounts(limited)).map(drop)
    }

    fn settle(&mut self) -> Going {
        self.call("the cluster to settle", users::settle)?;
        self.until("the watchers to catch up", |ledger| ledger.events.have_reached_all())?;
        let guest = self.cluster.guest.clone().expect("there is a login host");
        self.call("the guest's calls", |root| operator::try_guest(root, guest))
    }

    /// Ends with the processes' turn, so that a fault can come before what they sent has left their hosts.
    fn step(&mut self) -> Going {
        self.cluster.deliver();
        self.ledger.lock().replicas.fresh_starts.clear();
        self.cluster.compute();
        self.cluster.obey_reboots();
        self.cluster.obey_outlets();
        if let Some(faults) = &mut self.faults {
            faults.advance(&mut self.cluster);
        }

        let is_harmed = self.cluster.is_harmed();
        let (flaw, mut ledger) = (self.cluster.flaw, self.ledger.lock());
        if flaw == Some(Flaw::LaunchBeforeCommit) {
            flaw::launch_early(&mut ledger);
        }
        ledger.end_tick(is_harmed);
        PANICS.lock().drain(..).for_each(|panic| ledger.fail(Check::Alive, panic));
        // A planted bug's run goes on until the check that is on trial fails, if it can.
        let halts = |&check: &Check| check == Check::Alive || flaw.is_none_or(|flaw| flaw.check() == check);
        if ledger.failures.keys().any(halts) { Err(Halt) } else { Ok(()) }
    }

    pub fn until(&mut self, what: &str, mut is_met: impl FnMut(&Ledger) -> bool) -> Going {
        let deadline = now() + PATIENCE;
        while !is_met(&self.ledger.lock()) {
            if now() >= deadline {
                let mut ledger = self.ledger.lock();
                let cause = format!("waited {PATIENCE:?} for {what}{}", ledger.unsettled);
                ledger.fail(Check::Progress, cause);
                return Err(Halt);
            }
            self.step()?;
        }
        Ok(())
    }

    pub fn pass(&mut self, time: Duration) -> Going {
        let end = now() + time;
        self.until("time to pass", |_| now() >= end)
    }

    pub fn spawn<F: Future<Output: Send> + Send + 'static>(
        &mut self,
        login: usize,
        task: impl FnOnce(Client) -> F,
    ) -> JoinHandle<F::Output> {
        let (process, agents) = &self.cluster.logins[login];
        let (machines, random) = (self.cluster.machines.clone(), StdRng::from_rng(&mut self.random));
        let ports = self.cluster.ports.clone();
        let client = Client::new(agents.clone(), machines, ports, random, self.cluster.flaw, self.ledger.clone());
        process.runtime.spawn(task(client))
    }

    /// Runs `task` on a login host, and the cluster until it is done.
    pub fn call<F: Future<Output: Send> + Send + 'static>(
        &mut self,
        what: &str,
        task: impl FnOnce(Client) -> F,
    ) -> Going<F::Output> {
        let task = self.spawn(0, task);
        self.until(what, |_| task.is_finished())?;
        self.cluster.logins[0].0.runtime.block_on(task).map_err(|_| Halt)
    }
}
