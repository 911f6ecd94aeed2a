//! Keeps one stream open to some replica, and moves to another when it fails.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use hyper_util::rt::TokioIo;
use muster_proto::limits::MESSAGE_BYTES;
use muster_proto::net::{self, Identity, Network, ReplicaAddress, Replicas};
use muster_proto::pb::agent_message::Kind;
use muster_proto::pb::link_client::LinkClient;
use muster_proto::pb::{AgentMessage, Assignment, NodeSettings};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Channel, Endpoint};
use tonic::{Status, Streaming};

/// Quicker than other connections' pings: a node on a frozen replica gets no orders meanwhile.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(3);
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

pub enum LinkEvent {
    /// A new stream, which waits for the node's report.
    Opened(Outbox),
    Assigned(Box<Assignment>),
}

pub struct Outbox(mpsc::UnboundedSender<AgentMessage>);

impl Outbox {
    /// What a broken stream loses is sent again on the next.
    pub fn send(&self, kind: Kind) {
        let _ = self.0.send(AgentMessage { kind: Some(kind) });
    }
}

pub struct Link {
    network: Arc<dyn Network>,
    identity: Identity,
    /// The API's client, which follows the same list of replicas.
    replicas: Replicas,
    random: StdRng,
    heartbeat: Duration,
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
                let Err(error) = self.attach(replica, &events).await;
                self.complain(replica, &error);
            }
            sleep(self.backoff()).await;
        }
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

    async fn attach(
        &mut self,
        replica: &ReplicaAddress,
        events: &mpsc::Sender<LinkEvent>,
    ) -> anyhow::Result<Infallible> {
        let channel = timeout(CONNECT_TIMEOUT, self.dial(replica)).await.context("no answer")??;
        let mut client = LinkClient::new(channel).max_decoding_message_size(MESSAGE_BYTES);
        let (messages, outgoing) = mpsc::unbounded_channel();
        events.send(LinkEvent::Opened(Outbox(messages))).await?;

        let first = timeout(self.patience, async {
            let reply = client.attach(UnboundedReceiverStream::new(outgoing)).await;
            let mut stream = reply.map_err(explain)?.into_inner();
            anyhow::Ok((next(&mut stream).await?, stream))
        });
        let first = first.await.inspect_err(|_| self.patience = MOST_PATIENCE.min(self.patience + ASSIGNMENT_PATIENCE));
        let (mut assignment, mut stream) = first.context("it sent no assignment")??;
        tracing::info!("attached to {}", replica.name);
        (self.patience, self.complained) = (ASSIGNMENT_PATIENCE, None);
        loop {
            if let Some(settings) = &assignment.settings {
                self.follow(settings);
            }
            events.send(LinkEvent::Assigned(Box::new(assignment))).await?;
            let received = next(&mut stream).await;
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
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        Ok(endpoint.connect_with_connector(connector).await?)
    }

    fn follow(&mut self, settings: &NodeSettings) {
        self.heartbeat = heartbeat_interval(settings);
        if !settings.controllers.is_empty() {
            self.replicas.replace(settings.controllers.iter().map(ReplicaAddress::from));
        }
    }
}

async fn next(stream: &mut Streaming<Assignment>) -> anyhow::Result<Assignment> {
    stream.message().await.map_err(explain)?.context("it closed the stream")
}

fn explain(status: Status) -> anyhow::Error {
    anyhow!(net::describe(&status))
}
