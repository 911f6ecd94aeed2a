//! What one user may do to another's jobs and to the cluster, from a login host and from a node.

use muster_tests::cluster::Cluster;
use muster_tests::shell::is_root;

const DENIED: &str = "Access/permission denied";

#[test]
fn only_the_owner_or_an_administrator_touches_a_job() {
    if !is_root("rights between users") {
        return;
    }
    let cluster = Cluster::with_conf("SlurmUser=bin\nLicenses=sim:1");
    let job = cluster.submit_as("daemon", "-J mine -o out --wrap 'id -un; exec sleep 600'");
    let held = cluster.submit_as("daemon", "--hold --wrap true");
    cluster.wait_for_output("cat out && stat -c %U out", "daemon\ndaemon");

    let script = format!("scontrol write batch_script {job} -");
    let on_jobs = [
        format!("scancel {job}"),
        format!("scancel -f -s USR1 {job}"),
        format!("scontrol requeue {job}"),
        format!("scontrol suspend {job}"),
        format!("scontrol update JobId={job} JobName=theirs"),
        format!("scontrol release {held}"),
        script.clone(),
    ];
    let on_cluster = [
        "scontrol update NodeName=n1 State=DRAIN Reason=mine",
        "scontrol update PartitionName=debug State=DOWN",
        "scontrol update LicenseName=sim Total=9",
        "scontrol reconfigure",
    ];
    let applied = || cluster.ok("squeue -o '%i %u %j %T %r'; sinfo; scontrol show lic; muster config history");
    let before = applied();
    for line in on_jobs.iter().map(String::as_str).chain(on_cluster) {
        // A name in the environment claims nothing.
        let ran = cluster.run_as("nobody", &format!("USER=root LOGNAME=root {line}"));
        let is_refused = [DENIED, "Invalid user id"].iter().any(|cause| ran.stderr.contains(cause));
        assert!(is_refused && ran.code != Some(0) && ran.stdout.is_empty(), "`{line}`: {ran:#?}");
    }
    assert_eq!(applied(), before);

    assert_eq!(cluster.run_as("nobody", &format!("squeue -h -j {job} -o %u")).stdout, "daemon\n");
    assert!(cluster.run_as("daemon", &script).stdout.contains("id -un"));
    for (user, job) in [("daemon", held), ("bin", job)] {
        assert_eq!(cluster.run_as(user, &format!("scancel {job}")).code, Some(0));
        cluster.wait_for_state(job, "CANCELLED");
    }
}

#[test]
fn a_node_vouches_only_for_the_owners_of_its_jobs() {
    if !is_root("rights on a compute node") {
        return;
    }
    let cluster = Cluster::up("--replicas 1");
    let on = |node: &str, line: &str| format!("MUSTER_SOCKET=$PWD/c/run/{node}.sock {line}");
    let submit = "sbatch --parsable --hold --wrap true";
    cluster.submit_as("daemon", &format!("-w n1 -o inner --wrap '{submit}; exec sleep 600'"));
    cluster.wait_for_lines("inner", 1);
    let inner = cluster.read("inner").trim().parse().unwrap();
    assert_eq!(cluster.fields(inner, "%u"), "daemon");

    cluster.fails_as("daemon", &on("n2", submit), "has no job on n2");
    cluster.fails_as("nobody", &on("n1", submit), "has no job on n1");
    cluster.fails(&on("n1", submit), "use a login node");
    cluster.fails(&on("n1", &format!("scancel {inner}")), DENIED);
    cluster.fails(&on("n1", "scontrol update NodeName=n2 State=DRAIN Reason=theirs"), "only an administrator");
    cluster.ok(&on("n1", "scontrol update NodeName=n1 State=DRAIN Reason=unwell"));
    assert_eq!(cluster.ok("sinfo -h -N -o %T | xargs"), "draining idle");
}
