//! A stream that knows who is at its other end, and lasts only as long as their certificate is good.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_rustls::TlsStream;
use tonic::transport::server::Connected;

use super::{BoxIo, Certificate, CertificateProblem, Identity, Peer, Revocations};

/// Between looks at the wall clock, which may be set while a timer runs.
const EXPIRY_CHECK: Duration = Duration::from_mins(10);

/// Under tonic, each request carries the peer's `Arc<Certificate>` as an extension.
pub struct Connection {
    stream: TlsStream<BoxIo>,
    peer: Peer,
    certificate: Arc<Certificate>,
    revocations: watch::Receiver<Revocations>,
    /// Resolves when the certificate is no longer good, and is then taken.
    lapse: Option<BoxFuture<'static, ()>>,
}

impl Connection {
    pub(super) fn new(stream: TlsStream<BoxIo>, own: &Identity) -> io::Result<Self> {
        let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let (peer, certificate) = shown
            .and_then(|der| Certificate::from_der(der))
            .and_then(|certificate| Some((certificate.peer.clone()?, Arc::new(certificate))))
            .ok_or_else(|| CertificateProblem::error("its certificate names no role".into()))?;
        let lapse = Some(lapse(certificate.clone(), own.revocations()).boxed());
        Ok(Self { stream, peer, certificate, revocations: own.revocations(), lapse })
    }

    /// Who is at the other end.
    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    pub(super) fn check_revocation(&self) -> io::Result<()> {
        if self.revocations.borrow().cover(&self.certificate) {
            return Err(CertificateProblem::error(format!("the certificate of {} is revoked", self.peer)));
        }
        Ok(())
    }
}

async fn lapse(certificate: Arc<Certificate>, mut revocations: watch::Receiver<Revocations>) {
    let expiry = async {
        while !certificate.remaining().is_zero() {
            sleep(certificate.remaining().min(EXPIRY_CHECK)).await;
        }
    };
    let revocation = async { revocations.wait_for(|revoked| revoked.cover(&certificate)).await.is_ok() };
    tokio::select! {
        biased;
        () = expiry => {}
        true = revocation => {}
    }
}

impl Connected for Connection {
    type ConnectInfo = Arc<Certificate>;

    fn connect_info(&self) -> Arc<Certificate> {
        self.certificate.clone()
    }
}

impl AsyncRead for Connection {
    /// HTTP/2 always has a read pending, so failing that ends the connection and all its streams.
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.lapse.take_if(|lapse| lapse.poll_unpin(cx).is_ready());
        if self.lapse.is_none() {
            // No CertificateProblem: the peer may have a newer certificate for the next connection.
            let cause = format!("the certificate of {} has expired or been revoked", self.peer);
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::ConnectionAborted, cause)));
        }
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
