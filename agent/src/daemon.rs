//! The `muster-agent` command: its options, and putting the real parts together.

use std::net::SocketAddr;
use std::path::{PathBuf, absolute};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, ensure};
use clap::{Args, Parser, Subcommand};
use muster_proto::net::{self, Identity, Peer, ReplicaAddress, Role, Tcp};
use muster_slurm::conf;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::local::{self, HostPaths, LocalHost};
use crate::{Agent, login, socket, supervisor};

/// More than this would only take cores from jobs.
const WORKER_THREADS: usize = 2;

/// Runs a node's jobs and serves its users' commands. Stopping it leaves the jobs running.
#[derive(Parser)]
#[command(name = "muster-agent", version, args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    log: muster_service::Log,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Args)]
struct Options {
    /// The slurm.conf that names the replicas and the spool. Where there is none, joined.conf beside it does
    #[arg(long, value_name = "FILE", env = "SLURM_CONF", default_value = conf::DEFAULT_PATH)]
    conf: PathBuf,
    /// Refuse to start unless the certificate has this name
    #[arg(long)]
    name: Option<String>,
    /// Holds ca.pem, cert.pem and key.pem. The certificate gives the agent's role and name
    #[arg(long, value_name = "DIR", default_value = "/etc/muster/identity")]
    identity: PathBuf,
    /// Where a node records its runs [default: SlurmdSpoolDir]
    #[arg(long, value_name = "DIR")]
    spool: Option<PathBuf>,
    /// Where commands call
    #[arg(long, value_name = "PATH", default_value = "/run/muster/agent.sock")]
    socket: PathBuf,
    /// Where a node takes connections for steps [default: every address, at the node's Port]
    #[arg(long, value_name = "ADDRESS:PORT")]
    listen: Option<SocketAddr>,
    /// A replica to dial, in place of the SlurmctldHost lines; may be repeated
    #[arg(long = "controller", value_name = "NAME=HOST:PORT", value_parser = parse_replica)]
    controllers: Vec<ReplicaAddress>,
}

#[derive(Subcommand)]
enum Command {
    /// Kill every run of a spool, and wait until their processes have gone
    EndRuns {
        #[arg(long, value_name = "DIR")]
        spool: PathBuf,
    },
    /// For pam_exec: admit a user who has a job here, and put the login in that job's cgroup
    AdmitLogin {
        #[arg(long, value_name = "DIR", default_value = conf::DEFAULT_SPOOL_DIR)]
        spool: PathBuf,
    },
    /// Own one run; the agent starts this itself
    #[command(hide = true)]
    Supervise,
}

fn parse_replica(text: &str) -> Result<ReplicaAddress, &'static str> {
    let has_port = |address: &str| address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    match text.split_once('=') {
        Some((name, address)) if !name.is_empty() && has_port(address) => {
            Ok(ReplicaAddress { name: name.into(), address: address.into() })
        }
        _ => Err("expected NAME=HOST:PORT"),
    }
}

pub fn main() -> ExitCode {
    let Arguments { options, log, command } = Arguments::parse();
    let result = match command {
        Some(Command::Supervise) => supervisor::supervise(),
        Some(Command::AdmitLogin { spool }) => login::admit(&spool),
        Some(Command::EndRuns { spool }) => run(&log, async {
            local::end_runs(&spool).await.with_context(|| format!("cannot read the spool {}", spool.display()))
        }),
        None => run(&log, serve(options)),
    };
    result.map_or_else(
        |error| {
            eprintln!("muster-agent: error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(log: &muster_service::Log, work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    log.start();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(WORKER_THREADS).enable_all().build()?;
    let result = runtime.block_on(work);
    // A look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

async fn serve(options: Options) -> anyhow::Result<()> {
    let identity = Identity::load(&options.identity)?;
    let peer = identity.peer().clone();
    ensure!(
        peer.role != Role::Controller,
        "{} holds a controller's certificate; an agent needs the node or login role",
        options.identity.display()
    );
    if let Some(name) = &options.name {
        ensure!(*name == peer.name, "--name is {name}, but the certificate is for {}", peer.name);
    }
    let (replicas, spool) = locate(&options, &peer)?;
    let socket = absolute(&options.socket)?;
    let paths = HostPaths {
        spool,
        // Still this program after an upgrade has replaced its file.
        supervisor: "/proc/self/exe".into(),
        socket: socket.clone(),
        conf: absolute(&options.conf)?,
    };
    let host = (peer.role == Role::Node).then(|| LocalHost::open(paths)).transpose()?;
    let host = host.map(|host| host.serving_steps(identity.clone(), options.listen));
    // Each command takes a file descriptor. On a node, jobs would inherit the raised limit.
    if host.is_none() {
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most).context("cannot raise the limit on open files")?;
    }
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let listener = socket::bind(&socket).await.with_context(|| format!("cannot listen on {}", socket.display()))?;
    tracing::info!("{peer} is serving {}", socket.display());

    let agent = Agent::new(Arc::new(Tcp), identity.clone(), replicas, rand::random());
    muster_service::notify_ready();
    let replicas = || agent.replicas().channels().into_iter().map(|(replica, _)| replica).collect();
    let node = async {
        match host {
            Some(host) => agent.run_node(host).await,
            None => agent.run_login().await,
        }
    };
    tokio::select! {
        never = node => match never {},
        never = net::keep_current(identity, Arc::new(Tcp), replicas) => match never {},
        served = socket::serve(listener, agent.clone()) => return served,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping; jobs keep running");
    Ok(())
}

/// The replicas and the spool. slurm.conf is read only for what the options leave open, and a host
/// that is told its replicas need not have one.
fn locate(options: &Options, peer: &Peer) -> anyhow::Result<(Vec<ReplicaAddress>, PathBuf)> {
    let mut replicas = options.controllers.clone();
    let mut spool = conf::DEFAULT_SPOOL_DIR.to_owned();
    let path = conf::joined::path_in_place_of(&options.conf);
    let wants_spool = peer.role == Role::Node && options.spool.is_none();
    if replicas.is_empty() || wants_spool && path.exists() {
        let site = conf::parse(&conf::read_files(&path)?)?.site;
        if replicas.is_empty() {
            replicas.extend(site.controllers.iter().map(ReplicaAddress::from));
        }
        spool = site.daemons.map_or(spool, |daemons| daemons.spool_dir);
    }
    ensure!(!replicas.is_empty(), "{} has no SlurmctldHost line", path.display());
    Ok((replicas, options.spool.clone().unwrap_or_else(|| spool.replace("%n", &peer.name).into())))
}
