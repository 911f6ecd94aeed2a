//! Keeps one stream open to some replica, and moves to another when it fails.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use hyper_util::rt::TokioIo;
use muster_proto::limits::MESSAGE_BYTES;
use muster_proto::net::{self, Identity, Network, ReplicaAddress, Replicas, Seen};
use muster_proto::pb::agent_message::Kind;
use muster_proto::pb::link_client::LinkClient;
use muster_proto::pb::query_request::Query;
use muster_proto::pb::{AgentMessage, Assignment, NameList, NodeReport, NodeSettings, NodeView, RunId};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status, Streaming};

use crate::agent::own_query;

/// How long a frozen replica may go unnoticed. Less than on other connections, since the node gets no
/// orders meanwhile.
const LONGEST_SILENCE: Duration = Duration::from_secs(4);
/// Any less, and a busy replica would be taken for a frozen one.
const SHORTEST_SILENCE: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A first assignment waits for a commit and may be large, so each miss allows this much more.
const ASSIGNMENT_PATIENCE: Duration = Duration::from_secs(3);
const MOST_PATIENCE: Duration = Duration::from_secs(30);
const SHORTEST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// Until the replicas say otherwise.
const DEFAULT_HEARTBEAT: Duration = Duration::from_secs(1);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(60);

pub fn heartbeat_interval(settings: &NodeSettings) -> Duration {
    match settings.heartbeat_ms {
        0 => DEFAULT_HEARTBEAT,
        millis => Duration::from_millis(millis.into()),
    }
}

/// A heartbeat interval is at most a quarter of SlurmdTimeout, and this leaves half of one to attach
/// elsewhere. A crowd pings less often, and so is slower to take a busy replica for a frozen one.
fn tolerated_silence(settings: &NodeSettings) -> Duration {
    let alone = match settings.heartbeat_ms {
        0 => LONGEST_SILENCE,
        _ => (heartbeat_interval(settings) / 2).clamp(SHORTEST_SILENCE, LONGEST_SILENCE),
    };
    alone + 2 * Duration::from_secs(settings.crowd_seconds.into())
}

pub enum LinkEvent {
    /// What the cluster knows of this node, ahead of its first settings.
    Described(Box<NodeView>),
    /// A new stream, which waits for the node's report.
    Opened(Outbox),
    Assigned(Box<Assignment>),
    /// There is no stream now.
    Closed,
    /// The configuration has no node of this name.
    Removed,
}

/// Dropping it makes the link leave its stream.
pub struct Outbox {
    messages: mpsc::UnboundedSender<AgentMessage>,
    /// The end of the messages is not enough: a dead connection would then go unnoticed.
    _held: oneshot::Sender<Infallible>,
}

impl Outbox {
    /// Also gives what is sent, and a future that ends when the outbox is dropped.
    pub fn new() -> (Self, mpsc::UnboundedReceiver<AgentMessage>, oneshot::Receiver<Infallible>) {
        let ((messages, outgoing), (_held, dropped)) = (mpsc::unbounded_channel(), oneshot::channel());
        (Self { messages, _held }, outgoing, dropped)
    }

    /// What a broken stream loses is sent again on the next.
    pub fn send(&self, kind: Kind) {
        let _ = self.messages.send(AgentMessage { kind: Some(kind), launched: Vec::new() });
    }

    /// A new stream leaves out the launches of the `launched` runs.
    pub fn register(&self, report: NodeReport, launched: Vec<RunId>) {
        let _ = self.messages.send(AgentMessage { kind: Some(Kind::Report(report)), launched });
    }
}

pub struct Link {
    network: Arc<dyn Network>,
    identity: Identity,
    /// The API's client, which follows the same list of replicas and the same epoch.
    replicas: Replicas,
    random: StdRng,
    heartbeat: Duration,
    silence: Duration,
    crowd: Duration,
    has_settings: bool,
    patience: Duration,
    /// The start of the current outage.
    last_heard: Instant,
    complained: Option<Instant>,
}

impl Link {
    pub fn new(network: Arc<dyn Network>, identity: Identity, replicas: Replicas, seed: u64) -> Self {
        Self {
            network,
            identity,
            replicas,
            random: StdRng::seed_from_u64(seed),
            heartbeat: DEFAULT_HEARTBEAT,
            silence: LONGEST_SILENCE,
            crowd: Duration::ZERO,
            has_settings: false,
            patience: ASSIGNMENT_PATIENCE,
            last_heard: Instant::now(),
            complained: None,
        }
    }

    pub async fn run(mut self, events: mpsc::Sender<LinkEvent>) -> Infallible {
        let mut turn = usize::from(self.random.random::<u16>());
        loop {
            let mut replicas: Vec<_> = self.replicas.channels().into_iter().map(|(replica, _)| replica).collect();
            replicas.sort();
            turn += 1;
            if let Some(replica) = replicas.get(turn % replicas.len().max(1)) {
                let heard_before = self.last_heard;
                let ended = self.attach(replica, &events).await;
                events.send(LinkEvent::Closed).await.ok();
                if let Err(error) = ended {
                    self.complain(replica, &error);
                    if error.downcast_ref::<Failed>().is_some_and(|failed| failed.0.code() == Code::NotFound) {
                        events.send(LinkEvent::Removed).await.ok();
                    }
                    if self.last_heard != heard_before && !self.crowd.is_zero() {
                        sleep(self.place_in_crowd()).await;
                    }
                }
            }
            sleep(self.backoff()).await;
        }
    }

