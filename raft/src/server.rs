//! Answers the other replicas.

use std::future::ready;
use std::io;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use openraft::raft::{AppendEntriesRequest, StreamAppendError, VoteRequest, VoteResponse};
use tokio::time::Instant;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tonic::{Request, Response, Status, Streaming};

use crate::barrier::confirm_leadership;
use crate::codec::{Codec, required};
use crate::context::Context;
use crate::failure::Failure;
use crate::greeter::Greeter;
use crate::identity::RECIPIENT_HEADER;
use crate::snapshot::{Incoming, SnapshotData, Staged};
use crate::state::{Applied, State};
use crate::store::synced;
use crate::transport::{Accepted, BoxIo, WINDOW_BYTES};
use crate::types::{Raft, Snapshot, Types, Vote};
use crate::wire::{self, peer_server, snapshot_part::Part};

/// HTTP/2's default of 16 KiB costs a system call and a wake-up for each.
const FRAME_BYTES: u32 = 256 << 10;

pub(crate) async fn serve(greeter: Arc<Greeter>, listener: BoxStream<'static, io::Result<BoxIo>>) {
    let (raft, state, context) = (greeter.raft.clone(), greeter.state.clone(), greeter.context.clone());
    let service = Service { raft, state, greeter, _running: context.running.token(), context: context.clone() };
    // Peers are trusted, and bound their own messages. Refusing one would stall this replica for good.
    let service = peer_server::PeerServer::new(service).max_decoding_message_size(usize::MAX);

    let settings = &context.settings;
    let connections = listener.filter_map(|accepted| async {
        match accepted {
            Ok(io) => Some(io::Result::Ok(Accepted::new(io, context.stopping.clone()))),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a replica's connection");
                // Running out of files fails again at once.
                tokio::time::sleep(settings.heartbeat_interval).await;
                None
            }
        }
    });
    let served = tonic::transport::Server::builder()
        .http2_keepalive_interval(Some(settings.contact_timeout))
        .http2_keepalive_timeout(Some(2 * settings.contact_timeout))
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .serve_with_incoming(service, connections)
        .await;
    if let Err(error) = served {
        context.fail(Failure::Internal(format!("cannot serve the other replicas: {error}")));
    }
}

struct Service {
    raft: Raft,
    state: Arc<State>,
    greeter: Arc<Greeter>,
    context: Arc<Context>,
    _running: TaskTrackerToken,
}

fn unavailable(error: impl ToString) -> Status {
    Status::unavailable(error.to_string())
}

fn reply<T: Codec>(result: Result<T, impl ToString>) -> tonic::Result<Response<T::Wire>> {
    Ok(Response::new(result.map_err(unavailable)?.to_wire()))
}

async fn next_part(parts: &mut Streaming<wire::SnapshotPart>) -> tonic::Result<Part> {
    let part = parts.message().await?.and_then(|message| message.part);
    part.ok_or_else(|| Status::aborted("the snapshot ended early"))
}

impl Service {
    /// Lets in a call that is meant for this very member. The first such call settles its cluster.
    fn admit<T>(&self, request: Request<T>) -> tonic::Result<T> {
        let identity = &self.context.identity;
        match request.metadata().get(RECIPIENT_HEADER).and_then(|recipient| identity.caller(recipient)) {
            Some(cluster) if identity.join(&*self.state.store, cluster)? => Ok(request.into_inner()),
            _ => {
                Err(Status::failed_precondition("another replica, or one with another store, answers at this address"))
            }
        }
    }

    fn ballot(&self, request: Request<wire::VoteRequest>) -> tonic::Result<VoteRequest<Types>> {
        let request = self.admit(request)?;
        self.context.check_marks(request.marks.as_ref()).map_err(unavailable)?;
        let request = VoteRequest::<Types>::from_wire(request)?;
        if self.state.applied().removed.contains(&request.vote.leader_id.voted_for) {
            return Err(Status::failed_precondition("the candidate was removed from the cluster"));
        }
        Ok(request)
    }

    fn cast(
        &self,
        response: Result<VoteResponse<Types>, impl ToString>,
    ) -> tonic::Result<Response<wire::VoteResponse>> {
        let marks = Some(self.context.witness.marks());
        Ok(reply(response)?.map(|response| wire::VoteResponse { marks, ..response }))
    }

    async fn stage(&self, applied: Applied, mut parts: Streaming<wire::SnapshotPart>) -> tonic::Result<Staged> {
        let mut incoming = Incoming::begin(self.state.clone(), applied).await?;
        loop {
            match next_part(&mut parts).await? {
                Part::Chunk(chunk) => incoming.add(chunk).await?,
                Part::Checksum(checksum) => return Ok(incoming.finish(&checksum)?),
                Part::Header(_) => return Err(Status::invalid_argument("a second header")),
            }
        }
    }
}

