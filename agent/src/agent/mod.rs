//! An agent's dealings with the replicas: it forwards local users' calls, and runs a node over a link.

mod node;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use muster_proto::net::{Identity, Network, Pieces, ReplicaAddress, Replicas, Seen};
use muster_proto::pb;
use muster_proto::pb::query_request::Query;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tonic::Status;

use self::node::Node;
use crate::host::Host;
use crate::link::Link;

/// Between a login agent's looks at the list of replicas, and after one that failed.
const REFRESH_INTERVAL: Duration = Duration::from_secs(5);
const REFRESH_RETRY: Duration = Duration::from_secs(1);

/// A query for the agent's own use. Root may read the cluster's description under either role.
pub(crate) fn own_query(query: Query) -> pb::QueryRequest {
    let root = pb::User { name: "root".into(), ..Default::default() };
    let caller = pb::Caller { user: Some(root), ..Default::default() };
    pb::QueryRequest { caller: Some(caller), stale: false, query: Some(query) }
}

/// Clones share their connections.
#[derive(Clone)]
pub struct Agent {
    network: Arc<dyn Network>,
    identity: Identity,
    replicas: Replicas,
    seed: u64,
}

impl Agent {
    /// `seed` picks replicas and jitter. Needs a tokio runtime.
    pub fn new(
        network: Arc<dyn Network>,
        identity: Identity,
        replicas: impl IntoIterator<Item = ReplicaAddress>,
        seed: u64,
    ) -> Self {
        let replicas = Replicas::new(network.clone(), &identity, replicas, seed);
        Self { network, identity, replicas, seed }
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// Follows the committed list.
    pub fn replicas(&self) -> &Replicas {
        &self.replicas
    }

    /// Vouches for `caller`, whoever the request names.
    pub async fn change(&self, caller: pb::Caller, request: pb::ChangeRequest) -> Result<pb::Outcome, Status> {
        let is_of_cluster = matches!(request.change, Some(pb::change_request::Change::Cluster(_)));
        let outcome = self.replicas.change(pb::ChangeRequest { caller: Some(caller), ..request }).await?;
        if is_of_cluster && outcome.refusal.is_none() {
            // The next command may remove every replica that was known until now.
            timeout(REFRESH_RETRY, self.refresh()).await.ok();
        }
        Ok(outcome)
    }

    /// Vouches for `caller`, whoever the request names.
    pub async fn query(&self, caller: pb::Caller, request: pb::QueryRequest) -> Result<Pieces, Status> {
        self.replicas.query(pb::QueryRequest { caller: Some(caller), ..request }).await
    }

    /// Follows the committed list of replicas until it is dropped. A node gets that list on its link.
    pub async fn run_login(&self) -> Infallible {
        loop {
            sleep(if self.refresh().await { REFRESH_INTERVAL } else { REFRESH_RETRY }).await;
        }
    }

    /// Says whether it got the list.
    async fn refresh(&self) -> bool {
        let committed = self.committed_replicas().await.filter(|replicas| !replicas.is_empty());
        if let Some(replicas) = &committed {
            self.replicas.replace(replicas.iter().map(ReplicaAddress::from));
            tracing::debug!(replicas = replicas.len(), "following the committed list of replicas");
        }
        committed.is_some()
    }

    async fn committed_replicas(&self) -> Option<Vec<pb::ControllerConfig>> {
        let mut pieces = self.replicas.query(own_query(Query::Partitions(pb::Empty {}))).await.ok()?;
        Some(pieces.next().await?.ok()?.cluster?.controllers)
    }

    /// Runs this node's jobs on `host` until it is dropped.
    pub async fn run_node(&self, host: impl Host) -> Infallible {
        let (events, inbox) = mpsc::channel(1);
        let node = Node::new(host);
        self.replicas.note(Seen { epoch: node.epoch(), request_clock: 0 });
        let link = Link::new(self.network.clone(), self.identity.clone(), self.replicas.clone(), self.seed);
        tokio::select! {
            never = link.run(events) => never,
            never = node.run(inbox) => never,
        }
    }
}
