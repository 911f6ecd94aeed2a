//! Admits a call of the commands' API before its body is read. Until then HTTP/2's flow control
//! leaves all but a window's worth of it with the sender.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, Full};
use tokio::time::timeout;
use tonic::body::Body;
use tonic::codegen::http;
use tonic::server::NamedService;
use tonic::{Request, Status};
use tower::{Service, ServiceExt};

use super::{Gate, Pass};
use crate::limits::CALL_BYTES;
use crate::pb;
use crate::pb::muster_server::{Muster, MusterServer, SERVICE_NAME};

const USER_KEY: &str = "muster-uid";
/// Callers that name no user share one place in the queue.
const NOBODY: u32 = u32::MAX;
/// gRPC's flag byte, and the length of the message.
const PREFIX_BYTES: usize = 5;
const UPLOAD_PATIENCE: Duration = Duration::from_secs(30);

/// Names the user in a header, where a replica can see it without reading the request.
pub fn on_behalf<T>(caller: Option<&pb::Caller>, message: T) -> Request<T> {
    let mut request = Request::new(message);
    if let Some(user) = caller.and_then(|caller| caller.user.as_ref()) {
        request.metadata_mut().insert(USER_KEY, user.uid.into());
    }
    request
}

/// The uid that [`on_behalf`] stated. It gives a place in the queue, and no rights.
pub fn stated_user(request: &http::request::Parts) -> Option<u32> {
    request.headers.get(USER_KEY)?.to_str().ok()?.parse().ok()
}

/// The commands' API behind its gates. A handler finds its request's place as an `Arc<Pass>` among
/// the extensions, and keeps it for as long as it works.
pub struct Intake<T> {
    service: MusterServer<T>,
    changes: Gate,
    queries: Gate,
    user: fn(&http::request::Parts) -> Option<u32>,
}

impl<T: Muster> Intake<T> {
    pub fn new(api: Arc<T>, changes: Gate, queries: Gate, user: fn(&http::request::Parts) -> Option<u32>) -> Self {
        let service = MusterServer::from_arc(api).max_decoding_message_size(CALL_BYTES);
        Self { service, changes, queries, user }
    }
}

impl Pass {
    /// Takes the place that [`Intake`] got for this request.
    pub fn of<T>(request: &mut Request<T>) -> Result<Arc<Self>, Status> {
        request.extensions_mut().remove().ok_or_else(|| Status::internal("the request was never admitted"))
    }
}

impl<T> Clone for Intake<T> {
    fn clone(&self) -> Self {
        Self { service: self.service.clone(), changes: self.changes.clone(), queries: self.queries.clone(), ..*self }
    }
}

impl<T> NamedService for Intake<T> {
    const NAME: &'static str = SERVICE_NAME;
}

impl<T: Muster> Service<http::Request<Body>> for Intake<T> {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let (mut head, body) = request.into_parts();
        let gate = if head.uri.path().ends_with("/Change") { &self.changes } else { &self.queries }.clone();
        let (user, service) = ((self.user)(&head).unwrap_or(NOBODY), self.service.clone());
        async move {
            let admitted = timeout(UPLOAD_PATIENCE, admit(&gate, user, body)).await;
            match admitted.unwrap_or_else(|_| Err(Status::deadline_exceeded("the request took too long to arrive"))) {
                Ok((pass, message)) => {
                    head.extensions.insert(Arc::new(pass));
                    service.oneshot(http::Request::from_parts(head, Full::new(message))).await
                }
                Err(status) => Ok(status.into_http()),
            }
        }
        .boxed()
    }
}

async fn admit(gate: &Gate, user: u32, mut body: Body) -> Result<(Pass, Bytes), Status> {
    let mut message = BytesMut::new();
    let length = loop {
        if let Some(&[_flag, length @ ..]) = message.first_chunk::<PREFIX_BYTES>() {
            break u32::from_be_bytes(length) as usize;
        }
        let data = next_data(&mut body).await?.ok_or_else(|| Status::invalid_argument("the request is empty"))?;
        message.extend_from_slice(&data);
    };
    if length > CALL_BYTES {
        return Err(Status::out_of_range(format!("the request is over the limit of {} MiB", CALL_BYTES >> 20)));
    }
    let pass = gate.enter(user, length).await?;
    message.reserve((PREFIX_BYTES + length).saturating_sub(message.len()));
    while message.len() <= PREFIX_BYTES + length {
        match next_data(&mut body).await? {
            Some(data) => message.extend_from_slice(&data),
            None => return Ok((pass, message.freeze())),
        }
    }
    Err(Status::invalid_argument("the request is longer than it says"))
}

async fn next_data(body: &mut Body) -> Result<Option<Bytes>, Status> {
    Ok(body.frame().await.transpose()?.and_then(|frame| frame.into_data().ok()))
}
