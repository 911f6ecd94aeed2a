//! Planted bugs, which show that the checks can fail. Each makes a stand-in, a client or a task beside
//! the controller do what the bug would do, so the product has no switch for any of them.

use muster_proto::NORMAL_QOS;
use muster_proto::pb::{self, EndCause, RunDone, command::Kind};
use muster_raft::Replica;
use prost::Message;
use serde::{Deserialize, Serialize};

use super::ledger::{Check, Ledger};
use super::standin::clock::now;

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
    /// Nodes report every end of a run as a success
    FalseSuccess,
    /// Supervisors let their runs go on when the lease is over
    LeaseNotEnforced,
    /// Only a run's first node enforces its lease
    StepsNotFenced,
    /// A run's later nodes confirm a suspension, and let their steps go on
    StepsNotSuspended,
    /// A node starts a run's work once its own prolog has passed
    PrologsNotAwaited,
    /// Nodes say nothing of a failed epilog
    EpilogIgnored,
    /// An allocation without a script is requeued like any other job
    RequeuedAllocation,
    /// A node does not notice that an allocation's holder has died
    HolderNotWatched,
    /// A run's later nodes leave their steps out of their reports
    LostSummaries,
    /// A new leader does not send the mail that the old one had begun
    MailNotRepeated,
    /// A node reboots as soon as that has been asked for
    HastyReboot,
    /// The leader frees a lost node's runs without waiting for their leases
    LeaseNotWaitedOut,
    /// Nodes are declared down however many are silent
    NoBrake,
    /// A pause is acknowledged, and has no effect
    IgnoredPause,
    /// A revocation is acknowledged, and has no effect
    IgnoredRevocation,
    /// The configuration has more CPUs than the nodes
    ExtraCpus,
    /// Holds, dependencies and array throttles are ignored
    DroppedConditions,
    /// The components of a heterogeneous job are jobs of their own
    ComponentsApart,
    /// Every replica's clock is a year ahead
    AllClocksAhead,
    /// Jobs never end
    EndlessJobs,
    /// Jobs start whatever their limits
    LimitsIgnored,
    /// Jobs are taken whatever the limits on submissions
    SubmitLimitsIgnored,
    /// A limit holds back jobs that it is not for
    PhantomLimit,
    /// Partitions' tiers decide who preempts whom, though the QOS should
    PreemptionByTier,
    /// A job that asked for no reservation is let into one
    ReservationIgnored,
    /// A new leader charges once more for a second that has been paid for
    ChargedAgain,
    /// An edit of the accounts is acknowledged, and has no effect
    AccountChangeLost,
    /// A change of usage is made twice
    AccountChangeRepeated,
    /// History has only each job's latest run
    ForgottenRuns,
    /// Jobs are deleted from history in half the time
    EarlyExpiry,
    /// SuspendProgram is run once more, when its nodes have been powered up again
    LateSuspend,
    /// A node that never comes up is waited for without end
    EndlessResume,
    /// A node fails long before its ResumeTimeout
    HastyResumeTimeout,
    /// A new configuration drops the nodes that have joined
    JoinerDropped,
    /// A new token is acknowledged, and not kept
    TokenLost,
    /// A token's revocation is acknowledged, and has no effect
    TokenNotRevoked,
    /// Tokens never expire
    EndlessTokens,
    /// A watch goes on from the present, whatever its cursor
    CursorIgnored,
    /// A watch goes on from the beginning of its cursor's log entry
    CursorRounded,
    /// No watcher is told of a job's end
    EndsUntold,
    /// Replicas give an event their own time
    LocalEventTimes,
}

