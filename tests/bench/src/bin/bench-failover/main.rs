//! Measures how soon a cluster recovers from the loss of its leader, and how soon it starts a job in two
//! hard cases. `docs/performance.md` gives the method.

mod failover;
mod scheduling;

use std::num::NonZeroUsize;
use std::time::Duration;

use clap::Parser;
use muster_bench::figures::{Figures, Target};
use muster_bench::{disk, watch};

const SCHEDULING_TARGET: Target = Target::worst(Duration::from_secs(2));

/// Benchmarks the binaries in MUSTER_BIN_DIR, on clusters in TMPDIR. Fails if a job is lost or runs twice.
#[derive(Parser)]
struct Options {
    /// How often to repeat each measurement
    #[arg(long, default_value = "20")]
    rounds: NonZeroUsize,
    /// How many differently shaped jobs wait while idle nodes are filled
    #[arg(long, default_value_t = 2100)]
    backlog: usize,
}

fn main() {
    let Options { rounds, backlog } = Options::parse();
    let rounds = rounds.get();
    watch::catch_interrupts();
    println!(
        "{rounds} rounds on {} CPUs; each figure is median / worst\n",
        std::thread::available_parallelism().unwrap()
    );

    println!("| Replicas | Fault | Writes resume | Longest gap | Target | fdatasync |");
    println!("| --- | --- | --- | --- | --- | --- |");
    for replicas in [3, 5] {
        failover::measure(replicas, rounds);
    }

    println!("\n| From `sbatch` to running scripts | Time | Target | fdatasync |");
    println!("| --- | --- | --- | --- |");
    let row = |what: &str, times: Figures| {
        println!("| {what} | {times} | {} | {} |", SCHEDULING_TARGET.judge(&[&times]), disk::sync_times());
    };
    row("A license preemptor", scheduling::preemption(rounds));
    row(&format!("Idle nodes behind {backlog} jobs"), scheduling::fill(rounds, backlog));
}
