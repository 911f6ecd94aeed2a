//! Keeps one user's commands from taking all of the agent's file descriptors.

use std::collections::BTreeMap;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use nix::sys::resource::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UnixStream;
use tokio::net::unix::UCred;
use tonic::transport::server::Connected;

/// Each connection holds buffers too.
const MOST_PER_USER: u64 = 8192;

pub struct Crowd {
    most_per_user: usize,
    /// By uid. Each of the user's connections holds a clone.
    present: BTreeMap<u32, Arc<()>>,
}

impl Crowd {
    pub fn new() -> nix::Result<Self> {
        let (files, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
        Ok(Self { most_per_user: MOST_PER_USER.min(files / 2) as usize, present: BTreeMap::new() })
    }

    /// Closes a connection that is one too many. Its command tries again.
    pub fn let_in(&mut self, stream: UnixStream) -> Option<Visitor> {
        let credentials = stream.peer_cred().ok()?;
        let present = self.present.entry(credentials.uid()).or_default();
        let has_room = Arc::strong_count(present) <= self.most_per_user;
        has_room.then(|| Visitor { stream, credentials, _presence: present.clone() })
    }
}

/// Under tonic, each request carries the kernel's `UCred` as an extension.
pub struct Visitor {
    stream: UnixStream,
    credentials: UCred,
    _presence: Arc<()>,
}

impl Connected for Visitor {
    type ConnectInfo = UCred;

    fn connect_info(&self) -> UCred {
        self.credentials
    }
}

impl AsyncRead for Visitor {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.get_mut().stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Visitor {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.get_mut().stream).poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.get_mut().stream).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.get_mut().stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_user_gets_only_so_many_connections_at_once() {
        let mut crowd = Crowd { most_per_user: 2, present: BTreeMap::new() };
        let mut visit = || crowd.let_in(UnixStream::pair().unwrap().0);
        let visitors = [visit(), visit(), visit()];
        assert_eq!(visitors.each_ref().map(Option::is_some), [true, true, false]);
        drop(visitors);
        assert!(visit().is_some());
    }
}
