//! Where things are in a cluster's directory, and who can reach them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use muster_proto::net::ReplicaAddress;
use nix::unistd::geteuid;

use crate::admin::link::link;
pub use crate::admin::offline::CONTROLLER_PROGRAM;

pub const AGENT_PROGRAM: &str = "muster-agent";
/// The name of the login agent's certificate and socket.
pub const LOGIN: &str = "login";

/// The replicas' addresses, kept apart from slurm.conf since users edit that.
const CONTROLLERS: &str = "run/controllers";
/// The port on which each node's agent takes connections for steps.
const NODE_PORTS: &str = "run/node-ports";
/// These mean something in slurm.conf or in PATH.
const RESERVED_CHARACTERS: &str = "\"#%:\\";
const SOCKET_PATH_BYTES: usize = 107;

#[derive(Clone)]
pub struct Layout {
    dir: String,
}

impl Layout {
    /// For a directory that need not exist yet.
    pub fn new(dir: &Path) -> Result<Self> {
        let dir = fs::canonicalize(dir).or_else(|_| std::path::absolute(dir))?;
        let dir: PathBuf = dir.components().collect();
        match dir.to_str() {
            Some(text) if !text.contains(|c: char| c.is_control() || RESERVED_CHARACTERS.contains(c)) => {
                Ok(Self { dir: text.into() })
            }
            _ => {
                bail!("{dir:?} cannot hold a cluster: its path must be plain text without any of {RESERVED_CHARACTERS}")
            }
        }
    }

    pub fn open(dir: &Path) -> Result<Self> {
        let layout = Self::new(dir)?;
        layout.controllers()?;
        Ok(layout)
    }

    pub fn dir(&self) -> &str {
        &self.dir
    }

    pub fn path(&self, inside: impl AsRef<Path>) -> PathBuf {
        Path::new(&self.dir).join(inside)
    }

    pub fn conf(&self) -> PathBuf {
        self.path("etc/slurm.conf")
    }

    pub fn authority(&self) -> PathBuf {
        self.path("identity/ca")
    }

    pub fn socket(&self, agent: &str) -> PathBuf {
        self.path(format!("run/{agent}.sock"))
    }

    pub fn check_socket(&self, agent: &str) -> Result<()> {
        let socket = self.socket(agent);
        let excess = socket.as_os_str().len().saturating_sub(SOCKET_PATH_BYTES);
        ensure!(
            excess == 0,
            "{} is too long for a Unix socket; choose a directory whose path is {excess} bytes shorter",
            socket.display()
        );
        Ok(())
    }

    pub fn environment(&self) -> [(&'static str, OsString); 3] {
        let mut path = self.path("bin").into_os_string();
        path.push(":");
        path.push(std::env::var_os("PATH").filter(|path| !path.is_empty()).unwrap_or("/usr/bin:/bin".into()));
        [("PATH", path), ("SLURM_CONF", self.conf().into()), ("MUSTER_SOCKET", self.socket(LOGIN).into())]
    }

    pub fn controllers(&self) -> Result<Vec<ReplicaAddress>> {
        let text = fs::read_to_string(self.path(CONTROLLERS))
            .with_context(|| format!("no cluster of `muster dev up` in {}", self.dir))?;
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        Ok(pairs.map(|(name, address)| ReplicaAddress { name: name.into(), address: address.into() }).collect())
    }

    pub fn node_ports(&self) -> Result<BTreeMap<String, u16>> {
        let text = match fs::read_to_string(self.path(NODE_PORTS)) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            read => read?,
        };
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        pairs.map(|(node, port)| Ok((node.into(), port.parse()?))).collect()
    }

    /// At least one from each block that the cluster's daemons use.
    pub fn ports(&self) -> Result<Vec<u16>> {
        let controllers = self.controllers()?;
        let replicas = controllers.iter().filter_map(|replica| replica.address.rsplit(':').next()?.parse().ok());
        Ok(replicas.chain(self.node_ports()?.into_values()).collect())
    }

    /// Makes the directories and the commands. Only root's cluster is open to other users.
    pub fn create(&self, controllers: &[ReplicaAddress]) -> Result<()> {
        let programs = [program(CONTROLLER_PROGRAM)?, program(AGENT_PROGRAM)?];
        fs::create_dir_all(&self.dir)?;
        // Of two `up`s in one directory, only one gets to make `run`.
        if fs::read_dir(&self.dir)?.next().is_some() || fs::create_dir(self.path("run")).is_err() {
            bail!("it is not an empty directory that you can write to");
        }
        let shared = geteuid().is_root();
        fs::set_permissions(&self.dir, Permissions::from_mode(if shared { 0o755 } else { 0o700 }))?;
        for name in ["bin", "etc", "identity", "log", "pid", "spool", "state"] {
            fs::create_dir(self.path(name))?;
        }

        let (original, muster) = (std::env::current_exe()?, self.path("bin/muster"));
        if shared && closed_to_others(&original).is_some() {
            fs::copy(&original, &muster)?;
            fs::set_permissions(&muster, Permissions::from_mode(0o755))?;
        } else {
            symlink(&original, &muster)?;
        }
        for (name, program) in [CONTROLLER_PROGRAM, AGENT_PROGRAM].iter().zip(programs) {
            symlink(program, self.path("bin").join(name))?;
        }
        link(&muster, &self.path("bin"), false)?;
        if shared && let Some(closed) = closed_to_others(&muster) {
            eprintln!(
                "muster: warning: only root can use this cluster, since others cannot enter {}",
                closed.display()
            );
        }

        self.record_controllers(controllers)
    }

    /// After those that there are.
    pub fn record_controllers(&self, controllers: &[ReplicaAddress]) -> Result<()> {
        self.append(CONTROLLERS, controllers.iter().map(|replica| format!("{}={}\n", replica.name, replica.address)))
    }

    pub fn record_node_ports<'a>(&self, ports: impl Iterator<Item = (&'a String, u16)>) -> Result<()> {
        self.append(NODE_PORTS, ports.map(|(node, port)| format!("{node}={port}\n")))
    }

    fn append(&self, inside: &str, lines: impl Iterator<Item = String>) -> Result<()> {
        let mut file = File::options().create(true).append(true).open(self.path(inside))?;
        Ok(file.write_all(lines.collect::<String>().as_bytes())?)
    }
}

/// A daemon's binary, which lies beside the running `muster`.
pub fn program(name: &str) -> Result<PathBuf> {
    let path = std::env::current_exe()?.with_file_name(name);
    ensure!(path.is_file(), "{} is missing; `muster dev` needs it beside `muster`", path.display());
    Ok(path)
}

/// The first part of a path, from its end, that keeps other users from running it.
fn closed_to_others(path: &Path) -> Option<&Path> {
    path.ancestors().find(|part| part.metadata().is_ok_and(|found| found.permissions().mode() & 0o001 == 0))
}
