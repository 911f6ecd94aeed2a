//! Restarts, power loss, failing disks, and stores that must not be used.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;

use super::harness::{Cluster, eventually};
use super::ledger::{PANIC, set};
use crate::{
    Error, FORMAT_VERSION, Failure, MemoryStore, Order, Pairs, ReadView, RocksStore, Settings, Space, StartError,
    Store, Synced, Write, WriteBatch,
};

pub fn purging_often() -> Settings {
    Settings { snapshot_every: 10, keep_entries: 2, batch_bytes: 200, ..Settings::default() }
}

pub fn log_length(store: &dyn Store) -> usize {
    let entries = store.scan(Space::Log, &[], &[u8::MAX], Order::Ascending);
    entries.count()
}

#[tokio::test(start_paused = true)]
async fn acknowledged_writes_survive_power_loss_on_every_replica() {
    for count in [1, 3, 5] {
        let (mut cluster, disks) = Cluster::in_memory(count, purging_often());
        let mut acknowledged = Vec::new();
        for round in 0..4 {
            cluster.start_all().await;
            let leader = cluster.leader().await;
            for key in &acknowledged {
                assert!(cluster.published(leader).values.contains_key(key), "{key:?}");
            }
            let replica = cluster.replica(leader).clone();
            let writers = join_all((0..4).map(async |writer| {
                let mut keys = Vec::new();
                loop {
                    let key = format!("{round}.{writer}.{}", keys.len());
                    if replica.propose(set(&key, "x")).await.is_err() {
                        return keys;
                    }
                    keys.push(Bytes::from(key));
                }
            }));
            let outage = async {
                tokio::time::sleep(Duration::from_millis(40 + round)).await;
                // Takes no time on the paused clock, so no sync finishes meanwhile.
                cluster.stop_all().await;
                disks.iter().for_each(MemoryStore::power_loss);
            };
            let (keys, ()) = tokio::join!(writers, outage);
            assert!(keys.iter().all(|keys| !keys.is_empty()));
            acknowledged.extend(keys.concat());
        }
        cluster.start_all().await;
        cluster.assert_agreement().await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn rocksdb_replicas_catch_up_by_snapshot_and_restart_from_a_purged_log() {
    let dir = tempfile::tempdir().unwrap();
    let open = || {
        let store = |n| Arc::new(RocksStore::open(dir.path().join(n)).unwrap()) as _;
        Cluster::on(["0", "1", "2"].map(store).into(), purging_often())
    };
    let mut cluster = open();
    cluster.found().await;
    cluster.stop(2).await;
    for n in 0..60 {
        cluster.commit(set(n, "some value")).await;
    }
    let leader = cluster.leader().await;
    let purged = || (log_length(&*cluster.stores[leader]) < 20).then_some(());
    eventually("the log is purged", purged).await;
    cluster.start(2).await;
    cluster.assert_agreement().await;
    assert!(cluster.published(2).loads > 1, "it needed no snapshot");
    cluster.stop_all().await;
    let stores: Vec<_> = cluster.stores.iter().map(Arc::downgrade).collect();
    drop(cluster);
    assert!(stores.iter().all(|store| store.strong_count() == 0));

    let mut cluster = open();
    cluster.start_all().await;
    assert_eq!(cluster.published(2).values.len(), 61);
    assert_eq!(cluster.commit(set(7, "new")).await.outcome, "some value");
    cluster.assert_agreement().await;
    cluster.stop_all().await;
}

#[derive(Default)]
struct FailingStore {
    store: MemoryStore,
    writes_fail: AtomicBool,
    syncs_fail: AtomicBool,
}

fn unless(failing: &AtomicBool) -> io::Result<()> {
    if failing.load(Ordering::Relaxed) {
        return Err(io::Error::other("the disk is full"));
    }
    Ok(())
}

impl ReadView for FailingStore {
    fn get(&self, space: Space, key: &[u8]) -> io::Result<Option<Bytes>> {
        self.store.get(space, key)
    }

    fn scan(&self, space: Space, start: &[u8], end: &[u8], order: Order) -> Pairs<'_> {
        self.store.scan(space, start, end, order)
    }
}

impl Store for FailingStore {
    fn write(&self, batch: WriteBatch) -> io::Result<()> {
        unless(&self.writes_fail)?;
        self.store.write(batch)
    }

    fn view(&self) -> Box<dyn ReadView> {
        self.store.view()
    }

    fn sync(&self, done: Synced) {
        done(unless(&self.syncs_fail));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_write_or_sync_stops_the_replica_with_the_cause() {
    for in_sync in [false, true] {
        let store = Arc::new(FailingStore::default());
        let mut cluster = Cluster::on(vec![store.clone()], Settings::default());
        cluster.start_all().await;
        cluster.commit(set("a", "1")).await;
        store.writes_fail.store(!in_sync, Ordering::Relaxed);
        store.syncs_fail.store(in_sync, Ordering::Relaxed);

        let replica = cluster.replica(0);
        let failed = replica.propose(set("a", "2")).await;
        assert_eq!(failed, Err(Error::OutcomeUnknown));
        assert_eq!(replica.failure(), Some(Failure::Disk("the disk is full".into())));
        assert_eq!(cluster.value(0, "a").unwrap(), "1");

        cluster.stop(0).await;
        store.writes_fail.store(false, Ordering::Relaxed);
        store.syncs_fail.store(false, Ordering::Relaxed);
        cluster.start(0).await;
        cluster.commit(set("a", "3")).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_the_state_machine_stops_the_replica() {
    let cluster = Cluster::running(1, Settings::default()).await;
    let replica = cluster.replica(cluster.leader().await);
    let failed = replica.propose(PANIC.into()).await;
    assert_eq!(failed, Err(Error::OutcomeUnknown));
    let cause = replica.stopped().await.unwrap_err();
    assert_eq!(cause, "the state machine panicked");
}

#[tokio::test]
async fn a_newer_format_is_refused_even_with_spaces_of_its_own() {
    let dir = tempfile::tempdir().unwrap();
    let mut options = rocksdb::Options::default();
    options.create_if_missing(true);
    options.create_missing_column_families(true);
    drop(rocksdb::DB::open_cf(&options, dir.path(), ["from-the-future"]).unwrap());
    let store = RocksStore::open(dir.path()).unwrap();
    let newer = FORMAT_VERSION + 1;
    let version = newer.to_be_bytes().to_vec().into();
    let write = Write::Put(Space::Meta, b"format".into(), version);
    store.write(vec![write]).unwrap();

    let mut cluster = Cluster::on(vec![Arc::new(store)], Settings::default());
    let refused = cluster.try_start(0).await;
    assert!(matches!(refused, Err(StartError::NewerFormat { found }) if found == newer));
}

#[tokio::test(start_paused = true)]
async fn a_mistaken_start_is_refused_with_its_cause() {
    let refusal = async |cluster: &mut Cluster| cluster.try_start(1).await.unwrap_err().to_string();
    let (mut cluster, _) = Cluster::in_memory(3, Settings::default());
    cluster.start(0).await;
    cluster.stop(0).await;

    cluster.members[1].name = "0".to_owned();
    assert_eq!(refusal(&mut cluster).await, "replica 0 is listed twice");
    cluster.members.remove(1);
    assert_eq!(refusal(&mut cluster).await, "1 is not one of the replicas");
    cluster.stores.swap(0, 1);
    let expected = "the store belongs to replica 0, not to 1";
    assert_eq!(refusal(&mut cluster).await, expected);

    let settings = Settings { heartbeat_interval: Duration::from_secs(1), ..Settings::default() };
    let (mut cluster, _) = Cluster::in_memory(3, settings);
    assert!(refusal(&mut cluster).await.contains("heartbeat"));
}
