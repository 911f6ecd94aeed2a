//! The replicas, and who the caller is.

use axum::{Extension, Json};
use muster_proto::pb::{self, query_request::Query};
use serde::Serialize;
use utoipa::ToSchema;

use super::client::Client;
use super::{Answer, if_set, instant};

#[derive(Serialize, ToSchema)]
pub(super) struct Status {
    cluster: String,
    leader: Option<String>,
    replicas: Vec<Replica>,
    alarms: Vec<Alarm>,
    /// The cluster's clock
    now: i64,
}

#[derive(Serialize, ToSchema)]
struct Replica {
    name: String,
    /// One of leader, follower, candidate, learner, waiting and unreachable
    role: String,
    term: u64,
    /// The last log entry that it has applied
    applied: u64,
    /// Where it serves this API
    http: String,
    version: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Alarm {
    kind: String,
    message: String,
}

/// Show the replicas and the alarms. It needs no quorum
#[utoipa::path(get, path = "/status", tag = "cluster", responses((status = OK, body = Status)))]
pub(super) async fn get_status(client: Extension<Client>) -> Answer<Status> {
    let (reply, _) = client.ask(Query::Status(pb::Empty {})).await?;
    let status = reply.status.unwrap_or_default();
    let replica = |pb::ReplicaStatus { name, role, term, applied, http, version, .. }| Replica {
        name,
        role,
        term,
        applied,
        http,
        version: if_set(version),
    };
    Ok(Json(Status {
        cluster: status.cluster_name,
        leader: if_set(status.leader),
        replicas: status.replicas.into_iter().map(replica).collect(),
        alarms: status.alarms.into_iter().map(|pb::Alarm { kind, message }| Alarm { kind, message }).collect(),
        now: reply.now,
    }))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Session {
    user: String,
    uid: u32,
    /// May act on any job, and on reservations
    operator: bool,
    /// May also change nodes, partitions and licenses
    administrator: bool,
    expires: Option<i64>,
}

/// Say whom the token stands for
#[utoipa::path(get, path = "/session", tag = "cluster", responses((status = OK, body = Session)))]
pub(super) async fn get_session(Extension(Client { session, .. }): Extension<Client>) -> Json<Session> {
    let pb::User { name, uid, .. } = session.caller.user.unwrap_or_default();
    Json(Session {
        user: name,
        uid,
        operator: session.is_operator,
        administrator: session.is_admin,
        expires: instant(session.expires),
    })
}
