//! All targets in one program, for scripts/fuzz. libFuzzer leaves flags with two dashes to it:
//! `--prepare=DIR` writes the seeds, `--target=NAME` picks a target, and `--stretch` runs [`stretch`] on that.

#![no_main]

use std::process::exit;
use std::sync::LazyLock;

use muster_fuzz::{Target, corpus, stretch};

static TARGET: LazyLock<&Target> = LazyLock::new(|| Target::named(&flag("--target=").unwrap_or_default()));

fn flag(start: &str) -> Option<String> {
    std::env::args().find_map(|word| word.strip_prefix(start).map(Into::into))
}

fn start() {
    if let Some(directory) = flag("--prepare=") {
        corpus::write(directory.as_ref()).expect("the seeds cannot be written");
        exit(0);
    } else if flag("--stretch").is_some() {
        exit(i32::from(!stretch::passes(&TARGET)));
    }
}

libfuzzer_sys::fuzz_target!(init: start(), |input: &[u8]| (TARGET.run)(input));
