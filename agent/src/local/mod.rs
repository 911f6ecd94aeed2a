//! The real `Host`: records in the spool, and a supervisor process for each run.

mod follow;
mod hardware;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::Context;
use futures_util::future::join_all;
use muster_proto::pb::{EndCause, NodeConfig, NodeLoad, NodeReport, NodeSettings, RunId};
use nix::fcntl::Flock;
use tokio::process::Command;
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinSet, spawn_blocking};

use self::follow::follow;
use crate::boot_clock;
use crate::host::{Host, HostEvent};
use crate::run::{Control, RunSpec, done};
use crate::spool::{RunDir, Spool};

#[derive(Clone)]
pub struct HostPaths {
    pub spool: PathBuf,
    /// The `muster-agent` program.
    pub supervisor: PathBuf,
    /// Jobs get these two as `MUSTER_SOCKET` and `SLURM_CONF`.
    pub socket: PathBuf,
    pub conf: PathBuf,
}

/// Dropping it leaves the runs to the next one.
pub struct LocalHost {
    paths: HostPaths,
    spool: Spool,
    _lock: Flock<File>,
    report: NodeReport,
    found: Vec<RunId>,
    wanted: BTreeMap<RunId, watch::Sender<Option<Control>>>,
    /// Each ends in its event.
    tasks: JoinSet<HostEvent>,
    suspensions: (mpsc::UnboundedSender<HostEvent>, mpsc::UnboundedReceiver<HostEvent>),
}

impl LocalHost {
    pub fn open(paths: HostPaths) -> anyhow::Result<Self> {
        let spool = Spool::at(&paths.spool)?;
        let open = || anyhow::Ok((spool.lock()?, spool.id()?, spool.runs()?));
        let (lock, id, found) = open().with_context(|| format!("cannot use the spool {}", paths.spool.display()))?;
        Ok(Self {
            paths,
            spool,
            _lock: lock,
            report: hardware::detect(&id).context("cannot describe this machine")?,
            found,
            wanted: BTreeMap::new(),
            tasks: JoinSet::new(),
            suspensions: mpsc::unbounded_channel(),
        })
    }

    fn following(&mut self, run: RunId) -> impl Future<Output = HostEvent> + use<> {
        let (sender, wanted) = watch::channel(None);
        self.wanted.insert(run, sender);
        let (dir, events) = (self.spool.run(run), self.suspensions.0.clone());
        let on_suspended = move |sequence| drop(events.send(HostEvent::Suspended(run, sequence)));
        async move { HostEvent::Done(run, follow(dir, wanted, on_suspended).await) }
    }
}

impl Host for LocalHost {
    fn report(&mut self, node: &NodeConfig) -> NodeReport {
        let missing = node.gres.iter().flat_map(|gres| &gres.device_files).filter(|file| !Path::new(file).exists());
        NodeReport { missing_devices: missing.cloned().collect(), ..self.report.clone() }
    }

    fn configure(&mut self, _: &NodeSettings) {}

    fn reboot(&mut self, _: i64) {}

    fn load(&mut self) -> NodeLoad {
        hardware::load()
    }

    fn clock(&mut self) -> u64 {
        boot_clock::now()
    }

    fn adopt(&mut self) -> Vec<RunId> {
        let found = std::mem::take(&mut self.found);
        for &run in &found {
            let following = self.following(run);
            self.tasks.spawn(following);
        }
        found
    }

    fn record(&mut self, mut spec: RunSpec) {
        spec.socket = self.paths.socket.as_os_str().as_bytes().into();
        spec.conf = self.paths.conf.as_os_str().as_bytes().into();
        let spool = self.spool.clone();
        self.tasks.spawn_blocking(move || match spool.record(&spec) {
            Ok(()) => HostEvent::Recorded(spec.id),
            Err(error) => cannot_launch(spec.id, "cannot write to the spool", &error),
        });
    }

    fn spawn(&mut self, run: RunId) {
        let (dir, program) = (self.spool.run(run), self.paths.supervisor.clone());
        let following = self.following(run);
        self.tasks.spawn(async move {
            match blocking(&dir, move |dir| start_supervisor(&program, dir)).await {
                Ok(mut supervisor) => tokio::join!(following, supervisor.wait()).0,
                Err(error) => cannot_launch(run, "cannot start a supervisor", &error),
            }
        });
    }

    fn control(&mut self, run: RunId, control: Control) {
        if let Some(wanted) = self.wanted.get(&run) {
            wanted.send_replace(Some(control));
        }
    }

    fn forget(&mut self, run: RunId) {
        self.wanted.remove(&run);
        let dir = self.spool.run(run);
        spawn_blocking(move || {
            if let Err(error) = fs::remove_dir_all(&dir.0) {
                tracing::warn!(%run, %error, "cannot remove a run's record");
            }
        });
    }

    async fn next_event(&mut self) -> HostEvent {
        tokio::select! {
            Some(event) = self.suspensions.1.recv() => event,
            Some(ended) = self.tasks.join_next() => ended.expect("a run's task panicked"),
        }
    }
}

/// The socket exists before the process does, so there is no moment at which an agent could take a
/// supervisor that is starting for one that has gone.
fn start_supervisor(program: &Path, dir: &RunDir) -> io::Result<tokio::process::Child> {
    Command::new(program)
        .arg0("muster-agent")
        .arg("supervise")
        .arg(&dir.0)
        .current_dir("/")
        .stdin(OwnedFd::from(dir.listen()?))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
}

fn cannot_launch(run: RunId, what: &str, error: &io::Error) -> HostEvent {
    HostEvent::Done(run, done(EndCause::NodeCannotLaunch, format!("{what}: {error}")))
}

async fn blocking<T: Send + 'static>(
    dir: &RunDir,
    work: impl FnOnce(&RunDir) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let dir = dir.clone();
    spawn_blocking(move || work(&dir)).await?
}

/// Kills every run of a spool, and returns when their processes have gone. Their records stay, for
/// the agent to report.
pub async fn end_runs(spool: &Path) -> io::Result<()> {
    let spool = Spool::at(spool)?;
    let (_sender, wanted) = watch::channel(Some(Control::kill()));
    join_all(spool.runs()?.into_iter().map(|run| follow(spool.run(run), wanted.clone(), |_| {}))).await;
    Ok(())
}
