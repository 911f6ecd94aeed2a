//! The byte streams between replicas. Whoever supplies them has already authenticated both ends.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tonic::transport::server::Connected;

use crate::settings::Member;

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Io for T {}

/// A connection to a peer. Set `TCP_NODELAY` on both dialled and accepted sockets.
pub type BoxIo = Box<dyn Io>;

/// Dials peers. The replica applies the timeout and retries.
pub trait Connector: Clone + Send + Sync + 'static {
    fn connect(&self, member: &Member) -> impl Future<Output = io::Result<BoxIo>> + Send;
}

/// HTTP/2's flow-control window: enough to keep a fast link busy, and all that a slow follower is
/// sent ahead of what it has read.
pub(crate) const WINDOW_BYTES: u32 = 4 << 20;

/// An accepted connection that breaks when the replica stops, since tonic would go on serving it.
pub(crate) struct Accepted {
    io: BoxIo,
    stopping: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl Accepted {
    pub(crate) fn new(io: BoxIo, stopping: CancellationToken) -> Self {
        let stopping = Box::pin(stopping.cancelled_owned());
        Self { io, stopping }
    }

    fn io(&mut self, cx: &mut Context<'_>) -> io::Result<Pin<&mut BoxIo>> {
        match self.stopping.as_mut().poll(cx) {
            Poll::Ready(()) => Err(io::ErrorKind::ConnectionAborted.into()),
            Poll::Pending => Ok(Pin::new(&mut self.io)),
        }
    }
}

impl Connected for Accepted {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Accepted {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.io(cx)?.poll_read(cx, buffer)
    }
}

impl AsyncWrite for Accepted {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.io(cx)?.poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io(cx)?.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io(cx)?.poll_shutdown(cx)
    }
}
