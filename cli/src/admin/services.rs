//! What `muster init` and `muster join` do alike: where a host's files go, and starting its daemons.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sys::stat::{Mode, umask};

pub const AGENT: &str = "muster-agent";
pub const CONTROLLER: &str = "muster-controller";

#[derive(clap::Args)]
pub struct Host {
    /// This host's name in the cluster [default: its host name, up to the first dot]
    #[arg(long)]
    name: Option<String>,
    /// Where the configuration and the identities go
    #[arg(long, value_name = "DIR", default_value = "/etc/muster")]
    pub dir: PathBuf,
    /// Also enable and start this host's daemons, with systemctl
    #[arg(long)]
    start: bool,
}

impl Host {
    pub fn name(&self) -> String {
        self.name.clone().unwrap_or_else(crate::slurm::short_hostname)
    }

    pub fn agent_identity(&self) -> PathBuf {
        self.dir.join("identity")
    }

    pub fn replica_identity(&self) -> PathBuf {
        self.dir.join("controller-identity")
    }

    /// Refuses a host that has an identity.
    pub fn prepare(&self) -> Result<()> {
        // A strict mask would shut the controller's user out. Secrets have modes of their own.
        umask(Mode::from_bits_truncate(0o022));
        for identity in [self.agent_identity(), self.replica_identity()] {
            let is_taken = identity.join("cert.pem").exists();
            ensure!(
                !is_taken,
                "this host is part of a cluster already; to begin again, move {} away",
                identity.display()
            );
        }
        Ok(())
    }

    /// Says what is left to do, without `--start`.
    pub fn start(&self, units: &[&str]) -> Result<()> {
        let command = format!("systemctl enable --now {}", units.join(" "));
        if !self.start {
            eprintln!("Start this host's daemons with: {command}");
            return Ok(());
        }
        let status = Command::new("systemctl").args(["enable", "--now"]).args(units).status();
        let failed = || format!("the files are in place, but `{command}` failed");
        ensure!(status.with_context(failed)?.success(), failed());
        Ok(())
    }
}

/// With this mode, whatever the umask, and so that no one else can read it meanwhile.
pub fn write(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let dir = path.parent().unwrap_or(Path::new("."));
    let write = || {
        fs::create_dir_all(dir)?;
        let draft = tempfile::NamedTempFile::new_in(dir)?;
        fs::write(&draft, content)?;
        fs::set_permissions(&draft, Permissions::from_mode(mode))?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        anyhow::Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
