//! The keys of the replicated store. Numbers are big-endian, so that keys sort as they do.
//!
//! | Key | Value |
//! | --- | --- |
//! | `l` `c` | `ClusterRecord` |
//! | `l` `s` | `SiteRecord` |
//! | `l` `p` | `Pause` |
//! | `l` `v` role, name | `Revocation` |
//! | `l` `n` name | `NodeRecord` |
//! | `l` `l` name | `LicenseCount`, set at run time |
//! | `l` `j` id | `StoredJob` |
//! | `l` `a` id | `ArrayRecord` |
//! | `l` `r` uid, request id | `RequestRecord` |
//! | `l` `m` number | `Mail`, still owed |
//! | `l` `d` kind, name or id | `AccountingRecord` |
//! | `l` `u` kind, name or id | `UsageRecord` |
//! | `l` `b` id | `Reservation` |
//! | `l` `e` name | `NodeEvent` that lasts |
//! | `l` `t` digest | `Token` |
//! | `b` hash | a script, or an `Environment` |
//! | `c` version | `ConfigVersion` |
//! | `h` id | `StoredJob`, purged from the queue |
//! | `h` id, run | `StoredJob`, as a run left it before a requeue |
//! | `i` level, bucket, place, run | `Period`: an index of those two |
//! | `u` uid, level, bucket, place, run | Likewise |
//! | `a` place, run | Likewise, for arrays |
//! | `q` number | `StoredJob`, still owed to `JobCompLoc` |
//! | `e` end, number | `NodeEvent` |
//! | `s` id, run, share | `NodeSteps` |
//! | `t` time, number | `Transaction` |

use muster_proto::pb::accounting_record::Kind;
use muster_proto::{JobId, Timestamp};

use crate::accounts::Holder;

/// The prefix of everything that a replica keeps in memory.
pub const LIVE: &[u8] = b"l";
pub const CONFIGS: &[u8] = b"c";
pub const CLUSTER: &[u8] = b"lc";
pub const TRANSACTIONS: &[u8] = b"t";

pub(crate) const SITE: &[u8] = b"ls";
pub(crate) const PAUSE: &[u8] = b"lp";
pub(crate) const REVOCATIONS: &[u8] = b"lv";
pub(crate) const NODES: &[u8] = b"ln";
pub(crate) const LICENSES: &[u8] = b"ll";
pub(crate) const JOBS: &[u8] = b"lj";
pub(crate) const ARRAYS: &[u8] = b"la";
pub(crate) const REQUESTS: &[u8] = b"lr";
pub(crate) const MAILS: &[u8] = b"lm";
pub(crate) const DIRECTORY: &[u8] = b"ld";
pub(crate) const USAGE: &[u8] = b"lu";
pub(crate) const RESERVATIONS: &[u8] = b"lb";
pub(crate) const LASTING_OUTAGES: &[u8] = b"le";
pub(crate) const TOKENS: &[u8] = b"lt";
pub(crate) const OUTAGES: &[u8] = b"e";
pub(crate) const COMPLETIONS: &[u8] = b"q";
pub(crate) const BY_TIME: &[u8] = b"i";
pub(crate) const BY_USER: &[u8] = b"u";
pub(crate) const BY_ARRAY: &[u8] = b"a";
const HISTORY: &[u8] = b"h";
const STEPS: &[u8] = b"s";

pub(crate) fn accounting(record: &Kind) -> Vec<u8> {
    match record {
        Kind::Account(account) => named(b"lda", &account.name),
        Kind::User(user) => named(b"ldu", &user.name),
        Kind::Qos(qos) => named(b"ldq", &qos.name),
        Kind::Association(association) => numbered(b"lds", association.id),
    }
}

/// None for a holder that has no meter.
pub(crate) fn usage(holder: &Holder) -> Option<Vec<u8>> {
    match holder {
        Holder::Association(id) => Some(numbered(b"lus", *id)),
        Holder::Qos(name) => Some(named(b"luq", &**name)),
        Holder::QosUser(..) | Holder::QosAccount(..) => None,
    }
}

/// From what follows [`USAGE`].
pub(crate) fn holder(rest: &[u8]) -> Option<Holder> {
    match rest.split_first()? {
        (b's', id) => Some(Holder::Association(u64::from_be_bytes(id.try_into().ok()?))),
        (b'q', name) => Some(Holder::Qos(str::from_utf8(name).ok()?.into())),
        _ => None,
    }
}

pub fn blob(hash: &[u8]) -> Vec<u8> {
    [b"b", hash].concat()
}

pub fn config(version: u64) -> Vec<u8> {
    numbered(CONFIGS, version)
}

pub fn history(id: JobId) -> Vec<u8> {
    numbered(HISTORY, id.0)
}

pub(crate) fn requeued(id: JobId, run: u32) -> Vec<u8> {
    named(&history(id), run.to_be_bytes())
}

/// The prefix of a run's records, which follow in the order of its nodes.
pub fn steps(id: JobId, run: u32) -> Vec<u8> {
    named(&numbered(STEPS, id.0), run.to_be_bytes())
}

pub fn node_steps(id: JobId, run: u32, share: usize) -> Vec<u8> {
    numbered(&steps(id, run), share as u64)
}

pub(crate) fn completion(number: u64) -> Vec<u8> {
    numbered(COMPLETIONS, number)
}

pub(crate) fn outage(end: Timestamp, number: u64) -> Vec<u8> {
    numbered(&numbered(OUTAGES, end.max(0).unsigned_abs()), number)
}

/// Whether it is of history, which nothing in memory depends on.
pub(crate) fn may_expire(key: &[u8]) -> bool {
    [HISTORY, STEPS, BY_TIME, BY_USER, BY_ARRAY, OUTAGES, TRANSACTIONS].iter().any(|prefix| key.starts_with(prefix))
}

/// The least key above all that begin with `prefix`, which itself begins with a letter.
pub(crate) fn after(prefix: &[u8]) -> Vec<u8> {
    let mut key = prefix.to_vec();
    while key.pop_if(|byte| *byte == u8::MAX).is_some() {}
    key.last_mut().into_iter().for_each(|byte| *byte += 1);
    key
}

/// The number that a key ends in.
pub(crate) fn last_number(key: &[u8]) -> u64 {
    key.last_chunk().copied().map_or(0, u64::from_be_bytes)
}

pub fn transaction(time: Timestamp, number: u64) -> Vec<u8> {
    numbered(&numbered(TRANSACTIONS, time.max(0).unsigned_abs()), number)
}

pub fn request(uid: u32, request_id: &[u8]) -> Vec<u8> {
    [REQUESTS, &uid.to_be_bytes(), request_id].concat()
}

pub(crate) fn numbered(prefix: &[u8], number: u64) -> Vec<u8> {
    [prefix, &number.to_be_bytes()].concat()
}

pub(crate) fn named(prefix: &[u8], name: impl AsRef<[u8]>) -> Vec<u8> {
    [prefix, name.as_ref()].concat()
}
