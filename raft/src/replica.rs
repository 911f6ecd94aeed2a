//! Starts and stops a replica, and is the application's handle on it.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, Stream, StreamExt};
use tokio::sync::watch;
use tokio_util::sync::DropGuard;

use crate::applier::Applier;
use crate::backup::Backup;
use crate::barrier::Barriers;
use crate::client::{Dial, Peers};
use crate::context::Context;
use crate::error::{Error, StartError};
use crate::failure::Failure;
use crate::greeter::Greeter;
use crate::identity::Identity;
use crate::log::Log;
use crate::machine::{Digest, StateMachine, StateView};
use crate::membership::{ChangeError, Joined, Steward};
use crate::proposer::{Committed, Proposer};
use crate::settings::{Member, Settings};
use crate::state::State;
use crate::status::{MemberStatus, Role, Status};
use crate::store::{Guarded, Store};
use crate::transport::{BoxIo, Connector};
use crate::types::Raft;
use crate::{monitor, purge, server};

/// A cheap clone that works from any tokio runtime. Dropping the last one stops the replica.
#[derive(Clone)]
pub struct Replica(Arc<Parts>);

struct Parts {
    steward: Arc<Steward>,
    context: Arc<Context>,
    state: Arc<State>,
    proposer: Proposer,
    barriers: Barriers,
    _stop_on_drop: DropGuard,
}

impl Replica {
    /// Starts the replica called `name` on the current runtime, and returns once `machine` has
    /// loaded the stored state, without waiting for a leader. That runtime should be
    /// multi-threaded, so that a slow `apply` delays no heartbeat, and have no other work.
    ///
    /// `members` founds a new cluster once *all* of them are running with empty stores and the same
    /// names in their lists. If any of them belongs to a cluster, or the list is empty, a replica with
    /// an empty store waits to be added instead; [`Status::waiting`] says so. A replica that has
    /// joined goes by the replicated membership, and uses the list only to ask why it is out of touch.
    pub async fn start(
        name: &str,
        members: &[Member],
        settings: Settings,
        store: Arc<dyn Store>,
        machine: impl StateMachine,
        connector: impl Connector,
        listener: impl Stream<Item = io::Result<BoxIo>> + Send + 'static,
    ) -> Result<Self, StartError> {
        let dial: Dial = Arc::new(move |member| {
            let connector = connector.clone();
            async move { connector.connect(&member).await }.boxed()
        });
        let (machine, listener) = (Box::new(machine), listener.boxed());
        Self::launch(name, members, settings, store, machine, dial, listener).await
    }

