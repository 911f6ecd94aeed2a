//! The queue, and what can be done to a job in it.

use axum::http::StatusCode;
use axum::{Extension, Json};
use itertools::Itertools;
use muster_proto::pb::{self, Cause, change_request::Change, job_change::Action, query_request::Query};
use muster_slurm::options::parse_signal;
use muster_slurm::output::why::narrow_record;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Answer;
use super::client::{Client, style};
use super::input::{self, Content, Named, Parameters, items, target};
use super::job::Job;
use super::problem::Problem;

/// The path of one job.
#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
#[expect(dead_code, reason = "it is only for the OpenAPI document")]
pub(super) struct JobPath {
    /// As in `12`, `12_3` or `12+1`. A change to an array's own id is to all of it
    #[param(example = "1")]
    id: String,
}

/// A job must match every parameter that is given.
#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Filter {
    id: Vec<String>,
    /// As `squeue --states` takes them. Without it, jobs that have ended within `MinJobAge` are listed too
    state: Vec<String>,
    user: Vec<String>,
    uid: Vec<String>,
    /// Whole names. Commas do not part them
    name: Vec<String>,
    partition: Vec<String>,
    account: Vec<String>,
    qos: Vec<String>,
    reservation: Vec<String>,
    /// A hostlist: it has run on one of them
    node: Vec<String>,
    /// It asks for this license
    license: Vec<String>,
    /// It asks for this GRES, such as `gpu`
    gres: Vec<String>,
    /// In any letter case: its id, or part of its name, user, account, partition or comment
    search: String,
    /// Only waiting jobs for which the planner has reserved a start
    planned: bool,
    /// The highest id first
    descending: bool,
    /// The `next` of the page before
    after: Option<String>,
    #[param(default = 100, maximum = 5000)]
    limit: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Jobs {
    jobs: Vec<Job>,
    /// How many match, on all pages
    total: u64,
    /// The `after` of the next page
    next: Option<String>,
    /// The cluster's clock
    now: i64,
}

/// List the queue, in order of id
#[utoipa::path(get, path = "/jobs", tag = "jobs", params(Filter), responses((status = OK, body = Jobs)))]
pub(super) async fn list_jobs(client: Extension<Client>, Parameters(asked): Parameters<Filter>) -> Answer<Jobs> {
    let after = asked.after.map(|after| after.parse().map_err(|_| input::bad_cursor())).transpose()?;
    let filter = pb::JobFilter {
        targets: items(&asked.id).iter().map(|id| target(id)).try_collect()?,
        states: input::job_states(&asked.state)?,
        user_names: items(&asked.user),
        uids: input::numbers("uid", &asked.uid)?,
        names: asked.name,
        partitions: items(&asked.partition),
        accounts: items(&asked.account),
        qos: items(&asked.qos),
        reservations: items(&asked.reservation),
        nodes: input::nodes(&asked.node)?,
        licenses: items(&asked.license),
        gres: items(&asked.gres),
        search: asked.search,
        planned: asked.planned,
        page: Some(pb::Page { after, limit: input::page_size(asked.limit)?, descending: asked.descending }),
        ..Default::default()
    };
    let (first, views) = client.list(Query::Jobs(filter), |piece| piece.jobs).await?;
    let (style, next) = (style(&first), first.next_page.map(|id| id.to_string()));
    Ok(Json(Jobs {
        jobs: views.iter().map(|view| Job::new(view, &style)).collect(),
        total: first.matched,
        next,
        now: first.now,
    }))
}

