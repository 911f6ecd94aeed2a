use std::sync::Mutex;

use muster_proto::pb::agent_message::Kind;
use muster_proto::pb::{Assignment, NodeConfig, NodeLoad, NodeReport, NodeSettings, RunId, RunOrder};

use super::*;
use crate::host::HostEvent;
use crate::link::{LinkEvent, Outbox};
use crate::run::{Control, RunSpec};

/// Tells the test of each call that changes something.
struct Puppet {
    calls: mpsc::UnboundedSender<String>,
    events: mpsc::UnboundedReceiver<HostEvent>,
    unhealthy: Arc<Mutex<String>>,
}

impl Puppet {
    fn note(&self, call: String) {
        self.calls.send(call).unwrap();
    }
}

impl Host for Puppet {
    fn report(&mut self, _: &NodeConfig) -> NodeReport {
        NodeReport { unhealthy: self.unhealthy.lock().unwrap().clone(), ..Default::default() }
    }

    fn configure(&mut self, settings: &NodeSettings) {
        self.note(format!("configure {}", settings.cluster_name));
    }

    fn reboot(&mut self, issued: i64) {
        self.note(format!("reboot {issued}"));
    }

    fn load(&mut self) -> NodeLoad {
        NodeLoad::default()
    }

    fn clock(&mut self) -> u64 {
        1
    }

    fn adopt(&mut self) -> Vec<RunId> {
        Vec::new()
    }

    fn record(&mut self, spec: RunSpec) {
        self.note(format!("record {} in {}", spec.id.job, spec.cluster));
    }

    fn spawn(&mut self, run: RunId) {
        self.note(format!("spawn {}", run.job));
    }

    fn control(&mut self, run: RunId, _: Control) {
        self.note(format!("control {}", run.job));
    }

    fn forget(&mut self, run: RunId) {
        self.note(format!("forget {}", run.job));
    }

    async fn next_event(&mut self) -> HostEvent {
        self.events.recv().await.unwrap()
    }
}

/// A node with an open stream, and the test's ends of its host and its link.
struct Rig {
    calls: mpsc::UnboundedReceiver<String>,
    events: mpsc::UnboundedSender<HostEvent>,
    unhealthy: Arc<Mutex<String>>,
    link: mpsc::Sender<LinkEvent>,
    sent: mpsc::UnboundedReceiver<pb::AgentMessage>,
}

impl Rig {
    async fn start() -> Self {
        let ((called, calls), (events, happened)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let ((link, inbox), (outbox, sent, _)) = (mpsc::channel(1), Outbox::new());
        let unhealthy = Arc::<Mutex<String>>::default();
        tokio::spawn(Node::new(Puppet { calls: called, events: happened, unhealthy: unhealthy.clone() }).run(inbox));
        link.send(LinkEvent::Opened(outbox)).await.unwrap();
        Self { calls, events, unhealthy, link, sent }
    }

    /// With heartbeats so rare that no test sees a second one.
    async fn assign(&mut self, assignment: Assignment) {
        let settings = NodeSettings { cluster_name: "alpha".into(), heartbeat_ms: u32::MAX, ..Default::default() };
        let assignment = Assignment { settings: Some(settings), ..assignment };
        self.link.send(LinkEvent::Assigned(Box::new(assignment))).await.unwrap();
        assert_eq!(self.calls.recv().await.unwrap(), "configure alpha");
    }

    async fn next_report(&mut self) -> NodeReport {
        loop {
            let message = timeout(Duration::from_secs(30), self.sent.recv()).await.expect("no report came");
            if let Some(Kind::Report(report)) = message.unwrap().kind {
                return report;
            }
        }
    }
}

#[tokio::test]
async fn the_host_is_configured_before_it_records() {
    let mut rig = Rig::start().await;
    let id = Some(RunId { job: 7, ..Default::default() });
    let order = RunOrder { id, launch: Some(pb::Launch::default()), ..Default::default() };
    rig.assign(Assignment { runs: vec![order], ..Default::default() }).await;
    assert_eq!(rig.calls.recv().await.unwrap(), "record 7 in alpha");
}

#[tokio::test]
async fn a_reboot_reaches_the_host() {
    let mut rig = Rig::start().await;
    rig.assign(Assignment { reboot: 100, ..Default::default() }).await;
    assert_eq!(rig.calls.recv().await.unwrap(), "reboot 100");
}

#[tokio::test]
async fn a_changed_report_does_not_wait_for_a_heartbeat() {
    let mut rig = Rig::start().await;
    rig.assign(Assignment::default()).await;
    assert_eq!(rig.next_report().await.unhealthy, "");
    *rig.unhealthy.lock().unwrap() = "no scratch disk".into();
    rig.events.send(HostEvent::ReportChanged).unwrap();
    assert_eq!(rig.next_report().await.unhealthy, "no scratch disk");
}
