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
//! | `b` hash | a script, or an `Environment` |
//! | `c` version | `ConfigVersion` |
//! | `h` id | `StoredJob`, purged from the queue |
//! | `s` id, run, share | `NodeSteps` |

use muster_proto::JobId;

/// The prefix of everything that a replica keeps in memory.
pub const LIVE: &[u8] = b"l";
pub const CONFIGS: &[u8] = b"c";
pub const CLUSTER: &[u8] = b"lc";

pub(crate) const SITE: &[u8] = b"ls";
pub(crate) const PAUSE: &[u8] = b"lp";
pub(crate) const REVOCATIONS: &[u8] = b"lv";
pub(crate) const NODES: &[u8] = b"ln";
pub(crate) const LICENSES: &[u8] = b"ll";
pub(crate) const JOBS: &[u8] = b"lj";
pub(crate) const ARRAYS: &[u8] = b"la";
pub(crate) const REQUESTS: &[u8] = b"lr";
pub(crate) const MAILS: &[u8] = b"lm";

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

pub fn request(uid: u32, request_id: &[u8]) -> Vec<u8> {
    [REQUESTS, &uid.to_be_bytes(), request_id].concat()
}

pub(crate) fn numbered(prefix: &[u8], number: u64) -> Vec<u8> {
    [prefix, &number.to_be_bytes()].concat()
}

pub(crate) fn named(prefix: &[u8], name: impl AsRef<[u8]>) -> Vec<u8> {
    [prefix, name.as_ref()].concat()
}
