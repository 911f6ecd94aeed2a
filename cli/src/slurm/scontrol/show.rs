//! `scontrol show`.

use std::collections::HashSet;
use std::io::Write;
use std::process::ExitCode;

use itertools::Itertools;
use muster_proto::pb::{self, query_request::Query};
use muster_slurm::options::scontrol::{Entity, Flags};
use muster_slurm::options::{Error, node_file};
use muster_slurm::output::node::{Base, Node};
use muster_slurm::output::queue::{self, Expansion};
use muster_slurm::output::{json, partition, reservation, show, step, topology};
use muster_slurm::{conf, errors, hostlist, request};
use serde_json::Value;

use crate::slurm::jobs::name as job_name;
use crate::slurm::listing::{self, Reader};
use crate::slurm::squeue::steps::Gathered;
use crate::slurm::{print_error, short_hostname};

pub fn run(reader: &Reader, flags: &Flags, entity: Entity, name: Option<&str>) -> Result<ExitCode, Error> {
    match entity {
        Entity::Jobs => jobs(reader, flags, name),
        Entity::Steps => steps(reader, flags, name),
        Entity::Nodes => nodes(reader, flags, name),
        Entity::Partitions => partitions(reader, flags, name),
        Entity::Licenses => licenses(reader, flags, name),
        Entity::Reservations => reservations(reader, flags, name),
        Entity::Topology => switches(reader, flags, name),
        Entity::Config if flags.json => {
            let config = json::config(&config(reader)?);
            listing::print(|out| json::write_object(out, "config", &config)).map(|()| ExitCode::SUCCESS)
        }
        Entity::Config => print([conf::show(&config(reader)?)]),
        Entity::Aliases => {
            let (host, nodes) = (name.map_or_else(short_hostname, str::to_owned), reader.nodes([])?.nodes);
            let served = nodes.iter().flat_map(|node| &node.config).filter(|config| config.hostname == host);
            let names = served.map(|config| &config.name).join(" ");
            print((!names.is_empty()).then(|| names + "\n"))
        }
        Entity::Hostnames => {
            let own = std::env::var("SLURM_JOB_NODELIST").or_else(|_| std::env::var("SLURM_NODELIST"));
            let hosts = hosts(name.or(own.as_deref().ok()))?;
            list(flags, "hostnames", &hosts, |host| host.as_str().into(), |host| format!("{host}\n"))
        }
        Entity::Hostlist { sorted } => {
            let mut list = name.ok_or(Error::Plain("too few arguments for keyword:show".into()))?.to_owned();
            node_file::expand(&mut list)?;
            let mut hosts = hosts(Some(&list))?;
            if sorted {
                hostlist::sort(&mut hosts);
            }
            print((!hosts.is_empty()).then(|| hostlist::compress(&hosts) + "\n"))
        }
    }
}

