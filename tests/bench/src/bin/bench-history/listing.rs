//! All of history through `sacct`, with steps, into a pipe.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use muster_bench::watch::{self, Commands};

use crate::past::{DAY, Past};
use muster_bench::process::{Kibibytes, Process};

const LINES_BETWEEN_LOOKS: u64 = 10_000;

pub struct Listing {
    pub first_line: Duration,
    pub all_lines: Duration,
    pub peak: Kibibytes,
}

pub fn measure(commands: &Commands, past: &Past) -> Listing {
    let mut sacct = commands.command("sacct");
    sacct.args(["--allusers", "--noheader"]).args(past.period(1000 * DAY)).stdout(Stdio::piped());
    let began = Instant::now();
    let mut sacct = sacct.spawn().unwrap();
    let mut output = BufReader::with_capacity(1 << 16, sacct.stdout.take().unwrap());
    let (mut lines, mut first_line, mut peak) = (0u64, None, None);
    while output.skip_until(b'\n').unwrap() > 0 {
        if lines.is_multiple_of(LINES_BETWEEN_LOOKS) {
            first_line.get_or_insert_with(|| began.elapsed());
            peak = peak.max(Process(sacct.id()).peak_if_alive());
            watch::check_interrupts();
        }
        lines += 1;
    }
    assert!(sacct.wait().unwrap().success());
    assert_eq!(lines, past.lines, "the listing has too few lines, or too many");
    Listing { first_line: first_line.unwrap(), all_lines: began.elapsed(), peak: peak.unwrap_or_default() }
}
