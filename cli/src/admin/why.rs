//! `muster why`: why a job waits, was preempted or ended.

use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use itertools::Itertools;
use muster_proto::pb::{self, EndCause, JobState, query_request::Query};
use muster_slurm::output::job::{Job, state_names};
use muster_slurm::output::text::Style;
use muster_slurm::output::why::{Names, names, narrow, sentences, step_state};
use muster_slurm::request::parse_targets;
use serde_json::{Value, json};

use crate::client::Client;
use crate::slurm::{listing, refusal_text};

#[derive(clap::Args)]
pub struct Args {
    /// A job, an array, or some of its tasks, as in 12 or 12_3
    job: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(Args { job, json }: Args) -> Result<ExitCode> {
    let target = parse_targets(&job).into_iter().flatten().exactly_one();
    let target = target.map_err(|_| anyhow!("`{job}` is not a job id"))?;
    let client = Client::from_env();
    let mut reply = client.query(Query::Why(target.clone()), false)?;
    match reply.refusal {
        Some(refusal) if refusal.cause() == pb::Cause::InvalidJobId => bail!("there is no job {job}"),
        Some(refusal) => bail!(refusal_text(&refusal)),
        None => {}
    }
    narrow(&mut reply.explanations, &target);
    let (explanations, style) = (reply.explanations.iter(), listing::style(reply.now));
    let names = names(&reply.jobs, &style);
    let steps = match &reply.explanations[..] {
        [pb::Explanation { job: Some(view), .. }] => ended_steps(&client, &Job::new(view, &style)),
        _ => Vec::new(),
    };
    if json {
        println!("{:#}", explanations.filter_map(|one| as_json(one, &steps, &names, &style)).collect::<Value>());
    } else {
        println!("{}", explanations.map(|one| sentences(one, &steps, &names, &style).join("\n  ")).join("\n\n"));
    }
    Ok(ExitCode::SUCCESS)
}

/// The rest of the explanation is worth having even if these cannot be had.
fn ended_steps(client: &Client, job: &Job) -> Vec<pb::StepSummary> {
    if job.run().is_none() || matches!(job.state(), JobState::Running | JobState::Suspended) {
        return Vec::new();
    }
    client.query(Query::Steps(job.record.id), false).map(|reply| reply.steps).unwrap_or_default()
}

/// The schemas use 0 for a time or a job that there is not.
fn if_set<N: Default + PartialEq>(number: N) -> Option<N> {
    (number != N::default()).then_some(number)
}

fn as_json(explanation: &pb::Explanation, steps: &[pb::StepSummary], names: &Names, style: &Style) -> Option<Value> {
    let job = Job::new(explanation.job.as_ref()?, style);
    let outlook = job.outlook();
    let shortage = |s: &pb::Shortage| json!({"tres": s.tres, "needed": s.needed, "free": s.free, "total": s.total});
    let holder = |o: &pb::OtherJob| {
        json!({"id": o.id, "user": o.user, "partition": o.partition, "tres": o.tres, "amount": o.amount,
            "end": if_set(o.time)})
    };
    let rival = |o: &pb::OtherJob| {
        json!({"id": o.id, "user": o.user, "partition": o.partition, "priority": o.priority,
            "expected_start": if_set(o.time)})
    };
    Some(json!({
        "job": job.id_text(),
        "state": state_names(job.record.shown_state()).0,
        "reason": job.reason(),
        "detail": if_set(job.system_comment()),
        "sentences": sentences(explanation, steps, names, style),
        "shortages": outlook.shortages.iter().map(shortage).collect_vec(),
        "holders": explanation.holders.iter().map(holder).collect_vec(),
        "holder_count": explanation.holder_count,
        "ahead": explanation.ahead.iter().map(rival).collect_vec(),
        "ahead_count": explanation.ahead_count,
        "priorities": outlook.priorities.iter().map(priority).collect_vec(),
        "expected_start": if_set(outlook.expected_start),
        "planned_nodes": outlook.planned_nodes,
        "preempted_by": preemptor(&job),
        "steps": steps.iter().map(step).collect_vec(),
    }))
}

fn step(step: &pb::StepSummary) -> Value {
    json!({
        "id": muster_proto::step::Name(step.id).to_string(),
        "name": step.name,
        "state": state_names(step_state(step)).0,
        "exit_code": step.exit.map(|exit| exit.code),
        "signal": step.exit.and_then(|exit| if_set(exit.signal)),
        "started": if_set(step.started),
        "ended": if_set(step.ended),
        "nodes": step.nodes,
        "tasks": step.tasks,
        "cpus": step.cpus,
        "user_cpu_ms": step.usage.map(|usage| usage.user_cpu_ms),
        "system_cpu_ms": step.usage.map(|usage| usage.system_cpu_ms),
        "peak_memory_bytes": step.usage.map(|usage| usage.peak_memory),
        "peak_task": step.usage.map(|usage| usage.peak_task),
    })
}

fn priority(parts: &pb::PriorityParts) -> Value {
    let points = |term: &Option<pb::PriorityTerm>| term.as_ref().map_or(0.0, |term| term.points);
    json!({
        "partition": parts.partition,
        "tier": parts.tier,
        "priority": parts.priority,
        "fixed": parts.fixed,
        "age": points(&parts.age),
        "size": points(&parts.size),
        "partition_factor": points(&parts.partition_factor),
        "fair_share": points(&parts.fair_share),
        "qos": points(&parts.qos),
        "association": points(&parts.association),
        "tres": parts.tres.iter().map(|term| (term.tres.as_str(), term.points)).collect::<Value>(),
        "nice": parts.nice,
        "undamped": parts.undamped,
        "user_rank": if_set(parts.user_rank),
        "damping": (parts.user_rank > 0).then_some(parts.damping),
    })
}

fn preemptor(job: &Job) -> Option<u64> {
    let suspended_for = job.run().and_then(|run| if_set(run.suspension?.by_job));
    let mut endings = job.record.ending.iter().chain(&job.record.previous_ending);
    suspended_for.or(endings.find(|ending| ending.cause() == EndCause::Preempted).map(|ending| ending.by_job))
}
