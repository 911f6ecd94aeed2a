//! Backups, restores, and recovery from one survivor.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::sleep;

use super::damage::rot;
use super::harness::{Cluster, member};
use super::ledger::{Ledger, set};
use crate::{
    BoxError, ChangeError, Edits, Error, Failure, MemoryStore, Order, RestoreError, RocksStore, Settings, Space,
    StartError, StateView, Store, Waiting, amend, last_entry, recover, restore, verify_backup,
};

/// Appends to the key `a`, to show that an edit sees the state.
fn edit(state: &dyn StateView) -> Result<Edits, BoxError> {
    let value = [&state.get(b"a")?.ok_or("there is no a")?[..], b" edited"].concat();
    Ok(vec![(b"a".to_vec(), Some(value.into())), (b"first".to_vec(), None)])
}

async fn small_backup() -> (Cluster, Vec<u8>) {
    let cluster = Cluster::running(1, Settings::default()).await;
    cluster.commit(set("a", "precious")).await;
    let mut file = Vec::new();
    cluster.replica(0).backup().write_to(&mut file).unwrap();
    (cluster, file)
}

fn is_empty(store: &dyn Store) -> bool {
    let spaces = [Space::Log, Space::Meta, Space::State];
    spaces.into_iter().all(|space| store.scan(space, &[], &[u8::MAX], Order::Ascending).next().is_none())
}