    fn place_in_crowd(&mut self) -> Duration {
        self.random.random_range(Duration::ZERO..=self.crowd)
    }

    /// A small share of the outage so far. Heartbeats come well within SlurmdTimeout, so retries do too.
    fn backoff(&mut self) -> Duration {
        let longest = (self.last_heard.elapsed() / 20).clamp(SHORTEST_BACKOFF, LONGEST_BACKOFF).min(self.heartbeat);
        self.random.random_range(longest / 2..=longest)
    }

    fn complain(&mut self, replica: &ReplicaAddress, error: &anyhow::Error) {
        if self.complained.is_none_or(|at| at.elapsed() >= COMPLAINT_INTERVAL) {
            self.complained = Some(Instant::now());
            tracing::warn!("no link to {} ({}): {error:#}", replica.name, replica.address);
        }
    }

    /// Ends well when the agent leaves, or when the settings call for other pings, which take a new connection.
    async fn attach(&mut self, replica: &ReplicaAddress, events: &mpsc::Sender<LinkEvent>) -> anyhow::Result<()> {
        let (silence, seen) = (self.silence, self.replicas.seen());
        let channel = timeout(CONNECT_TIMEOUT + self.crowd, self.dial(replica)).await.context("no answer")??;
        let (outbox, outgoing, mut dropped) = Outbox::new();
        let first = timeout(self.patience + self.crowd, async {
            // A report made without the list of device files would miss none, and so put the node in service.
            if !self.has_settings
                && let Some(node) = look_up(channel.clone(), seen, &self.identity.peer().name).await.map_err(Failed)?
            {
                events.send(LinkEvent::Described(Box::new(node))).await?;
            }
            events.send(LinkEvent::Opened(outbox)).await?;
            let mut client = LinkClient::new(channel).max_decoding_message_size(MESSAGE_BYTES);
            let reply = client.attach(seen.stamp(Request::new(UnboundedReceiverStream::new(outgoing)))).await;
            let mut stream = reply.map_err(Failed)?.into_inner();
            anyhow::Ok((next(&mut stream).await?, stream))
        });
        let first = first.await.inspect_err(|_| self.patience = MOST_PATIENCE.min(self.patience + ASSIGNMENT_PATIENCE));
        let (mut assignment, mut stream) = first.context("it sent no assignment")??;
        self.replicas.note(Seen { epoch: assignment.epoch, request_clock: 0 });
        tracing::info!("attached to {}", replica.name);
        (self.patience, self.complained) = (ASSIGNMENT_PATIENCE, None);
        let mut redial_at = None;
        loop {
            // A command's call may have reached the restored cluster meanwhile.
            anyhow::ensure!(
                assignment.epoch >= self.replicas.seen().epoch,
                "it is from before the cluster was restored"
            );
            if let Some(settings) = &assignment.settings {
                self.follow(settings);
            }
            events.send(LinkEvent::Assigned(Box::new(assignment))).await?;
            if self.silence != silence && redial_at.is_none() {
                redial_at = Some(Instant::now() + self.place_in_crowd());
            }
            let received = tokio::select! {
                biased;
                () = sleep_until(redial_at.unwrap_or_else(Instant::now)), if redial_at.is_some() => {
                    self.last_heard = Instant::now();
                    return Ok(());
                }
                _ = &mut dropped => return Ok(()),
                received = next(&mut stream) => received,
            };
            self.last_heard = Instant::now();
            assignment = received?;
        }
    }

    /// The channel has this one connection, and does not dial again.
    async fn dial(&self, replica: &ReplicaAddress) -> anyhow::Result<Channel> {
        let connection = net::connect(&*self.network, &self.identity, &replica.address, &replica.name).await?;
        let mut unused = Some(TokioIo::new(connection));
        let connector = tower::service_fn(move |_| {
            std::future::ready(unused.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
        });
        let endpoint = Endpoint::from_static("http://muster")
            .http2_keep_alive_interval(self.silence / 2)
            .keep_alive_timeout(self.silence / 2);
        Ok(endpoint.connect_with_connector(connector).await?)
    }

    fn follow(&mut self, settings: &NodeSettings) {
        self.heartbeat = heartbeat_interval(settings);
        self.silence = tolerated_silence(settings);
        self.crowd = Duration::from_secs(settings.crowd_seconds.into());
        self.has_settings = true;
        if !settings.controllers.is_empty() {
            self.replicas.replace(settings.controllers.iter().map(ReplicaAddress::from));
        }
    }
}

async fn look_up(channel: Channel, seen: Seen, node: &str) -> Result<Option<NodeView>, Status> {
    let query = own_query(Query::Nodes(NameList { names: vec![node.into()] }));
    let mut pieces = net::client(channel).query(seen.stamp(Request::new(query))).await?.into_inner();
    while let Some(mut piece) = pieces.message().await? {
        if let Some(view) = piece.nodes.pop() {
            return Ok(Some(view));
        }
    }
    Ok(None)
}

async fn next(stream: &mut Streaming<Assignment>) -> anyhow::Result<Assignment> {
    stream.message().await.map_err(Failed)?.context("it closed the stream")
}

#[derive(Debug, thiserror::Error)]
#[error("{}", net::describe(.0))]
struct Failed(Status);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_timeout_shortens_the_tolerated_silence() {
        let silence = |heartbeat_ms| tolerated_silence(&NodeSettings { heartbeat_ms, ..Default::default() });
        assert_eq!([10_000, 2500, 20].map(silence).map(|silence| silence.as_millis()), [4000, 1250, 1000]);
    }
}
