//! What this machine has, and how busy it is.

use muster_confine::Topology;
use muster_proto::pb::{NodeLoad, NodeReport};
use nix::sys::sysinfo::sysinfo;
use nix::sys::utsname::uname;

use crate::processes::boot_id;

pub fn detect(spool_id: &str, topology: &Topology) -> anyhow::Result<NodeReport> {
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
        ..topology.report()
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
