//! The cluster simulation's quick set. Each seed runs in a process of its own.

mod chaos;
mod directed;
mod planted;
mod program;

use std::path::Path;

use muster_tests::sim::{self, Summary, Trial};

const SIMULATE: &str = env!("CARGO_BIN_EXE_simulate");

fn sweep(trials: impl IntoIterator<Item = Trial>) -> Summary {
    sim::sweep(Path::new(SIMULATE), trials, |_| {})
}

fn assert_passed(summary: &Summary) {
    let verdicts: String = summary.failed().map(sim::Report::verdict).collect();
    assert!(verdicts.is_empty(), "{verdicts}");
}
