//! The text of `scontrol show config`: the settings that are in force, under Slurm's names.

pub(super) mod accounting;
mod execution;

use itertools::Itertools;
use jiff::tz::TimeZone;
use muster_proto::{UNLIMITED, pb};

use super::cluster::{CONSUMABLES, PREEMPT_MODES};
use crate::output::text::{Style, long_duration};

type Row = (String, String);

pub fn show(config: &pb::ConfigVersion) -> String {
    let blank = pb::SiteConfig::default();
    let site = config.site.as_ref().unwrap_or(&blank);
    let running = site.execution.clone().unwrap_or_default();
    let confinement = running.confinement.clone().unwrap_or_default();
    let mut rows = [cluster(site), jobs(site), planning(site), priority(site), accounting::rows(site)].concat();
    rows.extend(execution::programs(&running));
    rows.extend(site.power.iter().flat_map(execution::power));
    rows.extend(site.tokens.map(execution::tokens));
    rows.extend(running.steps.iter().flat_map(execution::steps));
    rows.extend(execution::plugins(&confinement));
    rows.push(row("ConfigVersion", config.version));
    rows.push(list("SLURM_CONF", config.files.iter().flat_map(|all| all.files.first()).map(|file| &file.path)));
    rows.push(row("SLURM_VERSION", crate::SLURM_VERSION));
    rows.sort_by_key(|(key, _)| key.to_ascii_lowercase());
    let committed = Style::new(config.committed, TimeZone::system()).instant(config.committed, "Unknown");
    let mut text = format!("Configuration data as of {committed}\n{}", lines(&rows));
    if execution::has_cgroups(&confinement) {
        text += &format!("\nCgroup Support Configuration:\n{}", lines(&execution::cgroups(&confinement)));
    }
    text
}

fn lines(rows: &[Row]) -> String {
    rows.iter().map(|(key, value)| format!("{key:<23} = {value}\n")).collect()
}

fn row(key: &str, value: impl ToString) -> Row {
    (key.to_owned(), value.to_string())
}

fn seconds(key: &str, value: u32) -> Row {
    row(key, format!("{value} sec"))
}

fn list(key: &str, items: impl IntoIterator<Item = impl std::fmt::Display>) -> Row {
    let text = items.into_iter().join(",");
    row(key, if text.is_empty() { "(null)" } else { &text })
}

fn set_names<'a>(flags: &[(&'a str, bool)]) -> impl Iterator<Item = &'a str> {
    flags.iter().filter(|(_, set)| *set).map(|(name, _)| *name)
}

fn flags(key: &str, flags: &[(&str, bool)]) -> Row {
    list(key, set_names(flags))
}

fn yes_or_no(key: &str, value: bool) -> Row {
    row(key, if value { "Yes" } else { "No" })
}

fn memory(prefix: &str, amount: Option<pb::MemoryAmount>) -> Row {
    let per = if amount.is_some_and(|amount| amount.per() == pb::MemoryScope::Cpu) { "CPU" } else { "Node" };
    limit(&format!("{prefix}Per{per}"), amount.map(|amount| amount.mebibytes))
}

fn limit(key: &str, value: Option<u64>) -> Row {
    row(key, value.map_or("UNLIMITED".into(), |value| value.to_string()))
}

fn cluster(site: &pb::SiteConfig) -> Vec<Row> {
    let daemons = site.daemons.clone().unwrap_or_default();
    let nodes = site.node_policy.unwrap_or_default();
    let policy = site.submit_policy.clone().unwrap_or_default();
    let mut rows = vec![
        row("ClusterName", &site.cluster_name),
        row("SlurmUser", &site.slurm_user),
        list("GresTypes", &site.gres_types),
        list("Licenses", site.licenses.iter().map(|license| format!("{}:{}", license.name, license.count))),
        row("StateSaveLocation", daemons.state_dir),
        row("SlurmdSpoolDir", daemons.spool_dir),
        row("RaftHeartbeat", format!("{} ms", daemons.raft_heartbeat_ms)),
        row("RaftElectionTimeout", format!("{}-{} ms", daemons.raft_election_min_ms, daemons.raft_election_max_ms)),
        seconds("SlurmdTimeout", nodes.timeout),
        row("NodeLossPolicy", if nodes.fence { "fence" } else { "requeue" }),
        row("NodeLossBrake", if nodes.brake_percent == 0 { "off".into() } else { format!("{}%", nodes.brake_percent) }),
        row("NodeLossBrakeMinNodes", nodes.brake_min_nodes),
        row("ReturnToService", nodes.return_to_service),
        flags("JobSubmitPlugins", &[("lua", !policy.script.is_empty())]),
        row("JobSubmitOnError", if policy.accept_on_error { "accept" } else { "refuse" }),
        row("JobSubmitTimeout", format!("{} sec", f64::from(policy.time_budget_ms) / 1000.0)),
        row("JobSubmitMemory", format!("{}M", policy.memory_budget)),
        list("SlurmctldPort", site.controllers.iter().map(|replica| replica.port).unique()),
        // The first node's. `scontrol show node` has each port that is not the default.
        list("SlurmdPort", site.nodes.first().map(|node| node.port)),
        list("RaftPort", site.controllers.iter().map(|replica| replica.raft_port).unique()),
        list("HttpPort", site.controllers.iter().map(|replica| replica.http_port).unique()),
    ];
    for (index, pb::ControllerConfig { name, host, .. }) in site.controllers.iter().enumerate() {
        let value = if name == host { name.clone() } else { format!("{name}({host})") };
        rows.push(row(&format!("SlurmctldHost[{index}]"), value));
    }
    rows
}

