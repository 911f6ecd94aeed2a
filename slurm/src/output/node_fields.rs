//! The fields of `sinfo`.

use itertools::Itertools;
use muster_proto::{Seconds, UNLIMITED, pb};

use super::format::Role::{Range, Total};
use super::format::{Field, NO_LETTER};
use super::node::{self, Node, or_unlimited};
use super::summary::Group;
use super::text::{or, short_duration};
use crate::hostlist;

/// A value that all of a group's nodes share.
fn shared(group: &Group, text: impl Fn(Node) -> String) -> String {
    text(group.nodes.first().copied().unwrap_or_else(Node::blank))
}

fn state(group: &Group, text: impl Fn(Node) -> String) -> String {
    group.nodes.first().map_or("n/a".to_owned(), |&node| text(node))
}

fn bounds(group: &Group, value: impl Fn(Node) -> Option<u64>) -> Option<(u64, u64)> {
    group.nodes.iter().filter_map(|&node| value(node)).minmax().into_option()
}

/// The smallest value, with `+` if some node has more.
fn least<N: Into<u64>>(group: &Group, value: impl Fn(&pb::NodeConfig) -> N) -> String {
    let (min, max) = bounds(group, |node| Some(value(node.config).into())).unwrap_or_default();
    format!("{min}{}", if min < max { "+" } else { "" })
}

fn spread(group: &Group, value: fn(&pb::NodeLoad) -> u64, text: fn(u64) -> String) -> String {
    match bounds(group, |node| node.view.load.as_ref().map(value)) {
        None if group.nodes.is_empty() => text(0),
        None => "N/A".to_owned(),
        Some((min, max)) if min == max => text(min),
        Some((min, max)) => format!("{}-{}", text(min), text(max)),
    }
}

fn lowest(group: &Group, value: impl Fn(Node) -> Option<u64>) -> i128 {
    bounds(group, value).map_or(-1, |bounds| bounds.0.into())
}

fn limit(seconds: Seconds) -> String {
    if seconds == UNLIMITED { "infinite".to_owned() } else { short_duration(seconds) }
}

/// Allocated, idle, other and total.
fn node_counts(group: &Group) -> [usize; 4] {
    let busy = group.nodes.iter().filter(|node| node.is_busy()).count();
    let idle = group.nodes.iter().filter(|node| !node.is_busy() && node.takes_jobs()).count();
    [busy, idle, group.nodes.len() - busy - idle, group.nodes.len()]
}

fn cpu_counts(group: &Group) -> String {
    let mut counts = [0; 4];
    for node in &group.nodes {
        let (total, used) = (u64::from(node.config.cpus), u64::from(node.view.allocated_cpus.min(node.config.cpus)));
        counts[0] += used;
        counts[if node.takes_jobs() { 1 } else { 2 }] += total - used;
        counts[3] += total;
    }
    counts.iter().join("/")
}

fn node_list(group: &Group) -> String {
    let mut names = group.nodes.iter().map(|node| &node.config.name).collect_vec();
    hostlist::sort(&mut names);
    hostlist::compress(names)
}

fn availability(group: &Group) -> String {
    match group.partition.state() {
        pb::PartitionState::Up => "up",
        pb::PartitionState::Down => "down",
        pb::PartitionState::Drain => "drain",
        pb::PartitionState::Inactive => "inactive",
    }
    .to_owned()
}

fn job_size(group: &Group) -> String {
    match (group.partition.min_nodes.max(1), group.partition.max_nodes) {
        (min, None) => format!("{min}-infinite"),
        (min, Some(max)) if min == max => min.to_string(),
        (min, Some(max)) => format!("{min}-{max}"),
    }
}

fn topology(group: &Group) -> String {
    [least(group, |c| c.sockets), least(group, |c| c.cores_per_socket), least(group, |c| c.threads_per_core)].join(":")
}

fn state_rank(group: &Group) -> i128 {
    group.nodes.first().map_or(0, |node| node.state_rank())
}

