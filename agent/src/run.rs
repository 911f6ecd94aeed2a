//! What an agent tells a run's supervisor. A supervisor may outlive an upgrade of its agent, so
//! these are protobuf messages, whose fields may be added to but not renumbered.

use muster_proto::pb::{self, EndCause};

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
    /// `MUSTER_SOCKET` and `SLURM_CONF`, which the host fills in.
    #[prost(bytes = "vec", tag = 6)]
    pub socket: Vec<u8>,
    #[prost(bytes = "vec", tag = 7)]
    pub conf: Vec<u8>,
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

/// The end of a run that has no exit status.
pub(crate) fn done(cause: EndCause, detail: impl Into<String>) -> pb::RunDone {
    pb::RunDone { cause: cause.into(), exit: None, detail: detail.into(), ..Default::default() }
}
