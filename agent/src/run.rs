//! What an agent tells a run's supervisor. A supervisor may outlive an upgrade of its agent, so
//! these are protobuf messages, whose fields may be added to but not renumbered.

use std::sync::LazyLock;

use muster_confine::Confinement;
use muster_proto::net::direct::Key;
use muster_proto::pb::{self, EndCause};

use crate::users::Owner;

/// All that is needed to start a run.
#[derive(Clone, PartialEq, prost::Message)]
pub struct RunSpec {
    #[prost(message, required, tag = 1)]
    pub id: pb::RunId,
    #[prost(message, required, tag = 2)]
    pub launch: pb::Launch,
    #[prost(string, tag = 3)]
    pub cluster: String,
    #[prost(string, tag = 4)]
    pub node: String,
    /// In force until the first `Control` arrives.
    #[prost(message, required, tag = 5)]
    pub control: Control,
    /// The host fills in the rest. These two are `MUSTER_SOCKET` and `SLURM_CONF`.
    #[prost(bytes = "vec", tag = 6)]
    pub socket: Vec<u8>,
    #[prost(bytes = "vec", tag = 7)]
    pub conf: Vec<u8>,
    #[prost(message, optional, tag = 8)]
    pub execution: Option<pb::ExecutionConfig>,
    #[prost(message, optional, tag = 9)]
    pub confinement: Option<Confinement>,
    #[prost(string, tag = 10)]
    pub slurm_user: String,
    #[prost(string, tag = 11)]
    pub first_node: String,
    /// How many of this node's CPUs make a core.
    #[prost(uint32, tag = 12)]
    pub cpus_per_core: u32,
    /// If the agent found the owner at once. Otherwise the supervisor looks, and tries again.
    #[prost(message, optional, tag = 13)]
    pub owner: Option<Owner>,
    /// `HOST:PORT` of the first replica.
    #[prost(string, tag = 14)]
    pub controller: String,
}

impl RunSpec {
    /// This node's.
    pub(crate) fn share(&self) -> pb::Share {
        self.launch.placement().and_then(|placement| placement.shares.first()).cloned().unwrap_or_default()
    }

    pub(crate) fn confinement(&self) -> &Confinement {
        static NONE: LazyLock<Confinement> = LazyLock::new(Confinement::default);
        self.confinement.as_ref().unwrap_or(&NONE)
    }
}

/// The whole of what is wanted of a run, so that sending it again is harmless.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Control {
    /// Without its launch.
    #[prost(message, required, tag = 1)]
    pub order: pb::RunOrder,
    #[prost(uint32, tag = 2)]
    pub kill_wait: u32,
    /// The cluster has given the run up, so it gets SIGKILL at once.
    #[prost(bool, tag = 3)]
    pub kill: bool,
    /// When it gets SIGKILL, by [`Host::clock`](crate::Host::clock). A time earlier than the one in
    /// force changes nothing, and None lifts the lease.
    #[prost(uint64, optional, tag = 4)]
    pub lease_ends: Option<u64>,
}

impl Control {
    pub fn kill() -> Self {
        Self { kill: true, ..Self::default() }
    }
}

/// Gives a supervisor its run. It comes with the run's listening control socket.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Charge {
    #[prost(bytes = "vec", tag = 1)]
    pub dir: Vec<u8>,
}

/// A message on a run's control socket, to its supervisor.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Word {
    #[prost(message, optional, tag = 1)]
    pub control: Option<Control>,
    /// Its CPUs have changed.
    #[prost(message, optional, tag = 2)]
    pub confinement: Option<Confinement>,
    /// Comes with the caller's connection.
    #[prost(message, optional, tag = 3)]
    pub visit: Option<Visit>,
    /// The process of an SSH login, to be taken into the run.
    #[prost(int32, optional, tag = 4)]
    pub login: Option<i32>,
}

/// A command that has called, as far as the agent has checked it.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Visit {
    #[prost(message, required, tag = 1)]
    pub grant: pb::Grant,
    /// Set if a compute node vouches, rather than a login host.
    #[prost(string, optional, tag = 2)]
    pub via_node: Option<String>,
    /// This end's, and the agent's word on it.
    #[prost(message, required, tag = 3)]
    pub key: Key,
    #[prost(message, required, tag = 4)]
    pub voucher: pb::Voucher,
}

/// All that a supervisor has to say, sent to each agent when it connects and when it changes.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct News {
    /// The sequence number of the suspension that has taken effect, or 0.
    #[prost(uint32, tag = 1)]
    pub suspended: u32,
    /// The prolog has passed.
    #[prost(bool, tag = 2)]
    pub ready: bool,
    /// Why the node should be drained, if a process will not die.
    #[prost(string, tag = 3)]
    pub stuck: String,
    /// The answer to a `login`.
    #[prost(bool, optional, tag = 4)]
    pub admitted: Option<bool>,
    /// How the job has ended, if the supervisor cannot exit yet. Without its steps.
    #[prost(message, optional, tag = 5)]
    pub ending: Option<pb::RunDone>,
}

/// The end of a run that has no exit status.
pub(crate) fn done(cause: EndCause, detail: impl Into<String>) -> pb::RunDone {
    pb::RunDone { cause: cause.into(), exit: None, detail: detail.into(), ..Default::default() }
}
