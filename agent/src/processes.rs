//! Finding a run's processes in `/proc`, and signalling them.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use muster_proto::pb::TaskUsage;
use muster_proto::step::SIGNAL_FOR_ALL;
use nix::libc;
use nix::unistd::{Pid, SysconfVar, getpid, sysconf};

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
    /// These two count the children that it has waited for.
    cpu_ticks: u64,
    major_faults: u64,
}

impl Process {
    fn read(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The command's name comes first, in parentheses, and may hold anything.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let fields: Vec<_> = str::from_utf8(after_name).ok()?.split_whitespace().collect();
        let sum =
            |places: &[usize]| places.iter().map(|&place| fields.get(place)?.parse::<u64>().ok()).sum::<Option<u64>>();
        Some(Self {
            pid,
            state: fields.first()?.parse().ok()?,
            parent: fields.get(1)?.parse().ok()?,
            session: fields.get(3)?.parse().ok()?,
            threads: fields.get(17)?.parse().ok()?,
            started: fields.get(19)?.parse().ok()?,
            cpu_ticks: sum(&[11, 12, 13, 14])?,
            major_faults: sum(&[9, 10])?,
        })
    }

    pub fn add_usage(&self, usage: &mut TaskUsage) {
        let read = |file| fs::read(format!("/proc/{}/{file}", self.pid)).unwrap_or_default();
        let text = [read("status"), read("io")].concat();
        let text = String::from_utf8_lossy(&text);
        let field = |key: &str| {
            let rest = text.lines().find_map(|line| line.strip_prefix(key));
            rest.and_then(|rest| rest.split_whitespace().next()?.parse().ok()).unwrap_or(0u64)
        };
        let ticks = sysconf(SysconfVar::CLK_TCK).ok().flatten().unwrap_or(100) as u64;
        usage.cpu_ms += self.cpu_ticks * 1000 / ticks;
        usage.major_faults += self.major_faults;
        usage.resident += field("VmRSS:") << 10;
        usage.peak_resident = usage.peak_resident.max(field("VmHWM:") << 10);
        usage.virtual_size += field("VmSize:") << 10;
        usage.read += field("rchar:");
        usage.written += field("wchar:");
    }

    /// A process whose main thread has exited looks like a zombie while its others run.
    fn is_dead(&self) -> bool {
        matches!(self.state, 'Z' | 'X') && self.threads <= 1
    }
}

/// Every process of the host, at about one moment.
pub struct Table {
    all: BTreeMap<i32, Process>,
    children: BTreeMap<i32, Vec<i32>>,
}

impl Table {
    pub fn read() -> Self {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let mut table = Self { all: BTreeMap::new(), children: BTreeMap::new() };
        for process in entries.filter_map(|entry| Process::read(entry.file_name().to_str()?.parse().ok()?)) {
            table.children.entry(process.parent).or_default().push(process.pid);
            table.all.insert(process.pid, process);
        }
        table
    }

    /// These processes and all below them, parents first.
    pub fn trees(&self, roots: &[i32]) -> Vec<Process> {
        let mut seen = BTreeSet::new();
        let mut found: Vec<&Process> =
            roots.iter().filter(|&&pid| seen.insert(pid)).filter_map(|pid| self.all.get(pid)).collect();
        let mut next = 0;
        while let Some(parent) = found.get(next) {
            let children = self.children.get(&parent.pid).into_iter().flatten();
            found.extend(children.filter(|&&pid| seen.insert(pid)).map(|pid| &self.all[pid]));
            next += 1;
        }
        found.into_iter().filter(|process| !process.is_dead()).copied().collect()
    }
}

/// For a subreaper, this includes processes that have daemonised.
pub fn descendants() -> Vec<Process> {
    Table::read().trees(&[getpid().as_raw()]).into_iter().skip(1).collect()
}

/// Takes a number, since real-time signals have no names. A process that has gone is no error.
pub fn signal(pid: i32, number: i32) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(pid, number) };
}

/// The same, saying that the rest of the job gets it too.
pub fn signal_with_job(pid: i32, number: i32) {
    let value = libc::sigval { sival_ptr: std::ptr::without_provenance_mut(SIGNAL_FOR_ALL as usize) };
    // SAFETY: `sigqueue` touches no memory, and the value is never taken for an address.
    if unsafe { libc::sigqueue(pid, number, value) } != 0 {
        // Its owner has too many signals queued.
        signal(pid, number);
    }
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
    pub started: u64,
    /// The job's owner.
    #[prost(uint32, tag = 4)]
    pub uid: u32,
}

impl Session {
    /// The session that this process leads.
    pub fn current(uid: u32) -> io::Result<Self> {
        let this = Process::read(getpid().as_raw()).ok_or(io::Error::other("cannot read /proc"))?;
        Ok(Self { boot_id: boot_id()?, leader: this.pid, started: this.started, uid })
    }

    /// The supervisor, unless it has gone.
    pub fn live_leader(&self) -> Option<Pid> {
        let is_same =
            |process: &Process| process.started == self.started && boot_id().is_ok_and(|id| id == self.boot_id);
        Process::read(self.leader).filter(is_same).map(|process| Pid::from_raw(process.pid))
    }

    /// What is left of a run whose supervisor has died: its owner's processes that are in the
    /// session or carry the run's variable, and their descendants.
    pub fn orphans(&self, run_dir: &Path) -> Vec<Process> {
        if boot_id().is_ok_and(|id| id != self.boot_id) {
            return Vec::new();
        }
        let table = Table::read();
        let reused = table.all.get(&self.leader).is_some_and(|other| other.started != self.started);
        let mark = [RUN_VARIABLE.as_bytes(), b"=", run_dir.as_os_str().as_bytes()].concat();
        let is_marked = |pid| {
            let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            environment.split(|&byte| byte == 0).any(|entry| entry == mark)
        };
        let roots = table.all.values().filter(|process| {
            process.started >= self.started
                && fs::metadata(format!("/proc/{}", process.pid)).is_ok_and(|dir| dir.uid() == self.uid)
                && (process.session == self.leader && !reused || is_marked(process.pid))
        });
        table.trees(&roots.map(|process| process.pid).collect::<Vec<_>>())
    }
}
