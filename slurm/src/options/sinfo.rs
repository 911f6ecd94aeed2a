//! sinfo's options, and the nodes that they pick.

use std::ffi::OsString;

use super::listing::{Listing, Table, describe, list, watching};
use super::{Context, Error, values};
use crate::getopt::{NO_SHORT as __, Opt};
use crate::manual::Manual;
use crate::output::format::Format;
use crate::output::summary::{Selection, States, VALID_STATES};

#[derive(Debug, Default)]
pub struct Nodes {
    pub selection: Selection,
    /// `-T`.
    pub reservations: bool,
    nodes: Option<String>,
    states: Option<String>,
}

#[rustfmt::skip]
fn options() -> Table<Nodes> {
    vec![
        Opt::flag('a', "all", Ok(|l, _| l.own.selection.all = true), "include hidden partitions"),
        Opt::flag('d', "dead", Ok(|l, _| l.own.selection.dead = true), "only nodes that do not respond"),
        Opt::flag('e', "exact", Ok(|l, _| l.own.selection.exact = true), "keep nodes of different sizes apart"),
        Opt::flag(__, "hide", Ok(|l, _| l.own.selection.all = false), "undo --all"),
        Opt::flag('R', "list-reasons", Ok(|l, _| l.own.selection.reasons = true), "say why nodes are down or drained"),
        Opt::flag('N', "Node", Ok(|l, _| l.own.selection.each_node = true), "a line for each node in each partition"),
        Opt::value('n', "nodes", "NODES", Ok(|l, nodes| l.own.nodes = Some(nodes)), "only these nodes"),
        Opt::value('p', "partitions", "LIST", Ok(|l, names| l.own.selection.partitions = Some(list(names))), "only these partitions"),
        Opt::flag('T', "reservation", Ok(|l, _| l.own.reservations = true), "list reservations instead"),
        Opt::flag('r', "responding", Ok(|l, _| l.own.selection.responding = true), "only nodes that respond"),
        Opt::value('t', "states", "LIST", Ok(|l, names| l.own.states = Some(names)), "only nodes in any of these states; & for all"),
        Opt::flag('s', "summarize", Ok(|l, _| l.own.selection.summarize = true), "a line for each partition"),
    ]
}

const VARIABLES: &[(&str, &str)] = &[("SINFO_ALL", "all"), ("SINFO_PARTITION", "partitions"), ("SINFO_SORT", "sort")];

pub fn manual() -> Manual {
    describe("sinfo", "Shows partitions and their nodes.", options().into_iter().chain(watching()))
        .with_variables(VARIABLES)
}

pub fn parse(args: &[OsString], context: Context) -> Result<Listing<Nodes>, Error> {
    let mut listing = Listing::parse(manual(), options().into_iter().chain(watching()), args, context)?;
    listing.read_interval(|text| Error::Failed(format!("Error: invalid entry for --iterate={text}")))?;
    let Nodes { selection, nodes, states, .. } = &mut listing.own;
    let is_inherited = ["SINFO_ALL", "SINFO_PARTITION"].iter().any(|name| context.variable(name).is_some());
    if selection.all && selection.partitions.is_some() && !is_inherited {
        return Err(Error::Failed("Conflicting options, -a and -p, specified. Please choose one or the other.".into()));
    }
    selection.nodes = nodes.as_deref().map(values::node_names).transpose()?.map(|names| names.into_iter().collect());
    let invalid = |name| Error::Failed(format!("Bad state string: \"{name}\"\nvalid states: {VALID_STATES}"));
    selection.states = states.as_deref().map(States::parse).transpose().map_err(invalid)?;
    listing.refuse_operands()?;
    Ok(listing)
}

impl Listing<Nodes> {
    pub fn format(&self) -> Format {
        let selection = &self.own.selection;
        let chosen = selection.summarize || selection.each_node || selection.reasons;
        self.format_or(selection.default_format(self.long), chosen)
    }

    pub fn sort(&self) -> &str {
        self.sort.as_deref().unwrap_or(self.own.selection.default_sort())
    }
}
