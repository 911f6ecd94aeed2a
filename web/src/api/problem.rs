//! Why a request failed, as its caller is told.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use muster_proto::net::admission::Pushback;
use muster_proto::net::{describe, is_transient};
use muster_proto::pb::{Cause, Refusal};
use muster_slurm::{errors, options};
use serde::Serialize;
use tonic::{Code, Status};
use utoipa::ToSchema;

#[derive(Debug, Serialize, ToSchema)]
pub(super) struct Problem {
    #[serde(skip)]
    status: StatusCode,
    /// For programs, such as `invalid_partition` or `unauthorized`
    code: String,
    message: String,
    /// Further sentences, the submit policy's among them
    details: Vec<String>,
}

fn code_of(cause: Cause) -> String {
    cause.as_str_name().trim_start_matches("CAUSE_").to_ascii_lowercase()
}

impl Problem {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let code = status.canonical_reason().unwrap_or_default().to_ascii_lowercase().replace(' ', "_");
        Self { status, code, message: message.into(), details: Vec::new() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self { code: code_of(Cause::InvalidRequest), ..Self::new(StatusCode::UNPROCESSABLE_ENTITY, message) }
    }

    pub fn with_notes(mut self, notes: Vec<String>) -> Self {
        self.details.splice(0..0, notes);
        self
    }

    /// For the cause that means that what the path names does not exist.
    pub fn missing_if(self, cause: Cause) -> Self {
        if self.code == code_of(cause) { Self { status: StatusCode::NOT_FOUND, ..self } } else { self }
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        use Cause::*;
        let status = match refusal.cause() {
            AccessDenied | NotOwner | GroupNotAllowed | RootJobsDisabled | ReservationAccessDenied => {
                StatusCode::FORBIDDEN
            }
            InvalidJobId => StatusCode::NOT_FOUND,
            Conflict | JobFinished | JobPending | JobNotPending | JobNotSuspended | InvalidNodeState | NodesBusy
            | ReservationOverlap | ReservationInUse | ReservationNameTaken => StatusCode::CONFLICT,
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        };
        // Slurm calls anyone without the right an invalid user.
        let message = if refusal.cause() == NotOwner { "The job is another user's" } else { errors::text(&refusal) };
        Self { status, code: code_of(refusal.cause()), message: message.into(), details: refusal.details }
    }
}

impl From<Cause> for Problem {
    fn from(cause: Cause) -> Self {
        Refusal::from(cause).into()
    }
}

impl From<Status> for Problem {
    fn from(status: Status) -> Self {
        let code = match status.code() {
            _ if Pushback::from_status(&status).is_some() => StatusCode::TOO_MANY_REQUESTS,
            _ if is_transient(&status) => StatusCode::SERVICE_UNAVAILABLE,
            Code::FailedPrecondition => StatusCode::SERVICE_UNAVAILABLE,
            Code::InvalidArgument | Code::OutOfRange => StatusCode::UNPROCESSABLE_ENTITY,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(code, describe(&status))
    }
}

impl From<options::Error> for Problem {
    fn from(error: options::Error) -> Self {
        let report = error.report("");
        let lines = report.lines().map(|line| line.trim_start_matches(": ").trim_start_matches("error: "));
        Self::invalid(lines.filter(|line| !line.starts_with("Try ")).collect::<Vec<_>>().join("\n"))
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        let mut response = (self.status, Json(self)).into_response();
        response.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}
