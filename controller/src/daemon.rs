//! `muster-controller` as a process: its flags, files, threads and signals.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use clap::Parser;
use muster_proto::net::{Identity, Tcp};
use muster_raft::{Failure, StartError};
use muster_slurm::conf;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};

use crate::export::LocalFiles;
use crate::policy::{self, Policy};
use crate::programs::LocalPrograms;
use crate::repair::{self, Repair};
use crate::state_dir::{StateDir, open_store};
use crate::{Error, Seams, Setup, SystemClock, start};

/// One for consensus, and one to spare while the other applies an entry or shakes hands.
const RAFT_THREADS: usize = 2;
/// A longer planning pass is not worth waiting for.
const PLANNER_STOP_WAIT: Duration = Duration::from_secs(2);

/// Runs one replica of a Muster cluster's controller.
#[derive(Parser)]
#[command(name = "muster-controller", version)]
struct Flags {
    /// Gives this replica its addresses, and a new cluster its first configuration
    #[arg(long, global = true, value_name = "FILE", env = "SLURM_CONF", default_value = conf::DEFAULT_PATH)]
    conf: PathBuf,
    /// This replica's SlurmctldHost name, which its certificate must bear [default: the certificate's]
    #[arg(long, global = true)]
    name: Option<String>,
    /// Holds ca.pem, cert.pem and key.pem
    #[arg(long, global = true, value_name = "DIR", default_value = "/etc/muster/controller-identity")]
    identity: PathBuf,
    /// Holds this replica's log and state, on a local disk [default: from slurm.conf]
    #[arg(long, global = true, value_name = "DIR")]
    state: Option<PathBuf>,
    /// The address to listen on [default: that of its SlurmctldHost line]
    #[arg(long, value_name = "HOST")]
    listen: Option<String>,
    #[command(flatten)]
    log: muster_service::Log,
    #[command(subcommand)]
    repair: Option<Repair>,
}

pub fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == policy::WORKER_ARGUMENT) {
        return policy::worker_main();
    }
    let mut flags = Flags::parse();
    let result = match flags.repair.take() {
        Some(repair) => run_repair(repair, flags),
        None => run(flags),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("muster-controller: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn state_dir(given: Option<PathBuf>, setup: &Setup) -> PathBuf {
    given.unwrap_or_else(|| setup.site.daemons.clone().unwrap_or_default().state_dir.into())
}

fn run_repair(repair: Repair, flags: Flags) -> anyhow::Result<()> {
    let setup = Setup::new(conf::read_files(&flags.conf)?)?;
    let own = match &flags.name {
        Some(name) => setup.named(name)?,
        None => setup.replica(&Identity::load(&flags.identity)?)?,
    };
    repair::run(repair, state_dir(flags.state, &setup), setup.site.cluster_name.clone(), own.clone())
}

fn run(flags: Flags) -> anyhow::Result<()> {
    flags.log.start();
    let setup = Setup { listen_host: flags.listen, ..Setup::new(conf::read_files(&flags.conf)?)? };
    let identity = Identity::load(&flags.identity)?;
    let own = setup.replica(&identity)?;
    if let Some(name) = flags.name {
        ensure!(
            name == own.name,
            "the certificate in {} is for {}, not for {name}",
            flags.identity.display(),
            own.name
        );
    }
    let http_address = setup.listen_address(own, own.http_port);

    // Each agent takes a file descriptor.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most).context("cannot raise the limit on open files")?;
    let state = StateDir::lock(state_dir(flags.state, &setup))?;
    let name = own.name.clone();
    run_replica(setup, identity, &state, &http_address).map_err(|error| {
        if !is_of_store(&error) {
            return error;
        }
        anyhow!(
            "{error:#}. To replace it, move {} aside, start it again and run `muster cluster replace {name}`. If no \
             majority of the replicas is sound, restore a backup or recover from a survivor",
            state.path.display()
        )
    })
}

/// Whether a new store would help.
fn is_of_store(error: &anyhow::Error) -> bool {
    let failure = match error.downcast_ref() {
        Some(Error::Raft(StartError::Store(_))) => return true,
        Some(Error::Raft(StartError::Failed(failure))) => Some(failure),
        _ => error.downcast_ref(),
    };
    matches!(failure, Some(Failure::Damaged(_) | Failure::RolledBack | Failure::Disk(_)))
}

fn run_replica(setup: Setup, identity: Identity, state: &StateDir, http_address: &str) -> anyhow::Result<()> {
    let store = open_store(&state.store())?;
    let api = Builder::new_multi_thread().thread_name("api").enable_all().build()?;
    let (raft, planner) = (runtime("raft", RAFT_THREADS)?, runtime("planner", 1)?);
    let seams = Seams {
        store: Arc::new(store),
        network: Arc::new(Tcp),
        identity,
        clock: Arc::new(SystemClock),
        raft_runtime: raft.handle().clone(),
        planner_runtime: planner.handle().clone(),
        // Still this program after an upgrade has replaced its file.
        policy: Policy::new("/proc/self/exe".into()),
        programs: Arc::new(LocalPrograms),
        files: Arc::new(LocalFiles),
    };
    let served = api.block_on(serve(setup, seams, http_address));
    // Its tasks may hold the store, and closing RocksDB must not race with the library's own clean-up at exit.
    planner.shutdown_timeout(PLANNER_STOP_WAIT);
    served
}

fn runtime(name: &str, threads: usize) -> io::Result<Runtime> {
    Builder::new_multi_thread().thread_name(name).worker_threads(threads).enable_all().build()
}

async fn serve(setup: Setup, seams: Seams, http_address: &str) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let names =
        setup.site.controllers.iter().flat_map(|replica| [replica.name.clone(), replica.host.clone()]).collect();
    let dir = seams.identity.dir().context("the identity has no directory")?;
    let http = muster_web::Port::open(http_address, dir, names).await?;
    let setup = Setup { http_scheme: http.scheme(), ..setup };
    let name = seams.identity.peer().name.clone();
    let controller = start(setup, seams).await?;
    tracing::info!(name, version = env!("CARGO_PKG_VERSION"), "the replica has started");
    // Not once it has a quorum, for which the others may have to be started after it.
    muster_service::notify_ready();
    tokio::select! {
        _ = terminate.recv() => {}
        // For stopping all replicas at once, when a handover would only wait for a successor.
        _ = interrupt.recv() => controller.replica().shutdown().await,
        _ = controller.stopped() => {}
        never = http.serve(controller.backend()) => match never {},
    }
    controller.shutdown().await;
    controller.stopped().await.map_err(|cause| {
        let failure = controller.replica().failure().filter(|failure| !matches!(failure, Failure::Internal(_)));
        failure.map_or_else(|| anyhow!(cause), anyhow::Error::from).context("the replica has stopped")
    })?;
    tracing::info!("the replica has stopped");
    Ok(())
}
