//! `squeue`: lists jobs, or their steps.

pub(super) mod steps;

use std::collections::HashSet;
use std::ffi::OsString;
use std::process::ExitCode;

use muster_proto::pb::{self, query_request::Query};
use muster_slurm::options::squeue::{Queue, parse};
use muster_slurm::options::{Error, Listing};
use muster_slurm::output::format::{Field, Layout, Role, Sort};
use muster_slurm::output::text::Style;
use muster_slurm::output::{job_fields, queue, step};

use self::steps::Gathered;
use super::listing::{self, Reader, report_invalid};
use super::{run_with_options, uid_of};

pub fn main(args: Vec<OsString>) -> ExitCode {
    run_with_options("squeue", |context| {
        let options = parse(&args, context, uid_of)?;
        options.own.unknown_users.iter().for_each(|user| eprintln!("squeue: error: Invalid user: {user}\n"));
        let show = if options.own.lists_steps() { show_steps } else { show_jobs };
        listing::run(&options, true, |reader| show(reader, &options))
    })
}

fn columns<'t, R>(
    fields: &'t [Field<R>],
    what: &str,
    options: &Listing<Queue>,
) -> Result<(Layout<'t, R>, Sort<'t, R>), Error> {
    let (layout, sort) = (Layout::parse(fields, &options.format()), Sort::parse(fields, options.sort()));
    report_invalid("squeue", what, &layout.invalid);
    match sort.invalid.first() {
        Some(key) => Err(Error::Failed(format!("Invalid sort specification: {key}"))),
        None => Ok((layout, sort)),
    }
}

fn show_jobs(reader: &Reader, options: &Listing<Queue>) -> Result<(), Error> {
    // The table's rows borrow from these two, which must therefore outlive it.
    let (reply, style);
    let fields = job_fields::fields();
    let (layout, sort) = columns(&fields, "job format", options)?;
    let mut rows = Vec::new();
    if let Some(mut filter) = options.filter() {
        check_nodes(reader, &filter.nodes)?;
        filter.skip_outlooks = !layout.fields().chain(sort.fields()).any(|field| field.role == Role::Outlook);
        reply = reader.ask(Query::Jobs(filter.clone()))?;
        // As in Slurm, an unknown id is an error only when it is the only one.
        if let ([_], [unknown]) = (&filter.targets[..], &reply.unknown_jobs[..]) {
            reader.require_array_of(unknown)?;
        }
        style = Style { keep_units: options.keep_units, ..listing::style(reply.now) };
        rows = sort.apply(queue::rows(&reply.jobs, &filter, options.own.expansion, &style));
    }
    listing::print(|out| layout.write(out, !options.no_header, &rows))
}

fn show_steps(reader: &Reader, options: &Listing<Queue>) -> Result<(), Error> {
    let (reply, style);
    let mut gathered = Gathered::default();
    if let Some(filter) = options.filter() {
        check_nodes(reader, &filter.nodes)?;
        reply = reader.ask(Query::Jobs(pb::JobFilter { skip_outlooks: true, ..filter.clone() }))?;
        style = listing::style(reply.now);
        let jobs = queue::rows(&reply.jobs, &filter, queue::Expansion::default(), &style);
        gathered = Gathered::ask(reader, jobs, !filter.targets.is_empty())?;
    }
    let fields = step::fields();
    let (layout, sort) = columns(&fields, "job step format", options)?;
    let rows = sort.apply(gathered.steps().filter(|step| options.own.wants(step)).collect());
    listing::print(|out| layout.write(out, !options.no_header, &rows))?;
    gathered.require_all()
}

fn check_nodes(reader: &Reader, names: &[String]) -> Result<(), Error> {
    if names.is_empty() {
        return Ok(());
    }
    let pb::QueryReply { nodes, .. } = reader.nodes(names.to_vec())?;
    let known: HashSet<_> = nodes.iter().flat_map(|node| &node.config).map(|config| &config.name).collect();
    let unknown = names.iter().find(|name| !known.contains(name));
    unknown.map_or(Ok(()), |name| Err(Error::Failed(format!("Invalid node name {name}"))))
}
