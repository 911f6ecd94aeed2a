//! Joins the reconciler to a host and a link, and forwards local users' calls.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use muster_proto::net::{Identity, Network, Pieces, ReplicaAddress, Replicas, Seen};
use muster_proto::pb::agent_message::Kind;
use muster_proto::pb::query_request::Query;
use muster_proto::pb::{self, NodeConfig, NodeReport, NodeSettings, RunReports};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, sleep_until, timeout};
use tonic::Status;

use crate::host::{Host, HostEvent};
use crate::link::{Link, LinkEvent, Outbox, heartbeat_interval};
use crate::reconcile::{Action, Reconciler};

const RESEND_INTERVAL: Duration = Duration::from_secs(3);
/// An agent wakes for each heartbeat, and its node may be declared down once it has missed three.
const STALLED_HEARTBEATS: u32 = 2;
/// Between a login agent's looks at the list of replicas, and after one that failed.
const REFRESH_INTERVAL: Duration = Duration::from_secs(5);
const REFRESH_RETRY: Duration = Duration::from_secs(1);

/// A query for the agent's own use. Root may read the cluster's description under either role.
pub(crate) fn own_query(query: Query) -> pb::QueryRequest {
    let root = pb::User { name: "root".into(), ..Default::default() };
    let caller = pb::Caller { user: Some(root), ..Default::default() };
    pb::QueryRequest { caller: Some(caller), stale: false, query: Some(query) }
}

/// Clones share their connections.
#[derive(Clone)]
pub struct Agent {
    network: Arc<dyn Network>,
    identity: Identity,
    replicas: Replicas,
    seed: u64,
}

impl Agent {
    /// `seed` picks replicas and jitter. Needs a tokio runtime.
    pub fn new(
        network: Arc<dyn Network>,
        identity: Identity,
        replicas: impl IntoIterator<Item = ReplicaAddress>,
        seed: u64,
    ) -> Self {
        let replicas = Replicas::new(network.clone(), &identity, replicas, seed);
        Self { network, identity, replicas, seed }
    }

    /// Follows the committed list.
    pub fn replicas(&self) -> &Replicas {
        &self.replicas
    }

    /// Vouches for `caller`, whoever the request names.
    pub async fn change(&self, caller: pb::Caller, request: pb::ChangeRequest) -> Result<pb::Outcome, Status> {
        let is_of_cluster = matches!(request.change, Some(pb::change_request::Change::Cluster(_)));
        let outcome = self.replicas.change(pb::ChangeRequest { caller: Some(caller), ..request }).await?;
        if is_of_cluster && outcome.refusal.is_none() {
            // The next command may remove every replica that was known until now.
            timeout(REFRESH_RETRY, self.refresh()).await.ok();
        }
        Ok(outcome)
    }

    /// Vouches for `caller`, whoever the request names.
    pub async fn query(&self, caller: pb::Caller, request: pb::QueryRequest) -> Result<Pieces, Status> {
        self.replicas.query(pb::QueryRequest { caller: Some(caller), ..request }).await
    }

    /// Follows the committed list of replicas until it is dropped. A node gets that list on its link.
    pub async fn run_login(&self) -> Infallible {
        loop {
            sleep(if self.refresh().await { REFRESH_INTERVAL } else { REFRESH_RETRY }).await;
        }
    }

    /// Says whether it got the list.
    async fn refresh(&self) -> bool {
        let committed = self.committed_replicas().await.filter(|replicas| !replicas.is_empty());
        if let Some(replicas) = &committed {
            self.replicas.replace(replicas.iter().map(ReplicaAddress::from));
            tracing::debug!(replicas = replicas.len(), "following the committed list of replicas");
        }
        committed.is_some()
    }

    async fn committed_replicas(&self) -> Option<Vec<pb::ControllerConfig>> {
        let mut pieces = self.replicas.query(own_query(Query::Partitions(pb::Empty {}))).await.ok()?;
        Some(pieces.next().await?.ok()?.cluster?.controllers)
    }

    /// Runs this node's jobs on `host` until it is dropped.
    pub async fn run_node(&self, host: impl Host) -> Infallible {
        let (events, inbox) = mpsc::channel(1);
        let node = Node::new(host);
        self.replicas.note(Seen { epoch: node.reconciler.epoch(), request_clock: 0 });
        let link = Link::new(self.network.clone(), self.identity.clone(), self.replicas.clone(), self.seed);
        tokio::select! {
            never = link.run(events) => never,
            never = node.run(inbox) => never,
        }
    }
}

struct Node<H> {
    host: H,
    reconciler: Reconciler,
    outbox: Option<Outbox>,
    /// As last sent.
    report: NodeReport,
    /// The incarnation last seen on record in place of this one.
    replaces: String,
    config: NodeConfig,
    heartbeat: Duration,
    last_heartbeat: Instant,
    /// By the host's clock, which also counts the time that the host is suspended.
    last_awake: u64,
}

