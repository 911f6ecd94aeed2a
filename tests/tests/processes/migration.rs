//! Muster's side of `docs/migration.md`: a rack moves over from Slurm, back, and over again.

use muster_tests::cluster::Cluster;

const SITE: &str = "\
FirstJobId=100000000
NodeName=r[1-2]n[1-2] CPUs=2 RealMemory=1000
PartitionName=main Nodes=ALL Default=YES
DownNodes=r[1-2]n[1-2] State=FUTURE
";

#[test]
fn a_rack_moves_over_and_back() {
    let cluster = Cluster::with_conf(SITE);
    let nodes = "sinfo -h -N -o '%N %t' | xargs";
    let leave_to_slurm = |racks: &str| {
        cluster.ok(&format!("sed -i 's/^DownNodes=[^ ]*/DownNodes={racks}n[1-2]/' c/etc/slurm.conf"));
        cluster.ok("muster check c/etc/slurm.conf && muster config apply c/etc/slurm.conf");
    };
    let agents = ["agent-r1n1", "agent-r1n2"];
    assert_eq!(cluster.ok(nodes), "");

    leave_to_slurm("r2");
    agents.iter().for_each(|agent| cluster.start(agent));
    cluster.wait_for_output(nodes, "r1n1 idle r1n2 idle");
    assert_eq!(cluster.submit("--wait --wrap hostname"), 100_000_000);
    assert_eq!(cluster.ok("srun -N2 printenv SLURMD_NODENAME | sort | xargs"), "r1n1 r1n2");

    cluster.ok("scontrol update NodeName=r1n[1-2] State=DRAIN Reason='back to Slurm'");
    cluster.wait_for_output("squeue -h -w r1n[1-2]", "");
    let waiting = cluster.submit("--wrap true");
    leave_to_slurm("r[1-2]");
    agents.iter().for_each(|agent| cluster.signal(agent, "TERM"));
    assert_eq!((cluster.ok(nodes), cluster.fields(waiting, "%T")), (String::new(), "PENDING".into()));

    leave_to_slurm("r2");
    agents.iter().for_each(|agent| cluster.start(agent));
    cluster.wait_for_output(nodes, "r1n1 drain r1n2 drain");
    cluster.ok("scontrol update NodeName=r1n[1-2] State=RESUME");
    cluster.wait_for_state(waiting, "COMPLETED");
}
