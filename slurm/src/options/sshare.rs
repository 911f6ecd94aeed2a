//! sshare's options.

use std::ffi::OsString;

use super::listing::list;
use super::{Context, Error, Setter};
use crate::getopt::{NO_SHORT as __, Opt};
use crate::manual::Manual;
use crate::output::ruled::Parting;

#[derive(Debug, Default)]
pub struct Sshare {
    /// Whose associations are shown beside the accounts', unless all are.
    pub users: Vec<String>,
    pub clusters: Option<String>,
    pub lists_fields: bool,
    pub help: bool,
    pub version: bool,
    pub(crate) all_users: bool,
    pub(crate) only_users: bool,
    pub(crate) accounts: Vec<String>,
    pub(crate) format: Vec<String>,
    pub(crate) long: bool,
    pub(crate) partitions: bool,
    pub(crate) no_header: bool,
    pub(crate) parting: Parting,
}

#[rustfmt::skip]
static OPTIONS: &[Opt<Setter<Sshare>>] = &[
    Opt::value('A', "accounts", "LIST", Ok(|o, names| o.accounts.extend(list(names.to_lowercase()))), "only these accounts"),
    Opt::flag('a', "all", Ok(|o, _| o.all_users = true), "show every user, and not only yourself"),
    Opt::value('M', "clusters", "LIST", Ok(|o, names| o.clusters = Some(names)), "list only if this cluster is named"),
    Opt::value('o', "format", "LIST", Ok(|o, fields| o.format.push(fields)), "show these fields, each as NAME[%WIDTH]"),
    Opt::flag(__, "help", Ok(|o, _| o.help = true), "print this help"),
    Opt::flag('e', "helpformat", Ok(|o, _| o.lists_fields = true), "list the fields"),
    Opt::flag(__, "json", Err("use -P for output that a script reads"), ""),
    Opt::flag('l', "long", Ok(|o, _| o.long = true), "show more columns"),
    Opt::flag('n', "noheader", Ok(|o, _| o.no_header = true), "print no header"),
    Opt::flag('h', "no-header", Ok(|o, _| o.no_header = true), ""),
    Opt::flag('p', "parsable", Ok(|o, _| o.parting = Parting::BarAfter), "put | after each field"),
    Opt::flag('P', "parsable2", Ok(|o, _| o.parting = Parting::BarBetween), "put | between fields"),
    Opt::flag('m', "partition", Ok(|o, _| o.partitions = true), "show each association's partition"),
    Opt::flag(__, "usage", Ok(|o, _| o.help = true), ""),
    Opt::value('u', "users", "LIST", Ok(|o, names| o.users.extend(list(names))), "show these users"),
    Opt::flag('U', "Users", Ok(|o, _| o.only_users = true), "leave the accounts' own lines out"),
    Opt::flag('v', "verbose", Err("there is nothing more to report"), ""),
    Opt::flag('V', "version", Ok(|o, _| o.version = true), "print the version"),
];

pub fn parse(args: &[OsString], context: Context) -> Result<Sshare, Error> {
    let (options, operands) = context.read(OPTIONS, &[], args)?;
    operands.first().map_or(Ok(options), |word| Err(Error::Failed(format!("Unrecognized option: {word}"))))
}

pub fn manual() -> Manual {
    Manual::new("sshare", "", "Shows shares, usage and fair-share factors.", OPTIONS)
}

pub fn help() -> String {
    manual().help()
}
