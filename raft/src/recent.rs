//! The large entries among the last few of the log.
//!
//! A new entry is read for each follower and again to be applied. From the store that means copies
//! and a checksum each time; from here it shares the proposal's own bytes.

use std::collections::BTreeMap;

use openraft::EntryPayload;
use parking_lot::Mutex;

use crate::types::Entry;

const LARGE_BYTES: usize = 64 << 10;
/// Covers those in flight and those being applied.
const LAST_ENTRIES: u64 = 4;

#[derive(Default)]
pub(crate) struct Recent(Mutex<BTreeMap<u64, Entry>>);

pub(crate) fn is_large(entry: &Entry) -> bool {
    let EntryPayload::Normal(batch) = &entry.payload else { return false };
    batch.commands.iter().map(|command| command.len()).sum::<usize>() >= LARGE_BYTES
}

impl Recent {
    /// To be told of every entry that is appended.
    pub(crate) fn note(&self, entry: Entry) {
        let (mut kept, index) = (self.0.lock(), entry.log_id.index);
        kept.retain(|&older, _| older < index && index - older < LAST_ENTRIES);
        if is_large(&entry) {
            kept.insert(index, entry);
        }
    }

    pub(crate) fn get(&self, index: u64) -> Option<Entry> {
        self.0.lock().get(&index).cloned()
    }

    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }
}
