//! A replicated log and key-value store for 1, 3 or 5 replicas.
//!
//! The application hands [`Replica::start`] a [`StateMachine`], a [`Store`] and a way to reach its
//! peers. Commands are opaque bytes. Every replica applies the same commands in the same order, and
//! stores the writes that result together with the log index and a [`Digest`] of all writes so far.
//!
//! openraft does the consensus, but none of its types leaves this crate, and the wire and disk
//! formats are ours (`schema/raft.proto`). Authentication is the caller's: connections arrive
//! already trusted. With a [`MemoryStore`] nothing here uses a thread or a real clock, so a
//! simulation can replay a run from its seed.

mod applier;
mod barrier;
mod client;
mod codec;
mod context;
mod error;
mod identity;
mod log;
mod machine;
mod monitor;
mod proposer;
mod replica;
mod runtime;
mod server;
mod settings;
mod snapshot;
mod state;
mod status;
mod store;
#[cfg(test)]
mod tests;
mod transport;
mod types;

mod wire {
    tonic::include_proto!("muster.raft");
}

pub use error::{Error, StartError};
pub use machine::{BoxError, Digest, StateMachine, StateView};
pub use proposer::Committed;
pub use replica::Replica;
pub use runtime::seed_thread_randomness;
pub use settings::{MAX_COMMAND_BYTES, Member, Settings};
pub use status::{Role, Status};
pub use store::{
    FORMAT_VERSION, MemoryStore, Order, Pairs, ReadView, RocksStore, Space, Store, Synced, Write,
    WriteBatch,
};
pub use transport::{BoxIo, Connector, Io};
