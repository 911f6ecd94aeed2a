//! The hosts, their daemons, and what of each outlives a crash.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use muster_agent::Agent;
use muster_controller::policy::Policy;
use muster_controller::{Seams, Setup};
use muster_proto::net::{Authority, Identity, ReplicaAddress, Role, host_port};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use turmoil::Sim;

use super::flaw::{self, Flaw};
use super::harm::Harm;
use super::ledger::{Check, SharedLedger};
use super::site::{self, Site};
use super::standin::clock::{self, TICK, WallClock, now};
use super::standin::disk::{Disk, OpenDisk};
use super::standin::machine::{Machine, MachineHost};
use super::standin::network::{self, Sockets, Wires};
use super::standin::process::Process;

pub const YEAR_MS: i64 = 365 * 86_400_000;
/// Before the service manager starts a daemon that has exited.
const RESTART_DELAY: Duration = Duration::from_millis(500);

type Exit = Result<(), String>;

pub struct Daemon {
    /// Given a seed, and what tells it of a SIGTERM.
    main: Box<dyn Fn(u64, Arc<Notify>) -> BoxFuture<'static, Exit>>,
    pub running: Option<Running>,
    not_before: Duration,
    pub is_stopped: bool,
    pub is_frozen: bool,
}

pub struct Running {
    process: Process,
    exit: JoinHandle<Exit>,
    pub terminate: Arc<Notify>,
}

pub struct Cluster {
    pub site: Arc<Site>,
    pub sim: Sim<'static>,
    pub latency: Duration,
    pub wires: Arc<Wires>,
    pub daemons: BTreeMap<String, Daemon>,
    pub disks: BTreeMap<String, Arc<Mutex<Disk>>>,
    pub clocks: BTreeMap<String, Arc<WallClock>>,
    pub machines: BTreeMap<String, Arc<Mutex<Machine>>>,
    /// The users' processes, one a login host, with their agents.
    pub logins: Vec<(Process, Arc<[Agent]>)>,
    /// How many faults keep up each harm.
    pub harms: BTreeMap<Harm, u32>,
    pub random: StdRng,
    pub ledger: SharedLedger,
    pub flaw: Option<Flaw>,
    authority: Authority,
}

impl Cluster {
    pub fn new(site: Arc<Site>, mut random: StdRng, flaw: Option<Flaw>, ledger: SharedLedger) -> Self {
        let latency = Duration::from_millis(random.random_range(1..15));
        let sim = turmoil::Builder::new()
            .rng_seed(random.random())
            .tick_duration(TICK)
            .max_message_latency(latency)
            .tcp_capacity(4096)
            .simulation_duration(Duration::MAX)
            .build();
        let wires = Arc::new(Wires::new(StdRng::from_rng(&mut random), ledger.clone()));
        let (daemons, disks, clocks, machines, logins, harms) = Default::default();
        let authority = Authority::create("simulated").expect("a new CA");
        let mut cluster = Self {
            site: site.clone(),
            sim,
            latency,
            wires,
            daemons,
            disks,
            clocks,
            machines,
            logins,
            harms,
            random,
            ledger,
            flaw,
            authority,
        };
        let sync_ms = if cluster.random.random_bool(0.25) { 30..60 } else { 1..10 };
        for name in &site.replicas {
            let sync_time = Duration::from_millis(cluster.random.random_range(sync_ms.clone()));
            cluster.add_replica(name, sync_time);
        }
        site.nodes.iter().for_each(|name| cluster.add_node(name));
        site.logins.iter().for_each(|name| cluster.add_login(name));
        cluster
    }

    fn add_host(&mut self, role: Role, name: &str) -> (Arc<Sockets>, Identity) {
        let identity = self.authority.issue(role, name).expect("a new certificate");
        (network::add_host(&mut self.sim, name, &self.wires), identity)
    }

    fn add_daemon(&mut self, name: &str, main: impl Fn(u64, Arc<Notify>) -> BoxFuture<'static, Exit> + 'static) {
        let daemon =
            Daemon { main: Box::new(main), running: None, not_before: now(), is_stopped: false, is_frozen: false };
        self.daemons.insert(name.to_owned(), daemon);
    }

    /// Adds a host, and returns what makes its agents from a seed, on their own runtime.
    fn add_agent_host(&mut self, role: Role, name: &str) -> impl Fn(u64) -> Agent + Clone + use<> {
        let (sockets, identity) = self.add_host(role, name);
        let address = |name: &String| ReplicaAddress { name: name.clone(), address: host_port(name, site::API_PORT) };
        let replicas: Vec<_> = self.site.replicas.iter().map(address).collect();
        move |seed| Agent::new(sockets.clone(), identity.clone(), replicas.clone(), seed)
    }

