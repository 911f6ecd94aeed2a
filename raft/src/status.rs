//! A replica's place in the cluster, as the application sees it.

use std::collections::BTreeMap;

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
    pub term: u64,
    /// The leader's name, while this replica is in touch with it.
    pub leader: Option<String>,
    pub members: Vec<Member>,
    pub applied: u64,
    /// This replica leads, is in touch with a quorum and has applied an entry of its own term, so
    /// its state holds all that earlier leaders committed.
    pub leading: bool,
    /// This replica has lately heard from a leader or, as leader, from a quorum.
    pub in_touch: bool,
    /// On the leader, the last log index known to be on each member's disk, by name.
    pub replicated: BTreeMap<String, u64>,
}
