//! Lets a request in by its token, and makes its calls to the replica.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody, to_bytes};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use futures_util::{StreamExt, TryStreamExt};
use jiff::tz::TimeZone;
use muster_proto::limits::REQUEST_ID_BYTES;
use muster_proto::net::Pieces;
use muster_proto::net::admission::{Capacity, Gate};
use muster_proto::pb::{self, change_request::Change, query_request::Query};
use muster_slurm::output::text::Style;
use tokio::time::timeout;
use tonic::Status;

use super::PREFIX;
use super::problem::Problem;
use crate::port::Welcome;
use crate::{Backend, Session};

/// Room for the largest script and environment, with some escapes.
const BODY_BYTES: usize = 8 << 20;
/// Requests whose bodies are held.
const UPLOADS: Capacity = Capacity { requests: 256, bytes: 64 << 20 };
const UPLOAD_PATIENCE: Duration = Duration::from_secs(30);
const KEY_BYTES: usize = 255;

#[derive(Clone)]
pub(super) struct Door {
    backend: Arc<dyn Backend>,
    uploads: Gate,
}

impl Door {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        Self { backend, uploads: Gate::new(UPLOADS) }
    }
}

/// One request's way to the replica. Handlers find it among the extensions.
#[derive(Clone)]
pub(super) struct Client {
    backend: Arc<dyn Backend>,
    token: Arc<str>,
    pub session: Session,
    /// From an idempotency key: the request's id, and the fingerprint of what it asks.
    keyed: Option<(Bytes, u64)>,
}

/// Nothing of the request is looked at, or read, before its token is known to be good.
pub(super) async fn admit(State(door): State<Door>, request: Request, next: Next) -> Result<Response, Problem> {
    let (mut head, body) = request.into_parts();
    let unauthorized = |why| Problem::new(StatusCode::UNAUTHORIZED, why);
    let token = bearer(&head)
        .ok_or_else(|| unauthorized("send `Authorization: Bearer TOKEN`, with a token from `scontrol token`"))?;
    let session = door.backend.authenticate(token).await?;
    let session = session.ok_or_else(|| unauthorized("the token is unknown, has expired or has been revoked"))?;
    head.extensions.get::<Welcome>().inspect(|connection| connection.grant());
    if !session.is_confirmed && !matches!(head.uri.path().strip_prefix(PREFIX), Some("/status" | "/session")) {
        return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "no leader with a quorum can be reached"));
    }

    let too_large = || {
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over the limit of {} MiB", BODY_BYTES >> 20))
    };
    let (mut content, mut _place) = (Bytes::new(), None);
    if !head.method.is_safe() {
        let length = body.size_hint().exact().map_or(BODY_BYTES, |length| length as usize);
        if length > BODY_BYTES {
            return Err(too_large());
        }
        let user = session.caller.user.as_ref().map_or(u32::MAX, |user| user.uid);
        _place = Some(door.uploads.enter(user, length).await.map_err(Status::from)?);
        let read = timeout(UPLOAD_PATIENCE, to_bytes(body, BODY_BYTES)).await;
        content = read
            .map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body took too long"))?
            .map_err(|_| too_large())?;
    }
    let client = Client { backend: door.backend, token: token.into(), session, keyed: keyed(&head, &content)? };
    head.extensions.insert(client);
    Ok(next.run(Request::from_parts(head, Body::from(content))).await)
}

fn bearer(head: &Parts) -> Option<&str> {
    let (scheme, token) = head.headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("Bearer").then(|| token.trim())
}

fn keyed(head: &Parts, body: &[u8]) -> Result<Option<(Bytes, u64)>, Problem> {
    let Some(key) = head.headers.get("idempotency-key") else { return Ok(None) };
    if !(1..=KEY_BYTES).contains(&key.len()) {
        return Err(Problem::new(StatusCode::BAD_REQUEST, format!("an Idempotency-Key has 1 to {KEY_BYTES} bytes")));
    }
    let id = blake3::hash(key.as_bytes()).as_bytes()[..REQUEST_ID_BYTES].to_vec();
    let line = format!("{} {} ", head.method, head.uri.path());
    let asked = blake3::Hasher::new().update(line.as_bytes()).update(body).finalize();
    Ok(Some((id.into(), u64::from_be_bytes(*asked.as_bytes().first_chunk().expect("a hash is longer")))))
}

impl Client {
    /// An outcome that is no refusal, of the change or of any job that it names.
    pub async fn change(&self, change: Change) -> Result<pb::Outcome, Problem> {
        let (id, fingerprint) = self.keyed.clone().unzip();
        let request_id = id.unwrap_or_else(|| rand::random::<[u8; REQUEST_ID_BYTES]>().to_vec().into());
        let request = pb::ChangeRequest {
            request_id,
            caller: Some(self.session.caller.clone()),
            fingerprint,
            change: Some(change),
        };
        let mut outcome = self.backend.change(request).await?;
        if outcome.fingerprint.is_some() && outcome.fingerprint != fingerprint {
            return Err(Problem::invalid("this Idempotency-Key has been used for another request"));
        }
        match outcome.refusal.take().or_else(|| outcome.job_refusals.pop()?.refusal) {
            Some(refusal) => Err(Problem::from(refusal).with_notes(outcome.notes)),
            None => Ok(outcome),
        }
    }

    /// Changes what the path names, which is not found if the change is refused as `unknown`.
    pub async fn change_named(&self, change: Change, unknown: pb::Cause) -> Result<StatusCode, Problem> {
        self.change(change).await.map_err(|problem| problem.missing_if(unknown))?;
        Ok(StatusCode::NO_CONTENT)
    }

    /// The answer's first piece, which is no refusal, and the others.
    pub async fn ask(&self, query: Query) -> Result<(pb::QueryReply, Pieces), Problem> {
        let mut pieces = self.backend.query(self.session.caller.clone(), query).await?;
        let mut first = pieces.next().await.transpose()?.unwrap_or_default();
        first.refusal.take().map_or(Ok((first, pieces)), |refusal| Err(refusal.into()))
    }

    /// Likewise, with the list that `items` takes from each further piece.
    pub async fn list<T: Send>(
        &self,
        query: Query,
        items: fn(pb::QueryReply) -> Vec<T>,
    ) -> Result<(pb::QueryReply, Vec<T>), Problem> {
        let (first, pieces) = self.ask(query).await?;
        Ok((first, pieces.map_ok(items).try_concat().await?))
    }

    pub async fn is_still_welcome(&self) -> bool {
        matches!(self.backend.authenticate(&self.token).await, Ok(Some(_)))
    }
}

/// Times within sentences are in the replica's zone.
pub(super) fn style(reply: &pb::QueryReply) -> Style {
    Style { time_format: "%Y-%m-%d %H:%M:%S %Z".into(), ..Style::new(reply.now, TimeZone::system()) }
}
