//! Running a site's program, such as a prolog or a health check, to its end or its time limit.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use muster_proto::{Seconds, UNLIMITED, limits};
use muster_slurm::job_env::Variables;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::Pid;

const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// Of a program's last line, in the account of its failure.
const QUOTED_CHARS: usize = 200;
/// Of each stream, enough for a whole environment.
const KEPT_BYTES: usize = limits::ENVIRONMENT_BYTES;

pub enum Failure {
    TimedOut(String),
    Failed(String),
}

impl From<Failure> for String {
    fn from((Failure::TimedOut(text) | Failure::Failed(text)): Failure) -> Self {
        text
    }
}

/// A command with these variables and no others.
pub fn command(program: impl AsRef<OsStr>, env: &Variables) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(env.pairs());
    command
}

/// What it printed, if it succeeds. A limit of 0 is none.
pub fn run(command: &mut Command, limit: Seconds) -> Result<Vec<u8>, Failure> {
    let name = command.get_program().display().to_string();
    let failed = |error: io::Error| Failure::Failed(format!("{name} cannot be run: {error}"));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    // SAFETY: setting the signal mask is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
    let mut child = command.spawn().map_err(failed)?;
    let pipes = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
    let mut streams = pipes.map(|pipe| Tail { pipe: pipe.map(File::from), bytes: Vec::new() });
    let status = wait(&mut child, &mut streams, limit).map_err(failed)?;
    let [output, errors] = streams.map(|stream| stream.bytes);
    match status {
        None => Err(Failure::TimedOut(format!("{name} did not end within {limit} s"))),
        Some(status) if status.success() => Ok(output),
        Some(status) => {
            let said = last_line(&errors).or_else(|| last_line(&output)).map(|line| format!(": {line}"));
            Err(Failure::Failed(format!("{name} failed ({status}){}", said.unwrap_or_default())))
        }
    }
}

/// The end of what a program has written to one stream.
struct Tail {
    /// Until it is closed.
    pipe: Option<File>,
    bytes: Vec<u8>,
}

impl Tail {
    /// Takes what is there, without waiting.
    fn read(&mut self) {
        let Some(pipe) = &self.pipe else { return };
        let _ = fcntl(pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK));
        if pipe.take(KEPT_BYTES as u64).read_to_end(&mut self.bytes).is_ok_and(|count| count < KEPT_BYTES) {
            self.pipe = None;
        }
        self.bytes.drain(..self.bytes.len().saturating_sub(KEPT_BYTES));
    }
}

/// None if it had to be killed. A daemon that it leaves with its streams is not waited for.
fn wait(child: &mut Child, streams: &mut [Tail; 2], limit: Seconds) -> io::Result<Option<ExitStatus>> {
    let started = Instant::now();
    while matches!(limit, 0 | UNLIMITED) || started.elapsed().as_secs() < limit.into() {
        let status = child.try_wait()?;
        streams.iter_mut().for_each(Tail::read);
        if status.is_some() {
            return Ok(status);
        }
        let open = streams.iter().flat_map(|stream| &stream.pipe);
        let mut watched: Vec<_> = open.map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN)).collect();
        let pause = (started.elapsed() / 4).clamp(Duration::from_millis(1), LONGEST_PAUSE);
        let _ = ppoll(&mut watched, Some(pause.into()), None);
    }
    killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL)?;
    // One that is stuck in the kernel is not waited for.
    thread::sleep(LONGEST_PAUSE);
    child.try_wait().map(|_| None)
}

fn last_line(bytes: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(bytes);
    let line = text.lines().map(str::trim).rfind(|line| !line.is_empty())?;
    Some(line.chars().map(|c| if c.is_control() { ' ' } else { c }).take(QUOTED_CHARS).collect())
}
