//! Gives a replica beyond those of `up` its ports and its SlurmctldHost line.

use std::fs::File;
use std::io::Write;

use anyhow::{Context, Result};
use muster_proto::net::{ReplicaAddress, host_port};
use muster_proto::pb;
use muster_slurm::conf::joined::replica_line;

use super::layout::Layout;
use super::ports::Ports;

pub struct Newcomer {
    config: pb::ControllerConfig,
    /// Held until the replica listens.
    _ports: Ports,
}

impl Newcomer {
    /// The one name that a new replica may have.
    pub fn next_name(layout: &Layout) -> Result<String> {
        Ok(format!("controller-{}", layout.controllers()?.len() + 1))
    }

    pub fn prepare(layout: &Layout, name: &str) -> Result<Self> {
        let ports = Ports::claim(&layout.ports()?)?;
        let config = pb::ControllerConfig { name: name.into(), ..ports.controllers(1).remove(0) };
        let conf = File::options().append(true).open(layout.conf());
        let written = conf.and_then(|mut conf| writeln!(conf, "\n{}", replica_line(&config)));
        written.with_context(|| format!("cannot add a line to {}", layout.conf().display()))?;
        layout.record_controllers(&[ReplicaAddress::from(&config)])?;
        Ok(Self { config, _ports: ports })
    }

    pub fn add_command(&self) -> String {
        format!("muster cluster add {} {}", self.config.name, host_port(&self.config.host, self.config.raft_port))
    }
}
