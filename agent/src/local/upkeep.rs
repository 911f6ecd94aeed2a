//! The site's programs for the node itself: HealthCheckProgram and RebootProgram.

use std::process::Command;
use std::time::Duration;

use muster_proto::pb::NodeSettings;
use muster_slurm::job_env::Variables;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};

use super::HostPaths;
use crate::programs;

/// As in Slurm.
const HEALTH_CHECK_SECONDS: u32 = 60;

/// What decides when the health check runs.
#[derive(Clone, Default, PartialEq)]
pub struct Situation {
    pub settings: NodeSettings,
    pub used_cpus: u32,
}

fn command(program: &str, settings: &NodeSettings, paths: &HostPaths) -> Command {
    let mut command = programs::command(program, &Variables::default());
    command.env("SLURMD_NODENAME", settings.node.as_ref().map_or("", |node| &node.name));
    command.env("SLURM_CLUSTER_NAME", &settings.cluster_name).env("SLURM_CONF", &paths.conf);
    command.env("MUSTER_SOCKET", &paths.socket).envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

/// Runs the check when it is first configured, and then at its interval. `report` gets the cause of
/// each failure, and an empty one for each pass.
pub async fn check_health(mut situation: watch::Receiver<Situation>, paths: HostPaths, report: impl Fn(String)) {
    let mut last: Option<(String, Instant)> = None;
    loop {
        let Situation { settings, used_cpus } = situation.borrow_and_update().clone();
        let check = settings.execution.as_ref().and_then(|it| it.health_check.clone()).unwrap_or_default();
        let is_wanted = match used_cpus {
            0 => check.when_idle,
            used if settings.node.as_ref().is_some_and(|node| used < node.cpus) => check.when_mixed,
            _ => check.when_allocated,
        };
        let due = match &last {
            Some((program, at)) if *program == check.program => {
                (check.interval > 0 && is_wanted && !program.is_empty())
                    .then(|| *at + Duration::from_secs(check.interval.into()))
            }
            _ => Some(Instant::now()),
        };
        tokio::select! {
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                let mut command = (!check.program.is_empty()).then(|| command(&check.program, &settings, &paths));
                let run = move || command.as_mut().and_then(|command| programs::run(command, HEALTH_CHECK_SECONDS).err());
                report(spawn_blocking(run).await.ok().flatten().map(String::from).unwrap_or_default());
                last = Some((check.program, Instant::now()));
            }
            changed = situation.changed() => if changed.is_err() {
                return;
            },
        }
    }
}

/// Blocks.
pub fn reboot(settings: &NodeSettings, paths: &HostPaths) {
    let line = settings.execution.as_ref().map_or("", |execution| &execution.reboot_program);
    let mut words = line.split_whitespace();
    let Some(program) = words.next() else { return };
    tracing::warn!(program = line, "rebooting");
    if let Err(failure) = programs::run(command(program, settings, paths).args(words), 0) {
        tracing::error!("RebootProgram {}", String::from(failure));
    }
}
