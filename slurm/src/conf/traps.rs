//! Warnings about settings that are valid, but unlikely together to do what their author meant.

use std::collections::BTreeSet;

use muster_proto::pb;

use super::lines::Place;
use super::report::Report;
use super::setting::Section;

const SLURM_PORT: u32 = 6817;
const SLURM_NODE_PORT: u32 = 6818;
/// Three times the least silence after which an agent dials another replica.
const LEAST_NODE_TIMEOUT: u32 = 3;

pub fn warn(site: &pb::SiteConfig, settings: &Section, whole: &Place, report: &mut Report) {
    let mut warn = |key: &str, applies: bool, cause: &str| {
        if applies {
            report.warn(settings.get(key).map_or_else(|| whole.error(cause), |setting| setting.error(cause)));
        }
    };
    let jobs = site.jobs.unwrap_or_default();
    let selection = site.selection.unwrap_or_default();
    let preemption = site.preemption.unwrap_or_default();
    let partitions = &site.partitions;
    let shares_nodes = selection.unit() != pb::CpuUnit::Node;

    let typed_gres = site.nodes.iter().flat_map(|node| &node.gres).any(|gres| !gres.model.is_empty());
    warn(
        "EnforcePartLimits",
        jobs.enforce_partition_limits() == pb::PartitionLimits::All && typed_gres && partitions.len() > 1,
        "a job that lists several partitions and a typed GRES is refused if any of them lacks that \
         type; ANY lets it queue",
    );
    warn(
        "SelectTypeParameters",
        shares_nodes
            && selection.books_memory
            && jobs.default_memory.is_none()
            && partitions.iter().any(|partition| partition.default_memory.is_none()),
        "memory is booked and there is no DefMemPerCPU, so a job that names no amount takes all of a node's",
    );
    warn(
        "SelectTypeParameters",
        selection.books_memory && site.nodes.iter().any(|node| node.memory == 1),
        "memory is booked, and a node without RealMemory has 1 MiB",
    );
    warn(
        "SelectTypeParameters",
        shares_nodes && settings.has("SelectTypeParameters", "CR_Memory"),
        "CPUs are booked too, unless a partition has OverSubscribe=FORCE",
    );

    let mode = |partition: &pb::PartitionConfig| partition.preempt_mode.unwrap_or(preemption.mode);
    let preemptible = partitions.iter().filter(|partition| mode(partition) != i32::from(pb::PreemptMode::Off));
    let lowest_tier = preemptible.map(|partition| partition.priority_tier).min();
    warn(
        "PreemptType",
        preemption.by_partition_tier
            && !partitions.iter().any(|partition| lowest_tier.is_some_and(|tier| partition.priority_tier > tier)),
        "no job can be preempted, since no partition with a PreemptMode has a lower PriorityTier than another",
    );
    warn(
        "PreemptMode",
        !preemption.by_partition_tier && !preemption.by_qos && lowest_tier.is_some(),
        "no job is preempted without PreemptType=preempt/partition_prio or preempt/qos",
    );

    warn(
        "JobRequeue",
        !jobs.requeue && partitions.iter().any(|partition| mode(partition) == i32::from(pb::PreemptMode::Requeue)),
        "under PreemptMode=REQUEUE, a preempted job that lacks --requeue is cancelled",
    );

    let confinement = site.execution.as_ref().and_then(|it| it.confinement.clone()).unwrap_or_default();
    warn(
        "SelectTypeParameters",
        confinement.memory && !selection.books_memory,
        "memory is not booked, so ConstrainRAMSpace lets each job use all of a node's",
    );
    let is_unseen = |gres: &pb::GresConfig| gres.name == "gpu" && gres.device_files.is_empty() && !gres.detected;
    if let Some(node) = site.nodes.iter().find(|node| node.gres.iter().any(is_unseen)) {
        let cause = format!("gres.conf names no File for the GPUs of {}, so ConstrainDevices hides none", node.name);
        warn("GresTypes", confinement.devices, &cause);
    }
    warn(
        "AccountingStorageEnforce",
        partitions.iter().any(|partition| !partition.qos.is_empty())
            && !site.accounting.as_ref().is_some_and(|accounting| accounting.enforce_limits),
        "the limits of a partition's QOS hold only under AccountingStorageEnforce=limits",
    );
    for partition in partitions {
        let default = partition.default_memory.or(jobs.default_memory);
        let is_above = default
            .zip(partition.max_memory.or(jobs.max_memory))
            .is_some_and(|(default, most)| default.per == most.per && default.mebibytes > most.mebibytes);
        warn("", is_above, &format!("the default memory of partition {} is above its most", partition.name));
    }

    let gres: BTreeSet<_> = site.nodes.iter().flat_map(|node| &node.gres).map(|g| (&*g.name, &*g.model)).collect();
    let licenses: BTreeSet<_> = site.licenses.iter().map(|license| &*license.name).collect();
    for pb::TresWeight { tres, .. } in site.priority.iter().flat_map(|priority| &priority.tres_weights) {
        let declared = match tres.split_once('/') {
            Some(("license", name)) => licenses.contains(name),
            Some((_, name)) => match name.split_once(':') {
                Some(typed) => gres.contains(&typed),
                None => gres.range((name, "")..).next().is_some_and(|(known, _)| *known == name),
            },
            None => true,
        };
        warn("PriorityWeightTRES", !declared, &format!("no Licenses or Gres declares {tres}, so it adds nothing"));
    }

    warn(
        "SlurmdTimeout",
        (1..LEAST_NODE_TIMEOUT).contains(&site.node_policy.unwrap_or_default().timeout),
        "an agent can take over a second to leave a frozen replica, so below 3 a healthy node may be declared down",
    );

    let takes_dynamic =
        partitions.iter().any(|partition| partition.takes_all_nodes || !partition.node_features.is_empty());
    warn("", site.nodes.is_empty() && !takes_dynamic, "no NodeName line declares a node, so no job can run");
    warn("", partitions.is_empty(), "no PartitionName line declares a partition, so no job can run");
    warn(
        "",
        !partitions.is_empty()
            && !partitions.iter().any(|partition| partition.is_default)
            && !settings.has("JobSubmitPlugins", "lua"),
        "no partition has Default=YES, so every job must name one",
    );
    warn(
        "StateSaveLocation",
        settings.get("StateSaveLocation").is_some()
            && site.controllers.iter().any(|other| other.host != site.controllers[0].host),
        "each replica keeps its own copy here, so this should be a local disk rather than a shared one",
    );
    warn(
        "SlurmctldPort",
        site.controllers.iter().any(|controller| controller.port == SLURM_PORT),
        "this is Slurm's port, so the two cannot share a host; without this key Muster uses 7817",
    );
    warn(
        "SlurmdPort",
        site.nodes.iter().any(|node| node.port == SLURM_NODE_PORT),
        "6818 is slurmd's port, so the two cannot share a node; by default Muster uses 7819",
    );
}