fn jobs(site: &pb::SiteConfig) -> Vec<Row> {
    let jobs = site.jobs.unwrap_or_default();
    let mut rows = vec![
        row("FirstJobId", jobs.first_job_id),
        row("MaxArraySize", jobs.max_array_size),
        limit("MaxJobCount", jobs.max_job_count),
        seconds("MinJobAge", jobs.min_job_age),
        row("JobRequeue", u8::from(jobs.requeue)),
        row("MaxBatchRequeue", jobs.max_requeues),
        seconds("KillWait", jobs.kill_wait),
        match jobs.over_time_limit {
            UNLIMITED => row("OverTimeLimit", "UNLIMITED"),
            seconds => row("OverTimeLimit", format!("{} min", seconds / 60)),
        },
        yes_or_no("DisableRootJobs", jobs.disable_root_jobs),
        row("EnforcePartLimits", jobs.enforce_partition_limits().as_str_name().trim_start_matches("PARTITION_LIMITS_")),
        memory("DefMem", jobs.default_memory),
        memory("MaxMem", jobs.max_memory),
        flags("DependencyParameters", &[("kill_invalid_depend", jobs.kill_invalid_dependencies)]),
    ];
    rows.extend(jobs.default_cpus_per_gpu.map(|cpus| row("DefCpuPerGPU", cpus)));
    rows.extend(jobs.default_memory_per_gpu.map(|memory| row("DefMemPerGPU", memory)));
    rows
}

fn planning(site: &pb::SiteConfig) -> Vec<Row> {
    let selection = site.selection.unwrap_or_default();
    let planner = site.planner.unwrap_or_default();
    let preemption = site.preemption.unwrap_or_default();
    let jobs = site.jobs.unwrap_or_default();
    let confinement = site.execution.as_ref().and_then(|execution| execution.confinement.as_ref());
    let parameters = [
        ("reserve_depth", Some(planner.reserve_depth)),
        ("requeue_delay", Some(jobs.requeue_delay)),
        ("max_switch_wait", Some(planner.max_switch_wait)),
        ("max_script_size", jobs.max_script_bytes),
    ];
    let linear = selection.unit() == pb::CpuUnit::Node;
    let consumable = CONSUMABLES.iter().find(|(_, kind)| *kind == (selection.unit(), selection.books_memory));
    let consumable = consumable.map_or("CR_Memory", |(name, _)| name).to_uppercase();
    vec![
        row("SelectType", if linear { "select/linear" } else { "select/cons_tres" }),
        flags(
            "SelectTypeParameters",
            &[
                (&consumable, !linear || selection.books_memory),
                ("CR_ONE_TASK_PER_CORE", selection.one_task_per_core),
                ("CR_CORE_DEFAULT_DIST_BLOCK", confinement.is_some_and(|confinement| confinement.fills_sockets)),
                ("CR_LLN", selection.least_loaded_nodes),
            ],
        ),
        flags("SlurmdParameters", &[("config_overrides", selection.trust_declared_nodes)]),
        row("SchedulerType", if planner.backfill { "sched/backfill" } else { "sched/builtin" }),
        list(
            "SchedulerParameters",
            parameters.iter().filter_map(|(name, value)| Some(format!("{name}={}", (*value)?))),
        ),
        row("TopologyPlugin", if site.switches.is_empty() { "topology/none" } else { "topology/tree" }),
        match (preemption.by_partition_tier, preemption.by_qos) {
            (true, _) => row("PreemptType", "preempt/partition_prio"),
            (_, true) => row("PreemptType", "preempt/qos"),
            _ => row("PreemptType", "preempt/none"),
        },
        flags("PreemptMode", &PREEMPT_MODES.map(|(name, mode)| (name, mode == preemption.mode()))),
        row("PreemptExemptTime", long_duration(preemption.exempt_time)),
        flags(
            "PreemptParameters",
            &[
                ("reclaim_licenses", preemption.reclaim_licenses),
                ("no_reclaim_licenses", !preemption.reclaim_licenses),
                ("send_user_signal", site.execution.as_ref().is_some_and(|execution| execution.warn_preempted)),
                ("suspend_releases_licenses", preemption.suspend_releases_licenses),
                ("youngest_first", preemption.youngest_first),
            ],
        ),
    ]
}

fn priority(site: &pb::SiteConfig) -> Vec<Row> {
    let priority = site.priority.clone().unwrap_or_default();
    let step = |step: &pb::DampingStep| match (f64::from(step.millionths) / 1e6, step.jobs) {
        (factor, 1) => factor.to_string(),
        (factor, jobs) => format!("{factor}x{jobs}"),
    };
    vec![
        row("PriorityType", if priority.multifactor { "priority/multifactor" } else { "priority/basic" }),
        row("PriorityWeightAge", priority.age_weight),
        row("PriorityWeightJobSize", priority.size_weight),
        row("PriorityWeightPartition", priority.partition_weight),
        list("PriorityWeightTRES", priority.tres_weights.iter().map(|term| format!("{}={}", term.tres, term.value()))),
        row("PriorityMaxAge", long_duration(priority.max_age)),
        yes_or_no("PriorityFavorSmall", priority.favor_small),
        flags(
            "PriorityFlags",
            &[
                ("ACCRUE_ALWAYS", priority.accrue_always),
                ("SMALL_RELATIVE_TO_TIME", priority.small_relative_to_time),
                ("MAX_TRES", priority.bills_largest),
                ("NO_NORMAL_ASSOC", priority.raw_association_factor),
                ("NO_NORMAL_QOS", priority.raw_qos_factor),
                ("NO_NORMAL_PART", priority.raw_partition_factor),
                ("NO_NORMAL_TRES", priority.raw_tres_factor),
            ],
        ),
        list("PriorityUserDamping", priority.user_damping.iter().map(step)),
    ]
}
