//! The outcomes of recent requests, which make a retry safe.

use std::collections::{BTreeMap, BTreeSet};

use muster_proto::{limits, pb};
use prost::Message;

use crate::keys;
use crate::machine::{Writes, put};
use crate::state::State;

/// How long one copy of a request may take from its agent to the log.
const TRANSIT: i64 = 2 * limits::RETRY_SECONDS as i64;
/// Longer than a command retries, its agent then retries, and the last copy is in transit.
const LIFETIME: i64 = TRANSIT + 3 * limits::RETRY_SECONDS as i64;

/// For an id that its caller chose, while fewer than so many outcomes are kept.
const LONG_LIFETIME: i64 = 86_400;
const CROWD: usize = 1_000_000;

/// An outcome of up to this size is always kept whole, and an abridged one is hardly larger.
const SHORT_BYTES: usize = 256;
/// A longer one is kept whole if it fits in both of these.
const LONGEST_BYTES: usize = 1 << 20;
const ALL_LONG_BYTES: usize = 32 << 20;
const ABRIDGED_DETAIL_BYTES: usize = 128;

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
    outcomes: BTreeMap<Key, Box<[u8]>>,
    expiries: BTreeSet<(i64, Key)>,
    long_bytes: usize,
}

fn long_bytes(outcome: &[u8]) -> usize {
    if outcome.len() > SHORT_BYTES { outcome.len() } else { 0 }
}

/// Keeps the verdict, and never lets a change that was refused in part pass for a success.
fn abridged(outcome: &pb::Outcome) -> pb::Outcome {
    let clipped = |detail: &String| detail[..detail.floor_char_boundary(ABRIDGED_DETAIL_BYTES)].to_owned();
    let whole = outcome
        .refusal
        .as_ref()
        .map(|refusal| pb::Refusal { details: refusal.details.iter().take(1).map(clipped).collect(), ..*refusal });
    let partial = (!outcome.job_refusals.is_empty()).then(|| {
        let count = outcome.job_refusals.len();
        pb::Cause::Unspecified.because(format!("{count} of the jobs named were not changed, and any others were"))
    });
    let notes = vec!["the request was repeated, and its whole answer was too long to keep".into()];
    pb::Outcome {
        refusal: whole.or(partial),
        notes,
        job_refusals: Vec::new(),
        reservation: outcome.reservation.clone(),
        ..*outcome
    }
}

impl State {
    /// Seconds that request ids age by.
    pub fn request_clock(&self) -> i64 {
        self.cluster.request_clock
    }

    /// Whether a copy that was sent then might outlast the memory of another copy's outcome.
    pub fn is_overdue(&self, sent_at: Option<i64>) -> bool {
        sent_at.is_some_and(|sent_at| sent_at < self.request_clock() - TRANSIT)
    }
}

impl Requests {
    pub(super) fn outcome(&self, key: &Key) -> Option<pb::Outcome> {
        pb::Outcome::decode(&self.outcomes.get(key)?[..]).ok()
    }

    pub(super) fn remember(&mut self, key: Key, outcome: &pb::Outcome, clock: i64, writes: &mut Writes) {
        let room = ALL_LONG_BYTES.saturating_sub(self.long_bytes).clamp(SHORT_BYTES, LONGEST_BYTES);
        let kept = if outcome.encoded_len() <= room { outcome } else { &abridged(outcome) };
        let lifetime =
            if outcome.fingerprint.is_some() && self.outcomes.len() < CROWD { LONG_LIFETIME } else { LIFETIME };
        let record = pb::RequestRecord { expires: clock + lifetime, outcome: kept.encode_to_vec().into() };
        put(writes, keys::named(keys::REQUESTS, key), &record);
        self.restore(key, record);
    }

    pub(crate) fn restore(&mut self, key: Key, record: pb::RequestRecord) {
        self.expiries.insert((record.expires, key));
        self.long_bytes += long_bytes(&record.outcome);
        self.outcomes.insert(key, record.outcome[..].into());
    }

    pub(super) fn expire(&mut self, clock: i64, writes: &mut Writes) {
        while let Some(&(_, key)) = self.expiries.first().filter(|(expires, _)| *expires <= clock) {
            self.expiries.pop_first();
            self.long_bytes -= self.outcomes.remove(&key).map_or(0, |outcome| long_bytes(&outcome));
            writes.insert(keys::named(keys::REQUESTS, key), None);
        }
    }
}
