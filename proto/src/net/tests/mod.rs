//! Tests over an in-memory network, on tokio's paused clock.

mod handshakes;
mod retries;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{BoxIo, Listener, Network};

#[derive(Default)]
struct Memory(Mutex<BTreeMap<String, mpsc::UnboundedSender<BoxIo>>>);

impl Memory {
    fn new() -> Arc<Self> {
        Arc::default()
    }
}

impl Network for Memory {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<BoxIo>> {
        let (near, far) = tokio::io::duplex(1 << 16);
        let result = match self.0.lock().get(address).map(|listener| listener.send(Box::new(far))) {
            Some(Ok(())) => Ok(Box::new(near) as BoxIo),
            _ => Err(io::ErrorKind::ConnectionRefused.into()),
        };
        async { result }.boxed()
    }

    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Listener>> {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        self.0.lock().insert(address.into(), sender);
        async { Ok(stream::poll_fn(move |cx| receiver.poll_recv(cx)).boxed()) }.boxed()
    }
}
