//! Takes connections: HTTPS, or plain HTTP where only this host can reach the port.

use std::convert::Infallible;
use std::io;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use futures_util::StreamExt;
use hyper::Request;
use hyper::body::Incoming;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use muster_proto::net::{BoxIo, Listener, Network, Tcp};
use tokio::net::lookup_host;
use tokio::task::{JoinSet, block_in_place};
use tokio::time::{interval, timeout};
use tokio_rustls::TlsAcceptor;

use crate::certificate::{self, HTTP2};
use crate::{Backend, site};

/// They must leave file descriptors for the agents. More wait in the backlog.
const MOST_CONNECTIONS: usize = 4096;
const STREAMS_PER_CONNECTION: u32 = 32;
/// For a handshake, for a request's head, between the requests of HTTP/1, and for a first token.
const PATIENCE: Duration = Duration::from_secs(30);
const LOOK_INTERVAL: Duration = Duration::from_secs(2);

pub struct Port {
    listener: Listener,
    certificate: Option<certificate::Files>,
}

impl Port {
    /// `dir` holds the certificate, which is made for `names` if there is none.
    pub async fn open(address: &str, dir: &Path, names: Vec<String>) -> io::Result<Self> {
        let unknown = |cause: io::Error| io::Error::other(format!("cannot listen on {address}: {cause}"));
        let address = lookup_host(address)
            .await
            .and_then(|mut all| Ok(all.next().ok_or(io::ErrorKind::AddrNotAvailable)?))
            .map_err(unknown)?;
        let certificate = (!address.ip().is_loopback()).then(|| certificate::Files::open(dir, names)).transpose()?;
        Ok(Self { listener: Tcp.listen(&address.to_string()).await?, certificate })
    }

    pub fn scheme(&self) -> &'static str {
        if self.certificate.is_some() { "https" } else { "http" }
    }

    /// Dropping the future ends its connections.
    pub async fn serve(mut self, backend: Arc<dyn Backend>) -> Infallible {
        let (routes, mut connections, mut look) = (site::routes(backend), JoinSet::new(), interval(LOOK_INTERVAL));
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                Some(io) = self.listener.next(), if connections.len() < MOST_CONNECTIONS => {
                    let tls = self.certificate.as_ref().map(|files| TlsAcceptor::from(files.config.clone()));
                    connections.spawn(converse(io, tls, routes.clone()));
                }
                _ = look.tick() => {
                    if let Some(Err(error)) = self.certificate.as_mut().map(|files| block_in_place(|| files.refresh())) {
                        tracing::warn!("keeping the HTTPS certificate in use, since its files are no good: {error}");
                    }
                }
            }
        }
    }
}

/// A connection's failure is its client's business.
async fn converse(mut io: BoxIo, tls: Option<TlsAcceptor>, routes: Router) -> Option<()> {
    let mut is_http2 = false;
    if let Some(tls) = tls {
        let stream = timeout(PATIENCE, tls.accept(io)).await.ok()?.ok()?;
        is_http2 = stream.get_ref().1.alpn_protocol() == Some(HTTP2);
        io = Box::new(stream);
    }
    let (welcome, routes) = (Welcome::default(), TowerToHyperService::new(routes));
    let service = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(welcome.clone());
        routes.call(request)
    });
    let mut server = auto::Builder::new(TokioExecutor::new());
    server.http1().timer(TokioTimer::new()).header_read_timeout(PATIENCE);
    server
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PATIENCE)
        .max_concurrent_streams(STREAMS_PER_CONNECTION);
    let server = if is_http2 { server.http2_only() } else { server.http1_only() };
    let mut connection = pin!(server.serve_connection(TokioIo::new(io), service));
    if timeout(PATIENCE, &mut connection).await.is_ok() {
        return Some(());
    }
    if welcome.0.load(Ordering::Relaxed) {
        return connection.await.ok();
    }
    connection.as_mut().graceful_shutdown();
    timeout(PATIENCE, connection).await.ok()?.ok()
}

/// Whether a connection has shown a good token. Only then may it stay for long.
#[derive(Clone, Default)]
pub(crate) struct Welcome(Arc<AtomicBool>);

impl Welcome {
    pub fn grant(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
