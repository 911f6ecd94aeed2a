//! A site's `slurm.conf`, with the files beside it, to a `SiteConfig` with every default filled in.
//!
//! [`read_files`] does the I/O, and the rest is a pure function of what it gathered, so a replica
//! reads a configuration exactly as the administrator's host does. Every key is looked up in the
//! tables of [`keys`], so none is ignored in silence.

mod accounting;
mod cluster;
mod confinement;
mod execution;
mod files;
mod gres;
pub mod joined;
pub mod keys;
mod lines;
mod nodes;
mod partitions;
mod power;
mod priority;
mod replicas;
mod report;
mod setting;
mod show;
mod site;
#[cfg(test)]
mod tests;
mod tokens;
mod topology;
mod traps;

use std::fmt;
use std::path::PathBuf;

use muster_proto::pb;

pub use files::{read_files, unread_files};
pub use keys::Support;
pub use partitions::update_partition;
pub(crate) use show::accounting::{enforced, private_data};
pub use show::show;

/// Where `slurm.conf` is, unless `SLURM_CONF` says otherwise.
pub const DEFAULT_PATH: &str = "/etc/muster/slurm.conf";
pub const DEFAULT_STATE_DIR: &str = "/var/lib/muster/controller";
pub const DEFAULT_SPOOL_DIR: &str = "/var/lib/muster/agent";
/// `SlurmdPort`.
pub const DEFAULT_NODE_PORT: u32 = 7819;

/// `SLURM_CONF`, or else [`DEFAULT_PATH`].
pub fn default_path() -> PathBuf {
    std::env::var_os("SLURM_CONF").map_or(DEFAULT_PATH.into(), Into::into)
}

/// Something wrong at a place in a file. Line 0 is the file as a whole.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub struct Error {
    pub file: String,
    pub line: usize,
    pub cause: String,
}

pub type Warning = Error;

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => write!(f, "{}: {}", self.file, self.cause),
            line => write!(f, "{}:{line}: {}", self.file, self.cause),
        }
    }
}

impl From<Error> for pb::Refusal {
    fn from(error: Error) -> Self {
        pb::Cause::InvalidConfig.because(error.to_string())
    }
}

/// What becomes of a key, or of one word of its value, and where it first stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub file: String,
    pub line: usize,
    pub key: String,
    pub support: Support,
    pub note: &'static str,
}

#[derive(Debug)]
pub struct Parsed {
    pub site: pb::SiteConfig,
    pub warnings: Vec<Warning>,
    pub findings: Vec<Finding>,
}

/// Reads a configuration that is to be used. Its warnings include the keys that are not supported.
pub fn parse(files: &pb::ConfigFiles) -> Result<Parsed, Error> {
    let mut parsed = site::read(files, false)?;
    let lacking = parsed.findings.iter().filter(|finding| finding.support == Support::NotSupported);
    parsed.warnings.extend(lacking.map(|Finding { file, line, key, note, .. }| Warning {
        file: file.clone(),
        line: *line,
        cause: format!("{key} is not supported: {note}"),
    }));
    Ok(parsed)
}

/// Reads a configuration away from its cluster, where an included file, the submit policy or the
/// list of replicas may be missing. Each of those is a warning here and an error in [`parse`].
pub fn check(files: &pb::ConfigFiles) -> Result<Parsed, Error> {
    site::read(files, true)
}

/// Lua skips a byte-order mark and a `#!` line only in what it reads from a file itself.
pub fn lua_source(content: &[u8]) -> Vec<u8> {
    let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content);
    [if content.starts_with(b"#") { &b"--"[..] } else { b"" }, content].concat()
}
