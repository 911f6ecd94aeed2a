//! `scontrol show`.

use std::collections::HashSet;
use std::io::Write;
use std::process::ExitCode;

use itertools::Itertools;
use muster_proto::pb::{self, query_request::Query};
use muster_slurm::options::Error;
use muster_slurm::options::scontrol::{Entity, Flags};
use muster_slurm::output::node::{Base, Node};
use muster_slurm::output::queue::{self, Expansion};
use muster_slurm::output::{reservation, show, step};
use muster_slurm::{conf, errors, hostlist, request};

use crate::slurm::jobs::name as job_name;
use crate::slurm::listing::{self, Reader};
use crate::slurm::print_error;
use crate::slurm::squeue::steps::Gathered;
use muster_slurm::options::node_file;

pub fn run(reader: &Reader, flags: &Flags, entity: Entity, name: Option<&str>) -> Result<ExitCode, Error> {
    match entity {
        Entity::Jobs => jobs(reader, flags, name),
        Entity::Steps => steps(reader, flags, name),
        Entity::Nodes => nodes(reader, flags, name),
        Entity::Partitions => partitions(reader, flags, name),
        Entity::Licenses => {
            let licenses = reader.ask(Query::Licenses(pb::Empty {}))?.licenses;
            let none = licenses.is_empty().then(|| "No licenses configured in Slurm.\n".to_owned());
            let wanted = licenses.iter().filter(|license| name.is_none_or(|name| name == license.name));
            print(wanted.map(|license| show::license(license, flags.oneliner)).chain(none))
        }
        Entity::Config => print([conf::show(&config(reader)?)]),
        Entity::Topology => match show::topology(&config(reader)?.site.unwrap_or_default().switches, name) {
            text if !text.is_empty() => print([text]),
            _ if let Some(name) = name => missing("Switch", name),
            _ => {
                print_error("scontrol", "No topology information available");
                Ok(ExitCode::SUCCESS)
            }
        },
        Entity::Reservations => reservations(reader, flags, name),
        Entity::Hostnames => {
            let own = std::env::var("SLURM_JOB_NODELIST").or_else(|_| std::env::var("SLURM_NODELIST"));
            print(hosts(name.or(own.as_deref().ok()))?.into_iter().map(|host| host + "\n"))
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

/// Slurm says this on stdout.
fn missing(kind: &str, name: &str) -> Result<ExitCode, Error> {
    print([format!("{kind} {name} not found\n")]).and(Ok(ExitCode::FAILURE))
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
    let filter = pb::JobFilter { skip_hidden: !flags.all && targets.is_empty(), targets, ..Default::default() };
    let reply = reader.ask(Query::Jobs(filter.clone()))?;
    let style = listing::style(reply.now);
    let rows = queue::rows(&reply.jobs, &filter, Expansion::default(), &style);
    let none = (rows.is_empty() && ids.is_none()).then(|| "No jobs in the system\n".to_owned());
    let mut status = print(rows.iter().map(|job| show::job(job, flags.details).text(flags.oneliner)).chain(none))?;
    for unknown in &reply.unknown_jobs {
        reader.require_array_of(unknown)?;
        status = missing("Job", &job_name(unknown))?;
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
    let style = listing::style(reply.now);
    let jobs = queue::rows(&reply.jobs, &filter, Expansion::default(), &style);
    let gathered = Gathered::ask(reader, jobs, target.is_some())?;
    let shown = gathered.steps().filter(|step| target.as_ref().is_none_or(|target| target.matches(step))).collect_vec();
    print(shown.iter().map(|step| step.record().text(flags.oneliner)))?;
    gathered.require_all()?;
    match id {
        _ if !shown.is_empty() => Ok(ExitCode::SUCCESS),
        Some(id) => missing("Job step", id),
        None => print(["No job steps in the system\n"]),
    }
}

fn nodes(reader: &Reader, flags: &Flags, list: Option<&str>) -> Result<ExitCode, Error> {
    let invalid = |error| Error::Failed(format!("Invalid node list: {error}"));
    let names = list.map(hostlist::expand).transpose().map_err(invalid)?.unwrap_or_default();
    let reply = reader.nodes(names.clone())?;
    let style = listing::style(reply.now);
    let shown = reply.nodes.iter().map(Node::new).filter(|node| node.base() != Base::Future).collect_vec();
    let mut status = print(shown.iter().map(|node| show::node(node.view, flags.details, &style).text(flags.oneliner)))?;
    let found: HashSet<_> = shown.iter().map(|node| &node.config.name).collect();
    for name in names.iter().filter(|name| !found.contains(name)) {
        status = missing("Node", name)?;
    }
    Ok(status)
}

fn partitions(reader: &Reader, flags: &Flags, name: Option<&str>) -> Result<ExitCode, Error> {
    let site = config(reader)?.site.unwrap_or_default();
    let nodes = site.nodes.iter().map(|node| (node.name.as_str(), node)).collect();
    let wanted =
        |partition: &&pb::PartitionConfig| name.map_or(flags.all || !partition.hidden, |n| n == partition.name);
    let shown = site.partitions.iter().filter(wanted).collect_vec();
    match name {
        Some(name) if shown.is_empty() => missing("Partition", name),
        None if shown.is_empty() => print(["No partitions in the system\n"]),
        _ => print(shown.iter().map(|partition| show::partition(partition, &site, &nodes).text(flags.oneliner))),
    }
}

fn reservations(reader: &Reader, flags: &Flags, name: Option<&str>) -> Result<ExitCode, Error> {
    let reply = reader.ask(Query::Reservations(pb::Empty {}))?;
    let style = listing::style(reply.now);
    let wanted =
        |view: &&pb::ReservationView| name.is_none_or(|name| view.reservation.iter().any(|it| it.name == name));
    let shown = reply.reservations.iter().filter(wanted).collect_vec();
    match name {
        Some(name) if shown.is_empty() => missing("Reservation", name),
        None if shown.is_empty() => print([reservation::NONE]),
        _ => print(shown.iter().map(|view| reservation::record(view, &style).text(flags.oneliner))),
    }
}
