//! The queries that users make all day, each from the start of `sacct` to its exit.

use std::time::{Duration, Instant};

use muster_bench::figures::Figures;
use muster_bench::watch::{self, Commands};
use nix::unistd::getuid;

use crate::past::{DAY, Past, Sample};

const JOBS_ASKED: usize = 200;
const ROUNDS: usize = 20;

/// `sacct`'s arguments, and how many lines it must print.
type Call = (Vec<String>, u64);

/// Returns a table's rows.
pub fn measure(commands: &Commands, past: &Past) -> [String; 4] {
    let spread = |samples: &[Sample], count: usize| -> Vec<Call> {
        let samples = samples.iter().step_by(samples.len().div_ceil(count));
        samples.map(|sample| (vec![format!("--jobs={}", sample.id)], sample.lines)).collect()
    };
    let [own, all] =
        [format!("--uid={}", getuid()), "--allusers".into()].map(|who| [&past.period(DAY)[..], &[who]].concat());
    [
        ("`sacct -j ID`", spread(&past.jobs, JOBS_ASKED), Some(Duration::from_millis(20))),
        ("`sacct -j ID` of an array", spread(&past.arrays, ROUNDS), None),
        ("One user's last day", vec![(own, past.own_last_day_lines); ROUNDS], Some(Duration::from_millis(100))),
        ("Everybody's last day", vec![(all, past.last_day_lines); ROUNDS], None),
    ]
    .map(|(name, calls, target)| {
        let times: Vec<_> = calls.iter().map(|call| time(commands, call)).collect();
        let verdict = target.map(|target| match times.iter().filter(|&&time| time >= target).count() {
            0 => format!("{target:?}: met"),
            misses => format!("{target:?}: MISSED by {misses} of {} calls", times.len()),
        });
        let lines = calls.iter().map(|(_, lines)| *lines).max().unwrap_or(0);
        format!("| {name} | {lines} | {} | {} |", Figures::from_iter(times), verdict.unwrap_or_default())
    })
}

fn time(commands: &Commands, (arguments, lines): &Call) -> Duration {
    watch::check_interrupts();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).chain(["--noheader"]).collect();
    let began = Instant::now();
    let output = commands.run("sacct", &arguments);
    let time = began.elapsed();
    assert_eq!(output.lines().count() as u64, *lines, "the lines of sacct {arguments:?}");
    time
}
