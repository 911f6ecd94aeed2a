//! This replica's connections to the others: to their API ports, and for Raft to their Raft ports.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use muster_proto::limits::MESSAGE_BYTES;
use muster_proto::net::{self, Identity, Network, host_port};
use muster_proto::pb::{self, peer_client::PeerClient};
use muster_raft::{BoxIo, Connector, Member};
use parking_lot::Mutex;
use tokio::time::timeout;
use tonic::Status;
use tonic::transport::Channel;

#[derive(Clone)]
pub(crate) struct Dialer {
    pub network: Arc<dyn Network>,
    pub identity: Identity,
}

impl Connector for Dialer {
    async fn connect(&self, member: &Member) -> io::Result<BoxIo> {
        let connection = net::connect(&*self.network, &self.identity, &member.address, &member.name);
        Ok(Box::new(connection.await?))
    }
}

pub(crate) struct Peers {
    dialer: Dialer,
    /// Every replica, this one included.
    pub replicas: Vec<pb::ControllerConfig>,
    channels: Mutex<BTreeMap<String, Channel>>,
}

impl Peers {
    pub fn new(dialer: Dialer, replicas: Vec<pb::ControllerConfig>) -> Self {
        Self { dialer, replicas, channels: Mutex::default() }
    }

    pub fn client(&self, name: &str) -> Result<PeerClient<Channel>, Status> {
        let replica = self.replicas.iter().find(|replica| replica.name == name);
        let replica = replica.ok_or_else(|| Status::unavailable(format!("no SlurmctldHost line names {name}")))?;
        let mut channels = self.channels.lock();
        let channel = channels.entry(name.to_owned()).or_insert_with(|| {
            let Dialer { network, identity } = &self.dialer;
            net::channel(network.clone(), identity, &host_port(&replica.host, replica.port), name)
        });
        Ok(PeerClient::new(channel.clone()).max_decoding_message_size(MESSAGE_BYTES))
    }

    /// Gives later calls a new connection. One to a host that lost power takes long to fail by itself.
    pub fn redial(&self, name: &str) {
        self.channels.lock().remove(name);
    }

    pub async fn probe(&self, name: &str, patience: Duration) -> Option<pb::ProbeReply> {
        let reply = timeout(patience, self.client(name).ok()?.probe(pb::Empty {})).await;
        Some(reply.ok()?.ok()?.into_inner())
    }
}
