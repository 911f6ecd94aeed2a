//! The site's programs for the node itself: HealthCheckProgram and RebootProgram.

use std::process::Command;
use std::time::Duration;

use muster_proto::pb::{HealthCheckConfig, NodeSettings};
use muster_slurm::job_env::Variables;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};

use super::HostPaths;
use crate::programs;

/// After a failure, where no interval is set.
const RECHECK_SECONDS: u32 = 60;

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

struct Checked {
    program: String,
    at: Instant,
    failed: bool,
}

impl Situation {
    fn check(&self) -> HealthCheckConfig {
        self.settings.execution.as_ref().and_then(|execution| execution.health_check.clone()).unwrap_or_default()
    }

    /// A check that failed has drained the node, and only another can return it. So one is due once the
    /// node is idle, whatever the interval and the states.
    fn next_check(&self, last: Option<&Checked>, now: Instant) -> Option<Instant> {
        let (node, check) = (self.settings.node.as_ref()?, self.check());
        let Some(last) = last.filter(|last| last.program == check.program) else { return Some(now) };
        let is_wanted = match self.used_cpus {
            0 => check.when_idle || last.failed,
            used if used < node.cpus => check.when_mixed,
            _ => check.when_allocated,
        };
        let interval = if check.interval == 0 && last.failed { RECHECK_SECONDS } else { check.interval };
        (interval > 0 && is_wanted && !check.program.is_empty()).then(|| last.at + Duration::from_secs(interval.into()))
    }
}

/// Runs the check when it is first configured, and then at its interval. `report` gets the cause of
/// each failure, and an empty one for each pass.
pub async fn check_health(mut situation: watch::Receiver<Situation>, paths: HostPaths, report: impl Fn(String)) {
    let mut last = None;
    loop {
        let now = situation.borrow_and_update().clone();
        let due = now.next_check(last.as_ref(), Instant::now());
        tokio::select! {
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                let (timeout, program) = (now.check().timeout_seconds(), now.check().program);
                let mut command = (!program.is_empty()).then(|| command(&program, &now.settings, &paths));
                let run = move || command.as_mut().and_then(|command| programs::run(command, timeout).err());
                let failure = spawn_blocking(run).await.ok().flatten();
                last = Some(Checked { program, at: Instant::now(), failed: failure.is_some() });
                report(failure.map(String::from).unwrap_or_default());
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

#[cfg(test)]
mod tests {
    use muster_proto::pb::{ExecutionConfig, NodeConfig};

    use super::*;

    #[test]
    fn a_failed_check_runs_again_on_an_idle_node_whatever_the_settings() {
        let now = Instant::now();
        let wait = |interval, used_cpus, failed| {
            let check =
                HealthCheckConfig { program: "check".into(), interval, when_allocated: true, ..Default::default() };
            let execution = Some(ExecutionConfig { health_check: Some(check), ..Default::default() });
            let node = Some(NodeConfig { cpus: 2, ..Default::default() });
            let situation = Situation { settings: NodeSettings { execution, node, ..Default::default() }, used_cpus };
            let last = Checked { program: "check".into(), at: now, failed };
            situation.next_check(Some(&last), now).map(|due| (due - now).as_secs())
        };
        assert_eq!([wait(0, 0, false), wait(5, 0, false), wait(5, 1, true)], [None; 3]);
        assert_eq!([wait(0, 0, true), wait(5, 0, true), wait(5, 2, false)], [Some(60), Some(5), Some(5)]);
        assert_eq!(Situation::default().next_check(None, now), None, "nothing is known before the settings");
    }
}
