//! Muster's simulation, real-process tests and benchmarks.

pub mod bench;
pub mod cluster;
pub mod rig;
pub mod shell;
pub mod sim;