async fn rejoin(cluster: &mut Cluster, number: usize) {
    cluster.wipe(number).await;
    cluster.change(async |leader| leader.add_member(&member(number), 0).await).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_backup_taken_during_writes_starts_a_cluster_that_shuts_the_old_one_out() {
    let (mut cluster, _) = Cluster::in_memory(3, Settings::default());
    cluster.found().await;
    for n in 0..8 {
        cluster.commit(set(n, &"x".repeat(400_000))).await;
    }
    cluster.commit(set("a", "kept")).await;
    cluster.assert_agreement().await;
    let (expected, backup) = (cluster.replica(0).digest(), cluster.replica(1).backup());
    let mut file = Vec::new();
    for piece in backup.map(Result::unwrap) {
        assert!(piece.len() < 1_500_000);
        file.extend_from_slice(&piece);
        cluster.commit(set("a", "lost")).await;
    }
    let info = verify_backup(&file[..]).unwrap();
    assert_eq!((info.index, info.digest), expected);

    cluster.stop(0).await;
    let store = MemoryStore::default();
    assert_eq!(restore(&file[..], Arc::new(store.clone()), &member(0), edit).await.unwrap(), info);
    store.power_loss();
    cluster.restart_on(0, store).await;
    let status = cluster.replica(0).watch().wait_for(|now| now.leading || now.waiting.is_some()).await.unwrap().clone();
    assert_eq!(status.waiting, None);
    let old = cluster.leader_among(&[1, 2]).await;
    cluster.replica(old).propose(set("old", "x")).await.unwrap();
    let committed = cluster.replica(0).propose(set("a", "new")).await.unwrap();
    assert!(committed.outcome == "kept edited" && committed.index > info.index);
    sleep(Duration::from_secs(3)).await;
    assert_eq!((cluster.value(0, "old"), cluster.value(0, "first")), (None, None));
    assert_eq!(cluster.value(old, "a").unwrap(), "lost");
    assert_eq!(cluster.replica(0).add_member(&member(1), 0).await, Err(ChangeError::ForeignCluster("1".into())));

    cluster.stop(1).await;
    cluster.assert_waits(2, Waiting::ShutOut { by: "0".into() }).await;
    cluster.stop(2).await;
    rejoin(&mut cluster, 1).await;
    rejoin(&mut cluster, 2).await;
    cluster.assert_agreement().await;
    assert_eq!((cluster.roster().await, cluster.published(2).values.len()), ("0 1 2".into(), 9));
}

#[tokio::test(start_paused = true)]
async fn any_change_to_a_backup_is_noticed_and_restores_nothing() {
    let (_cluster, file) = small_backup().await;
    let flipped = (0..8 * file.len()).map(|bit| {
        let mut flipped = file.clone();
        flipped[bit / 8] ^= 1 << (bit % 8);
        flipped
    });
    let cut = (0..file.len()).map(|length| file[..length].to_vec());
    for bad in flipped.chain(cut).chain([[&file[..], b"\n"].concat()]) {
        assert!(verify_backup(&bad[..]).is_err());
        let store = Arc::new(MemoryStore::default());
        assert!(restore(&bad[..], store.clone(), &member(0), edit).await.is_err());
        assert!(is_empty(&*store));
    }
    assert!(matches!(verify_backup(&b"ClusterName=x\n"[..]), Err(RestoreError::NotABackup)));
    assert!(matches!(verify_backup(&b"MUSTERBK\0\0\0\x09"[..]), Err(RestoreError::NewerFormat { found: 9 })));
    assert_eq!(verify_backup(&file[..50]).unwrap_err().to_string(), "the backup is damaged: it ends early");
}

#[tokio::test(start_paused = true)]
async fn a_restore_spares_a_store_in_use_and_cannot_be_left_half_done() {
    let (mut cluster, file) = small_backup().await;
    cluster.stop(0).await;
    let refused = restore(&file[..], cluster.stores[0].clone(), &member(0), edit).await;
    assert!(matches!(refused, Err(RestoreError::NotEmpty)));

    cluster.stores[0] = Arc::new(MemoryStore::new(Duration::from_millis(1)));
    let (store, founder) = (cluster.stores[0].clone(), member(0));
    assert!(restore(&file[..], store.clone(), &founder, edit).now_or_never().is_none());
    assert!(matches!(cluster.try_start(0).await, Err(StartError::UnfinishedRestore)));
    let refused = restore(&file[..], store.clone(), &founder, |_| Err("no".into())).await;
    assert!(matches!(refused, Err(RestoreError::Application(_))) && is_empty(&*store));
    restore(&file[..], store, &founder, edit).await.unwrap();
    cluster.start(0).await;
    assert_eq!(cluster.commit(set("a", "new")).await.outcome, "precious edited");
}

#[tokio::test(start_paused = true)]
async fn damaged_state_yields_neither_a_backup_nor_a_recovery() {
    let (mut cluster, _) = small_backup().await;
    rot(&*cluster.stores[0], Space::State, "precious");
    let mut file = Vec::new();
    assert!(cluster.replica(0).backup().write_to(&mut file).is_err());
    assert!(verify_backup(&file[..]).is_err());
    assert!(matches!(cluster.failure(0).await, Failure::Damaged(_)));

    let (store, founder) = (Arc::new(MemoryStore::default()), member(0));
    let refused = recover(&*cluster.stores[0], Ledger::default(), store.clone(), &founder, edit).await;
    assert!(refused.unwrap_err().to_string().contains("do not match its digest"));
    let refused = recover(&MemoryStore::default(), Ledger::default(), store.clone(), &founder, edit).await;
    assert!(matches!(refused, Err(RestoreError::NoState)) && is_empty(&*store));
}

#[tokio::test(start_paused = true)]
async fn recovery_keeps_what_the_survivor_had_not_applied() {
    let (mut cluster, disks) = Cluster::in_memory(3, Settings::default());
    cluster.found().await;
    let survivor = cluster.leader().await;
    let acknowledged = cluster.commit(set("b", "acknowledged")).await.index;
    for lost in cluster.others(survivor) {
        cluster.stop(lost).await;
    }
    assert_eq!(cluster.replica(survivor).propose(set("a", "in doubt")).await, Err(Error::OutcomeUnknown));
    cluster.stop(survivor).await;
    let last = last_entry(&disks[survivor]).unwrap();
    assert_eq!(last.1, acknowledged + 1);

    let store = MemoryStore::default();
    let founder = member(survivor);
    let info = recover(&disks[survivor], Ledger::default(), Arc::new(store.clone()), &founder, edit).await;
    assert_eq!((info.unwrap().index, last_entry(&disks[survivor]).unwrap()), (last.1, last));
    cluster.restart_on(survivor, store).await;
    for lost in cluster.others(survivor) {
        rejoin(&mut cluster, lost).await;
        assert_eq!(cluster.value(survivor, "a").unwrap(), "in doubt edited");
    }
    assert_eq!(cluster.commit(set("b", "new")).await.outcome, "acknowledged");
    cluster.assert_agreement().await;
}

#[tokio::test]
async fn rocksdb_is_restored_into_and_recovered_from() {
    let (_cluster, file) = small_backup().await;
    let dir = tempfile::tempdir().unwrap();
    let open = |name| Arc::new(RocksStore::open(dir.path().join(name)).unwrap());
    restore(&file[..], open("restored"), &member(0), edit).await.unwrap();
    assert!(RocksStore::salvage(dir.path().join("absent")).is_err());
    let survivor = RocksStore::salvage(dir.path().join("restored")).unwrap();
    recover(&survivor, Ledger::default(), open("recovered"), &member(0), edit).await.unwrap();

    let mut cluster = Cluster::on(vec![open("recovered")], Settings::default());
    cluster.start(0).await;
    assert_eq!(cluster.commit(set("a", "new")).await.outcome, "precious edited edited");
    cluster.stop_all().await;
}

#[tokio::test(start_paused = true)]
async fn what_is_amended_after_a_restore_reaches_a_newcomer() {
    let batches = || ["b", "c"].map(|key| vec![(key.into(), Some("loaded".into()))]);
    let mut file = Vec::new();
    let (mut cluster, stores) = Cluster::in_memory(2, Settings::default());
    cluster.found().await;
    cluster.commit(set("a", "precious")).await;
    cluster.assert_agreement().await;
    cluster.replica(0).backup().write_to(&mut file).unwrap();
    cluster.stop(0).await;
    cluster.stop(1).await;
    assert!(amend(Arc::new(stores[0].clone()), batches()).await.is_err());

    let store = MemoryStore::default();
    restore(&file[..], Arc::new(store.clone()), &member(0), edit).await.unwrap();
    amend(Arc::new(store.clone()), batches()).await.unwrap();
    store.power_loss();
    cluster.restart_on(0, store).await;
    rejoin(&mut cluster, 1).await;
    cluster.assert_agreement().await;
    assert_eq!(["a", "b", "c"].map(|key| cluster.value(1, key).unwrap()), ["precious edited", "loaded", "loaded"]);
}
