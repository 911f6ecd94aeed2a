//! Measures `sacct`, a replica's memory and the joining of new replicas, with millions of jobs in history.
//! `docs/performance.md` gives the method.

mod joining;
mod listing;
mod past;
mod queries;
mod site;

use std::time::Instant;

use clap::Parser;
use muster_bench::watch::{self, Commands};

use self::past::Past;
use self::site::FIRST;
use muster_bench::process::Process;

/// Memory is measured with this many fifths of the history.
const FIFTHS: [u64; 3] = [1, 2, 5];

/// Benchmarks the binaries in MUSTER_BIN_DIR, on a cluster in TMPDIR. Fails if an answer lacks a job.
#[derive(Parser)]
struct Options {
    /// How many finished jobs to put in history
    #[arg(long, default_value_t = 5_000_000, value_parser = clap::value_parser!(u64).range(1000..))]
    jobs: u64,
}

fn main() {
    let Options { jobs } = Options::parse();
    watch::catch_interrupts();
    let (cluster, models) = site::prepare(jobs);
    let (commands, mut past) = (Commands::of(&cluster), Past::new(models, jobs));
    println!("{jobs} jobs on {} CPUs\n", std::thread::available_parallelism().unwrap());

    println!(
        "| Jobs | Store | Replica at rest | Lines listed | First line | All lines | Replica's peak | Agent's peak | \
         `sacct`'s peak |"
    );
    println!("| --- | --- | --- | --- | --- | --- | --- | --- | --- |");
    for fifths in FIFTHS {
        let (size, began) = (jobs * fifths / 5, Instant::now());
        site::fill(&cluster, &mut past, size);
        eprintln!("(filled up to {size} jobs in {:.0?})", began.elapsed());
        let (replica, agent) = (Process::daemon(&cluster, FIRST), Process::daemon(&cluster, "agent-login"));
        replica.wait_until_idle();
        let (store, at_rest) = (site::store_size(&cluster), replica.memory());
        let listing::Listing { first_line, all_lines, peak } = listing::measure(&commands, &past);
        let times = format!("{} ms | {:.1} s", first_line.as_millis(), all_lines.as_secs_f64());
        let (lines, peaks) = (past.lines, format!("{} | {} | {peak}", replica.peak(), agent.peak()));
        println!("| {size} | {store} | {at_rest} | {lines} | {times} | {peaks} |");
    }

    println!("\n| New replica | Votes after | Its peak | Calls of `sbatch` | Their times | fdatasync |");
    println!("| --- | --- | --- | --- | --- | --- |");
    let newcomers = ["controller-2", "controller-3"];
    joining::measure(&cluster, &commands, &newcomers);
    [FIRST].iter().chain(&newcomers).for_each(|name| Process::daemon(&cluster, name).wait_until_idle());

    println!("\n| Query, with three replicas | Most lines | Time | Target |");
    println!("| --- | --- | --- | --- |");
    queries::measure(&commands, &past).iter().for_each(|row| println!("{row}"));

    // The same checks, of what the newcomers received.
    site::stop_first(&cluster);
    queries::measure(&commands, &past);
}
