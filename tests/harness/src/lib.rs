//! Development clusters, and shell lines to run on them. A crate of its own, so that the benchmarks
//! build without the simulation.

pub mod cluster;
pub mod shell;
