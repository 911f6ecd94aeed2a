//! The stream that each agent keeps open to one replica. Down it goes the committed set of runs for
//! its node; up it come reports, which go to the log, and heartbeats, which do not.

mod hub;
mod launches;
mod orders;
pub(crate) mod relay;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use itertools::Itertools;
use muster_proto::net::{Role, describe, is_transient};
use muster_proto::pb::{self, agent_message::Kind, link_server::Link};
use muster_scheduler::State;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

pub(crate) use self::hub::Hub;
use self::hub::Seat;
pub(crate) use self::launches::{Launches, step_address};
use self::orders::Orders;
use crate::api::{lineage, peer_with_role};
use crate::context::{Context, no_leader};

const FIRST_MESSAGE_TIMEOUT: Duration = Duration::from_secs(10);
/// Past this many uncommitted messages, the agent is made to wait.
const QUEUED_NEWS: usize = 64;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A channel allocates for 32 messages at a time, and there are two for each node. So their messages are boxed.
type Downlink = mpsc::Sender<tonic::Result<Box<pb::Assignment>>>;

pub(crate) struct LinkService(pub Arc<Context>);

/// Its agent kills every run on this word, so it must rest on a state no older than the stream.
fn unknown_node(node: &str) -> Status {
    Status::not_found(format!("the cluster's configuration has no NodeName={node}"))
}

#[tonic::async_trait]
impl Link for LinkService {
    type AttachStream = BoxStream<'static, tonic::Result<pb::Assignment>>;

    async fn attach(
        &self,
        request: Request<Streaming<pb::AgentMessage>>,
    ) -> tonic::Result<Response<Self::AttachStream>> {
        let context = self.0.clone();
        let node = peer_with_role(&request, Role::Node)?.name;
        lineage::check(&context.feed.latest().state, &request)?;
        let mut uplink = request.into_inner();
        let first = timeout(FIRST_MESSAGE_TIMEOUT, uplink.message()).await.unwrap_or(Ok(None))?;
        let Some(pb::AgentMessage { kind: Some(Kind::Report(report)), launched }) = first else {
            return Err(Status::invalid_argument("an agent's first message must be its report"));
        };
        // Checked here, or a stray agent's every attempt would be a log entry.
        let is_known = |state: &State| state.node(&node).is_some();
        if !is_known(&context.feed.latest().state) && !is_known(&context.current().await?.state) {
            return Err(unknown_node(&node));
        }

        let news = pb::NodeNews { node: node.clone(), report: Some(report), runs: Vec::new() };
        let registered = context.commit(pb::command::Kind::News(news)).await?.index;
        let applied = context.until(|status| status.applied >= registered || !status.in_touch).await.applied;
        if applied < registered {
            return Err(no_leader());
        }

        let seat = context.hub.seat(node.into());
        let (downlink, assignments) = mpsc::channel(1);
        tokio::spawn(serve(context, seat, Orders::new(launched), uplink, downlink));
        Ok(Response::new(ReceiverStream::new(assignments).map_ok(|boxed| *boxed).boxed()))
    }
}

async fn serve(
    context: Arc<Context>,
    seat: Seat,
    orders: Orders,
    uplink: Streaming<pb::AgentMessage>,
    downlink: Downlink,
) {
    tracing::debug!(node = &*seat.node, "an agent attached");
    let (news, queued) = mpsc::channel(QUEUED_NEWS);
    let ended = tokio::select! {
        biased;
        () = seat.signals.dismissed.cancelled() => {
            Err(Status::unavailable("this replica no longer serves the stream"))
        }
        () = downlink.closed() => Ok(()),
        ended = listen(&seat, uplink, news) => ended,
        ended = commit_news(&context, queued) => ended,
        ended = assign(&context, &seat, orders, &downlink) => ended,
    };
    tracing::debug!(node = &*seat.node, cause = ended.as_ref().err().map(describe), "an agent detached");
    drop(seat);
    if let Err(status) = ended {
        downlink.send(Err(status)).await.ok();
    }
}

async fn listen(
    seat: &Seat,
    mut uplink: Streaming<pb::AgentMessage>,
    queue: mpsc::Sender<Box<pb::NodeNews>>,
) -> tonic::Result<()> {
    while let Some(message) = uplink.message().await? {
        let (report, runs) = match message.kind {
            Some(Kind::Report(report)) => (Some(report), Vec::new()),
            Some(Kind::Runs(runs)) => (None, runs.reports),
            Some(Kind::Heartbeat(load)) => {
                seat.heartbeat(load);
                continue;
            }
            None => continue,
        };
        queue.send(Box::new(pb::NodeNews { node: seat.node.to_string(), report, runs })).await.ok();
    }
    Ok(())
}

/// Commits a node's news in order, each until a leader has taken it.
async fn commit_news(context: &Context, mut queued: mpsc::Receiver<Box<pb::NodeNews>>) -> tonic::Result<()> {
    let mut waiting = Vec::new();
    while queued.recv_many(&mut waiting, QUEUED_NEWS).await > 0 {
        let mut merged: Vec<pb::NodeNews> = Vec::new();
        for news in waiting.drain(..) {
            match merged.last_mut() {
                Some(earlier) if news.report.is_none() => earlier.runs.extend(news.runs),
                _ => merged.push(*news),
            }
        }
        for mut news in merged {
            // An agent repeats a report until it sees that it is committed.
            news.runs = news.runs.into_iter().unique_by(prost::Message::encode_to_vec).collect();
            while let Err(failure) = context.commit(pb::command::Kind::News(news.clone())).await {
                if !is_transient(&failure) {
                    return Err(failure);
                }
                sleep(RETRY_PAUSE).await;
            }
        }
    }
    Ok(())
}

/// Builds an assignment only when the agent can take one, so a slow agent skips to the latest.
async fn assign(context: &Context, seat: &Seat, mut orders: Orders, downlink: &Downlink) -> tonic::Result<()> {
    while let Ok(room) = downlink.reserve().await {
        // SuspendProgram has left this agent running, and only its registration ends the wait for the node.
        let is_awaited = |power: pb::NodePower| power.state() == pb::PowerState::PoweringUp && !power.program_owed;
        if context.feed.latest().state.node(&seat.node).and_then(|node| node.power).is_some_and(is_awaited) {
            return Err(Status::unavailable("the node is to power up, and so must register again"));
        }
        // Read first, so that the set of runs is no older than the confirmation.
        let confirmed_ms = seat.signals.confirmed_ms.load(Ordering::SeqCst);
        room.send(Ok(Box::new(pb::Assignment { confirmed_ms, ..orders.next(context, &seat.node)? })));
        if !orders.incomplete {
            seat.signals.changed.notified().await;
        }
    }
    Ok(())
}
