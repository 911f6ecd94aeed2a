//! Admission under overload, for replicas and for agents' sockets.
//!
//! `queue` decides who goes next and who is pushed back, a [`Gate`] makes tasks wait on it, and
//! [`Intake`] puts gates in front of the commands' API, where a request has not been read yet. There
//! is no rate limit: a gate that has room costs one lock.

mod gate;
mod intake;
mod pushback;
mod queue;
#[cfg(test)]
mod tests;

pub use gate::{Gate, Pass};
pub use intake::{Intake, on_behalf, stated_user};
pub use pushback::Pushback;
pub use queue::Capacity;

/// How much of a request a server takes in before it has admitted it.
pub const UPLOAD_WINDOW: u32 = 256 << 10;
