//! `muster-controller` as a process: its flags, files, threads and signals.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, IsTerminal};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use clap::Parser;
use muster_proto::net::{Identity, Tcp};
use muster_raft::RocksStore;
use muster_slurm::conf;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::policy::{self, Policy};
use crate::{Seams, Setup, SystemClock, http, start};

/// One for consensus, and one to spare while the other applies an entry or shakes hands.
const RAFT_THREADS: usize = 2;
const DEFAULT_LOG: &str = "info,openraft=off";

/// Runs one replica of a Muster cluster's controller. Set MUSTER_LOG=debug for a fuller log.
#[derive(Parser)]
#[command(name = "muster-controller", version)]
struct Flags {
    /// Gives this replica its addresses, and a new cluster its first configuration
    #[arg(long, value_name = "FILE", env = "SLURM_CONF", default_value = conf::DEFAULT_PATH)]
    conf: PathBuf,
    /// This replica's SlurmctldHost name, which its certificate must bear [default: the certificate's]
    #[arg(long)]
    name: Option<String>,
    /// Holds ca.pem, cert.pem and key.pem
    #[arg(long, value_name = "DIR", default_value = "/etc/muster/controller-identity")]
    identity: PathBuf,
    /// Holds this replica's log and state, on a local disk [default: from slurm.conf]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// The address to listen on [default: that of its SlurmctldHost line]
    #[arg(long, value_name = "HOST")]
    listen: Option<String>,
}

pub fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == policy::WORKER_ARGUMENT) {
        return policy::worker_main();
    }
    let flags = Flags::parse();
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_env("MUSTER_LOG").unwrap_or_else(|_| DEFAULT_LOG.into()))
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        .init();
    match run(flags) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("muster-controller: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(flags: Flags) -> anyhow::Result<()> {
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
    let state = flags.state.unwrap_or_else(|| setup.site.daemons.clone().unwrap_or_default().state_dir.into());
    let store = open_store(&state).with_context(|| format!("cannot open the state in {}", state.display()))?;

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
    };
    let served = api.block_on(serve(setup, seams, &http_address));
    // A planning pass is not worth waiting for.
    planner.shutdown_background();
    served
}

fn runtime(name: &str, threads: usize) -> io::Result<Runtime> {
    Builder::new_multi_thread().thread_name(name).worker_threads(threads).enable_all().build()
}

/// The store holds users' scripts and environments, so only its owner may enter.
fn open_store(state: &Path) -> io::Result<RocksStore> {
    let dir = state.join("store");
    DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
    fs::set_permissions(&dir, Permissions::from_mode(0o700))?;
    RocksStore::open(dir)
}

async fn serve(setup: Setup, seams: Seams, http_address: &str) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let listener = TcpListener::bind(http_address).await.with_context(|| format!("cannot listen on {http_address}"))?;
    let name = seams.identity.peer().name.clone();
    let controller = Arc::new(start(setup, seams).await?);
    tracing::info!(name, version = env!("CARGO_PKG_VERSION"), "the replica has started");
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        _ = controller.stopped() => {}
        served = axum::serve(listener, http::routes(controller.clone())).into_future() => served?,
    }
    controller.shutdown().await;
    controller.stopped().await.map_err(|cause| anyhow!("the replica has stopped: {cause}"))?;
    tracing::info!("the replica has stopped");
    Ok(())
}
