//! Muster's controller replica: the shell around the scheduler's pure state and planner.
//!
//! Every replica applies the log, serves commands and agents, and passes changes to the leader,
//! which also plans and judges the nodes. Behind [`start`] there is no thread, no clock but tokio's
//! and the one it is handed, and no hash-map order, so the simulation runs this very code.

mod alarms;
mod api;
mod archive;
mod blocking;
mod calls;
mod chronicle;
mod clock;
mod context;
mod controller;
mod daemon;
pub mod export;
mod feed;
mod forwarder;
mod journal;
mod leader;
mod link;
mod machine;
mod membership;
mod metrics;
mod peers;
pub mod policy;
pub mod programs;
mod refound;
mod repair;
mod state_dir;

pub use clock::{Clock, SystemClock};
pub use controller::{Controller, Error, Seams, Setup, start};
pub use daemon::main;
pub use refound::{Founding, Source, refound};
