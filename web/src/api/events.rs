//! The event stream, as server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use axum::Extension;
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, Sse};
use futures_util::{Stream, StreamExt, stream};
use itertools::Itertools;
use muster_proto::pb::{self, query_request::Query};
use muster_slurm::output::event;
use serde::Deserialize;
use serde_json::json;
use tokio::time::sleep;
use utoipa::IntoParams;

use super::client::Client;
use super::input::{Parameters, items, numbers};
use super::problem::Problem;

/// How long a stream may outlast its token.
const TOKEN_CHECK: Duration = Duration::from_secs(5);

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Filter {
    /// A cursor. Without it or `Last-Event-ID`, which wins, the stream begins now
    after: Option<String>,
    /// Without a cursor: begin so many events ago, counted before the filters
    recent: u32,
    /// Such as `job_finished`
    kind: Vec<String>,
    /// The id of a job, an array or a heterogeneous job
    job: Vec<String>,
    /// Only this user's jobs
    uid: Vec<String>,
}

/// Follow what happens
///
/// Each message has the event's cursor as its `id`, its kind as its `event`, and a JSON object as its `data`. While
/// nothing happens, a message of the kind `cursor` comes every two seconds. When the stream ends or falls silent, ask any
/// replica again with the last `id`.
#[utoipa::path(
    get, path = "/events", tag = "events", params(Filter, ("Last-Event-ID" = Option<String>, Header)),
    responses((status = OK, content_type = "text/event-stream", body = String))
)]
pub(super) async fn watch_events(
    Extension(client): Extension<Client>,
    headers: HeaderMap,
    Parameters(asked): Parameters<Filter>,
) -> Result<Sse<impl Stream<Item = Result<Event, Infallible>>>, Problem> {
    let malformed = |cause: String| Problem::new(StatusCode::BAD_REQUEST, cause);
    let last = headers.get("last-event-id").map(|id| String::from_utf8_lossy(id.as_bytes()).into_owned());
    let filter = pb::WatchFilter {
        after: last
            .or(asked.after)
            .map(|cursor| cursor.parse().map_err(|cause: &str| malformed(cause.into())))
            .transpose()?,
        kinds: items(&asked.kind)
            .iter()
            .map(|kind| kind.parse::<pb::EventKind>().map(i32::from))
            .try_collect()
            .map_err(malformed)?,
        jobs: numbers("job", &asked.job)?,
        uids: numbers("uid", &asked.uid)?,
        recent: asked.recent,
    };
    let (first, rest) = client.ask(Query::Watch(filter)).await?;
    let pieces = stream::iter([first]).chain(rest.scan((), |(), piece| std::future::ready(piece.ok())));
    let shut_out = async move {
        sleep(TOKEN_CHECK).await;
        while client.is_still_welcome().await {
            sleep(TOKEN_CHECK).await;
        }
    };
    Ok(Sse::new(
        pieces.flat_map(|piece| stream::iter(messages(piece.events.unwrap_or_default()))).map(Ok).take_until(shut_out),
    ))
}

fn messages(piece: pb::Events) -> Vec<Event> {
    let message = |cursor: Option<pb::Cursor>, kind: &str, data: serde_json::Value| {
        Event::default().id(cursor.unwrap_or_default().to_string()).event(kind).data(data.to_string())
    };
    if piece.events.is_empty() {
        return vec![message(
            piece.cursor,
            "cursor",
            json!({ "cursor": piece.cursor.unwrap_or_default().to_string(), "kind": "cursor" }),
        )];
    }
    piece.events.iter().map(|one| message(one.cursor, &one.kind().word(), event::json(one))).collect()
}
