//! What replicas ask of each other outside Raft.

use std::sync::Arc;

use futures_util::future::join_all;
use muster_proto::net::Role;
use muster_proto::pb::{self, peer_server::Peer};
use tonic::{Request, Response};

use super::{peer_with_role, status};
use crate::context::Context;

pub(super) struct PeerService(pub Arc<Context>);

#[tonic::async_trait]
impl Peer for PeerService {
    async fn propose(&self, request: Request<pb::Proposals>) -> tonic::Result<Response<pb::ProposalResults>> {
        let sender = peer_with_role(&request, Role::Controller)?;
        let (term, commands) = (self.0.own_term().await?, request.into_inner().commands);
        let results = join_all(commands.iter().map(|command| term.commit_for(&self.0, &sender.name, command))).await;
        let result = |committed: tonic::Result<_>| match committed {
            Ok(proposed) => pb::ProposalResult { proposed: Some(proposed), ..Default::default() },
            Err(status) => {
                pb::ProposalResult { proposed: None, code: status.code().into(), message: status.message().into() }
            }
        };
        Ok(Response::new(pb::ProposalResults { results: results.into_iter().map(result).collect() }))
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

    async fn recall(&self, request: Request<pb::Cursor>) -> tonic::Result<Response<pb::Events>> {
        peer_with_role(&request, Role::Controller)?;
        Ok(Response::new(self.0.chronicle.after(request.into_inner(), |_| true).unwrap_or_default()))
    }

    async fn probe(&self, request: Request<pb::Empty>) -> tonic::Result<Response<pb::ProbeReply>> {
        peer_with_role(&request, Role::Controller)?;
        let (status, wall_clock_ms) = (Some(status::own(&self.0)), self.0.clock.own.unix_ms());
        Ok(Response::new(pb::ProbeReply { status, wall_clock_ms }))
    }
}
