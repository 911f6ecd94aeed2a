use muster_proto::limits::{MESSAGE_BYTES, SCRIPT_BYTES};
use muster_proto::net::{self, Role};
use muster_proto::pb::link_client::LinkClient;
use muster_proto::pb::peer_client::PeerClient;
use muster_proto::pb::{self, Cause, agent_message::Kind, change_request::Change, query_request::Query};
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;
use tonic::{Code, Streaming};

use crate::cluster::*;

#[derive(Debug)]
pub struct Stream {
    up: mpsc::UnboundedSender<pb::AgentMessage>,
    down: Streaming<pb::Assignment>,
}

impl Stream {
    pub async fn open(channel: Channel) -> tonic::Result<Self> {
        Self::reopen(channel, Vec::new()).await
    }

    async fn reopen(channel: Channel, launched: Vec<pb::RunId>) -> tonic::Result<Self> {
        let (up, messages) = mpsc::unbounded_channel();
        let report = pb::NodeReport { incarnation: "first".into(), cpus: 16, memory: 1000, ..Default::default() };
        up.send(pb::AgentMessage { kind: Some(Kind::Report(report)), launched }).unwrap();
        let mut client = LinkClient::new(channel).max_decoding_message_size(MESSAGE_BYTES);
        Ok(Self { up, down: client.attach(UnboundedReceiverStream::new(messages)).await?.into_inner() })
    }

    pub fn send(&self, kind: Kind) {
        self.up.send(pb::AgentMessage { kind: Some(kind), launched: Vec::new() }).unwrap();
    }

    pub fn report(&self, run: Option<pb::RunId>, kind: pb::run_report::Kind) {
        self.send(Kind::Runs(pb::RunReports { reports: vec![pb::RunReport { run, kind: Some(kind) }] }));
    }

    /// The next order that meets `condition`.
    pub async fn order(&mut self, condition: impl Fn(&pb::RunOrder) -> bool) -> pb::RunOrder {
        loop {
            if let Some(order) = self.next().await.runs.into_iter().find(&condition) {
                return order;
            }
        }
    }

    pub async fn next(&mut self) -> pb::Assignment {
        self.down.message().await.unwrap().unwrap()
    }
}

async fn n1(host: &Host) -> pb::NodeView {
    host.query(ALICE, Query::Nodes(pb::NameList { names: vec!["n1".into()] })).await.nodes.remove(0)
}

#[tokio::test]
async fn a_stream_gets_settings_and_each_launch_once_and_its_reports_are_committed() {
    let cluster = Cluster::start(files("", None)).await;
    let follower = cluster.follower().await;
    let host = cluster.login(follower);
    let mut stream = Stream::open(cluster.channel(follower, Role::Node, "n1")).await.unwrap();
    let first = stream.next().await;
    assert_eq!((first.incarnation.as_str(), first.settings.unwrap().heartbeat_ms), ("first", 10_000));
    let trial = host.query(ALICE, Query::Trial(submission("tried"))).await.trial.unwrap();
    assert_eq!(trial.placement.unwrap().shares[0].node, "n1");

    let mut launched = Vec::new();
    for count in 1..=2 {
        host.submit(ALICE, submission("job")).await;
        while launched.len() < count {
            let assignment = stream.next().await;
            assert!(assignment.settings.is_none() && assignment.version > first.version);
            launched.extend(assignment.runs.into_iter().filter(|order| order.launch.is_some()).map(|order| order.id));
        }
    }
    assert_eq!(launched.iter().map(|run| run.unwrap().job).collect::<Vec<_>>(), [1, 2]);

    let elsewhere = cluster.channel((follower + 1) % 3, Role::Node, "n1");
    let mut stream = Stream::reopen(elsewhere, vec![launched[0].unwrap()]).await.unwrap();
    let resent: Vec<_> = stream.next().await.runs.iter().map(|order| order.launch.is_some()).collect();
    assert_eq!(resent, [false, true]);

    let exit = Some(pb::Exit { code: 3, signal: 0 });
    let done = pb::run_report::Kind::Done(pb::RunDone { exit, ..Default::default() });
    stream.report(launched[0], done);
    assert_eq!(host.query(ALICE, Query::End(1)).await.end, Some(pb::JobEnd { finished: true, exit }));
}

#[tokio::test]
async fn launches_too_large_for_one_message_follow_in_others() {
    let cluster = Cluster::start(files("", None)).await;
    let leader = cluster.leader().await;
    let mut array = submission("large");
    array.script = [b"#!/bin/sh\n".to_vec(), vec![b'#'; SCRIPT_BYTES - 10]].concat().into();
    array.request.as_mut().unwrap().array = Some("1-16".into());
    cluster.login(leader).submit(ALICE, array).await;
    let mut stream = Stream::open(cluster.channel(leader, Role::Node, "n1")).await.unwrap();
    let mut launches = 0;
    while launches < 16 {
        let assignment = stream.next().await;
        let here = assignment.runs.iter().filter(|order| order.launch.is_some()).count();
        assert!(here <= 2, "{here} launches in one message");
        launches += here;
    }
}

