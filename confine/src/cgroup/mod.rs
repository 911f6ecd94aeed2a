//! Control groups, v1 and v2.
//!
//! ```text
//! the agent's own cgroup
//! ├── muster-agent                  v2 only: the agent and its supervisors
//! └── muster-CLUSTER-NODE-SPOOL     exists while it has a run
//!     └── job_ID.RUN.EPOCH          the run's limits; holds no process itself
//!         ├── step_batch
//!         ├── step_0
//!         └── step_extern
//! ```
//!
//! Under v1 this tree is repeated for each controller in use.

mod bpf;
mod create;
mod delegation;
mod leaf;
mod memory;
mod mounts;
mod probe;
mod processes;

use std::io;
use std::path::{Path, PathBuf};

pub(crate) use create::Limits;
pub use leaf::{CgroupUsage, Leaf, LeafCgroup};
pub(crate) use memory::MemoryLimit;
pub(crate) use probe::probe;

use crate::kernel_files::{explain, if_present};

/// How the name of the directory that holds a node's runs starts.
pub(crate) const NODE_PREFIX: &str = "muster-";

/// Names a cgroup, which need not exist: one that does not has no processes, and killing or removing it succeeds.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Cgroup {
    #[prost(bool, tag = "1")]
    is_v2: bool,
    /// Its directory for each purpose that is enforced. Under v2 they are all the same.
    #[prost(string, optional, tag = "2")]
    freezer: Option<String>,
    #[prost(string, optional, tag = "3")]
    cpuset: Option<String>,
    #[prost(string, optional, tag = "4")]
    memory: Option<String>,
    #[prost(string, optional, tag = "5")]
    devices: Option<String>,
    /// Whether the kernel accounts for swap.
    #[prost(bool, tag = "6")]
    has_swap_limit: bool,
}

impl Cgroup {
    pub(crate) fn child(&self, name: &str) -> Self {
        self.map(|dir| format!("{dir}/{name}"))
    }

    fn parent(&self) -> Self {
        self.map(|dir| dir.rsplit_once('/').map_or(dir, |(parent, _)| parent).to_owned())
    }

    fn map(&self, change: impl Fn(&str) -> String) -> Self {
        let [freezer, cpuset, memory, devices] = self.purposes().map(|dir| dir.map(&change));
        Self { freezer, cpuset, memory, devices, ..*self }
    }

    fn purposes(&self) -> [Option<&str>; 4] {
        [&self.freezer, &self.cpuset, &self.memory, &self.devices].map(Option::as_deref)
    }

    /// Each once. The first, which a process joins first, is the one that is asked for the members.
    fn dirs(&self) -> Vec<&Path> {
        let mut dirs = Vec::new();
        for dir in self.purposes().into_iter().flatten().map(Path::new) {
            if !dirs.contains(&dir) {
                dirs.push(dir);
            }
        }
        dirs
    }

    pub(crate) fn limits_devices(&self) -> bool {
        self.devices.is_some()
    }

    #[cfg(test)]
    pub(crate) fn for_devices() -> Self {
        Self { devices: Some(String::new()), ..Self::default() }
    }
}

/// A directory and all below it, parents first. A job that runs as root may have made some of its own.
fn subtree(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let (mut found, mut waiting) = (Vec::new(), vec![dir.to_owned()]);
    while let Some(dir) = waiting.pop() {
        if let Some(entries) = if_present(dir.read_dir().map_err(|error| explain(error, "list", &dir)))? {
            let children = entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            waiting.extend(children.map(|entry| entry.path()));
            found.push(dir);
        }
    }
    Ok(found)
}
