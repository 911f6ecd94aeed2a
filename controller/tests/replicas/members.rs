//! Changes of the replicas, their alarms, and the feature level.

use std::sync::Arc;

use muster_controller::{Clock, SystemClock};
use muster_proto::pb::replica_change::Action;
use muster_proto::pb::{self, Cause, change_request::Change, command::Kind, query_request::Query};
use muster_raft::{MemoryStore, Order, Space, Store, Write};
use muster_scheduler::{FEATURE_LEVEL, keys};
use prost::Message;

use crate::cluster::{ALICE, Cluster, Host, RAFT_PORT, ROOT, cause, command, configure, eventually, files, submission};

fn change(action: Action) -> Change {
    let action = pb::cluster_change::Action::Replicas(pb::ReplicaChange { action: Some(action) });
    Change::Cluster(pb::ClusterChange { action: Some(action) })
}

fn add(name: &str) -> Change {
    change(Action::Add(pb::Newcomer { name: name.into(), address: format!("{name}:{RAFT_PORT}"), replaces: "".into() }))
}

async fn status(host: &Host) -> pb::ClusterStatus {
    host.query(ALICE, Query::Status(pb::Empty {})).await.status.unwrap()
}

/// The replicas of which agents are told.
async fn published(host: &Host) -> Vec<String> {
    let cluster = host.query(ALICE, Query::Partitions(pb::Empty {})).await.cluster.unwrap();
    cluster.controllers.iter().map(|replica| format!("{}:{}", replica.name, replica.port)).collect()
}

fn empty() -> Arc<dyn Store> {
    Arc::new(MemoryStore::default())
}

#[tokio::test]
async fn a_late_repeat_of_a_removal_does_not_remove_the_replica_again() {
    let cluster = Cluster::start(files("", None)).await;
    let host = cluster.login(1);
    let remove = || change(Action::Remove("c0".into()));
    assert_eq!(cause(&host.change(ALICE, remove()).await.refusal), Some(Cause::AccessDenied));
    let first = host.change_as([1; 16], ROOT, remove()).await;
    assert_eq!((&first.refusal, &first.notes[0][..]), (&None, "c0 is no longer a replica"));
    assert!(cluster.replicas[0].stopped().await.unwrap_err().contains("was removed"));
    assert_eq!(published(&host).await, ["c1:7000", "c2:7000"]);

    let _again = cluster.spawn("c0", files("SlurmctldPort=7100", None), empty(), |_, _| {}).await.unwrap();
    assert_eq!(host.change(ROOT, add("c0")).await.refusal, None);
    assert_eq!(cluster.login(2).change_as([1; 16], ROOT, remove()).await, first);
    assert_eq!(published(&host).await, ["c0:7100", "c1:7000", "c2:7000"]);
}

#[tokio::test]
async fn a_configuration_changes_no_replica_and_says_so() {
    let cluster = Cluster::start(files("", None)).await;
    let host = cluster.login(1);
    for lines in ["SlurmctldPort=9000", "SlurmctldHost=c3\nSlurmctldHost=c4"] {
        let outcome = host.change(ROOT, configure(files(lines, None))).await;
        assert!(outcome.config_version > 1 && outcome.notes.concat().contains("change no replica"), "{outcome:?}");
        assert_eq!(published(&host).await, ["c0:7000", "c1:7000", "c2:7000"]);
    }
    assert!(!host.change(ROOT, configure(files("", None))).await.notes.concat().contains("change no replica"));
}

#[tokio::test]
async fn the_feature_level_rises_with_the_last_upgrade_and_then_shuts_older_programs_out() {
    const NEXT: u32 = FEATURE_LEVEL + 1;
    let mut cluster = Cluster::default();
    let stores = [empty(), empty(), empty()];
    let start = async |cluster: &Cluster, number: usize, store: &Arc<dyn Store>, level| {
        let (name, files) = (format!("c{number}"), files(if number == 3 { "SlurmctldHost=c3" } else { "" }, None));
        cluster.spawn(&name, files, store.clone(), |setup, _| setup.raft.feature_level = level).await
    };
    for (number, store) in stores.iter().enumerate() {
        let replica = start(&cluster, number, store, FEATURE_LEVEL).await.unwrap();
        cluster.replicas.push(replica);
    }
    let reaches = async |cluster: &Cluster, level| {
        let host = cluster.login(0);
        eventually("the level rises", async || (status(&host).await.feature_level == level).then_some(())).await;
    };
    reaches(&cluster, FEATURE_LEVEL).await;

    for (number, store) in stores.iter().enumerate() {
        // Whoever leads has heard the others' levels by now, and has had its chance to raise it.
        let leader = cluster.replicas[cluster.leader().await].replica().clone();
        eventually("all have stated a level", async || leader.status().feature_level).await;
        assert_eq!(leader.status().feature_level, Some(FEATURE_LEVEL));
        assert_eq!(status(&cluster.login(number)).await.feature_level, FEATURE_LEVEL);
        cluster.replicas[number].shutdown().await;
        cluster.replicas[number] = start(&cluster, number, store, NEXT).await.unwrap();
    }
    reaches(&cluster, NEXT).await;

    let _newcomer = start(&cluster, 3, &empty(), FEATURE_LEVEL).await.unwrap();
    // In one process, a follower's connection to the leader's former self is never closed.
    let refusal = cluster.login(cluster.leader().await).change(ROOT, add("c3")).await.refusal.unwrap();
    assert!(refusal.details[0].contains("upgrade it first"), "{refusal:?}");
    cluster.replicas[0].shutdown().await;
    let refused = start(&cluster, 0, &stores[0], FEATURE_LEVEL).await.err().unwrap().to_string();
    assert!(refused.contains(&format!("feature level {NEXT}, and this program supports up to")), "{refused}");
}