#[tonic::async_trait]
impl peer_server::Peer for Service {
    type AppendStream = BoxStream<'static, tonic::Result<wire::AppendResponse>>;

    async fn greet(&self, request: Request<wire::Greeting>) -> tonic::Result<Response<wire::Greeting>> {
        Ok(Response::new(self.greeter.answer(request.get_ref())))
    }

    async fn append(
        &self,
        request: Request<Streaming<wire::AppendRequest>>,
    ) -> tonic::Result<Response<Self::AppendStream>> {
        let mut rest = self.admit(request)?;
        let first = rest.message().await?;
        let first = first.ok_or_else(|| Status::aborted("nothing to append"))?;
        let acknowledged = first.previous.filter(|_| first.previous_acknowledged);

        let context = self.context.clone();
        let requests = stream::iter([Ok(first)]).chain(rest);
        let requests =
            requests.scan((), move |(), request| ready(request.ok().and_then(|request| receive(&context, request))));
        let context = self.context.clone();
        let responses = self.raft.stream_append(requests).map(move |result| {
            let result = result.map_err(unavailable)?;
            if let Err(StreamAppendError::Conflict(missing)) = &result
                && Some(missing.to_wire()) == acknowledged
            {
                context.fail(Failure::RolledBack);
                return Err(Status::data_loss(Failure::RolledBack.to_string()));
            }
            Ok(result.to_wire())
        });
        Ok(Response::new(responses.boxed()))
    }

    async fn pre_vote(&self, request: Request<wire::VoteRequest>) -> tonic::Result<Response<wire::VoteResponse>> {
        self.cast(self.raft.pre_vote(self.ballot(request)?).await)
    }

    async fn request_vote(&self, request: Request<wire::VoteRequest>) -> tonic::Result<Response<wire::VoteResponse>> {
        self.cast(self.raft.vote(self.ballot(request)?).await)
    }

    async fn install_snapshot(
        &self,
        request: Request<Streaming<wire::SnapshotPart>>,
    ) -> tonic::Result<Response<wire::Vote>> {
        let mut parts = self.admit(request)?;
        let Part::Header(header) = next_part(&mut parts).await? else {
            return Err(Status::invalid_argument("the snapshot has no header"));
        };
        let vote: Vote = required(header.vote)?;
        let applied: Applied = required(header.applied)?;
        // A deposed leader may have applied its successor's entries, which openraft would panic at.
        if applied.last.map(|id| id.leader_id.term) > Some(vote.leader_id.term) {
            return Err(Status::aborted("the snapshot is from a later term"));
        }
        tracing::info!(index = applied.index(), "receiving a snapshot");
        let snapshot = Snapshot {
            meta: applied.snapshot_meta(),
            snapshot: SnapshotData::Staged(self.stage(applied, parts).await?),
        };
        let installed = self.raft.install_full_snapshot(vote, snapshot).await;
        // A snapshot that the log has overtaken is not installed, but still counts as acknowledged.
        synced(&*self.state.store).await?;
        reply(installed.map(|response| response.vote))
    }

    async fn transfer_leader(&self, request: Request<wire::TransferRequest>) -> tonic::Result<Response<wire::Empty>> {
        let handled = self.raft.handle_transfer_leader(Codec::from_wire(self.admit(request)?)?).await;
        handled.map_err(unavailable)?.map_err(unavailable)?;
        Ok(Response::new(wire::Empty {}))
    }

    async fn read_index(&self, request: Request<wire::Empty>) -> tonic::Result<Response<wire::ReadIndexResponse>> {
        self.admit(request)?;
        let index = confirm_leadership(&self.raft).await;
        let index = index.ok_or_else(|| unavailable("not the leader of a quorum"))?;
        Ok(Response::new(wire::ReadIndexResponse { index }))
    }
}

/// Decodes a request, and counts it as contact if it comes from a current leader with a quorum.
fn receive(context: &Context, request: wire::AppendRequest) -> Option<AppendEntriesRequest<Types>> {
    context.check_marks(request.marks.as_ref()).ok()?;
    let term = request.vote.map(|vote| vote.term);
    if !request.cut_off && term >= Some(context.status.borrow().term) {
        context.note_contact(Instant::now());
    }
    Codec::from_wire(request).map_err(|error| tracing::error!(%error, "cannot read the leader's entries")).ok()
}
