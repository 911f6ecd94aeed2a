//! Jobs of the past and of the present, as `sacct` finds them.

use axum::{Extension, Json};
use futures_util::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use muster_proto::pb::{self, query_request::Query};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Answer;
use super::client::{Client, style};
use super::input::{self, Parameters, items, target};
use super::job::Job;
use super::problem::Problem;

const DAY: i64 = 86_400;

/// A job must match every parameter that is given.
#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Filter {
    /// It was eligible or running at some time since then. Without this or an `id`, it is a day before `until`
    from: Option<u32>,
    until: Option<u32>,
    id: Vec<String>,
    /// It was in such a state in that time
    state: Vec<String>,
    uid: Vec<String>,
    /// Whole names. Commas do not part them
    name: Vec<String>,
    partition: Vec<String>,
    account: Vec<String>,
    qos: Vec<String>,
    /// A hostlist
    node: Vec<String>,
    /// The `next` of the page before
    after: Option<String>,
    #[param(default = 100, minimum = 1, maximum = 5000)]
    limit: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct History {
    /// Each as its latest run that matches left it
    jobs: Vec<Job>,
    /// The `after` of the next page
    next: Option<String>,
}

async fn first_runs(
    client: &Client,
    filter: pb::HistoryFilter,
    most: usize,
) -> Result<(pb::QueryReply, Vec<pb::RunView>), Problem> {
    let (first, pieces) = client.ask(Query::History(filter)).await?;
    let runs = pieces.map_ok(|piece| stream::iter(piece.runs.into_iter().map(Ok::<_, tonic::Status>))).try_flatten();
    Ok((first, runs.take(most).try_collect().await?))
}

/// The first job that the target names, as its latest run left it.
pub(super) async fn latest(client: &Client, target: pb::JobTarget) -> Result<Option<pb::JobView>, Problem> {
    let filter = pb::HistoryFilter { targets: vec![target], ..Default::default() };
    Ok(first_runs(client, filter, 1).await?.1.pop().and_then(|run| run.job))
}

fn cursor_of(record: &pb::JobRecord) -> String {
    let task = record.tasks.as_ref().map_or(0, |tasks| tasks.only().unwrap_or(u32::MAX));
    format!("{}-{task}-{}", record.array_id, record.id)
}

fn read_cursor(text: &str) -> Option<pb::JobRecord> {
    let (array_id, task, id) = text.split('-').collect_tuple()?;
    let tasks = Some(pb::TaskSet::single(task.parse().ok()?));
    Some(pb::JobRecord { id: id.parse().ok()?, array_id: array_id.parse().ok()?, tasks, ..Default::default() })
}

/// List jobs by time, in order of id, with an array's tasks together
#[utoipa::path(get, path = "/history", tag = "history", params(Filter), responses((status = OK, body = History)))]
pub(super) async fn list_history(client: Extension<Client>, Parameters(asked): Parameters<Filter>) -> Answer<History> {
    let (targets, until): (Vec<_>, _) =
        (items(&asked.id).iter().map(|id| target(id)).try_collect()?, asked.until.map(i64::from));
    let usual =
        || if targets.is_empty() { (until.unwrap_or(jiff::Timestamp::now().as_second()) - DAY).max(0) } else { 0 };
    let filter = pb::HistoryFilter {
        period: Some(pb::Period {
            from: asked.from.map_or_else(usual, i64::from),
            until: until.map_or(0, |until| until.max(1)),
        }),
        targets,
        states: input::job_states(&asked.state)?,
        uids: input::numbers("uid", &asked.uid)?,
        names: asked.name,
        partitions: items(&asked.partition),
        accounts: items(&asked.account),
        qos: items(&asked.qos),
        nodes: input::nodes(&asked.node)?,
        after: asked.after.map(|after| read_cursor(&after).ok_or_else(input::bad_cursor)).transpose()?,
        ..Default::default()
    };
    let limit = input::page_size(asked.limit)?.max(1) as usize;
    let (first, mut runs) = first_runs(&client, filter, limit + 1).await?;
    let (style, has_more) = (style(&first), runs.len() > limit);
    runs.truncate(limit);
    let next = runs.last().filter(|_| has_more).and_then(|run| run.job.as_ref()?.record.as_ref()).map(cursor_of);
    let job = |run: &pb::RunView| {
        let mut job = Job::new(run.job.as_ref()?, &style);
        job.state = if run.requeued { "REQUEUED" } else { job.state };
        Some(job)
    };
    Ok(Json(History { jobs: runs.iter().filter_map(job).collect(), next }))
}
