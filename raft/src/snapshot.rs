//! Moves the application's keys from one replica to another, a bounded chunk at a time.
//!
//! The store already holds the state, so a snapshot is only a view of it: nothing is copied until a
//! follower needs it, and writes go on meanwhile.

use std::io;
use std::sync::{Arc, OnceLock};

use prost::Message;
use tokio::sync::OwnedMutexGuard;

use crate::codec::{encode, invalid};
use crate::machine::{StateView, hash_write};
use crate::state::{Applied, Generation, State, View, state_key};
use crate::store::{Order, Space, Write, successor, synced};
use crate::types::Snapshot;
use crate::wire::{Chunk, Record, snapshot_part::Part};

pub(crate) enum SnapshotData {
    Outgoing(Outgoing),
    Staged(Staged),
}

fn checksum_of(applied: &Applied) -> Box<blake3::Hasher> {
    let mut checksum = Box::new(blake3::Hasher::new());
    checksum.update(&encode(applied));
    checksum
}

/// Keeps the log from being purged while a clone of it lives, but only from when a follower starts
/// to read the snapshot: one that is down must not make the log grow.
pub(crate) type PurgeHold = Arc<OnceLock<Arc<()>>>;

/// Yields a view's chunks and then their checksum.
pub(crate) struct Outgoing {
    view: View,
    chunk_bytes: usize,
    /// None once the checksum is out.
    next_key: Option<Vec<u8>>,
    checksum: Box<blake3::Hasher>,
    state: Arc<State>,
    hold: PurgeHold,
}

impl Outgoing {
    pub(crate) fn snapshot(state: &Arc<State>, chunk_bytes: usize) -> Snapshot {
        let view = state.view();
        Snapshot {
            meta: view.applied().snapshot_meta(),
            snapshot: SnapshotData::Outgoing(Self {
                checksum: checksum_of(view.applied()),
                view,
                chunk_bytes,
                next_key: Some(Vec::new()),
                state: state.clone(),
                hold: PurgeHold::default(),
            }),
        }
    }

    pub(crate) fn applied(&self) -> &Applied {
        self.view.applied()
    }

    pub(crate) fn purge_hold(&self) -> PurgeHold {
        self.hold.clone()
    }

    fn part_from(&mut self, start: &[u8]) -> io::Result<Part> {
        let mut records = Vec::new();
        let mut bytes = 0;
        for pair in self.view.range(start, None, Order::Ascending) {
            let (key, value) = pair?;
            hash_write(&mut self.checksum, &key, Some(&value));
            let record = Record { key, value };
            bytes += record.encoded_len();
            records.push(record);
            if bytes >= self.chunk_bytes {
                break;
            }
        }
        let Some(last) = records.last() else {
            let checksum = self.checksum.finalize();
            return Ok(Part::Checksum(checksum.as_bytes().to_vec().into()));
        };
        self.next_key = Some(successor(&last.key));
        Ok(Part::Chunk(Chunk { records }))
    }
}

impl Iterator for Outgoing {
    type Item = io::Result<Part>;

    fn next(&mut self) -> Option<Self::Item> {
        let start = self.next_key.take()?;
        self.hold.get_or_init(|| self.state.sending.clone());
        Some(self.part_from(&start))
    }
}

/// A snapshot on its way into the next generation. Dropping it deletes whichever generation is then
/// not the current one.
pub(crate) struct Incoming {
    state: Arc<State>,
    generation: Generation,
    applied: Applied,
    checksum: Box<blake3::Hasher>,
    _only_one: OwnedMutexGuard<()>,
}

impl Incoming {
    pub(crate) async fn begin(state: Arc<State>, applied: Applied) -> io::Result<Self> {
        let only_one = state.staging.clone().lock_owned().await;
        state.delete_other_generations()?;
        Ok(Self {
            generation: state.generation() + 1,
            checksum: checksum_of(&applied),
            state,
            applied,
            _only_one: only_one,
        })
    }

    pub(crate) async fn add(&mut self, chunk: Chunk) -> io::Result<()> {
        let writes = chunk.records.into_iter().map(|Record { key, value }| {
            hash_write(&mut self.checksum, &key, Some(&value));
            Write::Put(Space::State, state_key(self.generation, &key), value)
        });
        self.state.store.write(writes.collect())?;
        // Paces the sender, and leaves no backlog for the next vote's sync to wait behind.
        synced(&*self.state.store).await
    }

    pub(crate) fn finish(self, checksum: &[u8]) -> io::Result<Staged> {
        if self.checksum.finalize() != *checksum {
            return Err(invalid("the snapshot does not match its checksum"));
        }
        Ok(Staged(self))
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
        let Staged(incoming) = match self {
            Self::Staged(staged) => staged,
            Self::Outgoing(outgoing) => copy(outgoing, state.clone()).await?,
        };
        state.switch(incoming.generation, incoming.applied.clone())?;
        synced(&*state.store).await
    }
}

/// Stages a snapshot that did not come over the network.
async fn copy(outgoing: Outgoing, state: Arc<State>) -> io::Result<Staged> {
    let mut incoming = Incoming::begin(state, outgoing.applied().clone()).await?;
    for part in outgoing {
        match part? {
            Part::Chunk(chunk) => incoming.add(chunk).await?,
            Part::Checksum(checksum) => return incoming.finish(&checksum),
            Part::Header(_) => break,
        }
    }
    Err(invalid("the snapshot has no checksum"))
}
