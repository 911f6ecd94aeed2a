//! The crate as its callers use it, on this host's kernel. What that cannot enforce is skipped, with the cause.

mod cgroups;
mod node;
mod runs;
