//! The application's keys in the store, and the record of how far they have come.
//!
//! Each key is prefixed with a generation. A snapshot is staged under the next generation while the
//! current one stays in use, and a single write then switches over.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::codec::{get_meta, put_meta};
use crate::machine::{Digest, StateView, record_hash};
use crate::store::{Order, Pairs, ReadView, Space, Store, Write};
use crate::types::{LogId, MemberId, SnapshotMeta, StoredMembership};

const APPLIED_KEY: &[u8] = b"applied";
const GENERATION_KEY: &[u8] = b"generation";

/// A replica that stays down through more removals than this is shut out without being told.
const REMOVALS_KEPT: usize = 32;

pub(crate) type Generation = u32;

#[derive(Clone, Default)]
pub(crate) struct Applied {
    pub last: Option<LogId>,
    pub membership: StoredMembership,
    pub digest: Digest,
    /// The sum of the records' hashes. The digest follows the history, so a copy of the state cannot
    /// be checked against it, but against this it can. Kept up by [`State::advance`].
    pub contents: u128,
    pub removed: Vec<MemberId>,
}

impl Applied {
    pub(crate) fn index(&self) -> u64 {
        self.last.map_or(0, |id| id.index)
    }

    pub(crate) fn change_members(&mut self, next: StoredMembership) {
        let before = self.membership.nodes().map(|(&id, _)| id);
        self.removed.extend(before.filter(|id| next.membership().get_node(id).is_none()));
        self.removed.drain(..self.removed.len().saturating_sub(REMOVALS_KEPT));
        self.membership = next;
    }

    pub(crate) fn snapshot_meta(&self) -> SnapshotMeta {
        SnapshotMeta { last_log_id: self.last, last_membership: self.membership.clone() }
    }
}

pub(crate) fn state_key(generation: Generation, key: &[u8]) -> Vec<u8> {
    [&generation.to_be_bytes(), key].concat()
}

pub(crate) struct State {
    pub store: Arc<dyn Store>,
    /// Held by the one snapshot that is being staged.
    pub staging: Arc<tokio::sync::Mutex<()>>,
    /// Cloned by each snapshot that is being sent.
    pub sending: Arc<()>,
    /// Locked across writes, so that a view and its position agree.
    position: Mutex<Position>,
}

#[derive(Clone)]
struct Position {
    generation: Generation,
    applied: Arc<Applied>,
}

impl Position {
    fn stored(store: &dyn ReadView) -> io::Result<Self> {
        Ok(Self {
            generation: get_meta(store, GENERATION_KEY)?.unwrap_or_default(),
            applied: Arc::new(get_meta(store, APPLIED_KEY)?.unwrap_or_default()),
        })
    }
}

impl State {
    pub(crate) fn open(store: Arc<dyn Store>) -> io::Result<Self> {
        let position = Position::stored(&*store)?;
        let state = Self { store, staging: Arc::default(), sending: Arc::default(), position: Mutex::new(position) };
        state.delete_other_generations()?;
        Ok(state)
    }

    pub(crate) fn applied(&self) -> Arc<Applied> {
        self.position.lock().applied.clone()
    }

    pub(crate) fn generation(&self) -> Generation {
        self.position.lock().generation
    }

    pub(crate) fn view(&self) -> View {
        let position = self.position.lock();
        View { store: self.store.view(), position: position.clone() }
    }

    /// Stores one entry's writes atomically with the position that they lead to.
    pub(crate) fn advance(&self, mut applied: Applied, writes: Vec<(Vec<u8>, Option<Bytes>)>) -> io::Result<()> {
        let generation = self.generation();
        let mut contents = self.applied().contents;
        let mut latest = BTreeMap::new();
        latest.extend(writes);
        let mut batch = Vec::with_capacity(latest.len() + 1);
        for (key, value) in latest {
            let stored_key = state_key(generation, &key);
            let hash = |value: Option<&[u8]>| value.map_or(0, |value| record_hash(&key, value));
            let old = self.store.get(Space::State, &stored_key)?;
            contents = contents.wrapping_sub(hash(old.as_deref())).wrapping_add(hash(value.as_deref()));
            batch.push(match value {
                Some(value) => Write::Put(Space::State, stored_key, value),
                None => Write::Delete(Space::State, stored_key),
            });
        }
        applied.contents = contents;
        self.move_to(generation, applied, batch)
    }

    /// Makes a fully staged generation the current one.
    pub(crate) fn switch(&self, generation: Generation, applied: Applied) -> io::Result<()> {
        let batch = vec![put_meta(GENERATION_KEY, &generation)];
        self.move_to(generation, applied, batch)
    }

    fn move_to(&self, generation: Generation, applied: Applied, mut batch: Vec<Write>) -> io::Result<()> {
        batch.push(put_meta(APPLIED_KEY, &applied));
        let mut position = self.position.lock();
        self.store.write(batch)?;
        *position = Position { generation, applied: Arc::new(applied) };
        Ok(())
    }

    /// Deletes what a snapshot replaced, or what was staged of one that never arrived in full.
    pub(crate) fn delete_other_generations(&self) -> io::Result<()> {
        let current = self.generation();
        let others = [(0, current), (current + 1, Generation::MAX)]
            .map(|(start, end)| Write::DeleteRange(Space::State, state_key(start, &[]), state_key(end, &[])));
        self.store.write(others.into())
    }
}

pub(crate) struct View {
    store: Box<dyn ReadView>,
    position: Position,
}

impl View {
    /// Of a store that no replica is running on. Writes nothing.
    pub(crate) fn of(store: &dyn Store) -> io::Result<Self> {
        Ok(Self { position: Position::stored(store)?, store: store.view() })
    }

    pub(crate) fn applied(&self) -> &Applied {
        &self.position.applied
    }
}

impl StateView for View {
    fn index(&self) -> u64 {
        self.applied().index()
    }

    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        let key = state_key(self.position.generation, key);
        self.store.get(Space::State, &key)
    }

    fn range(&self, start: &[u8], end: Option<&[u8]>, order: Order) -> Pairs<'_> {
        let generation = self.position.generation;
        let start = state_key(generation, start);
        let end = match end {
            Some(end) => state_key(generation, end),
            None => state_key(generation + 1, &[]),
        };
        let pairs = self.store.scan(Space::State, &start, &end, order);
        Box::new(pairs.map(|pair| pair.map(|(key, value)| (key.slice(size_of::<Generation>()..), value))))
    }
}
