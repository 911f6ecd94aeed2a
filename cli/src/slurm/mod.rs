//! Slurm's commands, and what they share.

mod allocation;
mod array_task;
mod history;
mod jobs;
pub(crate) mod listing;
pub(crate) mod sacct;
mod sacctmgr;
pub mod salloc;
mod sattach;
mod sbatch;
mod sbcast;
pub mod scancel;
pub mod scontrol;
mod sdiag;
mod seff;
pub mod sinfo;
pub mod sprio;
pub mod squeue;
mod sreport;
mod srun;
mod sshare;
mod sstat;
mod submission;

use std::ffi::OsString;
use std::fmt::Display;
use std::process::ExitCode;

use itertools::Itertools;
use muster_proto::pb::{self, query_request::Query};
use muster_slurm::errors;
use muster_slurm::options::{Context, Error};
use nix::unistd::{User, gethostname, getuid};

use crate::client::Client;

/// Takes the arguments after the command's name.
pub type Main = fn(Vec<OsString>) -> ExitCode;

/// Every Slurm command, by the name that it is called and linked under.
pub const COMMANDS: &[(&str, Main)] = &[
    ("sacct", sacct::main),
    ("sacctmgr", sacctmgr::main),
    ("salloc", salloc::main),
    ("sattach", sattach::main),
    ("sbatch", sbatch::main),
    ("sbcast", sbcast::main),
    ("scancel", scancel::main),
    ("scontrol", scontrol::main),
    ("sdiag", sdiag::main),
    ("seff", seff::main),
    ("sinfo", sinfo::main),
    ("sprio", sprio::main),
    ("squeue", squeue::main),
    ("sreport", sreport::main),
    ("srun", srun::main),
    ("sshare", sshare::main),
    ("sstat", sstat::main),
];

/// What `--version` prints. MPI launchers read the number after `slurm `.
fn version() -> String {
    format!("slurm {} (muster {})\n", muster_slurm::SLURM_VERSION, env!("CARGO_PKG_VERSION"))
}

/// Prints each line of `message` on stderr as `PROGRAM: error: LINE`.
pub fn print_error(program: &str, message: impl Display) {
    print_whole(message.to_string().lines().map(|line| format!("{program}: error: {line}\n")).collect());
}

/// In one write, since a job's commands often share a standard error.
fn print_whole(text: String) {
    eprint!("{text}");
}

/// Slurm's line for a refusal, then a line for each detail.
pub fn refusal_text(refusal: &pb::Refusal) -> String {
    refusal.details.iter().fold(errors::text(refusal).to_owned(), |text, detail| text + "\n" + detail)
}

/// The cluster's name, if `-M` lists it or says `all`. No other cluster can be reached.
pub fn check_cluster(client: &Client, names: &str) -> Result<String, Error> {
    let reply =
        client.query(Query::Partitions(pb::Empty {}), true).map_err(|error| Error::Failed(error.to_string()))?;
    if let Some(refusal) = &reply.refusal {
        return Err(Error::Failed(refusal_text(refusal)));
    }
    let local = reply.cluster.unwrap_or_default().cluster_name;
    let is_local = |name: &&str| name.eq_ignore_ascii_case(&local) || name.eq_ignore_ascii_case("all");
    let (known, unknown): (Vec<_>, Vec<_>) = names.split(',').filter(|name| !name.is_empty()).partition(is_local);
    let faults = unknown.iter().map(|name| format!("No cluster '{name}' known by database.\n")).join("");
    if known.is_empty() {
        return Err(Error::Failed(format!(
            "{faults}'{names}' can't be reached now, or it is an invalid entry for --cluster.  \
             Use 'sacctmgr list clusters' to see available clusters.\nthis cluster is '{local}'"
        )));
    }
    print_error(crate::program(), faults);
    Ok(local)
}

pub(crate) fn short_hostname() -> String {
    let name = gethostname().unwrap_or_default();
    name.to_string_lossy().split('.').next().unwrap_or_default().to_owned()
}

pub(crate) fn uid_of(name: Option<&str>) -> Option<u32> {
    let Some(name) = name else {
        return Some(getuid().as_raw());
    };
    User::from_name(name).ok().flatten().map(|user| user.uid.as_raw()).or_else(|| name.parse().ok())
}

/// Runs a command against this process's variables and clock, and reports its error.
fn run_with_options(program: &str, run: impl FnOnce(Context) -> Result<ExitCode, Error>) -> ExitCode {
    run_with_status(program, |_| 1, run)
}

/// The same, where the exit status depends on the error.
fn run_with_status(
    program: &str,
    status: fn(&Error) -> u8,
    run: impl FnOnce(Context) -> Result<ExitCode, Error>,
) -> ExitCode {
    let variables: Vec<_> = std::env::vars_os().collect();
    run(Context { variables: &variables, now: jiff::ZonedDateTime::now }).unwrap_or_else(|error| {
        print_whole(error.report(program) + "\n");
        status(&error).into()
    })
}
