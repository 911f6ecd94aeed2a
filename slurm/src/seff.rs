//! What `seff` prints: how much of its CPUs and memory a job used.

use muster_proto::pb::{self, JobState};

use crate::options::StepTarget;
use crate::output::text::{Style, clean, long_duration};
use crate::sacct::Setting;
use crate::sacct::fields::{cpu_seconds, duration, total_ms};
use crate::sacct::run::{Run, State};

pub fn filter(target: StepTarget) -> pb::HistoryFilter {
    pb::HistoryFilter { targets: vec![target.into()], with_steps: true, ..Default::default() }
}

/// Of an array's records, its id alone means the one that has that id.
pub fn is_meant(target: StepTarget, view: &pb::RunView) -> bool {
    let record = view.job.as_ref().and_then(|job| job.record.as_ref());
    record.is_some_and(|record| target.task.or(target.component).is_some() || record.id == target.job)
}

pub fn report(view: &pb::RunView, style: Style, site: &pb::SiteConfig) -> Option<String> {
    let setting = Setting::new(style, site);
    let run = Run::new(view, &setting)?;
    let (job, state) = (&run.job, run.state.name());
    let pb::Footprint { cpus, nodes, .. } = *job.footprint();
    let is_pending = run.state == State::Job(JobState::Pending);
    let mut lines = vec![format!("Job ID: {}", job.record.id)];
    lines.extend(job.tasks.is_some().then(|| format!("Array Job ID: {}", job.id_text())));
    lines.push(format!("Cluster: {}", setting.cluster));
    lines.push(format!("User/Group: {}/{}", job.user(), job.group()));
    let exit = if is_pending || run.is_live() { String::new() } else { format!(" (exit code {})", run.exit().code) };
    lines.push(format!("State: {state}{exit}"));
    if cpus == 1 {
        lines.push("Cores: 1".into());
    } else {
        lines.extend([format!("Nodes: {nodes}"), format!("Cores per node: {}", cpus / nodes.max(1))]);
    }
    if is_pending {
        lines.push(format!("Efficiency not available for jobs in the {state} state."));
    } else {
        lines.extend(cpu(&run).into_iter().chain(memory(&run)));
    }
    lines.extend(run.is_live().then(|| format!("WARNING: Efficiency statistics may be misleading for {state} jobs.")));
    Some(lines.iter().map(|line| format!("{}\n", clean(line))).collect())
}

fn cpu(run: &Run) -> [String; 3] {
    let (used_ms, given) = (total_ms(run.usage()), cpu_seconds(run.span.elapsed, run.job.footprint().cpus));
    [
        format!("CPU Utilized: {}", duration(used_ms.saturating_add(500) / 1000)),
        format!(
            "CPU Efficiency: {} of {} core-walltime",
            percent(used_ms as f64 / 1000.0, given as f64),
            duration(given)
        ),
        format!("Job Wall-clock time: {}", long_duration(run.span.elapsed)),
    ]
}

/// The most of any step, as if each of its tasks had reached the highest task's peak at once.
fn memory(run: &Run) -> [String; 2] {
    let peak = |step: &pb::StepSummary| (step.usage.unwrap_or_default().peak_memory, step.tasks);
    let peaks = run.summaries.iter().map(peak).map(|(bytes, tasks)| (bytes.saturating_mul(tasks.into()), tasks));
    let (used, tasks) = peaks.max().unwrap_or((0, 1));
    let footprint = run.job.footprint();
    let (used, given) = (used as f64, footprint.total_memory as f64 * f64::from(1 << 20));
    let (parts, part) = match footprint.memory.map(|memory| memory.per()) {
        Some(pb::MemoryScope::Cpu) => (footprint.cpus, "core"),
        _ => (footprint.nodes, "node"),
    };
    let (estimate, each) = match tasks {
        1 => ("", String::new()),
        _ => (" (estimated maximum)", format!(" ({}/{part})", size(given / f64::from(parts.max(1))))),
    };
    [
        format!("Memory Utilized: {}{estimate}", size(used)),
        format!("Memory Efficiency: {} of {}{each}", percent(used, given), size(given)),
    ]
}

pub(crate) fn percent(part: f64, whole: f64) -> String {
    format!("{:.2}%", if whole > 0.0 { 100.0 * part / whole } else { 0.0 })
}

fn size(bytes: f64) -> String {
    let units =
        [("KB", 1), ("MB", 2), ("GB", 3), ("TB", 4), ("PB", 5)].map(|(name, power)| (name, 1024_f64.powi(power)));
    let (name, unit) = units.into_iter().rfind(|&(_, unit)| bytes >= unit).unwrap_or(units[1]);
    format!("{:.2} {name}", bytes / unit)
}
