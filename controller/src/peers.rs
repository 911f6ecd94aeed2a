//! This replica's connections to the others: to their API ports, and for Raft to their Raft ports.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use muster_proto::limits::MESSAGE_BYTES;
use muster_proto::net::{self, Identity, Network, host_port};
use muster_proto::pb::{self, peer_client::PeerClient};
use muster_raft::{BoxIo, Connector, Member, MemberStatus, Replica, Role};
use parking_lot::Mutex;
use prost::Message;
use tokio::time::timeout;
use tonic::Status;
use tonic::transport::Channel;

use crate::forwarder::Forwarder;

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

/// A replica as Raft knows it.
pub(crate) fn member(replica: &pb::ControllerConfig) -> Member {
    Member { name: replica.name.clone(), address: host_port(&replica.host, replica.raft_port) }
}

fn client(channel: Channel) -> PeerClient<Channel> {
    PeerClient::new(channel).max_decoding_message_size(MESSAGE_BYTES)
}

pub(crate) struct Peers {
    pub dialer: Dialer,
    replica: Replica,
    /// What this replica's files list, itself included.
    listed: Vec<pb::ControllerConfig>,
    connections: Mutex<BTreeMap<String, (Channel, Forwarder)>>,
}

impl Peers {
    pub fn new(dialer: Dialer, replica: Replica, listed: Vec<pb::ControllerConfig>) -> Self {
        Self { dialer, replica, listed, connections: Mutex::default() }
    }

    /// Raft's members, this one included; or before it has joined them, those of its files.
    pub fn list(&self) -> Vec<pb::ControllerConfig> {
        self.members(|_| true)
    }

    /// Like [`Self::list`], without those that are still catching up.
    pub fn voters(&self) -> Vec<pb::ControllerConfig> {
        self.members(|member| member.role != Role::Learner)
    }

    fn members(&self, wanted: impl Fn(&MemberStatus) -> bool) -> Vec<pb::ControllerConfig> {
        let members = self.replica.members();
        if members.is_empty() {
            return self.listed.clone();
        }
        // Each states its own addresses. A restored replica has yet to, until it first leads.
        let addresses = |member: MemberStatus| {
            let stated = pb::ControllerConfig::decode(member.data).ok().filter(|stated| !stated.name.is_empty());
            stated.or_else(|| self.listed.iter().find(|listed| listed.name == member.member.name).cloned())
        };
        members.into_iter().filter(wanted).filter_map(addresses).collect()
    }

    fn connection<T>(&self, name: &str, part: fn(&(Channel, Forwarder)) -> T) -> Result<T, Status> {
        if let Some(connection) = self.connections.lock().get(name) {
            return Ok(part(connection));
        }
        let replica = self.list().into_iter().find(|replica| replica.name == name);
        let replica = replica.ok_or_else(|| Status::unavailable(format!("{name} is not a replica")))?;
        let Dialer { network, identity } = &self.dialer;
        let channel = net::channel(network.clone(), identity, &host_port(&replica.host, replica.port), name);
        let forwarder = Forwarder::new(client(channel.clone()));
        Ok(part(self.connections.lock().entry(name.to_owned()).or_insert((channel, forwarder))))
    }

    pub fn channel(&self, name: &str) -> Result<Channel, Status> {
        self.connection(name, |(channel, _)| channel.clone())
    }

    pub fn forwarder(&self, name: &str) -> Result<Forwarder, Status> {
        self.connection(name, |(_, forwarder)| forwarder.clone())
    }

    pub fn client(&self, name: &str) -> Result<PeerClient<Channel>, Status> {
        self.channel(name).map(client)
    }

    /// Gives later calls a new connection. One to a host that lost power takes long to fail by itself.
    pub fn redial(&self, name: &str) {
        self.connections.lock().remove(name);
    }

    pub async fn probe(&self, name: &str, patience: Duration) -> Option<pb::ProbeReply> {
        let reply = timeout(patience, self.client(name).ok()?.probe(pb::Empty {})).await;
        Some(reply.ok()?.ok()?.into_inner())
    }
}
