//! What a replica's tasks share, and how each of them gets a current state or reaches the leader.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use muster_proto::net::{describe, is_transient};
use muster_proto::pb;
use muster_raft::Replica;
use prost::Message;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tonic::Status;

use crate::api::watch::Watches;
use crate::archive::Archive;
use crate::calls::Calls;
use crate::chronicle::Chronicle;
use crate::clock::ClusterClock;
use crate::export::Files;
use crate::feed::{Feed, Snapshot};
use crate::leader::Term;
use crate::link::{Hub, Launches};
use crate::membership::Underway;
use crate::metrics::Meters;
use crate::peers::Peers;
use crate::policy::Policy;
use crate::programs::Programs;

/// Long enough for an election, so that a failover is a pause and not an error.
const LEADER_PATIENCE: Duration = Duration::from_secs(2);
/// For one answer from a leader that remains the leader.
const ANSWER_PATIENCE: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub(crate) struct Context {
    /// This replica, as its own files describe it.
    pub own: pb::ControllerConfig,
    /// The highest that this replica supports.
    pub feature_level: u32,
    pub replica: Replica,
    pub feed: Arc<Feed>,
    pub hub: Arc<Hub>,
    pub launches: Launches,
    pub peers: Peers,
    pub clock: ClusterClock,
    pub policy: Policy,
    pub programs: Arc<dyn Programs>,
    pub files: Arc<dyn Files>,
    pub underway: Underway,
    pub calls: Calls,
    pub chronicle: Arc<Chronicle>,
    pub watches: Watches,
    pub meters: Arc<Meters>,
    pub http_scheme: &'static str,
    /// Set while this replica leads.
    pub term: watch::Sender<Option<Arc<Term>>>,
}

/// The way to whichever replica leads.
enum Leader {
    Here(Arc<Term>),
    There(String),
}

pub(crate) fn no_leader() -> Status {
    Status::unavailable("no leader with a quorum can be reached")
}

impl Context {
    /// Whether this replica can serve requests, or why not.
    pub fn readiness(&self) -> Result<(), &'static str> {
        if !self.replica.status().in_touch {
            Err("no leader with a quorum can be reached")
        } else if !self.feed.latest().state.is_configured() {
            Err("the cluster has no configuration yet")
        } else {
            Ok(())
        }
    }

    pub fn archive(&self) -> Archive {
        Archive(self.replica.state_view())
    }

    /// Waits until Raft's status meets `condition`, and returns it.
    pub async fn until(&self, condition: impl FnMut(&muster_raft::Status) -> bool) -> muster_raft::Status {
        let mut status = self.replica.watch();
        let met = status.wait_for(condition).await;
        met.expect("the replica holds the sender").clone()
    }

    /// A configured state that holds all that was acknowledged before the call.
    pub async fn current(&self) -> Result<Arc<Snapshot>, Status> {
        let deadline = Instant::now() + LEADER_PATIENCE;
        loop {
            timeout_at(deadline, self.until(|status| status.in_touch)).await.map_err(|_| no_leader())?;
            match self.replica.read_barrier().await {
                Ok(_) => break,
                Err(_) if Instant::now() < deadline => sleep(RETRY_PAUSE).await,
                Err(_) => return Err(no_leader()),
            }
        }
        let configured = timeout(LEADER_PATIENCE, self.feed.until(|now| now.state.is_configured()));
        configured.await.map_err(|_| Status::unavailable("the cluster has no configuration yet"))
    }

    /// Commits a command through the leader. It may be sent more than once, so it must be safe to
    /// repeat; and after an error it may still be committed.
    pub async fn commit(&self, kind: pb::command::Kind) -> Result<pb::Proposed, Status> {
        self.commit_encoded(pb::Command { time: 0, kind: Some(kind) }.encode_to_vec().into()).await
    }

    /// Likewise. A `Command` is over a kilobyte, which each future that held it would copy.
    pub async fn commit_encoded(&self, command: Bytes) -> Result<pb::Proposed, Status> {
        let command = &command;
        self.with_leader(|leader| async move {
            match leader {
                Leader::Here(term) => term.commit_for(self, &self.own.name, command).await,
                Leader::There(name) => self.peers.forwarder(&name)?.propose(command.clone()).await,
            }
        })
        .await
    }

    pub async fn ask(&self, question: pb::LeaderQuestion) -> Result<pb::LeaderAnswer, Status> {
        self.with_leader(|leader| {
            let question = question.clone();
            async move {
                match leader {
                    Leader::Here(term) => term.answer(question).await,
                    Leader::There(name) => Ok(self.peers.client(&name)?.ask(question).await?.into_inner()),
                }
            }
        })
        .await
    }

    /// Passes agents' heartbeats to `leader`, once.
    pub async fn tell(&self, leader: &str, nodes: pb::HeardNodes) -> Result<(), Status> {
        match self.way_to(leader).await? {
            Leader::Here(term) => term.hear(&self.own.name, nodes),
            Leader::There(name) => drop(self.peers.client(&name)?.heard(nodes).await?),
        }
        Ok(())
    }

    /// This replica's term as leader. One that has just been elected needs a moment to begin it.
    pub async fn own_term(&self) -> Result<Arc<Term>, Status> {
        if let Some(term) = &*self.term.borrow() {
            return Ok(term.clone());
        }
        let mut term = self.term.subscribe();
        let begun = async { term.wait_for(Option::is_some).await.ok()?.clone() };
        let term = tokio::select! {
            biased;
            term = timeout(LEADER_PATIENCE, begun) => term.ok().flatten(),
            _ = self.until(|status| status.role != muster_raft::Role::Leader) => None,
        };
        term.ok_or_else(|| Status::unavailable(format!("{} is not the leader", self.own.name)))
    }

    async fn way_to(&self, leader: &str) -> Result<Leader, Status> {
        if leader == self.own.name {
            self.own_term().await.map(Leader::Here)
        } else {
            Ok(Leader::There(leader.to_owned()))
        }
    }

    /// Repeats `call` until a leader answers. A frozen leader resets no connection, so a call is
    /// abandoned as soon as there is another.
    async fn with_leader<T, F>(&self, call: impl Fn(Leader) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let deadline = Instant::now() + LEADER_PATIENCE;
        loop {
            let led = timeout_at(deadline, self.until(|status| status.leader.is_some())).await;
            let muster_raft::Status { term, leader, .. } = led.map_err(|_| no_leader())?;
            let name = leader.as_deref().unwrap_or_default();
            let attempt = async { call(self.way_to(name).await?).await };
            let replaced = || self.until(|now| now.term != term || now.leader != leader);
            let failure = tokio::select! {
                biased;
                answer = timeout(ANSWER_PATIENCE, attempt) => match answer {
                    Ok(Err(failure)) if is_transient(&failure) => Some(describe(&failure)),
                    Ok(answer) => return answer,
                    Err(_) => Some("no answer".into()),
                },
                _ = replaced() => None,
            };
            if Instant::now() >= deadline {
                let failed = |cause| Status::unavailable(format!("leader {name}: {cause}"));
                return Err(failure.map_or_else(no_leader, failed));
            }
            if failure.is_some() {
                timeout(RETRY_PAUSE, replaced()).await.ok();
            }
        }
    }
}
