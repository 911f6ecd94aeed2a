//! A job's `Reason`: why it waits or ended, in Slurm's words.

use std::borrow::Cow;

use muster_proto::pb::{self, EndCause, Hold, JobState, Reason};

use super::job::Job;
use crate::hostlist;

impl<'a> Job<'a> {
    pub fn reason(&self) -> Cow<'static, str> {
        match self.record.hold() {
            _ if let Some(joint) = &self.joint_reason => joint.clone().into(),
            _ if self.state().is_finished() || self.state() == JobState::Completing => self.end_reason().into(),
            Hold::User => "JobHeldUser".into(),
            Hold::Admin => "JobHeldAdmin".into(),
            Hold::Requeued => "job requeued in held state".into(),
            Hold::RequeueLimit => "JobHoldMaxRequeue".into(),
            Hold::UnknownUser => "user env retrieval failed requeued held".into(),
            Hold::ReservationDeleted => "ReservationDeleted".into(),
            Hold::None if self.is_pending() => self.wait_reason(),
            Hold::None if self.record.shown_state() == JobState::Configuring => "None".into(),
            Hold::None if self.run().is_some_and(pb::Run::is_waiting) => "Prolog".into(),
            Hold::None => "None".into(),
        }
    }

    pub fn clauses(&self) -> &'a [pb::Dependency] {
        self.record.dependencies.as_ref().map_or(&[], |dependencies| &dependencies.clauses)
    }

    pub fn needs_any_clause(&self) -> bool {
        self.record.dependencies.as_ref().is_some_and(|dependencies| dependencies.any)
    }

    /// The leader's reason, or what the record alone shows when the read was stale.
    pub fn wait_cause(&self) -> Reason {
        let failed = self.clauses().iter().filter(|clause| clause.failed).count();
        match self.outlook().reason() {
            Reason::None if self.record.hold() != Hold::None => Reason::Held,
            Reason::None if failed > 0 && (failed == self.clauses().len() || !self.needs_any_clause()) => {
                Reason::DependencyNeverSatisfied
            }
            Reason::None if !self.clauses().is_empty() => Reason::Dependency,
            Reason::None if self.record.not_before > self.style.now => Reason::BeginTime,
            reason => reason,
        }
    }

    fn wait_reason(&self) -> Cow<'static, str> {
        self.name_of(self.wait_cause(), self.outlook().breach.as_ref())
    }

    /// What held a job that ended before it could start.
    pub fn last_wait_reason(&self) -> Option<Cow<'static, str>> {
        let ending = self.record.ending.as_deref().filter(|ending| ending.waited_for() != Reason::None)?;
        Some(self.name_of(ending.waited_for(), ending.breach.as_deref()))
    }

    fn name_of(&self, reason: Reason, breach: Option<&pb::Breach>) -> Cow<'static, str> {
        let unavailable = &self.outlook().unavailable_nodes;
        Cow::Borrowed(match reason {
            // A hold that the record no longer has was released after the last plan.
            Reason::None | Reason::Held => "None",
            Reason::Priority => "Priority",
            Reason::Resources | Reason::Preempting | Reason::Switches => "Resources",
            Reason::Paused => "SchedulingPaused",
            Reason::Licenses => "Licenses",
            Reason::Dependency => "Dependency",
            Reason::DependencyNeverSatisfied => "DependencyNeverSatisfied",
            Reason::BeginTime => "BeginTime",
            Reason::ArrayTaskLimit => "JobArrayTaskLimit",
            Reason::PartitionDown => "PartitionDown",
            Reason::PartitionInactive => "PartitionInactive",
            Reason::PartitionNodeLimit => "PartitionNodeLimit",
            Reason::PartitionTimeLimit => "PartitionTimeLimit",
            Reason::PartitionConfig => "PartitionConfig",
            Reason::BadConstraints => "BadConstraints",
            Reason::Limit => return breach.map_or("AccountingPolicy".into(), |breach| breach.reason().into()),
            Reason::InvalidAccount => "InvalidAccount",
            Reason::InvalidQos => "InvalidQOS",
            Reason::AccountNotAllowed => "AccountNotAllowed",
            Reason::QosNotAllowed => "QOSNotAllowed",
            Reason::Reservation => "Reservation",
            Reason::ReservedForOthers => "ReqNodeNotAvail, May be reserved for other job",
            Reason::ReservedForMaintenance => "ReqNodeNotAvail, Reserved for maintenance",
            Reason::NodesUnavailable if unavailable.is_empty() => "ReqNodeNotAvail",
            Reason::NodesUnavailable => {
                return format!("ReqNodeNotAvail, UnavailableNodes:{}", hostlist::compress(unavailable)).into();
            }
        })
    }

    fn end_reason(&self) -> &'static str {
        match self.record.ending.as_ref().map_or(EndCause::Exited, |ending| ending.cause()) {
            EndCause::Exited if self.exit().signal != 0 => "JobLaunchFailure",
            EndCause::Exited if self.exit().code != 0 => "NonZeroExitCode",
            EndCause::Exited | EndCause::Cancelled | EndCause::Requeued | EndCause::Preempted => "None",
            EndCause::TimeLimit => "TimeLimit",
            EndCause::NodeFailure => "NodeDown",
            EndCause::LaunchFailed | EndCause::NodeCannotLaunch | EndCause::PrologFailed | EndCause::UnknownUser => {
                "JobLaunchFailure"
            }
            EndCause::OutOfMemory => "OutOfMemory",
            EndCause::Deadline => "DeadLine",
            EndCause::Dependency => "DependencyNeverSatisfied",
            EndCause::PartitionRemoved => "PartitionConfig",
        }
    }

    /// What the reason has no room for: the detail of how the run, or else the one before it, ended.
    pub fn system_comment(&self) -> String {
        let previous = || Some(format!("previous run: {}", detail(self.record.previous_ending.as_deref()?)?));
        self.record.ending.as_deref().and_then(detail).or_else(previous).unwrap_or_default()
    }
}

fn detail(ending: &pb::Ending) -> Option<String> {
    let text = match ending.cause() {
        _ if !ending.detail.is_empty() => ending.detail.as_str(),
        EndCause::PrologFailed => "a prolog failed",
        EndCause::UnknownUser => "the job's owner could not be looked up",
        _ => return None,
    };
    Some(if ending.node.is_empty() { text.to_owned() } else { format!("{}: {text}", ending.node) })
}
