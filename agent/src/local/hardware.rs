//! What this machine has, and how busy it is.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use muster_proto::pb::{NodeLoad, NodeReport};
use nix::sys::sysinfo::sysinfo;
use nix::sys::utsname::uname;

use crate::processes::boot_id;

pub fn detect(spool_id: &str) -> anyhow::Result<NodeReport> {
    let (system, kernel, boot_id) = (sysinfo()?, uname()?, boot_id()?);
    let now = jiff::Timestamp::now().as_second();
    let os = [kernel.sysname(), kernel.release(), kernel.version()].map(|part| part.to_string_lossy());
    Ok(NodeReport {
        incarnation: format!("{boot_id}/{spool_id}"),
        boot_id,
        booted: now - system.uptime().as_secs() as i64,
        agent_started: now,
        memory: system.ram_total() >> 20,
        architecture: kernel.machine().to_string_lossy().into(),
        os: os.join(" "),
        version: env!("CARGO_PKG_VERSION").into(),
        ..topology(Path::new("/sys/devices/system/cpu"))?
    })
}

/// Counts the online CPUs, which are those that have a `topology` directory.
fn topology(cpu_dir: &Path) -> anyhow::Result<NodeReport> {
    let (mut cpus, mut sockets, mut cores) = (0, BTreeSet::new(), BTreeSet::new());
    for entry in fs::read_dir(cpu_dir)? {
        let dir = entry?.path().join("topology");
        let read = |name| fs::read_to_string(dir.join(name));
        if let (Ok(socket), Ok(core)) = (read("physical_package_id"), read("thread_siblings_list")) {
            cpus += 1;
            sockets.insert(socket);
            cores.insert(core);
        }
    }
    anyhow::ensure!(cpus > 0, "{} lists no CPU", cpu_dir.display());
    let (sockets, cores) = (sockets.len() as u32, cores.len() as u32);
    Ok(NodeReport {
        cpus,
        sockets,
        cores_per_socket: cores / sockets,
        threads_per_core: cpus / cores,
        ..NodeReport::default()
    })
}

pub fn load() -> NodeLoad {
    sysinfo().map_or_else(
        |_| NodeLoad::default(),
        |system| NodeLoad {
            cpu_load: (system.load_average().0 * 100.0).round() as u32,
            free_memory: system.ram_unused() >> 20,
            ..NodeLoad::default()
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_sockets_cores_and_threads() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("cpufreq")).unwrap();
        for cpu in 0..12 {
            let (dir, core) = (root.path().join(format!("cpu{cpu}/topology")), cpu % 6);
            fs::create_dir_all(&dir).unwrap();
            fs::write(dir.join("physical_package_id"), format!("{}\n", core / 3)).unwrap();
            fs::write(dir.join("thread_siblings_list"), format!("{core},{}\n", core + 6)).unwrap();
        }
        let found = topology(root.path()).unwrap();
        assert_eq!((found.cpus, found.sockets, found.cores_per_socket, found.threads_per_core), (12, 2, 3, 2));
    }
}
