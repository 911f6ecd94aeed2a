//! What can go wrong, sorted by what the caller may conclude from it.

use std::io;

use crate::failure::Failure;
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
    #[error("a restore into this store was cut short: run it again")]
    UnfinishedRestore,
    /// The store is damaged, or remembers why it must not be used again.
    #[error(transparent)]
    Failed(#[from] Failure),
    #[error("cannot use the store: {0}; if the disk is full, make room and start this replica again")]
    Store(io::Error),
}

impl From<io::Error> for StartError {
    fn from(error: io::Error) -> Self {
        match Failure::from(&error) {
            Failure::Disk(_) => Self::Store(error),
            failure => Self::Failed(failure),
        }
    }
}

/// Why a backup is unusable, or a restore or a recovery was not made.
#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error("this is not a backup of a Muster cluster")]
    NotABackup,
    #[error(
        "the format version is {found}, and this program reads up to version {FORMAT_VERSION}: run a newer release"
    )]
    NewerFormat { found: u32 },
    #[error("the backup is damaged: {0}")]
    DamagedBackup(String),
    #[error("cannot read the backup: {0}")]
    Read(io::Error),
    #[error("the source holds no state: its replica had never been part of a working cluster")]
    NoState,
    #[error("the store to be filled belongs to a cluster: move it aside first")]
    NotEmpty,
    /// From the caller's state machine or edit.
    #[error("cannot use the restored state: {0}")]
    Application(BoxError),
    #[error("cannot use a store: {0}")]
    Store(#[from] io::Error),
}

impl From<StartError> for RestoreError {
    fn from(error: StartError) -> Self {
        match error {
            StartError::NewerFormat { found } => Self::NewerFormat { found },
            StartError::Store(error) => Self::Store(error),
            other => Self::Store(io::Error::other(other)),
        }
    }
}
