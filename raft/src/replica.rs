//! Starts and stops a replica, and is the application's handle on it.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, Stream, StreamExt};
use openraft::async_runtime::WatchReceiver;
use tokio::sync::watch;
use tokio_util::sync::DropGuard;

use crate::applier::Applier;
use crate::barrier::Barriers;
use crate::client::{Dial, Peers};
use crate::context::Context;
use crate::error::{Error, StartError};
use crate::log::Log;
use crate::machine::{Digest, StateMachine, StateView};
use crate::proposer::{Committed, Proposer};
use crate::settings::{Member, Settings};
use crate::state::State;
use crate::status::{Role, Status};
use crate::store::Store;
use crate::transport::{BoxIo, Connector};
use crate::types::Raft;
use crate::wire::Identity;
use crate::{monitor, server};

/// A cheap clone that works from any tokio runtime. Dropping the last one stops the replica.
#[derive(Clone)]
pub struct Replica(Arc<Parts>);

struct Parts {
    raft: Raft,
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
    /// `members` counts only on a new store, and must name the same replicas on each of them.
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
            let identity = Identity::establish(&*store, name, members).await?;
            let id = identity.member;
            let context = Arc::new(Context::new(identity, settings));
            let state = Arc::new(State::open(store.clone())?);
            let applier = Applier::new(machine, state.clone(), context.clone());
            let applier = applier.map_err(StartError::Load)?;
            let log = Log::new(store, context.settings.batch_bytes, context.running.token());
            let peers = Peers::new(context.clone(), dial);
            let raft = Raft::new(id, Arc::new(config), peers.clone(), log, applier).await;
            let raft = raft.map_err(io::Error::other)?;

            let parts = Parts {
                _stop_on_drop: context.stopping.clone().drop_guard(),
                proposer: Proposer::spawn(raft.clone(), &context),
                barriers: Barriers::spawn(raft.clone(), peers, &context),
                raft: raft.clone(),
                context: context.clone(),
                state: state.clone(),
            };
            context.spawn(server::serve(
                raft.clone(),
                state,
                context.clone(),
                listener,
            ));
            tokio::spawn(supervise(raft, context.clone()));
            let known =
                |status: &Status| !status.members.is_empty() || status.role == Role::Stopped;
            context.until(known).await;
            Ok(Self(Arc::new(parts)))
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

    /// Hands leadership to the most up-to-date follower that answers, and waits until another
    /// replica leads. Succeeds at once if this one does not.
    pub async fn transfer_leadership(&self) -> Result<(), Error> {
        let Parts { raft, context, .. } = &*self.0;
        let metrics = raft.metrics().borrow_watched().clone();
        if !metrics.state.is_leader() {
            return Ok(());
        }
        let successor = monitor::best_successor(&metrics, context.settings.election_timeout_max);
        let successor = successor.ok_or(Error::NoSuccessor)?;
        let triggered = raft.trigger().transfer_leader(successor).await;
        triggered.map_err(|_| Error::Stopped)?;
        let replaced = context.until(|now| now.role != Role::Leader && now.leader.is_some());
        match tokio::time::timeout(context.settings.contact_timeout, replaced).await {
            Ok(_) => Ok(()),
            Err(_) => Err(Error::NoSuccessor),
        }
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
        self.0.context.failure.get().cloned().map_or(Ok(()), Err)
    }
}

/// Keeps the status current until the replica is told to stop or fails, and then winds it down.
async fn supervise(raft: Raft, context: Arc<Context>) {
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
        context.fail(error);
    }
    context.running.close();
}
