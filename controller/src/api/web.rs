//! This replica as its HTTP port sees it. Calls pass the same gates and checks as those of the commands.

use muster_proto::net::Pieces;
use muster_proto::pb::{self, query_request::Query, token::Grant};
use muster_web::{Backend, Session};
use tonic::Status;

use super::Commands;
use crate::context::no_leader;
use crate::metrics;

#[tonic::async_trait]
impl Backend for Commands {
    fn readiness(&self) -> Result<(), &'static str> {
        self.context.readiness()
    }

    async fn metrics(&self) -> String {
        metrics::scrape(&self.context).await
    }

    async fn authenticate(&self, token: &str) -> Result<Option<Session>, Status> {
        let current = self.context.current().await.ok();
        let state = &current.clone().unwrap_or_else(|| self.context.feed.latest()).state;
        let Some(token) = state.tokens().get(&pb::Token::digest_of(token.as_bytes())) else {
            return if current.is_some() { Ok(None) } else { Err(no_leader()) };
        };
        let Some(Grant::User(caller)) = token.grant.clone().filter(|_| !token.has_expired(self.context.clock.now()))
        else {
            return Ok(None);
        };
        let session = |actor: muster_scheduler::Actor| Session {
            caller: caller.clone(),
            expires: token.expires,
            is_operator: actor.is_operator(),
            is_admin: actor.is_admin(),
            is_confirmed: current.is_some(),
        };
        Ok(state.authorize(&caller).ok().map(session))
    }

    async fn change(&self, request: pb::ChangeRequest) -> Result<pb::Outcome, Status> {
        self.change_directly(request).await
    }

    async fn query(&self, caller: pb::Caller, query: Query) -> Result<Pieces, Status> {
        self.query_directly(caller, query).await
    }
}
