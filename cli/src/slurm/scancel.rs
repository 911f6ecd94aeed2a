//! `scancel`: cancels or signals the jobs and steps that ids and filters pick.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use jiff::tz::TimeZone;
use muster_proto::JobId;
use muster_proto::pb::{Cause, JobView};
use muster_slurm::errors;
use muster_slurm::options::scancel::{Cancel, help, parse};
use muster_slurm::options::{Context, Error, StepTarget};
use muster_slurm::output::job::Job;
use muster_slurm::output::text::Style;

use super::{array_task, check_cluster, jobs, print_error, run_with_options, uid_of, version};
use crate::client::Client;
use crate::steps;

pub fn main(args: Vec<OsString>) -> ExitCode {
    run_with_options("scancel", |context| run(&args, context))
}

fn run(args: &[OsString], context: Context) -> Result<ExitCode, Error> {
    let cancel = parse(args, context, uid_of)?;
    if cancel.help || cancel.version {
        print!("{}", if cancel.help { help() } else { version() });
        return Ok(ExitCode::SUCCESS);
    }
    let client = Client::from_env();
    cancel.clusters.as_deref().map(|names| check_cluster(&client, names)).transpose()?;
    let mut worst = 0;
    for &step in &cancel.steps {
        worst = worst.max(signal_step(&client, &cancel, step)?);
    }
    if !cancel.is_for_steps_alone() {
        worst = worst.max(change_jobs(&client, &cancel)?);
    }
    Ok(worst.into())
}

/// Returns the exit status.
fn change_jobs(client: &Client, cancel: &Cancel) -> Result<u8, Error> {
    let targets = match cancel.query() {
        Some(filter) => jobs::find(client, filter, |job| cancel.wants(job) && (!cancel.interactive || confirm(job)))?,
        None => cancel.targets.clone(),
    };
    for job in targets.iter().filter(|_| cancel.verbose).map(jobs::name) {
        match cancel.signal {
            Some(signal) => eprintln!("scancel: Signal {} to job {job}", signal.number),
            None => eprintln!("scancel: Terminating job {job}"),
        }
    }
    let mut worst = 0;
    jobs::change(client, &targets, &cancel.action(), |outcome| {
        for (job, refusal) in jobs::refusals(outcome) {
            let (text, status) = cancel.verdict(&refusal);
            worst = worst.max(status);
            if let Some(text) = text {
                print_error(
                    "scancel",
                    format!("Kill job error on job id {job}: {text}\n{}", refusal.details.join("\n")),
                );
            }
        }
    })?;
    Ok(worst)
}

/// Goes to the step's nodes, and needs the replicas only to find them. Returns the exit status.
fn signal_step(client: &Client, cancel: &Cancel, target: StepTarget) -> Result<u8, Error> {
    let job = array_task::job_id(client, target);
    if let Ok(id) = job
        && let Some(filter) = cancel.query_among(vec![JobId(id).into()])
    {
        let is_wanted = |job: &JobView| job.record.as_ref().is_some_and(|record| record.id == id) && cancel.wants(job);
        if jobs::find(client, filter, is_wanted)?.is_empty()
            || (cancel.interactive && !ask(&format!("StepId={target}")))
        {
            return Ok(0);
        }
    }
    match cancel.step_signal {
        _ if !cancel.verbose => {}
        Some(number) => eprintln!("scancel: Signal {number} to step {target}"),
        None => eprintln!("scancel: Terminating step {target}"),
    }
    let step = target.step.unwrap_or_default();
    let Err(error) = job.and_then(|job| steps::signal(client, job, step, cancel.step_signal)) else { return Ok(0) };
    // Slurm exits with its error number, of which a shell sees the low byte.
    let status = |cause: Cause| errors::code(&cause.into()) as u8;
    let (name, status) = match &error {
        steps::Error::Pending => return Ok(0),
        steps::Error::NoSuchJob | steps::Error::Ended(_) if cancel.quiet => return Ok(1),
        steps::Error::NoSuchStep => (target.without_step(), status(Cause::InvalidJobId)),
        _ if error.to_string().contains(errors::text(&Cause::AccessDenied.into())) => {
            (target, status(Cause::AccessDenied))
        }
        _ => (target, 1),
    };
    print_error("scancel", format!("Kill job error on job step id {name}: {error}"));
    Ok(status)
}

fn confirm(job: &JobView) -> bool {
    let id = job.record.as_ref().map_or(0, |record| record.id);
    let name = job.spec.as_ref().and_then(|spec| spec.request.as_ref()).map_or("", |request| request.name());
    let style = Style::new(0, TimeZone::UTC);
    ask(&format!("job_id={id} name={} partition={}", name.escape_debug(), Job::new(job, &style).partition()))
}

fn ask(what: &str) -> bool {
    print!("Cancel {what} [y/n]? ");
    let mut answer = String::new();
    io::stdout().flush().and_then(|()| io::stdin().read_line(&mut answer)).is_ok() && answer.starts_with(['y', 'Y'])
}