    /// Boxed and free of generics, so that openraft is compiled here and not in every caller.
    fn launch<'a>(
        name: &'a str,
        members: &'a [Member],
        settings: Settings,
        store: Arc<dyn Store>,
        machine: Box<dyn StateMachine>,
        dial: Dial,
        listener: BoxStream<'static, io::Result<BoxIo>>,
    ) -> BoxFuture<'a, Result<Self, StartError>> {
        Box::pin(async move {
            let (settings, config) = settings.resolve()?;
            let founders = sorted_founders(members)?;
            let listed = founders.is_empty() || founders.iter().any(|founder| founder.name == name);
            if !listed && Identity::stored(&*store)?.is_none() {
                return Err(StartError::NotAMember(name.to_owned()));
            }
            let identity = Identity::establish(&*store, name).await?;
            let context = Arc::new(Context::new(identity, settings));
            let state = Arc::new(State::open(Arc::new(Guarded(store.clone(), context.clone())))?);
            context.witness.load(&*store)?;
            let log = Log::open(state.store.clone(), context.clone())?;
            let or_failure = |error| context.failure.get().cloned().map_or(error, StartError::Failed);
            let applier = Applier::new(machine, state.clone(), context.clone());
            let applier = applier.map_err(|error| or_failure(StartError::Load(error)))?;
            let peers = Peers::new(context.clone(), dial);
            let raft = Raft::new(context.identity.member, Arc::new(config), peers.clone(), log, applier).await;
            let raft = raft.map_err(|error| or_failure(StartError::Store(io::Error::other(error))))?;

            let proposer = Proposer::spawn(raft.clone(), &context);
            let barriers = Barriers::spawn(raft.clone(), peers.clone(), &context);
            let greeter = Arc::new(Greeter {
                raft: raft.clone(),
                peers,
                state: state.clone(),
                context: context.clone(),
                founders,
            });
            let entry_slots = proposer.entry_slots.clone();
            let steward = Arc::new(Steward { greeter: greeter.clone(), context: context.clone(), entry_slots });
            let _stop_on_drop = context.stopping.clone().drop_guard();
            context.spawn(server::serve(greeter.clone(), listener));
            context.spawn(steward.clone().run());
            context.spawn(purge::run(raft.clone(), context.clone()));
            tokio::spawn(supervise(raft, store, context.clone()));
            // The first status names the members, or is a learner's if there are none.
            context.until(|status| !status.members.is_empty() || status.role != Role::default()).await;
            context.spawn(greeter.run());
            Ok(Self(Arc::new(Parts { steward, context, state, proposer, barriers, _stop_on_drop })))
        })
    }

    /// Commits and applies `command`, if this replica leads. Concurrent proposals share a log entry
    /// and a sync. Dropping the future does not withdraw the proposal.
    pub async fn propose(&self, command: Bytes) -> Result<Committed, Error> {
        self.0.proposer.propose(command).await
    }

    /// Waits until this replica has applied all that was committed before the call, and returns the
    /// index applied. Works on any replica, and fails as soon as that one is out of touch.
    pub async fn read_barrier(&self) -> Result<u64, Error> {
        let index = self.0.barriers.read_index().await?;
        let settled = |status: &Status| status.applied >= index || !status.in_touch;
        match self.0.context.until(settled).await {
            status if status.applied >= index => Ok(status.applied),
            status if status.role == Role::Stopped => Err(Error::Stopped),
            _ => Err(Error::NoQuorum),
        }
    }

    /// Waits, for as long as the replica runs, until it has applied `index`.
    pub async fn wait_applied(&self, index: u64) -> Result<(), Error> {
        let settled = |status: &Status| status.applied >= index || status.role == Role::Stopped;
        if self.0.context.until(settled).await.applied < index {
            return Err(Error::Stopped);
        }
        Ok(())
    }

    pub fn watch(&self) -> watch::Receiver<Status> {
        self.0.context.status.subscribe()
    }

    pub fn status(&self) -> Status {
        self.0.context.status.borrow().clone()
    }

    /// The last index applied to the store, and the digest there.
    pub fn digest(&self) -> (u64, Digest) {
        let applied = self.0.state.applied();
        (applied.index(), applied.digest)
    }

    /// The application's keys as they are now. The store keeps old values for as long as a view
    /// shows them, so drop it soon.
    pub fn state_view(&self) -> Arc<dyn StateView> {
        Arc::new(self.0.state.view())
    }

    /// A backup of the state as it is now, on any replica; writes go on. Pass a [read
    /// barrier](Self::read_barrier) first if it must hold all that has been acknowledged.
    pub fn backup(&self) -> Backup {
        Backup::new(self.0.state.view(), self.0.context.clone())
    }

    /// The members by name, with their data and progress.
    pub fn members(&self) -> Vec<MemberStatus> {
        monitor::members(&self.0.context, &self.0.steward.greeter.metrics())
    }

    /// On the leader, adds a replica that is running with an empty store and supports at least
    /// `feature_floor`. It joins as a learner, and the call returns once it has caught up and votes.
    ///
    /// A change that has begun goes on if the future is dropped or the leader fails, and no other is
    /// accepted meanwhile. Repeating the call waits for it, and removing the newcomer calls it off.
    pub async fn add_member(&self, member: &Member, feature_floor: u32) -> Result<Joined, ChangeError> {
        self.0.steward.admit(member, None, feature_floor).boxed().await
    }

    /// Like [`add_member`](Self::add_member), but in place of the member called `old`, whose name
    /// and address the newcomer may have. If `old` is live it votes until the newcomer does, and
    /// otherwise it is removed at once. If it leads it hands over, as for a removal.
    pub async fn replace_member(&self, old: &str, member: &Member, feature_floor: u32) -> Result<Joined, ChangeError> {
        self.0.steward.admit(member, Some(old), feature_floor).boxed().await
    }

    /// On the leader, removes a member, which stops with [`Failure::Removed`] when it hears of it.
    ///
    /// Asked to remove itself, the leader hands over and returns [`ChangeError::NotLeader`] with its
    /// successor, on which to repeat the call. A repeat of a removal that was made returns
    /// [`ChangeError::NoSuchMember`].
    pub async fn remove_member(&self, name: &str) -> Result<(), ChangeError> {
        self.0.steward.remove(name).boxed().await
    }

    /// On the leader, hands over to the voter called `to`, or to the first that proves up to date,
    /// and returns the name of the new leader.
    ///
    /// Proposals in flight are committed first. Later ones wait, and are then refused with
    /// [`Error::NotLeader`] and the new leader's name, or go ahead if nobody took over.
    pub async fn hand_over(&self, to: Option<&str>) -> Result<String, ChangeError> {
        self.0.steward.hand_over(to).boxed().await
    }

    /// Hands over to any voter. Succeeds at once if this replica does not lead.
    pub async fn transfer_leadership(&self) -> Result<(), Error> {
        match self.hand_over(None).await {
            Ok(_) | Err(ChangeError::NotLeader { .. }) => Ok(()),
            Err(_) => Err(Error::NoSuccessor),
        }
    }

    /// For SIGTERM: hands over if this replica leads others, and stops even if that fails.
    pub async fn hand_over_and_stop(&self) {
        if self.status().members.len() > 1
            && let Err(error) = self.transfer_leadership().await
        {
            tracing::warn!(%error, "stopping without a handover");
        }
        self.shutdown().await;
    }

    /// Stops the replica, and waits until it no longer writes to the store.
    pub async fn shutdown(&self) {
        self.0.context.stopping.cancel();
        self.0.context.running.wait().await;
    }

    /// Resolves once the replica has stopped: with the cause, if it was a failure such as a disk
    /// write that did not succeed.
    pub async fn stopped(&self) -> Result<(), String> {
        self.0.context.running.wait().await;
        self.failure().map_or(Ok(()), |failure| Err(failure.to_string()))
    }

    /// Why the replica has stopped or is stopping, unless it was told to.
    pub fn failure(&self) -> Option<Failure> {
        self.0.context.failure.get().cloned()
    }
}

fn sorted_founders(members: &[Member]) -> Result<Vec<Member>, StartError> {
    let mut founders = members.to_vec();
    founders.sort();
    if let Some(pair) = founders.windows(2).find(|pair| pair[0].name == pair[1].name) {
        return Err(StartError::DuplicateMember(pair[0].name.clone()));
    }
    Ok(founders)
}

/// Keeps the status current until the replica is told to stop or fails, and then winds it down.
async fn supervise(raft: Raft, store: Arc<dyn Store>, context: Arc<Context>) {
    let monitor = monitor::run(raft.clone(), context.clone());
    context.stopping.run_until_cancelled(monitor).await;
    context.status.send_modify(|status| {
        *status = Status {
            role: Role::Stopped,
            term: status.term,
            members: std::mem::take(&mut status.members),
            applied: status.applied,
            ..Status::default()
        };
    });
    if let Err(error) = raft.shutdown().await {
        context.fail(Failure::Internal(error.to_string()));
    }
    if let Some(failure) = context.failure.get()
        && let Err(error) = failure.remember(&*store).await
    {
        tracing::warn!(%error, "cannot note in the store why this replica stopped");
    }
    drop((raft, store));
    context.running.close();
}
