//! `sinfo`: lists partitions and nodes, or reservations.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use muster_proto::pb::{self, query_request::Query};
use muster_slurm::options::sinfo::{Nodes, parse};
use muster_slurm::options::{Error, Listing};
use muster_slurm::output::format::{Format, Layout, Sort};
use muster_slurm::output::text::Style;
use muster_slurm::output::{json, node_fields, reservation, summary};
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
    if options.json {
        return listing::print_json("reservations", reply.reservations.iter().map(json::reservation));
    }
    let table = reservation::table(&reply.reservations, !options.no_header, &listing::style(reply.now));
    listing::print(|out| out.write_all(table.as_bytes()))
}

fn show(reader: &Reader, options: &Listing<Nodes>) -> Result<(), Error> {
    let selection = &options.own.selection;
    let site = reader.site()?;
    let reply = reader.nodes(selection.nodes.iter().flatten().cloned())?;
    if options.json {
        return listing::print_json(
            "nodes",
            selection.nodes(&reply.nodes).map(|node| json::node(node, &site.gres_types)),
        );
    }
    // As in Slurm, the column is filled in only when a cluster was named.
    let cluster = if options.clusters.is_some() { site.cluster_name.clone() } else { String::new() };
    let style = Style { cluster, ..listing::style(reply.now) };
    let fields = node_fields::fields();
    let (layout, sort) = (Layout::parse(&fields, &options.format()), Sort::parse(&fields, options.sort()));
    match options.format() {
        Format::Letters(_) => {
            layout.invalid.iter().for_each(|text| eprintln!("Invalid node format specification: {text}"))
        }
        Format::Names(_) => report_invalid("sinfo", "job format", &layout.invalid),
    }
    report_invalid("sinfo", "sort", &sort.invalid);
    let groups = sort.apply(summary::groups(&site, &reply.nodes, selection, &layout, &style));
    listing::print(|out| layout.write(out, !options.no_header, &groups))
}
