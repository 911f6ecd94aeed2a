//! A map of keys to values whose total size is bounded.

use std::collections::BTreeMap;

pub const MAX_KEY: usize = 256;
pub const MAX_VALUE: usize = 1024;
/// Roughly what an entry costs beyond its bytes, so that tiny entries are bounded too.
const ENTRY_OVERHEAD: usize = 64;

pub struct Table {
    entries: BTreeMap<Vec<u8>, Vec<u8>>,
    size: usize,
    limit: usize,
}

/// Entries on their way through a fence. Protobuf reads several of these end to end as one.
#[derive(prost::Message)]
pub struct Entries {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<Entry>,
}

#[derive(prost::Message)]
pub struct Entry {
    #[prost(bytes = "vec", tag = "1")]
    pub key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub value: Vec<u8>,
}

impl Table {
    pub fn new(limit: usize) -> Table {
        Table { entries: BTreeMap::new(), size: 0, limit }
    }

    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.entries.get(key).map(Vec::as_slice)
    }

    /// Adds or replaces an entry. A refusal changes nothing.
    pub fn put(&mut self, key: &[u8], value: &[u8]) -> Result<(), String> {
        let size = self.size + cost(key, value) - self.get(key).map_or(0, |old| cost(key, old));
        if size > self.limit {
            return Err(format!("over {} MiB of keys and values", self.limit >> 20));
        }
        self.size = size;
        self.entries.insert(key.to_vec(), value.to_vec());
        Ok(())
    }

    pub fn remove(&mut self, key: &[u8]) -> Option<Vec<u8>> {
        self.entries.remove(key).inspect(|value| self.size -= cost(key, value))
    }

    pub fn drain(&mut self) -> Entries {
        self.size = 0;
        let entries = std::mem::take(&mut self.entries).into_iter().map(|(key, value)| Entry { key, value });
        Entries { entries: entries.collect() }
    }
}

fn cost(key: &[u8], value: &[u8]) -> usize {
    ENTRY_OVERHEAD + key.len() + value.len()
}
