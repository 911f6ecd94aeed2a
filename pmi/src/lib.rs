//! The servers through which the ranks of an MPI program find each other when `srun` launches them.
//!
//! A step runs one [`Server`] on each of its nodes, as the job's owner. Servers have no connections of their
//! own: they emit [`Event::Send`], and the caller carries each body to [`Server::deliver`] on the nodes named,
//! reliably and in order for each sender.
//!
//! `pmi2` speaks the PMI-1 and PMI-2 wire protocols, `pmix` hosts the system's libpmix, and `exchange` is what
//! both say between nodes. Neither can spawn processes or connect to another step.

mod exchange;
mod layout;
mod pmi2;
mod pmix;

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::ensure;

pub use layout::Layout;

/// Under [`Flavour::Pmi2`], the descriptor at which each task expects its end of its socket.
pub const DESCRIPTOR: i32 = 3;

/// The value of `srun --mpi`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    Pmi2,
    Pmix,
}

/// What a server asks of its caller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// Deliver `body`, of at most 8 MiB, to these nodes. This node is never among them.
    Send { to: Vec<u32>, body: Vec<u8> },
    /// End the whole step. The rank may wait to be killed, and the message may be empty.
    Abort { rank: u32, code: i32, message: String },
}

/// One node's server for one step. Dropping it stops its threads and removes its files.
pub struct Server {
    layout: Arc<Layout>,
    backend: Backend,
}

enum Backend {
    Pmi2(pmi2::Server),
    Pmix(pmix::Server),
}

impl Server {
    /// Starts serving this node's ranks. A process can run only one server of [`Flavour::Pmix`], ever.
    ///
    /// Under [`Flavour::Pmi2`], `sockets` holds the server's end of one socket pair for each local rank, in rank
    /// order. Under [`Flavour::Pmix`] it is empty.
    ///
    /// `events` is called on a thread of the server, which `drop` waits for. Other nodes may still need the last
    /// events after this node's tasks have ended, so the caller must carry them all.
    pub fn start(
        flavour: Flavour,
        layout: Layout,
        sockets: Vec<UnixStream>,
        events: impl Fn(Event) + Send + Sync + 'static,
    ) -> anyhow::Result<Server> {
        layout.check()?;
        let layout = Arc::new(layout);
        let expected = if flavour == Flavour::Pmi2 { layout.local_ranks().count() } else { 0 };
        ensure!(sockets.len() == expected, "{flavour:?} needs {expected} sockets here, not {}", sockets.len());
        let backend = match flavour {
            Flavour::Pmi2 => Backend::Pmi2(pmi2::Server::start(layout.clone(), sockets, events)?),
            Flavour::Pmix => Backend::Pmix(pmix::Server::start(layout.clone(), events)?),
        };
        Ok(Server { layout, backend })
    }

    /// What to add to the environment of a rank of this node.
    pub fn variables(&self, rank: u32) -> anyhow::Result<Vec<(OsString, OsString)>> {
        ensure!(self.layout.is_local(rank), "rank {rank} does not run on this node");
        match &self.backend {
            Backend::Pmi2(_) => Ok(pmi2::variables(&self.layout, rank)),
            Backend::Pmix(server) => server.variables(rank),
        }
    }

    /// Takes a body that the server of node `from` sent. Never blocks.
    pub fn deliver(&self, from: u32, body: Vec<u8>) {
        match &self.backend {
            Backend::Pmi2(server) => server.deliver(from, body),
            Backend::Pmix(server) => server.deliver(from, body),
        }
    }
}
