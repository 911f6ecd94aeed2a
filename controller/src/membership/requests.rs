//! Carries out `muster cluster add`, `remove`, `replace` and `transfer-leader`.
//!
//! The leader has Raft make the change, and then logs its outcome under the request's id. A repeat
//! that comes between the two, after a failover, finds the change made and succeeds.

use std::collections::BTreeSet;

use bytes::Bytes;
use muster_proto::net::{self, Seen};
use muster_proto::pb::replica_change::Action;
use muster_proto::pb::{self, Cause, Refusal, change_request::Change, command, user_command::Kind};
use muster_raft::{ChangeError, Joined, Member};
use muster_scheduler::State;
use parking_lot::Mutex;
use tonic::Status;

use crate::api::lineage;
use crate::context::{Context, no_leader};

const LONGEST_NAME: usize = 300;

/// The ids of the requests that this replica is carrying out. A command that gets no answer for a
/// second asks again through another replica, and the two attempts must not race.
#[derive(Default)]
pub(crate) struct Underway(Mutex<BTreeSet<Bytes>>);

struct Turn<'a>(&'a Underway, Bytes);

impl Underway {
    fn begin(&self, request_id: &Bytes) -> tonic::Result<Turn<'_>> {
        if !self.0.lock().insert(request_id.clone()) {
            return Err(Status::unavailable("the change is under way"));
        }
        Ok(Turn(self, request_id.clone()))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

pub(crate) async fn change(
    context: &Context,
    request_id: Bytes,
    caller: pb::Caller,
    seen: Option<Seen>,
    change: pb::ReplicaChange,
) -> tonic::Result<pb::Outcome> {
    let record = async |kind, notes| {
        let (request_id, caller) = (request_id.clone(), Some(caller.clone()));
        let command = pb::UserCommand { request_id, caller, notes, kind: Some(kind), ..Default::default() };
        Ok(context.commit(command::Kind::User(command)).await?.outcome.unwrap_or_default())
    };
    let checked = check(&context.current().await?.state, &caller, &change);
    let action = match checked {
        Ok(action) => action,
        Err(refusal) => return record(Kind::Refused(refusal), Vec::new()).await,
    };
    let change = pb::ClusterChange { action: Some(pb::cluster_change::Action::Replicas(change)) };
    let leader = context.replica.status().leader.ok_or_else(no_leader)?;
    if leader != context.own.name {
        let request = pb::ChangeRequest {
            fingerprint: None,
            request_id,
            caller: Some(caller),
            change: Some(Change::Cluster(change)),
        };
        return forward(context, &leader, seen, request).await;
    }

    let _turn = context.underway.begin(&request_id)?;
    let uid = caller.user.as_ref().map_or(0, |user| user.uid);
    if let Some(first) = context.archive().outcome(uid, &request_id)? {
        return Ok(first);
    }
    // After the look at the outcomes, so that none can have expired unnoticed in between.
    {
        let state = &context.feed.latest().state;
        lineage::check_fresh(state, lineage::sent_at(state, seen))?;
    }
    match carry_out(context, action).await {
        Ok(note) => {
            super::publish(context).await;
            record(Kind::Cluster(change), vec![note]).await
        }
        Err(error @ (ChangeError::NotLeader { .. } | ChangeError::Interrupted | ChangeError::Overtaken)) => {
            Err(Status::unavailable(error.to_string()))
        }
        Err(error) => record(Kind::Refused(Cause::InvalidRequest.because(error.to_string())), Vec::new()).await,
    }
}

fn check(state: &State, caller: &pb::Caller, change: &pb::ReplicaChange) -> Result<Action, Refusal> {
    if !state.authorize(caller)?.is_admin() {
        return Err(Cause::AccessDenied.because("only an administrator may change the replicas"));
    }
    let invalid = |why: String| Err(Cause::InvalidRequest.because(why));
    let Some(action) = &change.action else {
        return Err(Cause::NotSupported.because("the controller does not know this kind of change"));
    };
    let words = match action {
        Action::Add(newcomer) => vec![&newcomer.name, &newcomer.address, &newcomer.replaces],
        Action::Remove(name) => vec![name],
        Action::HandOver(handover) => vec![&handover.to, &handover.from],
    };
    if words.iter().any(|word| word.len() > LONGEST_NAME || !word.bytes().all(|byte| byte.is_ascii_graphic())) {
        return invalid(format!(
            "a replica's name or address is up to {LONGEST_NAME} ASCII characters, without spaces"
        ));
    }
    if let Action::Add(pb::Newcomer { name, address, replaces }) = action {
        let parts = address.rsplit_once(':');
        if !parts.is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok()) {
            return invalid(format!("{address} is not the HOST:PORT of a Raft port"));
        }
        if matches!(&state.site().config().controllers[..], [only] if only.name == *replaces && name != replaces) {
            return invalid(format!(
                "{replaces} is the only replica, so the agents would lose the cluster; add {name}, and remove \
                 {replaces} once they know of both"
            ));
        }
    }
    Ok(action.clone())
}

/// A frozen leader resets no connection, so the call is abandoned as soon as there is another.
async fn forward(
    context: &Context,
    leader: &str,
    seen: Option<Seen>,
    request: pb::ChangeRequest,
) -> tonic::Result<pb::Outcome> {
    let mut client = net::client(context.peers.channel(leader)?);
    let mut request = net::admission::on_behalf(request.caller.clone().as_ref(), request);
    if let Some(seen) = seen {
        seen.write(request.metadata_mut());
    }
    tokio::select! {
        biased;
        answer = client.change(request) => answer.map(tonic::Response::into_inner).map_err(|failure| {
            let cause = format!("leader {leader}: {}", net::describe(&failure));
            if net::is_transient(&failure) { Status::unavailable(cause) } else { Status::new(failure.code(), cause) }
        }),
        _ = context.until(|now| now.leader.as_deref() != Some(leader)) => Err(Status::unavailable("the leader changed")),
    }
}

/// Says what now holds.
async fn carry_out(context: &Context, action: Action) -> Result<String, ChangeError> {
    let replica = &context.replica;
    match action {
        Action::Add(pb::Newcomer { name, address, replaces }) => {
            let (member, floor) = (Member { name, address }, context.feed.latest().state.feature_level());
            let joined = match replaces.as_str() {
                "" => replica.add_member(&member, floor).await?,
                old => replica.replace_member(old, &member, floor).await?,
            };
            let when = if joined == Joined::Now { "now" } else { "already" };
            Ok(format!("{} is {when} a voting replica", member.name))
        }
        Action::Remove(name) => match replica.remove_member(&name).await {
            Ok(()) | Err(ChangeError::NoSuchMember(_)) => Ok(format!("{name} is no longer a replica")),
            Err(error) => Err(error),
        },
        Action::HandOver(pb::Handover { to, from }) => {
            let leader = match to.as_str() {
                "" if from != context.own.name => context.own.name.clone(),
                "" => replica.hand_over(None).await?,
                to => replica.hand_over(Some(to)).await?,
            };
            // Another replica may have won the election, and is then asked in turn.
            if !to.is_empty() && leader != to {
                return Err(ChangeError::NotLeader { leader: Some(leader) });
            }
            Ok(format!("{leader} is the leader"))
        }
    }
}
