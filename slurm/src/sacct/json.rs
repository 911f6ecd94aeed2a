//! `sacct --json`, in the shape of Slurm's `dbv0.0.38`.

use std::io::{self, Write};

use itertools::Itertools;
use muster_proto::tres::Tres;
use muster_proto::{pb, step};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::Setting;
use super::fields::{amount, total_ms};
use super::run::{Run, Span, Step};
use crate::hostlist;
use crate::output::json::{List, minutes};
use crate::output::text::task_set;
use crate::sstat::fields::{Measure, Part, Statistic};

/// Slurm's number for an answer without jobs.
const NOTHING_FOUND: u32 = 9003;

pub(super) fn finish(list: List, out: &mut impl Write) -> io::Result<()> {
    let nothing = json!({
        "description": "Nothing found",
        "error_number": NOTHING_FOUND,
        "error": "Nothing found with query",
        "source": "slurmdb_jobs_get",
    });
    let errors = list.is_empty().then_some(nothing);
    list.finish(out, errors.as_slice())
}

pub(super) fn job(run: &Run, steps: &[Step]) -> Value {
    let (job, request, cluster) = (&run.job, run.job.request(), &run.setting.cluster);
    let tasks = job.tasks.as_deref();
    let array = json!({
        "job_id": job.record.array_id,
        "limits": { "max": { "running": { "tasks": job.throttle() } } },
        "task": tasks.filter(|_| job.folded).map(task_set),
        "task_id": tasks.and_then(pb::TaskSet::only),
    });
    let comment = json!({
        "administrator": request.admin_comment,
        "job": request.comment,
        "system": Some(job.system_comment()).filter(|comment| !comment.is_empty()),
    });
    let mut time = times(run.span, run.usage());
    time["eligible"] = job.eligible().into();
    time["submission"] = job.record.submitted.into();
    time["limit"] = minutes(job.time_limit()).into();
    let flags: &[&str] = match job.placement() {
        None => &[],
        Some(placement) if placement.backfilled => &["CLEAR_SCHEDULING", "STARTED_ON_BACKFILL"],
        Some(_) => &["CLEAR_SCHEDULING", "STARTED_ON_SCHEDULE"],
    };
    let memory = run.asked().memory.map(|memory| memory.mebibytes);
    let (allocated, requested) = (tres(&run.tres(), run.setting), tres(&run.asked_tres(), run.setting));
    Value::from_iter([
        ("account", json!(request.account())),
        ("allocation_nodes", json!(job.shares().len())),
        ("array", array),
        (
            "association",
            json!({ "account": request.account(), "cluster": cluster, "partition": null, "user": job.user() }),
        ),
        ("cluster", json!(cluster)),
        ("comment", comment),
        ("constraints", json!(request.constraint())),
        ("container", Value::Null),
        ("derived_exit_code", exit(Some(run.derived_exit()))),
        ("exit_code", exit(Some(run.exit()))),
        ("flags", json!(flags)),
        ("group", json!(job.group())),
        (
            "het",
            json!({ "job_id": job.record.component.map_or(0, |_| job.record.leader().0), "job_offset": job.record.component.map(|own| own.offset) }),
        ),
        ("job_id", json!(job.record.id)),
        ("kill_request_user", json!(run.cancelled_by().map(|user| &user.name))),
        ("mcs", json!({ "label": "" })),
        ("name", json!(request.name())),
        ("nodes", json!(run.nodes())),
        ("partition", json!(job.partition())),
        ("priority", json!(run.priority())),
        ("qos", json!(run.qos())),
        ("required", json!({ "CPUs": run.asked().cpus, "memory": memory })),
        ("reservation", json!({ "id": run.reservation(), "name": request.reservation })),
        ("state", json!({ "current": run.state.name(), "reason": run.reason() })),
        ("steps", steps.iter().map(|each| step(run, each)).collect()),
        ("time", time),
        ("tres", json!({ "allocated": allocated, "requested": requested })),
        ("user", json!(job.user())),
        ("wckey", json!({ "wckey": request.wckey(), "flags": [] })),
        ("working_directory", json!(request.work_dir())),
    ])
}

