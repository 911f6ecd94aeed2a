//! The rows that say how jobs are run and confined.

use muster_proto::{Seconds, UNLIMITED, pb};

use super::{Row, flags, list, row, seconds};
use crate::conf::confinement::BINDINGS;
use crate::conf::execution::RESOURCE_LIMITS;
use crate::conf::power::SPARED_STATES;
use crate::hostlist;
use crate::output::text::or_null;

fn text(key: &str, value: &str) -> Row {
    row(key, or_null(value))
}

fn timeout(key: &str, value: Seconds) -> Row {
    if value == UNLIMITED { row(key, "UNLIMITED") } else { seconds(key, value) }
}

pub fn power(config: &pb::PowerConfig) -> Vec<Row> {
    let spared = |it: &pb::SparedNodes| {
        hostlist::compress(&it.nodes) + &it.count.map(|count| format!(":{count}")).unwrap_or_default()
    };
    let states = SPARED_STATES.iter().filter(|(_, state)| config.spared_states().any(|spared| spared == *state));
    vec![
        text("SuspendProgram", &config.suspend_program),
        text("ResumeProgram", &config.resume_program),
        text("ResumeFailProgram", &config.resume_fail_program),
        if config.suspend_time == UNLIMITED {
            row("SuspendTime", "INFINITE")
        } else {
            seconds("SuspendTime", config.suspend_time)
        },
        seconds("SuspendTimeout", config.suspend_timeout),
        row("SuspendRate", format!("{} nodes/min", config.suspend_rate)),
        row("ResumeRate", format!("{} nodes/min", config.resume_rate)),
        list("SuspendExcNodes", config.spared_nodes.iter().map(spared)),
        list("SuspendExcParts", &config.spared_partitions),
        list("SuspendExcStates", states.map(|(word, _)| word)),
    ]
}

pub fn tokens(config: pb::TokenConfig) -> Row {
    let longest = config.longest_lifespan.map(|seconds| format!("max_token_lifespan={seconds}"));
    list("AuthAltParameters", config.disabled.then(|| "disable_token_creation".to_owned()).into_iter().chain(longest))
}

pub fn programs(execution: &pb::ExecutionConfig) -> Vec<Row> {
    let health = execution.health_check.clone().unwrap_or_default();
    let states = [("ALLOC", health.when_allocated), ("IDLE", health.when_idle), ("MIXED", health.when_mixed)];
    let contains = execution.confinement.as_ref().is_some_and(has_cgroups);
    let samples = execution.sample_seconds() > 0;
    let mut rows = vec![
        list("Prolog", &execution.prolog),
        list("Epilog", &execution.epilog),
        list("PrologSlurmctld", &execution.controller_prolog),
        list("EpilogSlurmctld", &execution.controller_epilog),
        text("TaskProlog", &execution.task_prolog),
        text("TaskEpilog", &execution.task_epilog),
        flags(
            "PrologFlags",
            &[("Alloc", true), ("Contain", contains), ("DeferBatch", true), ("Serial", execution.serial_prologs)],
        ),
        text("HealthCheckProgram", &health.program),
        seconds("HealthCheckInterval", health.interval),
        flags("HealthCheckNodeState", if states.iter().all(|state| state.1) { &[("ANY", true)] } else { &states }),
        seconds("HealthCheckTimeout", health.timeout_seconds()),
        row("UsePam", if execution.use_pam { "Yes" } else { "No" }),
        row("JobAcctGatherType", if samples { "jobacct_gather/linux" } else { "jobacct_gather/none" }),
        row("JobAcctGatherFrequency", execution.sample_seconds()),
        text("RebootProgram", &execution.reboot_program),
        seconds("ResumeTimeout", execution.reboot_timeout),
        text("MailProg", &execution.mail_program),
        text("MailDomain", &execution.mail_domain),
        text("UnkillableStepProgram", &execution.unkillable_program),
        seconds("UnkillableStepTimeout", execution.unkillable_timeout),
        seconds("GetEnvTimeout", execution.login_timeout),
        match execution.propagated_limits.len() {
            0 => row("PropagateResourceLimits", "NONE"),
            all if all == RESOURCE_LIMITS.len() => row("PropagateResourceLimits", "ALL"),
            _ => list("PropagateResourceLimits", &execution.propagated_limits),
        },
    ];
    if execution.prolog_timeout == execution.epilog_timeout {
        rows.push(timeout("PrologEpilogTimeout", execution.prolog_timeout));
    } else {
        rows.push(timeout("PrologTimeout", execution.prolog_timeout));
        rows.push(timeout("EpilogTimeout", execution.epilog_timeout));
    }
    rows
}

