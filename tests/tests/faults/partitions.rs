//! Packets are dropped between hosts.

use muster_tests::rig::{Event, LOGINS, NODES, Plan, Rig, judge};
use muster_tests::shell::wait_for;
use muster_tests::sim::Check;

/// Holds a cut until the rest have a new leader and are at work again.
fn depose(rig: &Rig, cut: impl FnOnce(&'static str)) {
    let leader = rig.leader();
    cut(leader);
    rig.leader_other_than(leader);
    rig.wait_for_progress();
    rig.heal();
    rig.wait_for_replicas(20);
}

#[test]
fn three_replicas_survive_partitions_of_the_leader() {
    let Some(rig) = Rig::up("partitions of the leader", Plan::default()) else { return };
    rig.under_load(|| {
        depose(&rig, |leader| {
            rig.isolate(&[leader, LOGINS[1]]);
            rig.client().write_comment().unwrap();
            assert_eq!(rig.impatient_client(LOGINS[1]).read_comment(), None, "a deposed leader answered a read");
        });
        depose(&rig, |leader| rig.cut(&[leader], &rig.all_but(&[leader])));
        depose(&rig, |leader| rig.cut(rig.replicas, &[leader]));
    });
    rig.check();
}

#[test]
fn five_replicas_survive_a_split_and_partitions_of_nodes() {
    let Some(rig) = Rig::up("partitions of nodes", Plan { replicas: 5, ..Plan::default() }) else { return };
    rig.under_load(|| {
        NODES.into_iter().for_each(|node| rig.record.push(Event::Harmed(node)));
        depose(&rig, |leader| {
            let follower = rig.replicas.iter().find(|name| **name != leader).unwrap();
            rig.isolate(&[leader, follower, NODES[0], LOGINS[1]]);
        });
        for (from, to) in [(&NODES[1..], rig.replicas), (rig.replicas, &NODES[..1])] {
            rig.cut(from, to);
            rig.wait_for_progress();
            rig.heal();
        }
    });
    rig.check();
}

/// Cuts off the node of a job that has every license, until the job has run again elsewhere.
fn lose_a_node(what: &str, conf: &'static str) -> Option<Rig> {
    let rig = Rig::up(what, Plan { conf, ..Plan::default() })?;
    rig.client().submit_hog("hog").unwrap();
    wait_for("the first run", || rig.record.node_of("hog", 1).is_some());
    let node = NODES.into_iter().find(|node| rig.record.node_of("hog", 1).unwrap() == *node).unwrap();
    rig.under_load(|| {
        rig.record.push(Event::Harmed(node));
        rig.isolate(&[node]);
        wait_for("the second run", || rig.record.node_of("hog", 2).is_some());
        rig.wait_for_progress();
        rig.heal();
    });
    Some(rig)
}

#[test]
fn a_fenced_node_stops_its_jobs_before_their_licenses_pass_on() {
    if let Some(rig) = lose_a_node("a fenced node", "SlurmdTimeout=8\nNodeLossPolicy=fence") {
        rig.check();
    }
}

/// The documented price of the default policy, and proof that the test above can fail.
#[test]
fn without_a_fence_two_runs_overlap_until_the_node_returns() {
    let Some(rig) = lose_a_node("a lost node", "SlurmdTimeout=8") else { return };
    rig.settle();
    rig.wait_for_idle_nodes();
    let mut failures = judge(&rig.record.events()).failures;
    assert!(failures.remove(&Check::Rerun).is_some_and(|cause| cause.contains("the run before it is alive")));
    assert!(failures.remove(&Check::Licenses).is_some());
    assert!(failures.is_empty(), "{failures:#?}");
}