    fn add_replica(&mut self, name: &str, sync_time: Duration) {
        let (network, identity) = self.add_host(Role::Controller, name);
        let (site, flaw, ledger) = (self.site.clone(), self.flaw, self.ledger.clone());
        let disk = Arc::new(Mutex::new(Disk::new(name, sync_time, flaw, ledger.clone())));
        self.disks.insert(name.to_owned(), disk.clone());
        let ahead_ms = if flaw == Some(Flaw::AllClocksAhead) { YEAR_MS } else { self.random.random_range(-200..200) };
        let clock = Arc::new(WallClock::new(ahead_ms));
        self.clocks.insert(name.to_owned(), clock.clone());
        // So small that a replica which was away for a second needs a snapshot, in several chunks.
        let (snapshot_every, keep_entries) = (self.random.random_range(5..30), self.random.random_range(0..10));
        self.add_daemon(name, move |_, terminate| {
            let (site, ledger, disk) = (site.clone(), ledger.clone(), disk.clone());
            let (network, identity, clock) = (network.clone(), identity.clone(), clock.clone());
            async move {
                let mut setup = Setup::new(site.files(0, flaw)).map_err(|error| error.to_string())?;
                (setup.raft.snapshot_every, setup.raft.keep_entries) = (snapshot_every, keep_entries);
                setup.raft.batch_bytes = 8 << 10;
                let seams = Seams {
                    store: Arc::new(OpenDisk::new(disk)),
                    network,
                    identity,
                    clock,
                    raft_runtime: Handle::current(),
                    planner_runtime: Handle::current(),
                    // The site has no script, so no worker is ever started.
                    policy: Policy::new(PathBuf::new()),
                };
                run_replica(setup, seams, &terminate, flaw, &ledger).await
            }
            .boxed()
        });
    }

    fn add_node(&mut self, name: &str) {
        let agent = self.add_agent_host(Role::Node, name);
        let machine = Machine::new(name, StdRng::from_rng(&mut self.random), self.flaw, self.ledger.clone());
        let machine = Arc::new(Mutex::new(machine));
        self.machines.insert(name.to_owned(), machine.clone());
        self.add_daemon(name, move |seed, _| {
            let (agent, host) = (agent.clone(), MachineHost::new(machine.clone()));
            async move { match agent(seed).run_node(host).await {} }.boxed()
        });
    }

    fn add_login(&mut self, name: &str) {
        let (agent, process) = (self.add_agent_host(Role::Login, name), Process::new(name, self.random.random()));
        // Each prefers some replica, so a read often goes to another than the write before it.
        let agents = process.runtime.block_on(async { (0..2).map(|_| agent(self.random.random())).collect() });
        self.logins.push((process, agents));
    }

    /// Gives every process a tick. What they send stays on their hosts until [`Self::deliver`].
    pub fn compute(&mut self) {
        self.machines.values().for_each(|machine| machine.lock().tick());
        for (name, daemon) in &mut self.daemons {
            let Some(exit) = daemon.run(name, &mut self.random) else { continue };
            let disk_failed = self.disks.get(name).is_some_and(|disk| disk.lock().has_failed);
            let mut ledger = self.ledger.lock();
            match exit {
                Ok(()) => ledger.note_count("orderly exits", name),
                Err(cause) if disk_failed => {
                    ledger.note_count("exits on a disk error", format_args!("{name}: {cause}"))
                }
                Err(cause) => ledger.fail(Check::Alive, format!("{name} stopped: {cause}")),
            }
        }
        self.logins.iter().for_each(|(process, _)| process.run());
    }

    /// Gives the network its tick, which ends this one.
    pub fn deliver(&mut self) {
        self.sim.step().expect("a host's kernel does not fail");
        clock::tick();
    }
}

impl Daemon {
    /// Starts it if it is due. Returns how it exited, if it did.
    fn run(&mut self, name: &str, random: &mut StdRng) -> Option<Exit> {
        if self.is_stopped || self.is_frozen || now() < self.not_before {
            return None;
        }
        let running = self.running.get_or_insert_with(|| {
            let (process, terminate) = (Process::new(name, random.random()), Arc::<Notify>::default());
            let exit = process.runtime.spawn((self.main)(random.random(), terminate.clone()));
            Running { process, exit, terminate }
        });
        running.process.run();
        let Running { process, exit, .. } = self.running.take_if(|running| running.exit.is_finished())?;
        self.not_before = now() + RESTART_DELAY;
        Some(process.runtime.block_on(exit).unwrap_or_else(|panic| Err(panic.to_string())))
    }
}

/// Runs a replica, and shows the ledger its digests and the terms that it leads.
async fn run_replica(
    setup: Setup,
    seams: Seams,
    terminate: &Notify,
    flaw: Option<Flaw>,
    ledger: &SharedLedger,
) -> Exit {
    let name = seams.identity.peer().name.clone();
    let nodes: Vec<_> = setup.site.nodes.iter().map(|node| node.name.clone()).collect();
    let controller = muster_controller::start(setup, seams).await.map_err(|error| error.to_string())?;
    let (replica, mut statuses) = (controller.replica(), controller.replica().watch());
    loop {
        let leads = Some(statuses.borrow_and_update()).filter(|status| status.leading).map(|status| status.term);
        let leaderless = now() - ledger.lock().replicas.last_led;
        if flaw == Some(Flaw::NoGraceAfterElection) && leads.is_some() && leaderless > site::SLURMD_TIMEOUT {
            tokio::spawn(flaw::declare_down(replica.clone(), nodes.clone()));
        }
        ledger.lock().replica_at(&name, leads, replica.digest());
        tokio::select! {
            biased;
            stopped = controller.stopped() => return stopped.and(Err("nobody asked it to".into())),
            () = terminate.notified() => break,
            _ = statuses.changed() => {}
        }
    }
    controller.shutdown().await;
    Ok(())
}
