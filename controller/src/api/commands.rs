//! The commands' API, and how much of it a replica works on at once. Agents' links, other replicas
//! and Raft pass none of these gates.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use muster_proto::net::admission::{Capacity, Gate, Intake, Pass, stated_user};
use muster_proto::net::{Peer, Role, Seen};
use muster_proto::pb::muster_server::Muster;
use muster_proto::pb::{self, query_request::Query};
use muster_slurm::calls;
use prost::Message;
use tonic::{Request, Response};

use super::change::Attempt;
use super::{Pieces, lineage, peer, query};
use crate::context::Context;

/// Enough to fill a log entry, and so few bytes that the log never keeps a heartbeat waiting.
const CHANGES: Capacity = Capacity { requests: 256, bytes: 32 << 20 };
/// Counted until the answer has been read.
const QUERIES: Capacity = Capacity { requests: 256, bytes: 32 << 20 };
/// Queries that walk the queue or the nodes, counted only while a piece is being made.
const LISTINGS: Capacity = Capacity::of(16);
/// The submit policy's workers serve in order of arrival, so few may wait there.
const POLICY_CALLS: Capacity = Capacity::of(8);

pub(crate) struct Commands {
    pub context: Arc<Context>,
    changes: Gate,
    queries: Gate,
    listings: Gate,
    policy_calls: Gate,
}

impl Commands {
    pub fn new(context: Arc<Context>) -> Self {
        let [changes, queries, listings, policy_calls] = [CHANGES, QUERIES, LISTINGS, POLICY_CALLS].map(Gate::new);
        Self { context, changes, queries, listings, policy_calls }
    }

    pub(super) fn service(self: Arc<Self>) -> Intake<Self> {
        let (changes, queries) = (self.changes.clone(), self.queries.clone());
        Intake::new(self, changes, queries, stated_user)
    }

    /// For a caller whom this replica itself vouches for.
    pub(super) async fn change_directly(&self, request: pb::ChangeRequest) -> tonic::Result<pb::Outcome> {
        let pass = self.changes.enter(request.caller.as_ref().map_or(u32::MAX, uid), request.encoded_len()).await?;
        self.make(Arc::new(pass), self.context.peers.dialer.identity.peer().clone(), None, request).await
    }

    /// Likewise.
    pub(super) async fn query_directly(&self, caller: pb::Caller, query: Query) -> tonic::Result<Pieces> {
        let pass = self.queries.enter(uid(&caller), query.encoded_len()).await?;
        self.answer_admitted(Arc::new(pass), caller, false, Some(query)).await
    }

    async fn make(
        &self,
        pass: Arc<Pass>,
        agent: Peer,
        seen: Option<Seen>,
        request: pb::ChangeRequest,
    ) -> tonic::Result<pb::Outcome> {
        let pb::ChangeRequest { request_id, caller, fingerprint, change } = request;
        let (context, caller) = (&self.context, vouched(&agent, caller));
        let mut call = context.calls.begin(calls::kind_of_change(change.as_ref()), &caller);
        let attempt = Attempt { context, policy_calls: &self.policy_calls, pass, agent, caller, seen, fingerprint };
        let outcome = attempt.make(request_id, change).await;
        call.answered();
        outcome
    }

    async fn list(&self, caller: pb::Caller, stale: bool, query: Option<Query>) -> tonic::Result<Pieces> {
        // Waiting for a leader is no work, and must not keep stale listings out.
        if !stale && !self.context.replica.status().in_touch {
            self.context.current().await?;
        }
        let (gate, user) = (self.listings.clone(), uid(&caller));
        let turn = gate.enter(user, 0).await?;
        let mut pieces = query::answer(self.context.clone(), caller, stale, query).await?;
        // In the same turn, or a crowd would get in on the cheap beginning and then outwait its callers.
        let Some(first) = pieces.next().await else { return Ok(stream::empty().boxed()) };
        drop(turn);
        let in_turns = stream::unfold((gate, pieces), move |(gate, mut pieces)| async move {
            let _turn = gate.resume(user).await;
            Some((pieces.next().await?, (gate, pieces)))
        });
        Ok(stream::iter([first]).chain(in_turns).boxed())
    }

