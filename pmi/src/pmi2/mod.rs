//! `--mpi=pmi2`: the PMI-1 and PMI-2 wire protocols, on one socket for each task.
//!
//! `wire` frames commands, `dialect` gives the two protocols' commands one meaning, and `node` answers them.
//! Those are pure, and `server` moves their bytes.

mod dialect;
mod mapping;
mod node;
mod server;
mod table;
mod wire;

use std::ffi::OsString;

use crate::{DESCRIPTOR, Layout};
pub use server::Server;

pub fn variables(layout: &Layout, rank: u32) -> Vec<(OsString, OsString)> {
    [
        ("PMI_FD", DESCRIPTOR.to_string()),
        ("PMI_JOBID", layout.name()),
        ("PMI_RANK", rank.to_string()),
        ("PMI_SIZE", layout.size().to_string()),
    ]
    .map(|(name, value)| (name.into(), value.into()))
    .into()
}

#[cfg(test)]
mod tests;
