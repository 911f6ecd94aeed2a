//! `sprio`: shows how the priorities of waiting jobs add up.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use muster_proto::pb::{self, query_request::Query};
use muster_slurm::options::sprio::{Priorities, parse};
use muster_slurm::options::{Error, Listing};
use muster_slurm::output::format::{Layout, Sort};
use muster_slurm::output::priority::{self, Row};

use super::listing::{self, Reader, report_invalid};
use super::{run_with_options, uid_of};

pub fn main(args: Vec<OsString>) -> ExitCode {
    run_with_options("sprio", |context| {
        let options = parse(&args, context, uid_of)?;
        listing::run(&options, false, |reader| show(reader, &options))
    })
}

fn show(reader: &Reader, options: &Listing<Priorities>) -> Result<(), Error> {
    let Priorities { filter, weights, .. } = &options.own;
    let config = reader.site()?.priority.unwrap_or_default();
    let reply = if *weights { pb::QueryReply::default() } else { reader.ask(Query::Jobs(filter.clone()))? };
    let style = listing::style(reply.now);
    let fields = priority::fields();
    let (layout, sort) = (Layout::parse(&fields, &options.format(&config)), Sort::parse(&fields, options.sort()));
    report_invalid("sprio", "job format", &layout.invalid);
    report_invalid("sprio", "sort", &sort.invalid);
    let rows = if *weights {
        vec![Row::Weights(&config)]
    } else {
        sort.apply(priority::rows(&reply.jobs, &filter.partitions, &style))
    };
    listing::print(|out| {
        if rows.is_empty() && !filter.targets.is_empty() {
            return writeln!(out, "Unable to find jobs matching user/id(s) specified");
        }
        layout.write(out, !options.no_header, &rows)
    })
}
