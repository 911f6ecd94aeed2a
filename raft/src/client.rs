//! Calls to the other replicas.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt};
use hyper_util::rt::TokioIo;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, StreamAppendResult, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::{LogIdOptionExt, RaftNetworkFactory};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::{Channel, Endpoint};

use crate::codec::Codec;
use crate::context::Context;
use crate::identity::RECIPIENT_HEADER;
use crate::settings::Member;
use crate::snapshot::SnapshotData;
use crate::status::Role;
use crate::transport::{BoxIo, WINDOW_BYTES};
use crate::types::{LogId, MemberId, Snapshot, Types, Vote};
use crate::wire::{self, Seat, peer_client::PeerClient, snapshot_part::Part};

/// A [`Connector`](crate::Connector) without its type.
pub(crate) type Dial = Arc<dyn Fn(Member) -> BoxFuture<'static, io::Result<BoxIo>> + Send + Sync>;

type RpcResult<T> = Result<T, RPCError<Types>>;

/// Each peer gets two connections, so that a large entry or a snapshot cannot delay a heartbeat.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    Control,
    Bulk,
}

#[derive(Clone)]
pub(crate) struct Peers {
    context: Arc<Context>,
    dial: Dial,
    channels: Arc<Mutex<BTreeMap<(Member, Lane), Channel>>>,
}

impl Peers {
    pub(crate) fn new(context: Arc<Context>, dial: Dial) -> Self {
        Self { context, dial, channels: Arc::default() }
    }

    pub(crate) fn peer(&self, id: MemberId, seat: &Seat) -> Peer {
        Peer { peers: self.clone(), id, member: seat.member(), lane: Lane::Bulk, acknowledged: None }
    }

    pub(crate) async fn greet(&self, member: &Member, greeting: wire::Greeting) -> Result<wire::Greeting, String> {
        let answer = self.client(member, Lane::Control).greet(greeting).await;
        answer.map(tonic::Response::into_inner).map_err(|status| status.message().to_owned())
    }

    /// Closes the connections to all others, as their calls end.
    pub(crate) fn keep_only(&self, members: &[Member]) {
        self.channels.lock().retain(|(member, _), _| members.contains(member));
    }

    fn client(&self, member: &Member, lane: Lane) -> PeerClient<Channel> {
        let mut channels = self.channels.lock();
        let channel = channels.entry((member.clone(), lane)).or_insert_with(|| self.channel_to(member.clone()));
        PeerClient::new(channel.clone())
    }

    fn channel_to(&self, member: Member) -> Channel {
        let settings = &self.context.settings;
        let (dial, patience) = (self.dial.clone(), settings.contact_timeout);
        let connector = tower::service_fn(move |_: http::Uri| {
            let connecting = tokio::time::timeout(patience, dial(member.clone()));
            async { io::Result::Ok(TokioIo::new(connecting.await??)) }
        });
        // Without keepalive, a connection that a partition broke would be waited on for good.
        Endpoint::from_static("http://replica")
            .http2_keep_alive_interval(settings.election_timeout_max)
            .keep_alive_timeout(patience)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .connect_with_connector_lazy(connector)
    }
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = Peer;

    async fn new_client(&mut self, id: MemberId, seat: &Seat) -> Peer {
        self.peer(id, seat)
    }

    async fn new_heartbeat_client(&mut self, id: MemberId, seat: &Seat) -> Peer {
        Peer { lane: Lane::Control, ..self.peer(id, seat) }
    }
}

pub(crate) struct Peer {
    peers: Peers,
    id: MemberId,
    member: Member,
    /// Where appends go. Those on the control lane are heartbeats.
    lane: Lane,
    /// The last entry that the peer has confirmed through this client.
    acknowledged: Option<LogId>,
}

fn unreachable(name: &str, error: impl std::fmt::Display) -> RPCError<Types> {
    Unreachable::from_string(format!("{name}: {error}")).into()
}

fn append_request(context: &Context, request: &AppendEntriesRequest<Types>) -> wire::AppendRequest {
    let marks = Some(context.witness.marks());
    let status = context.status.borrow();
    wire::AppendRequest { marks, cut_off: status.role == Role::Leader && !status.in_touch, ..request.to_wire() }
}

impl Peer {
    fn client(&self, lane: Lane) -> PeerClient<Channel> {
        self.peers.client(&self.member, lane)
    }

    fn request<T>(&self, message: T) -> tonic::Request<T> {
        let mut request = tonic::Request::new(message);
        let recipient = self.peers.context.identity.recipient(self.id);
        request.metadata_mut().insert(RECIPIENT_HEADER, recipient);
        request
    }

    async fn reply<T>(&self, call: impl Future<Output = tonic::Result<tonic::Response<T>>>) -> RpcResult<T> {
        let name = &self.member.name;
        match self.peers.context.stopping.run_until_cancelled(call).await {
            Some(Ok(response)) => Ok(response.into_inner()),
            Some(Err(status)) => Err(unreachable(name, status)),
            None => Err(unreachable(name, "this replica is stopping")),
        }
    }

    async fn decoded<T: Codec>(
        &self,
        call: impl Future<Output = tonic::Result<tonic::Response<T::Wire>>>,
    ) -> RpcResult<T> {
        T::from_wire(self.reply(call).await?).map_err(|error| unreachable(&self.member.name, error))
    }

