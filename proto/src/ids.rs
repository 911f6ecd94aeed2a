//! Identifiers and units.

use std::fmt;

use crate::pb;

/// Unix seconds.
pub type Timestamp = i64;
pub type Seconds = u32;

/// The duration that means "no limit".
pub const UNLIMITED: Seconds = Seconds::MAX;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub u64);

impl JobId {
    pub const MIN: Self = Self(0);
    pub const MAX: Self = Self(u64::MAX);
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl pb::RunId {
    pub fn job_id(self) -> JobId {
        JobId(self.job)
    }
}

impl fmt::Display for pb::RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.epoch, self.job, self.number)
    }
}

impl pb::Run {
    /// Whether some prolog has yet to pass, so that nothing of the job has run.
    pub fn is_waiting(&self) -> bool {
        self.is_in_prolog() || self.awaits_components
    }

    /// Whether one of its own has.
    pub fn is_in_prolog(&self) -> bool {
        self.in_controller_prolog || self.nodes_in_prolog > 0
    }
}

impl pb::Environment {
    /// The bytes that count against its limit. Each item has one more, so that empty ones are bounded too.
    pub fn size(&self) -> usize {
        let variables = self.variables.iter().map(|variable| variable.len());
        let limits = self.limits.iter().map(|limit| limit.name.len() + size_of::<u64>());
        let propagated = self.propagated_limits.iter().flat_map(|list| &list.names).map(String::len);
        variables.chain(limits).chain(propagated).map(|bytes| bytes + 1).sum()
    }
}

impl From<JobId> for pb::JobTarget {
    fn from(id: JobId) -> Self {
        Self { id: id.0, ..Self::default() }
    }
}

impl pb::JobState {
    /// Whether the job will not run again unless someone requeues it.
    pub fn is_finished(self) -> bool {
        self != Self::Pending && !self.has_run()
    }

    /// Whether the job holds resources.
    pub fn has_run(self) -> bool {
        matches!(self, Self::Running | Self::Suspended | Self::Completing | Self::Configuring)
    }
}
