//! A cluster installed by hand, with each daemon on a host of its own, for real faults under a real
//! workload. The hosts are network namespaces, so it needs root.
//!
//! Commands and job scripts write a [`Record`], and the simulation's ledger judges it.

mod judge;
mod network;
mod record;
mod sandbox;
mod site;
mod workload;

pub use self::judge::{Verdict, judge};
pub use self::record::{Event, Record};
pub use self::site::{LOGINS, NODES, Plan, Rig};
pub use self::workload::Client;
