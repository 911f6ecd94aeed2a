//! What the benchmarks share.

pub mod disk;
pub mod figures;
pub mod watch;
