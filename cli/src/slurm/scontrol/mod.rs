//! `scontrol`: carries out one command on jobs, nodes, partitions, licenses, reservations or the configuration.

mod input;
mod queue;
mod reservation;
mod show;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use muster_proto::pb::{self, Cause, JobState, change_request::Change, job_change::Action, query_request::Query};
use muster_slurm::errors;
use muster_slurm::options::scontrol::{Command, Jobs, help, parse};
use muster_slurm::options::{Context, Error};
use nix::errno::Errno;
use nix::unistd::getuid;
use serde_json::json;

use super::listing::{Reader, print_json};
use super::{check_cluster, jobs, print_error, refusal_text, run_with_options, version};
use crate::admin;
use crate::client::Client;

pub fn main(args: Vec<OsString>) -> ExitCode {
    run_with_options("scontrol", |context| run(&args, context))
}

fn run(args: &[OsString], context: Context) -> Result<ExitCode, Error> {
    let (mut flags, command) = parse(args, context)?;
    flags.all |= getuid().is_root();
    let client = Client::from_env();
    let cluster = flags.cluster.as_deref().filter(|_| !matches!(command, Command::Help | Command::Version));
    cluster.map(|names| check_cluster(&client, names)).transpose()?;
    let reader = Reader { client: &client, stale: flags.stale };
    match command {
        Command::FromInput => return input::run_each(args, context),
        Command::Completing => queue::completing(&reader)?,
        Command::ErrorText(code) => println!("{}", error_text(code)),
        Command::Top(targets) => return top(&reader, &targets, flags.quiet),
        Command::Token(user, lifespan) => {
            let token = admin::token::for_user(&client, user, lifespan);
            println!("SLURM_JWT={}", token.map_err(|error| Error::Failed(format!("cannot make a token: {error}")))?);
        }
        Command::WaitForJob(job) => queue::wait_until_ready(&reader, &job)?,
        Command::Help => print!("{}", help()),
        Command::Version => print!("{}", version()),
        Command::Ping => ping(&client, flags.json)?,
        Command::Update(change) => update(&client, *change, flags.quiet)?,
        Command::WriteScript(job, file) => write_script(&client, job, file, flags.stale)?,
        Command::Jobs(jobs, action) => return change_jobs(&client, jobs, &action, flags.quiet),
        Command::Reboot(change) => {
            conclude("scontrol_reboot_nodes", client.change(Change::Nodes(change)), flags.quiet)?
        }
        Command::Reconfigure => reconfigure(&client, flags.force, flags.quiet)?,
        Command::Show(entity, name) => return show::run(&reader, &flags, entity, name.as_deref()),
    }
    Ok(ExitCode::SUCCESS)
}

fn error_text(code: i32) -> String {
    match (errors::CODES.iter().find(|(_, known, _)| *known == code), Errno::from_raw(code)) {
        (Some((.., text)), _) => (*text).into(),
        (None, Errno::UnknownErrno) => format!("Unknown error {code}"),
        (None, errno) => errno.desc().into(),
    }
}

/// The last first, so that they end up in the order given.
fn top(reader: &Reader, targets: &[pb::JobTarget], quiet: bool) -> Result<ExitCode, Error> {
    let mut status = ExitCode::SUCCESS;
    for target in targets.iter().rev() {
        let outcome = match queue::promotion(reader, target)? {
            Ok(action) => change_jobs(reader.client, Jobs::Ids(vec![target.clone()]), &action, quiet)?,
            Err(refusal) => {
                eprintln!("{} for job {}", errors::text(&refusal), jobs::name(target));
                ExitCode::FAILURE
            }
        };
        if outcome != ExitCode::SUCCESS {
            status = outcome;
        }
    }
    Ok(status)
}

/// Slurm words some refusals by what was asked.
fn job_refusal_text(action: &Action, refusal: &pb::Refusal) -> &'static str {
    match (action, refusal.cause()) {
        (Action::Requeue(_) | Action::Suspend(_) | Action::Resume(_), Cause::NotOwner)
        | (Action::Update(_), Cause::InvalidNice) => errors::text(&Cause::AccessDenied.into()),
        (Action::Suspend(_) | Action::Resume(_), Cause::JobFinished) => errors::text_of_code(errors::ALREADY_DONE),
        _ => errors::text(refusal),
    }
}

fn print_notes(outcome: &pb::Outcome, quiet: bool) {
    let lines = outcome.notes.iter().flat_map(|note| note.lines());
    if outcome.refusal.is_some() || !outcome.job_refusals.is_empty() {
        lines.for_each(|line| print_error("scontrol", line));
    } else if !quiet {
        lines.for_each(|line| eprintln!("scontrol: {line}"));
    }
}

