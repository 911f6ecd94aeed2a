//! What can go wrong, sorted by what the caller may conclude from it.

use std::io;

use crate::machine::BoxError;
use crate::settings::MAX_COMMAND_BYTES;
use crate::store::FORMAT_VERSION;

/// Why a request failed. A proposal is certainly not committed, except after
/// [`Error::OutcomeUnknown`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// `leader` names the replica to try instead, if one is known.
    #[error("this replica is not the leader")]
    NotLeader { leader: Option<String> },
    /// The command reached the log, and another leader may yet commit it.
    #[error("leadership was lost, so the change may or may not have been made")]
    OutcomeUnknown,
    #[error("no leader with a quorum can be reached")]
    NoQuorum,
    #[error("too many changes are waiting to be committed")]
    Overloaded,
    #[error("a change of {bytes} bytes is over the limit of {MAX_COMMAND_BYTES}")]
    TooLarge { bytes: usize },
    #[error("no other replica took over as leader")]
    NoSuccessor,
    #[error("this replica has stopped")]
    Stopped,
}

/// Why a replica could not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(
        "the store has format version {found}, and this program reads up to version \
         {FORMAT_VERSION}: run a newer release"
    )]
    NewerFormat { found: u32 },
    #[error("the store belongs to replica {owner}, not to {name}")]
    ForeignStore { owner: String, name: String },
    #[error("{0} is not one of the replicas")]
    NotAMember(String),
    #[error("replica {0} is listed twice")]
    DuplicateMember(String),
    #[error("invalid Raft settings: {0}")]
    Settings(String),
    #[error("cannot load the stored state: {0}")]
    Load(BoxError),
    #[error("cannot use the store: {0}")]
    Store(#[from] io::Error),
}
