//! Why a replica stops by itself, and the note in its store that keeps it stopped.

use std::io;

use crate::codec::{get_meta, put_meta};
use crate::store::{ReadView, Store, synced};
use crate::wire::{Retirement, retirement::Cause};

const RETIRED_KEY: &[u8] = b"retired";

/// Why a replica stopped, or will not start. The first three are final: the store remembers them,
/// and only [`recover`](crate::recover) will read it again.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("this replica was removed from the cluster; to add it again, first move its state directory aside")]
    Removed,
    #[error(
        "the store lacks log entries or votes that this replica has acknowledged, so it was cut short or put back \
         from an old copy, and cannot safely vote again; the replica must be replaced"
    )]
    RolledBack,
    #[error("the store is damaged ({0}); the replica must be replaced")]
    Damaged(String),
    /// Nothing acknowledged is lost, so the store may be used again.
    #[error("the disk is full or failing ({0}); make room and start this replica again, or else replace it")]
    Disk(String),
    #[error("{0}")]
    Internal(String),
}

/// What an error from the store means for the replica.
impl From<&io::Error> for Failure {
    fn from(error: &io::Error) -> Self {
        match error.get_ref().and_then(|inner| inner.downcast_ref::<Self>()) {
            Some(failure) => failure.clone(),
            None if error.kind() == io::ErrorKind::InvalidData => Self::Damaged(error.to_string()),
            None => Self::Disk(error.to_string()),
        }
    }
}

impl Failure {
    /// Notes a final failure in the store. Otherwise a restart could vote before it is found again.
    pub(crate) async fn remember(&self, store: &dyn Store) -> io::Result<()> {
        let (cause, detail) = match self {
            Self::Removed => (Cause::Removed, ""),
            Self::RolledBack => (Cause::RolledBack, ""),
            Self::Damaged(detail) => (Cause::Damaged, detail.as_str()),
            Self::Disk(_) | Self::Internal(_) => return Ok(()),
        };
        store.write(vec![put_meta(RETIRED_KEY, &Retirement { cause: cause.into(), detail: detail.to_owned() })])?;
        synced(store).await
    }

    pub(crate) fn remembered(store: &dyn ReadView) -> io::Result<Option<Self>> {
        Ok(get_meta(store, RETIRED_KEY)?.map(|note: Retirement| match note.cause() {
            Cause::Removed => Self::Removed,
            Cause::RolledBack => Self::RolledBack,
            Cause::Damaged => Self::Damaged(note.detail),
        }))
    }
}
