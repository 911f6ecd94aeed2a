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
//! | `b` hash | a script, or an `Environment` |
//! | `c` version | `ConfigVersion` |
//! | `h` id | `StoredJob`, purged from the queue |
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
    numbered(b"h", id.0)
}

/// The prefix of a run's records, which follow in the order of its nodes.
pub fn steps(id: JobId, run: u32) -> Vec<u8> {
    named(&numbered(b"s", id.0), run.to_be_bytes())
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
