//! sdiag's options.

use std::ffi::OsString;

use super::{Context, Error, Setter};
use crate::getopt::{NO_SHORT as __, Opt};
use crate::manual::Manual;
use crate::output::statistics::Order;

#[derive(Debug, Default)]
pub struct Sdiag {
    pub cluster: Option<String>,
    pub reset: bool,
    pub order: Order,
    pub json: bool,
    pub help: bool,
    pub version: bool,
}

#[rustfmt::skip]
static OPTIONS: &[Opt<Setter<Sdiag>>] = &[
    Opt::flag('a', "all", Ok(|o, _| o.reset = false), "show the figures, as without options"),
    Opt::value(__, "cluster", "NAME", Ok(|o, name| o.cluster = Some(name)), ""),
    Opt::value('M', "clusters", "NAME", Ok(|o, name| o.cluster = Some(name)), "act only if this is the cluster"),
    Opt::flag('h', "help", Ok(|o, _| o.help = true), "print this help"),
    Opt::flag(__, "json", Ok(|o, _| o.json = true), "print the figures as JSON"),
    Opt::flag('r', "reset", Ok(|o, _| o.reset = true), "set the counts to 0; for operators"),
    Opt::flag('i', "sort-by-id", Ok(|o, _| o.order = Order::Id), "list calls by their number, and users by uid"),
    Opt::flag('t', "sort-by-time", Ok(|o, _| o.order = Order::TotalTime), "list them by their total time"),
    Opt::flag('T', "sort-by-time2", Ok(|o, _| o.order = Order::MeanTime), "list them by their mean time"),
    Opt::flag(__, "usage", Ok(|o, _| o.help = true), ""),
    Opt::flag('V', "version", Ok(|o, _| o.version = true), "print the version"),
];

const VARIABLES: &[(&str, &str)] = &[("SLURM_CLUSTERS", "clusters")];

pub fn parse(args: &[OsString], context: Context) -> Result<Sdiag, Error> {
    let (options, operands) = context.read(OPTIONS, VARIABLES, args)?;
    operands.first().map_or(Ok(options), |word| Err(Error::Failed(format!("Unrecognized option: {word}"))))
}

pub fn manual() -> Manual {
    Manual::new("sdiag", "", "Shows how much the scheduler has done, and who calls it.", OPTIONS)
        .with_variables(VARIABLES)
}

pub fn help() -> String {
    manual().help()
}
