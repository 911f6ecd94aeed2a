//! Real supervisors under a `LocalHost`, and the real daemon against stand-in replicas.

mod daemon;
mod endings;
mod fixtures;
mod launches;
mod replica;
mod support;
