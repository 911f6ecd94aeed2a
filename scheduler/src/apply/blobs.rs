//! Scripts and environments. They live only in the store, once each, for as long as a job in the
//! queue has their hash.

use std::collections::BTreeMap;

use bytes::Bytes;
use muster_proto::pb;

use crate::keys;
use crate::machine::Writes;

type Hash = [u8; blake3::OUT_LEN];

#[derive(Debug, Default)]
pub(crate) struct Blobs {
    holders: BTreeMap<Hash, u64>,
}

fn hashes(spec: &pb::JobSpec) -> impl Iterator<Item = Hash> {
    [&spec.script_hash, &spec.environment_hash].into_iter().filter_map(|hash| hash[..].try_into().ok())
}

impl Blobs {
    /// Stores the content unless it is there, and returns its hash for a job to hold.
    pub(super) fn store(&self, content: Bytes, writes: &mut Writes) -> Bytes {
        let hash: Hash = blake3::hash(&content).into();
        if !self.holders.contains_key(&hash) {
            writes.insert(keys::blob(&hash), Some(content));
        }
        Bytes::copy_from_slice(&hash)
    }

    pub(crate) fn hold(&mut self, spec: &pb::JobSpec) {
        hashes(spec).for_each(|hash| *self.holders.entry(hash).or_default() += 1);
    }

    pub(super) fn release(&mut self, spec: &pb::JobSpec, writes: &mut Writes) {
        for hash in hashes(spec) {
            match self.holders.get_mut(&hash) {
                Some(count) if *count > 1 => *count -= 1,
                _ => {
                    self.holders.remove(&hash);
                    writes.insert(keys::blob(&hash), None);
                }
            }
        }
    }
}
