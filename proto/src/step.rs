//! Steps' ids, and the sizes that both ends of a step's connection rely on.

use std::fmt;

use crate::pb;

/// The id under which a batch script counts as a step.
pub const BATCH: u32 = u32::MAX - 4;
/// The id of the step that holds `salloc`'s shell under `use_interactive_step`.
pub const INTERACTIVE: u32 = u32::MAX - 5;

/// How many bytes of input a node holds for its tasks. Signals and MPI never wait behind more.
pub const INPUT_WINDOW: usize = 1 << 20;
/// The value that a supervisor queues with a signal for all of a job, so that `srun` does not pass it on.
pub const SIGNAL_FOR_ALL: i32 = 0x4d75_7374;

/// Shows a step's id as it stands after the job's and a dot.
pub struct Name(pub u32);

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            BATCH => f.pad("batch"),
            INTERACTIVE => f.pad("interactive"),
            id => id.fmt(f),
        }
    }
}

pub fn parse(name: &str) -> Option<u32> {
    match name {
        "batch" => Some(BATCH),
        "interactive" => Some(INTERACTIVE),
        _ => name.parse().ok(),
    }
}

impl From<pb::node_call::Kind> for pb::NodeCall {
    fn from(kind: pb::node_call::Kind) -> Self {
        Self { kind: Some(kind) }
    }
}

impl From<pb::node_notice::Kind> for pb::NodeNotice {
    fn from(kind: pb::node_notice::Kind) -> Self {
        Self { kind: Some(kind) }
    }
}

impl pb::Exit {
    /// As a shell reports it.
    pub fn status(self) -> i32 {
        if self.signal == 0 { self.code } else { 128 + self.signal }
    }

    /// Any death by a signal is worse than any exit code.
    pub fn worst(self, other: Self) -> Self {
        std::cmp::max_by_key(self, other, |exit| (exit.signal, exit.code))
    }
}

impl pb::StepPlan {
    pub fn tasks(&self) -> u32 {
        self.shares.iter().map(|share| share.ranks.len() as u32).sum()
    }
}

impl pb::Launch {
    pub fn placement(&self) -> Option<&pb::Placement> {
        self.job.as_ref()?.record.as_ref()?.run.as_ref()?.placement.as_ref()
    }
}

impl pb::RunDone {
    /// Whether the job itself brought the run to an end, rather than a fault of the node's.
    pub fn is_jobs_own(&self) -> bool {
        use pb::EndCause::{Cancelled, Exited, LaunchFailed, OutOfMemory, TimeLimit};
        matches!(self.cause(), Exited | Cancelled | TimeLimit | OutOfMemory | LaunchFailed)
    }
}
