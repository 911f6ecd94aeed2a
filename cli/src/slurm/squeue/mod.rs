//! `squeue`: lists jobs, or their steps.

pub(super) mod steps;

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::process::ExitCode;

use muster_proto::pb::{self, query_request::Query};
use muster_slurm::options::squeue::{Queue, parse};
use muster_slurm::options::{Error, Listing};
use muster_slurm::output::format::{Field, Layout, Role, Sort};
use muster_slurm::output::text::Style;
use muster_slurm::output::{job_fields, json, queue, step};

use self::steps::Gathered;
use super::listing::{self, Reader, report_invalid};
use super::{run_with_options, short_hostname, uid_of};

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
        resolve_nodes(reader, &mut filter.nodes)?;
        let needs = |role| options.json || layout.fields().chain(sort.fields()).any(|field| field.role == role);
        (filter.skip_outlooks, filter.details) = (!needs(Role::Outlook), needs(Role::Details));
        let is_brief = layout.fields().chain(sort.fields()).all(|field| job_fields::BRIEF.contains(field.letter));
        filter.brief = is_brief && !options.json && !options.own.expansion.each_partition;
        reply = reader.ask(Query::Jobs(filter.clone()))?;
        // As in Slurm, an unknown id is an error only when it is the only one.
        if let ([_], [unknown]) = (&filter.targets[..], &reply.unknown_jobs[..]) {
            reader.require_array_of(unknown)?;
        }
        style = Style { keep_units: options.keep_units, ..listing::queue_style(&reply, options.json) };
        rows = queue::rows(&reply, &filter, options.own.expansion, &style);
        queue::settle_ties(&mut rows, &filter);
        rows = sort.apply(rows);
    }
    if options.json {
        return listing::print_json("jobs", rows.iter().map(json::job));
    }
    listing::print(|out| layout.write(out, !options.no_header, &rows))
}

fn show_steps(reader: &Reader, options: &Listing<Queue>) -> Result<(), Error> {
    let (reply, style);
    let mut gathered = Gathered::default();
    let mut filter = options.filter();
    if let Some(filter) = &mut filter {
        resolve_nodes(reader, &mut filter.nodes)?;
        reply = reader.ask(Query::Jobs(pb::JobFilter { skip_outlooks: true, ..filter.clone() }))?;
        style = listing::queue_style(&reply, options.json);
        let jobs = queue::rows(&reply, filter, queue::Expansion::default(), &style);
        gathered = Gathered::ask(reader, jobs)?;
    }
    let fields = step::fields();
    let (layout, sort) = columns(&fields, "job step format", options)?;
    let filter = filter.unwrap_or_default();
    let rows = sort.apply(gathered.steps().filter(|step| options.own.wants(step, &filter)).collect());
    match options.json {
        true => listing::print_json("steps", rows.iter().map(json::step))?,
        false => listing::print(|out| layout.write(out, !options.no_header, &rows))?,
    }
    gathered.require_all()
}

/// A name that is no node's may be its host's, or `localhost`.
fn resolve_nodes(reader: &Reader, names: &mut [String]) -> Result<(), Error> {
    if names.is_empty() {
        return Ok(());
    }
    let configs = |reply: pb::QueryReply| reply.nodes.into_iter().filter_map(|node| node.config);
    // Where nodes are private, the names stand as typed.
    let Some(named) = reader.nodes_unless_private(names.to_vec())? else { return Ok(()) };
    let known: HashSet<_> = configs(named).map(|config| config.name).collect();
    if names.iter().all(|name| known.contains(name)) {
        return Ok(());
    }
    let by_host: HashMap<_, _> =
        configs(reader.nodes([])?).rev().map(|config| (config.hostname, config.name)).collect();
    for name in names.iter_mut().filter(|name| !known.contains(*name)) {
        let own = || by_host.get(&short_hostname()).filter(|_| *name == "localhost");
        let node = by_host.get(name.as_str()).or_else(own);
        *name = node.ok_or_else(|| Error::Failed(format!("Invalid node name {name}")))?.clone();
    }
    Ok(())
}
