//! The hosts, their daemons, and what of each outlives a crash.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use muster_agent::Agent;
use muster_proto::net::{Authority, Credentials, Identity, Peer, ReplicaAddress, Role, host_port};
use muster_raft::Failure;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use turmoil::Sim;

use super::flaw::Flaw;
use super::harm::Harm;
use super::ledger::{Check, SharedLedger};
use super::replica::{Chores, Installation};
use super::site::{self, Site};
use super::standin::clock::{self, EPOCH, TICK, WallClock, now};
use super::standin::disk::Disk;
use super::standin::host::MachineHost;
use super::standin::machine::{Machine, Machines};
use super::standin::network::{self, Sockets, Wires};
use super::standin::ports::Ports;
use super::standin::process::Process;
use super::standin::programs::SitePrograms;

pub const YEAR_MS: i64 = 365 * 86_400_000;
/// Before the service manager starts a daemon that has exited.
const RESTART_DELAY: Duration = Duration::from_millis(500);

pub type Exit = Result<(), String>;

pub struct Daemon {
    /// Given a seed, and what tells it of a SIGTERM.
    main: Box<dyn Fn(u64, Arc<Notify>) -> BoxFuture<'static, Exit>>,
    pub running: Option<Running>,
    pub not_before: Duration,
    pub is_installed: bool,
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
    pub installations: BTreeMap<String, Arc<Mutex<Installation>>>,
    pub chores: Chores,
    pub programs: SitePrograms,
    pub ports: Ports,
    pub machines: Arc<Machines>,
    /// When each node that is rebooting on request will be back.
    pub rebooting: BTreeMap<String, Duration>,
    /// The users' processes, one a login host, with their agents.
    pub logins: Vec<(Process, Arc<[Agent]>)>,
    /// One more agent on the first login host, whose certificate may be revoked.
    pub guest: Option<Agent>,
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
        let (daemons, disks, clocks, installations, chores, rebooting, logins, guest, harms) = Default::default();
        let mut machine = |name| Machine::new(name, StdRng::from_rng(&mut random), flaw, ledger.clone());
        let machines = Arc::new(site.nodes.iter().map(|name| (name.clone(), Arc::new(machine(name).into()))).collect());
        let programs = SitePrograms::new(StdRng::from_rng(&mut random), flaw, ledger.clone());
        if site.power.is_some_and(|power| power.begins_off) {
            let listed = site.nodes.iter().filter(|node| site.joiner() != Some(node));
            listed.for_each(|node| programs.outlets.switch_off(node, now()));
        }
        let authority = Authority::create(site::CLUSTER_NAME).expect("a new CA");
        let mut cluster = Self {
            site: site.clone(),
            sim,
            latency,
            wires,
            daemons,
            disks,
            clocks,
            installations,
            chores,
            programs,
            ports: Ports::default(),
            machines,
            rebooting,
            logins,
            guest,
            harms,
            random,
            ledger,
            flaw,
            authority,
        };
        let sync_ms = if cluster.random.random_bool(0.25) { 30..60 } else { 1..10 };
        for name in site.replicas.iter().chain(&site.spares) {
            let sync_time = Duration::from_millis(cluster.random.random_range(sync_ms.clone()));
            cluster.add_replica(name, sync_time);
        }
        site.nodes.iter().for_each(|name| cluster.add_node(name));
        site.logins.iter().for_each(|name| cluster.add_login(name));
        cluster
    }

    pub(super) fn add_host(&mut self, name: &str) -> Arc<Sockets> {
        network::add_host(&mut self.sim, name, &self.wires)
    }

    /// Issued before the simulation, whatever the real date.
    pub(super) fn credentials(&self, role: Role, name: &str) -> Credentials {
        let (peer, issued) = (Peer { role, name: name.to_owned() }, (EPOCH - Authority::DAY).as_secs() as i64);
        self.authority.credentials_as_of(&peer, issued, 30 * Authority::DAY).expect("a new certificate")
    }

    pub(super) fn add_daemon(
        &mut self,
        name: &str,
        main: impl Fn(u64, Arc<Notify>) -> BoxFuture<'static, Exit> + 'static,
    ) {
        let (main, is_installed) = (Box::new(main), !self.site.spares.iter().any(|spare| spare == name));
        let daemon =
            Daemon { main, running: None, not_before: now(), is_installed, is_stopped: false, is_frozen: false };
        self.daemons.insert(name.to_owned(), daemon);
    }

    /// What makes agents from a seed, on their own runtime. Their files always list the founders.
    fn agents(&self, sockets: Arc<Sockets>, role: Role, name: &str) -> impl Fn(u64) -> Agent + Clone + use<> {
        let identity = Identity::new(&self.credentials(role, name)).expect("a sound certificate");
        let address = |name: &String| ReplicaAddress { name: name.clone(), address: host_port(name, site::API_PORT) };
        let replicas: Vec<_> = self.site.replicas.iter().map(address).collect();
        move |seed| Agent::new(sockets.clone(), identity.clone(), replicas.clone(), seed)
    }

    fn add_node(&mut self, name: &str) {
        let sockets = self.add_host(name);
        let agent = self.agents(sockets, Role::Node, name);
        let machine = self.machines[name].clone();
        self.add_daemon(name, move |seed, _| {
            let (agent, host) = (agent.clone(), MachineHost::new(machine.clone()));
            async move { match agent(seed).run_node(host).await {} }.boxed()
        });
    }

    fn add_login(&mut self, name: &str) {
        let (sockets, process) = (self.add_host(name), Process::new(name, self.random.random()));
        let agent = self.agents(sockets.clone(), Role::Login, name);
        // Each prefers some replica, so a read often goes to another than the write before it.
        let agents: Arc<[_]> =
            process.runtime.block_on(async { (0..2).map(|_| agent(self.random.random())).collect() });
        for agent in agents.iter() {
            let agent = agent.clone();
            process.runtime.spawn(async move { agent.run_login().await });
        }
        if self.guest.is_none() {
            self.guest = Some(process.runtime.block_on(async { self.agents(sockets, Role::Login, site::GUEST)(0) }));
        }
        self.logins.push((process, agents));
    }

    /// Gives every process a tick. What they send stays on their hosts until [`Self::deliver`].
    pub fn compute(&mut self) {
        self.do_chores();
        self.machines.values().for_each(|machine| machine.lock().tick());
        for (name, daemon) in &mut self.daemons {
            let Some(exit) = daemon.run(name, &mut self.random) else { continue };
            let disk_failed = self.disks.get(name).is_some_and(|disk| disk.lock().has_failed);
            let mut ledger = self.ledger.lock();
            match exit {
                Ok(()) => ledger.note_count("orderly exits", name),
                Err(cause)
                    if cause.contains(&Failure::Removed.to_string()) && !ledger.replicas.wanted.contains(name) =>
                {
                    daemon.is_installed = false;
                    ledger.note_count("exits of removed replicas", name);
                }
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
        if !self.is_installed || self.is_stopped || self.is_frozen || now() < self.not_before {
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
