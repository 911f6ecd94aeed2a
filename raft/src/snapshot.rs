//! Moves the application's keys from one replica to another, a bounded chunk at a time.
//!
//! The store already holds the state, so a snapshot is only a view of it: nothing is copied until a
//! follower needs it, and writes go on meanwhile. Both ends add up the records. A sender whose
//! sum is off withholds the final checksum, so its damage is never installed.

use std::io;
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use prost::Message;
use tokio::sync::OwnedMutexGuard;

use crate::codec::{encode, invalid};
use crate::machine::{StateView, record_hash};
use crate::runtime::blocking;
use crate::state::{Applied, Generation, State, View, state_key};
use crate::store::{Order, Space, Write, successor, synced};
use crate::types::Snapshot;
use crate::wire::{Chunk, Record, snapshot_part::Part};

pub(crate) enum SnapshotData {
    Outgoing(Outgoing),
    Staged(Staged),
}

/// Checks a snapshot's records against what its header says of them.
pub(crate) struct Tally {
    header: blake3::Hash,
    outstanding: u128,
}

impl Tally {
    pub(crate) fn new(applied: &Applied) -> Self {
        Self { header: blake3::hash(&encode(applied)), outstanding: applied.contents }
    }

    pub(crate) fn count(&mut self, chunk: &Chunk) {
        for record in &chunk.records {
            self.outstanding = self.outstanding.wrapping_sub(record_hash(&record.key, &record.value));
        }
    }

    fn checksum(&self) -> io::Result<Bytes> {
        if self.outstanding != 0 {
            return Err(invalid("the state's records do not match its digest"));
        }
        Ok(Bytes::copy_from_slice(self.header.as_bytes()))
    }

    pub(crate) fn check(&self, checksum: &[u8]) -> io::Result<()> {
        if self.checksum()? != checksum {
            return Err(invalid("the snapshot does not match its checksum"));
        }
        Ok(())
    }
}

/// Keeps the log from being purged while a clone of it lives, but only from when a follower starts
/// to read the snapshot: one that is down must not make the log grow.
pub(crate) type PurgeHold = Arc<OnceLock<Arc<()>>>;

/// Yields a view's chunks and then their checksum.
pub(crate) struct Parts {
    view: View,
    chunk_bytes: usize,
    /// None once the checksum or an error is out.
    next_key: Option<Vec<u8>>,
    tally: Tally,
}

impl Parts {
    pub(crate) fn new(view: View, chunk_bytes: usize) -> Self {
        Self { tally: Tally::new(view.applied()), view, chunk_bytes, next_key: Some(Vec::new()) }
    }

    pub(crate) fn applied(&self) -> &Applied {
        self.view.applied()
    }

    fn part_from(&mut self, start: &[u8]) -> io::Result<Part> {
        let mut records = Vec::new();
        let mut bytes = 0;
        for pair in self.view.range(start, None, Order::Ascending) {
            let (key, value) = pair?;
            let record = Record { key, value };
            bytes += record.encoded_len();
            records.push(record);
            if bytes >= self.chunk_bytes {
                break;
            }
        }
        let Some(last) = records.last() else {
            return self.tally.checksum().map(Part::Checksum);
        };
        self.next_key = Some(successor(&last.key));
        let chunk = Chunk { records };
        self.tally.count(&chunk);
        Ok(Part::Chunk(chunk))
    }
}

impl Iterator for Parts {
    type Item = io::Result<Part>;

    fn next(&mut self) -> Option<Self::Item> {
        let start = self.next_key.take()?;
        Some(self.part_from(&start))
    }
}

/// The parts of a snapshot for a follower.
pub(crate) struct Outgoing {
    parts: Parts,
    sending: Weak<()>,
    hold: PurgeHold,
}

impl Outgoing {
    pub(crate) fn snapshot(state: &State, chunk_bytes: usize) -> Snapshot {
        let parts = Parts::new(state.view(), chunk_bytes);
        let meta = parts.applied().snapshot_meta();
        let outgoing = Self { parts, sending: Arc::downgrade(&state.sending), hold: PurgeHold::default() };
        Snapshot { meta, snapshot: SnapshotData::Outgoing(outgoing) }
    }

    pub(crate) fn applied(&self) -> &Applied {
        self.parts.applied()
    }

    pub(crate) fn purge_hold(&self) -> PurgeHold {
        self.hold.clone()
    }
}

impl Iterator for Outgoing {
    type Item = io::Result<Part>;

    fn next(&mut self) -> Option<Self::Item> {
        self.hold.get_or_init(|| self.sending.upgrade().unwrap_or_default());
        blocking(|| self.parts.next())
    }
}

/// A snapshot on its way into the next generation. Dropping it deletes whichever generation is then
/// not the current one.
pub(crate) struct Incoming {
    state: Arc<State>,
    generation: Generation,
    applied: Applied,
    tally: Tally,
    _only_one: OwnedMutexGuard<()>,
}

impl Incoming {
    pub(crate) async fn begin(state: Arc<State>, applied: Applied) -> io::Result<Self> {
        let only_one = state.staging.clone().lock_owned().await;
        state.delete_other_generations()?;
        Ok(Self {
            generation: state.generation() + 1,
            tally: Tally::new(&applied),
            state,
            applied,
            _only_one: only_one,
        })
    }

    pub(crate) async fn add(&mut self, chunk: Chunk) -> io::Result<()> {
        self.tally.count(&chunk);
        let writes = chunk
            .records
            .into_iter()
            .map(|Record { key, value }| Write::Put(Space::State, state_key(self.generation, &key), value));
        // The store makes writes wait while its compactions are behind, and the connection must stay alive meanwhile.
        blocking(|| self.state.store.write(writes.collect()))?;
        // Paces the sender, and leaves no backlog for the next vote's sync to wait behind.
        synced(&*self.state.store).await
    }

    pub(crate) fn finish(self, checksum: &[u8]) -> io::Result<Staged> {
        self.tally.check(checksum)?;
        Ok(Staged(self))
    }

    /// Replaces the state with what was added, durably. The caller has checked that it is whole.
    pub(crate) async fn install(self) -> io::Result<()> {
        self.state.switch(self.generation, self.applied.clone())?;
        synced(&*self.state.store).await
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        if let Err(error) = self.state.delete_other_generations() {
            tracing::warn!(%error, "cannot delete what a snapshot left behind");
        }
    }
}

/// A snapshot that has arrived in full and matches its checksum.
pub(crate) struct Staged(Incoming);

impl SnapshotData {
    /// Replaces `state` with this snapshot, durably.
    pub(crate) async fn install(self, state: &Arc<State>) -> io::Result<()> {
        match self {
            Self::Staged(Staged(incoming)) => incoming.install().await,
            Self::Outgoing(outgoing) => copy(outgoing.parts, state.clone()).await?.install().await,
        }
    }
}

/// Stages a snapshot that did not come over the network.
pub(crate) async fn copy(parts: Parts, state: Arc<State>) -> io::Result<Incoming> {
    let mut incoming = Incoming::begin(state, parts.applied().clone()).await?;
    for part in parts {
        if let Part::Chunk(chunk) = part? {
            incoming.add(chunk).await?;
        }
    }
    Ok(incoming)
}
