//! `sstat`: asks a job's nodes what its running steps have used.

use std::ffi::OsString;
use std::process::ExitCode;

use muster_proto::pb::StepPlan;
use muster_slurm::options::sstat::{Sstat, help, parse};
use muster_slurm::options::{Error, StepTarget};
use muster_slurm::sstat::{Row, Task, field_names};

use super::{array_task, print_error, run_with_options, version};
use crate::client::Client;
use crate::steps;

pub fn main(args: Vec<OsString>) -> ExitCode {
    run_with_options("sstat", |_| run(&args))
}

fn run(args: &[OsString]) -> Result<ExitCode, Error> {
    let sstat = parse(args)?;
    let description =
        [(sstat.help, help as fn() -> String), (sstat.version, version), (sstat.lists_fields, field_names)];
    if let Some((_, text)) = description.iter().find(|(is_asked, _)| *is_asked) {
        print!("{}", text());
        return Ok(ExitCode::SUCCESS);
    }
    let client = super::history::connect(sstat.clusters.as_deref())?;
    if !sstat.no_header {
        print!("{}", sstat.table.header());
    }
    let mut status = ExitCode::SUCCESS;
    for &target in &sstat.targets {
        let Err(error) = show(&client, &sstat, target) else { continue };
        // As in Slurm, what is simply not running is no failure.
        let text = match (&error, target.step) {
            (steps::Error::NoSuchJob, _) => format!("couldn't get steps for job {}", target.without_step()),
            (steps::Error::NoSuchStep, Some(_)) => format!("StepId={target} not found running."),
            (steps::Error::NoSuchStep | steps::Error::Pending | steps::Error::Ended(_), _) => {
                format!("No steps running for job {}", target.without_step())
            }
            _ => {
                status = ExitCode::FAILURE;
                format!("couldn't get steps for job {}\n{error}", target.without_step())
            }
        };
        print_error("sstat", text);
    }
    Ok(status)
}

fn show(client: &Client, sstat: &Sstat, target: StepTarget) -> Result<(), steps::Error> {
    let job = array_task::job_id(client, target)?;
    let mut shown = Err(steps::Error::NoSuchStep);
    for plan in sstat.choose(target, steps::list(client, job)?) {
        match show_step(client, sstat, job, &plan) {
            Ok(()) => shown = Ok(()),
            // It has ended since it was listed.
            Err(steps::Error::NoSuchStep) => {}
            Err(error) => return Err(error),
        }
    }
    shown
}

fn show_step(client: &Client, sstat: &Sstat, job: u64, plan: &StepPlan) -> Result<(), steps::Error> {
    let tasks: Vec<_> =
        steps::measure(client, job, plan)?.into_iter().map(|(node, usage)| Task { node, usage }).collect();
    for tasks in tasks.chunk_by(|a, b| !sstat.by_node || a.node == b.node) {
        print!("{}", sstat.table.row(&Row { job, step: plan.id, tasks }));
    }
    Ok(())
}
