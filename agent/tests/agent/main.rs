//! Real supervisors under a `LocalHost`, and the real daemon against stand-in replicas.

mod daemon;
mod endings;
mod fixtures;
mod launches;
mod pam;
mod replica;
mod support;
