//! What `squeue`, `sinfo` and `sprio` have in common: options for the header, the format and the order.

use std::ffi::OsString;

use itertools::Itertools;

use super::{Context, Error, Setter};
use crate::getopt::{NO_SHORT as __, Opt};
use crate::manual::Manual;
use crate::output::format::Format;
use crate::size::parse_digits;

/// A listing command's options. `own` holds those that the other commands lack.
#[derive(Debug, Default)]
pub struct Listing<T> {
    pub own: T,
    pub no_header: bool,
    pub long: bool,
    pub keep_units: bool,
    pub stale: bool,
    pub json: bool,
    pub verbose: bool,
    /// The seconds between repeats.
    pub interval: Option<u64>,
    pub clusters: Option<String>,
    /// The text of `--help`, if it was asked for.
    pub help: Option<String>,
    pub version: bool,
    /// Each `-o` and `-O`, of which the last counts.
    pub(super) formats: Vec<Format>,
    /// From a variable, which yields to any option that picks a format.
    pub(super) usual_format: Option<Format>,
    pub(super) sort: Option<String>,
    pub(super) operands: Vec<String>,
    iterate: Option<String>,
}

pub(super) type Table<T> = Vec<Opt<Setter<Listing<T>>>>;

#[rustfmt::skip]
fn common<T>() -> Table<T> {
    vec![
        Opt::value('M', "clusters", "LIST", Ok(|l, names| l.clusters = Some(names)), "list only if this cluster is named"),
        Opt::flag(__, "federation", Ok(|_, _| {}), "no effect: this cluster is in no federation"),
        Opt::value('o', "format", "FORMAT", Ok(|l, text| l.formats.push(Format::Letters(text))), "columns, each as %[.][WIDTH]LETTER"),
        Opt::flag(__, "help", Ok(|l, _| l.help = Some(String::new())), "print this help"),
        Opt::flag(__, "local", Ok(|_, _| {}), "list only this cluster, as always"),
        Opt::flag('l', "long", Ok(|l, _| l.long = true), "show more columns"),
        Opt::flag(__, "sibling", Ok(|_, _| {}), "no effect: this cluster is in no federation"),
        Opt::value('S', "sort", "KEYS", Ok(|l, keys| l.sort = Some(keys)), "format letters to sort by; - reverses one"),
        Opt::flag(__, "usage", Ok(|l, _| l.help = Some(String::new())), ""),
        Opt::flag('v', "verbose", Ok(|l, _| l.verbose = true), "start with the time"),
        Opt::flag('V', "version", Ok(|l, _| l.version = true), "print the version"),
        Opt::flag('h', "noheader", Ok(|l, _| l.no_header = true), "print no header"),
    ]
}

/// The options of the two commands that show the cluster as it is.
#[rustfmt::skip]
pub(super) fn watching<T>() -> Table<T> {
    vec![
        Opt::value('O', "Format", "FIELDS", Ok(|l, text| l.formats.push(Format::Names(text))), "columns, each as NAME[:[.][WIDTH][SUFFIX]]"),
        Opt::value('i', "iterate", "SECONDS", Ok(|l, seconds| l.iterate = Some(seconds)), "repeat at this interval"),
        Opt::flag(__, "json", Ok(|l, _| l.json = true), "print every field of what the filters pick, as JSON"),
        Opt::flag(__, "noconvert", Ok(|l, _| l.keep_units = true), "show memory in MiB"),
        Opt::flag(__, "stale", Ok(|l, _| l.stale = true), "show what a replica has, even without a quorum"),
        Opt::flag(__, "yaml", Err("use --json, which YAML readers accept"), ""),
    ]
}

/// A command's own options with the common ones, in the order of `--help`.
fn table<T>(own: impl IntoIterator<Item = Opt<Setter<Listing<T>>>>) -> Table<T> {
    own.into_iter().chain(common()).sorted_by_key(|opt| opt.long.to_lowercase()).collect()
}

pub(super) fn describe<T>(
    program: &'static str,
    summary: &'static str,
    own: impl IntoIterator<Item = Opt<Setter<Listing<T>>>>,
) -> Manual {
    Manual::new(program, "", summary, &table(own)).with_variables(&[("SLURM_CLUSTERS", "clusters")])
}

impl<T: Default> Listing<T> {
    pub(super) fn parse(
        manual: Manual,
        own: impl IntoIterator<Item = Opt<Setter<Self>>>,
        args: &[OsString],
        context: Context,
    ) -> Result<Self, Error> {
        let program = manual.name;
        let (mut listing, operands): (Self, _) = context.read(&table(own), &manual.variables, args)?;
        listing.operands = operands;
        if listing.long && listing.formats.iter().any(|format| matches!(format, Format::Letters(_))) {
            let text = "Options -o(--format) and -l(--long) are mutually exclusive. Please remove one and retry.";
            return Err(Error::Fatal(text.into()));
        }
        let format = |suffix| context.variable(&format!("{}_{suffix}", program.to_uppercase()));
        listing.usual_format = format("FORMAT").map(Format::Letters).or(format("FORMAT2").map(Format::Names));
        if let Some(help) = &mut listing.help {
            *help = manual.help();
        }
        Ok(listing)
    }
}

impl<T> Listing<T> {
    /// `refuse` words the error, which differs between the commands.
    pub(super) fn read_interval(&mut self, refuse: fn(&str) -> Error) -> Result<(), Error> {
        let read = |text: &str| parse_digits(text).filter(|&seconds| seconds > 0).ok_or_else(|| refuse(text));
        self.interval = self.iterate.as_deref().map(read).transpose()?;
        Ok(())
    }

    /// `chosen` is whether an option picked `default`.
    pub(super) fn format_or(&self, default: &str, chosen: bool) -> Format {
        let usual = self.usual_format.as_ref().filter(|_| !chosen);
        self.formats.last().or(usual).cloned().unwrap_or_else(|| Format::Letters(default.to_owned()))
    }

    pub(super) fn refuse_operands(&self) -> Result<(), Error> {
        self.operands.first().map_or(Ok(()), |word| Err(Error::Failed(format!("Unrecognized option: {word}"))))
    }
}

/// An empty value stays a filter, which matches nothing.
pub(super) fn list(text: String) -> Vec<String> {
    text.split(',').map(|item| item.trim().to_owned()).collect()
}

/// Accounts and QOS are in lower case, but a job that has no association keeps the account that it gave.
pub(super) fn list_in_any_case(text: String) -> Vec<String> {
    list(text).into_iter().flat_map(|name| [name.to_lowercase(), name]).unique().collect()
}
