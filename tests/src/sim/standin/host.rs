//! One agent's hold on its machine.

use std::sync::Arc;

use muster_agent::{Control, Host, HostEvent, RunSpec};
use muster_proto::pb::{self, RunId};
use parking_lot::Mutex;

use super::machine::Machine;

pub struct MachineHost(Arc<Mutex<Machine>>);

impl MachineHost {
    pub fn new(machine: Arc<Mutex<Machine>>) -> Self {
        machine.lock().start_agent();
        Self(machine)
    }
}

impl Host for MachineHost {
    fn report(&mut self, _: &pb::NodeConfig) -> pb::NodeReport {
        self.0.lock().report()
    }

    fn configure(&mut self, settings: &pb::NodeSettings) {
        self.0.lock().execution = Some(settings.execution.clone().unwrap_or_default());
    }

    fn reboot(&mut self, issued: i64) {
        self.0.lock().run_reboot_program(issued);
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
        self.0.lock().record(spec);
    }

    fn spawn(&mut self, id: RunId) {
        self.0.lock().spawn(id);
    }

    fn control(&mut self, id: RunId, control: Control) {
        self.0.lock().control(id, &control);
    }

    fn forget(&mut self, id: RunId) {
        self.0.lock().forget(id);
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
