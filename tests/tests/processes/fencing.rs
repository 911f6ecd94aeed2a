//! What becomes of jobs when nodes or replicas freeze, under each `NodeLossPolicy` and under the brake.

use muster_tests::cluster::Cluster;

/// Notes in `ticks` which run is alive, until there is a file `go`. Only SIGKILL stops it sooner.
const JOB: &str = "#!/bin/sh\n#SBATCH -o out --open-mode=append -L sim\ntrap '' TERM\necho $$ >>pids\n\
    until [ -e go ]; do echo ${SLURM_RESTART_COUNT:-0} >>ticks; sleep 0.05; done\n";
const FENCED: &str = "DUE TO NODE FAILURE: THE NODE'S LEASE RAN OUT";
const FIRST_RUN_IS_GONE: &str = "! test -e /proc/$(head -1 pids)";

/// A cluster with job 1 running on n1.
fn running(replicas: u32, lines: &str) -> Cluster {
    let conf = format!("SlurmdTimeout=6\nReturnToService=1\nLicenses=sim:1\n{lines}");
    let options = format!("--replicas {replicas} --conf site/slurm.conf");
    let cluster = Cluster::with_files(&options, &[("site/slurm.conf", &conf), ("job.sh", JOB)]);
    cluster.submit("job.sh");
    cluster.wait_for_output("uniq ticks", "0");
    assert_eq!(cluster.fields(1, "%N"), "n1");
    cluster
}

/// Waits for a second run, and says whether the first was alive after that began.
fn runs_overlap(cluster: &Cluster) -> bool {
    cluster.wait_for_output("test $(grep -c 1 ticks) -ge 20", "");
    cluster.ok("uniq ticks") != "0\n1"
}

fn signal_replicas(cluster: &Cluster, signal: &str) {
    (1..=3).for_each(|number| cluster.signal(&format!("controller-{number}"), signal));
}

/// Waits for the first run to have lived through twice its node's timeout, from now.
fn outlive_the_timeout(cluster: &Cluster) {
    let enough = cluster.read("ticks").lines().count() + 240;
    cluster.wait_for_output(&format!("test $(grep -c 0 ticks) -ge {enough}"), "");
}

fn finish(cluster: &Cluster, restarts: u32) {
    cluster.write("go", "");
    cluster.wait_for_state(1, "COMPLETED");
    assert!(cluster.ok("scontrol show job 1").contains(&format!("Restarts={restarts} ")));
}

#[test]
fn a_frozen_agents_run_overlaps_the_next_unless_it_is_fenced() {
    for (policy, overlap) in [("requeue", true), ("fence", false)] {
        let cluster = running(1, &format!("NodeLossPolicy={policy}"));
        cluster.signal("agent-n1", "STOP");
        let overlapped = runs_overlap(&cluster);
        cluster.signal("agent-n1", "CONT");
        assert_eq!((overlapped, cluster.read("out").contains(FENCED)), (overlap, !overlap), "{policy}");
        finish(&cluster, 1);
    }
}

#[test]
fn without_fencing_a_run_outlives_frozen_replicas() {
    let cluster = running(3, "");
    signal_replicas(&cluster, "STOP");
    outlive_the_timeout(&cluster);
    signal_replicas(&cluster, "CONT");
    finish(&cluster, 0);
}

#[test]
fn a_lease_outlasts_a_leader_and_an_agent_but_not_frozen_replicas() {
    let cluster = running(3, "NodeLossPolicy=fence");
    let leader = cluster.leader();
    for daemon in [&leader, "agent-n1"] {
        cluster.kill(daemon);
        cluster.start(daemon);
    }
    outlive_the_timeout(&cluster);
    signal_replicas(&cluster, "STOP");
    cluster.wait_for_output(FIRST_RUN_IS_GONE, "");
    signal_replicas(&cluster, "CONT");
    assert!(!runs_overlap(&cluster) && cluster.read("out").contains(FENCED));
    finish(&cluster, 1);
}

#[test]
fn neither_an_administrator_nor_a_shorter_timeout_cuts_a_lease_short() {
    let cluster = running(1, "NodeLossPolicy=fence\nSlurmdTimeout=16");
    cluster.signal("agent-n1", "STOP");
    cluster.ok("echo SlurmdTimeout=4 >>$SLURM_CONF && scontrol reconfigure");
    cluster.ok("scontrol update NodeName=n1 State=DOWN Reason=odd");
    assert_eq!(cluster.fields(1, "%T"), "COMPLETING");
    let overlapped = runs_overlap(&cluster);
    cluster.signal("agent-n1", "CONT");
    assert!(!overlapped);
    finish(&cluster, 1);
}

#[test]
fn a_run_that_its_agent_has_lost_track_of_is_waited_out() {
    let cluster = running(1, "NodeLossPolicy=fence");
    cluster.kill("agent-n1");
    cluster.ok("spool=$(tr '\\0' '\\n' </proc/$(<pids)/environ | sed -n 's|^MUSTER_RUN=\\(.*\\)/runs/.*|\\1|p')
        test -d \"$spool/runs\" && mv \"$spool\" lost-spool");
    cluster.start("agent-n1");
    assert!(!runs_overlap(&cluster));
    finish(&cluster, 1);
}

#[test]
fn the_brake_keeps_a_job_while_all_nodes_are_silent() {
    let cluster = running(1, "NodeLossBrakeMinNodes=2");
    let signal_agents = |signal| ["agent-n1", "agent-n2"].map(|agent| cluster.signal(agent, signal));
    signal_agents("STOP");
    outlive_the_timeout(&cluster);
    let (nodes, job) = (cluster.ok("sinfo -h -N -o %T"), cluster.fields(1, "%T"));
    signal_agents("CONT");
    assert_eq!((nodes.as_str(), job.as_str()), ("mixed*\nidle*", "RUNNING"));
    assert_eq!(cluster.ok("grep -c 'ERROR.*too many nodes are silent' c/log/controller-1.log"), "1");
    finish(&cluster, 0);
}
