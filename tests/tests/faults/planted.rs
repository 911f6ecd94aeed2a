//! The judges hear enough to fail: real clusters break the promises, and a true record is falsified.

use std::time::Duration;

use muster_tests::rig::{Event, Plan, Rig, judge};
use muster_tests::shell::wait_for;
use muster_tests::sim::Check;

fn failed(events: &[(Duration, Event)]) -> Vec<Check> {
    judge(events).failures.into_keys().collect()
}

#[test]
fn a_configuration_with_more_than_the_site_has_is_caught() {
    let plan = Plan { replicas: 1, cpus: 16, licenses: 18, ..Plan::default() };
    let Some(rig) = Rig::up("planted overbooking", plan) else { return };
    let mut client = rig.client();
    // One of the two nodes gets at least five.
    let names = (1..=9).map(|number| format!("hog{number}"));
    names.clone().for_each(|name| client.submit_hog(&name).unwrap());
    wait_for("every job to start", || names.clone().all(|name| rig.record.node_of(&name, 1).is_some()));
    while client.cancel_latest().is_some() {}
    rig.settle();
    assert_eq!(failed(&rig.record.events()), [Check::Node, Check::Licenses]);
}

#[test]
fn a_cluster_that_forgets_what_it_acknowledged_is_caught() {
    let Some(rig) = Rig::up("a planted loss", Plan { replicas: 1, ..Plan::default() }) else { return };
    let while_stopped = |line: &str| {
        rig.kill(&["c1"]);
        rig.inside(line);
        rig.start("c1");
    };
    let mut client = rig.client();
    client.write_comment().unwrap();
    while_stopped("cp -a c1/disk/state old");
    client.write_comment().and_then(|()| client.submit_held()).unwrap();
    while_stopped("rm -r c1/disk/state && mv old c1/disk/state");
    client.read_comment().unwrap();
    let verdict = judge(&rig.record.events());
    assert!(verdict.failures[&Check::Linearizable].starts_with("comment"), "{:?}", verdict.failures);

    client.submit_held().unwrap();
    rig.settle();
    assert_eq!(failed(&rig.record.events()), [Check::Linearizable, Check::Kept, Check::Unique]);
}

#[test]
fn a_falsified_record_is_caught() {
    let Some(rig) = Rig::up("a falsified record", Plan::default()) else { return };
    rig.under_load(|| wait_for("a completed run", || rig.read("journal").matches("completes").count() >= 10));
    rig.check();

    let check = |expected, falsify: fn(Event) -> Vec<Event>| {
        let at = |(time, event)| falsify(event).into_iter().map(move |event| (time, event));
        let found = failed(&rig.record.events().into_iter().flat_map(at).collect::<Vec<_>>());
        assert!(found.contains(&expected), "{expected:?} is not among {found:?}");
    };
    check(Check::StartsOnce, |event| match event {
        Event::Script { .. } => vec![event; 2],
        _ => vec![event],
    });
    check(Check::Kept, |event| match &event {
        Event::Script { verb, .. } if verb == "completes" => Vec::new(),
        _ => vec![event],
    });
    check(Check::Rerun, |mut event| {
        if let Event::Script { run, .. } = &mut event {
            run.number += 1;
        }
        vec![event]
    });
    check(Check::Linearizable, |mut event| {
        if let Event::Listed(_, names) = &mut event {
            names.pop();
        }
        vec![event]
    });
    check(Check::Agreement, |mut event| {
        if let Event::Replica { name, digest, .. } = &mut event
            && name == "c2"
        {
            *digest = "0".repeat(digest.len());
        }
        vec![event]
    });
    check(Check::Progress, |mut event| {
        if let Event::Remaining(jobs) = &mut event {
            jobs.iter_mut().for_each(|(.., state)| *state = "FAILED".into());
        }
        vec![event]
    });
}
