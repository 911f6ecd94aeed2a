//! `muster restore` and `muster cluster recover` open a store, which only `muster-controller` can.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

pub const CONTROLLER_PROGRAM: &str = "muster-controller";

#[derive(clap::Args)]
pub struct Args {
    /// Passed to muster-controller; --help lists them
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

/// Runs the `muster-controller` that lies beside this program, or else the one on PATH.
pub fn run(subcommand: &str, args: Args) -> Result<ExitCode> {
    let beside = std::env::current_exe()?.with_file_name(CONTROLLER_PROGRAM);
    let program = if beside.is_file() { beside } else { CONTROLLER_PROGRAM.into() };
    let error = Command::new(program).arg(subcommand).args(args.arguments).exec();
    Err(error).with_context(|| format!("cannot run {CONTROLLER_PROGRAM}; this command is for a replica's host"))
}
