//! The values of settings that are stored in parts, or left unset at their defaults.

use crate::{MILLION, Seconds, pb};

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

impl pb::TresWeight {
    pub fn new(tres: String, value: f64) -> Self {
        Self { tres, weight: value as i64, millionths: (value.fract() * MILLION as f64).round() as i32 }
    }

    pub fn value(&self) -> f64 {
        (self.weight as f64 * MILLION as f64 + f64::from(self.millionths)) / MILLION as f64
    }
}

impl pb::PartitionConfig {
    /// Whether it takes a node with these features that slurm.conf does not list.
    pub fn takes_dynamic(&self, features: &[String]) -> bool {
        self.takes_all_nodes || self.node_features.iter().any(|feature| features.contains(feature))
    }
}