fn step(run: &Run, step: &Step) -> Value {
    let summary = step.summary.as_ref();
    let id = if summary.id < step::INTERACTIVE { json!(summary.id) } else { json!(step::Name(summary.id).to_string()) };
    let used = json!({
        "max": usage(summary, Statistic::Most(Part::Amount)),
        "min": usage(summary, Statistic::Least(Part::Amount)),
        "average": usage(summary, Statistic::Average),
        "total": usage(summary, Statistic::Total),
    });
    let written = json!({ "max": [], "min": [], "average": [], "total": [] });
    json!({
        "CPU": { "requested_frequency": { "min": null, "max": null }, "governor": [] },
        "exit_code": exit(step.exit),
        "kill_request_user": null,
        "nodes": { "list": summary.nodes, "count": summary.nodes.len(), "range": hostlist::compress(&summary.nodes) },
        "pid": null,
        "state": step.state.name(),
        "statistics": { "CPU": { "actual_frequency": null }, "energy": { "consumed": null } },
        "step": { "job_id": run.job.record.id, "het": { "component": null }, "id": id, "name": summary.name },
        "task": { "distribution": "Unknown" },
        "tasks": { "count": summary.tasks },
        "time": times(step.span, summary.usage.unwrap_or_default()),
        "tres": { "requested": used, "consumed": written, "allocated": tres(&run.step_tres(summary), run.setting) },
    })
}

fn times(span: Span, usage: pb::Usage) -> Value {
    let cpu = |ms: u64| json!({ "seconds": ms / 1000, "microseconds": ms % 1000 * 1000 });
    json!({
        "elapsed": span.elapsed,
        "end": span.end,
        "start": span.start,
        "suspended": span.suspended,
        "system": cpu(usage.system_cpu_ms),
        "total": cpu(total_ms(usage)),
        "user": cpu(usage.user_cpu_ms),
    })
}

fn exit(exit: Option<pb::Exit>) -> Value {
    match exit {
        None => json!({ "status": "PENDING", "return_code": null }),
        Some(pb::Exit { code: 0, signal: 0 }) => json!({ "status": "SUCCESS", "return_code": 0 }),
        Some(pb::Exit { code, signal: 0 }) => json!({ "status": "ERROR", "return_code": code }),
        Some(pb::Exit { signal, .. }) => {
            let signal = json!({ "signal_id": signal, "name": Signal::try_from(signal).ok().map(Signal::as_str) });
            json!({ "status": "SIGNALED", "return_code": null, "signal": signal })
        }
    }
}

fn one_tres(id: u32, name: &str, count: u64) -> Value {
    let (kind, name) = name.split_once('/').map_or((name, None), |(kind, name)| (kind, Some(name)));
    json!({ "type": kind, "name": name, "id": id, "count": count })
}

fn tres(amounts: &Tres, setting: &Setting) -> Value {
    setting.tracked.iter().filter_map(|(id, name)| Some(one_tres(*id, name, *amounts.get(name)?))).collect()
}

fn usage(summary: &pb::StepSummary, statistic: Statistic) -> Value {
    let item = |(id, (name, measure)): (u32, (&str, Measure))| {
        let mut item = one_tres(id, name, amount(summary, measure, statistic)?);
        if let Statistic::Most(_) | Statistic::Least(_) = statistic {
            item["task"] = summary.usage?.peak_task.into();
            item["node"] = json!(summary.nodes.iter().exactly_one().ok());
        }
        Some(item)
    };
    (1..).zip(crate::tres::BUILT_IN.into_iter().zip([Measure::Cpu, Measure::Resident])).filter_map(item).collect()
}