#[tokio::test]
async fn a_replica_stops_at_a_feature_level_that_it_lacks() {
    let cluster = Cluster::start(files("", None)).await;
    let leader = &cluster.replicas[cluster.leader().await];
    let members = pb::Members { feature_level: FEATURE_LEVEL + 1, ..Default::default() };
    leader.replica().propose(command(Kind::Members(members))).await.unwrap_err();
    assert!(leader.stopped().await.unwrap_err().contains("run a newer release"));
}

#[tokio::test]
async fn the_brake_raises_an_alarm() {
    let cluster = Cluster::start(files("NodeLossBrakeMinNodes=2", None)).await;
    let leader = cluster.replicas[cluster.leader().await].replica();
    let nodes = vec!["n1".to_owned(), "n2".to_owned()];
    let report = Some(pb::NodeReport { cpus: 16, memory: 1000, ..Default::default() });
    let news = |node: &String| Kind::News(pb::NodeNews { node: node.clone(), report: report.clone(), runs: vec![] });
    for kind in
        nodes.iter().map(news).chain([Kind::Liveness(pb::Liveness { silent: nodes.clone(), ..Default::default() })])
    {
        leader.propose(command(kind)).await.unwrap();
    }
    let alarms = status(&cluster.login(1)).await.alarms;
    assert!(
        matches!(&alarms[..], [only] if only.kind == "brake" && only.message.starts_with("2 of 2 nodes")),
        "{alarms:?}"
    );
}

#[tokio::test]
async fn a_replica_that_applies_an_entry_differently_raises_an_alarm() {
    let (mut cluster, stores) = (Cluster::default(), [empty(), empty(), empty()]);
    for (name, store) in ["c0", "c1", "c2"].into_iter().zip(&stores) {
        let replica = cluster.spawn(name, files("", None), store.clone(), |_, _| {}).await;
        cluster.replicas.push(replica.unwrap());
    }
    cluster.login(2).query(ALICE, Query::Licenses(pb::Empty {})).await;
    cluster.replicas[2].shutdown().await;
    let mut records = stores[2].scan(Space::State, &[], &[u8::MAX], Order::Ascending).map(Result::unwrap);
    let (key, value) = records.find(|(key, _)| key[size_of::<u32>()..] == *keys::CLUSTER).unwrap();
    drop(records);
    let skewed = pb::ClusterRecord { next_job_id: 99, ..Message::decode(value).unwrap() };
    stores[2].write(vec![Write::Put(Space::State, key.into(), skewed.encode_to_vec().into())]).unwrap();
    cluster.replicas[2] = cluster.spawn("c2", files("", None), stores[2].clone(), |_, _| {}).await.unwrap();

    let host = cluster.login(0);
    assert!(status(&host).await.alarms.iter().all(|alarm| alarm.kind != "digest"));
    host.submit(ALICE, submission("job")).await;
    let alarm = async || status(&host).await.alarms.into_iter().find(|alarm| alarm.kind == "digest");
    let alarm = eventually("the digests differ", alarm).await;
    assert!(alarm.message.contains("differs") && alarm.message.contains("c2"), "{alarm:?}");
}

#[tokio::test]
async fn a_wrong_clock_raises_an_alarm() {
    struct HourAhead;
    impl Clock for HourAhead {
        fn unix_ms(&self) -> i64 {
            SystemClock.unix_ms() + 3_600_000
        }
    }
    let mut cluster = Cluster::default();
    for name in ["c0", "c1", "c2"] {
        let clock: Arc<dyn Clock> = if name == "c2" { Arc::new(HourAhead) } else { Arc::new(SystemClock) };
        let replica = cluster.spawn(name, files("", None), empty(), |_, seams| seams.clock = clock).await;
        cluster.replicas.push(replica.unwrap());
    }
    let host = cluster.login(0);
    eventually("the clock is the only alarm", async || match &status(&host).await.alarms[..] {
        [only] => only.message.starts_with("the clock of c2 is 360").then_some(()),
        _ => None,
    })
    .await;
}
