//! The `simulate` program.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Context;
use clap::Parser;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;

use super::standin::clock::now;
use super::{Flaw, Report, Scenario, Trial, sweep, world};

/// Simulates a Muster cluster under faults. Exits with 1 if a check fails.
#[derive(Parser)]
#[command(name = "simulate")]
enum Command {
    /// Run one seed, and print its timeline. MUSTER_LOG=info adds the daemons' logs
    Run {
        #[command(flatten)]
        trial: Trial,
        /// Print only a report
        #[arg(long)]
        json: bool,
    },
    /// Run a range of seeds on all cores
    Sweep {
        /// FROM..TO, both included
        #[arg(value_parser = seeds)]
        seeds: RangeInclusive<u64>,
        /// The folder for JUnit and JSON results, and the timelines of failures
        #[arg(long)]
        out: PathBuf,
        /// Play a directed scenario in place of random work and faults
        #[arg(long)]
        scenario: Option<Scenario>,
        /// Plant a bug, which a check should then catch
        #[arg(long)]
        flaw: Option<Flaw>,
    },
}

fn seeds(text: &str) -> Result<RangeInclusive<u64>, String> {
    let (from, to) = text.split_once("..").unwrap_or((text, text));
    match (from.trim().parse(), to.trim().parse()) {
        (Ok(from), Ok(to)) if from <= to => Ok(from..=to),
        _ => Err("expected FROM..TO, such as 1..100, with the lesser first".into()),
    }
}

pub fn main() -> ExitCode {
    let passed = match Command::parse() {
        Command::Run { trial, json } => run(trial, json),
        Command::Sweep { seeds, out, scenario, flaw } => {
            run_all(seeds.map(|seed| Trial { seed, scenario, flaw, plain: false }), &out)
        }
    };
    match passed {
        Ok(passed) => ExitCode::from(u8::from(!passed)),
        Err(error) => {
            eprintln!("simulate: {error:#}");
            ExitCode::from(2)
        }
    }
}

fn run(trial: Trial, json: bool) -> anyhow::Result<bool> {
    if let Ok(filter) = EnvFilter::try_from_env("MUSTER_LOG") {
        let time: fn(&mut Writer<'_>) -> fmt::Result = |out| write!(out, "{:8.3}", now().as_secs_f64());
        tracing_subscriber::fmt().with_env_filter(filter).with_timer(time).with_ansi(false).init();
    }
    let report = world::run(trial, !json);
    if json {
        println!("{}", serde_json::to_string(&report)?);
    } else {
        println!("seed {}: {:.1} simulated seconds, trace {}", trial.seed, report.simulated_seconds, report.trace);
        print_failure(&report);
    }
    Ok(report.passed())
}

fn print_failure(report: &Report) {
    if !report.passed() {
        print!("{}", report.verdict());
    }
}

fn run_all(trials: impl Iterator<Item = Trial>, out: &Path) -> anyhow::Result<bool> {
    let unwritable = || format!("cannot write to {}", out.display());
    std::fs::create_dir_all(out).with_context(unwritable)?;
    let (began, mut done) = (Instant::now(), 0);
    let summary = sweep(&std::env::current_exe()?, trials, |report| {
        print_failure(report);
        done += 1;
        if done % 100 == 0 {
            println!("{done} seeds done");
        }
    });
    summary.save(out).with_context(unwritable)?;
    summary.counts.iter().for_each(|(what, count)| println!("{count:>9}  {what}"));
    let (passed, failed, simulated) = (summary.passed, summary.replays.len(), summary.simulated_seconds);
    println!("{passed} seeds passed and {failed} failed: {simulated:.0} simulated seconds in {:.0?}", began.elapsed());
    println!("results and timelines are in {}", out.display());
    Ok(failed == 0)
}
