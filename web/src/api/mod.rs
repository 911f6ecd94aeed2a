//! The REST API. Its OpenAPI document is made from the handlers and their types.

mod accounts;
mod client;
mod cluster;
mod events;
mod history;
mod input;
mod job;
mod jobs;
mod nodes;
mod problem;
mod reservations;
mod resources;
mod submission;
mod why;

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::http::{StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use muster_proto::Timestamp;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::client::Door;
use self::problem::Problem;
use crate::Backend;

const PREFIX: &str = "/api/v1";

type Answer<T> = Result<axum::Json<T>, Problem>;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Muster",
        description = "Every replica serves this API. Instants are Unix seconds, durations are seconds, and memory is in MiB."
    ),
    components(schemas(Problem))
)]
struct Document;

pub(crate) fn routes(backend: Arc<dyn Backend>) -> Router {
    let api = OpenApiRouter::new()
        .routes(routes!(jobs::list_jobs, submission::submit_job))
        .routes(routes!(jobs::get_job, submission::update_job, jobs::cancel_job))
        .routes(routes!(jobs::hold_job))
        .routes(routes!(jobs::release_job))
        .routes(routes!(jobs::requeue_job))
        .routes(routes!(jobs::signal_job))
        .routes(routes!(jobs::get_script))
        .routes(routes!(why::explain_job))
        .routes(routes!(history::list_history))
        .routes(routes!(nodes::list_nodes))
        .routes(routes!(nodes::get_node, nodes::update_node))
        .routes(routes!(resources::list_partitions))
        .routes(routes!(resources::update_partition))
        .routes(routes!(resources::list_licenses))
        .routes(routes!(resources::update_license))
        .routes(routes!(resources::list_gres))
        .routes(routes!(reservations::list_reservations, reservations::create_reservation))
        .routes(routes!(reservations::delete_reservation))
        .routes(routes!(accounts::list_accounts))
        .routes(routes!(accounts::list_shares))
        .routes(routes!(cluster::get_status))
        .routes(routes!(cluster::get_session))
        .routes(routes!(events::watch_events));
    let (api, document) = OpenApiRouter::with_openapi(Document::openapi()).nest(PREFIX, api).split_for_parts();
    let document = Bytes::from(complete(document).to_pretty_json().expect("the document has only strings for keys"));
    let document = get(async move || ([(header::CONTENT_TYPE, "application/json")], document));
    api.method_not_allowed_fallback(async || {
        Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this path does not take this method")
    })
    .fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is no such path"))
    .layer(from_fn_with_state(Door::new(backend), client::admit))
    .route(&format!("{PREFIX}/openapi.json"), document)
}

/// Adds what holds for every operation.
fn complete(mut document: utoipa::openapi::OpenApi) -> utoipa::openapi::OpenApi {
    let mut token = Http::new(HttpAuthScheme::Bearer);
    token.description = Some("From `scontrol token`".into());
    document.components.get_or_insert_default().add_security_scheme("token", SecurityScheme::Http(token));
    document.security = Some(vec![SecurityRequirement::new("token", Vec::<String>::new())]);
    document.info.license = None;
    let failures = [
        ("4XX", "The request was refused, and nothing was changed"),
        ("503", "No quorum. A change may or may not have been made"),
    ];
    for path in document.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.post, &mut path.patch, &mut path.delete].into_iter().flatten() {
            for (status, meaning) in failures {
                let problem = Content::new(Some(Ref::from_schema_name("Problem")));
                let response = ResponseBuilder::new().description(meaning).content("application/json", problem).build();
                operation.responses.responses.insert(status.into(), response.into());
            }
        }
    }
    document
}

/// The schemas use 0 for an instant that there is not.
fn instant(at: Timestamp) -> Option<Timestamp> {
    (at != 0).then_some(at)
}

/// Likewise for a text, where Slurm's way is `(null)`.
fn if_set(text: impl Into<String>) -> Option<String> {
    Some(text.into()).filter(|text| !text.is_empty() && text != "(null)")
}

fn if_limited(seconds: u32) -> Option<u32> {
    (seconds != muster_proto::UNLIMITED).then_some(seconds)
}
