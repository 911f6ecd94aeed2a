//! What the reading commands print. Rendering is pure: messages and a [`text::Style`] go in, and text
//! comes out. Every value passes through [`text::clean`], so users' text cannot forge a line.

pub mod completion;
pub mod event;
pub mod format;
pub mod job;
pub mod job_fields;
pub mod json;
pub mod node;
pub mod node_fields;
pub mod partition;
pub mod priority;
pub mod queue;
mod reason;
pub mod reservation;
pub(crate) mod ruled;
pub mod show;
pub mod statistics;
pub mod step;
pub mod summary;
#[cfg(test)]
mod tests;
pub mod text;
pub mod topology;
pub mod why;
