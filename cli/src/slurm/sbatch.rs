//! `sbatch`: reads the script and the caller's surroundings, submits, and perhaps waits.

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;
use std::time::Duration;

use itertools::Itertools;
use muster_proto::limits;
use muster_proto::pb::{self, change_request::Change, query_request::Query};
use muster_slurm::errors;
use muster_slurm::options::sbatch::{CommandLine, help};
use muster_slurm::options::{Context, Error, JobOptions, script};

use super::submission::{failed, prepare, read_file, read_past, refusal_lines, tell, try_out};
use super::{check_cluster, print_error, run_with_status, version};
use crate::client::{self, Client};

const FAILED: &str = "Batch job submission failed";

pub fn main(args: Vec<OsString>) -> ExitCode {
    run_with_status("sbatch", Error::exit_code, |context| run(&args, context))
}

fn run(args: &[OsString], context: Context) -> Result<ExitCode, Error> {
    let line = CommandLine::parse(args, context)?;
    if describes_itself(&line.options) {
        return Ok(ExitCode::SUCCESS);
    }
    let content = match (&line.options.wrap, line.script_path()) {
        (Some(command), _) => script::wrap(command),
        (None, Some(path)) => read_file(path, limits::SCRIPT_BYTES)?,
        (None, None) => {
            read_past(io::stdin(), limits::SCRIPT_BYTES).map_err(|error| failed("read the script", error))?
        }
    };
    let script = script::check(&content)?;
    let mut options = line.with_script(script)?;
    if describes_itself(&options) {
        return Ok(ExitCode::SUCCESS);
    }
    if options.verbose {
        options.given.iter().for_each(|(option, value)| eprintln!("sbatch: {option:<20}: {value}"));
    }
    print_error("sbatch", options.complaint.unwrap_or_default());
    tell("sbatch", &options, options.warnings.iter().map(|warning| format!("Warning: {warning}")));

    let (request, environment) = prepare(&mut options, line.script_path(), context)?;
    let submission =
        pb::Submission { request: Some(request), script: script.to_vec().into(), environment: Some(environment) };

    let client = Client::from_env();
    let cluster = options.clusters.as_deref().map(|names| check_cluster(&client, names)).transpose()?;
    if options.test_only {
        try_out("sbatch", &client, &options, submission)
    } else {
        submit(&client, &options, submission, cluster)
    }
}

fn describes_itself(options: &JobOptions) -> bool {
    if options.help {
        print!("{}", help());
    } else if options.version {
        print!("{}", version());
    }
    options.help || options.version
}

fn submit(
    client: &Client,
    options: &JobOptions,
    submission: pb::Submission,
    cluster: Option<String>,
) -> Result<ExitCode, Error> {
    let outcome =
        client.change(Change::Submit(submission)).map_err(|error| Error::Failed(format!("{FAILED}: {error}")))?;
    if let Some(refusal) = &outcome.refusal {
        return Err(Error::Failed(outcome.notes.iter().chain([&refusal_lines(FAILED, refusal)]).join("\n")));
    }
    tell("sbatch", options, &outcome.notes);
    let id = outcome.job_id;
    match cluster {
        _ if options.quiet => {}
        Some(cluster) if options.parsable => println!("{id};{cluster}"),
        None if options.parsable => println!("{id}"),
        Some(cluster) => println!("Submitted batch job {id} on cluster {cluster}"),
        None => println!("Submitted batch job {id}"),
    }
    if options.wait { wait(client, id) } else { Ok(ExitCode::SUCCESS) }
}

/// The job outlives any outage, and so does the wait for it.
fn wait(client: &Client, id: u64) -> Result<ExitCode, Error> {
    let task = format!("wait for job {id}");
    let mut in_outage = false;
    loop {
        match client.query(Query::End(id), false) {
            Ok(pb::QueryReply { refusal: Some(refusal), .. }) => return Err(failed(&task, errors::text(&refusal))),
            Ok(pb::QueryReply { end: Some(end), .. }) if end.finished => {
                let exit = end.exit.unwrap_or_default();
                return Ok(if exit.signal == 0 { ExitCode::from(exit.code as u8) } else { ExitCode::FAILURE });
            }
            Ok(_) => in_outage = false,
            Err(client::Error::Failed(cause)) => return Err(failed(&task, cause)),
            Err(_) => {
                if !std::mem::replace(&mut in_outage, true) {
                    eprintln!("sbatch: {}; still waiting for job {id}", errors::NO_CONTROLLER);
                }
                std::thread::sleep(Duration::from_secs(1));
            }
        }
    }
}
