//! Planted bugs, which show that the checks can fail. Each makes a stand-in, a client or a task beside
//! the controller do what the bug would do, so the product has no switch for any of them.

use muster_proto::pb::{self, command::Kind};
use muster_raft::Replica;
use prost::Message;
use serde::{Deserialize, Serialize};

use super::ledger::{Check, Ledger};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
pub enum Flaw {
    /// A replica goes on as soon as it has asked for a sync
    ReplyBeforeSync,
    /// A node starts a job as soon as the leader has put the decision in its own log
    LaunchBeforeCommit,
    /// No repeat of a request is recognised, since each has a new id
    NoRequestIdCheck,
    /// Reads skip the barrier
    StaleRead,
    /// A run gives up its licenses when it is told to stop, and not when it has
    LicenseFreedEarly,
    /// A new leader judges nodes by heartbeats from before its election
    NoGraceAfterElection,
    /// A restarted agent finds no record of its runs
    ForgetfulAgent,
    /// Nodes report finished runs as lost
    FalseLoss,
    /// The configuration has more CPUs than the nodes
    ExtraCpus,
    /// Holds, dependencies and array throttles are ignored
    DroppedConditions,
    /// Every replica's clock is a year ahead
    AllClocksAhead,
    /// Jobs never end
    EndlessJobs,
}

impl Flaw {
    /// The check that should catch it.
    pub fn check(self) -> Check {
        match self {
            Self::ReplyBeforeSync => Check::Kept,
            Self::LaunchBeforeCommit | Self::ForgetfulAgent => Check::StartsOnce,
            Self::NoRequestIdCheck => Check::Unique,
            Self::StaleRead => Check::Linearizable,
            Self::LicenseFreedEarly => Check::Licenses,
            Self::NoGraceAfterElection => Check::Patience,
            Self::FalseLoss => Check::Rerun,
            Self::ExtraCpus => Check::Node,
            Self::DroppedConditions => Check::Order,
            Self::AllClocksAhead => Check::Time,
            Self::EndlessJobs => Check::Progress,
        }
    }
}

/// What a leader without grace commits after a long spell without one.
pub async fn declare_down(replica: Replica, nodes: Vec<String>) {
    let kind = Some(Kind::Liveness(pb::Liveness { down: nodes, ..Default::default() }));
    replica.propose(pb::Command { time: 0, kind }.encode_to_vec().into()).await.ok();
}

/// Starts a plain job's first run on the strength of a decision that may never be committed.
pub fn launch_early(ledger: &mut Ledger) {
    for (job, placement) in ledger.replicas.fresh_starts.clone() {
        ledger.spawned_unbidden(job, &placement);
    }
}
