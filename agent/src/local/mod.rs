//! The real `Host`: records in the spool, and a supervisor process for each run.

mod door;
mod follow;
mod hardware;
mod spare;
mod upkeep;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::join_all;
use muster_confine::{Admission, Confiner, Moved, Survey, Surveyor, Topology};
use muster_proto::net::Identity;
use muster_proto::pb::{EndCause, NodeConfig, NodeLoad, NodeReport, NodeSettings, RunId};
use muster_slurm::hostlist;
use nix::fcntl::Flock;
use nix::unistd::Pid;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;

use self::door::Door;
use self::follow::{follow, remove_cgroup};
use self::spare::Supervisors;
use self::upkeep::Situation;
use crate::boot_clock;
use crate::host::{Host, HostEvent};
use crate::run::{Control, News, RunSpec, Word, done};
use crate::spool::{RunDir, Spool};
use crate::users::Owner;

/// The agent has the directory's libraries loaded, so it is quicker than a supervisor at finding an
/// owner. A directory that hangs must hold up neither a run nor many threads.
const LOOK_UP_WAIT: Duration = Duration::from_millis(50);
const LOOK_UPS: usize = 4;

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
    settings: NodeSettings,
    confiner: Confiner,
    surveyor: Surveyor,
    survey: Survey,
    door: Option<Door>,
    supervisors: Arc<Supervisors>,
    found: Vec<RunId>,
    look_ups: Arc<Semaphore>,
    wanted: BTreeMap<RunId, watch::Sender<Word>>,
    cpus: BTreeMap<RunId, u32>,
    situation: watch::Sender<Situation>,
    /// Why the health check last failed.
    /// None until the first health check.
    sickness: watch::Receiver<Option<String>>,
    recalled_illness: String,
    /// Each ends in its event.
    tasks: JoinSet<HostEvent>,
    news: (mpsc::UnboundedSender<HostEvent>, mpsc::UnboundedReceiver<HostEvent>),
}

impl LocalHost {
    /// Needs a tokio runtime.
    pub fn open(paths: HostPaths) -> anyhow::Result<Self> {
        let spool = Spool::at(&paths.spool)?;
        let open = || anyhow::Ok((spool.lock()?, spool.id()?, spool.runs()?));
        let (lock, id, found) = open().with_context(|| format!("cannot use the spool {}", paths.spool.display()))?;
        let topology = Topology::of_host().context("cannot describe this machine")?;
        let (situation, (health, sickness)) = (watch::Sender::default(), watch::channel(None));
        let report_health = move |cause| _ = health.send_if_modified(|old| old.replace(cause) != *old);
        tokio::spawn(upkeep::check_health(situation.subscribe(), paths.clone(), report_health));
        Ok(Self {
            report: hardware::detect(&id, &topology).context("cannot describe this machine")?,
            // So that steps can start after a restart, even while no replica is up.
            settings: spool.settings().unwrap_or_default(),
            supervisors: Arc::new(Supervisors::new(paths.supervisor.clone())),
            paths,
            spool,
            _lock: lock,
            confiner: Confiner::new(topology, &id),
            surveyor: Surveyor::default(),
            survey: Survey::default(),
            door: None,
            found,
            look_ups: Arc::new(Semaphore::new(LOOK_UPS)),
            wanted: BTreeMap::new(),
            cpus: BTreeMap::new(),
            situation,
            sickness,
            recalled_illness: String::new(),
            tasks: JoinSet::new(),
            news: mpsc::unbounded_channel(),
        })
    }

    /// Takes connections for steps: at `address`, or else at the node's port on every address.
    pub fn serving_steps(mut self, identity: Identity, address: Option<SocketAddr>) -> Self {
        let door = self.door.insert(Door::new(identity, self.spool.clone(), address));
        door.distrust(&self.settings.revocations);
        door.open(self.settings.node.as_ref().map_or(0, |node| node.port)).ok();
        self
    }