#[rustfmt::skip]
pub fn fields<'a>() -> Vec<Field<Group<'a>>> {
    let field = Field::<Group<'a>>::new;
    let named = |name, header, text| field(NO_LETTER, name, header, text);
    let fields = [
        field('a', "Available", "AVAIL", availability),
        field('A', "NodeAI", "NODES(A/I)", |g| node_counts(g)[..2].iter().join("/")).by(|g| node_counts(g)[0] as i128).role(Total),
        field('b', "features_act", "ACTIVE_FEATURES", |g| shared(g, |n| n.features())),
        field('B', "MaxCPUsPerNode", "MAX_CPUS_PER_NODE", |g| or_unlimited(g.partition.max_cpus_per_node)).natural(),
        field('c', "CPUs", "CPUS", |g| least(g, |c| c.cpus)).by(|g| lowest(g, |n| Some(n.config.cpus.into()))).role(Range),
        field('C', "CPUsState", "CPUS(A/I/O/T)", cpu_counts).by(|g| g.nodes.iter().map(|n| i128::from(n.view.allocated_cpus)).sum()).role(Total),
        field('d', "Disk", "TMP_DISK", |g| least(g, |c| c.tmp_disk)).by(|g| lowest(g, |n| Some(n.config.tmp_disk))).role(Range),
        field('D', "Nodes", "NODES", |g| g.nodes.len().to_string()).natural().role(Total),
        field('e', "FreeMem", "FREE_MEM", |g| spread(g, |l| l.free_memory, |m| m.to_string())).by(|g| lowest(g, |n| Some(n.view.load.as_ref()?.free_memory))).role(Range),
        field('E', "Reason", "REASON", |g| shared(g, |n| or(&n.record.reason, "none"))),
        field('f', "Features", "AVAIL_FEATURES", |g| shared(g, |n| n.features())),
        field('F', "NodeAIOT", "NODES(A/I/O/T)", |g| node_counts(g).iter().join("/")).by(|g| node_counts(g)[0] as i128).role(Total),
        field('g', "Groups", "GROUPS", |g| or(g.partition.allow_groups.join(","), "all")),
        field('G', "Gres", "GRES", |g| shared(g, |n| n.gres())),
        field('h', "OverSubscribe", "OVERSUBSCRIBE", |g| node::over_subscribe(g.partition)),
        field('H', "TimeStamp", "TIMESTAMP", |g| shared(g, |n| g.style.instant(n.record.reason_time, "Unknown"))).by(|g| lowest(g, |n| n.record.reason_time.try_into().ok())),
        field('I', "PriorityJobFactor", "PRIO_JOB_FACTOR", |g| g.partition.priority_job_factor.to_string()).natural(),
        field('l', "Time", "TIMELIMIT", |g| limit(g.partition.max_time)).by(|g| g.partition.max_time.into()),
        field('L', "DefaultTime", "DEFAULTTIME", |g| g.partition.default_time.map_or("n/a".into(), limit)).by(|g| g.partition.default_time().into()),
        field('m', "Memory", "MEMORY", |g| least(g, |c| c.memory)).by(|g| lowest(g, |n| Some(n.config.memory))).role(Range),
        field('M', "PreemptMode", "PREEMPT_MODE", |g| node::preempt_mode(g.partition, g.site).into()),
        field('n', "NodeHost", "HOSTNAMES", |g| shared(g, |n| n.config.hostname.clone())).natural().uncut_header(),
        field('N', "NodeList", "NODELIST", node_list).natural().role(Total).uncut_header(),
        field('o', "NodeAddr", "NODE_ADDR", |g| shared(g, |n| n.config.address.clone())).natural().uncut_header(),
        field('O', "CPUsLoad", "CPU_LOAD", |g| spread(g, |l| l.cpu_load.into(), node::load)).by(|g| lowest(g, |n| Some(n.view.load.as_ref()?.cpu_load.into()))).role(Range),
        field('p', "PriorityTier", "PRIO_TIER", |g| g.partition.priority_tier.to_string()).natural(),
        field('P', "Partition", "PARTITION", |g| format!("{}{}", g.partition.name, if g.partition.is_default { "*" } else { "" })),
        field('r', "Root", "ROOT", |g| if g.partition.root_only { "yes" } else { "no" }.into()),
        field('R', "PartitionName", "PARTITION", |g| g.partition.name.clone()),
        field('s', "Size", "JOB_SIZE", job_size).by(|g| g.partition.max_nodes.unwrap_or(u32::MAX).into()),
        field('S', "AllocNodes", "ALLOCNODES", |_| "all".into()),
        field('t', "StateCompact", "STATE", |g| state(g, |n| n.state(false))).by(state_rank),
        field('T', "StateLong", "STATE", |g| state(g, |n| n.state(true))).by(state_rank),
        field('u', "User", "USER", |g| shared(g, |n| n.reason_user().map_or("Unknown".into(), |u| u.name.clone()))),
        field('U', "UserLong", "USER", |g| shared(g, |n| n.reason_user().map_or("Unknown".into(), |u| format!("{}({})", u.name, u.uid)))),
        field('v', "Version", "VERSION", |g| shared(g, |n| n.record.report.as_ref().map_or("N/A".into(), |r| r.version.clone()))),
        field('V', "Cluster", "CLUSTER", |g| or(&g.style.cluster, "N/A")),
        field('w', "Weight", "WEIGHT", |g| least(g, |c| c.weight)).by(|g| lowest(g, |n| Some(n.config.weight.into()))).role(Range),
        field('X', "Sockets", "SOCKETS", |g| least(g, |c| c.sockets)).natural().role(Range),
        field('Y', "Cores", "CORES", |g| least(g, |c| c.cores_per_socket)).natural().role(Range),
        field('z', "SocketCoreThread", "S:C:T", topology).role(Range),
        field('Z', "Threads", "THREADS", |g| least(g, |c| c.threads_per_core)).natural().role(Range),
        named("AllocMem", "ALLOCMEM", |g| shared(g, |n| n.view.allocated_memory.to_string())).natural(),
        named("Comment", "COMMENT", |_| "(null)".into()),
        named("Extra", "EXTRA", |_| "(null)".into()),
        named("GresUsed", "GRES_USED", |g| shared(g, |n| n.gres_used(if g.nodes.is_empty() { &[] } else { &g.site.gres_types }))),
        named("Port", "PORT", |g| shared(g, |n| n.port().to_string())).natural(),
        named("Priority", "PRIO_TIER", |g| g.partition.priority_tier.to_string()).natural(),
        named("Share", "OVERSUBSCRIBE", |g| node::over_subscribe(g.partition)),
        named("StateComplete", "STATECOMPLETE", |g| state(g, |n| n.full_state())).by(state_rank),
        // The sort key for partitions in the configuration's order.
        named("#P", "PARTITION", |g| g.partition.name.clone()).by(|g| g.position as i128),
    ];
    // Scripts that read `%all` know the capitals' headers with the blank that Slurm puts after them.
    fields.into_iter().map(|field| if field.letter.is_ascii_uppercase() { field.spaced() } else { field }).collect()
}
