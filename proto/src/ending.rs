//! The state that a job keeps once its run is over.

use crate::pb::{self, EndCause, JobState};

impl EndCause {
    pub fn final_state(self, exit: Option<pb::Exit>) -> JobState {
        match self {
            Self::Exited if exit == Some(pb::Exit::default()) => JobState::Completed,
            Self::Exited | Self::LaunchFailed | Self::PrologFailed | Self::UnknownUser => JobState::Failed,
            Self::OutOfMemory => JobState::OutOfMemory,
            Self::TimeLimit => JobState::Timeout,
            Self::NodeFailure | Self::NodeCannotLaunch => JobState::NodeFail,
            Self::Preempted => JobState::Preempted,
            Self::Deadline => JobState::Deadline,
            Self::Cancelled | Self::Requeued | Self::Dependency | Self::PartitionRemoved => JobState::Cancelled,
        }
    }
}
