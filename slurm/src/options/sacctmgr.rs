//! sacctmgr's options.

use std::ffi::OsString;

use super::{Context, Error, Setter};
use crate::getopt::{NO_SHORT as __, Opt};
use crate::manual::Manual;
use crate::output::ruled::Parting;
use crate::sacctmgr::Layout;

#[derive(Debug, Default)]
pub struct Sacctmgr {
    pub layout: Layout,
    pub clusters: Option<String>,
    pub immediate: bool,
    pub quiet: bool,
    pub read_only: bool,
    pub help: bool,
    pub version: bool,
}

#[rustfmt::skip]
static OPTIONS: &[Opt<Setter<Sacctmgr>>] = &[
    Opt::flag('s', "associations", Ok(|o, _| o.layout.with_associations = true), "show associations too, as WithAssoc does"),
    Opt::value('M', "clusters", "LIST", Ok(|o, names| o.clusters = Some(names)), "act only if this cluster is named"),
    Opt::flag('h', "help", Ok(|o, _| o.help = true), "print this help"),
    Opt::flag('i', "immediate", Ok(|o, _| o.immediate = true), "commit changes without asking"),
    Opt::flag(__, "json", Err("use -P for output that a script reads"), ""),
    Opt::flag('n', "noheader", Ok(|o, _| o.layout.no_header = true), "print no header"),
    Opt::flag('p', "parsable", Ok(|o, _| o.layout.parting = Parting::BarAfter), "put | after each field"),
    Opt::flag('P', "parsable2", Ok(|o, _| o.layout.parting = Parting::BarBetween), "put | between fields"),
    Opt::flag('Q', "quiet", Ok(|o, _| o.quiet = true), "print no warnings"),
    Opt::flag('r', "readonly", Ok(|o, _| o.read_only = true), "refuse every change"),
    Opt::flag(__, "usage", Ok(|o, _| o.help = true), ""),
    // Slurm then logs its own workings.
    Opt::flag('v', "verbose", Ok(|o, _| o.quiet = false), ""),
    Opt::flag('V', "version", Ok(|o, _| o.version = true), "print the version"),
];

const COMMANDS: &str = "  add account|user|qos NAME,... [KEY=VALUE...]
  add|delete coordinator Accounts=LIST Names=LIST
  modify account|user|qos|cluster [where] CONDITION... set KEY=VALUE...
  delete account|user|qos [where] CONDITION...
  show account|association|cluster|qos|tres|user [CONDITION...] [format=NAME[%WIDTH],...]
       [WithAssoc] [WithCoord] [WithSubAccounts] [WOPLimits] [OnlyDefaults] [Tree]
  show event|transaction [Start=TIME] [End=TIME] [CONDITION...] [format=...]
  show configuration
  dump [CLUSTER] [File=FILE] [WithQOS]
  load [File=FILE [clean]] [Usage=FILE]

-1 clears a setting, and += and -= change a list.
Without a command, it reads one from each line of standard input.
";

/// Returns the command's words too.
pub fn parse(args: &[OsString], context: Context) -> Result<(Sacctmgr, Vec<String>), Error> {
    context.read(OPTIONS, &[], args)
}

pub fn manual() -> Manual {
    Manual::new("sacctmgr", "[COMMAND]", "Manages accounts, users and QOS.", OPTIONS).with_section("Commands", COMMANDS)
}

pub fn help() -> String {
    manual().help()
}
