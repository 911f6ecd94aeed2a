//! Keeps `make fuzz` in working order, and gives each target a few mutated inputs.

use std::hint::black_box;

use muster_fuzz::corpus::{Shared, dictionary, keywords};
use muster_fuzz::stretch::Stretch;
use muster_fuzz::targets::{accounts, conf};
use muster_fuzz::{TARGETS, Target};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::TestRunner;

#[test]
fn targets_survive_mutations_of_their_samples() {
    for target in TARGETS {
        target.samples.iter().for_each(|sample| (target.run)(sample.as_bytes()));
        let insertion = prop_oneof![select(dictionary(target)), "[ -/:-@\\[-`é\n\r]{0,2}"];
        let inputs = (select(target.samples), vec((any::<Index>(), 0..4usize, insertion), 1..4));
        let result = TestRunner::default().run(&inputs, |(sample, edits)| {
            let mut input = sample.as_bytes().to_vec();
            for (at, cut, word) in edits {
                let at = at.index(input.len() + 1);
                input.splice(at..input.len().min(at + cut), word.bytes());
            }
            (target.run)(&input);
            Ok(())
        });
        result.unwrap_or_else(|error| panic!("{}: {error}", target.name));
    }
}

#[test]
fn targets_take_real_material() {
    let sourced = || TARGETS.iter().filter(|target| !matches!(target.shared, Shared::Nothing));
    if sourced().all(|target| target.shared.inputs().is_empty()) {
        return println!("skipped: fuzz targets on real material, without ../shared");
    }
    for target in sourced() {
        let inputs = target.shared.inputs();
        assert!(!inputs.is_empty(), "{}", target.name);
        inputs.iter().for_each(|input| (target.run)(input.as_bytes()));
    }
}

#[test]
fn the_samples_of_files_are_sound() {
    for sample in Target::named("conf").samples {
        conf::read(sample).unwrap();
    }
    accounts::loaded(Target::named("dump").samples[0], None).unwrap();
}

#[test]
fn dictionaries_follow_the_source() {
    for (name, keyword) in [
        ("conf", "PriorityWeightAge"),
        ("directives", "ntasks-per-node"),
        ("submitting", "cpu-bind"),
        ("controlling", "IGNORE_JOBS"),
        ("times", "teatime"),
        ("requests", "afternotok"),
        ("formats", "TotalCPU"),
        ("sacctmgr", "GrpTRESMins"),
    ] {
        assert!(keywords(Target::named(name)).contains(keyword), "{name}");
    }
}

#[test]
fn include_does_not_reach_the_disk() {
    let text = format!("SlurmctldHost=h\nInclude {}/Cargo.toml\n", env!("CARGO_MANIFEST_DIR"));
    assert!(conf::read(&text).unwrap_err().cause.contains("does not exist"));
}

#[test]
fn stretching_catches_quadratic_time() {
    let stretch = Stretch { before: "", piece: "a,", after: "", numbered: true };
    assert!(stretch.excess(|input| spin(input.len().pow(2) / 50_000)).is_some());
    assert!(stretch.excess(|input| spin(input.len() * 2 / 3)).is_none());
}

fn spin(microseconds: usize) {
    let mut left = std::time::Duration::from_micros(microseconds as u64);
    while !left.is_zero() {
        left = left.saturating_sub(muster_fuzz::cost::measure(|| (0..20_000).for_each(|n| _ = black_box(n))).1.time);
    }
}
