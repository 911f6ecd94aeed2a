//! Random work under random faults.

use std::ops::RangeInclusive;

use muster_tests::sim::{self, Trial};

use crate::{assert_passed, sweep};

const QUICK_SEEDS: RangeInclusive<u64> = 1..=8;
/// Any change to the product changes what a seed does, so these make up for what the quick ones miss.
const SPARE_SEEDS: RangeInclusive<u64> = 9..=48;

/// What the quick seeds must bring about between them, besides every fault and action, or their passing
/// would say little.
const EFFECTS: &[&str] = &[
    "clusters of 3",
    "clusters of 5",
    "elections",
    "votes",
    "digests compared",
    "log purges",
    "snapshots installed",
    "segments retransmitted",
    "power losses that dropped writes",
    "errors from full disks",
    "errors from failing disks",
    "exits on a disk error",
    "orderly exits",
    "nodes declared down",
    "leases that ran out",
    "leases waited out",
    "mass failures",
    "disks wiped",
    "exits of removed replicas",
    "mishaps: TimeLimit",
    "mishaps: OutOfMemory",
    "mishaps: UnknownUser",
    "allocations released",
    "allocations never claimed",
    "holders that died while they waited",
    "holders that died while they held",
    "prologs passed",
    "controller prologs passed",
    "controller epilogs",
    "programs run again",
    "mails: Began",
    "mails: Ended",
    "mails: Failed",
    "reboots on request",
    "steps found on several nodes",
    "suspended runs killed",
    "runs on several nodes",
    "runs with GPUs",
    "runs with licenses",
    "runs of array tasks",
    "runs after a dependency",
    "components started together",
    "runs adopted",
    "stale runs killed",
    "runs suspended",
    "runs suspended on later nodes",
    "runs resumed",
    "runs stopped for good, Cancelled",
    "runs stopped for good, Preempted",
    "runs stopped and requeued, Preempted",
    "reruns after Preempted",
    "reruns after Requeued",
    "reruns after NodeFailure",
    "reruns after PrologFailed",
    "starts under limits",
    "starts that a limit had held back",
    "limits lifted that held jobs for good",
    "submissions refused: AccountingPolicy",
    "runs stopped by a budget",
    "preemptions by QOS",
    "preemptions by QOS among license holders",
    "runs in a reservation",
    "runs beside a reservation",
    "meters compared exactly",
    "decays of usage",
    "account changes acknowledged",
    "requeued runs found in history",
    "records of history expired",
    "nodes powered down",
    "nodes powered up",
    "nodes that did not come up",
    "runs placed on nodes that were off",
    "joined nodes deleted",
    "tokens accepted",
    "tokens refused after their revocation",
    "tokens refused after their expiry",
    "keys repeated",
    "events compared",
    "watches resumed within an entry",
    "gaps",
    "comment calls unknown",
    "license calls answered",
    "queue calls unknown",
];

#[test]
fn the_promises_hold_under_every_kind_of_fault() {
    let effects = EFFECTS.iter().map(|&effect| effect.to_owned());
    let mut missing: Vec<_> = sim::fault_names().chain(sim::action_names()).chain(effects).collect();
    for seeds in [QUICK_SEEDS].into_iter().chain(SPARE_SEEDS.step_by(2).map(|seed| seed..=seed + 1)) {
        let summary = sweep(seeds.map(Trial::from));
        assert_passed(&summary);
        missing.retain(|what| summary.counts.get(what).is_none_or(|&count| count == 0));
        if missing.is_empty() {
            return;
        }
    }
    panic!("no seed had {missing:?}");
}

#[test]
fn the_seeds_that_once_failed_pass() {
    let lines = include_str!("failed-seeds.txt").lines().filter_map(|line| line.split('#').next());
    let trials = lines.map(str::trim).filter(|line| !line.is_empty()).map(|line| {
        let seed = line.trim_end_matches(" --plain");
        Trial { plain: seed != line, ..seed.parse::<u64>().expect(line).into() }
    });
    assert_passed(&sweep(trials.filter(|trial| trial.plain || !QUICK_SEEDS.contains(&trial.seed))));
}

#[test]
fn a_seed_gives_one_trace_and_another_seed_another() {
    let summary = sweep([1, 1, 2].map(Trial::from));
    let [first, again, other] = &summary.reports[..] else { panic!("three runs make three reports") };
    assert_eq!((&first.trace, &first.counts), (&again.trace, &again.counts));
    assert_ne!(first.trace, other.trace);
}
