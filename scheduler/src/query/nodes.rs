//! Nodes and licenses as commands see them.

use muster_proto::{MILLION, pb};

use crate::accounts::billing::bill;
use crate::site::Site;
use crate::state::State;

impl Site {
    /// The seconds for which a confirmed heartbeat lets a node run jobs. 0 if it needs no lease.
    pub fn lease(&self) -> u32 {
        if self.node_policy.fence { self.node_policy.timeout } else { 0 }
    }
}

impl State {
    /// The longest lease that a node may hold, under this configuration or an earlier one.
    pub fn longest_lease(&self) -> u32 {
        self.site.lease().max(self.cluster.earlier_lease)
    }

    /// While leases of an earlier configuration may be out: the longest, and the number of the latest change.
    pub fn earlier_lease(&self) -> Option<(u32, u32)> {
        (self.cluster.earlier_lease > 0).then_some((self.cluster.earlier_lease, self.cluster.lease_changes))
    }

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
        let reservations =
            || self.reservations.on_node(name).map(|(each, _)| each).filter(|each| each.is_on(self.time()));
        let whole = config.tres();
        let bills = self.site.partitions_of(index).iter().map(|&p| bill(&self.site, self.site.partition(p), &whole));
        Some(pb::NodeView {
            billing: bills.max().unwrap_or(u64::from(config.cpus) * MILLION),
            config: Some(config.clone()),
            record: self.node(name).cloned(),
            partitions: self.site.partitions_of(index).iter().map(|&p| self.site.partition(p).name.clone()).collect(),
            allocated_cpus: occupancy.used_cpus(),
            allocated_memory: occupancy.used_memory(),
            allocated_gres: config.gres.iter().enumerate().map(allocated).filter(|gres| gres.count > 0).collect(),
            runs: self.runs_on(name).count() as u32,
            completing_runs: completing.count() as u32,
            load: None,
            reservations: reservations().map(|each| each.name.clone()).collect(),
            maintenance: reservations().any(|each| each.has(pb::ReservationFlag::Maint)),
        })
    }

    pub fn license_views(&self) -> Vec<pb::LicenseView> {
        let view = |license: &pb::LicenseCount| pb::LicenseView {
            name: license.name.clone(),
            total: self.license_total(&license.name).unwrap_or(0),
            used: self.licenses_used(&license.name),
            configured: license.count,
            reserved: (self.reservations.license_holds(&license.name).filter(|(on, _)| on.contains(&self.time())))
                .filter_map(|(_, hold)| hold.amount)
                .fold(0, u64::saturating_add),
        };
        self.site.config().licenses.iter().map(view).collect()
    }
}
