//! Takes a change from its request to its outcome.
//!
//! A prepared command names the configuration that it assumed, and under any other it comes back as
//! a conflict and is prepared again. So the common submission needs no read barrier, and none slips
//! past a policy that was committed while it was on its way.

use bytes::Bytes;
use muster_proto::limits::{REQUEST_BYTES, REQUEST_ID_BYTES};
use muster_proto::pb::change_request::Change;
use muster_proto::pb::{self, Cause, command::Kind};
use prost::Message;
use tonic::Status;

use super::prepare::{Preparation, has_policy, within};
use crate::context::Context;

/// Each further attempt takes another change to the configuration in the meantime.
const ATTEMPTS: usize = 8;

pub(super) async fn make(
    context: &Context,
    request_id: Bytes,
    caller: pb::Caller,
    change: Option<Change>,
) -> tonic::Result<pb::Outcome> {
    // These cannot be logged, and every attempt gets the same answer anyway.
    let Some(change) = change else {
        return Ok(Cause::NotSupported.because("the controller does not know this kind of change").into());
    };
    if request_id.len() != REQUEST_ID_BYTES {
        return Ok(Cause::InvalidRequest.because(format!("a request id has {REQUEST_ID_BYTES} bytes")).into());
    }
    if let Err(refusal) = within("the caller's list of groups", caller.encoded_len(), REQUEST_BYTES) {
        return Ok(refusal.into());
    }

    for attempt in 0..ATTEMPTS {
        let mut snapshot = context.feed.latest();
        let is_hopeful = attempt == 0 && can_skip_barrier(&snapshot.state, &change);
        if !is_hopeful {
            snapshot = context.current().await?;
        }
        let preparation = Preparation::new(context, &snapshot.state, &caller);
        let command = preparation.command(request_id.clone(), change.clone()).await;
        drop(snapshot);
        // A refusal is remembered, so it must not rest on a stale state.
        if is_hopeful && matches!(command.kind, Some(pb::user_command::Kind::Refused(_))) {
            continue;
        }
        let outcome = context.commit(Kind::User(command)).await?.outcome.unwrap_or_default();
        if outcome.refusal.as_ref().is_none_or(|refusal| refusal.cause() != Cause::Conflict) {
            return Ok(outcome);
        }
    }
    Err(Status::unavailable("the configuration keeps changing"))
}

/// Whether `apply` checks again all that preparing the change would read from `state`.
fn can_skip_barrier(state: &muster_scheduler::State, change: &Change) -> bool {
    state.is_configured()
        && match change {
            Change::Submit(_) | Change::Jobs(pb::JobChange { action: Some(pb::job_change::Action::Update(_)), .. }) => {
                !has_policy(state)
            }
            Change::Jobs(_) | Change::Nodes(_) | Change::License(_) | Change::Cluster(_) => true,
            Change::Partition(_) | Change::Config(_) => false,
        }
}