impl<H: Host> Node<H> {
    fn new(mut host: H) -> Self {
        let report = host.report(&NodeConfig::default());
        Self {
            reconciler: Reconciler::new(report.incarnation.clone(), host.adopt()),
            last_awake: host.clock(),
            host,
            outbox: None,
            report,
            replaces: String::new(),
            config: NodeConfig::default(),
            heartbeat: heartbeat_interval(&NodeSettings::default()),
            last_heartbeat: Instant::now(),
        }
    }

    async fn run(mut self, mut inbox: mpsc::Receiver<LinkEvent>) -> Infallible {
        let mut resend = interval(RESEND_INTERVAL);
        resend.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let actions = tokio::select! {
                Some(event) = inbox.recv() => self.wake().hear(event),
                event = self.host.next_event() => self.wake().observe(event),
                _ = resend.tick() => self.wake().reconciler().resend(),
                () = sleep_until(self.last_heartbeat + self.heartbeat) => {
                    self.wake().beat();
                    continue;
                }
            };
            actions.into_iter().for_each(|action| self.perform(action));
        }
    }

    /// After a stall, the orders in hand and those unread on the stream may be for runs that have been given up.
    fn wake(&mut self) -> &mut Self {
        let now = self.host.clock();
        let slept = Duration::from_millis(now.saturating_sub(std::mem::replace(&mut self.last_awake, now)));
        if slept > STALLED_HEARTBEATS * self.heartbeat {
            tracing::warn!(?slept, "the agent has stalled, and starts no run until it has attached again");
            self.leave_stream();
        }
        self
    }

    fn leave_stream(&mut self) {
        self.outbox = None;
        self.reconciler.lost_touch();
    }

    fn reconciler(&mut self) -> &mut Reconciler {
        self.reconciler.at(self.host.clock())
    }

    fn hear(&mut self, event: LinkEvent) -> Vec<Action> {
        match event {
            LinkEvent::Described(node) => {
                self.config = node.config.unwrap_or_default();
                self.replaces = node.record.and_then(|record| record.report).unwrap_or_default().incarnation;
                self.report = self.host.report(&self.config);
                Vec::new()
            }
            LinkEvent::Opened(outbox) => {
                self.outbox = Some(outbox);
                self.register();
                self.reconciler().resend()
            }
            LinkEvent::Closed => {
                self.leave_stream();
                Vec::new()
            }
            LinkEvent::Removed => self.reconciler().removed(),
            LinkEvent::Assigned(_) if self.outbox.is_none() => Vec::new(),
            LinkEvent::Assigned(assignment) => {
                if let Some(settings) = &assignment.settings {
                    self.configure(settings);
                }
                self.reconciler().assigned(*assignment)
            }
        }
    }

    fn observe(&mut self, event: HostEvent) -> Vec<Action> {
        if event == HostEvent::ReportChanged {
            self.beat();
        }
        if let HostEvent::Done(run, done) = &event
            && !done.detail.is_empty()
        {
            tracing::warn!(%run, cause = ?done.cause(), detail = done.detail, "a run failed");
        }
        self.reconciler().observed(event)
    }

    fn configure(&mut self, settings: &NodeSettings) {
        self.heartbeat = heartbeat_interval(settings);
        self.config = settings.node.clone().unwrap_or_default();
        self.host.configure(settings);
        self.beat();
    }

    fn beat(&mut self) {
        self.last_heartbeat = Instant::now();
        let report = self.host.report(&self.config);
        if report != self.report {
            self.report = report;
            self.register();
        }
        let load = pb::NodeLoad { sent_ms: self.host.clock(), ..self.host.load() };
        self.send(Kind::Heartbeat(load));
    }

    fn register(&self) {
        self.send(Kind::Report(NodeReport { replaces: Some(self.replaces.clone()), ..self.report.clone() }));
    }

    fn send(&self, message: Kind) {
        if let Some(outbox) = &self.outbox {
            outbox.send(message);
        }
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Record(spec) => self.host.record(*spec),
            Action::Spawn(run) => {
                tracing::debug!(%run, "starting a run");
                self.host.spawn(run);
            }
            Action::Control(run, control) => {
                if control.kill {
                    tracing::warn!(%run, "killing a run that the cluster has given up");
                }
                self.host.control(run, *control);
            }
            Action::Forget(run) => self.host.forget(run),
            Action::Report(reports) => self.send(Kind::Runs(RunReports { reports })),
            Action::Register(other) => {
                tracing::warn!("the replicas have another agent on record for this node");
                self.replaces = other;
                self.register();
            }
        }
    }
}
