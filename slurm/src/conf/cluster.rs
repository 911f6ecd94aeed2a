//! The settings that concern the whole cluster, with their defaults.

use muster_proto::{UNLIMITED, limits, pb};

use super::Error;
use super::execution::over_time;
use super::lines::Place;
use super::report::Report;
use super::setting::{LONG, MEBIBYTES, SHORT, Section, Setting};
use crate::size;

pub const PREEMPT_MODES: [(&str, pb::PreemptMode); 4] = [
    ("OFF", pb::PreemptMode::Off),
    ("CANCEL", pb::PreemptMode::Cancel),
    ("REQUEUE", pb::PreemptMode::Requeue),
    ("SUSPEND", pb::PreemptMode::Suspend),
];

/// Each with its unit of CPU, and whether it books memory.
pub const CONSUMABLES: [(&str, (pb::CpuUnit, bool)); 7] = [
    ("CR_CPU", (pb::CpuUnit::Thread, false)),
    ("CR_CPU_Memory", (pb::CpuUnit::Thread, true)),
    ("CR_Core", (pb::CpuUnit::Core, false)),
    ("CR_Core_Memory", (pb::CpuUnit::Core, true)),
    ("CR_Socket", (pb::CpuUnit::Socket, false)),
    ("CR_Socket_Memory", (pb::CpuUnit::Socket, true)),
    ("CR_Memory", (pb::CpuUnit::Thread, true)),
];

pub fn name(settings: &Section) -> Result<String, Error> {
    let name = settings.read("ClusterName", |name| Ok(name.name(&name.value)?.to_lowercase()))?;
    Ok(name.unwrap_or_else(|| "muster".into()))
}

pub fn licenses(settings: &Section) -> Result<Vec<pb::LicenseCount>, Error> {
    let Some(list) = settings.get("Licenses") else {
        return Ok(Vec::new());
    };
    let mut licenses: Vec<pb::LicenseCount> = Vec::new();
    let mut positions = std::collections::HashMap::new();
    for item in list.items().flat_map(|item| item.split_terminator(';')) {
        let setting = list.part(item);
        let (name, count) = item.split_once([':', '*']).unwrap_or((item, "1"));
        let count: u32 = size::parse_digits(count).ok_or_else(|| setting.error("expected NAME[:COUNT]"))?;
        let position = *positions.entry(setting.name(name)?).or_insert_with(|| {
            licenses.push(pb::LicenseCount { name: name.to_owned(), count: 0 });
            licenses.len() - 1
        });
        licenses[position].count += u64::from(count);
    }
    Ok(licenses)
}

pub fn selection(settings: &Section) -> Result<pb::SelectionConfig, Error> {
    const PARAMETERS: &str = "SelectTypeParameters";
    let kinds = [("linear", true), ("cons_tres", false), ("cons_res", false)];
    let linear = settings.one_of("SelectType", &kinds)?.unwrap_or(false);
    let (unit, books_memory) = settings.one_of(PARAMETERS, &CONSUMABLES)?.unwrap_or((pb::CpuUnit::Core, !linear));
    Ok(pb::SelectionConfig {
        unit: if linear { pb::CpuUnit::Node } else { unit }.into(),
        books_memory,
        one_task_per_core: settings.has(PARAMETERS, "CR_ONE_TASK_PER_CORE"),
        least_loaded_nodes: settings.has(PARAMETERS, "CR_LLN"),
        trust_declared_nodes: settings.has("SlurmdParameters", "config_overrides") || settings.has("FastSchedule", "2"),
    })
}

pub fn jobs(settings: &Section, report: &mut Report) -> Result<pb::JobConfig, Error> {
    use pb::PartitionLimits::{All, Any, No};
    let enforcement = settings.read("EnforcePartLimits", |setting| match setting.flag() {
        Ok(enforces) => Ok(if enforces { Any } else { No }),
        Err(_) => setting.choice(&[("NO", No), ("ANY", Any), ("ALL", All)]),
    })?;
    let max_script_bytes = scheduler_parameter(settings, "max_script_size", 1)?;
    if let Some(size) = settings.word("SchedulerParameters", "max_script_size")
        && max_script_bytes.is_some_and(|bytes| bytes as usize > limits::SCRIPT_BYTES)
    {
        report.warn(size.error(format!("no script may have over {} MiB", limits::SCRIPT_BYTES >> 20)));
    }
    Ok(pb::JobConfig {
        first_job_id: settings.number("FirstJobId", 1..=u64::from(LONG))?.unwrap_or(1),
        max_array_size: settings.number("MaxArraySize", 0..=limits::ARRAY_INDEX + 1)?.unwrap_or(1001),
        max_job_count: settings.limit("MaxJobCount", u64::MAX)?.flatten(),
        min_job_age: settings.amount("MinJobAge", 0..=LONG)?.unwrap_or(300),
        requeue: settings.flag("JobRequeue")?.unwrap_or(true),
        max_requeues: settings.amount("MaxBatchRequeue", 0..=LONG)?.unwrap_or(5),
        requeue_delay: scheduler_parameter(settings, "requeue_delay", 0)?.unwrap_or(120),
        kill_wait: settings.amount("KillWait", 0..=SHORT)?.unwrap_or(30),
        disable_root_jobs: settings.flag("DisableRootJobs")?.unwrap_or(false),
        enforce_partition_limits: enforcement.unwrap_or(No).into(),
        default_memory: settings.memory("DefMem")?.flatten(),
        max_memory: settings.memory("MaxMem")?.flatten(),
        default_cpus_per_gpu: settings.limit("DefCpuPerGPU", SHORT)?.flatten(),
        default_memory_per_gpu: settings.limit("DefMemPerGPU", MEBIBYTES)?.flatten(),
        kill_invalid_dependencies: ["SchedulerParameters", "DependencyParameters"]
            .iter()
            .any(|key| settings.has(key, "kill_invalid_depend")),
        over_time_limit: settings.read("OverTimeLimit", over_time)?.unwrap_or(0),
        max_script_bytes,
    })
}

