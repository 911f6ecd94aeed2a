//! Catching up by snapshot, and snapshots that go wrong.

use std::sync::Arc;

use bytes::Bytes;

use super::durability::{log_length, purging_often};
use super::harness::{Cluster, eventually};
use super::ledger::set;
use crate::snapshot::{Incoming, Outgoing, SnapshotData};
use crate::state::{Applied, State};
use crate::store::synced;
use crate::types::log_id;
use crate::wire::snapshot_part::Part;
use crate::{MemoryStore, Order, ReadView, Settings, Space, StateView};

#[tokio::test(start_paused = true)]
async fn a_lagging_follower_catches_up_by_snapshot_while_writes_go_on() {
    let mut cluster = Cluster::running(3, purging_often()).await;
    cluster.commit(set("doomed", "x")).await;
    cluster.assert_agreement().await;
    let leader = cluster.leader().await;
    let lagging = cluster.others(leader)[0];
    cluster.stop(lagging).await;
    cluster.commit("doomed".into()).await;
    for n in 0..100 {
        cluster.commit(set(n, &"x".repeat(200))).await;
    }
    let purged = || (log_length(&*cluster.stores[leader]) < 20).then_some(());
    eventually("the log is purged", purged).await;

    cluster.start(lagging).await;
    let before = cluster.replica(lagging).state_view();
    // The transfer takes a sync for each record, and so outlasts many rounds of purging.
    for n in 0..300 {
        cluster.commit(set(n % 50, "y")).await;
    }
    assert_eq!(cluster.published(lagging).loads, 2, "one at start, one snapshot");
    cluster.assert_agreement().await;
    assert_eq!(cluster.value(lagging, "doomed"), None);
    assert_eq!(before.get(b"doomed").unwrap().unwrap(), "x");
    assert_eq!(stored_keys(&*cluster.stores[lagging]), 100);
}

#[tokio::test(start_paused = true)]
async fn a_log_of_few_large_entries_is_purged_by_size_despite_restarts_and_a_lost_follower() {
    let mut cluster = Cluster::running(3, Settings { keep_bytes: 100_000, ..Settings::default() }).await;
    let large = "x".repeat(10_000);
    // No run of the replicas sees enough growth for a purge.
    for _ in 0..10 {
        for _ in 0..6 {
            cluster.commit(set("key", &large)).await;
        }
        cluster.stop_all().await;
        cluster.start_all().await;
    }
    let is_small = |number: &usize| {
        let entries = cluster.stores[*number].scan(Space::Log, &[], &[u8::MAX], Order::Ascending);
        (90_000..220_000).contains(&entries.map(|pair| pair.unwrap().1.len()).sum::<usize>())
    };
    eventually("the logs are small", || [0, 1, 2].iter().all(is_small).then_some(())).await;

    let lost = cluster.others(cluster.leader().await)[0];
    cluster.isolate(lost);
    for _ in 0..60 {
        cluster.commit(set("key", &large)).await;
    }
    eventually("the others' logs are small", || cluster.others(lost).iter().all(is_small).then_some(())).await;
    cluster.heal();
    cluster.assert_agreement().await;
    assert_eq!(cluster.published(lost).loads, 2, "one at start, one snapshot");
}

/// Counts the keys of every generation.
fn stored_keys(store: &dyn ReadView) -> usize {
    let pairs = store.scan(Space::State, &[], &[u8::MAX], Order::Ascending);
    pairs.count()
}

async fn state_with(keys: &[&str], index: u64) -> (Arc<State>, MemoryStore) {
    let disk = MemoryStore::default();
    let state = State::open(Arc::new(disk.clone())).unwrap();
    let applied = Applied { last: Some(log_id(1, index)), ..Applied::default() };
    let value = Some(Bytes::from("value"));
    let writes = keys.iter().map(|&key| (key.into(), value.clone()));
    state.advance(applied, writes.collect()).unwrap();
    synced(&disk).await.unwrap();
    (Arc::new(state), disk)
}

/// Stages every chunk of a snapshot of three keys after `damage` has seen them.
async fn receive(target: &Arc<State>, damage: fn(&mut Vec<Part>)) -> (Incoming, Bytes) {
    let (source, _) = state_with(&["", "b", "c"], 9).await;
    let SnapshotData::Outgoing(outgoing) = Outgoing::snapshot(&source, 1).snapshot else {
        panic!("not a view");
    };
    let incoming = Incoming::begin(target.clone(), outgoing.applied().clone());
    let mut incoming = incoming.await.unwrap();
    let mut parts: Vec<_> = outgoing.map(Result::unwrap).collect();
    assert_eq!(parts.len(), 4);
    damage(&mut parts);
    for part in parts {
        match part {
            Part::Chunk(chunk) => incoming.add(chunk).await.unwrap(),
            Part::Checksum(checksum) => return (incoming, checksum),
            Part::Header(_) => break,
        }
    }
    panic!("no checksum");
}

fn keys(view: &dyn StateView) -> Vec<Bytes> {
    view.scan(b"").map(|pair| pair.unwrap().0).collect()
}

#[tokio::test]
async fn a_snapshot_that_lost_a_chunk_is_refused_and_leaves_nothing() {
    let (state, disk) = state_with(&["old"], 1).await;
    let (incoming, checksum) = receive(&state, |parts| drop(parts.remove(1))).await;
    assert!(incoming.finish(&checksum).is_err());
    assert_eq!(keys(&state.view()), ["old"]);
    assert_eq!(stored_keys(&disk), 1);
}

#[tokio::test]
async fn power_loss_leaves_the_old_state_or_the_new_one() {
    let reopened = |disk: &MemoryStore| {
        disk.power_loss();
        let view = State::open(Arc::new(disk.clone())).unwrap().view();
        assert_eq!(stored_keys(disk), keys(&view).len());
        (view.index(), keys(&view).len())
    };
    let (state, disk) = state_with(&["old"], 1).await;
    let interrupted = receive(&state, |_| {}).await;
    assert_eq!(stored_keys(&disk), 4);
    assert_eq!(reopened(&disk), (1, 1));
    drop(interrupted);

    let (incoming, checksum) = receive(&state, |_| {}).await;
    let staged = SnapshotData::Staged(incoming.finish(&checksum).unwrap());
    staged.install(&state).await.unwrap();
    assert_eq!(reopened(&disk), (9, 3));
}
