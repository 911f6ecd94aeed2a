//! The outcomes of recent requests, which make a retry safe.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use muster_proto::{limits, pb};
use prost::Message;

use crate::keys;
use crate::machine::{Writes, put};

/// Several times as long as a command goes on retrying.
const LIFETIME: i64 = 5 * limits::RETRY_SECONDS as i64;

/// The most that one command ages the outcomes, so that neither an outage nor a leap of the clocks
/// can expire one that is still being asked for.
pub(super) const LONGEST_STEP: i64 = 5;

/// A uid, then a request id.
pub(crate) type Key = [u8; 4 + limits::REQUEST_ID_BYTES];

pub(super) fn key(uid: u32, request_id: &[u8]) -> Option<Key> {
    [&uid.to_be_bytes(), request_id].concat().try_into().ok()
}

#[derive(Debug, Default)]
pub(crate) struct Requests {
    /// Encoded, since most are a job id and nothing else.
    outcomes: BTreeMap<Key, Bytes>,
    expiries: BTreeSet<(i64, Key)>,
}

impl Requests {
    pub(super) fn outcome(&self, key: &Key) -> Option<pb::Outcome> {
        pb::Outcome::decode(self.outcomes.get(key)?.clone()).ok()
    }

    pub(super) fn remember(&mut self, key: Key, outcome: &pb::Outcome, clock: i64, writes: &mut Writes) {
        let record = pb::RequestRecord { expires: clock + LIFETIME, outcome: outcome.encode_to_vec().into() };
        put(writes, keys::named(keys::REQUESTS, key), &record);
        self.restore(key, record);
    }

    pub(crate) fn restore(&mut self, key: Key, record: pb::RequestRecord) {
        self.expiries.insert((record.expires, key));
        self.outcomes.insert(key, record.outcome);
    }

    pub(super) fn expire(&mut self, clock: i64, writes: &mut Writes) {
        while let Some(&(_, key)) = self.expiries.first().filter(|(expires, _)| *expires <= clock) {
            self.expiries.pop_first();
            self.outcomes.remove(&key);
            writes.insert(keys::named(keys::REQUESTS, key), None);
        }
    }
}
