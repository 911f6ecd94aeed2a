//! `sattach`: joins a running step's input and output, or prints its layout.

use std::ffi::OsString;
use std::process::ExitCode;

use muster_slurm::options::Error;
use muster_slurm::options::sattach::{Sattach, help, layout, parse};

use super::{array_task, history, run_with_options, version};
use crate::steps::{self, Attachment};

pub fn main(args: Vec<OsString>) -> ExitCode {
    run_with_options("sattach", |_| run(&args))
}

fn run(args: &[OsString]) -> Result<ExitCode, Error> {
    let sattach = parse(args)?;
    if sattach.help || sattach.version {
        print!("{}", if sattach.help { help() } else { version() });
        return Ok(ExitCode::SUCCESS);
    }
    let client = history::connect(sattach.clusters.as_deref())?;
    let not_found = |error| Error::Failed(format!("Could not get job step info: {error}"));
    let job = array_task::job_id(&client, sattach.target).map_err(not_found)?;
    let plans = steps::list(&client, job).map_err(not_found)?;
    let plan = plans.iter().find(|plan| Some(plan.id) == sattach.target.step);
    let plan = plan.ok_or(steps::Error::NoSuchStep).map_err(not_found)?;
    if sattach.layout {
        print!("{}", layout(plan));
        return Ok(ExitCode::SUCCESS);
    }
    sattach.check_against(plan)?;
    if sattach.verbose {
        eprintln!("sattach: attaching to step {} ({})", sattach.target, plan.name.escape_debug());
    }
    let Sattach { label, quiet, pty, input_filter, output_filter, error_filter, .. } = sattach;
    let how = Attachment { label, quiet, pty, input_filter, filters: [output_filter, error_filter] };
    steps::attach(&client, job, plan.id, &how).map(Into::into).map_err(|error| Error::Failed(error.to_string()))
}