fn change_jobs(client: &Client, jobs: Jobs, action: &Action, quiet: bool) -> Result<ExitCode, Error> {
    let targets = match jobs {
        Jobs::Ids(targets) => targets,
        Jobs::Named(name) => {
            let states = [JobState::Pending, JobState::Running, JobState::Suspended].map(Into::into).to_vec();
            let found =
                jobs::find(client, pb::JobFilter { names: vec![name.clone()], states, ..Default::default() }, |_| {
                    true
                })?;
            if found.is_empty() {
                return Err(Error::Failed(format!("No jobs with name '{name}'")));
            }
            found
        }
    };
    let mut status = ExitCode::SUCCESS;
    jobs::change(client, &targets, action, |outcome| {
        print_notes(&outcome, quiet);
        for (job, refusal) in jobs::refusals(outcome) {
            let text = job_refusal_text(action, &refusal);
            eprintln!("{text} for job {job}");
            if matches!(action, Action::Hold(_) | Action::Release(_)) {
                eprintln!("slurm_suspend error: {text}");
            }
            print_error("scontrol", refusal.details.join("\n"));
            status = ExitCode::FAILURE;
        }
    })?;
    Ok(status)
}

fn update(client: &Client, change: Change, quiet: bool) -> Result<(), Error> {
    match change {
        Change::Reservation(change) => reservation::change(client, change),
        change => conclude("slurm_update", client.change(change), quiet),
    }
}

fn reconfigure(client: &Client, force: bool, quiet: bool) -> Result<(), Error> {
    conclude("slurm_reconfigure", admin::config::reconfigure(client, force), quiet)
}

/// Reports a change that only administrators may make.
fn conclude(call: &str, result: Result<pb::Outcome, impl Display>, quiet: bool) -> Result<(), Error> {
    let failed = |text: String| Error::Plain(format!("{call} error: {text}"));
    let outcome = result.map_err(|error| failed(error.to_string()))?;
    for line in outcome.notes.iter().flat_map(|note| note.lines()).filter(|_| !quiet) {
        eprintln!("scontrol: warning: {line}");
    }
    outcome.refusal.map_or(Ok(()), |refusal| Err(failed(administrative_refusal(refusal))))
}

/// Here Slurm calls anyone without the right an invalid user.
fn administrative_refusal(mut refusal: pb::Refusal) -> String {
    if refusal.cause() == Cause::AccessDenied {
        refusal.set_cause(Cause::NotOwner);
    }
    refusal_text(&refusal)
}

fn write_script(client: &Client, job: pb::JobTarget, file: Option<String>, stale: bool) -> Result<(), Error> {
    let name = jobs::name(&job);
    let failed = |text: String| Error::Plain(format!("job script retrieval failed: {text}"));
    let reply = client.query(Query::Script(job), stale).map_err(|error| failed(error.to_string()))?;
    if let Some(refusal) = &reply.refusal {
        return Err(failed(refusal_text(refusal)));
    }
    let file = file.unwrap_or_else(|| format!("slurm-{name}.sh"));
    let written = match &*file {
        "-" => io::stdout().write_all(&reply.script).and_then(|()| io::stdout().flush()),
        _ => std::fs::write(&file, &reply.script).map(|()| println!("batch script for job {name} written to {file}")),
    };
    written.map_err(|error| Error::Failed(format!("Unable to write {file}: {error}")))
}

/// The leader is the primary. Without one no change can be made, so the command fails.
fn ping(client: &Client, as_json: bool) -> Result<(), Error> {
    let reply = client.query(Query::Status(pb::Empty {}), false).map_err(|error| Error::Failed(error.to_string()))?;
    if let Some(refusal) = &reply.refusal {
        return Err(Error::Failed(refusal_text(refusal)));
    }
    let pb::ClusterStatus { leader, replicas, .. } = reply.status.unwrap_or_default();
    let (primary, backups): (Vec<_>, Vec<_>) = replicas.iter().partition(|replica| replica.name == leader);
    let backup = |number: usize| if backups.len() == 1 { "backup".to_owned() } else { format!("backup{number}") };
    let titles = primary.iter().map(|_| "primary".to_owned()).chain((1..).map(backup));
    let pings = titles.zip(primary.iter().chain(&backups)).map(|(title, replica)| {
        (title, &replica.name, if matches!(&*replica.role, "unreachable" | "waiting") { "DOWN" } else { "UP" })
    });
    if as_json {
        let status = |ping| if ping == "UP" { 0 } else { -1 };
        let pings = pings
            .map(|(mode, name, ping)| json!({ "hostname": name, "mode": mode, "ping": ping, "status": status(ping) }));
        print_json("pings", pings)?;
    } else {
        pings.for_each(|(title, name, ping)| println!("Slurmctld({title}) at {name} is {ping}"));
    }
    if primary.is_empty() {
        Err(Error::Failed(format!("{}\nthe replicas have no leader", errors::NO_CONTROLLER)))
    } else {
        Ok(())
    }
}