    fn following(&mut self, run: RunId) -> impl Future<Output = HostEvent> + use<> {
        let wanted = self.wanted.entry(run).or_default().subscribe();
        let (dir, events) = (self.spool.run(run), self.news.0.clone());
        let on_news = move |news: News| {
            let suspended = (news.suspended != 0).then_some(HostEvent::Suspended(run, news.suspended));
            let stuck = (!news.stuck.is_empty()).then_some(HostEvent::Stuck(run, news.stuck));
            let ending = news.ending.map(|done| HostEvent::Ending(run, done));
            let all = [news.ready.then_some(HostEvent::Ready(run)), suspended, stuck, ending];
            all.into_iter().flatten().for_each(|event| drop(events.send(event)));
        };
        let open_door = self.door.as_ref().map(|door| door.opener(run));
        async move {
            open_door.into_iter().for_each(|open| open());
            HostEvent::Done(run, follow(dir, wanted, on_news).await)
        }
    }

    fn move_runs(&mut self, moved: Vec<Moved>) {
        for Moved { run, confinement } in moved {
            // Without the file, only an agent that restarts would go by the old CPUs.
            let _ = self.spool.run(run).write_confinement(&confinement);
            self.wanted.entry(run).or_default().send_modify(|word| word.confinement = Some(confinement));
        }
    }

    fn release(&mut self, run: RunId) {
        self.confiner.release(run);
        self.cpus.remove(&run);
        self.count_cpus();
    }

    fn count_cpus(&self) {
        self.situation.send_modify(|situation| situation.used_cpus = self.cpus.values().sum());
    }
}

impl Host for LocalHost {
    fn report(&mut self, node: &NodeConfig) -> NodeReport {
        let survey = self.surveyor.survey(node);
        for problem in survey.problems.iter().filter(|problem| !self.survey.problems.contains(problem)) {
            tracing::warn!("{problem}");
        }
        self.survey = survey;
        let opened = self.door.as_mut().map_or(Ok(0), |door| door.open(node.port));
        NodeReport {
            missing_devices: self.survey.missing_files.clone(),
            detected_gres: self.survey.detected.clone(),
            port: opened.clone().unwrap_or(0).into(),
            unhealthy: opened.err().or_else(|| self.sickness.borrow().clone()).unwrap_or(self.recalled_illness.clone()),
            ..self.report.clone()
        }
    }

    fn recall_illness(&mut self, cause: String) {
        self.recalled_illness = cause;
    }

    fn configure(&mut self, settings: &NodeSettings) {
        let sessions = self.wanted.keys().filter_map(|&run| self.spool.run(run).session().ok());
        let supervisors: Vec<Pid> = sessions.filter_map(|session| session.live_leader()).collect();
        self.confiner
            .configure(settings, &supervisors)
            .into_iter()
            .for_each(|unenforced| tracing::warn!("{unenforced}"));
        self.door.iter().for_each(|door| door.distrust(&settings.revocations));
        self.situation.send_modify(|situation| situation.settings = settings.clone());
        if *settings != self.settings {
            self.settings = settings.clone();
            if let Err(error) = self.spool.write_settings(settings) {
                tracing::warn!(%error, "cannot keep the node's settings in the spool");
            }
        }
    }

    fn reboot(&mut self, issued: i64) {
        let (spool, settings, paths) = (self.spool.clone(), self.settings.clone(), self.paths.clone());
        spawn_blocking(move || match spool.note_reboot(issued) {
            Ok(true) => upkeep::reboot(&settings, &paths),
            Ok(false) => {}
            Err(error) => tracing::error!(%error, "cannot note a reboot in the spool, and so does not reboot"),
        });
    }

    fn load(&mut self) -> NodeLoad {
        hardware::load()
    }

    fn clock(&mut self) -> u64 {
        boot_clock::now()
    }

    fn adopt(&mut self) -> Vec<RunId> {
        let found = std::mem::take(&mut self.found);
        for &run in &found {
            let dir = self.spool.run(run);
            dir.confinement().into_iter().for_each(|confinement| self.confiner.restore(run, &confinement));
            self.cpus.extend(dir.spec().map(|spec| (run, spec.share().cpus)));
            let following = self.following(run);
            self.tasks.spawn(following);
        }
        self.count_cpus();
        found
    }

