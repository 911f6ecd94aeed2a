//! Times the same commands on Slurm and on Muster. `docs/performance.md` gives the method.

mod measures;
mod system;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use muster_bench::figures::verdict;
use muster_bench::{disk, watch};

use self::measures::{Measures, TASKS};
use self::system::System;

/// Benchmarks the binaries in MUSTER_BIN_DIR against Slurm, on clusters in TMPDIR. Fails if a job is lost.
#[derive(Parser)]
struct Options {
    /// The script that starts a private Slurm. Without it, only Muster is measured
    slurm_local: Option<PathBuf>,
    /// How many jobs wait while `squeue` is timed
    #[arg(long, default_value = "20000")]
    queued: NonZeroUsize,
}

/// What is measured, in what unit, how many times less than Slurm's Muster's should be, and how to read it.
type Row = (String, &'static str, f64, fn(&Measures) -> f64);

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

fn rows(queued: usize) -> [Row; 6] {
    [
        ("`sbatch` to the script's first instruction".into(), "ms", 20.0, |it| millis(it.start)),
        (format!("{TASKS} trivial array tasks"), "s", 5.0, |it| it.array.as_secs_f64()),
        ("One `sbatch` call".into(), "ms", 1.5, |it| millis(it.submit)),
        (format!("`squeue -n NAME` among {queued} jobs"), "ms", 10.0, |it| millis(it.find)),
        (format!("`squeue`, all {queued}"), "ms", 2.0, |it| millis(it.list)),
        ("Controller memory per queued job".into(), "KiB", 1.0, |it| it.kibibytes_per_job),
    ]
}

fn main() {
    let Options { slurm_local, queued } = Options::parse();
    watch::catch_interrupts();
    let muster = Measures::of(System::muster, queued.get());
    let slurm = slurm_local.map(|script| Measures::of(|| System::slurm(&script), queued.get()));
    let cpus = std::thread::available_parallelism().unwrap();
    println!("Medians on {cpus} CPUs; fdatasync takes {} (median / worst)\n", disk::sync_times());
    println!("| Measure | Slurm | Muster | Ratio | Target |");
    println!("| --- | --- | --- | --- | --- |");
    for (what, unit, target, read) in rows(queued.get()) {
        let ours = read(&muster);
        let Some(theirs) = slurm.as_ref().map(read) else {
            println!("| {what} | | {ours:.2} {unit} | | |");
            continue;
        };
        let (ratio, met) = (theirs / ours, verdict(theirs / ours >= target));
        println!("| {what} | {theirs:.2} {unit} | {ours:.2} {unit} | {ratio:.2} | {target}: {met} |");
    }
}
