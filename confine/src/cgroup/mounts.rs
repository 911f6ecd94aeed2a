//! Finds the directories of a process's own cgroups, from its `mountinfo` and `cgroup` files.

use std::path::{Path, PathBuf};

pub struct Mounts {
    pub mountinfo: String,
    pub memberships: String,
    /// Only what is mounted here or below counts.
    pub under: PathBuf,
}

impl Mounts {
    pub fn v1(&self, controller: &str) -> Option<String> {
        let lists = |names: &str| names.split(',').any(|name| name == controller);
        self.find(lists, |kind, options| kind == "cgroup" && lists(options))
    }

    pub fn v2(&self) -> Option<String> {
        self.find(str::is_empty, |kind, _| kind == "cgroup2")
    }

    fn find(&self, is_membership: impl Fn(&str) -> bool, is_mount: impl Fn(&str, &str) -> bool) -> Option<String> {
        let mut memberships = self.memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let (_, own) = memberships.find(|(controllers, _)| is_membership(controllers))?;
        // A later mount hides an earlier one in the same place.
        self.mountinfo.lines().rev().find_map(|line| {
            let (mount, filesystem) = line.split_once(" - ")?;
            let (mut mount, mut filesystem) = (mount.split(' ').skip(3).map(unescape), filesystem.split(' '));
            let (root, point) = (mount.next()?, mount.next()?);
            let wanted = is_mount(filesystem.next()?, filesystem.nth(1)?) && Path::new(&point).starts_with(&self.under);
            // A container may have only its own part of the hierarchy mounted.
            let below = Path::new(own).strip_prefix(root).ok().filter(|below| wanted && !below.starts_with(".."))?;
            Some(format!("{point}/{}", below.display()).trim_end_matches('/').to_owned())
        })
    }
}

fn unescape(field: &str) -> String {
    field.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_its_own_directories_on_a_hybrid_host() {
        let mountinfo = "\
            30 1 0:25 / /sys/fs/cgroup ro shared:9 - tmpfs tmpfs ro,mode=755\n\
            31 30 0:26 / /sys/fs/cgroup/unified rw shared:10 - cgroup2 cgroup2 rw,nsdelegate\n\
            32 30 0:27 / /sys/fs/cgroup/cpu,cpuset rw - cgroup cgroup rw,cpu,cpuset\n\
            33 30 0:28 /docker/a\\040b /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n\
            34 1 0:29 / /mnt/freezer rw - cgroup cgroup rw,freezer\n";
        let memberships = "4:freezer:/\n3:memory:/docker/a b/c\n2:cpu,cpuset:/\n0::/system.slice/a:b.service\n";
        let mounts =
            Mounts { mountinfo: mountinfo.into(), memberships: memberships.into(), under: "/sys/fs/cgroup".into() };
        assert_eq!(mounts.v2().unwrap(), "/sys/fs/cgroup/unified/system.slice/a:b.service");
        assert_eq!(mounts.v1("cpuset").unwrap(), "/sys/fs/cgroup/cpu,cpuset");
        assert_eq!(mounts.v1("memory").unwrap(), "/sys/fs/cgroup/memory/c");
        assert_eq!((mounts.v1("freezer"), mounts.v1("devices")), (None, None));
    }
}
