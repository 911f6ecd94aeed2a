//! Muster's own commands. Each subcommand is a module with clap `Args` and a `run` function.

mod backup;
mod cert;
mod check;
mod cluster;
pub mod config;
mod dev;
mod init;
mod join;
mod link;
mod manual;
mod offline;
mod replay;
mod services;
mod status;
pub(crate) mod token;
mod watch;
mod web;
mod why;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// A replicated batch scheduler that speaks Slurm's dialect
#[derive(Parser)]
#[command(name = "muster", version, after_help = "Slurm's commands work too, as in `muster sbatch job.sh`.")]
enum Command {
    /// Run a cluster on this host, for trying things out and for tests
    Dev(dev::Args),
    /// Make a new cluster's CA and first configuration, on the host of its first replica
    Init(init::Args),
    /// Make this host part of a cluster, with a token
    Join(join::Args),
    /// Make a join token, or list or revoke tokens of any kind
    Token(token::Args),
    /// Show the replicas, their roles and their lag, and any alarms
    Status(status::Args),
    /// Change the replicas or their leader, or pause the scheduling
    Cluster(cluster::Args),
    /// Copy the cluster's state to a file, or check such a file
    Backup(backup::Args),
    /// Make this host's stopped replica a new cluster of one, from a backup
    #[command(disable_help_flag = true)]
    Restore(offline::Args),
    /// Make the cluster's CA and its daemons' certificates
    Cert(cert::Args),
    /// Create sbatch, squeue and the other Slurm commands in a directory
    Link(link::Args),
    /// Write manual pages and shell completions for all commands into a directory
    Manual(manual::Args),
    /// Print a shell's completions for all commands
    Completions(manual::CompletionsArgs),
    /// Validate a slurm.conf offline, and say what each key will do
    Check(check::Args),
    /// Commit, show or roll back the cluster's configuration
    Config(config::Args),
    /// Say why a job waits, was preempted or ended
    Why(why::Args),
    /// Print what happens to jobs and nodes, as it happens
    Watch(watch::Args),
    /// Print a link that opens the web console as you
    Web(web::Args),
    /// Run a recorded workload under one or more configurations, on a virtual clock
    Replay(replay::Args),
}

/// Runs `muster`; `args` starts with the program's name.
pub fn main(args: Vec<OsString>) -> ExitCode {
    let result: anyhow::Result<ExitCode> = match Command::parse_from(args) {
        Command::Dev(args) => dev::run(args),
        Command::Init(args) => init::run(args),
        Command::Join(args) => join::run(args),
        Command::Token(args) => token::run(args),
        Command::Status(args) => status::run(args),
        Command::Cluster(args) => cluster::run(args),
        Command::Backup(args) => backup::run(args),
        Command::Restore(args) => offline::run("restore", args),
        Command::Cert(args) => cert::run(args),
        Command::Link(args) => link::run(args),
        Command::Manual(args) => manual::run(args, Command::command()),
        Command::Completions(args) => manual::completions(args, Command::command()),
        Command::Check(args) => check::run(args),
        Command::Config(args) => config::run(args),
        Command::Why(args) => why::run(args),
        Command::Watch(args) => watch::run(args),
        Command::Web(args) => web::run(args),
        Command::Replay(args) => replay::run(args),
    };
    result.unwrap_or_else(|error| {
        eprintln!("muster: error: {error:#}");
        ExitCode::FAILURE
    })
}
