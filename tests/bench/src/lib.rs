//! What the benchmarks share.

pub mod disk;
pub mod figures;
pub mod process;
pub mod watch;
