//! Why a change of members or of leader was not made.

/// Nothing has changed, except after [`Interrupted`](Self::Interrupted) and
/// [`Stalled`](Self::Stalled).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChangeError {
    /// Repeat the call on `leader`, or on whoever leads next.
    #[error("this replica is not the leader")]
    NotLeader { leader: Option<String> },
    /// If the change reached a majority, the next leader completes it. Repeat the call there.
    #[error("leadership was lost, so the change may or may not be under way")]
    Interrupted,
    #[error("{name} stopped answering before the change was complete; start it again to go on, or remove it")]
    Stalled { name: String },
    #[error("{name} is still joining; wait for that, or remove it")]
    StillJoining { name: String },
    #[error("another change of the replicas came first; try again")]
    Overtaken,
    #[error("no replica is called {0}")]
    NoSuchMember(String),
    #[error("a replica is already called {0}; if it has lost its store, replace it instead")]
    DuplicateName(String),
    #[error("replica {owner} already has the address {address}")]
    DuplicateAddress { address: String, owner: String },
    #[error("{0} is the last voting replica")]
    LastVoter(String),
    #[error(
        "that would leave {voters} voting replicas without a live majority; down or lagging: {}", .absent.join(", ")
    )]
    NoMajority { voters: usize, absent: Vec<String> },
    #[error("cannot reach {name} at {address}: {cause}")]
    Unreachable { name: String, address: String, cause: String },
    #[error("the replica at {address} is called {found}, not {name}")]
    WrongName { name: String, address: String, found: String },
    #[error(
        "{0} holds the store of another cluster, or of this one before a restore; move its state directory aside \
         and start it again"
    )]
    ForeignCluster(String),
    #[error("{0} holds the store of a removed replica; move its state directory aside and start it again")]
    WasRemoved(String),
    #[error("{name} supports feature level {level}, and the cluster needs {floor}; upgrade it first")]
    TooOld { name: String, level: u32, floor: u32 },
    #[error("{0} cannot lead now: it is down, lagging or not yet a voter")]
    UnfitSuccessor(String),
    #[error("no other replica took over as leader")]
    NoSuccessor,
}