impl Flaw {
    /// The check that should catch it.
    pub fn check(self) -> Check {
        match self {
            Self::ReplyBeforeSync => Check::Kept,
            Self::LaunchBeforeCommit | Self::ForgetfulAgent => Check::StartsOnce,
            Self::NoRequestIdCheck => Check::Unique,
            Self::StaleRead => Check::Linearizable,
            Self::LicenseFreedEarly | Self::StepsNotFenced => Check::Licenses,
            Self::NoGraceAfterElection => Check::Patience,
            Self::FalseLoss => Check::Rerun,
            Self::FalseSuccess => Check::Outcome,
            Self::LeaseNotEnforced | Self::LeaseNotWaitedOut => Check::Overlap,
            Self::PrologsNotAwaited => Check::Prolog,
            Self::EpilogIgnored => Check::Drained,
            Self::RequeuedAllocation | Self::HolderNotWatched => Check::Allocation,
            Self::LostSummaries => Check::Steps,
            Self::MailNotRepeated => Check::Programs,
            Self::HastyReboot => Check::Reboot,
            Self::NoBrake => Check::Brake,
            Self::IgnoredPause => Check::Barred,
            Self::IgnoredRevocation => Check::Revoked,
            Self::ExtraCpus | Self::StepsNotSuspended => Check::Node,
            Self::DroppedConditions => Check::Order,
            Self::ComponentsApart => Check::Together,
            Self::AllClocksAhead => Check::Time,
            Self::EndlessJobs | Self::PhantomLimit => Check::Progress,
            Self::LimitsIgnored => Check::Limits,
            Self::SubmitLimitsIgnored => Check::Admission,
            Self::PreemptionByTier => Check::Preemption,
            Self::ReservationIgnored => Check::Reserved,
            Self::ChargedAgain => Check::Usage,
            Self::AccountChangeLost | Self::AccountChangeRepeated => Check::Audit,
            Self::ForgottenRuns | Self::EarlyExpiry => Check::History,
            Self::LateSuspend | Self::EndlessResume | Self::HastyResumeTimeout => Check::Power,
            Self::JoinerDropped => Check::Joined,
            Self::TokenLost | Self::TokenNotRevoked | Self::EndlessTokens => Check::Tokens,
            Self::CursorIgnored | Self::CursorRounded | Self::EndsUntold | Self::LocalEventTimes => Check::Events,
        }
    }
}

/// What a flawed node reports of a run's end.
pub fn falsify(flaw: Option<Flaw>, done: RunDone) -> RunDone {
    match flaw {
        Some(Flaw::FalseLoss) => RunDone { cause: EndCause::NodeFailure.into(), exit: None, ..done },
        Some(Flaw::FalseSuccess) => RunDone { cause: EndCause::Exited.into(), exit: Some(pb::Exit::default()), ..done },
        Some(Flaw::EpilogIgnored) => RunDone { drain_reason: String::new(), ..done },
        Some(Flaw::LostSummaries) if done.exit.is_none() => RunDone { steps: Vec::new(), ..done },
        _ => done,
    }
}

/// What a flawed leader commits now.
pub fn hasty_verdict(flaw: Option<Flaw>, ledger: &Ledger) -> Option<Kind> {
    let mut verdict = pb::Liveness::default();
    match flaw? {
        Flaw::NoGraceAfterElection if now() - ledger.replicas.last_led > ledger.site.slurmd_timeout => {
            verdict.down.clone_from(&ledger.site.nodes);
        }
        Flaw::LeaseNotWaitedOut => {
            verdict.expired.extend(ledger.decided.nodes.values().flat_map(|node| &node.written_off));
        }
        _ => {}
    }
    (verdict != pb::Liveness::default()).then_some(Kind::Liveness(verdict))
}

/// What a flawed leader commits as its term begins.
pub fn second_charge(flaw: Option<Flaw>, term: u64, ledger: &Ledger) -> Option<Kind> {
    let used = (flaw == Some(Flaw::ChargedAgain)).then(|| ledger.raw_usage(NORMAL_QOS)).filter(|&used| used > 0)?;
    let usage = vec![pb::UsageSetting { qos: NORMAL_QOS.into(), raw: used + 1, ..Default::default() }];
    Some(Kind::User(pb::UserCommand {
        request_id: u128::from(term).to_be_bytes().to_vec().into(),
        caller: Some(pb::Caller { user: Some(pb::User::default()), ..Default::default() }),
        kind: Some(pb::user_command::Kind::Accounts(pb::AccountsChange { edits: Vec::new(), usage })),
        ..Default::default()
    }))
}

pub async fn commit(replica: Replica, command: Kind) {
    replica.propose(pb::Command { time: 0, kind: Some(command) }.encode_to_vec().into()).await.ok();
}

/// Starts a plain job's first run on the strength of a decision that may never be committed.
pub fn launch_early(ledger: &mut Ledger) {
    for (job, placement) in ledger.replicas.fresh_starts.clone() {
        ledger.spawned_unbidden(job, &placement);
    }
}
