//! The production store. All spaces share one write-ahead log, which keeps writes in order across
//! a crash, and one thread syncs it for everyone who is waiting.

use std::io;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, ColumnFamily, ColumnFamilyDescriptor, DB, DBCompressionType,
    DBRecoveryMode, ErrorKind, IteratorMode, Options, ReadOptions, Snapshot,
};

use super::watermark::Watermark;
use super::{Order, Pairs, ReadView, Space, Store, Synced, Write, WriteBatch};
use crate::failure::Failure;

/// In the order of [`Space`].
const FAMILIES: [&str; 3] = ["log", "meta", "state"];

/// Holds index and filter blocks too, so that memory does not grow with the history.
const CACHE_BYTES: usize = 96 << 20;
const MEMTABLE_BYTES: usize = 32 << 20;
/// The log is written in order and seldom read, so it gains nothing from more.
const LOG_MEMTABLE_BYTES: usize = 8 << 20;
/// For each space. Writes wait while all are full, and one command can fill one.
const MEMTABLES: i32 = 4;
/// Bounds the replay after a crash.
const WAL_BYTES: u64 = 256 << 20;
const OPEN_FILES: i32 = 512;

pub struct RocksStore {
    db: Arc<DB>,
    // Dropped before `_flusher`, which ends the thread.
    syncs: mpsc::Sender<Synced>,
    _flusher: Flusher,
}

/// Joins on drop, so that the database is unlocked once the store and its views are gone.
struct Flusher(Option<JoinHandle<()>>);

impl RocksStore {
    /// Opens the store in `dir`, creating both if need be.
    ///
    /// A write that a power loss tore before it was synced is dropped. If synced writes are missing
    /// or a file is corrupt, the error is of the kind `InvalidData` and holds a [`Failure::Damaged`].
    /// Only when the power fails too may the loss of the last seconds' synced writes pass here, and
    /// be left for the other members to notice.
    pub fn open(dir: impl AsRef<Path>) -> io::Result<Self> {
        let dir = dir.as_ref();
        std::fs::create_dir_all(dir)?;
        // RocksDB syncs its directory, but not the entry that names it.
        std::fs::File::open(dir.join(".."))?.sync_all()?;
        let store = Self::open_unchecked(dir)?;
        let (found, synced) = (store.db.latest_sequence_number(), Watermark::open(dir)?.read()?);
        if found < synced {
            return Err(damaged(format!("it ends at write {found}, but was synced up to write {synced}")));
        }
        Ok(store)
    }

    /// Opens an existing store even if its last writes are lost. Only to [`recover`](crate::recover) from.
    pub fn salvage(dir: impl AsRef<Path>) -> io::Result<Self> {
        let dir = dir.as_ref();
        if !dir.join("CURRENT").try_exists()? {
            return Err(io::Error::new(io::ErrorKind::NotFound, format!("{} holds no store", dir.display())));
        }
        Self::open_unchecked(dir)
    }

    fn open_unchecked(dir: &Path) -> io::Result<Self> {
        let options = options();
        // Families from a newer release must be opened too, or its format could not be read and named.
        let mut names = DB::list_cf(&options, dir).unwrap_or_default();
        names.extend(FAMILIES.map(String::from));
        names.sort();
        names.dedup();
        let families = names.into_iter().map(|name| {
            let mut options = options.clone();
            if name == FAMILIES[Space::Log as usize] {
                options.set_write_buffer_size(LOG_MEMTABLE_BYTES);
            }
            ColumnFamilyDescriptor::new(name, options)
        });
        let db = DB::open_cf_descriptors(&options, dir, families).map_err(|error| {
            // Here it is a file that the others name.
            if error.as_ref().contains("No such file") { damaged(error) } else { failed(error) }
        })?;
        let db = Arc::new(db);

        let (syncs, waiting) = mpsc::channel();
        let flusher = thread::Builder::new().name("store-sync".into()).spawn({
            let (db, watermark) = (db.clone(), Watermark::open(dir)?);
            move || sync_in_groups(&db, &watermark, &waiting)
        })?;
        Ok(Self { db, syncs, _flusher: Flusher(Some(flusher)) })
    }
}

fn damaged(why: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, Failure::Damaged(why.to_string()))
}

fn failed(error: rocksdb::Error) -> io::Error {
    if error.kind() == ErrorKind::Corruption { damaged(error) } else { io::Error::other(error) }
}

fn options() -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&Cache::new_lru_cache(CACHE_BYTES));
    table.set_cache_index_and_filter_blocks(true);
    table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
    table.set_bloom_filter(10.0, false);
    table.set_partition_filters(true);

    let mut options = Options::default();
    options.create_if_missing(true);
    options.create_missing_column_families(true);
    // Damage that a compaction meets fails the next write, rather than being passed over.
    options.set_paranoid_checks(true);
    options.set_track_and_verify_wals_in_manifest(true);
    // Stops at the first bad record. The stricter modes refuse a torn write whose pages reached the
    // disk out of order, yet accept a log that lost its end. The watermark tells the two apart.
    options.set_wal_recovery_mode(DBRecoveryMode::PointInTime);
    options.set_block_based_table_factory(&table);
    options.set_compression_type(DBCompressionType::Lz4);
    options.set_write_buffer_size(MEMTABLE_BYTES);
    // Each write first reads its key, which is mostly a new one.
    options.set_memtable_prefix_bloom_ratio(0.02);
    options.set_memtable_whole_key_filtering(true);
    options.set_max_write_buffer_number(MEMTABLES);
    options.set_max_total_wal_size(WAL_BYTES);
    options.set_max_open_files(OPEN_FILES);
    // Compactions write back as they go, rather than in a burst that would delay a log sync.
    options.set_bytes_per_sync(1 << 20);
    options.set_max_log_file_size(16 << 20);
    options.set_keep_log_file_num(4);
    options
}