/// Show a job, in the queue or in history
#[utoipa::path(get, path = "/jobs/{id}", tag = "jobs", params(JobPath), responses((status = OK, body = Job)))]
pub(super) async fn get_job(client: Extension<Client>, Named(id): Named) -> Answer<Job> {
    let target = target(&id)?;
    // Of an array's records, that with the array's own id is the first.
    let page = Some(pb::Page { limit: 1, ..Default::default() });
    let filter = pb::JobFilter { targets: vec![target.clone()], page, ..Default::default() };
    let (first, mut views) = client.list(Query::Jobs(filter), |piece| piece.jobs).await?;
    if views.is_empty() {
        views = super::history::latest(&client, target.clone()).await?.into_iter().collect();
    }
    views.iter_mut().filter_map(|view| view.record.as_mut()).for_each(|record| narrow_record(record, &target));
    Ok(Json(Job::new(views.first().ok_or(Cause::InvalidJobId)?, &style(&first))))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Script {
    script: String,
}

/// Show a queued job's script, to its owner or an operator
#[utoipa::path(get, path = "/jobs/{id}/script", tag = "jobs", params(JobPath), responses((status = OK, body = Script)))]
pub(super) async fn get_script(client: Extension<Client>, Named(id): Named) -> Answer<Script> {
    let (reply, _) = client.ask(Query::Script(target(&id)?)).await?;
    Ok(Json(Script { script: String::from_utf8_lossy(&reply.script).into() }))
}

pub(super) async fn act(client: &Client, id: &str, action: Action) -> Result<pb::Outcome, Problem> {
    client.change(Change::Jobs(pb::JobChange { targets: vec![target(id)?], action: Some(action) })).await
}

async fn act_quietly(client: &Client, id: &str, action: Action) -> Result<StatusCode, Problem> {
    act(client, id, action).await.map(|_| StatusCode::NO_CONTENT)
}

/// Cancel a job
#[utoipa::path(delete, path = "/jobs/{id}", tag = "jobs", params(JobPath), responses((status = NO_CONTENT)))]
pub(super) async fn cancel_job(client: Extension<Client>, Named(id): Named) -> Result<StatusCode, Problem> {
    act_quietly(&client, &id, Action::Cancel(pb::Empty {})).await
}

/// Keep a job from starting. An owner cannot release an operator's hold
#[utoipa::path(post, path = "/jobs/{id}/hold", tag = "jobs", params(JobPath), responses((status = NO_CONTENT)))]
pub(super) async fn hold_job(client: Extension<Client>, Named(id): Named) -> Result<StatusCode, Problem> {
    act_quietly(&client, &id, Action::Hold(pb::Hold::Admin.into())).await
}

/// Let a held job start
#[utoipa::path(post, path = "/jobs/{id}/release", tag = "jobs", params(JobPath), responses((status = NO_CONTENT)))]
pub(super) async fn release_job(client: Extension<Client>, Named(id): Named) -> Result<StatusCode, Problem> {
    act_quietly(&client, &id, Action::Release(pb::Empty {})).await
}

/// Stop a job, and queue it again
#[utoipa::path(post, path = "/jobs/{id}/requeue", tag = "jobs", params(JobPath), responses((status = NO_CONTENT)))]
pub(super) async fn requeue_job(client: Extension<Client>, Named(id): Named) -> Result<StatusCode, Problem> {
    act_quietly(&client, &id, Action::Requeue(pb::Requeue { hold: false })).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Signal {
    #[schema(example = "USR1")]
    signal: String,
    /// To the script's own process, and not to the steps
    #[serde(default)]
    batch: bool,
}

/// Send a signal to a running job
#[utoipa::path(post, path = "/jobs/{id}/signal", tag = "jobs", params(JobPath), request_body = Signal, responses((status = NO_CONTENT)))]
pub(super) async fn signal_job(
    client: Extension<Client>,
    Named(id): Named,
    Content(asked): Content<Signal>,
) -> Result<StatusCode, Problem> {
    let number = parse_signal(&asked.signal).ok_or_else(|| Problem::invalid("there is no such signal"))?;
    let scope = if asked.batch { pb::SignalScope::Batch } else { pb::SignalScope::Steps };
    act_quietly(&client, &id, Action::Signal(pb::Signal { number, scope: scope.into(), sequence: 0 })).await
}
