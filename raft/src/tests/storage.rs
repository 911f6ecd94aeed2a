//! What both stores must do alike, openraft's own suite included.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use openraft::storage::{RaftLogReader, RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, StorageError};
use tempfile::TempDir;

use super::ledger::Ledger;
use crate::applier::Applier;
use crate::context::Context;
use crate::log::Log;
use crate::state::{Applied, State};
use crate::store::synced;
use crate::types::{Entry, Types, log_id};
use crate::{MemoryStore, Order, Pairs, ReadView, RocksStore, Space, StateView, Store, Write};

#[derive(Clone, Copy)]
enum Kind {
    Memory,
    Rocks,
}

impl Kind {
    fn open(self) -> (TempDir, Arc<dyn Store>) {
        let dir = tempfile::tempdir().unwrap();
        let store: Arc<dyn Store> = match self {
            Self::Memory => Arc::new(MemoryStore::default()),
            Self::Rocks => Arc::new(RocksStore::open(dir.path()).unwrap()),
        };
        (dir, store)
    }
}

impl StoreBuilder<Types, Log, Applier, TempDir> for Kind {
    async fn build(&self) -> Result<(TempDir, Log, Applier), StorageError<Types>> {
        let (dir, store) = self.open();
        let context = Arc::new(Context::new(Default::default(), Default::default()));
        let log = Log::open(store.clone(), context.clone()).unwrap();
        let state = Arc::new(State::open(store).unwrap());
        let applier = Applier::new(Box::new(Ledger::default()), state, context).unwrap();
        Ok((dir, log, applier))
    }
}

#[tokio::test(start_paused = true)]
async fn the_memory_store_passes_openrafts_suite() {
    Suite::test_all(Kind::Memory).await.unwrap();
}

#[tokio::test]
async fn rocksdb_passes_openrafts_suite() {
    Suite::test_all(Kind::Rocks).await.unwrap();
}

#[tokio::test]
async fn entries_after_a_purge_are_not_sent_in_place_of_those_that_it_took() {
    let (_dir, mut log, _applier) = Kind::Memory.build().await.unwrap();
    let blank = |index| Entry { log_id: log_id(1, index), payload: EntryPayload::Blank };
    log.blocking_append((0..6).map(blank)).await.unwrap();
    log.purge(log_id(1, 2)).await.unwrap();

    assert_eq!(log.limited_get_log_entries(1, 6).await.unwrap().len(), 0);
    assert_eq!(log.limited_get_log_entries(3, 6).await.unwrap().len(), 3);
}

fn keys(pairs: Pairs<'_>) -> Vec<Bytes> {
    pairs.map(|pair| pair.unwrap().0).collect()
}

#[test]
fn views_scan_in_order_and_ignore_later_writes() {
    for kind in [Kind::Memory, Kind::Rocks] {
        let (_dir, store) = kind.open();
        let state = State::open(store).unwrap();
        let all: [&[u8]; 6] = [b"", b"a", b"a\xff", b"a\xff\0", b"b", b"\xff\xff"];
        let writes = all.map(|key| (key.to_vec(), Some(Bytes::new())));
        state.advance(Applied::default(), writes.into()).unwrap();
        let view = state.view();
        let deletion = vec![(b"a".to_vec(), None)];
        state.advance(Applied::default(), deletion).unwrap();
        assert_eq!(state.view().get(b"a").unwrap(), None);
        drop(state);

        assert_eq!(view.get(b"a").unwrap(), Some(Bytes::new()));
        assert_eq!(keys(view.scan(b"")), all);
        assert_eq!(keys(view.scan(b"a")), all[1..4]);
        assert_eq!(keys(view.scan(b"a\xff")), all[2..4]);
        assert_eq!(keys(view.scan(b"\xff")), all[5..]);
        let descending = view.range(b"a", Some(b"b"), Order::Descending);
        assert_eq!(keys(descending), [all[3], all[2], all[1]]);
        assert!(keys(view.range(b"b", Some(b"a"), Order::Ascending)).is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn the_memory_store_keeps_only_what_a_finished_sync_covered() {
    let store = MemoryStore::new(Duration::from_millis(5));
    let put = |key: &str| {
        let write = Write::Put(Space::Log, key.into(), Bytes::new());
        store.write(vec![write]).unwrap();
    };
    put("before");
    let (finished, ()) = tokio::join!(biased; synced(&store), async { put("during") });
    finished.unwrap();
    let (interrupted, ()) = tokio::join!(biased; synced(&store), async { store.power_loss() });
    assert!(interrupted.is_err());
    store.power_loss();
    let kept = store.scan(Space::Log, b"", b"z", Order::Ascending);
    assert_eq!(keys(kept), ["before"]);
}
