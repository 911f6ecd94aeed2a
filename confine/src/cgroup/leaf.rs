//! The cgroups below a run's, which hold its processes.

use std::io;
use std::ops::Deref;
use std::path::Path;

use muster_proto::step;
use nix::unistd::Pid;

use super::create::make_dir;
use super::{Cgroup, Limits};
use crate::kernel_files::{read, read_field, write};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leaf {
    /// By its id, which for the script is `step::BATCH`.
    Step(u32),
    /// Adopted SSH logins.
    Extern,
}

/// The only kind of cgroup that a process can be put in.
#[derive(Clone, Debug, PartialEq)]
pub struct LeafCgroup(Cgroup);

/// Of all processes that were ever in a leaf. What the host does not count is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CgroupUsage {
    /// Only under v2, as is the next.
    pub user_cpu_ms: Option<u64>,
    pub system_cpu_ms: Option<u64>,
    /// In bytes, with the page cache. Only where memory is limited.
    pub peak_memory: Option<u64>,
}

impl Cgroup {
    /// Names a leaf of this, a run's cgroup, without making it.
    pub fn leaf(&self, leaf: Leaf) -> LeafCgroup {
        LeafCgroup(self.child(&match leaf {
            Leaf::Step(id) => format!("step_{}", step::Name(id)),
            Leaf::Extern => "step_extern".into(),
        }))
    }

    pub(crate) fn create_leaf(&self, leaf: Leaf, limits: &Limits) -> io::Result<LeafCgroup> {
        let leaf = self.leaf(leaf);
        let mut is_new = false;
        let made = leaf.dirs().into_iter().try_for_each(|dir| make_dir(dir).map(|made| is_new |= made));
        // Limiting it again would pile up v2's device programs, of which a cgroup takes only 64.
        let limited = made.and_then(|()| if is_new { leaf.limit(limits) } else { Ok(()) });
        limited.inspect_err(|_| _ = leaf.remove_if_empty())?;
        Ok(leaf)
    }
}

impl LeafCgroup {
    /// Moves the caller in, which must have only one thread.
    pub fn join(&self) -> io::Result<()> {
        // Moving a whole process takes a lock on every fork on the host, which can cost a grace period of RCU. A thread
        // that moves itself needs none, but only v1 allows that.
        let file = if self.is_v2 { "cgroup.procs" } else { "tasks" };
        self.dirs().into_iter().try_for_each(|dir| write(&dir.join(file), "0"))
    }

    /// Moves another process in, with all its threads but without the children that it already has.
    pub fn adopt(&self, process: Pid) -> io::Result<()> {
        self.dirs().into_iter().try_for_each(|dir| write(&dir.join("cgroup.procs"), &process.to_string()))
    }

    /// How many of its processes the kernel has killed for lack of memory, over its own limit or the run's. The count
    /// goes with the leaf, so read it before that is removed.
    pub fn oom_kills(&self) -> u64 {
        let file = if self.is_v2 { "memory.events" } else { "memory.oom_control" };
        self.memory.as_ref().and_then(|dir| read_field(&Path::new(dir).join(file), "oom_kill")).unwrap_or(0)
    }

    pub fn usage(&self) -> CgroupUsage {
        let times = self.dirs().first().filter(|_| self.is_v2).map(|dir| dir.join("cpu.stat"));
        let time = |key| Some(read_field(times.as_ref()?, key)? / 1000);
        let peak = if self.is_v2 { "memory.peak" } else { "memory.max_usage_in_bytes" };
        CgroupUsage {
            user_cpu_ms: time("user_usec"),
            system_cpu_ms: time("system_usec"),
            peak_memory: self.memory.as_ref().and_then(|dir| read(&Path::new(dir).join(peak)).ok()?.parse().ok()),
        }
    }
}

impl Deref for LeafCgroup {
    type Target = Cgroup;

    fn deref(&self) -> &Cgroup {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn reads_v2s_counters() {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path().join("step_batch");
        fs::create_dir(&dir).unwrap();
        fs::write(dir.join("memory.events"), "max 9\noom 4\noom_kill 2\noom_group_kill 0\n").unwrap();
        fs::write(dir.join("cpu.stat"), "usage_usec 9000\nuser_usec 7000\nsystem_usec 2000\n").unwrap();
        let run = Cgroup { is_v2: true, memory: root.path().to_str().map(String::from), ..Cgroup::default() };
        let leaf = run.leaf(Leaf::Step(step::BATCH));
        assert_eq!(leaf.oom_kills(), 2);
        assert_eq!(leaf.usage(), CgroupUsage { user_cpu_ms: Some(7), system_cpu_ms: Some(2), peak_memory: None });
    }
}
