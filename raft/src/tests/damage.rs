//! Flipped bits, damaged files, full disks, and replicas that disagree.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tempfile::TempDir;
use tokio::time::sleep;

use super::durability::purging_often;
use super::harness::{Cluster, eventually};
use super::ledger::set;
use super::membership::replace;
use crate::codec::{decode, encode};
use crate::store::synced;
use crate::types::{Entry, log_id};
use crate::wire::Commands;
use crate::{Failure, Order, ReadView, RocksStore, Settings, Space, StartError, Store, Write};

/// Flips a bit in the first value in `space` that holds `text`.
pub fn rot(store: &dyn Store, space: Space, text: &str) {
    let mut pairs = store.scan(space, &[], &[u8::MAX], Order::Ascending).map(Result::unwrap);
    let write = pairs.find_map(|(key, value)| {
        let mut value = value.to_vec();
        let at = value.windows(text.len()).position(|window| window == text.as_bytes())?;
        value[at] ^= 1;
        Some(Write::Put(space, key.to_vec(), value.into()))
    });
    store.write(vec![write.unwrap()]).unwrap();
}

#[test]
fn no_flipped_bit_changes_an_entry_unnoticed() {
    let payload = openraft::EntryPayload::Normal(Commands::sealed(vec![set("a", "1"), set("b", "2")]));
    let stored = encode(&Entry { log_id: log_id(3, 7), payload });
    decode::<Entry>(stored.clone()).unwrap();
    for bit in 0..8 * stored.len() {
        let mut flipped = stored.to_vec();
        flipped[bit / 8] ^= 1 << (bit % 8);
        assert!(decode::<Entry>(flipped.into()).is_err(), "bit {bit}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_stops_rather_than_send_a_damaged_log_or_snapshot() {
    type Damage = fn(&dyn Store, u64);
    let cases: [(Settings, Damage, &str); 4] = [
        (Settings::default(), |store, _| rot(store, Space::Log, "precious"), "does not match its checksum"),
        (Settings::default(), |store, index| delete(store, Space::Log, &index.to_be_bytes()), "is missing"),
        (purging_often(), |store, _| rot(store, Space::State, "precious"), "do not match its digest"),
        (purging_often(), |store, _| delete(store, Space::State, b"\0\0\0\0a"), "do not match its digest"),
    ];
    fn delete(store: &dyn Store, space: Space, key: &[u8]) {
        store.write(vec![Write::Delete(space, key.to_vec())]).unwrap();
    }
    for (settings, damage, expected) in cases {
        let (mut cluster, _) = Cluster::in_memory(3, settings);
        cluster.found().await;
        let first = cluster.leader().await;
        let [leader, lagging] = cluster.others(first)[..] else { panic!() };
        cluster.stop(lagging).await;
        let index = cluster.commit(set("a", "precious")).await.index;
        for n in 0..40 {
            cluster.commit(set(n, "x")).await;
        }
        sleep(Duration::from_secs(1)).await;
        damage(&*cluster.stores[leader], index);
        cluster.replica(first).hand_over(Some(&leader.to_string())).await.unwrap();
        cluster.start(lagging).await;

        let failure = eventually("it stops", || cluster.replica(leader).failure()).await;
        assert!(matches!(&failure, Failure::Damaged(why) if why.contains(expected)), "{failure}");
        assert!(failure.to_string().contains("must be replaced"));
        cluster.assert_stays_stopped(leader, failure).await;
        cluster.assert_agreement().await;
        assert_eq!(cluster.value(lagging, "a").unwrap(), "precious");
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_record_of_its_own_keeps_a_replica_from_starting() {
    for key in ["vote", "applied", "identity"] {
        let (mut cluster, disks) = Cluster::in_memory(1, Settings::default());
        cluster.found().await;
        cluster.stop(0).await;
        let mut value = disks[0].get(Space::Meta, key.as_bytes()).unwrap().unwrap().to_vec();
        value[1] ^= 1;
        disks[0].write(vec![Write::Put(Space::Meta, key.into(), value.into())]).unwrap();
        assert!(matches!(cluster.try_start(0).await, Err(StartError::Failed(Failure::Damaged(_)))), "{key}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_applies_differently_is_named_until_it_is_replaced() {
    let (mut cluster, _) = Cluster::in_memory(3, Settings::default());
    cluster.found().await;
    let leader = cluster.leader().await;
    let [odd, sound] = cluster.others(leader)[..] else { panic!() };
    let named = |cluster: &Cluster, number| -> Vec<usize> {
        cluster.replica(number).status().diverged.iter().map(|one| one.with.parse().unwrap()).collect()
    };
    for n in 0..300 {
        cluster.commit(set(n, "x")).await;
        assert!((0..3).all(|number| named(&cluster, number).is_empty()));
    }

    cluster.published(odd).skewed = true;
    // The replicas are never idle at one index.
    for n in 0..400 {
        cluster.commit(set(n, "y")).await;
    }
    assert_eq!([leader, odd, sound].map(|number| named(&cluster, number)), [vec![odd], vec![leader], vec![]]);

    cluster.wipe(odd).await;
    replace(&cluster, odd, odd).await.unwrap();
    cluster.assert_agreement().await;
    assert!((0..3).all(|number| named(&cluster, number).is_empty()));
}

fn put(store: &RocksStore, number: u8) {
    store.write(vec![Write::Put(Space::Log, vec![number], vec![number; 1000].into())]).unwrap();
}

fn length(store: &RocksStore) -> usize {
    store.scan(Space::Log, &[], &[u8::MAX], Order::Ascending).map(Result::unwrap).count()
}

/// A closed store whose write-ahead log has 100 writes that were synced, and one that was not.
async fn written() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let store = RocksStore::open(dir.path()).unwrap();
    (0..100).for_each(|number| put(&store, number));
    synced(&store).await.unwrap();
    put(&store, 100);
    dir
}

/// The largest file with `part` in its name.
fn file(dir: &Path, part: &str) -> PathBuf {
    let files = fs::read_dir(dir).unwrap().map(Result::unwrap);
    let files = files.filter(|file| file.file_name().to_str().unwrap().contains(part));
    files.max_by_key(|file| file.metadata().unwrap().len()).unwrap().path()
}

type Change = fn(&mut Vec<u8>);

fn change(path: &Path, change: Change) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn flip_the_middle(bytes: &mut [u8]) {
    bytes[bytes.len() / 2] ^= 1;
}

fn assert_damaged(dir: &Path, case: &str) {
    // The first attempt must not have covered the damage up.
    for _ in 0..2 {
        let error = RocksStore::open(dir).err().unwrap_or_else(|| panic!("{case} went unnoticed"));
        assert!(matches!(Failure::from(&error), Failure::Damaged(_)), "{case}: {error}");
        assert!(error.to_string().contains("must be replaced"));
    }
}

#[tokio::test]
async fn a_torn_unsynced_write_is_not_damage() {
    let tears: [Change; 3] = [
        |wal| wal.truncate(wal.len() - 500),
        |wal| wal.iter_mut().rev().skip(100).take(512).for_each(|byte| *byte = 0),
        |wal| wal.iter_mut().rev().take(1010).for_each(|byte| *byte = 0xa5),
    ];
    for tear in tears {
        let dir = written().await;
        change(&file(dir.path(), ".log"), tear);
        let store = RocksStore::open(dir.path()).unwrap();
        assert_eq!(length(&store), 100);
        put(&store, 200);
        synced(&store).await.unwrap();
        drop(store);
        assert_eq!(length(&RocksStore::open(dir.path()).unwrap()), 101);
    }
}

#[tokio::test]
async fn the_loss_of_a_synced_write_is_damage() {
    let cases: [(&str, Change); 4] = [
        (".log", |wal| wal.truncate(wal.len() - 1100)),
        (".log", |wal| flip_the_middle(wal)),
        (".log", Vec::clear),
        ("MANIFEST", |manifest| flip_the_middle(manifest)),
    ];
    for (number, (part, damage)) in cases.into_iter().enumerate() {
        let dir = written().await;
        change(&file(dir.path(), part), damage);
        assert_damaged(dir.path(), &format!("case {number}"));
        if number == 0 {
            assert_eq!(length(&RocksStore::salvage(dir.path()).unwrap()), 99);
        }
    }
    for part in [".log", ".sst", "MANIFEST", "CURRENT"] {
        let dir = written().await;
        if part != ".log" {
            // Moves the writes into a table.
            drop(RocksStore::open(dir.path()).unwrap());
        }
        fs::remove_file(file(dir.path(), part)).unwrap();
        assert_damaged(dir.path(), &format!("the loss of {part}"));
    }
}

fn noise(number: usize, bytes: usize) -> Bytes {
    let mut command = vec![0; bytes];
    blake3::Hasher::new().update(&number.to_be_bytes()).finalize_xof().fill(&mut command);
    [set(number, ""), command.into()].concat().into()
}

fn on_rocksdb(dir: &Path) -> Cluster {
    Cluster::on(vec![Arc::new(RocksStore::open(dir).unwrap())], Settings::default())
}

#[tokio::test]
async fn a_corrupt_table_keeps_a_replica_from_starting() {
    let dir = tempfile::tempdir().unwrap();
    let mut cluster = on_rocksdb(dir.path());
    cluster.found().await;
    for number in 0..50 {
        cluster.commit(noise(number, 4000)).await;
    }
    cluster.stop_all().await;
    drop(cluster);
    drop(RocksStore::open(dir.path()).unwrap());
    for entry in fs::read_dir(dir.path()).unwrap().map(Result::unwrap) {
        if entry.path().extension() == Some("sst".as_ref()) && entry.metadata().unwrap().len() > 100_000 {
            change(&entry.path(), |table| flip_the_middle(table));
        }
    }
    let refused = on_rocksdb(dir.path()).try_start(0).await;
    assert!(matches!(refused, Err(StartError::Failed(Failure::Damaged(_)))), "{refused:?}");
}

/// Runs itself again in a mount namespace of its own, which has a small file system.
#[tokio::test]
async fn a_full_disk_stops_the_replica_and_loses_nothing() {
    const SMALL_DISK: &str = "MUSTER_TEST_SMALL_DISK";
    let Some(disk) = std::env::var_os(SMALL_DISK).map(PathBuf::from) else {
        let dir = tempfile::tempdir().unwrap();
        let on_small_disk = || {
            let mut command = Command::new("unshare");
            let script = format!(r#"mount -t tmpfs -o size=16m tmpfs "${SMALL_DISK}" && exec "$@""#);
            command.args(["--map-root-user", "--mount", "sh", "-c", &script, "sh"]).env(SMALL_DISK, dir.path());
            command
        };
        if !on_small_disk().arg("true").output().is_ok_and(|output| output.status.success()) {
            return println!("skipped: a full disk (cannot mount a tmpfs in a namespace)");
        }
        let output = on_small_disk().arg(std::env::current_exe().unwrap()).arg("a_full_disk_stops").output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        return assert!(report.contains("ok. 1 passed"), "{report}");
    };
    fs::write(disk.join("ballast"), vec![1; 12 << 20]).unwrap();
    let mut cluster = on_rocksdb(&disk.join("store"));
    cluster.found().await;
    let mut acknowledged = 0;
    while cluster.replica(0).propose(noise(acknowledged, 100_000)).await.is_ok() {
        acknowledged += 1;
    }
    assert!(matches!(cluster.failure(0).await, Failure::Disk(why) if why.contains("No space left")));
    drop(cluster);

    fs::remove_file(disk.join("ballast")).unwrap();
    let mut cluster = on_rocksdb(&disk.join("store"));
    cluster.found().await;
    assert!(acknowledged > 0 && (0..acknowledged).all(|key| cluster.value(0, &key.to_string()).is_some()));
}
