//! The targets. Samples are sound inputs, which between them should have every list that a parser reads.

pub mod accounts;
pub mod commands;
pub mod conf;
pub mod formats;
pub mod values;

use itertools::Itertools;

pub use self::conf::FILE_MARK;
use crate::corpus::Shared;

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    pub samples: &'static [&'static str],
    pub shared: Shared,
    /// Patterns for its parsers' files in slurm/src, without `.rs`.
    pub sources: &'static [&'static str],
    /// What stands before and after a keyword.
    pub frame: (&'static str, &'static str),
}

pub const TARGETS: &[Target] = &[
    conf::CONF,
    values::HOSTLIST,
    commands::DIRECTIVES,
    commands::SUBMITTING,
    commands::CONTROLLING,
    values::TIMES,
    values::REQUESTS,
    formats::FORMATS,
    values::LAUNCHING,
    accounts::SACCTMGR,
    accounts::DUMP,
];

impl Target {
    pub fn named(name: &str) -> &'static Self {
        let names = || TARGETS.iter().map(|target| target.name).join(" ");
        TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| panic!("the targets are: {}", names()))
    }
}
