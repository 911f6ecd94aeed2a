//! The replicas' roles and progress. It is most wanted when there is no quorum, so it needs none.

use std::time::Duration;

use futures_util::future::join_all;
use muster_proto::net::host_port;
use muster_proto::pb;
use muster_raft::Role;

use crate::context::Context;

const PROBE_TIMEOUT: Duration = Duration::from_millis(500);
const LEADER: &str = "leader";

pub(super) async fn cluster(context: &Context) -> pb::ClusterStatus {
    let probes = context.peers.replicas.iter().map(|replica| async move {
        if replica.name == context.own.name {
            return own(context);
        }
        let reply = context.peers.probe(&replica.name, PROBE_TIMEOUT).await;
        reply.and_then(|reply| reply.status).unwrap_or_else(|| described(replica, "unreachable"))
    });
    let replicas = join_all(probes).await;
    let leader = replicas.iter().filter(|replica| replica.role == LEADER).max_by_key(|replica| replica.term);
    pb::ClusterStatus {
        cluster_name: context.feed.latest().state.site().config().cluster_name.clone(),
        leader: leader.map(|replica| replica.name.clone()).unwrap_or_default(),
        replicas,
    }
}

pub(super) fn own(context: &Context) -> pb::ReplicaStatus {
    let status = context.replica.status();
    let role = match status.role {
        Role::Leader if status.in_touch => LEADER,
        // A leader without a quorum leads nobody.
        Role::Leader | Role::Candidate => "candidate",
        Role::Follower => "follower",
        Role::Learner => "learner",
        Role::Stopped => "unreachable",
    };
    let (applied, digest) = context.replica.digest();
    pb::ReplicaStatus {
        term: status.term,
        applied,
        digest: digest.0.to_vec().into(),
        version: env!("CARGO_PKG_VERSION").into(),
        ..described(&context.own, role)
    }
}

fn described(replica: &pb::ControllerConfig, role: &str) -> pb::ReplicaStatus {
    pb::ReplicaStatus {
        name: replica.name.clone(),
        role: role.into(),
        address: host_port(&replica.host, replica.port),
        http: format!("http://{}", host_port(&replica.host, replica.http_port)),
        ..Default::default()
    }
}
