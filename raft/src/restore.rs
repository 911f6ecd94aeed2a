//! Makes a new cluster of one member from a backup, or from the store of a survivor.
//!
//! The new cluster has ids of its own, so no replica of the old one can call it or be called by it.
//! The log index and the digest carry on from the source.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;

use crate::applier::apply_entry;
use crate::backup::{BackupInfo, CHUNK_BYTES, Reader};
use crate::error::RestoreError;
use crate::identity::{Identity, RESTORING_KEY};
use crate::log;
use crate::machine::{BoxError, StateMachine, StateView};
use crate::settings::Member;
use crate::snapshot::{Incoming, Parts, copy};
use crate::state::{Applied, State, View};
use crate::store::{Space, Store, Write, synced};
use crate::types::{Membership, StoredMembership, log_id};
use crate::wire::Seat;

/// Keys to set, or with `None` to delete.
pub type Edits = Vec<(Vec<u8>, Option<Bytes>)>;

/// Fills the empty `store` from a backup, as that of a new cluster whose only member is `founder`.
/// Start that replica on it, and [add](crate::Replica::add_member) the others with empty stores.
/// Returns which state was restored.
///
/// `edit` sees the whole restored state, and returns what to change in it before any replica does.
/// After an error the store is empty; after a crash it cannot be started, but can be restored into
/// again. This blocks its thread on files.
///
/// The old cluster's replicas are shut out, but are not stopped: if a majority of them is still
/// running, it goes on as a cluster of its own, and the application must fence it off.
pub async fn restore(
    backup: impl Read,
    store: Arc<dyn Store>,
    founder: &Member,
    edit: impl FnOnce(&dyn StateView) -> Result<Edits, BoxError>,
) -> Result<BackupInfo, RestoreError> {
    let (mut reader, applied) = Reader::open(backup)?;
    let fill = async |state: Arc<State>| {
        let mut incoming = Incoming::begin(state, applied).await?;
        while let Some(chunk) = reader.chunk()? {
            incoming.add(chunk).await?;
        }
        Ok(incoming.install().await?)
    };
    refound(store, founder, fill, edit).await
}

/// Like [`restore`], but from the store of a stopped replica, after the loss of a majority for good.
/// `survivor` is only read. `machine` applies the rest of its log before `edit` is called.
///
/// So entries that were never committed may take effect, and those that only the lost replicas held
/// are gone. Of several survivors, take the one whose [`last_entry`] is the greatest.
pub async fn recover(
    survivor: &dyn Store,
    mut machine: impl StateMachine,
    store: Arc<dyn Store>,
    founder: &Member,
    edit: impl FnOnce(&dyn StateView) -> Result<Edits, BoxError>,
) -> Result<BackupInfo, RestoreError> {
    last_entry(survivor)?;
    let fill = async |state: Arc<State>| {
        copy(Parts::new(View::of(survivor)?, CHUNK_BYTES), state.clone()).await?.install().await?;
        let view = state.view();
        machine.load(view.index(), &view).map_err(RestoreError::Application)?;
        let mut next = view.applied().last.map_or(0, |last| last.index + 1);
        while let Some(entry) = log::entry(survivor, next)? {
            apply_entry(&mut machine, &state, entry)?;
            next += 1;
        }
        Ok(())
    };
    refound(store, founder, fill, edit).await
}

/// Changes the state of a stopped replica behind its log's back, to load more than the log could carry in any
/// reasonable time. No other replica may ever replay that log from before, so it must be the only member and have been
/// [restored](restore) or have purged its log. A crash keeps the first of the batches.
pub async fn amend(store: Arc<dyn Store>, batches: impl IntoIterator<Item = Edits>) -> io::Result<()> {
    let applied = View::of(&*store)?.applied().clone();
    if applied.membership.nodes().count() != 1 || !log::is_purged(&*store)? {
        return Err(io::Error::other("only the one replica of a restored cluster can be amended"));
    }
    let state = State::open(store.clone())?;
    batches.into_iter().try_for_each(|edits| state.advance(applied.clone(), edits))?;
    synced(&*store).await
}

/// The term and the index of the last entry that a stopped replica's store holds.
pub fn last_entry(store: &dyn Store) -> Result<(u64, u64), RestoreError> {
    Identity::stored(store)?;
    let last = log::last(store)?.max(View::of(store)?.applied().last).ok_or(RestoreError::NoState)?;
    Ok((last.leader_id.term, last.index))
}

async fn refound(
    store: Arc<dyn Store>,
    founder: &Member,
    fill: impl AsyncFnOnce(Arc<State>) -> Result<(), RestoreError>,
    edit: impl FnOnce(&dyn StateView) -> Result<Edits, BoxError>,
) -> Result<BackupInfo, RestoreError> {
    if Identity::stored(&*store)?.is_some_and(|identity| identity.cluster().is_some()) {
        return Err(RestoreError::NotEmpty);
    }
    let mut begin = erasure();
    begin.push(Write::Put(Space::Meta, RESTORING_KEY.to_vec(), Bytes::new()));
    store.write(begin)?;
    let work = async {
        let state = Arc::new(State::open(store.clone())?);
        fill(state.clone()).await?;
        let source = state.applied();
        if source.index() == 0 {
            return Err(RestoreError::NoState);
        }
        let edits = edit(&state.view()).map_err(RestoreError::Application)?;
        seal(&state, founder, edits)?;
        Ok(BackupInfo::of(&source))
    };
    let result = work.await;
    let erased = if result.is_err() { store.write(erasure()) } else { Ok(()) };
    let durable = erased.and(synced(&*store).await);
    result.and_then(|info| Ok(durable.map(|()| info)?))
}

/// Every key begins with a letter, or with the high byte of an index or a generation.
fn erasure() -> Vec<Write> {
    [Space::Log, Space::Meta, Space::State].map(|space| Write::DeleteRange(space, Vec::new(), vec![u8::MAX])).into()
}

/// Applies the edits as one more entry, which also makes `founder` the only member.
fn seal(state: &State, founder: &Member, edits: Edits) -> io::Result<()> {
    let identity = Identity::draw(&founder.name);
    let source = state.applied();
    let last = log_id(source.last.map_or(0, |last| last.leader_id.term) + 1, source.index() + 1);
    let seats = [(identity.member, Seat::new(founder, &Default::default()))];
    let membership = Membership::new(vec![[identity.member].into()], std::collections::BTreeMap::from(seats));
    let applied = Applied {
        last: Some(last),
        membership: StoredMembership::new(Some(last), membership.expect("the voter has a seat")),
        digest: source.digest.after(last.index, &edits),
        ..Applied::default()
    };
    state.advance(applied, edits)?;

    let mut batch = identity.writes(Some(identity.member));
    batch.extend(log::begin_after(last, identity.member));
    batch.push(Write::Delete(Space::Meta, RESTORING_KEY.to_vec()));
    state.store.write(batch)
}