fn print(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<ExitCode, Error> {
    listing::print(|out| texts.into_iter().try_for_each(|text| out.write_all(text.as_ref().as_bytes())))?;
    Ok(ExitCode::SUCCESS)
}

/// Prints the records as text, or as the JSON list `key`.
fn list<T>(
    flags: &Flags,
    key: &str,
    records: &[T],
    as_json: impl Fn(&T) -> Value,
    as_text: impl Fn(&T) -> String,
) -> Result<ExitCode, Error> {
    match flags.json {
        true => listing::print_json(key, records.iter().map(as_json)).map(|()| ExitCode::SUCCESS),
        false => print(records.iter().map(as_text)),
    }
}

/// Slurm says this on stdout, where it would spoil JSON.
fn missing(flags: &Flags, kind: &str, name: &str) -> Result<ExitCode, Error> {
    let line = format!("{kind} {name} not found\n");
    if flags.json {
        eprint!("{line}");
    } else if !flags.quiet {
        print([line])?;
    }
    Ok(ExitCode::FAILURE)
}

/// For after a listing: says so if it had no record. `none` is the text for that when no name was given.
fn conclude(flags: &Flags, is_empty: bool, kind: &str, name: Option<&str>, none: &str) -> Result<ExitCode, Error> {
    match name {
        Some(name) if is_empty => missing(flags, kind, name),
        _ => print((is_empty && !flags.json && !flags.quiet).then_some(none)),
    }
}

fn config(reader: &Reader) -> Result<pb::ConfigVersion, Error> {
    Ok(reader.ask(Query::Config(0))?.configs.pop().unwrap_or_default())
}

/// As in Slurm, a malformed list is reported but leaves the exit status 0. One past a limit fails.
fn hosts(list: Option<&str>) -> Result<Vec<String>, Error> {
    let Some(list) = list else {
        print_error("scontrol", "host list is empty");
        return Ok(Vec::new());
    };
    match hostlist::expand(list) {
        Ok(names) => return Ok(names),
        Err(hostlist::Error::Range(range)) => {
            print_error("scontrol", format!("_parse_single_range: Invalid range: `{range}'"));
        }
        Err(error @ hostlist::Error::Brackets) => print_error("scontrol", error),
        Err(error) => return Err(Error::Failed(format!("Invalid hostlist: {list}\n{error}"))),
    }
    eprintln!("Invalid hostlist: {list}");
    Ok(Vec::new())
}

fn jobs(reader: &Reader, flags: &Flags, ids: Option<&str>) -> Result<ExitCode, Error> {
    let invalid = |refusal| Error::Plain(format!("scontrol_print_job error: {}", errors::text(&refusal)));
    let targets = ids.map(request::parse_targets).transpose().map_err(invalid)?.unwrap_or_default();
    let (skip_hidden, details) = (!flags.all && targets.is_empty(), flags.details || flags.json);
    let filter = pb::JobFilter { skip_hidden, details, targets, ..Default::default() };
    let reply = reader.ask(Query::Jobs(filter.clone()))?;
    let style = listing::queue_style(&reply, flags.json);
    let rows = queue::rows(&reply, &filter, Expansion::default(), &style);
    list(flags, "jobs", &rows, json::job, |job| show::job(job, flags.details).text(flags.oneliner))?;
    let mut status = conclude(flags, rows.is_empty() && ids.is_none(), "Job", None, "No jobs in the system\n")?;
    for unknown in &reply.unknown_jobs {
        reader.require_array_of(unknown)?;
        status = missing(flags, "Job", &job_name(unknown))?;
    }
    Ok(status)
}

fn steps(reader: &Reader, flags: &Flags, id: Option<&str>) -> Result<ExitCode, Error> {
    let parse = |id| step::Target::parse(id).ok_or_else(|| Error::Failed(format!("Invalid job_step id: {id}")));
    let target = id.map(parse).transpose()?;
    let filter = pb::JobFilter {
        targets: target.iter().map(|target| target.job.clone()).collect(),
        states: queue::STARTED.map(Into::into).into(),
        skip_hidden: !flags.all && target.is_none(),
        skip_outlooks: true,
        ..Default::default()
    };
    let reply = reader.ask(Query::Jobs(filter.clone()))?;
    if !reply.unknown_jobs.is_empty() {
        let text = errors::text(&pb::Cause::InvalidJobId.into()).to_owned();
        return Err(Error::Plain(format!("slurm_get_job_steps error: {text}")));
    }
    let style = listing::queue_style(&reply, flags.json);
    let jobs = queue::rows(&reply, &filter, Expansion::default(), &style);
    let gathered = Gathered::ask(reader, jobs)?;
    let shown = gathered.steps().filter(|step| target.as_ref().is_none_or(|target| target.matches(step))).collect_vec();
    list(flags, "steps", &shown, json::step, |step| step.record().text(flags.oneliner))?;
    gathered.require_all()?;
    conclude(flags, shown.is_empty(), "Job step", id, "No job steps in the system\n")
}

fn nodes(reader: &Reader, flags: &Flags, hostlist: Option<&str>) -> Result<ExitCode, Error> {
    let invalid = |error| Error::Failed(format!("Invalid node list: {error}"));
    let names = hostlist.map(hostlist::expand).transpose().map_err(invalid)?.unwrap_or_default();
    let reply = reader.nodes(names.clone())?;
    let style = listing::style(reply.now);
    let gres_types = if flags.details || flags.json { reader.site()?.gres_types } else { Vec::new() };
    let shown =
        reply.nodes.iter().map(Node::new).filter(|node| flags.future || node.base() != Base::Future).collect_vec();
    let as_text =
        |node: &Node| show::node(*node, flags.details.then_some(&gres_types[..]), &style).text(flags.oneliner);
    let mut status = list(flags, "nodes", &shown, |node| json::node(*node, &gres_types), as_text)?;
    let found: HashSet<_> = shown.iter().map(|node| &node.config.name).collect();
    for name in names.iter().filter(|name| !found.contains(name)) {
        status = missing(flags, "Node", name)?;
    }
    Ok(status)
}

fn partitions(reader: &Reader, flags: &Flags, name: Option<&str>) -> Result<ExitCode, Error> {
    let pb::QueryReply { mut configs, hidden_partitions, .. } = reader.ask(Query::Config(0))?;
    let site = configs.pop().and_then(|config| config.site).unwrap_or_default();
    let is_listed = |each: &str| flags.all || !hidden_partitions.iter().any(|hidden| hidden == each);
    let shown = partition::select(&site, |each| name.map_or_else(|| is_listed(each), |name| name == each));
    list(flags, "partitions", &shown, json::partition, |each| show::partition(each).text(flags.oneliner))?;
    conclude(flags, shown.is_empty(), "Partition", name, "No partitions in the system\n")
}

fn reservations(reader: &Reader, flags: &Flags, name: Option<&str>) -> Result<ExitCode, Error> {
    let pb::QueryReply { reservations: mut shown, now, .. } = reader.ask(Query::Reservations(pb::Empty {}))?;
    let style = listing::style(now);
    shown.retain(|view| name.is_none_or(|name| view.reservation.iter().any(|it| it.name == name)));
    list(flags, "reservations", &shown, json::reservation, |view| {
        reservation::record(view, &style).text(flags.oneliner)
    })?;
    conclude(flags, shown.is_empty(), "Reservation", name, reservation::NONE)
}

/// As in Slurm, a name that no license has is no error.
fn licenses(reader: &Reader, flags: &Flags, name: Option<&str>) -> Result<ExitCode, Error> {
    let mut shown = reader.ask(Query::Licenses(pb::Empty {}))?.licenses;
    let has_none = shown.is_empty();
    shown.retain(|license| name.is_none_or(|name| name == license.name));
    list(flags, "licenses", &shown, json::license, |license| show::license(license, flags.oneliner))?;
    conclude(flags, has_none, "License", None, "No licenses configured in Slurm.\n")
}

fn switches(reader: &Reader, flags: &Flags, name: Option<&str>) -> Result<ExitCode, Error> {
    let all = config(reader)?.site.unwrap_or_default().switches;
    let shown = topology::select(&all, name);
    list(flags, "switches", &shown, json::switch, topology::Switch::line)?;
    if all.is_empty() && name.is_none() && !flags.json {
        print_error("scontrol", "No topology information available");
    }
    conclude(flags, shown.is_empty(), "Switch", name, "")
}
