//! `sinfo`: lists partitions and nodes, or reservations.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use muster_proto::pb::{self, query_request::Query};
use muster_slurm::options::sinfo::{Nodes, parse};
use muster_slurm::options::{Error, Listing};
use muster_slurm::output::format::{Layout, Sort};
use muster_slurm::output::{node_fields, reservation, summary};
use nix::unistd::getuid;

use super::listing::{self, Reader, report_invalid};
use super::run_with_options;

pub fn main(args: Vec<OsString>) -> ExitCode {
    run_with_options("sinfo", |context| {
        let mut options = parse(&args, context)?;
        options.own.selection.all |= getuid().is_root();
        let show = if options.own.reservations { show_reservations } else { show };
        listing::run(&options, true, |reader| show(reader, &options))
    })
}

fn show_reservations(reader: &Reader, options: &Listing<Nodes>) -> Result<(), Error> {
    let reply = reader.ask(Query::Reservations(pb::Empty {}))?;
    let table = reservation::table(&reply.reservations, !options.no_header, &listing::style(reply.now));
    listing::print(|out| out.write_all(table.as_bytes()))
}

fn show(reader: &Reader, options: &Listing<Nodes>) -> Result<(), Error> {
    let selection = &options.own.selection;
    let site = reader.site()?;
    let reply = reader.nodes(selection.nodes.iter().flatten().cloned())?;
    let style = listing::style(reply.now);
    let fields = node_fields::fields();
    let (layout, sort) = (Layout::parse(&fields, &options.format()), Sort::parse(&fields, options.sort()));
    layout.invalid.iter().for_each(|text| eprintln!("Invalid node format specification: {text}"));
    report_invalid("sinfo", "sort", &sort.invalid);
    let groups = sort.apply(summary::groups(&site, &reply.nodes, selection, &layout, &style));
    listing::print(|out| layout.write(out, !options.no_header, &groups))
}
