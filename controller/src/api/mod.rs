//! The services on a replica's API port, and who may call each.

mod allocation;
mod certificates;
mod change;
mod commands;
pub(crate) mod enrolment;
mod history;
pub(crate) mod lineage;
mod listing;
mod peer;
mod prepare;
mod privacy;
mod query;
mod statistics;
mod status;
mod transactions;
pub(crate) mod watch;
mod web;

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use muster_proto::limits::MESSAGE_BYTES;
use muster_proto::net::{self, Certificate, Connection, Peer, Role};
use muster_proto::pb;
use muster_proto::pb::certificates_server::CertificatesServer;
use muster_proto::pb::link_server::LinkServer;
use muster_proto::pb::peer_server::PeerServer;
use muster_proto::pb::tallies_server::TalliesServer;
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Status};

pub(crate) use self::commands::Commands;
use crate::link::LinkService;

type Pieces = BoxStream<'static, Result<pb::QueryReply, Status>>;

pub(crate) async fn serve(commands: Arc<Commands>, connections: BoxStream<'static, Connection>) {
    let context = commands.context.clone();
    let peers = PeerServer::new(peer::PeerService(context.clone())).max_decoding_message_size(MESSAGE_BYTES);
    // Before the body is read, which passes no gate.
    let replicas_only = |request| peer_with_role(&request, Role::Controller).map(|_| request);
    let served = net::server()
        .add_service(commands.service())
        .add_service(InterceptedService::new(peers, replicas_only))
        .add_service(InterceptedService::new(
            TalliesServer::new(statistics::TallyService(context.clone())),
            replicas_only,
        ))
        .add_service(LinkServer::new(LinkService(context.clone())).max_decoding_message_size(MESSAGE_BYTES))
        .add_service(CertificatesServer::new(certificates::Renewals(context.clone())))
        .serve_with_incoming(connections.map(Ok::<_, Infallible>));
    tokio::select! {
        // The revocations are in force before the first connection is taken.
        biased;
        () = certificates::follow_revocations(&context) => {}
        () = certificates::keep_current(&context) => {}
        served = served => served.unwrap_or_else(|error| tracing::error!("cannot serve the API: {error}")),
    }
}

fn certificate<T>(request: &Request<T>) -> tonic::Result<&Arc<Certificate>> {
    request.extensions().get().ok_or_else(|| Status::unauthenticated("no certificate was shown"))
}

fn peer<T>(request: &Request<T>) -> tonic::Result<Peer> {
    certificate(request)?.peer.clone().ok_or_else(|| Status::unauthenticated("the certificate names no role"))
}

pub(crate) fn peer_with_role<T>(request: &Request<T>, role: Role) -> tonic::Result<Peer> {
    let peer = peer(request)?;
    if peer.role != role {
        return Err(Status::permission_denied(format!("this needs a {role} certificate, not that of {peer}")));
    }
    Ok(peer)
}
