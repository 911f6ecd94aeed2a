//! A replica's disk. It can be slow, full or failing, and when the power fails it keeps only some of
//! the writes since the last sync, in order.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use muster_raft::{MemoryStore, Order, Pairs, ReadView, Space, Store, Synced, WriteBatch};
use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::StdRng;
use tokio::sync::mpsc;

use crate::sim::flaw::Flaw;
use crate::sim::ledger::SharedLedger;
use crate::sim::tap::{self, Vote};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ailment {
    /// Each sync takes this much longer.
    Slow(Duration),
    /// Writes fail.
    Full,
    /// Reads and syncs fail.
    Failing,
}

pub struct Disk {
    owner: String,
    pub ailment: Option<Ailment>,
    /// It has given the current process an error.
    pub has_failed: bool,
    sync_time: Duration,
    contents: MemoryStore,
    /// Every write that led to `contents`. The next two count from its start.
    journal: Vec<WriteBatch>,
    durable: usize,
    sync_asked: usize,
    /// Votes whose sync the replica may still be waiting for, with their place in the journal.
    votes: Vec<(usize, Vote)>,
    flaw: Option<Flaw>,
    ledger: SharedLedger,
}

impl Disk {
    pub fn new(owner: &str, sync_time: Duration, flaw: Option<Flaw>, ledger: SharedLedger) -> Self {
        let (contents, journal, votes) = Default::default();
        let (owner, ailment, has_failed) = (owner.to_owned(), None, false);
        Self {
            owner,
            ailment,
            has_failed,
            sync_time,
            contents,
            journal,
            durable: 0,
            sync_asked: 0,
            votes,
            flaw,
            ledger,
        }
    }

    /// To be called once the process is gone.
    pub fn lose_power(&mut self, random: &mut StdRng) {
        let written = self.journal.len();
        let kept = if random.random_bool(0.7) { self.durable } else { random.random_range(self.durable..=written) };
        // A vote that no sync was asked for has been sent without one.
        self.votes.retain(|&(place, _)| place < kept || place >= self.sync_asked);
        self.cast_votes(written);
        (self.durable, self.sync_asked) = (kept, kept);
        if kept < written {
            self.ledger.lock().note_count("power losses that dropped writes", &self.owner);
            self.journal.truncate(kept);
            self.contents = MemoryStore::default();
            self.contents.write(self.journal.concat()).expect("memory does not fail");
        }
    }

    /// Returns what it held. To be called once the process is gone.
    pub fn wipe(&mut self) -> MemoryStore {
        self.cast_votes(self.journal.len());
        self.ledger.lock().wiped(&self.owner);
        let ailment = self.ailment;
        let empty = Self { ailment, ..Self::new(&self.owner, self.sync_time, self.flaw, self.ledger.clone()) };
        std::mem::replace(self, empty).contents
    }

    fn cast_votes(&mut self, covered: usize) {
        for (_, vote) in self.votes.extract_if(.., |(place, _)| *place < covered) {
            self.ledger.lock().voted(&self.owner, vote.term, vote.member);
        }
    }

    fn fail_if(&mut self, ailment: Ailment) -> io::Result<()> {
        if self.ailment != Some(ailment) {
            return Ok(());
        }
        self.has_failed = true;
        self.ledger.lock().count(&format!("errors from {ailment:?} disks").to_lowercase());
        Err(if ailment == Ailment::Full { io::ErrorKind::StorageFull.into() } else { io::Error::other("I/O error") })
    }
}

/// One process's store.
pub struct OpenDisk {
    disk: Arc<Mutex<Disk>>,
    syncs: mpsc::UnboundedSender<Synced>,
}

impl OpenDisk {
    /// Makes what an earlier process left durable, as RocksDB's recovery does.
    pub fn new(disk: Arc<Mutex<Disk>>) -> Self {
        {
            let mut disk = disk.lock();
            let written = disk.journal.len();
            (disk.durable, disk.has_failed) = (written, false);
            disk.cast_votes(written);
        }
        let (syncs, waiting) = mpsc::unbounded_channel();
        tokio::spawn(sync_in_groups(disk.clone(), waiting));
        Self { disk, syncs }
    }
}

async fn sync_in_groups(disk: Arc<Mutex<Disk>>, mut waiting: mpsc::UnboundedReceiver<Synced>) {
    let mut group = Vec::new();
    while waiting.recv_many(&mut group, usize::MAX).await > 0 {
        let (covered, time) = {
            let disk = disk.lock();
            let delay = if let Some(Ailment::Slow(delay)) = disk.ailment { delay } else { Duration::ZERO };
            (disk.journal.len(), disk.sync_time + delay)
        };
        tokio::time::sleep(time).await;
        let outcome = disk.lock().fail_if(Ailment::Failing);
        if outcome.is_ok() {
            let mut disk = disk.lock();
            disk.durable = covered;
            disk.cast_votes(covered);
        }
        group.drain(..).for_each(|done| done(outcome.as_ref().copied().map_err(|error| error.kind().into())));
    }
}

impl ReadView for OpenDisk {
    fn get(&self, space: Space, key: &[u8]) -> io::Result<Option<Bytes>> {
        let mut disk = self.disk.lock();
        disk.fail_if(Ailment::Failing)?;
        disk.contents.get(space, key)
    }

    fn scan(&self, space: Space, start: &[u8], end: &[u8], order: Order) -> Pairs<'_> {
        let mut disk = self.disk.lock();
        let pairs: Vec<_> = match disk.fail_if(Ailment::Failing) {
            Ok(()) => disk.contents.scan(space, start, end, order).collect(),
            Err(error) => vec![Err(error)],
        };
        Box::new(pairs.into_iter())
    }
}

impl Store for OpenDisk {
    fn write(&self, batch: WriteBatch) -> io::Result<()> {
        let disk = &mut *self.disk.lock();
        disk.fail_if(Ailment::Full)?;
        disk.votes.extend(batch.iter().filter_map(tap::vote).map(|vote| (disk.journal.len(), vote)));
        tap::tell(&disk.owner, &batch, &mut disk.ledger.lock());
        disk.journal.push(batch.clone());
        disk.contents.write(batch)
    }

    fn view(&self) -> Box<dyn ReadView> {
        self.disk.lock().contents.view()
    }

    fn sync(&self, mut done: Synced) {
        let mut disk = self.disk.lock();
        let written = disk.journal.len();
        disk.sync_asked = written;
        if disk.flaw == Some(Flaw::ReplyBeforeSync) {
            disk.cast_votes(written);
            drop(disk);
            std::mem::replace(&mut done, Box::new(drop))(Ok(()));
        }
        self.syncs.send(done).ok();
    }
}
