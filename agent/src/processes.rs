//! Finding a run's processes in `/proc`, and signalling them.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use nix::libc;
use nix::unistd::getpid;

/// Set to the run's directory in each job, so that its processes can be told without a supervisor.
pub const RUN_VARIABLE: &str = "MUSTER_RUN";

#[derive(Clone, Copy)]
pub struct Process {
    pub pid: i32,
    /// As `ps` shows it.
    pub state: char,
    parent: i32,
    session: i32,
    threads: u32,
    /// In clock ticks since boot.
    started: u64,
}

impl Process {
    fn read(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The command's name comes first, in parentheses, and may hold anything.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let fields: Vec<_> = str::from_utf8(after_name).ok()?.split_whitespace().collect();
        Some(Self {
            pid,
            state: fields.first()?.parse().ok()?,
            parent: fields.get(1)?.parse().ok()?,
            session: fields.get(3)?.parse().ok()?,
            threads: fields.get(17)?.parse().ok()?,
            started: fields.get(19)?.parse().ok()?,
        })
    }

    /// A process whose main thread has exited looks like a zombie while its others run.
    fn is_dead(&self) -> bool {
        matches!(self.state, 'Z' | 'X') && self.threads <= 1
    }
}

fn all() -> Vec<Process> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Process::read(entry.file_name().to_str()?.parse().ok()?)).collect()
}

/// The processes that `is_root` picks and all below them, parents first.
fn trees(all: Vec<Process>, is_root: impl Fn(&Process) -> bool) -> Vec<Process> {
    let (mut found, others): (Vec<_>, Vec<_>) = all.into_iter().partition(is_root);
    let mut children: BTreeMap<i32, Vec<Process>> = BTreeMap::new();
    for process in others {
        children.entry(process.parent).or_default().push(process);
    }
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(&parent.pid).unwrap_or_default());
        next += 1;
    }
    found.retain(|process| !process.is_dead());
    found
}

/// For a subreaper, this includes processes that have daemonised.
pub fn descendants() -> Vec<Process> {
    let this = getpid().as_raw();
    trees(all(), |process| process.parent == this)
}

/// Takes a number, since real-time signals have no names. A process that has gone is no error.
pub fn signal(pid: i32, number: i32) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(pid, number) };
}

pub fn signal_all(processes: &[Process], number: i32) {
    processes.iter().for_each(|process| signal(process.pid, number));
}

pub fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().into())
}

/// A supervisor's session, with enough to tell it from a later one of the same number.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Session {
    #[prost(string, tag = 1)]
    boot_id: String,
    #[prost(int32, tag = 2)]
    leader: i32,
    #[prost(uint64, tag = 3)]
    started: u64,
    /// The job's owner.
    #[prost(uint32, tag = 4)]
    uid: u32,
}

impl Session {
    /// The session that this process leads.
    pub fn current(uid: u32) -> io::Result<Self> {
        let this = Process::read(getpid().as_raw()).ok_or(io::Error::other("cannot read /proc"))?;
        Ok(Self { boot_id: boot_id()?, leader: this.pid, started: this.started, uid })
    }

    /// What is left of a run whose supervisor has died: its owner's processes that are in the
    /// session or carry the run's variable, and their descendants.
    pub fn orphans(&self, run_dir: &Path) -> Vec<Process> {
        if boot_id().is_ok_and(|id| id != self.boot_id) {
            return Vec::new();
        }
        let all = all();
        let reused = all.iter().any(|other| other.pid == self.leader && other.started != self.started);
        let mark = [RUN_VARIABLE.as_bytes(), b"=", run_dir.as_os_str().as_bytes()].concat();
        let is_marked = |pid| {
            let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            environment.split(|&byte| byte == 0).any(|entry| entry == mark)
        };
        trees(all, |process| {
            process.started >= self.started
                && fs::metadata(format!("/proc/{}", process.pid)).is_ok_and(|dir| dir.uid() == self.uid)
                && (process.session == self.leader && !reused || is_marked(process.pid))
        })
    }
}
