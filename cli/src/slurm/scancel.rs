//! `scancel`: cancels or signals the jobs that ids and filters pick.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use muster_proto::pb::JobView;
use muster_slurm::options::scancel::{help, parse};
use muster_slurm::options::{Context, Error};

use super::{check_cluster, jobs, print_error, run_with_options, uid_of, version};
use crate::client::Client;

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
    let targets = match cancel.query() {
        Some(filter) => jobs::find(&client, filter, |job| cancel.wants(job) && (!cancel.interactive || confirm(job)))?,
        None => cancel.targets.clone(),
    };
    for job in targets.iter().filter(|_| cancel.verbose).map(jobs::name) {
        match cancel.signal {
            Some(signal) => eprintln!("scancel: Signal {} to job {job}", signal.number),
            None => eprintln!("scancel: Terminating job {job}"),
        }
    }
    let mut worst = 0;
    jobs::change(&client, &targets, &cancel.action(), |outcome| {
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
    Ok(worst.into())
}

fn confirm(job: &JobView) -> bool {
    let id = job.record.as_ref().map_or(0, |record| record.id);
    let name = job.spec.as_ref().and_then(|spec| spec.request.as_ref()).map_or("", |request| request.name());
    print!("Cancel job_id={id} name={} [y/n]? ", name.escape_debug());
    let mut answer = String::new();
    io::stdout().flush().and_then(|()| io::stdin().read_line(&mut answer)).is_ok() && answer.starts_with(['y', 'Y'])
}
