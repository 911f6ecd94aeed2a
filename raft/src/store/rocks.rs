//! The production store. All spaces share one write-ahead log, which keeps writes in order across
//! a crash, and one thread syncs it for everyone who is waiting.

use std::io;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, ColumnFamily, ColumnFamilyDescriptor, DB,
    DBCompressionType, IteratorMode, Options, ReadOptions, Snapshot,
};

use super::{Order, Pairs, ReadView, Space, Store, Synced, Write, WriteBatch};

/// In the order of [`Space`].
const FAMILIES: [&str; 3] = ["log", "meta", "state"];

/// Holds index and filter blocks too, so that memory does not grow with the history.
const CACHE_BYTES: usize = 256 << 20;
const MEMTABLE_BYTES: usize = 64 << 20;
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
    pub fn open(dir: impl AsRef<Path>) -> io::Result<Self> {
        let dir = dir.as_ref();
        std::fs::create_dir_all(dir)?;
        // RocksDB syncs its directory, but not the entry that names it.
        std::fs::File::open(dir.join(".."))?.sync_all()?;

        let options = options();
        // Families from a newer release must be opened too, or its format could not be read and named.
        let mut names = DB::list_cf(&options, dir).unwrap_or_default();
        names.extend(FAMILIES.map(String::from));
        names.sort();
        names.dedup();
        let families = names
            .into_iter()
            .map(|name| ColumnFamilyDescriptor::new(name, options.clone()));
        let db = DB::open_cf_descriptors(&options, dir, families).map_err(io::Error::other)?;
        let db = Arc::new(db);

        let (syncs, waiting) = mpsc::channel();
        let flusher = thread::Builder::new().name("store-sync".into()).spawn({
            let db = db.clone();
            move || sync_in_groups(&db, &waiting)
        })?;
        Ok(Self {
            db,
            syncs,
            _flusher: Flusher(Some(flusher)),
        })
    }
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
    options.set_block_based_table_factory(&table);
    options.set_compression_type(DBCompressionType::Lz4);
    options.set_write_buffer_size(MEMTABLE_BYTES);
    options.set_max_write_buffer_number(MEMTABLES);
    options.set_max_total_wal_size(WAL_BYTES);
    options.set_max_open_files(OPEN_FILES);
    // Compactions write back as they go, rather than in a burst that would delay a log sync.
    options.set_bytes_per_sync(1 << 20);
    options.set_max_log_file_size(16 << 20);
    options.set_keep_log_file_num(4);
    options
}

fn sync_in_groups(db: &DB, waiting: &mpsc::Receiver<Synced>) {
    // After a failed sync the kernel may have dropped the pages, so no later one can be believed.
    let mut result = Ok(());
    while let Ok(first) = waiting.recv() {
        let group: Vec<_> = std::iter::once(first).chain(waiting.try_iter()).collect();
        result = result.and_then(|()| db.flush_wal(true));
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
    db.cf_handle(FAMILIES[space as usize])
        .expect("every family was opened")
}

fn value(found: Result<Option<Vec<u8>>, rocksdb::Error>) -> io::Result<Option<Bytes>> {
    Ok(found.map_err(io::Error::other)?.map(Bytes::from))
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
        let (key, value) = pair.map_err(io::Error::other)?;
        Ok((key.into(), value.into()))
    }))
}

impl ReadView for RocksStore {
    fn get(&self, space: Space, key: &[u8]) -> io::Result<Option<Bytes>> {
        value(self.db.get_cf(family(&self.db, space), key))
    }

    fn scan(&self, space: Space, start: &[u8], end: &[u8], order: Order) -> Pairs<'_> {
        let family = family(&self.db, space);
        pairs(start, end, order, |options, mode| {
            self.db.iterator_cf_opt(family, options, mode)
        })
    }
}

impl Store for RocksStore {
    fn write(&self, batch: WriteBatch) -> io::Result<()> {
        let db = &self.db;
        let mut writes = rocksdb::WriteBatch::default();
        for write in batch {
            match write {
                Write::Put(space, key, value) => writes.put_cf(family(db, space), key, value),
                Write::Delete(space, key) => writes.delete_cf(family(db, space), key),
                Write::DeleteRange(space, start, end) => {
                    writes.delete_range_cf(family(db, space), start, end);
                }
            }
        }
        db.write(writes).map_err(io::Error::other)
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
        pairs(start, end, order, |options, mode| {
            self.snapshot.iterator_cf_opt(family, options, mode)
        })
    }
}
