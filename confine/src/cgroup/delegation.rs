//! Gets v2's controllers for the runs, by changing the agent's own cgroup if that is the agent's to change.
//!
//! A v2 cgroup can pass controllers down only while it holds no process, so the agent first moves into a leaf.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::Path;

use nix::libc;
use nix::unistd::Pid;

use super::create::{enable, make_dir};
use super::processes::members;
use crate::kernel_files::{read, write};

const AGENT_LEAF: &str = "muster-agent";
/// How often the cgroup is emptied while its processes keep forking.
const ATTEMPTS: usize = 20;

/// The cgroup that the agent was started in, whether or not it has since moved to its leaf.
pub fn base(own: &str) -> &str {
    own.rsplit_once('/').filter(|(_, name)| *name == AGENT_LEAF).map_or(own, |(parent, _)| parent)
}

/// Whether the file, one of `base`'s lists of controllers, has this one.
pub fn lists(base: &Path, file: &str, controller: &str) -> bool {
    read(&base.join(file)).is_ok_and(|list| list.split(' ').any(|name| name == controller))
}

/// Makes sure that the children of `base` have this controller.
pub fn obtain(base: &Path, controller: &str, supervisors: &[Pid]) -> io::Result<()> {
    let refuse = |cause: &str| Err(io::Error::other(format!("the agent's cgroup, {}, {cause}", base.display())));
    if lists(base, "cgroup.subtree_control", controller) {
        return Ok(());
    }
    if !lists(base, "cgroup.controllers", controller) {
        return refuse(&format!("has no {controller} controller"));
    }
    // Only the root lacks this file.
    if !base.join("cgroup.type").exists() {
        return refuse(&format!("is the root, and does not list {controller} in cgroup.subtree_control"));
    }
    if Path::new("/run/systemd/system").exists() && !is_marked_as_delegated(base) {
        return refuse("was not delegated to it; it needs a systemd scope with Delegate=yes");
    }
    let leaf = base.join(AGENT_LEAF);
    for _ in 0..ATTEMPTS {
        let members = members(base)?;
        let is_ours = |process: Pid| lineage(process).any(|at| at == Pid::this() || supervisors.contains(&at));
        if let Some(stranger) = members.iter().find(|process| !is_ours(**process) && parent_of(**process).is_some()) {
            return refuse(&format!("also holds process {stranger}, which is not Muster's"));
        }
        make_dir(&leaf)?;
        for process in members {
            // If it has not simply ended, the next write says that the cgroup is busy.
            _ = write(&leaf.join("cgroup.procs"), &process.to_string());
        }
        match enable(base, &[controller]) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy => {}
            outcome => return outcome,
        }
    }
    refuse("cannot be emptied of processes")
}

/// systemd marks the cgroup of a unit that has `Delegate=`.
fn is_marked_as_delegated(dir: &Path) -> bool {
    let Ok(dir) = File::open(dir) else { return false };
    let is_set = |name: &CStr| {
        let mut value = 0u8;
        // SAFETY: the name ends in a NUL, and the buffer has the one byte that is stated.
        let length = unsafe { libc::fgetxattr(dir.as_raw_fd(), name.as_ptr(), (&raw mut value).cast(), 1) };
        length == 1 && value == b'1'
    };
    is_set(c"trusted.delegate") || is_set(c"user.delegate")
}

/// The process and its ancestors.
fn lineage(process: Pid) -> impl Iterator<Item = Pid> {
    std::iter::successors(Some(process), |process| parent_of(*process))
}

/// `None` if the process has ended.
fn parent_of(process: Pid) -> Option<Pid> {
    let stat = std::fs::read(format!("/proc/{process}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok().map(Pid::from_raw)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn made_up(controllers: &str, enabled: &str, processes: &str) -> tempfile::TempDir {
        let base = tempfile::tempdir().unwrap();
        let files =
            [("controllers", controllers), ("subtree_control", enabled), ("procs", processes), ("type", "domain")];
        files.iter().for_each(|(file, text)| fs::write(base.path().join(format!("cgroup.{file}")), text).unwrap());
        base
    }

    #[test]
    fn knows_its_leaf_again() {
        assert_eq!(base("/sys/fs/cgroup/muster-agent.service/muster-agent"), "/sys/fs/cgroup/muster-agent.service");
        assert_eq!(base("/sys/fs/cgroup/muster-agent.service"), "/sys/fs/cgroup/muster-agent.service");
    }

    #[test]
    fn uses_what_is_enabled_and_says_what_is_absent() {
        let base = made_up("cpu memory", "memory", "");
        obtain(base.path(), "memory", &[]).unwrap();
        assert!(obtain(base.path(), "cpuset", &[]).unwrap_err().to_string().ends_with("has no cpuset controller"));
    }

    #[test]
    fn leaves_a_cgroup_with_a_stranger_alone() {
        let base = made_up("memory", "", &format!("{}\n{}\n", Pid::this(), Pid::parent()));
        assert!(obtain(base.path(), "memory", &[]).is_err());
        assert!(!base.path().join(AGENT_LEAF).exists());
        assert_eq!(read(&base.path().join("cgroup.subtree_control")).unwrap(), "");
    }
}
