//! What replicas ask of each other outside Raft.

use std::sync::Arc;

use muster_proto::net::Role;
use muster_proto::pb::{self, peer_server::Peer};
use tonic::{Request, Response, Status};

use super::{peer_with_role, status};
use crate::context::Context;

pub(super) struct PeerService(pub Arc<Context>);

#[tonic::async_trait]
impl Peer for PeerService {
    async fn propose(&self, request: Request<pb::Command>) -> tonic::Result<Response<pb::Proposed>> {
        let sender = peer_with_role(&request, Role::Controller)?;
        let kind = request.into_inner().kind;
        let kind = kind.ok_or_else(|| Status::unimplemented("the leader's release does not know this command"))?;
        self.0.own_term().await?.commit_for(&self.0, &sender.name, kind).await.map(Response::new)
    }

    async fn heard(&self, request: Request<pb::HeardNodes>) -> tonic::Result<Response<pb::Empty>> {
        let sender = peer_with_role(&request, Role::Controller)?;
        self.0.own_term().await?.hear(&sender.name, request.into_inner());
        Ok(Response::new(pb::Empty {}))
    }

    async fn ask(&self, request: Request<pb::LeaderQuestion>) -> tonic::Result<Response<pb::LeaderAnswer>> {
        peer_with_role(&request, Role::Controller)?;
        self.0.own_term().await?.answer(request.into_inner()).await.map(Response::new)
    }

    async fn probe(&self, request: Request<pb::Empty>) -> tonic::Result<Response<pb::ProbeReply>> {
        peer_with_role(&request, Role::Controller)?;
        let (status, wall_clock_ms) = (Some(status::own(&self.0)), self.0.clock.own.unix_ms());
        Ok(Response::new(pb::ProbeReply { status, wall_clock_ms }))
    }
}
