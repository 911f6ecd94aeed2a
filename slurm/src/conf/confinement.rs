//! What confines jobs: the plugins that slurm.conf names, and the limits that cgroup.conf asks of them.

use muster_proto::pb;

use super::lines::Line;
use super::report::Report;
use super::setting::{MEBIBYTES, Section, Setting};
use super::{Error, keys};
use crate::size;

/// The words of `TaskPluginParam` that name a binding.
pub const BINDINGS: [(&str, pb::CpuBindingKind); 4] = [
    ("None", pb::CpuBindingKind::None),
    ("Threads", pb::CpuBindingKind::Threads),
    ("Cores", pb::CpuBindingKind::Cores),
    ("Sockets", pb::CpuBindingKind::Sockets),
];

/// Slurm lets a job's limit be many times its memory.
const MOST_PERCENT: f64 = 1e6;

pub fn read(settings: &Section, cgroup_lines: Vec<Line>, report: &mut Report) -> Result<pb::ConfinementConfig, Error> {
    let mut cgroup = Section::default();
    for line in cgroup_lines {
        report.add(&keys::CGROUP, line, &mut cgroup)?;
    }
    let is_disabled = cgroup.has("CgroupPlugin", "disabled");
    let task_plugin = settings.word("TaskPlugin", "cgroup");
    let mut asks_for_any = false;
    let mut asks_for = |key| -> Result<bool, Error> {
        let Some(setting) = cgroup.get(key) else { return Ok(false) };
        let asked = cgroup.flag(key)? == Some(true);
        asks_for_any |= asked;
        if asked && is_disabled {
            report.warn(setting.error("it has no effect under CgroupPlugin=disabled"));
        } else if asked && task_plugin.is_none() {
            report.warn(setting.error("it has no effect without TaskPlugin=task/cgroup in slurm.conf"));
        }
        Ok(asked && !is_disabled && task_plugin.is_some())
    };
    let (cores, devices) = (asks_for("ConstrainCores")?, asks_for("ConstrainDevices")?);
    let (memory, swap) = (asks_for("ConstrainRAMSpace")?, asks_for("ConstrainSwapSpace")?);
    let pins_tasks = asks_for("TaskAffinity")?;
    if let Some(plugin) = task_plugin.filter(|_| !asks_for_any) {
        report.warn(plugin.place.error("task/cgroup confines nothing, since no cgroup.conf has a Constrain key"));
    }
    let allowed_memory = cgroup.read("AllowedRAMSpace", percent)?;
    let tracks = settings.get("ProctrackType").is_none()
        || [("ProctrackType", "cgroup"), ("PrologFlags", "Contain"), ("PrologFlags", "X11")]
            .into_iter()
            .any(|(key, word)| settings.has(key, word));
    let fallback = settings.word("TaskPluginParam", "Autobind").map(|kind| kind.choice(&BINDINGS));
    Ok(pb::ConfinementConfig {
        track: tracks && !is_disabled,
        bind_tasks: pins_tasks || settings.has("TaskPlugin", "affinity"),
        cores,
        // The kernel bounds swap only together with memory, which Slurm then holds to what the job has.
        memory: memory || swap,
        swap,
        devices,
        allowed_memory_percent: allowed_memory.filter(|_| memory || !swap).unwrap_or(100),
        allowed_swap_percent: cgroup.read("AllowedSwapSpace", percent)?.unwrap_or(0),
        max_memory_percent: cgroup.read("MaxRAMPercent", percent)?.unwrap_or(100),
        max_swap_percent: cgroup.read("MaxSwapPercent", percent)?.unwrap_or(100),
        min_memory: cgroup.read("MinRAMSpace", mebibytes)?.unwrap_or(30),
        cgroup_version: cgroup.one_of("CgroupPlugin", &[("v1", 1), ("v2", 2)])?.unwrap_or(0),
        cgroup_mount: cgroup.read("CgroupMountpoint", Setting::directory)?.unwrap_or("/sys/fs/cgroup".into()),
        default_binding: Some(pb::CpuBinding {
            kind: settings.one_of("TaskPluginParam", &BINDINGS)?.unwrap_or_default().into(),
            verbose: settings.has("TaskPluginParam", "Verbose"),
            lists: Vec::new(),
        }),
        fallback_binding: fallback.transpose()?.unwrap_or_default().into(),
        fills_sockets: settings.has("SelectTypeParameters", "CR_CORE_DEFAULT_DIST_BLOCK"),
    })
}

fn percent(setting: &Setting) -> Result<u32, Error> {
    let number = setting.value.strip_suffix('%').unwrap_or(&setting.value).parse::<f64>().ok();
    let number = number.filter(|number| (0.0..=MOST_PERCENT).contains(number));
    Ok(number.ok_or_else(|| setting.error("expected a percentage such as 100 or 98.5"))?.round() as u32)
}

fn mebibytes(setting: &Setting) -> Result<u64, Error> {
    let size = size::parse_mebibytes(&setting.value).filter(|&size| size <= MEBIBYTES);
    size.ok_or_else(|| setting.error("expected a size such as 30M"))
}
