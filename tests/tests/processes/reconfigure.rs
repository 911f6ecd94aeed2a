//! A configuration is committed whole, or refused whole.

use muster_tests::cluster::Cluster;

const CONF: &str = "NodeName=n[1-2] CPUs=4 RealMemory=8000\n\
    PartitionName=main Nodes=ALL Default=YES\nPartitionName=old Nodes=n1\n";
const PARTITIONS: &str = "sinfo -h -o %R | sort | xargs";

#[test]
fn a_configuration_reaches_every_replica_or_none() {
    let cluster = Cluster::with_files("--conf site/slurm.conf", &[("site/slurm.conf", CONF)]);
    cluster.ok("cp $SLURM_CONF first.conf && sed -i '1i PartitionName=new Nodes=n2\\nMinJobAge=soon' $SLURM_CONF");
    cluster.fails("scontrol reconfigure", "slurm.conf:2: ");
    assert_eq!(cluster.ok(PARTITIONS), "main old");

    cluster.ok("sed -i 2d $SLURM_CONF && muster config apply --dry-run $SLURM_CONF");
    assert_eq!(cluster.ok(PARTITIONS), "main old");
    cluster.ok("scontrol reconfigure && cp first.conf $SLURM_CONF");

    // The file on disk no longer counts, for a new leader or a restarted replica.
    let leader = cluster.leader();
    cluster.kill(&leader);
    cluster.start(&leader);
    cluster.ok("sbatch --wait -p new -o /dev/null --wrap true");
    cluster.ok("muster config rollback");
    assert_eq!(cluster.ok(PARTITIONS), "main old");
    cluster.check_agreement();
}

#[test]
fn removing_what_has_jobs_needs_force() {
    let cluster = Cluster::with_conf(CONF);
    let job = "-o /dev/null --wrap 'echo $$ >>pids; exec sleep 600'";
    let [of_partition, of_node] =
        ["-p old", "-w n2 --no-requeue"].map(|place| cluster.submit(&format!("{place} {job}")));
    let kept = cluster.submit("-w n1 -o /dev/null --wrap 'exec sleep 600'");
    cluster.wait_for_lines("pids", 2);

    cluster.ok("sed -i '/^PartitionName=old/d; s/^NodeName=n.1-2./NodeName=n1/' $SLURM_CONF");
    cluster.fails("scontrol reconfigure", "--force");
    cluster.fails("muster config apply $SLURM_CONF", "--force");
    assert_eq!(cluster.ok("squeue -h -o %t | xargs"), "R R R");
    assert_eq!(cluster.ok(PARTITIONS), "main old");

    cluster.ok("muster config apply --force $SLURM_CONF");
    cluster.wait_for_state(of_partition, "CANCELLED");
    cluster.wait_for_state(of_node, "NODE_FAIL");
    assert_eq!(cluster.fields(kept, "%T"), "RUNNING");
    assert_eq!(cluster.ok("sinfo -h -o '%R %N'"), "main n1");
    cluster.wait_for_output("for pid in $(<pids); do ! test -e /proc/$pid || echo $pid; done", "");
}
