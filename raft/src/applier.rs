//! Drives the application's state machine with committed entries and installed snapshots.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use parking_lot::Mutex;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::context::Context;
use crate::failure::Failure;
use crate::machine::{BoxError, StateMachine, StateView};
use crate::runtime::blocking;
use crate::snapshot::{Outgoing, SnapshotData};
use crate::state::{Applied, State};
use crate::status::Role;
use crate::store::synced;
use crate::types::{Entry, LogId, Snapshot, SnapshotMeta, StoredMembership, Types};

pub(crate) struct Applier {
    /// Never locked: the mutex only makes it `Sync`, as openraft demands.
    machine: Mutex<Box<dyn StateMachine>>,
    state: Arc<State>,
    context: Arc<Context>,
    _running: TaskTrackerToken,
}

impl Applier {
    pub(crate) fn new(
        machine: Box<dyn StateMachine>,
        state: Arc<State>,
        context: Arc<Context>,
    ) -> Result<Self, BoxError> {
        let mut applier = Self { machine: Mutex::new(machine), _running: context.running.token(), state, context };
        applier.load()?;
        Ok(applier)
    }

    fn load(&mut self) -> Result<(), BoxError> {
        let view = self.state.view();
        self.machine.get_mut().load(view.index(), &view)?;
        self.publish();
        Ok(())
    }

    fn publish(&self) {
        let (context, applied) = (&self.context, self.state.applied());
        context.witness.raise_own(0, applied.index());
        context.hearsay.lock().note_digest(applied.index(), applied.digest);
        context.status.send_modify(|status| {
            status.applied = applied.index();
            // The monitor may be a moment behind, and whoever sees this entry must not trust an older term.
            if let Some(term) = applied.last.map(|last| last.leader_id.term).filter(|&term| term > status.term) {
                (status.term, status.leader, status.leading) = (term, None, false);
                if status.role == Role::Leader {
                    status.role = Role::Follower;
                }
            }
        });
        if applied.removed.contains(&context.identity.member) {
            context.fail(Failure::Removed);
        }
    }

    fn snapshot(&self) -> Snapshot {
        Outgoing::snapshot(&self.state, self.context.settings.batch_bytes)
    }
}

/// Returns the outcomes of the entry's commands.
pub(crate) fn apply_entry(machine: &mut dyn StateMachine, state: &State, entry: Entry) -> io::Result<Vec<Bytes>> {
    let index = entry.log_id.index;
    let mut applied = Applied::clone(&state.applied());
    let mut outcomes = Vec::new();
    match entry.payload {
        EntryPayload::Blank => {}
        EntryPayload::Normal(batch) => {
            outcomes.extend(batch.commands.iter().map(|command| machine.apply(index, command)))
        }
        EntryPayload::Membership(next) => applied.change_members(StoredMembership::new(Some(entry.log_id), next)),
    }
    let writes = machine.take_writes();
    applied.last = Some(entry.log_id);
    applied.digest = applied.digest.after(index, &writes);
    state.advance(applied, writes)?;
    machine.applied(index);
    Ok(outcomes)
}

impl Drop for Applier {
    fn drop(&mut self) {
        // openraft would go on leading, with nothing to apply its entries.
        if std::thread::panicking() {
            self.context.fail(Failure::Internal("the state machine panicked".to_owned()));
        }
    }
}

impl RaftStateMachine<Types> for Applier {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let applied = self.state.applied();
        Ok((applied.last, applied.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let outcomes = blocking(|| apply_entry(&mut **self.machine.get_mut(), &self.state, entry))?;
            self.publish();
            if let Some(responder) = responder {
                responder.send(outcomes);
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// A new snapshot leads to a purge. During a long transfer that could take the entries which
    /// the follower needs next, and it would never catch up.
    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<SnapshotBuilder> {
        if !force && Arc::strong_count(&self.state.sending) > 1 {
            return None;
        }
        Some(self.get_snapshot_builder().await)
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        SnapshotBuilder {
            state: self.state.clone(),
            chunk_bytes: self.context.settings.batch_bytes,
            _running: self.context.running.token(),
        }
    }

    async fn install_snapshot(&mut self, _: &SnapshotMeta, data: SnapshotData) -> io::Result<()> {
        data.install(&self.state).await?;
        blocking(|| self.load()).map_err(io::Error::other)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.state.applied().last.map(|_| self.snapshot()))
    }
}

pub(crate) struct SnapshotBuilder {
    state: Arc<State>,
    chunk_bytes: usize,
    _running: TaskTrackerToken,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let snapshot = Outgoing::snapshot(&self.state, self.chunk_bytes);
        // The log may be purged up to here next.
        synced(&*self.state.store).await?;
        Ok(snapshot)
    }
}
