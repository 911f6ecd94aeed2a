//! Mutual TLS over a byte stream, with a cause for each refusal.

use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use rustls::pki_types::ServerName;
use rustls::{AlertDescription, CertificateError};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use tokio_rustls::{LazyConfigAcceptor, TlsConnector};

use super::enrolment::{self, Registrar};
use super::{BoxIo, Connection, Identity, Listener, Network, Role};

/// The DNS name in every controller's certificate, and in no other.
pub(super) const CONTROLLER_DOMAIN: &str = "controller.muster.invalid";
/// In TLS 1.3 a client finishes before the server has judged its certificate. Waiting for this byte
/// makes a refusal an error of `connect`, with its cause, instead of a broken stream later.
const WELCOME: u8 = 1;
const REVOKED: u8 = 2;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const CONCURRENT_HANDSHAKES: usize = 4096;

/// A failure that trying again will not mend. [`connect`] returns it inside an [`io::Error`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CertificateProblem(String);

impl CertificateProblem {
    pub(super) fn error(cause: String) -> io::Error {
        io::Error::new(io::ErrorKind::PermissionDenied, Self(cause))
    }

    /// Finds one among an error and its sources.
    pub fn find<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a Self> {
        std::iter::successors(Some(error), |error| error.source())
            .find_map(|error| error.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref())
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
        let stream = TlsConnector::from(identity.current().client.clone()).connect(domain, io).await?;
        let mut connection = Connection::new(stream.into(), identity)?;
        let peer = connection.peer();
        if peer.role != Role::Controller || peer.name != controller {
            let cause = format!("its certificate is for {peer}, not for controller {controller}");
            return Err(CertificateProblem::error(cause));
        }
        connection.check_revocation()?;
        match connection.read_u8().await? {
            WELCOME => Ok(connection),
            REVOKED => Err(CertificateProblem::error("it refused our certificate as revoked".into())),
            _ => Err(io::Error::other("it speaks another version of the protocol")),
        }
    };
    timeout(CONNECT_TIMEOUT, attempt).await?.map_err(name_cause)
}

/// The connections that complete a handshake, in any role. A slow or bad one delays no other.
pub fn accept(listener: Listener, identity: &Identity) -> BoxStream<'static, Connection> {
    shake_hands(listener, identity.clone(), None)
}

/// Likewise, and `registrar` answers the hosts that ask to join.
pub fn accept_with_newcomers(
    listener: Listener,
    identity: &Identity,
    registrar: Registrar,
) -> BoxStream<'static, Connection> {
    shake_hands(listener, identity.clone(), Some(registrar))
}

fn shake_hands(listener: Listener, identity: Identity, registrar: Option<Registrar>) -> BoxStream<'static, Connection> {
    listener
        .map(move |io| tokio::spawn(welcome(identity.clone(), registrar.clone(), io)))
        .buffer_unordered(CONCURRENT_HANDSHAKES)
        .filter_map(|handshake| async { handshake.ok().flatten() })
        .boxed()
}

async fn welcome(identity: Identity, registrar: Option<Registrar>, io: BoxIo) -> Option<Connection> {
    let handshake = async {
        let greeted = LazyConfigAcceptor::new(Default::default(), io).await?;
        let is_newcomer = greeted.client_hello().alpn().into_iter().flatten().any(|name| name == enrolment::PROTOCOL);
        if let Some(registrar) = registrar.filter(|_| is_newcomer) {
            let stream = greeted.into_stream(identity.current().enrolling.clone()).await?;
            return enrolment::answer(stream, registrar).await.map(|()| None);
        }
        let stream = greeted.into_stream(identity.current().server.clone()).await?;
        let mut connection = Connection::new(stream.into(), &identity)?;
        let standing = connection.check_revocation();
        connection.write_u8(if standing.is_ok() { WELCOME } else { REVOKED }).await?;
        connection.flush().await?;
        standing.map(|()| Some(connection))
    };
    let result = timeout(HANDSHAKE_TIMEOUT, handshake).await.ok()?.map_err(name_cause);
    result
        .inspect_err(|error| match CertificateProblem::find(error) {
            Some(problem) => tracing::warn!("refused a connection: {problem}"),
            None => tracing::debug!("a handshake failed: {error}"),
        })
        .ok()?
}

/// Turns a TLS error that is about a certificate into a [`CertificateProblem`].
pub(super) fn name_cause(error: io::Error) -> io::Error {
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
