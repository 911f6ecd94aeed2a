//! Raft's log and vote in the store. Entries are keyed by their big-endian index.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures_util::{Stream, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::codec::{decode, encode, get_meta, invalid, put_meta};
use crate::context::Context;
use crate::recent::{Recent, is_large};
use crate::runtime::blocking;
use crate::store::{Order, Pairs, ReadView, Space, Store, Write, synced};
use crate::types::{Entry, LogId, MemberId, Types, Vote};
use crate::wire::Growth;

const VOTE_KEY: &[u8] = b"vote";
const PURGED_KEY: &[u8] = b"purged";
/// The highest index that the log had before it was last truncated.
const REACH_KEY: &[u8] = b"reach";
const GROWTH_KEY: &[u8] = b"growth";

#[derive(Clone)]
pub(crate) struct Log {
    store: Arc<dyn Store>,
    context: Arc<Context>,
    recent: Arc<Recent>,
    growth: Growth,
    _running: TaskTrackerToken,
}

fn key(index: u64) -> Vec<u8> {
    index.to_be_bytes().to_vec()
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

fn scan(store: &dyn ReadView, range: Range<u64>, order: Order) -> Pairs<'_> {
    store.scan(Space::Log, &key(range.start), &key(range.end), order)
}

fn decode_at(stored_key: &[u8], value: Bytes) -> io::Result<Entry> {
    let entry: Entry = decode(value)?;
    if stored_key != key(entry.log_id.index) {
        return Err(invalid(format!("log entry {} is out of place", entry.log_id.index)));
    }
    Ok(entry)
}

fn missing(index: u64) -> io::Error {
    invalid(format!("log entry {index} is missing"))
}

/// None past the end of the log. A gap is an error, since skipping it would fork the state.
pub(crate) fn entry(store: &dyn ReadView, index: u64) -> io::Result<Option<Entry>> {
    match store.get(Space::Log, &key(index))? {
        Some(stored) => decode_at(&key(index), stored).map(Some),
        None if scan(store, index..u64::MAX, Order::Ascending).next().transpose()?.is_none() => Ok(None),
        None => Err(missing(index)),
    }
}

/// The last entry in the log, or else the last that was purged from it.
pub(crate) fn last(store: &dyn ReadView) -> io::Result<Option<LogId>> {
    match scan(store, 0..u64::MAX, Order::Descending).next().transpose()? {
        Some((key, value)) => Ok(Some(decode_at(&key, value)?.log_id)),
        None => get_meta(store, PURGED_KEY),
    }
}

/// Whether a replica with an empty store would need a snapshot.
pub(crate) fn is_purged(store: &dyn ReadView) -> io::Result<bool> {
    Ok(get_meta::<LogId>(store, PURGED_KEY)?.is_some())
}

/// What makes an empty log follow a state that ends at `last`.
pub(crate) fn begin_after(last: LogId, member: MemberId) -> [Write; 2] {
    [put_meta(PURGED_KEY, &last), put_meta(VOTE_KEY, &Vote::new(last.leader_id.term, member))]
}

impl Log {
    pub(crate) fn open(store: Arc<dyn Store>, context: Arc<Context>) -> io::Result<Self> {
        let term = get_meta::<Vote>(&*store, VOTE_KEY)?.map_or(0, |vote| vote.leader_id.term);
        let reach = last(&*store)?.index().max(get_meta(&*store, REACH_KEY)?);
        context.witness.raise_own(term, reach.unwrap_or_default());
        let growth: Growth = get_meta(&*store, GROWTH_KEY)?.unwrap_or_default();
        context.purge_before.send_replace(growth.purge_before);
        Ok(Self { store, _running: context.running.token(), context, recent: Arc::default(), growth })
    }

    /// The growth is stored too, or a replica that often restarts would never count up to a purge.
    fn write(&mut self, entries: &[Entry]) -> io::Result<()> {
        let due = self.growth.purge_before;
        let mut writes = Vec::with_capacity(entries.len() + 1);
        for entry in entries {
            let (index, value) = (entry.log_id.index, encode(entry));
            self.growth.add(value.len() as u64, index + 1, self.context.settings.keep_bytes);
            writes.push(Write::Put(Space::Log, key(index), value));
        }
        writes.push(put_meta(GROWTH_KEY, &self.growth));
        self.store.write(writes)?;
        if self.growth.purge_before != due {
            self.context.purge_before.send_replace(self.growth.purge_before);
        }
        Ok(())
    }

    fn entry(&self, index: u64) -> io::Result<Option<Entry>> {
        match self.recent.get(index) {
            Some(entry) => Ok(Some(entry)),
            None => self.context.guard(entry(&*self.store, index)),
        }
    }

    /// The entries in `range`, up to the one that reaches `max_bytes`.
    fn read(&self, range: Range<u64>, max_bytes: usize) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let mut bytes = 0;
        for pair in scan(&*self.store, range, Order::Ascending) {
            let (key, value) = pair?;
            bytes += value.len();
            entries.push(self.context.guard(decode_at(&key, value))?);
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(entries)
    }

    /// A follower must not be sent a log with a hole. Only a purge may have taken entries.
    fn check_no_gap(&self, start: u64, entries: &[Entry]) -> io::Result<()> {
        let mut expected = start;
        for entry in entries {
            if entry.log_id.index != expected
                && get_meta::<LogId>(&*self.store, PURGED_KEY)?.next_index() < entry.log_id.index
            {
                return Err(missing(expected));
            }
            expected = entry.log_id.index + 1;
        }
        Ok(())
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
        if let Some(entry) = self.recent.get(start).filter(|_| start < end) {
            return Ok(vec![entry]);
        }
        let entries = self.read(start..end, self.context.settings.batch_bytes)?;
        self.context.guard(self.check_no_gap(start, &entries))?;
        // If a purge took the first, openraft would send the rest as though they followed on. None makes a heartbeat.
        Ok(if entries.first().is_some_and(|first| first.log_id.index == start) { entries } else { Vec::new() })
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
        Ok(LogState { last_purged_log_id: get_meta(&*self.store, PURGED_KEY)?, last_log_id: last(&*self.store)? })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.context.witness.raise_own(vote.leader_id.term, 0);
        self.store.write(vec![put_meta(VOTE_KEY, vote)])?;
        synced(&*self.store).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let entries: Vec<_> = entries.into_iter().collect();
        if entries.iter().any(is_large) { blocking(|| self.write(&entries)) } else { self.write(&entries) }?;
        for entry in entries {
            self.context.witness.raise_own(0, entry.log_id.index);
            self.recent.note(entry);
        }
        self.store.sync(Box::new(|result| flushed.io_completed(result)));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.recent.clear();
        let tail = Write::DeleteRange(Space::Log, key(last.next_index()), key(u64::MAX));
        self.store.write(vec![put_meta(REACH_KEY, &self.context.witness.own().index), tail])
    }

    /// Only entries in a snapshot are purged, and the state that they led to was written earlier,
    /// so no crash keeps the purge and loses that state.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.recent.clear();
        self.context.purged_before.store(last.index + 1, Relaxed);
        self.store.write(vec![put_meta(PURGED_KEY, &last), Write::DeleteRange(Space::Log, key(0), key(last.index + 1))])
    }
}
