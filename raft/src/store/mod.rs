//! The seam between a replica and its disk: a small, synchronous, ordered key-value store.
//!
//! Writes are visible at once, and durable after a sync. A crash loses only the latest writes,
//! whatever their spaces, and never part of a batch. The rest of the crate relies on that order.

mod guarded;
mod memory;
mod rocks;
mod watermark;

use std::io;

use bytes::Bytes;

pub(crate) use guarded::Guarded;
pub use memory::MemoryStore;
pub use rocks::RocksStore;

/// The newest layout of the store that this program reads, and the one it writes.
pub const FORMAT_VERSION: u32 = 1;

/// Separate key spaces, since each is written in its own pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Log,
    Meta,
    State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Ascending,
    Descending,
}

/// Keys with their values, read lazily.
pub type Pairs<'a> = Box<dyn Iterator<Item = io::Result<(Bytes, Bytes)>> + 'a>;

/// Told how a sync went, possibly on another thread.
pub type Synced = Box<dyn FnOnce(io::Result<()>) + Send>;

#[derive(Clone, Debug)]
pub enum Write {
    Put(Space, Vec<u8>, Bytes),
    Delete(Space, Vec<u8>),
    /// Deletes from the first key up to but excluding the second, which is not the lesser.
    DeleteRange(Space, Vec<u8>, Vec<u8>),
}

/// Writes that take effect in order, all or none.
pub type WriteBatch = Vec<Write>;

pub trait ReadView: Send + Sync {
    fn get(&self, space: Space, key: &[u8]) -> io::Result<Option<Bytes>>;

    /// The pairs from `start` up to but excluding `end`.
    fn scan(&self, space: Space, start: &[u8], end: &[u8], order: Order) -> Pairs<'_>;
}

pub trait Store: ReadView + 'static {
    fn write(&self, batch: WriteBatch) -> io::Result<()>;

    /// A view that later writes do not change. Taking one copies nothing.
    fn view(&self) -> Box<dyn ReadView>;

    /// Returns at once, and calls `done` when all earlier writes are durable.
    fn sync(&self, done: Synced);
}

/// Waits until all earlier writes are durable.
pub(crate) async fn synced(store: &dyn Store) -> io::Result<()> {
    let (done, result) = tokio::sync::oneshot::channel();
    store.sync(Box::new(|outcome| drop(done.send(outcome))));
    result.await.map_err(io::Error::other)?
}

/// The least key above `key`.
pub(crate) fn successor(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}