    fn record(&mut self, spec: RunSpec) {
        let (share, ways) = (spec.share(), spec.launch.placement().map_or(1, |placement| placement.cpu_ways));
        let tasks_per_socket =
            spec.launch.job.as_ref().and_then(|job| job.spec.as_ref()?.request.as_ref()?.tasks_per_socket);
        let sockets = tasks_per_socket.map_or(1, |most| share.tasks.div_ceil(most.max(1)));
        let Admission { confinement, moved } = self.confiner.admit(spec.id, &share, ways, sockets, &self.survey);
        self.move_runs(moved);
        self.cpus.insert(spec.id, share.cpus);
        self.count_cpus();
        let node = self.settings.node.as_ref();
        let spec = RunSpec {
            socket: self.paths.socket.as_os_str().as_bytes().into(),
            conf: self.paths.conf.as_os_str().as_bytes().into(),
            execution: self.settings.execution.clone(),
            confinement: Some(confinement),
            slurm_user: self.settings.slurm_user.clone(),
            first_node: hostlist::first(&spec.launch.nodes).unwrap_or_default(),
            cpus_per_core: node.map_or(1, |node| node.cpus / (node.sockets * node.cores_per_socket).max(1)),
            ..spec
        };
        let spool = self.spool.clone();
        let turn = self.look_ups.clone().try_acquire_owned();
        self.tasks.spawn(async move {
            let user = spec.launch.job.as_ref().and_then(|job| job.spec.as_ref()?.owner.clone());
            let look_up = spawn_blocking(move || turn.ok().and_then(|_turn| Owner::look_up(&user?).ok()));
            let owner = timeout(LOOK_UP_WAIT, look_up).await.ok().and_then(Result::ok).flatten();
            let (id, spec) = (spec.id, RunSpec { owner, ..spec });
            match blocking(&spool.run(id), move |_| spool.record(&spec)).await {
                Ok(()) => HostEvent::Recorded(id),
                Err(error) => cannot_launch(id, "cannot write to the spool", &error),
            }
        });
    }

    fn spawn(&mut self, run: RunId) {
        let (dir, supervisors) = (self.spool.run(run), self.supervisors.clone());
        let following = self.following(run);
        self.tasks.spawn(async move {
            let starter = supervisors.clone();
            match blocking(&dir, move |dir| starter.start(dir)).await {
                Ok(mut supervisor) => {
                    spawn_blocking(move || supervisors.replenish());
                    tokio::join!(following, supervisor.wait()).0
                }
                Err(error) => cannot_launch(run, "cannot start a supervisor", &error),
            }
        });
    }

    fn control(&mut self, run: RunId, control: Control) {
        match control.order.suspension {
            _ if control.kill => {}
            0 => {
                let moved = self.confiner.resume(run);
                self.move_runs(moved);
            }
            _ => self.confiner.suspend(run),
        }
        if let Some(wanted) = self.wanted.get(&run) {
            wanted.send_modify(|word| word.control = Some(control));
        }
    }

    fn forget(&mut self, run: RunId) {
        self.wanted.remove(&run);
        self.release(run);
        self.door.iter().for_each(|door| door.forget(run));
        let dir = self.spool.run(run);
        spawn_blocking(move || {
            if let Err(error) = remove_cgroup(&dir).and(fs::remove_dir_all(&dir.0)) {
                tracing::warn!(job = run.job, %run, %error, "cannot remove a run's record");
            }
        });
    }

    async fn next_event(&mut self) -> HostEvent {
        let event = tokio::select! {
            biased;
            Some(event) = self.news.1.recv() => event,
            Ok(()) = self.sickness.changed() => HostEvent::ReportChanged,
            Some(ended) = self.tasks.join_next() => ended.expect("a run's task panicked"),
        };
        if let HostEvent::Done(run, _) = event {
            self.release(run);
        }
        event
    }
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
    let (_sender, wanted) = watch::channel(Word { control: Some(Control::kill()), ..Word::default() });
    join_all(spool.runs()?.into_iter().map(|run| follow(spool.run(run), wanted.clone(), |_| {}))).await;
    Ok(())
}
