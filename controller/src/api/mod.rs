//! The services on a replica's API port, and who may call each.

mod change;
mod listing;
mod peer;
mod prepare;
mod query;
mod status;

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use muster_proto::limits::MESSAGE_BYTES;
use muster_proto::net::{self, Connection, Peer, Role};
use muster_proto::pb;
use muster_proto::pb::link_server::LinkServer;
use muster_proto::pb::muster_server::{Muster, MusterServer};
use muster_proto::pb::peer_server::PeerServer;
use tonic::{Request, Response, Status};

use crate::context::Context;
use crate::link::LinkService;

type Pieces = BoxStream<'static, Result<pb::QueryReply, Status>>;

pub(crate) async fn serve(context: Arc<Context>, connections: BoxStream<'static, Connection>) {
    let served = net::server()
        .add_service(MusterServer::new(Commands(context.clone())).max_decoding_message_size(MESSAGE_BYTES))
        .add_service(PeerServer::new(peer::PeerService(context.clone())).max_decoding_message_size(MESSAGE_BYTES))
        .add_service(LinkServer::new(LinkService(context)))
        .serve_with_incoming(connections.map(Ok::<_, Infallible>));
    if let Err(error) = served.await {
        tracing::error!("cannot serve the API: {error}");
    }
}

fn peer<T>(request: &Request<T>) -> tonic::Result<Peer> {
    request.extensions().get().cloned().ok_or_else(|| Status::unauthenticated("no certificate was shown"))
}

pub(crate) fn peer_with_role<T>(request: &Request<T>, role: Role) -> tonic::Result<Peer> {
    let peer = peer(request)?;
    if peer.role != role {
        return Err(Status::permission_denied(format!("this needs a {role} certificate, not that of {peer}")));
    }
    Ok(peer)
}

/// The caller as `agent` vouches for it. Only the certificate says what kind of agent that is.
fn vouched(agent: Peer, caller: Option<pb::Caller>) -> pb::Caller {
    pb::Caller { via_node: (agent.role == Role::Node).then_some(agent.name), ..caller.unwrap_or_default() }
}

struct Commands(Arc<Context>);

#[tonic::async_trait]
impl Muster for Commands {
    type QueryStream = Pieces;

    async fn change(&self, request: Request<pb::ChangeRequest>) -> tonic::Result<Response<pb::Outcome>> {
        let (agent, request) = (peer(&request)?, request.into_inner());
        let caller = vouched(agent, request.caller);
        change::make(&self.0, request.request_id, caller, request.change).await.map(Response::new)
    }

    async fn query(&self, request: Request<pb::QueryRequest>) -> tonic::Result<Response<Pieces>> {
        let (agent, request) = (peer(&request)?, request.into_inner());
        let caller = vouched(agent, request.caller);
        query::answer(self.0.clone(), caller, request.stale, request.query).await.map(Response::new)
    }
}
