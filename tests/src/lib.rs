//! Muster's simulation and real-process tests.

pub mod rig;
pub mod sim;

pub use muster_harness::{cluster, shell};
