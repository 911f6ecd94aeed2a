//! A compute node. Its runs go on while its agent is dead, as under real supervisors, and it tells the
//! ledger what really runs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use muster_agent::{Control, HostEvent, RunSpec};
use muster_proto::pb::{self, EndCause, RunDone, RunId};
use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tokio::sync::Notify;

use super::clock::{elapse, mostly_brief, now, unix_seconds};
use super::supervisor::{Supervisor, failed};
use super::work::Work;
use crate::sim::flaw::{self, Flaw};
use crate::sim::ledger::{Cue, Ledger, PartId, SharedLedger};
use crate::sim::site;

/// In thousandths of the true rate. Fencing allows for a clock that is 9% slow.
const CLOCK_RATES: [u64; 5] = [910, 910, 1000, 1000, 1090];

pub type Machines = BTreeMap<String, Arc<Mutex<Machine>>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    FullSpool,
    PrologFails,
    PrologHangs,
    EpilogFails,
    /// Runs that end leave a process which will not die.
    Unkillable,
    /// Users cannot be looked up.
    NoDirectory,
    /// HealthCheckProgram fails.
    Unhealthy,
    /// These two are of the leader's programs, which then leave their nodes as they are.
    SuspendFails,
    ResumeFails,
}

/// What a supervisor finds on its machine.
pub struct Surroundings<'a> {
    pub clock: u64,
    pub most_work: Duration,
    pub troubles: &'a BTreeSet<Trouble>,
    pub flaw: Option<Flaw>,
    pub ledger: &'a mut Ledger,
}

pub struct Machine {
    name: String,
    /// No script has more work left than this.
    pub most_work: Duration,
    troubles: BTreeSet<Trouble>,
    /// From the present agent.
    pub(super) execution: Option<pb::ExecutionConfig>,
    boots: u32,
    booted: Duration,
    /// When RebootProgram, having been run in this boot, takes the machine down, and for which order.
    shutdown: Option<(Duration, i64)>,
    clock_rate: u64,
    spools: u32,
    agent_started: Duration,
    runs: BTreeMap<RunId, Run>,
    /// Their records are lost, so that only their leases can stop them.
    orphans: Vec<Supervisor>,
    pub(super) events: VecDeque<HostEvent>,
    pub(super) has_events: Arc<Notify>,
    random: StdRng,
    flaw: Option<Flaw>,
    ledger: SharedLedger,
}

enum Run {
    Recording(Box<RunSpec>, Duration),
    Recorded(Box<RunSpec>),
    Live(Box<Supervisor>),
    Done(RunDone),
}

