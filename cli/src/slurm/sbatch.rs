//! `sbatch`: reads the script and the caller's surroundings, submits, and perhaps waits.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{self, Path};
use std::process::ExitCode;
use std::time::Duration;

use itertools::Itertools;
use jiff::tz::TimeZone;
use muster_proto::limits;
use muster_proto::pb::{self, Cause, change_request::Change, query_request::Query};
use muster_slurm::options::sbatch::{CommandLine, help, nodes_in_file};
use muster_slurm::options::{Context, Error, JobOptions, export, script};
use muster_slurm::size::parse_digits;
use muster_slurm::{errors, hostlist};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{gethostname, getsid};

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
    tell(&options, options.warnings.iter().map(|warning| format!("Warning: {warning}")));

    let mut request = std::mem::take(&mut options.request);
    locate(&mut request, line.script_path()).map_err(|error| failed("find the working directory", error))?;
    [&mut request.required_nodes, &mut request.excluded_nodes].into_iter().flatten().try_for_each(expand_node_file)?;
    let environment = Some(environment(&options, &mut request, context)?);
    let submission = pb::Submission { request: Some(request), script: script.to_vec().into(), environment };

    let client = Client::from_env();
    let cluster = options.clusters.as_deref().map(|names| check_cluster(&client, names)).transpose()?;
    if options.test_only {
        try_out(&client, &options, submission)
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

fn failed(task: &str, cause: impl Display) -> Error {
    Error::Failed(format!("Unable to {task}\n{cause}"))
}

/// Reads one byte past `limit` at most, which is enough to tell that the input is over it.
fn read_past(input: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    input.take(limit as u64 + 1).read_to_end(&mut content).map(|_| content)
}

fn read_file(path: &Path, limit: usize) -> Result<Vec<u8>, Error> {
    let task = format!("open file {}", path.display());
    match File::open(path).and_then(|file| read_past(file, limit)) {
        Ok(content) if content.len() > limit => {
            Err(Error::Failed(format!("{} is over the limit of {} MiB", path.display(), limit >> 20)))
        }
        content => content.map_err(|error| failed(&task, error)),
    }
}

/// Records where the job comes from.
fn locate(request: &mut pb::JobRequest, script: Option<&Path>) -> io::Result<()> {
    let here = std::env::current_dir()?;
    let work_dir = request.work_dir.as_ref().map_or(here.clone(), |dir| here.join(dir).components().collect());
    // A job must not run in another directory that merely reads the same.
    let work_dir = work_dir.into_os_string().into_string();
    request.work_dir = Some(work_dir.map_err(|dir| io::Error::other(format!("{} is not UTF-8", dir.display())))?);
    request.submit_dir = Some(here.display().to_string());
    request.command = script.map(path::absolute).transpose()?.map(|path| path.display().to_string());
    request.submit_host = Some(gethostname()?.display().to_string());
    request.submit_session = Some(getsid(None)?.as_raw().unsigned_abs());
    let mask = umask(Mode::empty());
    umask(mask);
    request.umask = Some(mask.bits());
    Ok(())
}

/// A list of nodes with a slash in it is the path of a file that names them.
pub(super) fn expand_node_file(list: &mut String) -> Result<(), Error> {
    if list.contains('/') {
        *list = nodes_in_file(&String::from_utf8_lossy(&read_file(Path::new(list), limits::REQUEST_BYTES)?));
    }
    Ok(())
}

fn environment(options: &JobOptions, request: &mut pb::JobRequest, context: Context) -> Result<pb::Environment, Error> {
    let read = |name: &str| {
        let path = parse_digits::<u32>(name).map_or(name.to_owned(), |descriptor| format!("/dev/fd/{descriptor}"));
        read_file(Path::new(&path), limits::ENVIRONMENT_BYTES)
    };
    let file = options.export_file.as_deref().map(read).transpose()?;
    let export = export::select(options.export.as_deref(), file.as_deref(), context.variables)?;
    request.login_environment = export.needs_login.then_some(true);
    Ok(export.environment)
}

fn tell(options: &JobOptions, messages: impl IntoIterator<Item = impl AsRef<str>>) {
    for message in messages.into_iter().filter(|_| !options.quiet) {
        message.as_ref().lines().for_each(|line| eprintln!("sbatch: {line}"));
    }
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
        return Err(Error::Failed(outcome.notes.iter().chain([&refusal_lines(refusal)]).join("\n")));
    }
    tell(options, &outcome.notes);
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

/// Slurm's lines, then Muster's.
fn refusal_lines(refusal: &pb::Refusal) -> String {
    let text = errors::text(refusal);
    let mut details = refusal.details.iter().map(String::as_str).peekable();
    let before = match refusal.cause() {
        Cause::InvalidGres => return [text].into_iter().chain(details).join("\n"),
        Cause::InvalidPartition => details.next_if(|detail| detail.starts_with("invalid partition specified")),
        Cause::MemoryUnavailable => Some("Memory specification can not be satisfied"),
        Cause::CpusUnavailable => Some("CPU count per node can not be satisfied"),
        _ => None,
    };
    let line = format!("{FAILED}: {text}");
    before.into_iter().chain([&*line]).chain(details).join("\n")
}

fn try_out(client: &Client, options: &JobOptions, submission: pb::Submission) -> Result<ExitCode, Error> {
    let reply = client.query(Query::Trial(submission), false);
    let reply = reply.map_err(|error| Error::Plain(format!("allocation failure: {error}")))?;
    if let Some(refusal) = &reply.refusal {
        print_error("sbatch", reply.notes.join("\n"));
        eprintln!("allocation failure: {}", errors::text(refusal));
        print_error("sbatch", refusal.details.join("\n"));
        return Ok(ExitCode::FAILURE);
    }
    let pb::Trial { job_id, start, placement, victims } = reply.trial.unwrap_or_default();
    let pb::Placement { shares, partition, .. } = placement.unwrap_or_default();
    let start = jiff::Timestamp::from_second(start)
        .map_or("Unknown".into(), |start| TimeZone::system().to_datetime(start).to_string());
    let cpus: u64 = shares.iter().map(|share| u64::from(share.cpus)).sum();
    let nodes = hostlist::compress(shares.iter().map(|share| &share.node));
    let forecast =
        format!("Job {job_id} to start at {start} using {cpus} processors on nodes {nodes} in partition {partition}");
    let preempts = (!victims.is_empty()).then(|| format!("  Preempts: {}", victims.iter().join(",")));
    tell(options, reply.notes.into_iter().chain([forecast]).chain(preempts));
    Ok(ExitCode::SUCCESS)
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
