//! Muster's agent. On a compute node it reports the machine and runs jobs; on every host it vouches
//! for local users.
//!
//! `reconcile` decides, [`Host`] acts on the machine, and `link` talks to a replica. [`Agent`] joins
//! them using only tokio's clock and seeded randomness, so that a simulation can run it with a
//! stand-in `Host` and `Network`. [`LocalHost`], the supervisor and the socket are the real ones.

mod agent;
mod boot_clock;
mod daemon;
mod forking;
mod host;
mod job;
mod limits;
mod link;
mod local;
mod login;
mod processes;
mod programs;
mod reconcile;
mod run;
mod session;
mod socket;
mod spool;
mod steps;
mod supervisor;
mod users;
mod wire;

pub use agent::Agent;
pub use daemon::main;
pub use host::{Host, HostEvent};
pub use local::{HostPaths, LocalHost};
pub use run::{Control, RunSpec};
