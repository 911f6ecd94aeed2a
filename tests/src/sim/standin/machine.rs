//! A compute node. Its runs go on while its agent is dead, as under real supervisors, and it tells the
//! ledger what really runs.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use muster_agent::{Control, Host, HostEvent, RunSpec};
use muster_proto::pb::{self, EndCause, RunDone, RunId};
use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tokio::sync::Notify;

use super::clock::now;
use super::script::{self, SIGTERM, Script, elapse};
use crate::sim::flaw::Flaw;
use crate::sim::ledger::{Cue, SharedLedger};
use crate::sim::site;

/// In thousandths of the true rate. Fencing allows for a clock that is 9% slow.
const CLOCK_RATES: [u64; 5] = [910, 910, 1000, 1000, 1090];
/// Fencing allows 2 s for a SIGKILL to take effect.
const SLOWEST_KILL_MS: u64 = 1950;

pub struct Machine {
    name: String,
    /// No script has more work left than this.
    pub most_work: Duration,
    pub is_spool_full: bool,
    boots: u32,
    booted: Duration,
    clock_rate: u64,
    spools: u32,
    agents: u32,
    runs: BTreeMap<RunId, Run>,
    /// Scripts whose records are lost, so that only their leases can stop them.
    orphans: BTreeMap<RunId, Script>,
    events: VecDeque<HostEvent>,
    has_events: Arc<Notify>,
    random: StdRng,
    flaw: Option<Flaw>,
    ledger: SharedLedger,
}

enum Run {
    Recording(Box<RunSpec>, Duration),
    Recorded(Box<RunSpec>),
    Live(Script),
    Done(RunDone),
}

fn failed(cause: EndCause) -> RunDone {
    RunDone { cause: cause.into(), ..Default::default() }
}

impl Machine {
    pub fn new(name: &str, mut random: StdRng, flaw: Option<Flaw>, ledger: SharedLedger) -> Self {
        let (runs, orphans, events, has_events) = Default::default();
        Self {
            name: name.to_owned(),
            most_work: Duration::MAX,
            is_spool_full: false,
            boots: 0,
            booted: now(),
            clock_rate: *CLOCK_RATES.choose(&mut random).expect("there are rates"),
            spools: 0,
            agents: 0,
            runs,
            orphans,
            events,
            has_events,
            random,
            flaw,
            ledger,
        }
    }

    fn incarnation(&self) -> String {
        format!("boot {} spool {}", self.boots, self.spools)
    }

    fn clock(&self) -> u64 {
        1 + (now() - self.booted).as_millis() as u64 * self.clock_rate / 1000
    }

    fn tell(&mut self, events: impl IntoIterator<Item = HostEvent>) {
        self.events.extend(events);
        if !self.events.is_empty() {
            self.has_events.notify_one();
        }
    }

    pub fn tick(&mut self) {
        let clock = if self.flaw == Some(Flaw::LeaseNotEnforced) { 0 } else { self.clock() };
        let (mut events, mut ledger) = (Vec::new(), self.ledger.lock());
        self.orphans.retain(|_, script| !matches!(script.tick(clock, &mut ledger), Some(HostEvent::Done(..))));
        for (&id, run) in &mut self.runs {
            let mut event = match run {
                Run::Recording(spec, left) => match elapse(left) {
                    false => None,
                    true if self.is_spool_full => {
                        ledger.note_count("runs that could not be recorded", id);
                        Some(HostEvent::Done(id, failed(EndCause::NodeCannotLaunch)))
                    }
                    true => {
                        ledger.cue(Cue::Launch, &self.name);
                        *run = Run::Recorded(std::mem::take(spec));
                        Some(HostEvent::Recorded(id))
                    }
                },
                Run::Live(script) => {
                    let is_endless = self.flaw == Some(Flaw::EndlessJobs);
                    script.work_left = if is_endless { Duration::MAX } else { self.most_work.min(script.work_left) };
                    script.tick(clock, &mut ledger)
                }
                Run::Recorded(_) | Run::Done(_) => None,
            };
            if let Some(HostEvent::Done(_, done)) = &mut event {
                ledger.cue(Cue::Exit, &self.name);
                match self.flaw {
                    Some(Flaw::FalseLoss) => *done = failed(EndCause::NodeFailure),
                    Some(Flaw::FalseSuccess) => *done = script::done(EndCause::Exited, 0),
                    _ => {}
                }
                *run = Run::Done(done.clone());
            }
            events.extend(event);
        }
        drop(ledger);
        self.tell(events);
    }

    /// Ends every process, and keeps their records.
    pub fn reboot(&mut self) {
        (self.boots, self.booted) = (self.boots + 1, now());
        let mut ledger = self.ledger.lock();
        ledger.reincarnated(&self.name, self.incarnation());
        std::mem::take(&mut self.orphans).into_keys().for_each(|id| ledger.ended(id, false));
        for (&id, run) in self.runs.iter_mut().filter(|(_, run)| matches!(run, Run::Live(_))) {
            ledger.ended(id, false);
            *run = Run::Done(failed(EndCause::NodeFailure));
        }
    }

