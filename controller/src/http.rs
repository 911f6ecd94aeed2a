//! The HTTP port, for load balancers and service managers. It is not authenticated, and tells only
//! whether the replica runs and whether it can serve.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;

use crate::Controller;

pub(crate) fn routes(controller: Arc<Controller>) -> Router {
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready)).with_state(controller)
}

async fn ready(State(controller): State<Arc<Controller>>) -> (StatusCode, String) {
    match controller.readiness() {
        Ok(()) => (StatusCode::OK, "ready\n".into()),
        Err(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")),
    }
}
