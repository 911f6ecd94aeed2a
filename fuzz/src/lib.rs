//! What `make fuzz` runs, apart from libFuzzer itself, so that it is compiled, linted and tried with everything else.
//!
//! A [`Target`] takes any bytes, and panics if a parser does or if what it returns is unsound.

pub mod corpus;
pub mod cost;
pub mod stretch;
pub mod targets;
pub mod world;

pub use targets::{TARGETS, Target};
