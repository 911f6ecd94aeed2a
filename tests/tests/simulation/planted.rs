//! Each planted bug must be caught by its own check.

use clap::ValueEnum;
use muster_tests::sim::{Flaw, Report, Scenario, Trial};

use crate::sweep;

/// Seeds are tried in order until one catches the bug.
const MOST_SEEDS: u64 = 40;

fn first_trial(flaw: Flaw) -> Trial {
    let (seed, scenario) = match flaw {
        // In most random runs a replica finds that it was rolled back, and stops, before a job is lost.
        Flaw::ReplyBeforeSync => (1, Some(Scenario::PowerLoss)),
        // Earlier seeds have no long outage.
        Flaw::NoGraceAfterElection => (15, None),
        // A scenario catches each of these at once, where random runs may take ten seeds or more.
        Flaw::LicenseFreedEarly => (1, Some(Scenario::CompletingHolder)),
        Flaw::LeaseNotEnforced | Flaw::LeaseNotWaitedOut => (1, Some(Scenario::FencedNode)),
        Flaw::ComponentsApart => (1, Some(Scenario::DeathAtJointStart)),
        Flaw::NoBrake => (1, Some(Scenario::MassFailure)),
        Flaw::PrologsNotAwaited | Flaw::EpilogIgnored => (1, Some(Scenario::FailedProlog)),
        Flaw::MailNotRepeated => (1, Some(Scenario::OwedPrograms)),
        Flaw::RequeuedAllocation | Flaw::HolderNotWatched | Flaw::LostSummaries => (1, Some(Scenario::DeadHolder)),
        Flaw::StepsNotFenced | Flaw::StepsNotSuspended => (1, Some(Scenario::LaterNodes)),
        Flaw::HastyReboot => (1, Some(Scenario::Reboot)),
        Flaw::LimitsIgnored | Flaw::SubmitLimitsIgnored | Flaw::PhantomLimit | Flaw::AccountChangeLost => {
            (1, Some(Scenario::AccountLimits))
        }
        Flaw::ChargedAgain | Flaw::AccountChangeRepeated | Flaw::ForgottenRuns => (1, Some(Scenario::ChargedOnce)),
        Flaw::PreemptionByTier => (1, Some(Scenario::QosPreemption)),
        Flaw::ReservationIgnored => (1, Some(Scenario::Reservation)),
        Flaw::EarlyExpiry => (1, Some(Scenario::Retention)),
        Flaw::LateSuspend => (1, Some(Scenario::PowerCycle)),
        Flaw::EndlessResume | Flaw::HastyResumeTimeout => (1, Some(Scenario::FailedResume)),
        Flaw::JoinerDropped => (1, Some(Scenario::JoinedNode)),
        Flaw::TokenLost | Flaw::TokenNotRevoked | Flaw::EndlessTokens => (1, Some(Scenario::Tokens)),
        Flaw::CursorIgnored | Flaw::CursorRounded | Flaw::EndsUntold | Flaw::LocalEventTimes => {
            (1, Some(Scenario::Watchers))
        }
        _ => (1, None),
    };
    Trial { seed, scenario, flaw: Some(flaw), plain: true }
}

#[test]
fn every_planted_bug_is_caught() {
    let mut trials: Vec<_> = Flaw::value_variants().iter().map(|&flaw| first_trial(flaw)).collect();
    for _ in 0..MOST_SEEDS {
        let is_caught = |report: &Report| report.trial.flaw.is_some_and(|it| report.failures.contains_key(&it.check()));
        let missed = sweep(trials).reports.into_iter().filter(|report| !is_caught(report));
        trials = missed.map(|Report { trial, .. }| Trial { seed: trial.seed + 1, ..trial }).collect();
    }
    assert!(trials.is_empty(), "{MOST_SEEDS} seeds did not catch {trials:?}");
}

/// The packages in a build of `roots`.
fn dependencies(roots: &[&str]) -> Vec<String> {
    let mut tree = std::process::Command::new(env!("CARGO"));
    tree.args(["tree", "--frozen", "--edges=normal,build", "--prefix=none"]);
    let output = tree.args(roots.iter().flat_map(|root| ["-p", root])).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    text.lines().filter_map(|line| line.split(' ').next()).map(String::from).collect()
}

/// The bugs are all in this package, so it is enough that the product does not link it.
#[test]
fn the_product_is_built_without_them() {
    let product = dependencies(&["muster", "muster-controller", "muster-agent"]);
    let simulation = dependencies(&["muster-tests"]);
    assert!(product.contains(&"muster-raft".into()));
    for package in ["muster-tests", "turmoil"].map(String::from) {
        assert!(simulation.contains(&package) && !product.contains(&package), "{package}");
    }
}
