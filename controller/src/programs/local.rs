//! Runs programs as processes of this host, as the replica's own user.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use muster_slurm::programs::matching;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use tokio::task::spawn_blocking;

use super::{Call, Programs};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// So that a program's `scontrol` finds this cluster.
const INHERITED: [&str; 2] = ["SLURM_CONF", "MUSTER_SOCKET"];

pub struct LocalPrograms;

impl Programs for LocalPrograms {
    fn run(&self, call: Call) -> BoxFuture<'static, Result<(), String>> {
        async move {
            for pattern in call.programs.clone() {
                // The directory may be on a mount that hangs.
                for path in spawn_blocking(move || matching(&pattern)).await.map_err(|error| error.to_string())?? {
                    run_one(&path, &call).await.map_err(|cause| format!("{} {cause}", path.display()))?;
                }
            }
            Ok(())
        }
        .boxed()
    }
}

/// Kills a program that has not been waited for, with its children.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0.id() {
            killpg(Pid::from_raw(leader as i32), Signal::SIGKILL).ok();
        }
    }
}

async fn run_one(path: &Path, call: &Call) -> Result<(), String> {
    let mut command = Command::new(path);
    command.args(&call.arguments).env_clear().envs(&call.variables).current_dir("/").process_group(0);
    command.env("PATH", PATH).envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let spawned = spawn_blocking(move || command.spawn().map(Group)).await.map_err(std::io::Error::other);
    let mut group = spawned.flatten().map_err(|error| format!("cannot be run: {error}"))?;
    let status = group.0.wait().await.map_err(|error| format!("cannot be waited for: {error}"))?;
    match status.code() {
        Some(0) => Ok(()),
        Some(code) => Err(format!("exited with {code}")),
        None => Err(format!("was killed by signal {}", status.signal().unwrap_or(0))),
    }
}