    /// Nothing could ever stop a script that has neither a record nor a lease, so that ends here.
    pub fn lose_spool(&mut self) {
        self.spools += 1;
        let mut ledger = self.ledger.lock();
        ledger.reincarnated(&self.name, self.incarnation());
        for (id, run) in std::mem::take(&mut self.runs) {
            match run {
                Run::Live(script) if script.lease_ends.is_some() => {
                    ledger.note_count("runs that outlived their spool", id);
                    self.orphans.insert(id, script);
                }
                Run::Live(_) => ledger.ended(id, false),
                _ => {}
            }
        }
    }

    fn adopt(&mut self) -> Vec<RunId> {
        self.events.clear();
        let forgets = self.flaw == Some(Flaw::ForgetfulAgent);
        let is_on_disk = |run: &Run| match run {
            Run::Recording(..) => false,
            Run::Done(done) => done.cause() != EndCause::NodeCannotLaunch,
            Run::Recorded(_) | Run::Live(_) => true,
        };
        self.runs.retain(|_, run| is_on_disk(run) && !forgets);
        let mut events = Vec::new();
        for (&id, run) in &mut self.runs {
            if let Run::Recorded(_) = run {
                self.ledger.lock().never_spawned(id);
                *run = Run::Done(failed(EndCause::NodeFailure));
            }
            match run {
                Run::Done(done) => events.push(HostEvent::Done(id, done.clone())),
                Run::Live(script) => {
                    self.ledger.lock().note_count("runs adopted", id);
                    events.extend(script.suspended());
                }
                Run::Recording(..) | Run::Recorded(_) => {}
            }
        }
        self.tell(events);
        self.runs.keys().copied().collect()
    }

    fn spawn(&mut self, id: RunId) {
        let Some(Run::Recorded(spec)) = self.runs.remove(&id) else { panic!("only a recorded run is spawned") };
        let slowest = if self.random.random_bool(0.3) { SLOWEST_KILL_MS } else { 50 };
        let sluggishness = Duration::from_millis(self.random.random_range(0..slowest));
        self.ledger.lock().spawned(&self.name, id, &spec.launch);
        self.runs.insert(id, Run::Live(Script::new(id, &spec.launch.script, sluggishness)));
        self.control(id, &spec.control);
    }

    fn control(&mut self, id: RunId, control: &Control) {
        let Some(Run::Live(script)) = self.runs.get_mut(&id) else { return };
        let stops = script.obey(control, &mut self.ledger.lock());
        if stops && self.flaw == Some(Flaw::LicenseFreedEarly) && self.ledger.lock().runs.has_license(id) {
            self.tell([HostEvent::Done(id, script::done(EndCause::Exited, SIGTERM))]);
        }
    }
}

/// One agent's hold on its machine.
pub struct MachineHost(Arc<Mutex<Machine>>);

impl MachineHost {
    pub fn new(machine: Arc<Mutex<Machine>>) -> Self {
        machine.lock().agents += 1;
        Self(machine)
    }
}

impl Host for MachineHost {
    fn configure(&mut self, _: &pb::NodeSettings) {}

    fn reboot(&mut self, _: i64) {}

    fn report(&mut self, _: &pb::NodeConfig) -> pb::NodeReport {
        let machine = self.0.lock();
        pb::NodeReport {
            incarnation: machine.incarnation(),
            boot_id: machine.boots.to_string(),
            agent_started: machine.agents.into(),
            cpus: site::CPUS,
            memory: site::MEMORY,
            ..Default::default()
        }
    }

    fn load(&mut self) -> pb::NodeLoad {
        pb::NodeLoad::default()
    }

    fn clock(&mut self) -> u64 {
        self.0.lock().clock()
    }

    fn adopt(&mut self) -> Vec<RunId> {
        self.0.lock().adopt()
    }

    fn record(&mut self, spec: RunSpec) {
        let mut machine = self.0.lock();
        let slowest = if machine.random.random_bool(0.1) { 1000 } else { 50 };
        let left = Duration::from_millis(machine.random.random_range(0..slowest));
        machine.ledger.lock().count("records begun");
        machine.runs.insert(spec.id, Run::Recording(Box::new(spec), left));
    }

    fn spawn(&mut self, id: RunId) {
        self.0.lock().spawn(id);
    }

    fn control(&mut self, id: RunId, control: Control) {
        self.0.lock().control(id, &control);
    }

    /// A process that is still there goes on.
    fn forget(&mut self, id: RunId) {
        self.0.lock().runs.retain(|&other, run| other != id || matches!(run, Run::Live(_)));
    }

    async fn next_event(&mut self) -> HostEvent {
        let has_events = self.0.lock().has_events.clone();
        loop {
            if let Some(event) = self.0.lock().events.pop_front() {
                return event;
            }
            has_events.notified().await;
        }
    }
}
