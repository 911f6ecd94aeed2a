//! The archive's records. `docs/retention.md` describes them.

use muster_proto::pb::{self, accounting_record, transaction};
use muster_proto::{NORMAL_QOS, UNLIMITED, step};
use muster_scheduler::history::{Course, Expired};
use muster_slurm::hostlist;
use muster_slurm::output::job::state_names;
use muster_slurm::output::text::task_set;
use serde_json::{Value, json};

/// What its file is named after.
pub(crate) fn kind(record: &Expired) -> &'static str {
    match record {
        Expired::Run(_) => "jobs",
        Expired::Outage(_) => "events",
        Expired::Transaction(_) => "transactions",
    }
}

pub(crate) fn line(record: &Expired) -> String {
    let value = match record {
        Expired::Run(view) => run(view).unwrap_or_default(),
        Expired::Outage(event) => outage(event),
        Expired::Transaction(entry) => transaction(entry),
    };
    format!("{value}\n")
}

/// `TIME_LIMIT` for `END_CAUSE_TIME_LIMIT`.
fn word(name: &'static str, prefix: &str) -> &'static str {
    name.trim_start_matches(prefix)
}

fn exit(exit: pb::Exit) -> Value {
    json!({ "code": exit.code, "signal": exit.signal })
}

fn run(view: &pb::RunView) -> Option<Value> {
    let job = view.job.as_ref()?;
    let (record, spec, footprint) = (job.record.as_ref()?, job.spec.as_ref()?, job.footprint.as_ref()?);
    let (owner, request) = (spec.owner.as_ref()?, spec.request.as_ref()?);
    let (run, course) = (record.run.as_deref(), Course::of(record, view.requeued));
    let placement = run.and_then(|run| run.placement.as_ref());
    let partitions = spec.parsed.as_ref().and_then(|parsed| Some(parsed.partitions.as_ref()?.names.join(",")));
    let ending = record.ending.as_ref().map(|ending| {
        json!({
            "cause": word(ending.cause().as_str_name(), "END_CAUSE_"),
            "by_uid": ending.by_user.as_ref().map(|user| user.uid),
            "by_job": (ending.by_job != 0).then_some(ending.by_job),
            "node": ending.node,
            "detail": ending.detail,
        })
    });
    let time = json!({
        "submit": record.submitted,
        "eligible": course.eligible,
        "start": course.started,
        "end": course.stopped,
        "elapsed": course.ran(record.ended),
        "suspended": run.map_or(0, |run| run.time_suspended),
        "limit": (footprint.time_limit != UNLIMITED).then_some(footprint.time_limit),
    });
    Some(json!({
        "job_id": record.id,
        "run": run.map(|_| record.runs),
        "array": record.tasks.as_ref().map(|tasks| json!({ "job_id": record.array_id, "tasks": task_set(tasks) })),
        "name": request.name(),
        "user": owner.name,
        "uid": owner.uid,
        "group": owner.group,
        "gid": owner.gid,
        "account": request.account,
        "qos": request.qos.as_deref().unwrap_or(NORMAL_QOS),
        "partition": placement.map(|placement| placement.partition.clone()).or(partitions),
        "reservation": request.reservation,
        "wckey": request.wckey,
        "comment": request.comment,
        "admin_comment": request.admin_comment,
        "constraints": request.constraint,
        "licenses": request.licenses,
        "work_dir": request.work_dir,
        "submit_line": request.submit_line,
        "state": course.state.map_or("REQUEUED", |state| state_names(state).0),
        "requeued": view.requeued,
        "ending": ending,
        "exit": run.and_then(|run| run.exit).map(exit),
        "priority": placement.map(|placement| placement.priority),
        "nodes": placement.map(|placement| hostlist::compress(placement.shares.iter().map(|share| &share.node))),
        "time": time,
        "tres": { "requested": job.asked.as_ref().unwrap_or(footprint).tres(), "allocated": run.map(pb::Run::tres) },
        "steps": Value::from_iter(view.steps.iter().map(step)),
    }))
}

fn step(step: &pb::StepSummary) -> Value {
    let usage = step.usage.map(|usage| {
        json!({
            "user_cpu_ms": usage.user_cpu_ms,
            "system_cpu_ms": usage.system_cpu_ms,
            "peak_memory": usage.peak_memory,
            "peak_task": usage.peak_task,
        })
    });
    json!({
        "id": step::Name(step.id).to_string(),
        "name": step.name,
        "start": step.started,
        "end": step.ended,
        "tasks": step.tasks,
        "cpus": step.cpus,
        "nodes": hostlist::compress(step.nodes.iter()),
        "cause": word(step.cause().as_str_name(), "END_CAUSE_"),
        "exit": step.exit.map(exit),
        "usage": usage,
    })
}

fn outage(event: &pb::NodeEvent) -> Value {
    json!({
        "node": event.node,
        "start": event.start,
        "end": event.end,
        "down": event.down,
        "drain": event.drain,
        "reason": event.reason,
        "user": event.reason_user.as_ref().map(|user| &user.name),
        "tres": event.tres,
    })
}

fn transaction(entry: &pb::Transaction) -> Value {
    let (time, actor) = (entry.time, &entry.actor);
    match &entry.kind {
        Some(transaction::Kind::Edit(edit)) => {
            let [before, after] = [&edit.before, &edit.after].map(|side| side.as_ref()?.kind.as_ref().map(accounting));
            json!({ "time": time, "actor": actor, "before": before, "after": after })
        }
        Some(transaction::Kind::Usage(pb::UsageSetting { qos, account, user, partition, raw })) => {
            let usage = json!({ "qos": qos, "account": account, "user": user, "partition": partition, "raw": raw });
            json!({ "time": time, "actor": actor, "usage": usage })
        }
        None => json!({ "time": time, "actor": actor }),
    }
}

fn limits(limits: &[pb::Limit]) -> Value {
    let one = |limit: &pb::Limit| json!({ "kind": word(limit.kind().as_str_name(), "LIMIT_KIND_"), "tres": limit.tres, "value": limit.value });
    limits.iter().map(one).collect()
}

fn accounting(record: &accounting_record::Kind) -> Value {
    match record {
        accounting_record::Kind::Account(account) => json!({
            "kind": "account",
            "name": account.name,
            "description": account.description,
            "organization": account.organization,
            "coordinators": account.coordinators,
        }),
        accounting_record::Kind::User(user) => json!({
            "kind": "user",
            "name": user.name,
            "default_account": user.default_account,
            "default_wckey": user.default_wckey,
            "admin_level": word(user.admin_level().as_str_name(), "ADMIN_LEVEL_"),
        }),
        accounting_record::Kind::Association(association) => json!({
            "kind": "association",
            "id": association.id,
            "account": association.account,
            "user": association.user,
            "partition": association.partition,
            "parent": association.parent,
            "shares": association.shares,
            "shares_parent": association.shares_parent,
            "priority": association.priority,
            "limits": limits(&association.limits),
            "qos": association.qos.as_ref().map(|list| &list.names),
            "added_qos": association.added_qos,
            "removed_qos": association.removed_qos,
            "default_qos": association.default_qos,
        }),
        accounting_record::Kind::Qos(qos) => json!({
            "kind": "qos",
            "name": qos.name,
            "description": qos.description,
            "priority": qos.priority,
            "limits": limits(&qos.limits),
            "flags": Value::from_iter(qos.flags().map(|flag| word(flag.as_str_name(), "QOS_FLAG_"))),
            "preempts": qos.preempts,
            "preempt_mode": qos.preempt_mode.map(|_| word(qos.preempt_mode().as_str_name(), "PREEMPT_MODE_")),
            "grace_time": qos.grace_time,
            "preempt_exempt_time": qos.preempt_exempt_time,
            "usage_factor_millionths": qos.usage_factor,
            "limit_factor_millionths": qos.limit_factor,
        }),
    }
}
