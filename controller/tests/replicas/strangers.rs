//! Calls that are meant for another cluster, or that come too late.

use std::sync::Arc;

use futures_util::stream;
use muster_controller::{Clock, Founding, Source, SystemClock, refound};
use muster_proto::net::{self, ReplicaAddress, Replicas, Role, Seen};
use muster_proto::pb::link_client::LinkClient;
use muster_proto::pb::{self, change_request::Change, command::Kind, query_request::Query};
use muster_raft::{MemoryStore, Store};
use prost::Message;
use tonic::{Code, Request};

use crate::cluster::*;

fn address(name: &str) -> ReplicaAddress {
    ReplicaAddress { name: name.into(), address: format!("{name}:{API_PORT}") }
}

fn agent(cluster: &Cluster) -> Replicas {
    let identity = cluster.authority.issue(Role::Login, "login").unwrap();
    Replicas::new(cluster.network.clone(), &identity, ["c0", "c1", "c2"].map(address), 1)
}

fn request(id: u8, change: Change) -> pb::ChangeRequest {
    pb::ChangeRequest { fingerprint: None, request_id: vec![id; 16].into(), caller: caller(ROOT), change: Some(change) }
}

fn submit(id: u8) -> pb::ChangeRequest {
    request(id, Change::Submit(submission("job")))
}

async fn queued(cluster: &Cluster) -> usize {
    cluster.login(0).query(ROOT, Query::Jobs(Default::default())).await.jobs.len()
}

#[tokio::test]
async fn an_old_majority_takes_nothing_from_an_agent_that_has_seen_the_restored_cluster() {
    let old = Cluster::start(files("", None)).await;
    let agent = agent(&old);
    assert_eq!(agent.change(submit(1)).await.unwrap().job_id, 1);
    let mut backup = Vec::new();
    old.replicas[old.leader().await].replica().backup().write_to(&mut backup).unwrap();

    let (files, store) = (files("SlurmctldHost=c3", None), Arc::new(MemoryStore::default()) as Arc<dyn Store>);
    let founder = muster_slurm::conf::parse(&files).unwrap().site.controllers.remove(3);
    let now = SystemClock.unix_ms() / 1000;
    let founding = Founding { cluster_name: "test".into(), founder, now, first_job_id: None };
    refound(Source::Backup(Box::new(&backup[..])), store.clone(), founding).await.unwrap();
    let _restored = old.spawn("c3", files, store, |_, _| {}).await.unwrap();
    agent.replace([address("c3")]);
    assert!(agent.change(submit(2)).await.unwrap().job_id > 1_000_000);

    agent.replace(["c0", "c1", "c2"].map(address));
    let listing = pb::QueryRequest { caller: caller(ROOT), stale: true, query: Some(Query::Jobs(Default::default())) };
    let report =
        pb::AgentMessage { kind: Some(pb::agent_message::Kind::Report(Default::default())), launched: Vec::new() };
    let mut link = LinkClient::new(old.channel(0, Role::Node, "n1"));
    for refused in [
        agent.change(submit(3)).await.err(),
        agent.query(listing).await.err(),
        link.attach(agent.seen().stamp(Request::new(stream::iter([report])))).await.err(),
    ] {
        let refused = refused.unwrap();
        assert_eq!(refused.code(), Code::FailedPrecondition);
        assert!(refused.message().contains("before the cluster was restored"), "{refused}");
    }
    assert_eq!(queued(&old).await, 1);
}

#[tokio::test]
async fn a_copy_that_outlasts_the_memory_of_its_outcome_is_refused_but_an_idle_agents_request_is_not() {
    let cluster = Cluster::start(files("", None)).await;
    let (agent, leader) = (agent(&cluster), cluster.leader().await);
    agent.change(submit(1)).await.unwrap();
    let then: Seen = agent.seen();
    let removal = pb::ReplicaChange { action: Some(pb::replica_change::Action::Remove("c2".into())) };
    let removal = Change::Cluster(pb::ClusterChange { action: Some(pb::cluster_change::Action::Replicas(removal)) });

    let now = SystemClock.unix_ms() / 1000;
    for step in 1..=70 {
        let tick = pb::Command { time: now + 5 * step, kind: Some(Kind::Tick(pb::Empty {})) };
        cluster.replicas[leader].replica().propose(tick.encode_to_vec().into()).await.unwrap();
    }
    for replica in 0..3 {
        for held_up in [submit(1), request(2, removal.clone())] {
            let mut client = net::client(cluster.login(replica).0);
            let refused = client.change(then.stamp(Request::new(held_up))).await.unwrap_err();
            assert!(refused.message().contains("held up"), "{refused}");
        }
    }
    assert_eq!((queued(&cluster).await, cluster.replicas[leader].replica().members().len()), (1, 3));
    assert_eq!(agent.change(submit(3)).await.unwrap().job_id, 2);
}
