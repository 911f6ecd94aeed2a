//! Drains a node while it has less than its configuration says or fails its health check.

use muster_proto::Timestamp;
use muster_proto::pb::{self, DownCause};

use super::service::{set_reason, system, undrain};
use crate::site::Site;

/// Drains an unfit node, and returns one that was drained only for that. A reason that someone gave stays.
pub(in crate::apply) fn judge_fitness(node: &mut pb::NodeRecord, site: &Site, now: Timestamp) {
    match shortfall(node, site).or_else(|| illness(node)) {
        None if node.short_of_config => undrain(node),
        None => {}
        // Its report is from before it was powered down, and it is judged by the next.
        Some(_) if !node.is_on() => {}
        Some(_) if (node.drain && !node.short_of_config) || node.down() == DownCause::Administrator => {}
        // It is judged again after the reboot.
        Some(_) if node.reboot.is_some() => {
            node.drain = true;
            node.reboot.iter_mut().for_each(|reboot| reboot.drained = true);
        }
        Some(fault) => {
            if node.reason != fault {
                set_reason(node, fault, system(), now);
            }
            (node.drain, node.short_of_config) = (true, true);
        }
    }
}

pub(super) fn illness(node: &pb::NodeRecord) -> Option<String> {
    let cause = &node.report.as_ref()?.unhealthy;
    (!cause.is_empty()).then(|| format!("Health check failed: {cause}"))
}

pub(super) fn shortfall(node: &pb::NodeRecord, site: &Site) -> Option<String> {
    let (report, config) = node.report.as_ref().zip(site.node_named(&node.name))?;
    let measured = !site.selection.trust_declared_nodes;
    if measured && report.cpus < config.cpus {
        return Some(format!("Low CPUs (reported {} < configured {})", report.cpus, config.cpus));
    }
    if measured && report.memory < config.memory {
        return Some(format!("Low RealMemory (reported {} < configured {})", report.memory, config.memory));
    }
    config.gres.iter().find_map(|gres| missing_devices(gres, report))
}

fn missing_devices(gres: &pb::GresConfig, report: &pb::NodeReport) -> Option<String> {
    let too_few = |found, all| format!("gres/{} count reported lower than configured ({found} < {all})", gres.name);
    if gres.detected {
        let found = report.detected_gres.iter().find(|found| found.name == gres.name && found.model == gres.model);
        let found = found.map_or(0, |found| found.count);
        return (found < gres.count).then(|| too_few(found, gres.count));
    }
    let missing: Vec<&str> =
        gres.device_files.iter().filter(|file| report.missing_devices.contains(file)).map(String::as_str).collect();
    let (all, lacking) = (gres.device_files.len() as u64, missing.len() as u64);
    (lacking > 0).then(|| format!("{}: no {}", too_few(all - lacking, all), missing.join(", ")))
}
