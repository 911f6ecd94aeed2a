//! Joins the reconciler to a host and a link.

use std::convert::Infallible;
use std::time::Duration;

use muster_proto::pb::agent_message::Kind;
use muster_proto::pb::{self, NodeConfig, NodeReport, NodeSettings, RunReports};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};

use crate::host::{Host, HostEvent};
use crate::link::{LinkEvent, Outbox, heartbeat_interval};
use crate::reconcile::{Action, Reconciler};

const RESEND_INTERVAL: Duration = Duration::from_secs(3);
/// An agent wakes for each heartbeat, and its node may be declared down once it has missed three.
const STALLED_HEARTBEATS: u32 = 2;
/// With all the steps that it may have, a report takes about 3 MiB.
const REPORTS_PER_MESSAGE: usize = 16;

pub struct Node<H> {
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
    pub fn new(mut host: H) -> Self {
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

    pub fn epoch(&self) -> u32 {
        self.reconciler.epoch()
    }

    pub async fn run(mut self, mut inbox: mpsc::Receiver<LinkEvent>) -> Infallible {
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
                let on_record = node.record.and_then(|record| record.report).unwrap_or_default();
                self.host.recall_illness(on_record.unhealthy);
                self.replaces = on_record.incarnation;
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
        match &event {
            HostEvent::ReportChanged => self.refresh_report(),
            HostEvent::Stuck(run, reason) => tracing::warn!(job = run.job, %run, reason, "a run will not end"),
            HostEvent::Done(run, done) if !done.detail.is_empty() && done.cause() != pb::EndCause::Exited => {
                tracing::warn!(job = run.job, %run, cause = ?done.cause(), detail = done.detail, "a run failed");
            }
            HostEvent::Done(run, done) => {
                let (code, signal) = done.exit.map(|exit| (exit.code, exit.signal)).unzip();
                tracing::info!(job = run.job, %run, cause = ?done.cause(), code, signal, "a run has ended");
            }
            HostEvent::Ready(run) => tracing::info!(job = run.job, %run, "a run's prolog has passed"),
            _ => {}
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
        self.refresh_report();
        let load = pb::NodeLoad { sent_ms: self.host.clock(), ..self.host.load() };
        self.send(Kind::Heartbeat(load));
    }

    fn refresh_report(&mut self) {
        let report = self.host.report(&self.config);
        if report != self.report {
            self.report = report;
            self.register();
        }
    }

    fn register(&self) {
        if let Some(outbox) = &self.outbox {
            let report = NodeReport { replaces: Some(self.replaces.clone()), ..self.report.clone() };
            outbox.register(report, self.reconciler.launched());
        }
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
                tracing::info!(job = run.job, %run, "starting a run");
                self.host.spawn(run);
            }
            Action::Control(run, control) => {
                if control.kill {
                    tracing::warn!(job = run.job, %run, "killing a run that the cluster has given up");
                }
                self.host.control(run, *control);
            }
            Action::Forget(run) => self.host.forget(run),
            Action::Report(reports) => {
                for reports in reports.chunks(REPORTS_PER_MESSAGE) {
                    self.send(Kind::Runs(RunReports { reports: reports.to_vec() }));
                }
            }
            Action::Register(other) => {
                tracing::warn!("the replicas have another agent on record for this node");
                self.replaces = other;
                self.register();
            }
            Action::Reboot(issued) => self.host.reboot(issued),
        }
    }
}
