//! Turmoil's TCP behind the product's `Network`. A turmoil host plays the kernel: it owns the sockets,
//! and copies between them and its process.
//!
//! Turmoil never retransmits, so a connection that loses a segment in one of its partitions hangs for
//! good. [`Wires`] adds the other thing that real TCP does, which is to deliver late.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use muster_proto::net::{BoxIo, Listener, Network};
use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::StdRng;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Notify, mpsc, oneshot};
use turmoil::Sim;
use turmoil::net::{TcpListener, TcpStream};

use crate::sim::ledger::SharedLedger;

const SOCKET_BUFFER: usize = 256 << 10;
const LOSS_RATE: f64 = 0.15;
/// Linux's least retransmission timeout. It doubles with each loss in a row.
const RETRANSMISSION: Duration = Duration::from_millis(200);

pub struct Wires {
    /// From one host to another.
    blocked: Mutex<BTreeSet<(String, String)>>,
    unblocked: Notify,
    lossy: Mutex<BTreeSet<String>>,
    random: Mutex<StdRng>,
    ledger: SharedLedger,
}

fn set_membership<T: Ord>(set: &Mutex<BTreeSet<T>>, item: T, is_member: bool) {
    if is_member {
        set.lock().insert(item);
    } else {
        set.lock().remove(&item);
    }
}

impl Wires {
    pub fn new(random: StdRng, ledger: SharedLedger) -> Self {
        let (blocked, unblocked, lossy) = Default::default();
        Self { blocked, unblocked, lossy, random: Mutex::new(random), ledger }
    }

    pub fn set_blocked(&self, from: &str, to: &str, is_blocked: bool) {
        set_membership(&self.blocked, (from.to_owned(), to.to_owned()), is_blocked);
        self.unblocked.notify_waiters();
    }

    pub fn set_lossy(&self, host: &str, is_lossy: bool) {
        set_membership(&self.lossy, host.to_owned(), is_lossy);
    }

    fn loses(&self, (from, to): &(String, String)) -> bool {
        let lossy = self.lossy.lock();
        (lossy.contains(from) || lossy.contains(to)) && self.random.lock().random_bool(LOSS_RATE)
    }

    /// Waits for as long as it would take a segment to get through.
    async fn passage(&self, link: &(String, String)) {
        let mut timeout = RETRANSMISSION;
        while self.loses(link) {
            self.ledger.lock().count("segments retransmitted");
            tokio::time::sleep(timeout).await;
            timeout *= 2;
        }
        while self.blocked.lock().contains(link) {
            self.unblocked.notified().await;
        }
    }
}

enum Call {
    Connect { host: String, port: u16, reply: oneshot::Sender<io::Result<BoxIo>> },
    Listen { port: u16, accepted: mpsc::UnboundedSender<BoxIo> },
}

/// A process's way to its host's sockets.
pub struct Sockets(mpsc::UnboundedSender<Call>);

fn split(address: &str) -> io::Result<(String, u16)> {
    let (host, port) = address.rsplit_once(':').ok_or(io::ErrorKind::InvalidInput)?;
    Ok((host.to_owned(), port.parse().map_err(io::Error::other)?))
}

impl Network for Sockets {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<BoxIo>> {
        async move {
            let ((host, port), (reply, replied)) = (split(address)?, oneshot::channel());
            self.0.send(Call::Connect { host, port, reply }).ok();
            replied.await.map_err(io::Error::other)?
        }
        .boxed()
    }

    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Listener>> {
        async move {
            let (accepted, mut backlog) = mpsc::unbounded_channel();
            self.0.send(Call::Listen { port: split(address)?.1, accepted }).ok();
            Ok(stream::poll_fn(move |context| backlog.poll_recv(context)).boxed())
        }
        .boxed()
    }
}

pub fn add_host(sim: &mut Sim<'static>, name: &str, wires: &Arc<Wires>) -> Arc<Sockets> {
    let (sockets, calls) = mpsc::unbounded_channel();
    let calls = Arc::new(tokio::sync::Mutex::new(calls));
    let kernel = Kernel { name: name.to_owned(), wires: wires.clone() };
    sim.host(name, move || {
        let (calls, kernel) = (calls.clone(), kernel.clone());
        async move {
            while let Some(call) = calls.lock().await.recv().await {
                tokio::spawn(kernel.clone().serve(call));
            }
            Ok(())
        }
    });
    Arc::new(Sockets(sockets))
}

#[derive(Clone)]
struct Kernel {
    name: String,
    wires: Arc<Wires>,
}

impl Kernel {
    async fn serve(self, call: Call) {
        match call {
            Call::Connect { host, port, mut reply } => tokio::select! {
                biased;
                () = reply.closed() => {}
                connection = self.connect(host, port) => drop(reply.send(connection)),
            },
            Call::Listen { port, accepted } => tokio::select! {
                biased;
                () = accepted.closed() => {}
                () = self.listen(port, &accepted) => {}
            },
        }
    }

    async fn connect(&self, host: String, port: u16) -> io::Result<BoxIo> {
        self.wires.passage(&(self.name.clone(), host.clone())).await;
        self.wires.passage(&(host.clone(), self.name.clone())).await;
        let stream = TcpStream::connect((host.as_str(), port)).await?;
        Ok(self.attach(stream, host))
    }

    async fn listen(&self, port: u16, accepted: &mpsc::UnboundedSender<BoxIo>) {
        let listener = TcpListener::bind(("0.0.0.0", port)).await.expect("a host runs one daemon");
        while let Ok((stream, peer)) = listener.accept().await {
            let peer = turmoil::reverse_lookup(peer.ip()).expect("every host has a name");
            accepted.send(self.attach(stream, peer)).ok();
        }
    }

    /// Returns the process's end of a connection.
    fn attach(&self, stream: TcpStream, peer: String) -> BoxIo {
        let (process, kernel) = tokio::io::duplex(SOCKET_BUFFER);
        let (mut from_process, mut to_process) = tokio::io::split(kernel);
        let (mut from_peer, mut to_peer) = stream.into_split();
        let (wires, link) = (self.wires.clone(), (self.name.clone(), peer));
        tokio::spawn(async move {
            let mut segment = Vec::with_capacity(SOCKET_BUFFER);
            loop {
                segment.clear();
                let length = from_process.read_buf(&mut segment).await.unwrap_or(0);
                wires.passage(&link).await;
                if length == 0 || to_peer.write_all(&segment).await.is_err() {
                    return;
                }
            }
        });
        tokio::spawn(async move {
            tokio::io::copy(&mut from_peer, &mut to_process).await.ok();
            to_process.shutdown().await.ok();
        });
        Box::new(process)
    }
}
