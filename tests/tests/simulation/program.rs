//! What `make chaos` gives a CI pipeline.

use std::fs;
use std::process::{Command, Output};

use serde_json::Value;

use crate::SIMULATE;

fn simulate<'a>(arguments: impl IntoIterator<Item = &'a str>) -> (Option<i32>, String) {
    let Output { status, stdout, stderr } =
        Command::new(SIMULATE).args(arguments).env_remove("MUSTER_LOG").output().unwrap();
    (status.code(), String::from_utf8([stdout, stderr].concat()).unwrap())
}

#[test]
fn a_failure_gives_results_a_timeline_and_a_replay() {
    let out = tempfile::tempdir().unwrap();
    let read = |name| fs::read_to_string(out.path().join(name)).unwrap();
    let (status, printed) =
        simulate(["sweep", "7..8", "--flaw=all-clocks-ahead", "--out", out.path().to_str().unwrap()]);
    assert_eq!(status, Some(1), "{printed}");
    assert!(printed.contains("0 seeds passed and 2 failed"), "{printed}");

    let junit = read("junit.xml");
    assert!(junit.contains(r#"tests="2" failures="2""#) && junit.contains(r#"<failure type="Time""#), "{junit}");
    assert!(read("seed-8.txt").contains(" leads in term "));

    let results: Value = serde_json::from_str(&read("results.json")).unwrap();
    let replay = results["replays"][0].as_str().unwrap();
    assert_eq!(replay, "make replay SEED='7 --flaw=all-clocks-ahead'");
    let (status, replayed) = simulate(["run"].into_iter().chain(replay.split('\'').nth(1).unwrap().split(' ')));
    assert_eq!(status, Some(1));
    assert!(replayed.contains(&format!("trace {}", results["reports"][0]["trace"].as_str().unwrap())), "{replayed}");
}

#[test]
fn a_range_without_seeds_is_refused() {
    for range in ["9..1", "1..", "many"] {
        let (status, printed) = simulate(["sweep", range, "--out", "unused"]);
        assert!(status == Some(2) && printed.contains("expected FROM..TO"), "{printed}");
    }
}
