//! A store for simulations. It uses no thread, and forgets what a real disk could forget.

use std::io;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use imbl::OrdMap;
use parking_lot::Mutex;

use super::{Order, Pairs, ReadView, Space, Store, Synced, Write, WriteBatch};

/// Clones share their contents, so one kept outside a simulated host outlives its crash.
#[derive(Clone, Default)]
pub struct MemoryStore {
    disk: Arc<Mutex<Disk>>,
    sync_delay: Duration,
}

#[derive(Default)]
struct Disk {
    written: Contents,
    durable: Contents,
    power_losses: u64,
}

#[derive(Clone, Default)]
struct Contents {
    spaces: [OrdMap<Vec<u8>, Bytes>; 3],
    batches: u64,
}

impl MemoryStore {
    /// An empty store whose syncs each take `sync_delay` on tokio's clock.
    pub fn new(sync_delay: Duration) -> Self {
        Self { sync_delay, ..Self::default() }
    }

    /// A separate store with what this one has made durable so far: a copy to put back later.
    pub fn copy(&self) -> Self {
        let durable = self.disk.lock().durable.clone();
        let disk = Disk { written: durable.clone(), durable, power_losses: 0 };
        Self { disk: Arc::new(Mutex::new(disk)), sync_delay: self.sync_delay }
    }

    /// Drops every write that no finished sync covers. Stop the replica first.
    pub fn power_loss(&self) {
        let mut disk = self.disk.lock();
        disk.written = disk.durable.clone();
        disk.power_losses += 1;
    }
}

impl ReadView for MemoryStore {
    fn get(&self, space: Space, key: &[u8]) -> io::Result<Option<Bytes>> {
        self.disk.lock().written.get(space, key)
    }

    fn scan(&self, space: Space, start: &[u8], end: &[u8], order: Order) -> Pairs<'_> {
        self.disk.lock().written.pairs(space, start, end, order)
    }
}

impl Store for MemoryStore {
    fn write(&self, batch: WriteBatch) -> io::Result<()> {
        let contents = &mut self.disk.lock().written;
        contents.batches += 1;
        for write in batch {
            match write {
                Write::Put(space, key, value) => {
                    contents.spaces[space as usize].insert(key, value);
                }
                Write::Delete(space, key) => {
                    contents.spaces[space as usize].remove(&key);
                }
                Write::DeleteRange(space, start, end) => {
                    for pair in contents.pairs(space, &start, &end, Order::Ascending) {
                        contents.spaces[space as usize].remove(&pair?.0[..]);
                    }
                }
            }
        }
        Ok(())
    }

    fn view(&self) -> Box<dyn ReadView> {
        Box::new(self.disk.lock().written.clone())
    }

    fn sync(&self, done: Synced) {
        let (covered, power_losses) = {
            let disk = self.disk.lock();
            (disk.written.clone(), disk.power_losses)
        };
        let disk = self.disk.clone();
        let finish = move || {
            let mut disk = disk.lock();
            if disk.power_losses != power_losses {
                return Err(io::Error::other("the power failed"));
            }
            if covered.batches > disk.durable.batches {
                disk.durable = covered;
            }
            Ok(())
        };
        let delay = self.sync_delay;
        if delay.is_zero() {
            return done(finish());
        }
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            done(finish());
        });
    }
}

impl Contents {
    /// Walks its own copy of the map, so that it holds no lock.
    fn pairs(&self, space: Space, start: &[u8], end: &[u8], order: Order) -> Pairs<'static> {
        let map = self.spaces[space as usize].clone();
        let (mut start, mut end) = (start.to_vec(), end.to_vec());
        Box::new(std::iter::from_fn(move || {
            if start >= end {
                return None;
            }
            let bounds = (Bound::Included(&start[..]), Bound::Excluded(&end[..]));
            let mut rest = map.range::<_, [u8]>(bounds);
            let (key, value) = match order {
                Order::Ascending => rest.next(),
                Order::Descending => rest.next_back(),
            }?;
            let pair = (Bytes::copy_from_slice(key), value.clone());
            match order {
                Order::Ascending => start = super::successor(&pair.0),
                Order::Descending => end = pair.0.to_vec(),
            }
            Some(Ok(pair))
        }))
    }
}

impl ReadView for Contents {
    fn get(&self, space: Space, key: &[u8]) -> io::Result<Option<Bytes>> {
        Ok(self.spaces[space as usize].get(key).cloned())
    }

    fn scan(&self, space: Space, start: &[u8], end: &[u8], order: Order) -> Pairs<'_> {
        self.pairs(space, start, end, order)
    }
}
