//! Makes cgroups, and sets and changes their limits.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use super::{Cgroup, MemoryLimit, bpf, subtree};
use crate::CpuSet;
use crate::cpus::{Move, threads_of};
use crate::devices::Special;
use crate::kernel_files::{explain, if_present, read, write};

/// How often a run's cgroup is tried while other runs' ends keep removing its parent.
const ATTEMPTS: usize = 100;

pub struct Limits {
    pub cpus: CpuSet,
    pub memory: Option<MemoryLimit>,
    pub withheld: Vec<Special>,
}

impl Cgroup {
    pub(crate) fn create_for_run(&self, limits: &Limits) -> io::Result<()> {
        let created = self.make_with_parent().and_then(|()| {
            // Only now, since the parent can be removed and made anew until it has a child.
            self.parent().prepare_for_children()?;
            self.limit(limits)?;
            self.prepare_for_children()
        });
        created.inspect_err(|_| _ = self.remove_if_empty())
    }

    pub(super) fn make_with_parent(&self) -> io::Result<()> {
        for dir in self.dirs() {
            let attempt = || make_dir(dir.parent().unwrap_or(dir)).and_then(|_| make_dir(dir));
            let is_final =
                |outcome: &io::Result<_>| !matches!(outcome, Err(error) if error.kind() == ErrorKind::NotFound);
            (1..ATTEMPTS).map(|_| attempt()).find(is_final).unwrap_or_else(attempt)?;
        }
        Ok(())
    }

    /// The v2 controllers that it uses.
    pub(super) fn controllers(&self) -> Vec<&'static str> {
        let all = [("cpuset", &self.cpuset), ("memory", &self.memory)];
        all.into_iter().filter(|(_, dir)| dir.is_some()).map(|(name, _)| name).collect()
    }

    pub(super) fn prepare_for_children(&self) -> io::Result<()> {
        if self.is_v2 {
            return self.dirs().first().map_or(Ok(()), |dir| enable(dir, &self.controllers()));
        }
        if let Some(dir) = &self.cpuset {
            inherit(dir.as_ref(), "cpus")?;
            inherit(dir.as_ref(), "mems")?;
        }
        // Before Linux 5.11 a limit need not cover the groups below it. The setting is fixed once there are any.
        if let Some(file) = self.memory.as_ref().map(|dir| Path::new(dir).join("memory.use_hierarchy"))
            && read(&file)? == "0"
            && subtree(file.parent().unwrap_or(&file))?.len() == 1
        {
            write(&file, "1")?;
        }
        Ok(())
    }

    pub(super) fn limit(&self, limits: &Limits) -> io::Result<()> {
        if let Some(dir) = self.cpuset.as_deref().map(Path::new) {
            write(&dir.join("cpuset.cpus"), &limits.cpus.to_string())?;
            if !self.is_v2 {
                inherit(dir, "mems")?;
            }
        }
        if let (Some(dir), Some(MemoryLimit { ram, ram_and_swap })) =
            (self.memory.as_deref().map(Path::new), limits.memory)
        {
            // In this order, since v1 wants the second to be at least the first at all times.
            write(&dir.join(if self.is_v2 { "memory.max" } else { "memory.limit_in_bytes" }), &ram.to_string())?;
            if let Some(both) = ram_and_swap.filter(|_| self.has_swap_limit) {
                write(&dir.join(self.swap_limit_file()), &(if self.is_v2 { both - ram } else { both }).to_string())?;
            }
        }
        match self.devices.as_deref().map(Path::new) {
            Some(dir) if self.is_v2 && !limits.withheld.is_empty() => bpf::deny(dir, &limits.withheld),
            Some(dir) => limits.withheld.iter().try_for_each(|Special { is_block, major, minor }| {
                write(&dir.join("devices.deny"), &format!("{} {major}:{minor} rwm", if *is_block { 'b' } else { 'c' }))
            }),
            None => Ok(()),
        }
    }

    pub(super) fn swap_limit_file(&self) -> &'static str {
        if self.is_v2 { "memory.swap.max" } else { "memory.memsw.limit_in_bytes" }
    }

    /// Under v1 a cpuset must cover its children's at all times, so each first grows and then shrinks.
    pub(crate) fn move_cpusets(&self, change: &Move) -> io::Result<()> {
        let Some(top) = &self.cpuset else { return Ok(()) };
        let mut moved = Vec::new();
        for dir in subtree(top.as_ref())? {
            let file = dir.join("cpuset.cpus");
            // A step may end meanwhile.
            let old = if_present(read(&file))?.and_then(|list| CpuSet::parse(&list)).filter(|old| !old.is_empty());
            let Some(old) = old else { continue };
            let new = change.translate(&old).unwrap_or_else(|| threads_of(change.new));
            if_present(write(&file, &CpuSet::from_iter(old.iter().chain(new.iter())).to_string()))?;
            moved.push((file, new));
        }
        moved.iter().rev().try_for_each(|(file, new)| if_present(write(file, &new.to_string())).map(drop))
    }
}

/// Returns whether it is new. Whatever the umask, a step can read its counters after dropping root.
pub fn make_dir(dir: &Path) -> io::Result<bool> {
    let made = DirBuilder::new().mode(0o755).create(dir);
    match made.and_then(|()| fs::set_permissions(dir, Permissions::from_mode(0o755))) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        made => made.map(|()| true).map_err(|error| explain(error, "make", dir)),
    }
}

/// Gives the children of a v2 cgroup these controllers.
pub fn enable(dir: &Path, controllers: &[&str]) -> io::Result<()> {
    let changes = Vec::from_iter(controllers.iter().map(|name| format!("+{name}")));
    if changes.is_empty() { Ok(()) } else { write(&dir.join("cgroup.subtree_control"), &changes.join(" ")) }
}

/// A new v1 cpuset has neither CPUs nor memory nodes, and takes no process until it has both.
fn inherit(dir: &Path, what: &str) -> io::Result<()> {
    let file = dir.join(format!("cpuset.{what}"));
    if read(&file)?.is_empty() {
        write(&file, &read(&dir.with_file_name(format!("cpuset.effective_{what}")))?)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_v2s_files() {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path().join("node/job");
        fs::create_dir_all(&dir).unwrap();
        let files =
            ["cpuset.cpus", "memory.max", "memory.swap.max", "cgroup.subtree_control", "../cgroup.subtree_control"];
        files.iter().for_each(|file| fs::write(dir.join(file), "").unwrap());

        let path = Some(dir.to_str().unwrap().to_owned());
        let (freezer, cpuset, memory, devices) = (path.clone(), path.clone(), path.clone(), path);
        let cgroup = Cgroup { is_v2: true, freezer, cpuset, memory, devices, has_swap_limit: true };
        let memory = Some(MemoryLimit { ram: 4096, ram_and_swap: Some(12288) });
        cgroup.create_for_run(&Limits { cpus: (2..6).collect(), memory, withheld: Vec::new() }).unwrap();
        let written = files.map(|file| read(&dir.join(file)).unwrap());
        assert_eq!(written, ["2-5", "4096", "8192", "+cpuset +memory", "+cpuset +memory"]);
    }
}
