//! openraft's generic types, made concrete.

use std::fmt;

use bytes::Bytes;
use openraft::type_config::alias;

use crate::applier::Applier;
use crate::runtime::Runtime;
use crate::snapshot::SnapshotData;
use crate::wire::{Commands, Seat};

/// Random and never reused, unlike a name: a replica that lost its disk has forgotten its votes, and may only
/// come back as someone else.
pub(crate) type MemberId = u64;

openraft::declare_raft_types!(
    pub(crate) Types:
        D = Commands,
        R = Vec<Bytes>,
        NodeId = MemberId,
        Node = Seat,
        // Standard Raft: a term has at most one leader, so the application can fence with it.
        LeaderId = openraft::impls::leader_id_std::LeaderId<u64, MemberId>,
        AsyncRuntime = Runtime,
);

pub(crate) type Raft = openraft::Raft<Types, Applier>;
pub(crate) type Metrics = openraft::RaftMetrics<Types>;
pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type Membership = openraft::Membership<MemberId, Seat>;
pub(crate) type StoredMembership = alias::StoredMembershipOf<Types>;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub(crate) type Snapshot = alias::SnapshotOf<Types, SnapshotData>;

pub(crate) fn log_id(term: u64, index: u64) -> LogId {
    LogId::new(term.into(), index)
}

impl fmt::Display for Commands {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} commands", self.commands.len())
    }
}