#[tokio::test]
async fn a_node_whose_stream_closes_is_silent_until_it_attaches_elsewhere() {
    let cluster = Cluster::start(files("", None)).await;
    let (follower, host) = (cluster.follower().await, cluster.login(0));
    let stream = Stream::open(cluster.channel(follower, Role::Node, "n1")).await.unwrap();
    stream.send(Kind::Heartbeat(pb::NodeLoad { cpu_load: 250, ..Default::default() }));
    assert_eq!(eventually("the load is shown", async || n1(&host).await.load).await.cpu_load, 250);
    drop(stream);
    eventually("the node is silent", async || n1(&host).await.record.unwrap().silent.then_some(())).await;
    let _stream = Stream::open(cluster.channel((follower + 1) % 3, Role::Node, "n1")).await.unwrap();
    assert!(!n1(&host).await.record.unwrap().silent);
}

#[tokio::test]
async fn under_fencing_a_heartbeat_is_confirmed_without_a_log_entry_but_not_without_a_quorum() {
    let mut cluster = Cluster::start(files("NodeLossPolicy=fence\n", None)).await;
    let leader = cluster.leader().await;
    let mut stream = Stream::open(cluster.channel(leader, Role::Node, "n1")).await.unwrap();
    let beat = |stream: &Stream, sent_ms| stream.send(Kind::Heartbeat(pb::NodeLoad { sent_ms, ..Default::default() }));
    let first = stream.next().await;
    beat(&stream, 7);
    let second = stream.next().await;
    assert_eq!((first.confirmed_ms, second.confirmed_ms, second.version), (0, 7, first.version));

    let _leader = cluster.replicas.remove(leader);
    for follower in &cluster.replicas {
        follower.replica().shutdown().await;
    }
    beat(&stream, 8);
    while let Ok(Some(assignment)) = stream.down.message().await {
        assert_eq!(assignment.confirmed_ms, 7);
    }
}

#[tokio::test]
async fn a_replica_without_a_leader_sheds_its_agents() {
    let mut cluster = Cluster::start(files("", None)).await;
    let mut stream = Stream::open(cluster.channel(0, Role::Node, "n1")).await.unwrap();
    stream.next().await;
    for replica in cluster.replicas.split_off(1) {
        replica.replica().shutdown().await;
    }
    assert_eq!(stream.down.message().await.unwrap_err().code(), Code::Unavailable);
}

#[tokio::test]
async fn each_certificate_does_only_what_its_role_may() {
    let cluster = Cluster::start(files("", None)).await;
    let stray = Stream::open(cluster.channel(0, Role::Node, "n9")).await.unwrap_err();
    assert!(stray.message().contains("no NodeName=n9"), "{stray}");
    for role in [Role::Login, Role::Controller] {
        assert_eq!(Stream::open(cluster.channel(0, role, "n1")).await.unwrap_err().code(), Code::PermissionDenied);
    }
    for role in [Role::Login, Role::Node] {
        let mut peer = PeerClient::new(cluster.channel(0, role, "c1"));
        let tick = pb::Command { time: 0, kind: Some(pb::command::Kind::Tick(pb::Empty {})) };
        let errors = [
            peer.propose(pb::Proposals { commands: vec![prost::Message::encode_to_vec(&tick).into()] })
                .await
                .unwrap_err(),
            peer.heard(pb::HeardNodes::default()).await.unwrap_err(),
            peer.ask(pb::LeaderQuestion::default()).await.unwrap_err(),
            peer.probe(pb::Empty {}).await.unwrap_err(),
        ];
        assert_eq!(errors.map(|status| status.code()), [Code::PermissionDenied; 4]);
    }
    // An HTTP/2 server speaks first, so a connection that is served has something to read.
    for (role, is_served) in [(Role::Controller, true), (Role::Login, false), (Role::Node, false)] {
        let identity = cluster.authority.issue(role, "c1").unwrap();
        let address = format!("c0:{RAFT_PORT}");
        let mut connection = net::connect(&*cluster.network, &identity, &address, "c0").await.unwrap();
        assert_eq!(connection.read_u8().await.is_ok(), is_served, "{role}");
    }
    let node = Host(cluster.channel(0, Role::Node, "n1"));
    for uid in [ROOT, ALICE] {
        assert_eq!(
            cause(&node.change(uid, Change::Submit(submission("job"))).await.refusal),
            Some(Cause::AccessDenied)
        );
    }
}

#[tokio::test]
async fn a_node_hears_of_a_revocation_at_once() {
    let cluster = Cluster::start(files("SlurmUser=slurm\nProlog=/site/prolog", None)).await;
    let mut stream = Stream::open(cluster.channel(0, Role::Node, "n1")).await.unwrap();
    let first = stream.next().await.settings.unwrap();
    assert_eq!((first.slurm_user.as_str(), first.execution.unwrap().prolog), ("slurm", vec!["/site/prolog".into()]));
    let revocation = pb::Revocation { role: "node".into(), name: "n2".into(), issued_until: 0 };
    let action = Some(pb::cluster_change::Action::Revoke(revocation));
    assert_eq!(cluster.login(0).change(ROOT, Change::Cluster(pb::ClusterChange { action })).await.refusal, None);
    assert_eq!(stream.next().await.settings.unwrap().revocations[0].name, "n2");
}