    fn ballot(&self, request: &VoteRequest<Types>) -> tonic::Request<wire::VoteRequest> {
        self.request(wire::VoteRequest { marks: Some(self.peers.context.witness.marks()), ..request.to_wire() })
    }

    /// A candidate that has lost part of its log learns it here, before the vote is counted.
    fn counted(&self, response: wire::VoteResponse) -> RpcResult<VoteResponse<Types>> {
        let name = &self.member.name;
        self.peers.context.check_marks(response.marks.as_ref()).map_err(|error| unreachable(name, error))?;
        VoteResponse::from_wire(response).map_err(|error| unreachable(name, error))
    }

    /// Tells the peer to stand for election at once.
    pub(crate) async fn stand(&self, request: TransferLeaderRequest<Types>) -> RpcResult<()> {
        let mut client = self.client(Lane::Control);
        self.reply(client.transfer_leader(self.request(request.to_wire()))).await.map(drop)
    }

    pub(crate) async fn read_index(&self) -> RpcResult<u64> {
        let mut client = self.client(Lane::Control);
        let call = client.read_index(self.request(wire::Empty {}));
        Ok(self.reply(call).await?.index)
    }
}

impl NetBackoff<Types> for Peer {
    /// Constant and short: there are few peers, and one that is back should catch up at once.
    fn backoff(&self) -> Option<Backoff> {
        let delay = self.peers.context.settings.election_timeout_min;
        Some(Backoff::new(std::iter::repeat(delay)))
    }
}

impl NetStreamAppend<Types> for Peer {
    fn stream_append<'s, S>(
        &'s mut self,
        mut input: S,
        _: RPCOption,
    ) -> BoxFuture<'s, RpcResult<BoxStream<'s, RpcResult<StreamAppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        Box::pin(async move {
            // openraft's backoff is a delay in `input`, so dialling first would spin.
            let Some(first) = input.next().await else {
                return Ok(stream::empty().boxed());
            };
            let context = self.peers.context.clone();
            let first = wire::AppendRequest {
                // A heartbeat always follows the last entry that the peer has confirmed.
                previous_acknowledged: self.lane == Lane::Control || first.prev_log_id <= self.acknowledged,
                ..append_request(&context, &first)
            };
            let (sender, rest) = mpsc::channel(1);
            let requests = stream::iter([first]).chain(ReceiverStream::new(rest));
            let mut client = self.client(self.lane);
            let call = client.append(self.request(requests.boxed())).boxed();
            let responses = self.reply(call).await?;

            // `input` holds a lock that the next stream needs, so it stays with the responses, to
            // be dropped with them, and is not given to the connection's task.
            let forward = async move {
                while let Some(request) = input.next().await {
                    // openraft has gone over to a snapshot, but would ask for the purged entries until the stream ends.
                    if request.prev_log_id.next_index() < context.purged_before.load(Relaxed) {
                        return;
                    }
                    let request = append_request(&context, &request);
                    if sender.send(request).await.is_err() {
                        break;
                    }
                }
                drop((sender, input));
                std::future::pending::<()>().await;
            };
            let results = responses.take_until(forward).map(move |response| {
                let name = &self.member.name;
                let response = response.map_err(|status| unreachable(name, status))?;
                let result = StreamAppendResult::from_wire(response);
                let result = result.map_err(|error| unreachable(name, error))?;
                if let Ok(last) = result {
                    self.acknowledged = self.acknowledged.max(last);
                }
                Ok(result)
            });
            Ok(results.boxed())
        })
    }
}

impl NetVote<Types> for Peer {
    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> RpcResult<VoteResponse<Types>> {
        let mut client = self.client(Lane::Control);
        let response = self.counted(self.reply(client.request_vote(self.ballot(&request))).await?)?;
        if response.vote_granted {
            self.peers.context.witness.note(self.id, wire::Mark { term: response.vote.leader_id.term, index: 0 });
        }
        Ok(response)
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> RpcResult<VoteResponse<Types>> {
        let mut client = self.client(Lane::Control);
        self.counted(self.reply(client.pre_vote(self.ballot(&request))).await?)
    }
}

impl NetTransferLeader<Types> for Peer {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<TransferLeaderResponse<Types>> {
        self.stand(request).await.map(Ok)
    }
}

impl NetSnapshot<Types> for Peer {
    type SnapshotData = SnapshotData;

    /// Has no deadline, since a snapshot may be of any size. Keepalive notices a dead peer.
    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let SnapshotData::Outgoing(outgoing) = snapshot.snapshot else {
            unreachable!("only a view of the store is offered for sending");
        };
        let header = Part::Header(wire::SnapshotHeader {
            vote: Some(vote.to_wire()),
            applied: Some(outgoing.applied().to_wire()),
        });
        let context = self.peers.context.clone();
        let _until_installed = outgoing.purge_hold();
        let abandoned = context.stopping.child_token();
        let _abandon_on_return = abandoned.clone().drop_guard();
        let body = outgoing.map_while(move |part| context.guard(part).ok());
        let parts = std::iter::once(header).chain(body);
        let parts = parts.map(|part| wire::SnapshotPart { part: Some(part) });
        let parts = stream::iter(parts).take_until(abandoned.cancelled_owned());

        let mut client = self.client(Lane::Bulk);
        let call = client.install_snapshot(self.request(parts.boxed())).boxed();
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            vote = self.decoded(call) => Ok(SnapshotResponse::new(vote?)),
        }
    }
}
