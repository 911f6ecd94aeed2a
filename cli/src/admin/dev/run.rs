//! `muster dev run`: a temporary cluster around one command.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::layout::Layout;
use super::signals::{self, Interrupted};
use super::{POLL, Shape, down, up};

/// How long the command may go on after we are told to end. An interactive shell ignores SIGTERM.
const GRACE: Duration = Duration::from_secs(5);

pub fn run(shape: &Shape, command: &[OsString]) -> Result<ExitCode> {
    signals::catch()?;
    let mut dir = tempfile::Builder::new().prefix("muster-").tempdir().context("cannot make a temporary directory")?;
    let layout = Layout::new(dir.path())?;
    if let Err(error) = up::up(&layout, shape) {
        return error.downcast().map(|Interrupted { signal, .. }| killed_by(signal as i32));
    }
    let code = run_command(&layout, command);
    // What could not be stopped still needs its records.
    down::down(&layout).inspect_err(|_| dir.disable_cleanup(true))?;
    code
}

fn run_command(layout: &Layout, command: &[OsString]) -> Result<ExitCode> {
    let shell = std::env::var_os("SHELL").unwrap_or("sh".into());
    let (program, arguments) = command.split_first().unwrap_or((&shell, &[]));
    if command.is_empty() {
        eprintln!("Leaving this shell removes it.");
    }
    match Command::new(program).args(arguments).envs(layout.environment()).spawn() {
        Ok(mut child) => {
            let status = wait(&mut child)?;
            Ok(status.signal().map_or(ExitCode::from(status.code().unwrap_or(1) as u8), killed_by))
        }
        Err(error) => {
            eprintln!("muster: error: cannot run {}: {error}", program.display());
            Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }))
        }
    }
}

/// Passes signals on to the command until it ends.
fn wait(child: &mut Child) -> Result<ExitStatus> {
    let mut told_to_end = None;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        if let Err(Interrupted { signal, from_terminal }) = signals::check() {
            let is_final = matches!(signal, Signal::SIGTERM | Signal::SIGHUP);
            if is_final {
                told_to_end.get_or_insert_with(Instant::now);
            }
            if is_final || !from_terminal {
                kill(Pid::from_raw(child.id().try_into()?), signal)?;
            }
        }
        if told_to_end.is_some_and(|told| told.elapsed() > GRACE) {
            child.kill()?;
        }
        std::thread::sleep(POLL);
    }
}

/// As a shell reports it.
fn killed_by(signal: i32) -> ExitCode {
    ExitCode::from(128 + signal as u8)
}
