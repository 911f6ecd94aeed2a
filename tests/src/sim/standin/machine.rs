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
use tokio::sync::Notify;

use super::clock::TICK;
use crate::sim::flaw::Flaw;
use crate::sim::ledger::SharedLedger;
use crate::sim::site;

const SIGKILL: i32 = 9;
const SIGTERM: i32 = 15;

pub struct Machine {
    name: String,
    /// No script has more work left than this.
    pub most_work: Duration,
    boots: u32,
    spools: u32,
    agents: u32,
    runs: BTreeMap<RunId, Run>,
    events: VecDeque<HostEvent>,
    has_events: Arc<Notify>,
    random: StdRng,
    flaw: Option<Flaw>,
    ledger: SharedLedger,
}

struct Run {
    launch: pb::Launch,
    phase: Phase,
}

enum Phase {
    Recording { left: Duration },
    Recorded,
    Live(Script),
    Done(RunDone),
}

struct Script {
    work_left: Duration,
    lingers: Duration,
    /// The suspension in force, or 0.
    frozen: u32,
    /// How long until it dies of this signal.
    dying: Option<(Duration, i32)>,
}

/// A script that exits with 0 after `work`, or `lingers` after a SIGTERM.
pub fn script(work: Duration, lingers: Duration) -> String {
    format!("#!/bin/sh\ntrap 'sleep {} ; exit 1' TERM\nsleep {}\n", lingers.as_secs_f64(), work.as_secs_f64())
}

impl Script {
    fn new(text: &[u8]) -> Self {
        let text = String::from_utf8_lossy(text);
        let times: Vec<_> =
            text.split_whitespace().filter_map(|word| word.parse().ok()).map(Duration::from_secs_f64).collect();
        let [lingers, work_left] = times[..] else { panic!("no client submitted this script: {text}") };
        Self { work_left, lingers, frozen: 0, dying: None }
    }
}

fn lost() -> RunDone {
    RunDone { cause: EndCause::NodeFailure.into(), ..Default::default() }
}

fn exited(signal: i32) -> RunDone {
    RunDone { exit: Some(pb::Exit { code: 0, signal }), ..Default::default() }
}

impl Machine {
    pub fn new(name: &str, random: StdRng, flaw: Option<Flaw>, ledger: SharedLedger) -> Self {
        let (runs, events, has_events) = Default::default();
        Self {
            name: name.to_owned(),
            most_work: Duration::MAX,
            boots: 0,
            spools: 0,
            agents: 0,
            runs,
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

    fn tell(&mut self, events: impl IntoIterator<Item = HostEvent>) {
        self.events.extend(events);
        if !self.events.is_empty() {
            self.has_events.notify_one();
        }
    }

    pub fn tick(&mut self) {
        let elapse = |left: &mut Duration| {
            *left = left.saturating_sub(TICK);
            left.is_zero()
        };
        let mut events = Vec::new();
        for (&id, run) in &mut self.runs {
            let signal = match &mut run.phase {
                Phase::Recording { left } => {
                    if elapse(left) {
                        run.phase = Phase::Recorded;
                        events.push(HostEvent::Recorded(id));
                    }
                    None
                }
                Phase::Live(Script { dying: Some((left, signal)), .. }) => elapse(left).then_some(*signal),
                Phase::Live(Script { frozen: 0, work_left, .. }) => {
                    *work_left = self.most_work.min(*work_left);
                    (self.flaw != Some(Flaw::EndlessJobs) && elapse(work_left)).then_some(0)
                }
                _ => None,
            };
            if let Some(signal) = signal {
                self.ledger.lock().ended(id, signal == 0);
                let done = if self.flaw == Some(Flaw::FalseLoss) { lost() } else { exited(signal) };
                run.phase = Phase::Done(done.clone());
                events.push(HostEvent::Done(id, done));
            }
        }
        self.tell(events);
    }

    /// Ends every process, and keeps their records.
    pub fn reboot(&mut self) {
        self.boots += 1;
        self.lose_processes();
    }

    /// Processes that have lost their records are beyond any agent, so they end here too.
    pub fn lose_spool(&mut self) {
        self.spools += 1;
        self.lose_processes();
        self.runs.clear();
    }

    fn lose_processes(&mut self) {
        let mut ledger = self.ledger.lock();
        ledger.reincarnated(&self.name, self.incarnation());
        for (&id, run) in &mut self.runs {
            if let Phase::Live(_) = run.phase {
                ledger.ended(id, false);
                run.phase = Phase::Done(lost());
            }
        }
    }

    fn adopt(&mut self) -> Vec<RunId> {
        self.events.clear();
        let forgets = self.flaw == Some(Flaw::ForgetfulAgent);
        self.runs.retain(|_, run| !matches!(run.phase, Phase::Recording { .. }) && !forgets);
        let mut events = Vec::new();
        for (&id, run) in &mut self.runs {
            if let Phase::Recorded = run.phase {
                self.ledger.lock().never_spawned(id);
                run.phase = Phase::Done(lost());
            }
            match &run.phase {
                Phase::Done(done) => events.push(HostEvent::Done(id, done.clone())),
                Phase::Live(script) => {
                    self.ledger.lock().note_count("runs adopted", id);
                    events.extend((script.frozen != 0).then_some(HostEvent::Suspended(id, script.frozen)));
                }
                Phase::Recording { .. } | Phase::Recorded => {}
            }
        }
        self.tell(events);
        self.runs.keys().copied().collect()
    }

    fn control(&mut self, id: RunId, control: &Control) {
        let Some(Run { phase: Phase::Live(script), .. }) = self.runs.get_mut(&id) else { return };
        if control.kill {
            self.ledger.lock().note_count("stale runs killed", id);
            script.dying = Some((Duration::ZERO, SIGKILL));
        } else if let Some(stop) = control.order.stop.as_ref().filter(|_| script.dying.is_none()) {
            script.dying = Some((script.lingers, SIGTERM));
            let holds_license = self.ledger.lock().told_to_stop(id, stop);
            if holds_license && self.flaw == Some(Flaw::LicenseFreedEarly) {
                self.tell([HostEvent::Done(id, exited(SIGTERM))]);
            }
        } else if script.dying.is_none() && script.frozen != control.order.suspension {
            let sequence = control.order.suspension;
            script.frozen = sequence;
            self.ledger.lock().freeze(id, sequence != 0);
            self.tell((sequence != 0).then_some(HostEvent::Suspended(id, sequence)));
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
    fn report(&mut self, _: &[String]) -> pb::NodeReport {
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

    fn adopt(&mut self) -> Vec<RunId> {
        self.0.lock().adopt()
    }

    fn record(&mut self, spec: RunSpec) {
        let mut machine = self.0.lock();
        let left = Duration::from_millis(machine.random.random_range(0..50));
        machine.runs.insert(spec.id, Run { launch: spec.launch, phase: Phase::Recording { left } });
    }

    fn spawn(&mut self, id: RunId) {
        let machine = &mut *self.0.lock();
        let run = machine.runs.get_mut(&id).expect("only a recorded run is spawned");
        machine.ledger.lock().spawned(&machine.name, id, &run.launch);
        run.phase = Phase::Live(Script::new(&run.launch.script));
    }

    fn control(&mut self, id: RunId, control: Control) {
        self.0.lock().control(id, &control);
    }

    /// A process that is still there goes on.
    fn forget(&mut self, id: RunId) {
        self.0.lock().runs.retain(|&other, run| other != id || matches!(run.phase, Phase::Live(_)));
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
