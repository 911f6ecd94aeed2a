//! Nodes, partitions, reservations, licenses and the configuration as JSON.

use itertools::Itertools;
use muster_proto::pb::{self, MemoryScope};
use serde_json::Value;

use super::{bare, flags, minutes, object};
use crate::output::node::{Node, preempt_mode};
use crate::output::partition::Partition;
use crate::output::reservation as reserved;
use crate::{conf, hostlist, tres};

/// `gres_types` are the cluster's.
pub fn node(node: Node, gres_types: &[String]) -> Value {
    let Node { view, config, record } = node;
    let report = record.report.clone().unwrap_or_default();
    let next_state = node.next_state().map_or("invalid", |next| if next == "DOWN" { "down" } else { "idle" });
    object! {
        "active_features": bare(node.features()),
        "address": config.address,
        "alloc_cpus": view.allocated_cpus,
        "alloc_memory": view.allocated_memory,
        "architecture": report.architecture,
        "boards": 1,
        "boot_time": report.booted,
        "burstbuffer_network_address": "",
        "comment": "",
        "cores": config.cores_per_socket,
        "cpu_binding": 0,
        "cpu_load": view.load.as_ref().map(|load| load.cpu_load),
        "cpus": config.cpus,
        "extra": "",
        "features": bare(node.features()),
        "free_memory": view.load.as_ref().map(|load| load.free_memory),
        "gres": bare(node.gres()),
        "gres_drained": "N/A",
        "gres_used": bare(node.gres_used(gres_types)),
        "hostname": config.hostname,
        "idle_cpus": config.cpus.saturating_sub(view.allocated_cpus),
        "last_busy": node.last_busy(),
        "mcs_label": "",
        "name": config.name,
        "next_state_after_reboot": next_state,
        "next_state_after_reboot_flags": Value::Array(Vec::new()),
        "operating_system": report.os,
        "owner": Value::Null,
        "partitions": view.partitions,
        "port": node.port(),
        "real_memory": config.memory,
        "reason": record.reason,
        "reason_changed_at": record.reason_time,
        "reason_set_by_user": node.reason_user().map(|user| &user.name),
        "slurmd_start_time": report.agent_started,
        "slurmd_version": report.version,
        "sockets": config.sockets,
        "state": node.base_names().0,
        "state_flags": node.flags().map(|flag| flag.0.to_uppercase()).collect_vec(),
        "temporary_disk": config.tmp_disk,
        "threads": config.threads_per_core,
        "tres": node.tres(),
        "tres_used": Some(node.tres_used()).filter(|used| !used.is_empty()),
        "tres_weighted": view.allocated_cpus,
        "weight": config.weight,
    }
}

pub fn partition(whole: &Partition) -> Value {
    let partition = whole.config;
    let memory = |amount: Option<pb::MemoryAmount>, scope| {
        amount.filter(|amount| amount.mebibytes > 0 && amount.per() == scope).map(|amount| amount.mebibytes)
    };
    let flags = flags([
        (partition.is_default, "default"),
        (partition.hidden, "hidden"),
        (whole.refuses_root(), "no_root"),
        (partition.root_only, "root_only"),
        (partition.least_loaded_nodes, "least_loaded_nodes"),
        (partition.exclusive_user, "exclusive_user"),
    ]);
    let preemption = preempt_mode(partition, whole.site).to_lowercase().replace("off", "disabled");
    object! {
        "allowed_accounts": partition.allow_accounts.join(","),
        "allowed_allocation_nodes": "",
        "allowed_groups": partition.allow_groups.join(","),
        "allowed_qos": partition.allow_qos.join(","),
        "alternative": "",
        "billing_weights": tres::show_weights(&partition.billing_weights),
        "default_memory_per_cpu": memory(partition.default_memory, MemoryScope::Cpu),
        "default_memory_per_node": memory(partition.default_memory, MemoryScope::Node),
        "default_time_limit": partition.default_time.and_then(minutes),
        "denied_accounts": partition.deny_accounts.join(","),
        "denied_qos": partition.deny_qos.join(","),
        "flags": flags,
        "max_time_limit": minutes(partition.max_time),
        "maximum_cpus_per_node": partition.max_cpus_per_node,
        "maximum_memory_per_cpu": memory(partition.max_memory, MemoryScope::Cpu),
        "maximum_memory_per_node": memory(partition.max_memory, MemoryScope::Node),
        "maximum_nodes_per_job": partition.max_nodes,
        "min_nodes_per_job": partition.min_nodes,
        "name": partition.name,
        "nodes": hostlist::compress(&partition.nodes),
        "over_time_limit": partition.over_time_limit.and_then(minutes),
        "preemption_grace_time": partition.grace_time,
        "preemption_mode": [preemption],
        "priority_job_factor": partition.priority_job_factor,
        "priority_tier": partition.priority_tier,
        "qos": partition.qos,
        "state": whole.state(),
        "total_cpus": whole.cpus(),
        "total_nodes": partition.nodes.len(),
        "tres": whole.tres(),
    }
}

pub fn reservation(view: &pb::ReservationView) -> Value {
    let Some(reservation) = &view.reservation else { return Value::Null };
    object! {
        "accounts": reservation.accounts.join(","),
        "burst_buffer": "",
        "core_count": view.cores,
        "core_spec_cnt": 0,
        "end_time": reservation.end,
        "features": reservation.features.join("&"),
        "flags": reserved::flags(reservation).split_terminator(',').collect_vec(),
        "groups": "",
        "licenses": reserved::licenses(reservation),
        "max_start_delay": 0,
        "name": reservation.name,
        "node_count": reservation.nodes.len(),
        "node_list": bare(reserved::nodes(reservation)),
        "partition": reservation.partition,
        "start_time": reservation.start,
        "tres": reserved::tres(view),
        "users": reservation.users.join(","),
        "watts": Value::Null,
    }
}

pub fn license(license: &pb::LicenseView) -> Value {
    object! {
        "Free": license.total.saturating_sub(license.used),
        "LicenseName": license.name,
        "Remote": false,
        "Reserved": license.reserved,
        "Total": license.total,
        "Used": license.used,
    }
}

pub fn switch(switch: &crate::output::topology::Switch) -> Value {
    object! {
        "level": switch.level,
        "name": switch.config.name,
        "nodes": hostlist::compress(&switch.nodes),
        "switches": hostlist::compress(&switch.config.switches),
    }
}

/// The keys and values of `scontrol show config`, as it spells them.
pub fn config(config: &pb::ConfigVersion) -> Value {
    let text = conf::show(config);
    text.lines().filter_map(|line| line.split_once(" = ")).map(|(key, value)| (key.trim_end(), value)).collect()
}
