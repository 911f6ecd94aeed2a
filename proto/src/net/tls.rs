//! Mutual TLS over a byte stream, giving a connection that knows who is at its other end.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use rustls::pki_types::ServerName;
use rustls::{AlertDescription, CertificateError};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use tonic::transport::server::Connected;

use super::{BoxIo, Certificate, Identity, Listener, Network, Peer, Role};

/// The DNS name in every controller's certificate, and in no other.
pub(super) const CONTROLLER_DOMAIN: &str = "controller.muster.invalid";
/// In TLS 1.3 a client finishes before the server has judged its certificate. Waiting for this byte
/// makes a refusal an error of `connect`, with its cause, instead of a broken stream later.
const WELCOME: u8 = 1;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const CONCURRENT_HANDSHAKES: usize = 4096;

/// A failure that trying again will not mend. [`connect`] returns it inside an [`io::Error`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CertificateProblem(String);

impl CertificateProblem {
    fn error(cause: String) -> io::Error {
        io::Error::new(io::ErrorKind::PermissionDenied, Self(cause))
    }

    /// Finds one among an error and its sources.
    pub fn find<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a Self> {
        std::iter::successors(Some(error), |error| error.source())
            .find_map(|error| error.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref())
    }
}

/// An authenticated stream. Under tonic, each request carries its [`Peer`] as an extension.
pub struct Connection {
    stream: TlsStream<BoxIo>,
    peer: Peer,
}

impl Connection {
    fn new(stream: TlsStream<BoxIo>) -> io::Result<Self> {
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let peer = certificate
            .and_then(|der| Certificate::from_der(der)?.peer)
            .ok_or_else(|| CertificateProblem::error("its certificate names no role".into()))?;
        Ok(Self { stream, peer })
    }

    /// Who is at the other end.
    pub fn peer(&self) -> &Peer {
        &self.peer
    }
}

/// Dials `address`, and succeeds only if the controller of that name answers and accepts us.
pub async fn connect(
    network: &dyn Network,
    identity: &Identity,
    address: &str,
    controller: &str,
) -> io::Result<Connection> {
    let attempt = async {
        let domain = ServerName::try_from(CONTROLLER_DOMAIN).map_err(io::Error::other)?;
        let io = network.connect(address).await?;
        let stream = TlsConnector::from(identity.client.clone()).connect(domain, io).await?;
        let mut connection = Connection::new(stream.into())?;
        let peer = connection.peer();
        if peer.role != Role::Controller || peer.name != controller {
            let cause = format!("its certificate is for {peer}, not for controller {controller}");
            return Err(CertificateProblem::error(cause));
        }
        match connection.read_u8().await? {
            WELCOME => Ok(connection),
            _ => Err(io::Error::other("it speaks another version of the protocol")),
        }
    };
    timeout(CONNECT_TIMEOUT, attempt).await?.map_err(name_cause)
}

/// The connections that complete a handshake, in any role. A slow or bad one delays no other.
pub fn accept(listener: Listener, identity: &Identity) -> BoxStream<'static, Connection> {
    let acceptor = TlsAcceptor::from(identity.server.clone());
    listener
        .map(move |io| tokio::spawn(welcome(acceptor.clone(), io)))
        .buffer_unordered(CONCURRENT_HANDSHAKES)
        .filter_map(|handshake| async { handshake.ok().flatten() })
        .boxed()
}

async fn welcome(acceptor: TlsAcceptor, io: BoxIo) -> Option<Connection> {
    let handshake = async {
        let mut connection = Connection::new(acceptor.accept(io).await?.into())?;
        connection.write_u8(WELCOME).await?;
        connection.flush().await?;
        Ok(connection)
    };
    let result = timeout(HANDSHAKE_TIMEOUT, handshake).await.ok()?.map_err(name_cause);
    result
        .inspect_err(|error| match CertificateProblem::find(error) {
            Some(problem) => tracing::warn!("refused a connection: {problem}"),
            None => tracing::debug!("a handshake failed: {error}"),
        })
        .ok()
}

/// Turns a TLS error that is about a certificate into a [`CertificateProblem`].
fn name_cause(error: io::Error) -> io::Error {
    use AlertDescription as Alert;
    use rustls::Error::{AlertReceived, InvalidCertificate, NoCertificatesPresented};
    let cause = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(tls @ InvalidCertificate(_)) => {
            format!("its certificate is not valid: {}", explain(tls))
        }
        Some(NoCertificatesPresented) => "it has no certificate".into(),
        Some(AlertReceived(Alert::CertificateExpired)) => {
            "it refused our certificate as expired or not yet valid".into()
        }
        Some(AlertReceived(Alert::UnknownCA | Alert::DecryptError)) => {
            "it refused our certificate as signed by another CA".into()
        }
        Some(AlertReceived(alert @ (Alert::BadCertificate | Alert::CertificateRequired))) => {
            format!("it refused our certificate ({alert:?})")
        }
        _ => return error,
    };
    CertificateProblem::error(cause)
}

/// Says in an administrator's words why a certificate is no good.
pub(super) fn explain(error: &rustls::Error) -> String {
    use CertificateError as Cause;
    let text = match error {
        rustls::Error::InvalidCertificate(cause) => match cause {
            Cause::UnknownIssuer | Cause::BadSignature => "another CA signed it",
            Cause::Expired | Cause::ExpiredContext { .. } => "it has expired",
            Cause::NotValidYet | Cause::NotValidYetContext { .. } => "it is not valid yet; check the clocks",
            Cause::InvalidPurpose | Cause::InvalidPurposeContext { .. } => "it is not a controller's",
            _ => return cause.to_string(),
        },
        rustls::Error::InconsistentKeys(_) => "the key belongs to another certificate",
        _ => return error.to_string(),
    };
    text.into()
}

impl Connected for Connection {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
