//! What the application implements, and how it reads what it has stored.

use std::{fmt, io};

use bytes::Bytes;

use crate::store::{Order, Pairs};

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The application's deterministic state. For each log entry a replica calls [`apply`] once per
/// command, then [`take_writes`], then stores those writes, then calls [`applied`].
///
/// [`apply`]: Self::apply
/// [`take_writes`]: Self::take_writes
/// [`applied`]: Self::applied
pub trait StateMachine: Send + 'static {
    /// Replaces all in-memory state with what is stored as of `index`, and publishes it. Called at
    /// start (with 0 on a new store) and after a snapshot is installed. An error stops the replica.
    fn load(&mut self, index: u64, state: &dyn StateView) -> Result<(), BoxError>;

    /// Applies a committed command and returns its outcome. Commands that share a log entry share
    /// an index, which is never 0.
    fn apply(&mut self, index: u64, command: &[u8]) -> Bytes;

    /// Drains the writes made since the last call, in order; `None` deletes the key. They feed the
    /// digest, so their order must be the same on every replica.
    fn take_writes(&mut self) -> Vec<(Vec<u8>, Option<Bytes>)>;

    /// Everything up to `index` is in the store. Called for every entry, even one without commands,
    /// before proposers get their outcomes and before barriers pass.
    fn applied(&mut self, index: u64);
}

/// The application's keys as of one log index. Later writes do not show.
pub trait StateView: Send + Sync {
    /// The last log index applied to this view.
    fn index(&self) -> u64;

    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>>;

    /// The pairs from `start` up to but excluding `end`, or to the last key without one.
    fn range(&self, start: &[u8], end: Option<&[u8]>, order: Order) -> Pairs<'_>;

    /// The pairs whose keys begin with `prefix`, ascending. Keys include the prefix.
    fn scan(&self, prefix: &[u8]) -> Pairs<'_> {
        self.range(prefix, prefix_end(prefix).as_deref(), Order::Ascending)
    }
}

/// The least key above all keys that begin with `prefix`, if there is one.
fn prefix_end(prefix: &[u8]) -> Option<Vec<u8>> {
    let last = prefix.iter().rposition(|&byte| byte != u8::MAX)?;
    let mut end = prefix[..=last].to_vec();
    end[last] += 1;
    Some(end)
}

/// A hash chained over every write applied so far. Replicas at the same index have the same one.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    /// The digest after the writes of the entry at `index`.
    pub(crate) fn after(self, index: u64, writes: &[(Vec<u8>, Option<Bytes>)]) -> Self {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&self.0).update(&index.to_be_bytes());
        for (key, value) in writes {
            hash_write(&mut hasher, key, value.as_deref());
        }
        Self(hasher.finalize().into())
    }
}

/// Hashes lengths too, so that no two sequences of writes feed the same bytes.
pub(crate) fn hash_write(hasher: &mut blake3::Hasher, key: &[u8], value: Option<&[u8]>) {
    let value_length = value.map_or(u64::MAX, |value| value.len() as u64);
    hasher
        .update(&(key.len() as u64).to_be_bytes())
        .update(&value_length.to_be_bytes())
        .update(key)
        .update(value.unwrap_or_default());
}

/// A record's share of the sum that vouches for a whole state.
pub(crate) fn record_hash(key: &[u8], value: &[u8]) -> u128 {
    let mut hasher = blake3::Hasher::new();
    hash_write(&mut hasher, key, Some(value));
    u128::from_be_bytes(*hasher.finalize().as_bytes().first_chunk().expect("a hash is longer"))
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from(self.0).fmt(f)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
