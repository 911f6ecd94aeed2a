//! The nodes: production agents, each with its own certificate and connection, on hosts that run nothing.
//! A job lasts until the benchmark ends it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_agent::{Agent, Control, Host, HostEvent, RunSpec};
use muster_proto::net::{Role, Tcp};
use muster_proto::{pb, step};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;

use crate::load::until;
use crate::site::Site;

/// One thread does the handshakes that a real site spreads over all its nodes.
const JOINING_AT_ONCE: u64 = 200;

#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// Nodes that have had their settings.
    joined: u64,
    /// Streams that were opened, and configurations that changed a node's settings.
    pub attached: u64,
    pub started: u64,
    /// Those that the benchmark has ended.
    pub ended: u64,
    /// Those of them that the replicas have committed.
    pub finished: u64,
}

#[derive(Default)]
struct Books {
    counts: Counts,
    /// Oldest first, with each one's node.
    running: VecDeque<(pb::RunId, usize)>,
    jobs: BTreeSet<u64>,
    /// On each node, since it was last emptied.
    first_starts: BTreeMap<usize, Instant>,
    faults: Vec<String>,
}

pub struct Floor {
    books: Arc<Mutex<Books>>,
    nodes: Vec<mpsc::UnboundedSender<HostEvent>>,
    runtime: Option<Runtime>,
}

impl Floor {
    pub async fn start(site: &Site) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("nodes").enable_all().build().unwrap();
        let handle = runtime.handle().clone();
        let mut floor = Self { books: Arc::default(), nodes: Vec::new(), runtime: Some(runtime) };
        for (number, name) in site.nodes().into_iter().enumerate() {
            let (identity, replicas) = (site.authority.issue(Role::Node, &name).unwrap(), site.replicas.clone());
            let (events, inbox) = mpsc::unbounded_channel();
            floor.nodes.push(events.clone());
            let host = Idle {
                number,
                name,
                books: floor.books.clone(),
                events,
                inbox,
                booted: Instant::now(),
                has_joined: false,
            };
            handle.spawn(
                async move { Agent::new(Arc::new(Tcp), identity, replicas, number as u64).run_node(host).await },
            );
            until("nodes to attach", || floor.counts().joined + JOINING_AT_ONCE > number as u64).await;
        }
        until("every node to attach", || floor.counts().joined >= floor.nodes.len() as u64).await;
        floor
    }

    pub fn counts(&self) -> Counts {
        let books = self.books.lock();
        assert!(books.faults.is_empty(), "{}", books.faults[0]);
        books.counts
    }

    pub fn has_started(&self, job: u64) -> bool {
        self.books.lock().jobs.contains(&job)
    }

    pub fn refilled(&self, node: usize) -> Option<Instant> {
        self.books.lock().first_starts.get(&node).copied()
    }

    pub fn end_oldest(&self, count: usize) {
        let mut books = self.books.lock();
        let count = count.min(books.running.len());
        let runs: Vec<_> = books.running.drain(..count).collect();
        self.end(&mut books, runs);
    }

    /// Returns when they ended.
    pub fn end_all_on(&self, node: usize) -> Instant {
        let mut books = self.books.lock();
        let runs: Vec<_> = books.running.iter().copied().filter(|&(_, on)| on == node).collect();
        books.running.retain(|&(_, on)| on != node);
        books.first_starts.remove(&node);
        let ended = Instant::now();
        self.end(&mut books, runs);
        ended
    }

    fn end(&self, books: &mut Books, runs: Vec<(pb::RunId, usize)>) {
        books.counts.ended += runs.len() as u64;
        let (now, exit) = (jiff::Timestamp::now().as_second(), Some(pb::Exit::default()));
        let usage = Some(pb::Usage { user_cpu_ms: 1000, system_cpu_ms: 10, peak_memory: 1 << 30, peak_task: 0 });
        let batch = pb::StepSummary { id: step::BATCH, name: "batch".into(), tasks: 1, cpus: 1, ..Default::default() };
        let steps = vec![pb::StepSummary { started: now, ended: now, exit, usage, ..batch }];
        let done = pb::RunDone { exit, steps, ..Default::default() };
        for (run, node) in runs {
            self.nodes[node].send(HostEvent::Done(run, done.clone())).expect("the agent runs");
        }
    }
}

impl Drop for Floor {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

struct Idle {
    number: usize,
    name: String,
    books: Arc<Mutex<Books>>,
    events: mpsc::UnboundedSender<HostEvent>,
    inbox: mpsc::UnboundedReceiver<HostEvent>,
    booted: Instant,
    has_joined: bool,
}

impl Host for Idle {
    fn report(&mut self, _: &pb::NodeConfig) -> pb::NodeReport {
        let (incarnation, boot_id) = (self.name.clone(), self.name.clone());
        let shape = pb::NodeReport { sockets: 2, cores_per_socket: 22, threads_per_core: 1, ..Default::default() };
        pb::NodeReport { incarnation, boot_id, cpus: 44, memory: 256_000, ..shape }
    }

    fn configure(&mut self, _: &pb::NodeSettings) {
        let counts = &mut self.books.lock().counts;
        counts.attached += 1;
        counts.joined += u64::from(!std::mem::replace(&mut self.has_joined, true));
    }

    fn reboot(&mut self, _: i64) {
        self.books.lock().faults.push(format!("{} was told to reboot", self.name));
    }

    fn load(&mut self) -> pb::NodeLoad {
        pb::NodeLoad { cpu_load: 4400, free_memory: 100_000, ..Default::default() }
    }

    fn clock(&mut self) -> u64 {
        (self.booted.elapsed() + Duration::from_secs(1)).as_millis() as u64
    }

    fn adopt(&mut self) -> Vec<pb::RunId> {
        Vec::new()
    }

    fn record(&mut self, spec: RunSpec) {
        self.events.send(HostEvent::Recorded(spec.id)).expect("it holds the receiver");
    }

    fn spawn(&mut self, run: pb::RunId) {
        let mut books = self.books.lock();
        books.counts.started += 1;
        books.running.push_back((run, self.number));
        books.first_starts.entry(self.number).or_insert_with(Instant::now);
        if !books.jobs.insert(run.job) {
            books.faults.push(format!("job {} ran twice", run.job));
        }
    }

    fn control(&mut self, run: pb::RunId, control: Control) {
        if control.kill || control.order.stop.is_some() {
            self.books.lock().faults.push(format!("run {run} was given up on {}", self.name));
        }
    }

    fn forget(&mut self, _: pb::RunId) {
        self.books.lock().counts.finished += 1;
    }

    async fn next_event(&mut self) -> HostEvent {
        self.inbox.recv().await.expect("it holds a sender")
    }
}
