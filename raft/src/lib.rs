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
//!
//! # When a disk cannot be trusted
//!
//! Raft assumes that a replica never forgets a vote or an entry. One that has must be
//! [replaced](Replica::replace_member), and until then takes no part.
//!
//! | The store was | Found by | The replica |
//! | --- | --- | --- |
//! | wiped | its new random id, always | waits: [`Waiting::Replacement`] |
//! | corrupted or cut short | checksums, and [`RocksStore`]'s record of what it synced | stops: [`Failure::Damaged`] |
//! | put back from an old copy | any member that knows how far it had come | stops: [`Failure::RolledBack`] |
//!
//! The limits:
//!
//! - An old copy is caught by the first message from a member that knows better, before it is acted
//!   on. The leader knows at once, its followers a heartbeat later, and their disks within
//!   `election_timeout_max` and the next sync. So an old copy goes unnoticed if every member that
//!   it meets was cut off, or put back, no later than the copy was made. A vote for a candidate
//!   that lost is known only to that candidate until it next greets the others.
//! - Two running copies of one store are not told apart.
//! - Damage is found when it is read. A [`Backup`] reads all of the state.
//! - A cluster is founded when all the replicas of a member list have empty stores. Keep the lists
//!   current: if they name no member that still has its store, a second, empty cluster can form. It
//!   has no dealings with the first.

mod applier;
mod backup;
mod barrier;
mod client;
mod codec;
mod context;
mod error;
mod failure;
mod founding;
mod greeter;
mod hearsay;
mod identity;
mod log;
mod machine;
mod membership;
mod monitor;
mod proposer;
mod purge;
mod recent;
mod replica;
mod restore;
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
mod witness;

mod wire {
    tonic::include_proto!("muster.raft");
}

pub use backup::{Backup, BackupInfo, verify_backup};
pub use error::{Error, RestoreError, StartError};
pub use failure::Failure;
pub use machine::{BoxError, Digest, StateMachine, StateView};
pub use membership::{ChangeError, Joined};
pub use proposer::Committed;
pub use replica::Replica;
pub use restore::{Edits, amend, last_entry, recover, restore};
pub use runtime::seed_thread_randomness;
pub use settings::{MAX_COMMAND_BYTES, Member, Settings};
pub use status::{Divergence, MemberStatus, Role, Status, Waiting};
pub use store::{
    FORMAT_VERSION, MemoryStore, Order, Pairs, ReadView, RocksStore, Space, Store, Synced, Write, WriteBatch,
};
pub use transport::{BoxIo, Connector, Io};
