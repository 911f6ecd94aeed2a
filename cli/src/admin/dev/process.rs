//! The record of a daemon's process. A pid counts only with its start time, since pids are reused.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, setsid};

use super::layout::Layout;

const LOG_LINES_SHOWN: usize = 10;

pub struct Process {
    pub name: String,
    pid: Pid,
    started: String,
}

impl Process {
    /// Starts a daemon in a session of its own, appending to its log.
    pub fn spawn(layout: &Layout, name: &str, mut command: Command) -> Result<Self> {
        let log = File::options().create(true).append(true).open(log_file(layout, name))?;
        command.current_dir(layout.dir()).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        // SAFETY: `detach` makes only system calls.
        unsafe { command.pre_exec(detach) };
        let mut child = command.spawn().with_context(|| format!("cannot start {name}"))?;
        let pid = Pid::from_raw(child.id().try_into()?);
        let record = || {
            let started = Stat::read(pid).context("/proc cannot be read")?.started;
            fs::write(start_file(layout, name), &started)?;
            fs::write(pid_file(layout, name), format!("{pid}\n"))?;
            Ok(Self { name: name.into(), pid, started })
        };
        // Nothing could stop it later without the record.
        record().inspect_err(|_| drop(child.kill()))
    }

    pub fn find(layout: &Layout, name: &str) -> Option<Self> {
        let pid = fs::read_to_string(pid_file(layout, name)).ok()?.trim().parse().ok()?;
        let started = fs::read_to_string(start_file(layout, name)).ok()?;
        Some(Self { name: name.into(), pid: Pid::from_raw(pid), started })
    }

    /// Every recorded daemon, dead or alive.
    pub fn all(layout: &Layout) -> Result<Vec<Self>> {
        let entries = fs::read_dir(layout.path("pid"))?.flatten();
        Ok(entries.filter_map(|entry| Self::find(layout, entry.file_name().to_str()?)).collect())
    }

    pub fn is_alive(&self) -> bool {
        Stat::read(self.pid).is_some_and(|stat| !stat.is_dead && stat.started == self.started)
    }

    pub fn signal(&self, signal: Signal) {
        if self.is_alive() {
            // The caller finds out by waiting.
            let _ = kill(self.pid, signal);
        }
    }

    pub fn forget(&self, layout: &Layout) -> io::Result<()> {
        fs::remove_file(pid_file(layout, &self.name))?;
        fs::remove_file(start_file(layout, &self.name))
    }

    /// Fails with the daemon's own last words if it has died.
    pub fn ensure_alive(&self, layout: &Layout) -> Result<()> {
        if self.is_alive() {
            return Ok(());
        }
        let path = log_file(layout, &self.name);
        let log = fs::read(&path)?;
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        let last = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
        anyhow::bail!("{} exited; {} ends with:\n{last}", self.name, path.display())
    }
}

fn pid_file(layout: &Layout, name: &str) -> PathBuf {
    layout.path(format!("pid/{name}"))
}

fn start_file(layout: &Layout, name: &str) -> PathBuf {
    layout.path(format!("run/{name}.started"))
}

fn log_file(layout: &Layout, name: &str) -> PathBuf {
    layout.path(format!("log/{name}.log"))
}

/// Leaves the caller's terminal, and the pipes and locks that the caller has open.
fn detach() -> io::Result<()> {
    setsid()?;
    // SAFETY: it only sets flags on file descriptors. Kernels before 5.11 refuse, which does no harm.
    unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    Ok(())
}

struct Stat {
    is_dead: bool,
    started: String,
}

impl Stat {
    fn read(pid: Pid) -> Option<Self> {
        let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let fields: Vec<_> = text.rsplit_once(") ")?.1.split(' ').collect();
        let (state, threads, started) = (*fields.first()?, *fields.get(17)?, *fields.get(19)?);
        // A zombie holds its ports and locks until its other threads have gone too.
        let is_dead = matches!(state, "Z" | "X") && matches!(threads, "0" | "1");
        Some(Self { is_dead, started: started.into() })
    }
}
