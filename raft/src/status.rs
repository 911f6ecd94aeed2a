//! A replica's place in the cluster, as the application sees it.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use crate::settings::Member;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    Leader,
    Candidate,
    #[default]
    Follower,
    /// Receives the log but has no vote.
    Learner,
    Stopped,
}

/// Changes with every applied entry, so watch it with `wait_for` rather than `changed`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub role: Role,
    /// Never below that of the entry at `applied`.
    pub term: u64,
    /// The leader's name, while this replica is in touch with it.
    pub leader: Option<String>,
    /// By name, learners included; empty until this replica has joined a cluster. See
    /// [`Replica::members`](crate::Replica::members) for more on each.
    pub members: Vec<Member>,
    pub applied: u64,
    /// This replica leads, is in touch with a quorum and has applied an entry of its own term, so
    /// its state holds all that earlier leaders committed.
    pub leading: bool,
    /// This replica has lately heard from a leader or, as leader, from a quorum.
    pub in_touch: bool,
    /// On the leader, the last log index known to be on each member's disk, by name.
    pub replicated: BTreeMap<String, u64>,
    /// Why this replica is out of touch, if it is known that an election will not help.
    pub waiting: Option<Waiting>,
    /// On the leader, the least [feature level](crate::Settings::feature_level) of all members,
    /// learners included, once each has stated its own in this term.
    pub feature_level: Option<u32>,
    /// The members whose digest differs from this replica's, by name. The leader compares with all,
    /// and a follower with the leader: if the leader differs from all, it is the odd one.
    pub diverged: Vec<Divergence>,
}

/// What must happen before a replica can take part. The messages are for its operator.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Waiting {
    #[error(
        "the store is empty, and a new cluster needs all of its replicas running with the same list of replicas; \
         waiting for {}", .missing.join(", ")
    )]
    Founders { missing: Vec<String> },
    #[error("the store is empty, and this replica is not a member; waiting to be added")]
    Admission,
    #[error("the store is empty, but the cluster knows this replica with one; waiting to be replaced")]
    Replacement,
    #[error(
        "{by} belongs to another cluster; if that was restored or recovered from this one, move this replica's \
         state directory aside, start it again and add it"
    )]
    ShutOut { by: String },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Divergence {
    pub with: String,
    /// Where the digests were first seen to differ. The cause is at this index or before.
    pub index: u64,
}

/// A member, as one replica sees it. The leader sees the most.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberStatus {
    pub member: Member,
    /// Its [`member_data`](crate::Settings::member_data).
    pub data: Bytes,
    /// `Leader`, `Follower` or `Learner`.
    pub role: Role,
    /// On the leader, the last log index known to be on its disk.
    pub matched: Option<u64>,
    /// How long ago it was last heard from, if ever.
    pub last_contact: Option<Duration>,
    pub feature_level: Option<u32>,
}
