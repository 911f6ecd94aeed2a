//! Why a job waits, was preempted or ended, as `muster why` tells it.

use axum::{Extension, Json};
use futures_util::TryStreamExt;
use muster_proto::pb::{self, Cause, JobState, query_request::Query};
use muster_slurm::output::job::state_names;
use muster_slurm::output::why::{Names, names, narrow, sentences, step_state};
use serde::Serialize;
use utoipa::ToSchema;

use super::client::{Client, style};
use super::input::{Named, target};
use super::job::Job;
use super::jobs::JobPath;
use super::{Answer, if_set, instant};

#[derive(Serialize, ToSchema)]
pub(super) struct Why {
    job: Job,
    /// The first says how things stand, and the others give the details
    sentences: Vec<String>,
    shortages: Vec<Shortage>,
    /// The first few of the jobs that hold what it is short of
    holders: Vec<OtherJob>,
    holder_count: u64,
    /// The first few of the jobs that are ahead of it
    ahead: Vec<OtherJob>,
    ahead_count: u64,
    /// Once it has ended
    steps: Vec<Step>,
}

#[derive(Serialize, ToSchema)]
struct Shortage {
    /// Such as `cpu`, `gres/gpu` or `license/ansys`
    tres: String,
    needed: u64,
    free: u64,
    total: u64,
}

#[derive(Serialize, ToSchema)]
struct OtherJob {
    id: u64,
    /// As `squeue` shows it
    label: String,
    user: String,
    partition: String,
    priority: u32,
    /// When a holder must end, or a job ahead should start
    time: Option<i64>,
    /// What a holder has
    tres: Option<String>,
    amount: u64,
}

#[derive(Serialize, ToSchema)]
struct Step {
    /// A number, or `batch`
    id: String,
    name: String,
    state: &'static str,
    exit_code: Option<i32>,
    started: Option<i64>,
    ended: Option<i64>,
    cpu_seconds: Option<f64>,
    peak_memory: Option<u64>,
}

fn other(job: &pb::OtherJob, names: &Names) -> OtherJob {
    let pb::OtherJob { id, user, partition, priority, time, tres, amount } = job.clone();
    OtherJob {
        id,
        label: names.get(&id).cloned().unwrap_or(id.to_string()),
        user,
        partition,
        priority,
        time: instant(time),
        tres: if_set(tres),
        amount,
    }
}

fn step(step: &pb::StepSummary) -> Step {
    Step {
        id: muster_proto::step::Name(step.id).to_string(),
        name: step.name.clone(),
        state: state_names(step_state(step)).0,
        exit_code: step.exit.map(|exit| exit.code),
        started: instant(step.started),
        ended: instant(step.ended),
        cpu_seconds: step.usage.map(|usage| (usage.user_cpu_ms as f64 + usage.system_cpu_ms as f64) / 1000.0),
        peak_memory: step.usage.map(|usage| usage.peak_memory.div_ceil(1 << 20)),
    }
}

/// Say why a job waits, was preempted or ended. For an array, that is said of the record with its id
#[utoipa::path(get, path = "/jobs/{id}/why", tag = "jobs", params(JobPath), responses((status = OK, body = Why)))]
pub(super) async fn explain_job(client: Extension<Client>, Named(id): Named) -> Answer<Why> {
    let target = target(&id)?;
    let (mut reply, mut pieces) = client.ask(Query::Why(target.clone())).await?;
    let style = style(&reply);
    if reply.explanations.is_empty() {
        reply = pieces.try_next().await?.unwrap_or_default();
    }
    drop(pieces);
    narrow(&mut reply.explanations, &target);
    let explanation = reply.explanations.first().ok_or(Cause::InvalidJobId)?;
    let view = explanation.job.as_ref().ok_or(Cause::InvalidJobId)?;
    let steps = match view.record.as_ref().filter(|record| record.run.is_some()) {
        Some(record) if !matches!(record.state(), JobState::Running | JobState::Suspended) => {
            client.list(Query::Steps(record.id), |piece| piece.steps).await?.1
        }
        _ => Vec::new(),
    };
    let names = names(&reply.jobs, &style);
    let shortages = view.outlook.iter().flat_map(|outlook| outlook.shortages.clone());
    Ok(Json(Why {
        job: Job::new(view, &style),
        sentences: sentences(explanation, &steps, &names, &style),
        shortages: shortages
            .map(|pb::Shortage { tres, needed, free, total }| Shortage { tres, needed, free, total })
            .collect(),
        holders: explanation.holders.iter().map(|job| other(job, &names)).collect(),
        holder_count: explanation.holder_count,
        ahead: explanation.ahead.iter().map(|job| other(job, &names)).collect(),
        ahead_count: explanation.ahead_count,
        steps: steps.iter().map(step).collect(),
    }))
}
