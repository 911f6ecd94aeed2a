//! Finds the log index that a current read must wait for.
//!
//! The leader confirms with a quorum that it still leads; no lease or clock is trusted. Readers
//! share a round, but only one that begins after they ask: an earlier one could miss a write that
//! was acknowledged in between.

use std::sync::Arc;

use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use crate::client::Peers;
use crate::context::Context;
use crate::error::Error;
use crate::types::Raft;

type Reader = oneshot::Sender<Result<u64, Error>>;

pub(crate) struct Barriers {
    readers: mpsc::UnboundedSender<Reader>,
}

impl Barriers {
    pub(crate) fn spawn(raft: Raft, peers: Peers, context: &Arc<Context>) -> Self {
        let (readers, waiting) = mpsc::unbounded_channel();
        let rounds = Rounds { raft, peers, context: context.clone() };
        context.spawn(rounds.run(waiting));
        Self { readers }
    }

    pub(crate) async fn read_index(&self) -> Result<u64, Error> {
        let (reader, index) = oneshot::channel();
        self.readers.send(reader).map_err(|_| Error::Stopped)?;
        index.await.unwrap_or(Err(Error::Stopped))
    }
}

/// The read index, if this replica leads and a quorum says so after this call.
pub(crate) async fn confirm_leadership(raft: &Raft) -> Option<u64> {
    let linearizer = raft.get_read_linearizer(ReadPolicy::ReadIndex).await.ok()?;
    Some(linearizer.read_log_id().index())
}

struct Rounds {
    raft: Raft,
    peers: Peers,
    context: Arc<Context>,
}

impl Rounds {
    async fn run(self, mut waiting: mpsc::UnboundedReceiver<Reader>) {
        let mut readers = Vec::new();
        while waiting.recv_many(&mut readers, usize::MAX).await > 0 {
            let result = tokio::select! {
                biased;
                _ = self.context.until(|status| !status.in_touch) => Err(Error::NoQuorum),
                index = self.ask_until_answered() => Ok(index),
                () = sleep(2 * self.context.settings.contact_timeout) => Err(Error::NoQuorum),
            };
            for reader in readers.drain(..) {
                reader.send(result.clone()).ok();
            }
        }
    }

    /// Follows the leadership, so that reads ride out a handover or a quick election.
    async fn ask_until_answered(&self) -> u64 {
        loop {
            let (term, leader) = {
                let status = self.context.status.borrow();
                (status.term, status.leader.clone())
            };
            let attempt = async {
                let index = self.ask_leader().await;
                if index.is_none() {
                    sleep(self.context.settings.heartbeat_interval).await;
                }
                index
            };
            tokio::select! {
                biased;
                index = attempt => if let Some(index) = index {
                    return index;
                },
                _ = self.context.until(|now| now.term != term || now.leader != leader) => {}
            }
        }
    }

    async fn ask_leader(&self) -> Option<u64> {
        let (leader, membership) = {
            let metrics = self.raft.metrics();
            let metrics = metrics.borrow_watched();
            (metrics.current_leader?, metrics.membership_config.clone())
        };
        if leader == self.context.identity.member {
            return confirm_leadership(&self.raft).await;
        }
        let member = membership.membership().get_node(&leader)?;
        self.peers.peer(leader, member).read_index().await.ok()
    }
}
