//! Defaults of settings that a configuration leaves unset, so that earlier releases can read it.

use crate::{Seconds, pb};

impl pb::ExecutionConfig {
    /// Between samples of a task's processes. 0 takes none.
    pub fn sample_seconds(&self) -> Seconds {
        self.sample_interval.unwrap_or(30)
    }
}

impl pb::HealthCheckConfig {
    pub fn timeout_seconds(&self) -> Seconds {
        self.timeout.unwrap_or(60)
    }
}
