//! What a job counts for, by what its client asked.

use muster_proto::pb::{self, JobState};

use super::Queued;
use crate::sim::accounting::{GPU_WEIGHT, LICENSE_WEIGHT};
use crate::sim::site::{FIXED_LICENSE, VARIED_LICENSE};

/// The empty one is wall time, as in a limit.
pub const MEASURES: [&str; 9] =
    [RAW, "", "cpu", "mem", "node", "billing", "gres/gpu", "license/ansys", "license/matlab"];
/// `RawUsage`, which is billing with its fraction.
pub const RAW: &str = "raw";

#[derive(Clone, Copy)]
pub struct Need<'a> {
    pub job: &'a Queued,
    pub license: Option<&'a str>,
    /// For how much longer it may run.
    pub seconds: i64,
}

impl Queued {
    /// Of its latest run, or else as it was asked.
    pub fn need(&self, now: i64) -> Need<'_> {
        let Some((run, placement)) = self.record.run.as_deref().and_then(|run| Some((run, run.placement.as_ref()?)))
        else {
            let license = self.wish.license.map(|(name, _)| name);
            return Need { job: self, license, seconds: self.wish.time_limit.into() };
        };
        let until = run.suspension.map_or(now, |suspension| suspension.since);
        let ran = if run.is_waiting() { 0 } else { until - run.started - i64::from(run.time_suspended) };
        let left = if self.record.state() == JobState::Completing { 0 } else { i64::from(placement.time_limit) - ran };
        Need {
            job: self,
            license: placement.licenses.first().map(|license| license.name.as_str()),
            seconds: left.max(0),
        }
    }

    /// One for each license that would do.
    pub fn options(&self, now: i64) -> Vec<Need<'_>> {
        let need = self.need(now);
        match need.license.filter(|_| self.wish.takes_either_license) {
            Some(_) => [FIXED_LICENSE, VARIED_LICENSE].map(|name| Need { license: Some(name), ..need }).into(),
            None => vec![need],
        }
    }

    pub fn shares(&self) -> &[pb::Share] {
        self.run().and_then(|run| run.placement.as_ref()).map_or(&[], |placement| &placement.shares)
    }
}

impl Need<'_> {
    pub fn of(&self, measure: &str) -> f64 {
        let wish = &self.job.wish;
        let nodes = f64::from(wish.nodes);
        match measure {
            "" => 1.0,
            "node" => nodes,
            "cpu" => nodes * f64::from(wish.cpus),
            "mem" => nodes * wish.memory as f64,
            "gres/gpu" => nodes * wish.gpus as f64,
            RAW if wish.partition.has_billing_weights() => {
                self.of("cpu") + GPU_WEIGHT * self.of("gres/gpu") + LICENSE_WEIGHT * self.of("license/ansys")
            }
            RAW => self.of("cpu"),
            "billing" => self.of(RAW).floor(),
            _ if measure.strip_prefix("license/") == self.license => {
                wish.license.map_or(0.0, |(_, count)| count as f64)
            }
            _ => 0.0,
        }
    }
}