fn scheduler_parameter(settings: &Section, word: &'static str, least: u32) -> Result<Option<u32>, Error> {
    settings.word("SchedulerParameters", word).map(|word| word.number(least..=LONG)).transpose()
}

pub fn node_policy(settings: &Section) -> Result<pb::NodePolicy, Error> {
    let timeout = settings.amount("SlurmdTimeout", 0..=SHORT)?.unwrap_or(300);
    let fence = |policy: &Setting| match policy.choice(&[("requeue", false), ("fence", true)])? {
        true if timeout == 0 => Err(policy.error("a lease lasts SlurmdTimeout, which cannot then be 0")),
        fence => Ok(fence),
    };
    let percent = |brake: &Setting| {
        let percent = size::parse_digits(brake.value.strip_suffix('%').unwrap_or(&brake.value));
        let percent = percent.filter(|percent| (1..100).contains(percent)).or(brake.is("off").then_some(0));
        percent.ok_or_else(|| brake.error("expected a share from 1% to 99%, or off"))
    };
    Ok(pb::NodePolicy {
        timeout,
        fence: settings.read("NodeLossPolicy", fence)?.unwrap_or(false),
        brake_percent: settings.read("NodeLossBrake", percent)?.unwrap_or(50),
        brake_min_nodes: settings.number("NodeLossBrakeMinNodes", 1..=LONG)?.unwrap_or(5),
        return_to_service: settings.number("ReturnToService", 0..=2)?.unwrap_or(0),
    })
}

pub fn planner(settings: &Section) -> Result<pb::PlannerConfig, Error> {
    Ok(pb::PlannerConfig {
        reserve_depth: scheduler_parameter(settings, "reserve_depth", 1)?.unwrap_or(100),
        backfill: settings.one_of("SchedulerType", &[("backfill", true), ("builtin", false)])?.unwrap_or(true),
        max_switch_wait: scheduler_parameter(settings, "max_switch_wait", 0)?.unwrap_or(300),
    })
}

/// The cluster's, or a partition's.
pub fn preempt_mode(settings: &Section) -> Result<Option<pb::PreemptMode>, Error> {
    settings.one_of("PreemptMode", &[&PREEMPT_MODES[..], &[("ON", pb::PreemptMode::Suspend)]].concat())
}

pub fn preemption(settings: &Section) -> Result<pb::PreemptionConfig, Error> {
    const PARAMETERS: &str = "PreemptParameters";
    let exempt_time = settings.read("PreemptExemptTime", Setting::duration)?;
    let reclaiming = [("reclaim_licenses", true), ("no_reclaim_licenses", false)];
    let by_qos = settings.one_of("PreemptType", &[("partition_prio", false), ("qos", true)])?;
    Ok(pb::PreemptionConfig {
        by_partition_tier: by_qos == Some(false),
        by_qos: by_qos == Some(true),
        mode: preempt_mode(settings)?.unwrap_or_default().into(),
        // In Slurm, -1 here means none rather than for ever.
        exempt_time: exempt_time.filter(|&time| time != UNLIMITED).unwrap_or(0),
        reclaim_licenses: settings.one_of(PARAMETERS, &reclaiming)?.unwrap_or(true),
        suspend_releases_licenses: settings.has(PARAMETERS, "suspend_releases_licenses"),
        youngest_first: settings.has(PARAMETERS, "youngest_first")
            || settings.has("SchedulerParameters", "preempt_youngest_first"),
    })
}

pub fn submit_policy(
    settings: &Section,
    file: Option<pb::ConfigFile>,
    report: &mut Report,
) -> Result<pb::SubmitPolicyConfig, Error> {
    let mut script = String::new();
    match (settings.word("JobSubmitPlugins", "lua"), file) {
        (Some(_), Some(file)) => script = file.path,
        (Some(word), None) => {
            report.missing(word.place.error("JobSubmitPlugins=lua: there is no job_submit.lua beside slurm.conf"))?;
        }
        (None, Some(file)) => {
            report.warn(Place::whole(&file.path).error("it is not run without JobSubmitPlugins=lua"));
        }
        (None, None) => {}
    }
    // Commands give up after a minute.
    let milliseconds = |setting: &Setting| {
        let seconds = setting.value.parse::<f64>().ok().filter(|seconds| (0.001..=30.0).contains(seconds));
        let seconds = seconds.ok_or_else(|| setting.error("expected seconds, from 0.001 to 30"))?;
        Ok((seconds * 1000.0).round() as u32)
    };
    let mebibytes = |setting: &Setting| {
        let size = size::parse_mebibytes(&setting.value).and_then(|size| u32::try_from(size).ok());
        size.filter(|&size| size > 0).ok_or_else(|| setting.error("expected a size such as 256M"))
    };
    let accepts = |setting: &Setting| setting.choice(&[("refuse", false), ("accept", true)]);
    Ok(pb::SubmitPolicyConfig {
        script,
        accept_on_error: settings.read("JobSubmitOnError", accepts)?.unwrap_or(false),
        time_budget_ms: settings.read("JobSubmitTimeout", milliseconds)?.unwrap_or(5000),
        memory_budget: settings.read("JobSubmitMemory", mebibytes)?.unwrap_or(256),
    })
}
