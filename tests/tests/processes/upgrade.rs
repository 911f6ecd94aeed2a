//! What an upgrade does with real processes. The controller's own tests set feature levels, and check
//! all that the fixtures hold.

use muster_tests::cluster::Cluster;
use muster_tests::shell::{Shell, repository};

use crate::membership::{under_load, wait_for_exit};

#[test]
fn replicas_restart_in_turn_under_load_and_each_leader_hands_over() {
    let cluster = Cluster::up("");
    under_load(&cluster, "a rolling restart", || {
        for replica in ["controller-1", "controller-2", "controller-3"] {
            cluster.wait_for_output(&format!("muster cluster transfer-leader {replica} >/dev/null"), "");
            cluster.signal(replica, "TERM");
            wait_for_exit(&cluster, replica, "the replica has stopped");
            let successors = format!("grep 'the leader changed' c/log/{replica}.log | tail -1");
            let last = cluster.ok(&successors);
            assert!(last.contains("controller-") && !last.contains(replica), "it saw no successor: {last}");
            cluster.start(replica);
            cluster.wait_for_output("muster status | grep -c -E 'leader|follower'", "3");
        }
    });
    assert!(cluster.status()["feature_level"].as_u64().unwrap() >= 1);
}

#[test]
fn the_commands_take_the_backups_of_earlier_builds() {
    let shell = Shell::default();
    shell.write("slurm.conf", "ClusterName=test\nSlurmctldHost=c0\nNodeName=n1\nPartitionName=main Nodes=n1\n");
    let said = shell.ok(&format!(
        "set -e; for backup in '{}'/tests/fixtures/*/backup; do muster backup --verify \"$backup\"; \
         muster restore \"$backup\" --conf slurm.conf --name c0 --state state --confirm; done",
        repository().display()
    ));
    assert!(said.contains("Running then: 2.") && said.contains("Pending then: 52."), "{said}");
}
