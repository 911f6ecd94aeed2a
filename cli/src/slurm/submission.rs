//! What `sbatch`, `salloc` and `srun` do alike on the way to a job.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{self, Path};
use std::process::ExitCode;

use itertools::Itertools;
use jiff::tz::TimeZone;
use muster_proto::limits;
use muster_proto::pb::{self, Cause, query_request::Query};
use muster_slurm::options::export::{self, RESOURCE_LIMITS};
use muster_slurm::options::{Context, Error, JobOptions, node_file};
use muster_slurm::size::parse_digits;
use muster_slurm::{errors, hostlist};
use nix::sys::resource::getrlimit;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{gethostname, getsid};

use super::print_error;
use crate::client::Client;

/// Completes the options' request from the caller's surroundings, and gathers the job's environment.
pub(super) fn prepare(
    options: &mut JobOptions,
    script: Option<&Path>,
    context: Context,
) -> Result<(pb::JobRequest, pb::Environment), Error> {
    let complete = |request: &mut pb::JobRequest| {
        locate(request, script).map_err(|error| failed("find the working directory", error))?;
        [&mut request.required_nodes, &mut request.excluded_nodes].into_iter().flatten().try_for_each(node_file::expand)
    };
    complete(&mut options.request)?;
    options.request.components.iter_mut().try_for_each(complete)?;
    let file = options.export_file.as_deref().map(read_export_file).transpose()?;
    let environment = export::select(options, file.as_deref(), context.variables)?;
    Ok((options.request.clone(), pb::Environment { limits: resource_limits(), ..environment }))
}

fn read_export_file(name: &str) -> Result<Vec<u8>, Error> {
    let path = parse_digits::<u32>(name).map_or(name.to_owned(), |descriptor| format!("/dev/fd/{descriptor}"));
    read_file(Path::new(&path), limits::ENVIRONMENT_BYTES)
}

fn resource_limits() -> Vec<pb::ResourceLimit> {
    let limit =
        |(name, resource): (&str, _)| Some(pb::ResourceLimit { name: name.into(), value: getrlimit(resource).ok()?.0 });
    RESOURCE_LIMITS.into_iter().filter_map(limit).collect()
}

pub(super) fn failed(task: &str, cause: impl Display) -> Error {
    Error::Failed(format!("Unable to {task}\n{cause}"))
}

/// Reads one byte past `limit` at most, which is enough to tell that the input is over it.
pub(super) fn read_past(input: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    input.take(limit as u64 + 1).read_to_end(&mut content).map(|_| content)
}

pub(super) fn read_file(path: &Path, limit: usize) -> Result<Vec<u8>, Error> {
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
    let mut line = std::env::args_os().map(|word| word.display().to_string()).join(" ");
    line.truncate(line.floor_char_boundary(limits::SUBMIT_LINE_BYTES));
    request.submit_line = Some(line);
    let mask = umask(Mode::empty());
    umask(mask);
    request.umask = Some(mask.bits());
    Ok(())
}

/// Prints each line as `PROGRAM: LINE` on stderr, unless `--quiet`.
pub(super) fn tell(program: &str, options: &JobOptions, messages: impl IntoIterator<Item = impl AsRef<str>>) {
    for message in messages.into_iter().filter(|_| !options.quiet) {
        message.as_ref().lines().for_each(|line| super::print_whole(format!("{program}: {line}\n")));
    }
}

/// Slurm's lines, of which one starts with `failure`, then Muster's.
pub(super) fn refusal_lines(failure: &str, refusal: &pb::Refusal) -> String {
    let text = errors::text(refusal);
    let mut details = refusal.details.iter().map(String::as_str).peekable();
    let before = match refusal.cause() {
        Cause::InvalidGres => return [text].into_iter().chain(details).join("\n"),
        Cause::InvalidPartition => details.next_if(|detail| detail.starts_with("invalid partition specified")),
        // The limit's name.
        Cause::AccountingPolicy => details.next_if(|detail| !detail.contains(' ')),
        Cause::MemoryUnavailable => Some("Memory specification can not be satisfied"),
        Cause::CpusUnavailable => Some("CPU count per node can not be satisfied"),
        _ => None,
    };
    let line = format!("{failure}: {text}");
    before.into_iter().chain([&*line]).chain(details).join("\n")
}

/// `--test-only`.
pub(super) fn try_out(
    program: &str,
    client: &Client,
    options: &JobOptions,
    submission: pb::Submission,
) -> Result<ExitCode, Error> {
    let reply = client.query(Query::Trial(submission), false);
    let reply = reply.map_err(|error| Error::Plain(format!("allocation failure: {error}")))?;
    if let Some(refusal) = &reply.refusal {
        print_error(program, reply.notes.join("\n"));
        eprintln!("allocation failure: {}", errors::text(refusal));
        print_error(program, refusal.details.join("\n"));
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
    tell(program, options, reply.notes.into_iter().chain([forecast]).chain(preempts));
    Ok(ExitCode::SUCCESS)
}
