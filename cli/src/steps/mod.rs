//! The commands' side of steps. They talk to a job's nodes themselves, and need a replica only to find
//! a job that they are not part of.

mod access;
mod follow;
mod input;
mod printer;
mod progress;
mod pulse;
mod signals;
mod terminal;
mod tools;

pub use access::{Access, NodeLine, PATIENCE, contact};
pub use follow::{Conduct, Following};
pub use printer::Printer;
pub use progress::Progress;
pub use pulse::start_pulse;
pub use signals::Signals;
pub use terminal::{Terminal, window_size};
pub use tools::{Attachment, attach, broadcast, list, measure, signal};

use crate::client;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Invalid job id specified")]
    NoSuchJob,
    #[error("Invalid job id specified")]
    NoSuchStep,
    #[error("Job is pending execution")]
    Pending,
    /// With what ended it, if its record says.
    #[error("Job/step already completing or completed{}", if .0.is_empty() { String::new() } else { format!("\n{}", .0) })]
    Ended(String),
    #[error("cannot reach node {node}: {cause}")]
    Unreachable { node: String, cause: String },
    /// Slurm's text, and perhaps a line with the cause.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Client(#[from] client::Error),
    #[error(transparent)]
    Local(#[from] std::io::Error),
}
