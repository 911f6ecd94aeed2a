//! Takes a change from its request to its outcome.
//!
//! A prepared command names the configuration that it assumed, and under any other it comes back as
//! a conflict and is prepared again. So the common submission needs no read barrier, and none slips
//! past a policy that was committed while it was on its way.

use std::sync::Arc;

use bytes::Bytes;
use muster_proto::limits::{REQUEST_BYTES, REQUEST_ID_BYTES};
use muster_proto::net::admission::{Gate, Pass};
use muster_proto::net::{Peer, Seen};
use muster_proto::pb::change_request::Change;
use muster_proto::pb::{self, Cause, command::Kind};
use muster_scheduler::State;
use prost::Message;
use tonic::Status;

use super::certificates::check_revocation;
use super::commands::uid;
use super::lineage;
use super::prepare::{Preparation, has_policy, within};
use crate::context::Context;
use crate::membership;

/// Each further attempt takes another change to the configuration in the meantime.
const ATTEMPTS: usize = 8;

/// One arrival of a request at this replica.
pub(super) struct Attempt<'a> {
    pub context: &'a Arc<Context>,
    pub policy_calls: &'a Gate,
    pub pass: Arc<Pass>,
    pub agent: Peer,
    pub caller: pb::Caller,
    pub seen: Option<Seen>,
    pub fingerprint: Option<u64>,
}

impl Attempt<'_> {
    pub async fn make(&self, request_id: Bytes, change: Option<Change>) -> tonic::Result<pb::Outcome> {
        // These cannot be logged, and every attempt gets the same answer anyway.
        let Some(change) = change else {
            return Ok(Cause::NotSupported.because("the controller does not know this kind of change").into());
        };
        if request_id.len() != REQUEST_ID_BYTES {
            return Ok(Cause::InvalidRequest.because(format!("a request id has {REQUEST_ID_BYTES} bytes")).into());
        }
        if let Err(refusal) = within("the caller's list of groups", self.caller.encoded_len(), REQUEST_BYTES) {
            return Ok(refusal.into());
        }
        if let Change::Cluster(pb::ClusterChange { action: Some(pb::cluster_change::Action::Replicas(change)) }) =
            change
        {
            return membership::change(self.context, request_id, self.caller.clone(), self.seen, change).await;
        }

        for attempt in 0..ATTEMPTS {
            let mut snapshot = self.context.feed.latest();
            let is_hopeful = attempt == 0 && can_skip_barrier(&snapshot.state, &change);
            if !is_hopeful {
                snapshot = self.context.current().await?;
            }
            let sent_at = lineage::sent_at(&snapshot.state, self.seen);
            lineage::check_fresh(&snapshot.state, sent_at)?;
            let prepared = self.prepare(&snapshot.state, &request_id, &change).await?;
            let command = pb::UserCommand { sent_at, fingerprint: self.fingerprint, ..prepared };
            drop(snapshot);
            // A refusal is remembered, so it must not rest on a stale state.
            if is_hopeful && matches!(command.kind, Some(pb::user_command::Kind::Refused(_))) {
                continue;
            }
            let outcome = self.commit(command).await?;
            if outcome.refusal.as_ref().is_none_or(|refusal| refusal.cause() != Cause::Conflict) {
                return Ok(outcome);
            }
        }
        Err(Status::unavailable("the configuration keeps changing"))
    }

    async fn prepare(&self, state: &State, request_id: &Bytes, change: &Change) -> tonic::Result<pb::UserCommand> {
        let _turn =
            if runs_policy(state, change) { Some(self.policy_calls.enter(uid(&self.caller), 0).await?) } else { None };
        let preparation = Preparation::new(self.context, state, &self.caller);
        let mut command = preparation.command(request_id.clone(), change.clone()).await;
        if let Some(revocation) = revocation(change)
            && state.authorize(&self.caller).is_ok_and(|actor| actor.is_admin())
            && let Err(refusal) = check_revocation(self.context, state, &self.agent, revocation)
        {
            command.kind = Some(pb::user_command::Kind::Refused(refusal));
        }
        Ok(command)
    }

    /// The log keeps a command whose caller has gone, so it keeps its place at the gate too.
    async fn commit(&self, command: pb::UserCommand) -> tonic::Result<pb::Outcome> {
        let (context, pass) = (self.context.clone(), self.pass.clone());
        let command = pb::Command { time: 0, kind: Some(Kind::User(command)) }.encode_to_vec().into();
        let committed = tokio::spawn(async move {
            let _pass = pass;
            context.commit_encoded(command).await
        });
        Ok(committed.await.map_err(|error| Status::unavailable(error.to_string()))??.outcome.unwrap_or_default())
    }
}

fn revocation(change: &Change) -> Option<&pb::Revocation> {
    match change {
        Change::Cluster(pb::ClusterChange { action: Some(pb::cluster_change::Action::Revoke(revocation)) }) => {
            Some(revocation)
        }
        _ => None,
    }
}

fn runs_policy(state: &State, change: &Change) -> bool {
    let is_update = |change: &pb::JobChange| matches!(change.action, Some(pb::job_change::Action::Update(_)));
    has_policy(state)
        && (matches!(change, Change::Submit(_)) || matches!(change, Change::Jobs(jobs) if is_update(jobs)))
}

/// Whether `apply` checks again all that preparing the change would read from `state`.
fn can_skip_barrier(state: &State, change: &Change) -> bool {
    state.is_configured()
        && match change {
            Change::Submit(_) | Change::Jobs(_) => !runs_policy(state, change),
            Change::Nodes(_) | Change::License(_) | Change::Accounts(_) | Change::Reservation(_) | Change::Token(_) => {
                true
            }
            Change::Cluster(_) => revocation(change).is_none(),
            Change::Partition(_) | Change::Config(_) => false,
        }
}
