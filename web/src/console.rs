//! The console's files. A debug build reads them from the source tree, so an edit needs only a reload.

use axum::Router;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use rust_embed::Embed;

#[derive(Embed)]
#[folder = "console"]
struct Files;

pub(crate) fn routes() -> Router {
    Files::iter().fold(Router::new(), |routes, name| {
        let path = if name == "index.html" { "/".into() } else { format!("/{name}") };
        routes.route(&path, get(async move || file(&name)))
    })
}

fn file(name: &str) -> Response {
    let Some(file) = Files::get(name) else { return StatusCode::NOT_FOUND.into_response() };
    ([(header::CONTENT_TYPE, file.metadata.mimetype().to_owned())], file.data).into_response()
}
