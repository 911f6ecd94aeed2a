//! All that the simulation puts in the place of the real world.

pub mod clock;
pub mod disk;
pub mod host;
pub mod machine;
pub mod network;
pub mod outlets;
pub mod ports;
pub mod process;
pub mod programs;
pub mod script;
mod supervisor;
pub mod work;
