//! The table, and what is watched throughout the loads: memory, elections, planning and the idle agent.

use std::time::{Duration, Instant};

use muster_bench::figures::verdict;
use muster_bench::process::Process;

use crate::Bench;
use crate::site::{REPLICAS, Site};

pub struct Row {
    what: String,
    figure: String,
    target: String,
}

impl Row {
    pub fn new(what: impl Into<String>, figure: impl Into<String>, target: &str, is_met: bool) -> Self {
        Self { what: what.into(), figure: figure.into(), target: format!("{target}: {}", verdict(is_met)) }
    }

    pub fn print(&self) {
        println!("| {} | {} | {} |", self.what, self.figure, self.target);
    }
}

pub struct Report<'a> {
    bench: &'a Bench,
    began: Instant,
    term: u64,
    agent_cpu: Duration,
    /// The longest of each phase.
    passes: Vec<Duration>,
}

pub fn peak_memory(site: &Site, what: &str) -> Row {
    let peak = REPLICAS.map(|name| site.process(name).peak()).into_iter().max().unwrap();
    Row::new(what, peak.to_string(), "2 GiB", peak.0 < 2 << 20)
}

fn print_pass(what: &str, time: Duration) {
    Row::new(what, format!("{} ms", time.as_millis()), "1 s", time < Duration::from_secs(1)).print();
}

async fn term(bench: &Bench) -> u64 {
    bench.users.status().await.replicas.iter().map(|replica| replica.term).max().unwrap()
}

impl<'a> Report<'a> {
    pub async fn begin(bench: &'a Bench) -> Self {
        println!("| Measure | Result | Target |");
        println!("| --- | --- | --- |");
        let agent_cpu = bench.site.process("agent-n1").cpu_time();
        Self { bench, began: Instant::now(), term: term(bench).await, agent_cpu, passes: Vec::new() }
    }

    /// Also says on stderr where the CPUs' time went.
    pub async fn phase(&mut self, load: impl Future<Output = Row>) {
        let processes = REPLICAS.map(|name| self.bench.site.process(name));
        let own = Process(std::process::id());
        let cpu = || processes.iter().chain([&own]).map(Process::cpu_time).collect::<Vec<_>>();
        let (before, began) = (cpu(), Instant::now());
        load.await.print();
        let used: Vec<_> = cpu().into_iter().zip(before).map(|(after, before)| after - before).collect();
        let (took, leader) = (began.elapsed(), self.bench.users.status().await.leader);
        eprintln!("(in {took:.1?}; CPU of the replicas and the generator {used:.1?}; {leader} leads)");
        self.passes.push(self.bench.users.longest_pass().await);
    }

    pub fn print_last_pass(&self) {
        print_pass("The longest planning pass meanwhile", self.passes[self.passes.len() - 1]);
    }

    pub async fn sum_up(self) {
        let site = &self.bench.site;
        peak_memory(site, "A replica's peak memory").print();
        let elections = term(self.bench).await - self.term;
        Row::new("Elections under these loads", elections.to_string(), "0", elections == 0).print();
        print_pass("The longest planning pass under any load", self.passes.into_iter().max().unwrap());
        let agent = site.process("agent-n1");
        let share = (agent.cpu_time() - self.agent_cpu).div_duration_f64(self.began.elapsed());
        let figure = format!("{}, and {:.3}% of a CPU", agent.peak(), 100.0 * share);
        Row::new("An idle agent", figure, "20 MiB and 0.1%", agent.peak().0 < 20 << 10 && share < 0.001).print();
    }
}
