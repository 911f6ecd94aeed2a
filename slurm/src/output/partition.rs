//! A partition with its nodes: the totals that `scontrol show partition` gives, as text or as JSON.

use std::collections::HashMap;

use itertools::Itertools;
use muster_proto::pb;
use muster_proto::tres::{self, Tres};

use super::text;

pub struct Partition<'a> {
    pub config: &'a pb::PartitionConfig,
    pub site: &'a pb::SiteConfig,
    members: Vec<&'a pb::NodeConfig>,
}

/// The partitions of `site` that are `wanted`.
pub fn select(site: &pb::SiteConfig, wanted: impl Fn(&str) -> bool) -> Vec<Partition<'_>> {
    let nodes: HashMap<_, _> = site.nodes.iter().map(|node| (&node.name, node)).collect();
    let chosen = site.partitions.iter().filter(|config| wanted(&config.name));
    let members =
        |config: &pb::PartitionConfig| config.nodes.iter().filter_map(|name| nodes.get(name)).copied().collect();
    chosen.map(|config| Partition { config, site, members: members(config) }).collect()
}

impl Partition<'_> {
    pub fn state(&self) -> &'static str {
        self.config.state().as_str_name().trim_start_matches("PARTITION_STATE_")
    }

    pub fn cpus(&self) -> u64 {
        self.members.iter().map(|node| u64::from(node.cpus)).sum()
    }

    pub fn refuses_root(&self) -> bool {
        self.config.disable_root_jobs.unwrap_or(self.site.jobs.as_ref().is_some_and(|jobs| jobs.disable_root_jobs))
    }

    pub fn tres(&self) -> String {
        let Self { members, site, .. } = self;
        let memory = text::memory(members.iter().fold(0, |sum: u64, node| sum.saturating_add(node.memory)));
        let gres = members.iter().flat_map(|node| &node.gres).map(|gres| (gres.name.as_str(), gres.count));
        let (billing, gres) = (text::billing_tres(self.bill_for_all()), text::gres_tres(gres));
        let licenses = site.licenses.iter().map(|each| format!(",license/{}={}", each.name, each.count)).join("");
        format!("cpu={},mem={memory},node={}{billing}{gres}{licenses}", self.cpus(), members.len())
    }

    fn bill_for_all(&self) -> u64 {
        let mut all = Tres::new();
        self.members.iter().flat_map(|node| node.tres()).for_each(|(name, amount)| tres::add(&mut all, &name, amount));
        tres::add_licenses(&mut all, &self.site.licenses);
        self.config.bill(&all, self.site.priority.as_ref().is_some_and(|priority| priority.bills_largest))
    }
}
