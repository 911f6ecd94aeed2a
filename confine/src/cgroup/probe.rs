//! Finds out which of the configured limits this host can enforce, by trying each on a cgroup that it then removes.

use std::io;
use std::path::Path;

use muster_proto::pb::ConfinementConfig;
use nix::unistd::{Pid, geteuid};

use super::mounts::Mounts;
use super::{Cgroup, bpf, delegation};
use crate::kernel_files::read;

pub struct Probe {
    /// The parent of the runs' cgroups, with the purposes that it can serve.
    pub cgroup: Option<Cgroup>,
    pub unenforced: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Freezer,
    Cpuset,
    Memory,
    Devices,
}

impl Purpose {
    fn controller(self) -> &'static str {
        match self {
            Self::Freezer => "freezer",
            Self::Cpuset => "cpuset",
            Self::Memory => "memory",
            Self::Devices => "devices",
        }
    }

    /// The others are part of every v2 cgroup.
    fn is_v2_controller(self) -> bool {
        matches!(self, Self::Cpuset | Self::Memory)
    }

    fn dir_in(self, cgroup: &mut Cgroup) -> &mut Option<String> {
        match self {
            Self::Freezer => &mut cgroup.freezer,
            Self::Cpuset => &mut cgroup.cpuset,
            Self::Memory => &mut cgroup.memory,
            Self::Devices => &mut cgroup.devices,
        }
    }
}

const SWAP_KEY: &str = "ConstrainSwapSpace";

/// `name` is that of the node's directory.
pub fn probe(config: &ConfinementConfig, name: &str, supervisors: &[Pid]) -> Probe {
    let keys = [
        (config.track, "ProctrackType=proctrack/cgroup", Purpose::Freezer),
        (config.cores, "ConstrainCores", Purpose::Cpuset),
        (config.memory, "ConstrainRAMSpace", Purpose::Memory),
        (config.swap, SWAP_KEY, Purpose::Memory),
        (config.devices, "ConstrainDevices", Purpose::Devices),
    ];
    let keys = Vec::from_iter(keys.into_iter().filter(|(is_set, ..)| *is_set).map(|(_, key, purpose)| (key, purpose)));
    let mut probe = Probe { cgroup: None, unenforced: Vec::new() };
    if keys.is_empty() {
        return probe;
    }
    let mounts = match mounts(config) {
        Ok(mounts) => mounts,
        Err(cause) => {
            probe.unenforced.push(sentence(keys.iter().map(|(key, _)| *key), cause));
            return probe;
        }
    };

    let mut purposes = Vec::from_iter([Purpose::Freezer].into_iter().chain(keys.iter().map(|(_, purpose)| *purpose)));
    purposes.dedup();
    let mut cgroup = Cgroup { is_v2: chooses_v2(config, &mounts, &purposes), ..Cgroup::default() };
    let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric() && !"-_.".contains(letter), "_");
    for purpose in purposes {
        match try_out(purpose, &mut cgroup, &mounts, &name, supervisors) {
            Ok(dir) => *purpose.dir_in(&mut cgroup) = Some(dir),
            Err(cause) => {
                let mut affected = keys.iter().filter(|key| key.1 == purpose).map(|key| key.0).peekable();
                probe.unenforced.extend(affected.peek().is_some().then(|| sentence(affected, cause)));
            }
        }
    }
    if config.swap && cgroup.memory.is_some() && !cgroup.has_swap_limit {
        probe.unenforced.push(sentence([SWAP_KEY], "the kernel does not account for swap; boot it with swapaccount=1"));
    }
    probe.cgroup = Some(cgroup).filter(|cgroup| !cgroup.dirs().is_empty());
    probe
}

fn sentence<'a>(keys: impl IntoIterator<Item = &'a str>, cause: impl std::fmt::Display) -> String {
    format!("not enforcing {}: {cause}", Vec::from_iter(keys).join(", "))
}

fn mounts(config: &ConfinementConfig) -> io::Result<Mounts> {
    if !geteuid().is_root() {
        return Err(io::Error::other("the agent does not run as root"));
    }
    let under = Path::new(if config.cgroup_mount.is_empty() { "/sys/fs/cgroup" } else { &config.cgroup_mount });
    Ok(Mounts {
        mountinfo: String::from_utf8_lossy(&std::fs::read("/proc/self/mountinfo")?).into(),
        memberships: read("/proc/self/cgroup".as_ref())?,
        under: under.canonicalize().unwrap_or(under.into()),
    })
}

/// On a hybrid host, v1 unless v2 serves more of the purposes.
fn chooses_v2(config: &ConfinementConfig, mounts: &Mounts, purposes: &[Purpose]) -> bool {
    let by_v1 = purposes.iter().filter(|purpose| mounts.v1(purpose.controller()).is_some()).count();
    let by_v2 = mounts.v2().map_or(0, |own| {
        let has = |name| delegation::lists(delegation::base(&own).as_ref(), "cgroup.controllers", name);
        purposes.iter().filter(|purpose| !purpose.is_v2_controller() || has(purpose.controller())).count()
    });
    config.cgroup_version == 2 || (config.cgroup_version != 1 && by_v2 > by_v1)
}

/// Returns the node's directory for this purpose, and notes in `cgroup` whether swap can be limited.
fn try_out(
    purpose: Purpose,
    cgroup: &mut Cgroup,
    mounts: &Mounts,
    name: &str,
    supervisors: &[Pid],
) -> io::Result<String> {
    let (controller, is_v2) = (purpose.controller(), cgroup.is_v2);
    let unmounted = |what| io::Error::other(format!("no cgroup {what} is mounted under {}", mounts.under.display()));
    let base = match is_v2 {
        true => delegation::base(&mounts.v2().ok_or_else(|| unmounted("v2 hierarchy".into()))?).to_owned(),
        false => mounts.v1(controller).ok_or_else(|| unmounted(format!("v1 {controller} controller")))?,
    };
    if is_v2 && purpose.is_v2_controller() {
        delegation::obtain(base.as_ref(), controller, supervisors)?;
    }

    let (node, dir) = (format!("{base}/{name}"), format!("{base}/{name}/trial"));
    let mut trial = Cgroup { is_v2, ..Cgroup::default() };
    *purpose.dir_in(&mut trial) = Some(dir.clone());
    let dir = Path::new(&dir);
    let made = trial.make_with_parent().and_then(|()| trial.parent().prepare_for_children());
    let tried = made.and_then(|()| match purpose {
        Purpose::Devices if is_v2 => bpf::deny(dir, &[]),
        // In a list of what is allowed, a denial would leave a wildcard that covers the device in force.
        Purpose::Devices if read(&dir.join("devices.list"))? != "a *:* rwm" => {
            Err(io::Error::other(format!("the agent's own cgroup, {base}, has a list of allowed devices")))
        }
        Purpose::Memory => {
            cgroup.has_swap_limit = dir.join(trial.swap_limit_file()).exists();
            Ok(())
        }
        _ => Ok(()),
    });
    tried.and(trial.remove_if_empty()).map(|()| node)
}
