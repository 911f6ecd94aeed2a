//! The replicas' roles and progress, and the alarms. It is most wanted when there is no quorum, so it
//! needs none.

use std::time::Duration;

use futures_util::future::join_all;
use muster_proto::net::host_port;
use muster_proto::pb;
use muster_raft::Role;
use tokio::time::timeout;
use tonic::Status;

use crate::alarms;
use crate::context::Context;
use crate::peers::member;

const PROBE_TIMEOUT: Duration = Duration::from_millis(500);
const LEADER: &str = "leader";

pub(super) async fn cluster(context: &Context) -> tonic::Result<pb::ClusterStatus> {
    let probes = context.peers.list().into_iter().map(|replica| async move {
        if replica.name == context.own.name {
            return own(context);
        }
        let reply = context.peers.probe(&replica.name, PROBE_TIMEOUT).await;
        reply.and_then(|reply| reply.status).unwrap_or_else(|| described(context, &replica, "unreachable"))
    });
    // With a quorum, a pause shows as soon as it is acknowledged.
    let (replicas, _) = tokio::join!(join_all(probes), timeout(PROBE_TIMEOUT, context.replica.read_barrier()));
    let leader = replicas.iter().filter(|replica| replica.role == LEADER).max_by_key(|replica| replica.term);
    if let (Some(waiting), Some(_)) = (context.replica.status().waiting, leader) {
        // A member knows better who the members are.
        return Err(Status::unavailable(waiting.to_string()));
    }
    let state = &context.feed.latest().state;
    let alarms = replicas.iter().flat_map(|replica| replica.alarms.clone()).chain(alarms::of_state(state));
    Ok(pb::ClusterStatus {
        cluster_name: state.site().config().cluster_name.clone(),
        leader: leader.map(|replica| replica.name.clone()).unwrap_or_default(),
        alarms: alarms.collect(),
        epoch: state.epoch(),
        feature_level: state.feature_level(),
        replicas,
    })
}

pub(super) fn own(context: &Context) -> pb::ReplicaStatus {
    let status = context.replica.status();
    let role = match status.role {
        Role::Stopped => "unreachable",
        _ if status.waiting.is_some() => "waiting",
        Role::Leader if status.in_touch => LEADER,
        // A leader without a quorum leads nobody.
        Role::Leader | Role::Candidate => "candidate",
        Role::Follower => "follower",
        Role::Learner => "learner",
    };
    let (applied, digest) = context.replica.digest();
    pb::ReplicaStatus {
        term: status.term,
        applied,
        digest: digest.0.to_vec().into(),
        version: env!("CARGO_PKG_VERSION").into(),
        feature_level: context.feature_level,
        alarms: alarms::of_replica(context, &status),
        ..described(context, &context.own, role)
    }
}

fn described(context: &Context, replica: &pb::ControllerConfig, role: &str) -> pb::ReplicaStatus {
    pb::ReplicaStatus {
        name: replica.name.clone(),
        role: role.into(),
        address: host_port(&replica.host, replica.port),
        raft_address: member(replica).address,
        http: format!("{}://{}", context.http_scheme, host_port(&replica.host, replica.http_port)),
        ..Default::default()
    }
}
