//! Nodes and licenses as commands see them, and what each agent is told.

use muster_proto::pb;

use crate::job::Job;
use crate::state::State;

const LONGEST_HEARTBEAT_MS: u32 = 10_000;

impl State {
    pub(crate) fn gres_in_use(&self, node: &str) -> impl Iterator<Item = &pb::GresShare> + use<'_> {
        self.runs_on(node).filter_map(|(job, share)| job.placement()?.shares.get(share)).flat_map(|share| &share.gres)
    }

    /// Without its load, which only the leader has.
    pub fn node_view(&self, name: &str) -> Option<pb::NodeView> {
        let index = self.site.node_index(name)?;
        let config = self.site.node(index);
        let occupancy = self.occupancy(config);
        let allocated = |(position, gres): (usize, &pb::GresConfig)| {
            let shares = self.gres_in_use(name).filter(|share| share.name == gres.name && share.model == gres.model);
            let mut devices: Vec<u32> = shares.flat_map(|share| share.devices.iter().copied()).collect();
            devices.sort_unstable();
            pb::GresShare {
                name: gres.name.clone(),
                model: gres.model.clone(),
                count: occupancy.used_gres(position),
                devices,
            }
        };
        let completing = self.runs_on(name).filter(|(job, _)| job.state() == pb::JobState::Completing);
        Some(pb::NodeView {
            config: Some(config.clone()),
            record: self.node(name).cloned(),
            partitions: self.site.partitions_of(index).iter().map(|&p| self.site.partition(p).name.clone()).collect(),
            allocated_cpus: occupancy.used_cpus(),
            allocated_memory: occupancy.used_memory(),
            allocated_gres: config.gres.iter().enumerate().map(allocated).filter(|gres| gres.count > 0).collect(),
            runs: self.runs_on(name).count() as u32,
            completing_runs: completing.count() as u32,
            load: None,
        })
    }

    pub fn license_views(&self) -> Vec<pb::LicenseView> {
        let view = |license: &pb::LicenseCount| pb::LicenseView {
            name: license.name.clone(),
            total: self.license_total(&license.name).unwrap_or(0),
            used: self.licenses_used(&license.name),
            configured: license.count,
        };
        self.site.config().licenses.iter().map(view).collect()
    }

    /// Without its version and launches, which depend on the stream. None for an unknown node.
    pub fn assignment(&self, name: &str) -> Option<pb::Assignment> {
        let config = self.site.config();
        let heartbeat_ms = match self.site.node_policy.timeout {
            0 => LONGEST_HEARTBEAT_MS,
            timeout => (timeout.saturating_mul(1000) / 4).min(LONGEST_HEARTBEAT_MS),
        };
        Some(pb::Assignment {
            epoch: self.cluster.epoch,
            version: 0,
            incarnation: self.node(name)?.report.as_ref().map(|report| report.incarnation.clone()).unwrap_or_default(),
            settings: Some(pb::NodeSettings {
                cluster_name: config.cluster_name.clone(),
                node: self.site.node_named(name).cloned(),
                kill_wait: self.site.jobs.kill_wait,
                heartbeat_ms,
                controllers: config.controllers.clone(),
            }),
            runs: self.runs_on(name).filter_map(|(job, share)| order(job, share)).collect(),
        })
    }
}

fn order(job: &Job, share: usize) -> Option<pb::RunOrder> {
    let run = job.run()?;
    let suspension = run.suspension.unwrap_or_default();
    Some(pb::RunOrder {
        id: run.id,
        batch: share == 0,
        launch: None,
        time_limit: job.placement()?.time_limit,
        stop: job.record.ending.as_deref().cloned(),
        suspension: suspension.sequence,
        suspension_confirmed: suspension.confirmed,
        signals: run.signals.clone(),
    })
}
