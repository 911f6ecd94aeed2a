//! Agents that restart, fall silent or lose their replica, and nodes that lack a device.

use std::time::Instant;

use muster_tests::cluster::Cluster;

/// Notes its node, waits for `NAME.go`, and exits with its second argument.
const JOB: &str = "#!/bin/sh\n#SBATCH -o /dev/null\n\
    echo $SLURMD_NODENAME $$ >>$1.log\nuntil [ -e $1.go ]; do sleep 0.05; done\ntouch $1.end\nexit $2\n";

/// The replica that a node's agent attached to last.
fn replica_of(node: &str) -> String {
    format!("grep -o 'attached to .*' c/log/agent-{node}.log | tail -1 | cut -d' ' -f3")
}

#[test]
fn a_restarted_agent_adopts_its_jobs() {
    let cluster = Cluster::up("--replicas 1 --nodes 1");
    cluster.write("job.sh", JOB);
    let [ending, lasting, cancelled] = ["ending 3", "lasting 0", "cancelled 0"].map(|arguments| {
        let job = cluster.submit(&format!("job.sh {arguments}"));
        cluster.wait_for_lines(&format!("{}.log", arguments.split(' ').next().unwrap()), 1);
        job
    });
    cluster.kill("agent-n1");
    cluster.write("ending.go", "");
    cluster.wait_for_output("ls ending.end", "ending.end");
    cluster.ok(&format!("scancel {cancelled}"));
    assert_eq!([ending, cancelled].map(|job| cluster.fields(job, "%T")), ["RUNNING", "COMPLETING"]);

    cluster.start("agent-n1");
    cluster.wait_for_state(ending, "FAILED");
    assert!(cluster.ok(&format!("scontrol show job {ending}")).contains("ExitCode=3:0"));
    cluster.wait_for_state(cancelled, "CANCELLED");
    cluster.fails("kill -0 $(cut -d' ' -f2 cancelled.log)", "No such process");

    cluster.signal("agent-n1", "TERM");
    cluster.start("agent-n1");
    cluster.write("lasting.go", "");
    cluster.wait_for_state(lasting, "COMPLETED");
    assert_eq!(cluster.ok("cat *.log | wc -l"), "3", "no job ran twice");
}

#[test]
fn a_failed_nodes_jobs_are_requeued_and_killed_when_it_returns() {
    let cluster = Cluster::with_conf("SlurmdTimeout=4\nReturnToService=1\nLicenses=sim:1");
    cluster.write("job.sh", JOB);
    cluster.ok("scontrol update NodeName=n2 State=DRAIN Reason=later");
    let (moved, lost) = (cluster.submit("-L sim job.sh moved 0"), cluster.submit("--no-requeue job.sh lost 0"));
    cluster.wait_for_output("cut -d' ' -f1 moved.log lost.log", "n1\nn1");
    cluster.ok("scontrol update NodeName=n2 State=RESUME");

    cluster.signal("agent-n1", "STOP");
    cluster.wait_for_state(lost, "NODE_FAIL");
    assert_eq!(cluster.ok("sinfo -h -n n1 -o '%T %E'"), "down* Not responding");
    cluster.wait_for_lines("moved.log", 2);
    assert_eq!(cluster.fields(moved, "%T %N"), "RUNNING n2");
    assert!(cluster.ok(&format!("scontrol show job {moved}")).contains("Restarts=1"));

    cluster.signal("agent-n1", "CONT");
    cluster.wait_for_output("sinfo -h -n n1 -o %T", "idle");
    let alive = "cat moved.log lost.log | while read node pid; do ! test -e /proc/$pid || echo $node; done";
    cluster.wait_for_output(alive, "n2");
    cluster.write("moved.go", "");
    cluster.wait_for_state(moved, "COMPLETED");
}

#[test]
fn a_node_leaves_a_frozen_replica_and_keeps_its_job() {
    let cluster = Cluster::up("--nodes 1");
    cluster.write("job.sh", JOB);
    let job = cluster.submit("job.sh kept 0");
    cluster.wait_for_lines("kept.log", 1);
    let frozen = cluster.ok(&replica_of("n1"));
    cluster.signal(&frozen, "STOP");
    let since = Instant::now();
    cluster.wait_for_output(&format!("test $({}) != {frozen}", replica_of("n1")), "");
    println!("measured: from SIGSTOP of a replica until its node is attached to another: {:.2?}", since.elapsed());
    cluster.write("kept.go", "");
    cluster.wait_for_state(job, "COMPLETED");
    assert_eq!(cluster.read("kept.log").lines().count(), 1);
}

#[test]
fn a_node_without_its_device_stays_drained_across_a_restart() {
    let cluster = Cluster::with_conf("SlurmdTimeout=40\nGresTypes=gpu\nNodeName=n1 CPUs=4 RealMemory=8000");
    cluster.ok("sed -i 's/^NodeName=n1/& Gres=gpu:1/' $SLURM_CONF && echo Name=gpu File=$PWD/gpu0 >c/etc/gres.conf");
    cluster.ok("scontrol reconfigure");
    cluster.wait_for_output("sinfo -h -o %T", "drained");
    // Its time would change if the node were drained anew.
    let reason = cluster.ok("sinfo -h -o '%H %E'");
    assert!(reason.contains("gpu0"), "{reason}");
    let job = cluster.submit("-o /dev/null --gres=gpu:1 --wrap true");

    cluster.kill("agent-n1");
    cluster.wait_for_output("sinfo -h -o %T", "drained*");
    cluster.start("agent-n1");
    cluster.wait_for_output("sinfo -h -o %T", "drained");
    assert_eq!(cluster.ok("sinfo -h -o '%H %E'"), reason);
    assert_eq!(cluster.fields(job, "%T"), "PENDING");

    cluster.write("gpu0", "");
    cluster.kill("agent-n1");
    cluster.start("agent-n1");
    cluster.wait_for_state(job, "COMPLETED");
}

#[test]
fn a_login_agent_that_was_told_of_one_replica_outlives_it() {
    let cluster = Cluster::up("--nodes 1");
    let agent = "MUSTER_LOG=muster_agent=debug muster-agent --identity c/identity/agent-login --socket own.sock \
        --controller $(head -1 c/run/controllers) 2>own.log";
    cluster.ok(&format!(
        "{agent} & trap \"kill $!\" EXIT
        until grep -qs 'committed list' own.log; do sleep 0.05; done
        kill -9 $(<c/pid/controller-1) && MUSTER_SOCKET=$PWD/own.sock sbatch --wait -o /dev/null --wrap true"
    ));
}
