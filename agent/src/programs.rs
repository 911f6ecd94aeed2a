//! Running a site's program, such as a prolog or a health check, to its end or its time limit.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{io, thread};

use muster_proto::{Seconds, UNLIMITED, limits};
use muster_slurm::job_env::Variables;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::Pid;

const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// Of a program's last line, in the account of its failure.
const QUOTED_CHARS: usize = 200;
const QUOTED_BYTES: u64 = 4096;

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
    command.env_clear();
    for entry in env.entries() {
        let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=').unwrap_or(0));
        command.env(OsStr::from_bytes(name), OsStr::from_bytes(&value[1..]));
    }
    command
}

/// What it printed, if it succeeds. A limit of 0 is none.
pub fn run(command: &mut Command, limit: Seconds) -> Result<Vec<u8>, Failure> {
    let name = command.get_program().display().to_string();
    let failed = |error: io::Error| Failure::Failed(format!("{name} cannot be run: {error}"));
    // Files rather than pipes, so that neither much output nor a daemon that keeps them holds anything up.
    let scratch =
        || memfd_create("output", MFdFlags::MFD_CLOEXEC).map(File::from).map_err(|errno| failed(errno.into()));
    let (output, errors) = (scratch()?, scratch()?);
    command.stdin(Stdio::null()).process_group(0);
    command.stdout(output.try_clone().map_err(failed)?).stderr(errors.try_clone().map_err(failed)?);
    // SAFETY: setting the signal mask is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
    let mut child = command.spawn().map_err(failed)?;
    match wait(&mut child, limit).map_err(failed)? {
        None => Err(Failure::TimedOut(format!("{name} did not end within {limit} s"))),
        Some(status) if status.success() => Ok(tail(&output, limits::ENVIRONMENT_BYTES as u64)),
        Some(status) => {
            let said = last_line(&errors).or_else(|| last_line(&output)).map(|line| format!(": {line}"));
            Err(Failure::Failed(format!("{name} failed ({status}){}", said.unwrap_or_default())))
        }
    }
}

/// None if it had to be killed.
fn wait(child: &mut Child, limit: Seconds) -> io::Result<Option<ExitStatus>> {
    if matches!(limit, 0 | UNLIMITED) {
        return child.wait().map(Some);
    }
    let started = Instant::now();
    while started.elapsed().as_secs() < limit.into() {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        thread::sleep((started.elapsed() / 4).clamp(Duration::from_millis(1), LONGEST_PAUSE));
    }
    killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL)?;
    // One that is stuck in the kernel is not waited for.
    thread::sleep(LONGEST_PAUSE);
    child.try_wait().map(|_| None)
}

fn tail(file: &File, most: u64) -> Vec<u8> {
    let length = file.metadata().map_or(0, |metadata| metadata.len());
    let mut bytes = vec![0; length.min(most) as usize];
    file.read_exact_at(&mut bytes, length.saturating_sub(most)).map(|()| bytes).unwrap_or_default()
}

fn last_line(file: &File) -> Option<String> {
    let text = tail(file, QUOTED_BYTES);
    let text = String::from_utf8_lossy(&text);
    let line = text.lines().map(str::trim).rfind(|line| !line.is_empty())?;
    Some(line.chars().map(|c| if c.is_control() { ' ' } else { c }).take(QUOTED_CHARS).collect())
}

/// The programs that these paths and patterns name, each pattern's in reverse order, as Slurm runs them.
/// A plain path counts even if it is missing, so that running it fails.
pub fn matching(patterns: &[String]) -> Vec<PathBuf> {
    let expand = |pattern: &String| match glob::glob(pattern) {
        Ok(paths) if pattern.contains(['*', '?', '[']) => paths.flatten().collect(),
        _ => vec![PathBuf::from(pattern)],
    };
    patterns.iter().flat_map(|pattern| expand(pattern).into_iter().rev()).collect()
}