pub fn steps(steps: &pb::StepConfig) -> Vec<Row> {
    let ports = steps.ports.unwrap_or_default();
    vec![
        row("MpiDefault", steps.default_mpi().as_str_name().trim_start_matches("MPI_").to_ascii_lowercase()),
        row("SrunPortRange", format!("{}-{}", ports.first, ports.last)),
        flags("LaunchParameters", &[("use_interactive_step", steps.interactive_step)]),
        text("InteractiveStepOptions", &steps.interactive_step_options),
        row("KillOnBadExit", u8::from(steps.kill_on_bad_exit)),
        seconds("WaitTime", steps.wait_time),
        row("MaxStepCount", steps.max_steps),
        seconds("InactiveLimit", steps.inactive_limit),
        row("JobFileAppend", u8::from(steps.append_output)),
        text("SrunProlog", &steps.prolog),
        text("SrunEpilog", &steps.epilog),
    ]
}

fn has_limits(confinement: &pb::ConfinementConfig) -> bool {
    confinement.cores || confinement.memory || confinement.devices
}

pub fn has_cgroups(confinement: &pb::ConfinementConfig) -> bool {
    confinement.track || has_limits(confinement)
}

pub fn plugins(confinement: &pb::ConfinementConfig) -> Vec<Row> {
    let (binds, limits) = (confinement.bind_tasks, has_limits(confinement));
    let binding = confinement.default_binding.clone().unwrap_or_default();
    let bindings = BINDINGS.map(|(name, kind)| (name, kind == binding.kind()));
    let fallback = BINDINGS.iter().find(|(_, kind)| *kind == confinement.fallback_binding());
    let fallback = fallback.map(|(name, _)| format!("Autobind={name}")).unwrap_or_default();
    vec![
        row("ProctrackType", if has_cgroups(confinement) { "proctrack/cgroup" } else { "proctrack/linuxproc" }),
        flags("TaskPlugin", &[("task/affinity", binds), ("task/cgroup", limits), ("task/none", !binds && !limits)]),
        flags(
            "TaskPluginParam",
            &[&bindings[..], &[("Verbose", binding.verbose), (fallback.as_str(), !fallback.is_empty())]].concat(),
        ),
    ]
}

pub fn cgroups(confinement: &pb::ConfinementConfig) -> Vec<Row> {
    let percent = |key, value: u32| row(key, format!("{value}.0%"));
    let flag = |key, value| row(key, if value { "yes" } else { "no" });
    vec![
        percent("AllowedRAMSpace", confinement.allowed_memory_percent),
        percent("AllowedSwapSpace", confinement.allowed_swap_percent),
        text("CgroupMountpoint", &confinement.cgroup_mount),
        match confinement.cgroup_version {
            0 => row("CgroupPlugin", "autodetect"),
            version => row("CgroupPlugin", format!("cgroup/v{version}")),
        },
        flag("ConstrainCores", confinement.cores),
        flag("ConstrainDevices", confinement.devices),
        flag("ConstrainRAMSpace", confinement.memory),
        flag("ConstrainSwapSpace", confinement.swap),
        percent("MaxRAMPercent", confinement.max_memory_percent),
        percent("MaxSwapPercent", confinement.max_swap_percent),
        row("MinRAMSpace", format!("{} MB", confinement.min_memory)),
    ]
}