impl Machine {
    pub fn new(name: &str, mut random: StdRng, flaw: Option<Flaw>, ledger: SharedLedger) -> Self {
        let (troubles, runs, orphans, events, has_events) = Default::default();
        Self {
            name: name.to_owned(),
            most_work: Duration::MAX,
            troubles,
            execution: None,
            boots: 0,
            booted: now(),
            shutdown: None,
            clock_rate: *CLOCK_RATES.choose(&mut random).expect("there are rates"),
            spools: 0,
            agent_started: now(),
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

    fn part(&self, run: RunId) -> PartId {
        PartId { run, node: self.name.clone() }
    }

    pub(super) fn clock(&self) -> u64 {
        1 + (now() - self.booted).as_millis() as u64 * self.clock_rate / 1000
    }

    pub(super) fn report(&self) -> pb::NodeReport {
        pb::NodeReport {
            incarnation: self.incarnation(),
            boot_id: self.boots.to_string(),
            agent_started: unix_seconds(self.agent_started),
            cpus: site::CPUS,
            memory: site::MEMORY,
            port: site::STEP_PORT,
            unhealthy: if self.troubles.contains(&Trouble::Unhealthy) { "no scratch disk" } else { "" }.into(),
            ..Default::default()
        }
    }

    fn tell(&mut self, events: impl IntoIterator<Item = HostEvent>) {
        self.events.extend(events);
        if !self.events.is_empty() {
            self.has_events.notify_one();
        }
    }

    pub fn set_trouble(&mut self, trouble: Trouble, begins: bool) {
        self.troubles.retain(|&other| other != trouble);
        self.troubles.extend(begins.then_some(trouble));
        self.tell((trouble == Trouble::Unhealthy).then_some(HostEvent::ReportChanged));
    }

    fn supervise<T>(&mut self, id: RunId, act: impl FnOnce(&mut Supervisor, &mut Surroundings<'_>) -> T) -> Option<T> {
        let (clock, most_work, flaw, troubles) = (self.clock(), self.most_work, self.flaw, &self.troubles);
        let Some(Run::Live(supervisor)) = self.runs.get_mut(&id) else { return None };
        Some(act(supervisor, &mut Surroundings { clock, most_work, troubles, flaw, ledger: &mut self.ledger.lock() }))
    }

    /// As srun and salloc reach a run, which is only while it is at work here.
    pub fn reach<T>(&mut self, id: RunId, act: impl FnOnce(&mut Work, &mut Surroundings<'_>) -> T) -> Option<T> {
        self.supervise(id, |supervisor, around| supervisor.work().map(|work| act(work, around)))?
    }

    pub fn tick(&mut self) {
        let (clock, most_work, flaw, troubles) = (self.clock(), self.most_work, self.flaw, &self.troubles);
        let (mut events, mut ledger) = (Vec::new(), self.ledger.lock());
        let around = &mut Surroundings { clock, most_work, troubles, flaw, ledger: &mut ledger };
        self.orphans.retain_mut(|supervisor| supervisor.tick(around).is_none());
        for (&id, run) in &mut self.runs {
            let done = match run {
                Run::Recording(spec, left) => match elapse(left) {
                    false => None,
                    true if troubles.contains(&Trouble::FullSpool) => {
                        around.ledger.befell(&PartId { run: id, node: self.name.clone() }, EndCause::NodeCannotLaunch);
                        Some(failed(EndCause::NodeCannotLaunch))
                    }
                    true => {
                        around.ledger.cue(Cue::Launch, &self.name);
                        *run = Run::Recorded(std::mem::take(spec));
                        events.push(HostEvent::Recorded(id));
                        None
                    }
                },
                Run::Live(supervisor) => {
                    let done = supervisor.tick(around);
                    events.extend(supervisor.news());
                    done
                }
                Run::Recorded(_) | Run::Done(_) => None,
            };
            if let Some(done) = done.map(|done| flaw::falsify(flaw, done)) {
                around.ledger.cue(Cue::Exit, &self.name);
                *run = Run::Done(done.clone());
                events.push(HostEvent::Done(id, done));
            }
        }
        let is_hasty = flaw == Some(Flaw::HastyReboot) && ledger.decided.wants_reboot(&self.name);
        drop(ledger);
        self.tell(events);
        if is_hasty && self.runs.values().any(|run| matches!(run, Run::Live(_))) {
            self.run_reboot_program(0);
        }
    }

    pub(super) fn run_reboot_program(&mut self, issued: i64) {
        if self.shutdown.is_none() {
            self.ledger.lock().told_to_reboot(&self.name, issued);
            self.shutdown = Some((now() + Duration::from_millis(self.random.random_range(0..400)), issued));
        }
    }

    /// The order that takes the machine down now.
    pub fn due_shutdown(&self) -> Option<i64> {
        self.shutdown.filter(|(at, _)| now() >= *at).map(|(_, issued)| issued)
    }

    /// Ends every process, and keeps their records.
    pub fn reboot(&mut self) {
        (self.boots, self.booted, self.shutdown) = (self.boots + 1, now(), None);
        let mut ledger = self.ledger.lock();
        ledger.reincarnated(&self.name, self.incarnation());
        self.orphans.drain(..).for_each(|supervisor| ledger.left(&supervisor.id));
        for run in self.runs.values_mut() {
            if let Run::Live(supervisor) = run {
                ledger.left(&supervisor.id);
                *run = Run::Done(failed(EndCause::NodeFailure));
            }
        }
    }

    /// Nothing could ever stop a run that has neither a record nor a lease, so that ends here.
    pub fn lose_spool(&mut self) {
        self.spools += 1;
        let mut ledger = self.ledger.lock();
        ledger.reincarnated(&self.name, self.incarnation());
        for run in std::mem::take(&mut self.runs).into_values() {
            match run {
                Run::Live(mut supervisor) if supervisor.lease_ends.is_some() => {
                    ledger.note_count("runs that outlived their spool", &supervisor.id);
                    supervisor.is_orphan = true;
                    self.orphans.push(*supervisor);
                }
                Run::Live(supervisor) => ledger.left(&supervisor.id),
                _ => {}
            }
        }
    }

    pub(super) fn start_agent(&mut self) {
        (self.agent_started, self.execution) = (now(), None);
    }

    pub(super) fn adopt(&mut self) -> Vec<RunId> {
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
                self.ledger.lock().never_spawned(&PartId { run: id, node: self.name.clone() });
                *run = Run::Done(failed(EndCause::NodeFailure));
            }
            match run {
                Run::Done(done) => events.push(HostEvent::Done(id, done.clone())),
                Run::Live(supervisor) => {
                    self.ledger.lock().note_count("runs adopted", &supervisor.id);
                    supervisor.adopted();
                }
                Run::Recording(..) | Run::Recorded(_) => {}
            }
        }
        self.tell(events);
        self.runs.keys().copied().collect()
    }

    pub(super) fn record(&mut self, spec: RunSpec) {
        assert!(self.execution.is_some(), "a host is configured before it records a run");
        let left = mostly_brief(&mut self.random, 0.1, 1000);
        self.ledger.lock().count("records begun");
        self.runs.insert(spec.id, Run::Recording(Box::new(spec), left));
    }

    pub(super) fn spawn(&mut self, id: RunId) {
        let Some(Run::Recorded(spec)) = self.runs.remove(&id) else { panic!("only a recorded run is spawned") };
        let (part, execution) = (self.part(id), self.execution.as_ref().expect("it was there for the record"));
        self.ledger.lock().spawned(&part, &spec.launch);
        self.runs.insert(id, Run::Live(Box::new(Supervisor::new(part, &spec, execution, &mut self.random))));
    }

    pub(super) fn control(&mut self, id: RunId, control: &Control) {
        self.supervise(id, |supervisor, around| supervisor.obey(control, around));
        let lets_go = self.flaw == Some(Flaw::LicenseFreedEarly) && control.order.stop.is_some();
        if lets_go && self.ledger.lock().parts.has_license(&self.part(id)) {
            self.tell([HostEvent::Done(id, RunDone::default())]);
        }
    }

    /// A process that is still there goes on.
    pub(super) fn forget(&mut self, id: RunId) {
        self.runs.retain(|&other, run| other != id || matches!(run, Run::Live(_)));
    }
}
