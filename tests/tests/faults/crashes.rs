//! Daemons are killed and frozen.

use muster_tests::rig::{Event, LOGINS, NODES, Plan, Rig};

#[test]
fn the_cluster_survives_killed_and_frozen_daemons() {
    let Some(rig) = Rig::up("killed and frozen daemons", Plan::default()) else { return };
    let restart = |hosts: &[&str]| {
        hosts.iter().for_each(|host| rig.start(host));
        rig.wait_for_replicas(20);
        rig.wait_for_progress();
    };
    rig.under_load(|| {
        let killed = rig.leader();
        rig.kill(&[killed]);
        rig.wait_for_progress();
        restart(&[killed]);

        let frozen = rig.leader();
        rig.signal(frozen, "STOP");
        rig.wait_for_progress();
        rig.signal(frozen, "CONT");
        rig.wait_for_replicas(20);

        rig.kill(rig.replicas);
        restart(rig.replicas);

        // An agent that dies between recording a run and starting it loses the run.
        rig.record.push(Event::Harmed(NODES[0]));
        rig.kill(&[NODES[0], LOGINS[1]]);
        restart(&[NODES[0], LOGINS[1]]);
    });
    rig.check();
}
