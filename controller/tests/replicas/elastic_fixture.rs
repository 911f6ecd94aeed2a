//! Every build restores the tokens, self-registered nodes and power states that an earlier build backed up.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use muster_proto::pb::{self, JobState, PowerState, change_request::Change, command::Kind, query_request::Query};
use muster_raft::MemoryStore;

use crate::cluster::{ALICE, Cluster, Host, ROOT, caller, command, eventually, files, submission};
use crate::fixtures::{StoppedClock, WRITTEN, fixtures_dir, restore};

const SITE: &str = "SuspendProgram=/bin/true\nResumeProgram=/bin/true\nSuspendTime=3600\nSuspendTimeout=3600\n\
                    ResumeTimeout=3600\nNodeName=cloud[1-2] State=CLOUD";
const USERS_DIGEST: [u8; 32] = [1; 32];
const HOSTS_DIGEST: [u8; 32] = [2; 32];

fn backup() -> PathBuf {
    fixtures_dir().join("elastic.backup")
}

fn tokens() -> [pb::Token; 2] {
    let hosts = pb::Enrolment { role: "node".into(), hosts: "spare[1-9]".into() };
    let token = |digest: [u8; 32], expires, grant| pb::Token {
        digest: digest.to_vec().into(),
        created: WRITTEN,
        expires,
        created_by: "user0".into(),
        grant: Some(grant),
    };
    [
        token(USERS_DIGEST, WRITTEN + 600, pb::token::Grant::User(caller(ALICE).unwrap())),
        token(HOSTS_DIGEST, 0, pb::token::Grant::Enrolment(hosts)),
    ]
}

/// Each node's name, CPUs and power, unless a program is still to be run for one.
async fn settled_nodes(host: &Host) -> Option<Vec<String>> {
    let describe = |node: pb::NodeView| {
        let (config, power) = (node.config?, node.record.and_then(|record| record.power).unwrap_or_default());
        (!power.program_owed).then(|| format!("{} {} {:?}", config.name, config.cpus, power.state()))
    };
    host.query(ROOT, Query::Nodes(Default::default())).await.nodes.into_iter().map(describe).collect()
}

async fn check_content(host: &Host) {
    assert_eq!(host.query(ROOT, Query::Tokens(pb::Empty {})).await.tokens, tokens());
    let mut nodes = eventually("the programs have run", async || settled_nodes(host).await).await;
    nodes.sort();
    assert_eq!(nodes, ["cloud1 1 PoweringUp", "cloud2 1 Off", "n1 16 On", "n2 16 PoweringDown", "spare1 4 On"]);
    assert_eq!(host.job(1).await.record.unwrap().shown_state(), JobState::Configuring);
}

#[tokio::test]
async fn the_tokens_and_elastic_nodes_of_an_earlier_build_restore_whole() {
    check_content(&restore(&backup()).await.login(0)).await;
}

#[tokio::test]
#[ignore = "writes a new fixture; see tests/fixtures/README.md"]
async fn write_an_elastic_backup() {
    let mut cluster = Cluster::default();
    for name in ["c0", "c1", "c2"] {
        let (store, clock) = (Arc::new(MemoryStore::default()), Arc::new(StoppedClock(WRITTEN.into())));
        let replica = cluster.spawn(name, files(SITE, None), store, |_, seams| seams.clock = clock).await;
        cluster.replicas.push(replica.unwrap());
    }
    let (host, leader) = (cluster.login(0), cluster.replicas[cluster.leader().await].replica());
    for (token, lifespan) in tokens().into_iter().zip([600, muster_proto::UNLIMITED]) {
        let action = Some(pb::token_change::Action::Create(pb::NewToken { token: Some(token), lifespan }));
        assert_eq!(host.change(ROOT, Change::Token(pb::TokenChange { action })).await.refusal, None);
    }
    let node = pb::NodeConfig {
        name: "spare1".into(),
        cpus: 4,
        sockets: 1,
        cores_per_socket: 4,
        threads_per_core: 1,
        memory: 8000,
        weight: 1,
        ..Default::default()
    };
    let registration = pb::Registration { token: HOSTS_DIGEST.to_vec().into(), node: Some(node) };
    leader.propose(command(Kind::Registration(registration))).await.unwrap();
    let off =
        pb::NodeChange { nodes: vec!["n2".into()], action: pb::NodeAction::PowerDown.into(), ..Default::default() };
    assert_eq!(host.change(ROOT, Change::Nodes(off)).await.refusal, None);
    let mut job = submission("waking");
    job.request.as_mut().unwrap().required_nodes = Some("cloud1".into());
    host.submit(ALICE, job).await;
    let are_changing = async || {
        let nodes = settled_nodes(&host).await?;
        let has = |state: PowerState| nodes.iter().any(|node| node.ends_with(&format!("{state:?}")));
        (has(PowerState::PoweringUp) && has(PowerState::PoweringDown)).then_some(())
    };
    eventually("the nodes are told", are_changing).await;
    check_content(&host).await;
    leader.backup().write_to(File::create_new(backup()).expect("it is never rewritten")).unwrap();
}
