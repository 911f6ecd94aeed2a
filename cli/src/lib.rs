//! Muster's commands, and Slurm's under their own names.

pub mod admin;
pub mod client;
mod own_job;
pub mod slurm;
pub mod steps;

use std::ffi::{OsStr, OsString, c_int};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::process::ExitCode;
use std::sync::OnceLock;

use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};

static PROGRAM: OnceLock<&str> = OnceLock::new();

/// The command that is running, for the start of its messages.
fn program() -> &'static str {
    PROGRAM.get().copied().unwrap_or("muster")
}

/// Runs the Slurm command that the program's name or its first argument names, or else `muster`.
pub fn main(args: Vec<OsString>) -> ExitCode {
    // SAFETY: the handler calls only `poll` and `_exit`, which are async-signal-safe.
    unsafe { signal(Signal::SIGPIPE, SigHandler::Handler(exit_if_output_closed)) }.expect("SIGPIPE can be caught");
    // A mask is inherited, and under one a closed pipe would be an error to report.
    SigSet::from(Signal::SIGPIPE).thread_unblock().expect("SIGPIPE can be unblocked");
    let names = [args.first().and_then(|program| Path::new(program).file_name()), args.get(1).map(OsString::as_os_str)];
    for (position, name) in names.into_iter().enumerate() {
        if let Some((known_name, run)) = slurm::COMMANDS.iter().find(|(known, _)| Some(OsStr::new(known)) == name) {
            PROGRAM.get_or_init(|| known_name);
            return run(args[position + 1..].to_vec());
        }
    }
    admin::main(args)
}

/// A reader that has gone ends the command quietly. The default action would also end it when the
/// agent's socket breaks, which calls for a retry.
extern "C" fn exit_if_output_closed(signal: c_int) {
    // SAFETY: the standard streams stay open for the life of the process.
    let streams = [libc::STDOUT_FILENO, libc::STDERR_FILENO].map(|fd| unsafe { BorrowedFd::borrow_raw(fd) });
    let mut streams = streams.map(|fd| PollFd::new(fd, PollFlags::empty()));
    if poll(&mut streams, PollTimeout::ZERO).is_ok_and(|broken| broken > 0) {
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(128 + signal) }
    }
}
