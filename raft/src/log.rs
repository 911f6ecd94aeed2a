//! Raft's log and vote in the store. Entries are keyed by their big-endian index.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use futures_util::{Stream, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::codec::{decode, encode, get_meta, invalid, put_meta};
use crate::store::{Order, Pairs, Space, Store, Write, synced};
use crate::types::{Entry, LogId, Types, Vote};

const VOTE_KEY: &[u8] = b"vote";
const PURGED_KEY: &[u8] = b"purged";

#[derive(Clone)]
pub(crate) struct Log {
    store: Arc<dyn Store>,
    batch_bytes: usize,
    _running: TaskTrackerToken,
}

fn key(index: u64) -> Vec<u8> {
    index.to_be_bytes().to_vec()
}

pub(crate) fn put_entry(entry: &Entry) -> Write {
    Write::Put(Space::Log, key(entry.log_id.index), encode(entry))
}

fn half_open(range: impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(&index) => index,
        Bound::Excluded(&index) => index.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&index) => index.saturating_add(1),
        Bound::Excluded(&index) => index,
        Bound::Unbounded => u64::MAX,
    };
    start..end
}

impl Log {
    pub(crate) fn new(
        store: Arc<dyn Store>,
        batch_bytes: usize,
        running: TaskTrackerToken,
    ) -> Self {
        Self {
            store,
            batch_bytes,
            _running: running,
        }
    }

    fn scan(&self, range: Range<u64>, order: Order) -> Pairs<'_> {
        let (start, end) = (key(range.start), key(range.end));
        self.store.scan(Space::Log, &start, &end, order)
    }

    /// The entries in `range`, up to the one that reaches `max_bytes`.
    fn read(&self, range: Range<u64>, max_bytes: usize) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let mut bytes = 0;
        for pair in self.scan(range, Order::Ascending) {
            let (_, value) = pair?;
            bytes += value.len();
            entries.push(decode(value)?);
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(entries)
    }

    /// None past the end of the log. A gap is an error, since skipping it would fork the state.
    fn entry(&self, index: u64) -> io::Result<Option<Entry>> {
        match self.store.get(Space::Log, &key(index))? {
            Some(stored) => decode(stored).map(Some),
            None if self.read(index..u64::MAX, 0)?.is_empty() => Ok(None),
            None => Err(invalid(format!("log entry {index} is missing"))),
        }
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.read(half_open(range), usize::MAX)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, self.batch_bytes)
    }

    /// Feeds the applier one entry at a time, since a backlog may not fit in memory.
    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        stream::iter(half_open(range).map_while(|index| self.entry(index).transpose()))
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        get_meta(&*self.store, VOTE_KEY)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_purged_log_id = get_meta(&*self.store, PURGED_KEY)?;
        let last_log_id = match self.scan(0..u64::MAX, Order::Descending).next() {
            Some(pair) => Some(decode::<Entry>(pair?.1)?.log_id),
            None => last_purged_log_id,
        };
        Ok(LogState {
            last_purged_log_id,
            last_log_id,
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.store.write(vec![put_meta(VOTE_KEY, vote)])?;
        synced(&*self.store).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let writes = entries.into_iter().map(|entry| put_entry(&entry));
        self.store.write(writes.collect())?;
        self.store
            .sync(Box::new(|result| flushed.io_completed(result)));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let tail = Write::DeleteRange(Space::Log, key(last.next_index()), key(u64::MAX));
        self.store.write(vec![tail])
    }

    /// Only entries in a snapshot are purged, and the state that they led to was written earlier,
    /// so no crash keeps the purge and loses that state.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.store.write(vec![
            put_meta(PURGED_KEY, &last),
            Write::DeleteRange(Space::Log, key(0), key(last.index + 1)),
        ])
    }
}
