//! Nodes that slurm.conf does not list. They are part of the configuration in force, and each new one inherits them.

use std::collections::BTreeSet;

use muster_proto::pb::{self, Cause, Refusal};

use crate::machine::Machine;

/// Each registration copies the configuration.
const MOST_NODES: usize = 100_000;

fn add(site: &mut pb::SiteConfig, mut node: pb::NodeConfig) {
    node.gres.retain(|gres| site.gres_types.contains(&gres.name));
    for partition in &mut site.partitions {
        if partition.takes_dynamic(&node.features) {
            partition.nodes.push(node.name.clone());
        }
    }
    site.nodes.push(node);
}

fn remove(site: &mut pb::SiteConfig, names: &BTreeSet<&String>) {
    site.nodes.retain(|node| !names.contains(&node.name));
    site.partitions.iter_mut().for_each(|partition| partition.nodes.retain(|name| !names.contains(name)));
}

/// Gives `next` those of `old` that it does not list itself.
pub(super) fn keep_dynamic_nodes(old: &pb::SiteConfig, next: &mut pb::SiteConfig) {
    let listed: BTreeSet<_> = next.nodes.iter().map(|node| &node.name).collect();
    let kept: Vec<_> = old.nodes.iter().filter(|node| node.dynamic && !listed.contains(&node.name)).cloned().collect();
    kept.into_iter().for_each(|node| add(next, node));
}

impl Machine {
    pub(super) fn register_dynamic(&mut self, registration: pb::Registration) -> Result<(), Refusal> {
        let join_token = self.state.tokens.get(&registration.token).filter(|token| token.user().is_none());
        if join_token.is_none_or(|token| token.has_expired(self.now())) {
            return Err(Cause::AccessDenied.because("the token has expired or been revoked"));
        }
        let node = pb::NodeConfig { dynamic: true, ..registration.node.unwrap_or_default() };
        let site = self.state.site.clone();
        match site.node_named(&node.name) {
            Some(known) if !known.dynamic || *known == node => return Ok(()),
            None if site.nodes().len() >= MOST_NODES => {
                return Err(Cause::InvalidRequest.because(format!("a cluster may have at most {MOST_NODES} nodes")));
            }
            Some(known) if node.cpus < known.cpus || node.memory < known.memory || node.gres != known.gres => {
                self.fail_booting_runs(&node.name, "it came up as another kind of machine");
            }
            _ => {}
        }
        let mut version = site.version().clone();
        let config = version.site.get_or_insert_default();
        remove(config, &[&node.name].into());
        add(config, node);
        self.put_in_force(version, false)
    }

    pub(super) fn delete_nodes(&mut self, names: &BTreeSet<&String>) -> Result<(), Refusal> {
        let mut version = self.state.site.version().clone();
        remove(version.site.get_or_insert_default(), names);
        self.put_in_force(version, false)
    }
}