fn sync_in_groups(db: &DB, watermark: &Watermark, waiting: &mpsc::Receiver<Synced>) {
    // After a failed sync the kernel may have dropped the pages, so no later one can be believed.
    let mut result = Ok(());
    while let Ok(first) = waiting.recv() {
        let group: Vec<_> = std::iter::once(first).chain(waiting.try_iter()).collect();
        result = result.and_then(|()| {
            let covered = db.latest_sequence_number();
            let synced = db.flush_wal(true).map_err(failed).and_then(|()| watermark.write(covered));
            synced.map_err(|error| Failure::from(&error))
        });
        for done in group {
            done(result.clone().map_err(io::Error::other));
        }
    }
}

impl Drop for Flusher {
    fn drop(&mut self) {
        if let Some(thread) = self.0.take() {
            thread.join().ok();
        }
    }
}

fn family(db: &DB, space: Space) -> &ColumnFamily {
    db.cf_handle(FAMILIES[space as usize]).expect("every family was opened")
}

fn value(found: Result<Option<Vec<u8>>, rocksdb::Error>) -> io::Result<Option<Bytes>> {
    Ok(found.map_err(failed)?.map(Bytes::from))
}

fn pairs<'a>(
    start: &[u8],
    end: &[u8],
    order: Order,
    open: impl FnOnce(ReadOptions, IteratorMode) -> rocksdb::DBIterator<'a>,
) -> Pairs<'a> {
    if start >= end {
        return Box::new(std::iter::empty());
    }
    let mut options = ReadOptions::default();
    options.set_iterate_range(start..end);
    let mode = match order {
        Order::Ascending => IteratorMode::Start,
        Order::Descending => IteratorMode::End,
    };
    Box::new(open(options, mode).map(|pair| {
        let (key, value) = pair.map_err(failed)?;
        Ok((key.into(), value.into()))
    }))
}

impl ReadView for RocksStore {
    fn get(&self, space: Space, key: &[u8]) -> io::Result<Option<Bytes>> {
        value(self.db.get_cf(family(&self.db, space), key))
    }

    fn scan(&self, space: Space, start: &[u8], end: &[u8], order: Order) -> Pairs<'_> {
        let family = family(&self.db, space);
        pairs(start, end, order, |options, mode| self.db.iterator_cf_opt(family, options, mode))
    }
}

/// Enough for a write in a batch, which would otherwise copy a large value again as it grows.
fn room(write: &Write) -> usize {
    const OVERHEAD: usize = 32;
    match write {
        Write::Put(_, key, value) => OVERHEAD + key.len() + value.len(),
        Write::Delete(_, key) => OVERHEAD + key.len(),
        Write::DeleteRange(_, start, end) => OVERHEAD + start.len() + end.len(),
    }
}

impl Store for RocksStore {
    fn write(&self, batch: WriteBatch) -> io::Result<()> {
        let db = &self.db;
        let mut writes = rocksdb::WriteBatch::with_capacity_bytes(batch.iter().map(room).sum());
        for write in batch {
            match write {
                Write::Put(space, key, value) => writes.put_cf(family(db, space), key, value),
                Write::Delete(space, key) => writes.delete_cf(family(db, space), key),
                Write::DeleteRange(space, start, end) => {
                    writes.delete_range_cf(family(db, space), start, end);
                }
            }
        }
        db.write(writes).map_err(failed)
    }

    fn view(&self) -> Box<dyn ReadView> {
        let db = self.db.clone();
        // SAFETY: the view keeps the database alive at this address and drops the snapshot first,
        // and all that it lends out is bound to the view's own lifetime.
        let snapshot = unsafe { &*Arc::as_ptr(&db) }.snapshot();
        Box::new(RocksView { snapshot, db })
    }

    fn sync(&self, done: Synced) {
        if let Err(mpsc::SendError(done)) = self.syncs.send(done) {
            done(Err(io::Error::other("the sync thread has ended")));
        }
    }
}

struct RocksView {
    // Borrows from `db`, so it must be declared, and so dropped, first.
    snapshot: Snapshot<'static>,
    db: Arc<DB>,
}

impl ReadView for RocksView {
    fn get(&self, space: Space, key: &[u8]) -> io::Result<Option<Bytes>> {
        value(self.snapshot.get_cf(family(&self.db, space), key))
    }

    fn scan(&self, space: Space, start: &[u8], end: &[u8], order: Order) -> Pairs<'_> {
        let family = family(&self.db, space);
        pairs(start, end, order, |options, mode| self.snapshot.iterator_cf_opt(family, options, mode))
    }
}