    async fn answer(&self, mut request: Request<pb::QueryRequest>) -> tonic::Result<Pieces> {
        let (pass, agent, request) = (Pass::of(&mut request)?, peer(&request)?, request.into_inner());
        let pb::QueryRequest { caller, stale, query } = request;
        self.answer_admitted(pass, vouched(&agent, caller), stale, query).await
    }

    async fn answer_admitted(
        &self,
        pass: Arc<Pass>,
        caller: pb::Caller,
        stale: bool,
        query: Option<Query>,
    ) -> tonic::Result<Pieces> {
        let mut call = self.context.calls.begin(calls::kind_of_query(query.as_ref()), &caller);
        let pieces = if query.as_ref().is_some_and(is_listing) {
            self.list(caller, stale, query).await?
        } else if query.as_ref().is_some_and(is_wait) {
            // Sleeping is no work.
            drop((pass, call));
            return query::answer(self.context.clone(), caller, stale, query).await;
        } else {
            query::answer(self.context.clone(), caller, stale, query).await?
        };
        Ok(pass.keep_for(pieces.inspect(move |_| call.answered()).boxed()))
    }
}

pub(super) fn uid(caller: &pb::Caller) -> u32 {
    caller.user.as_ref().map_or(u32::MAX, |user| user.uid)
}

/// The caller as `agent` vouches for it. Only the certificate says what kind of agent that is.
fn vouched(agent: &Peer, caller: Option<pb::Caller>) -> pb::Caller {
    pb::Caller { via_node: (agent.role == Role::Node).then(|| agent.name.clone()), ..caller.unwrap_or_default() }
}

fn is_listing(query: &Query) -> bool {
    match query {
        Query::Jobs(_) | Query::Why(_) | Query::Steps(_) | Query::Trial(_) | Query::ConfigEffect(_) => true,
        Query::Accounting(_) | Query::Transactions(_) | Query::Shares(_) | Query::Reservations(_) => true,
        Query::History(_) | Query::NodeEvents(_) | Query::Report(_) | Query::Statistics(_) | Query::Tokens(_) => true,
        // An agent looks up its own node before its first report.
        Query::Nodes(named) => named.names.len() != 1,
        _ => false,
    }
}

fn is_wait(query: &Query) -> bool {
    match query {
        Query::Allocation(query) => query.wait() != pb::AllocationWait::None,
        _ => matches!(query, Query::End(_) | Query::Watch(_)),
    }
}

#[tonic::async_trait]
impl Muster for Commands {
    type QueryStream = Pieces;

    async fn change(&self, mut request: Request<pb::ChangeRequest>) -> tonic::Result<Response<pb::Outcome>> {
        let context = &self.context;
        let seen = lineage::check(&context.feed.latest().state, &request)?;
        let (pass, agent, request) = (Pass::of(&mut request)?, peer(&request)?, request.into_inner());
        let outcome = self.make(pass, agent, seen, request).await;
        lineage::answer(&context.feed.latest().state, outcome)
    }

    async fn query(&self, request: Request<pb::QueryRequest>) -> tonic::Result<Response<Pieces>> {
        let is_status = matches!(request.get_ref().query, Some(Query::Status(_)));
        // A replica with an empty store is of no cluster yet, and may tell anyone what it waits for.
        if is_status && !self.context.feed.latest().state.is_configured() {
            return self.answer(request).await.map(Response::new);
        }
        lineage::check(&self.context.feed.latest().state, &request)?;
        let pieces = self.answer(request).await;
        lineage::answer(&self.context.feed.latest().state, pieces)
    }
}
