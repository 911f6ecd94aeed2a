//! The cluster's daemons: their names, identities and command lines, and restarting one.

use std::fs::File;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use muster_proto::net::{Authority, ReplicaAddress, Role};
use muster_slurm::conf;

use super::layout::{AGENT_PROGRAM, CONTROLLER_PROGRAM, LOGIN, Layout, program};
use super::newcomer::Newcomer;
use super::ports::{self, LOOPBACK};
use super::process::Process;
use super::wait_until;

/// A process lingers for a moment after `kill -9` has returned.
const DYING_TIME: Duration = Duration::from_secs(2);
/// A daemon that is alive but not listening after this long is loading a large state.
const LISTEN_WAIT: Duration = Duration::from_secs(10);

pub enum Daemon {
    Controller(ReplicaAddress),
    /// By its node's name, or [`LOGIN`].
    Agent(String),
}

impl Daemon {
    pub fn name(&self) -> String {
        match self {
            Self::Controller(replica) => replica.name.clone(),
            Self::Agent(node) => format!("agent-{node}"),
        }
    }

    fn identity(&self, layout: &Layout) -> PathBuf {
        layout.path("identity").join(self.name())
    }

    /// Starts it, with a new identity if it has none. The options keep it inside the directory and
    /// on loopback, whatever slurm.conf has come to say.
    pub fn spawn(&self, layout: &Layout) -> Result<Process> {
        let (role, name) = match self {
            Self::Controller(replica) => (Role::Controller, &replica.name),
            Self::Agent(node) => (if node == LOGIN { Role::Login } else { Role::Node }, node),
        };
        let identity = self.identity(layout);
        if !identity.exists() {
            let authority = Authority::load(&layout.authority())?;
            authority.credentials(role, name, Authority::DEFAULT_DAYS)?.save(&identity)?;
            if role == Role::Controller {
                // With it, the replicas renew certificates.
                std::fs::copy(layout.authority().join("ca-key.pem"), identity.join("ca-key.pem"))?;
            }
        }
        let mut command;
        if role == Role::Controller {
            command = Command::new(program(CONTROLLER_PROGRAM)?);
            command.args(["--listen", LOOPBACK, "--state"]).arg(layout.path("state").join(name));
        } else {
            command = Command::new(program(AGENT_PROGRAM)?);
            command.arg("--spool").arg(layout.path("spool").join(name));
            command.arg("--socket").arg(layout.socket(name));
            if let Some(port) = layout.node_ports()?.get(name) {
                command.arg("--listen").arg(format!("{LOOPBACK}:{port}"));
            }
            for ReplicaAddress { name, address } in layout.controllers()? {
                command.arg(format!("--controller={name}={address}"));
            }
        }
        command.arg(format!("--name={name}")).arg("--identity").arg(identity).arg("--conf").arg(layout.conf());
        command.envs(layout.environment());
        Process::spawn(layout, &self.name(), command)
    }

    pub fn is_listening(&self, layout: &Layout) -> bool {
        match self {
            Self::Controller(replica) => TcpStream::connect(&replica.address).is_ok(),
            Self::Agent(node) => UnixStream::connect(layout.socket(node)).is_ok(),
        }
    }

    /// Also finds the agent of a node that was added to slurm.conf after `up`.
    fn named(layout: &Layout, name: &str) -> Result<Self> {
        let controllers = layout.controllers()?;
        if let Some(replica) = controllers.iter().find(|replica| replica.name == name) {
            return Ok(Self::Controller(replica.clone()));
        }
        if let Some(node) = name.strip_prefix("agent-").filter(|node| !node.contains('/')) {
            let agent = Self::Agent(node.into());
            if node == LOGIN || agent.identity(layout).exists() || is_configured(layout, node)? {
                layout.check_socket(node)?;
                return Ok(agent);
            }
        }
        bail!(
            "the cluster has no daemon {name:?}; its names are controller-N with N up to {} ({} for a new replica), agent-login, and agent-NODE for a NodeName",
            controllers.len(),
            controllers.len() + 1
        )
    }
}

fn is_configured(layout: &Layout, node: &str) -> Result<bool> {
    let site = conf::parse(&conf::read_files(&layout.conf())?)?.site;
    Ok(site.nodes.iter().any(|known| known.name == node))
}

/// Keeps two commands from starting or stopping a cluster's daemons at once.
pub fn lock(layout: &Layout) -> Result<File> {
    let path = layout.path("run/lock");
    let file = File::create(&path).with_context(|| format!("cannot lock {}", path.display()))?;
    file.lock()?;
    Ok(file)
}

pub fn restart(layout: &Layout, name: &str) -> Result<()> {
    let lock = lock(layout)?;
    let newcomer = (name == Newcomer::next_name(layout)?).then(|| Newcomer::prepare(layout, name)).transpose()?;
    let daemon = Daemon::named(layout, name)?;
    if let Some(old) = Process::find(layout, name) {
        ensure!(wait_until(DYING_TIME, || Ok(!old.is_alive()))?, "{name} is already running");
    }
    let _ports = match &daemon {
        Daemon::Agent(node) if node != LOGIN && !layout.node_ports()?.contains_key(node) => {
            ports::assign_to_nodes(layout, std::slice::from_ref(node))?
        }
        _ => Vec::new(),
    };
    let process = daemon.spawn(layout)?;
    drop(lock);
    wait_until(LISTEN_WAIT, || process.ensure_alive(layout).map(|()| daemon.is_listening(layout)))?;
    if let Some(newcomer) = newcomer {
        eprintln!("{name} is running with an empty store. To add it to the cluster:");
        println!("{}", newcomer.add_command());
    }
    Ok(())
}
