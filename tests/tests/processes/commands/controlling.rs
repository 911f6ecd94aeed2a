//! The changes that `scontrol` makes, and who may make them.

use muster_tests::cluster::Cluster;
use muster_tests::shell::is_root;

use super::{occupy, read_through};

#[test]
fn jobs_nodes_partitions_and_licenses_are_changed() {
    read_through(&[holds, order, suspension, drains, partitions, licenses, rights]);
}

fn holds(cluster: &Cluster) {
    let job = cluster.submit("-b tomorrow --wrap true");
    let shown = || cluster.ok("squeue -h -o '%j %l %r'");
    cluster.ok(&format!("scontrol hold {job}"));
    assert_eq!(shown(), "wrap 1:00:00 JobHeldAdmin");
    cluster.ok(&format!("scontrol update JobId={job} Deadline=now+1week && scontrol update JobId={job} Deadline="));
    assert!(cluster.ok(&format!("scontrol show job {job}")).contains(" Deadline=N/A"));
    cluster.ok(&format!("scontrol uhold {job} && scontrol update JobId={job} JobName=new TimeLimit=20 StartTime=now"));
    cluster.fails(&format!("scontrol update JobId={job} Name=x Partition=nosuch"), "Invalid partition name");
    assert_eq!(shown(), "new 20:00 JobHeldUser");
    cluster.ok("scontrol release Name=new");
    cluster.wait_for_state(job, "COMPLETED");
    cluster.fails(&format!("scontrol hold {job}"), "Job has already finished");
}

fn order(cluster: &Cluster) {
    let busy = occupy(cluster, "");
    cluster.ok(&format!("scontrol wait_job {busy}"));
    let [_, last] = [(); 2].map(|()| cluster.submit("-N2 --exclusive --wrap true"));
    cluster.ok(&format!("scontrol top {last}"));
    let nice: i32 = cluster.ok(&format!("squeue -h -j {last} -o %y")).parse().unwrap();
    assert!(nice < 0);
    cluster.wait_for_output("squeue -h -t PD -S S -o %i | head -1", &last.to_string());
    cluster.fails(&format!("scontrol top {busy}"), "Job is no longer pending execution");
    cluster.fails(&format!("scontrol wait_job {last}"), "no longer running");
    let lines = "oneliner\\nnosuch\\nerrnumstr 2017\\nshow lic sim\\nquit\\nping\\n";
    let answers = cluster.ok(&format!("printf '{lines}' | scontrol; echo $?"));
    let answers: Vec<_> = answers.lines().collect();
    assert!(matches!(answers[..], ["Invalid job id specified", record, "1"] if record.contains("sim Total=")));
}

fn suspension(cluster: &Cluster) {
    let job = occupy(cluster, "");
    for (command, state) in [("suspend", "SUSPENDED"), ("resume", "RUNNING"), ("requeuehold", "PENDING")] {
        cluster.ok(&format!("scontrol {command} {job}"));
        cluster.wait_for_state(job, state);
    }
    assert_eq!(cluster.ok("squeue -h -O restartcnt:=,reason:"), "1=job requeued in held state");
    cluster.fails(&format!("scontrol requeue {job}"), "Job is pending execution");
}

fn drains(cluster: &Cluster) {
    cluster.fails("scontrol update NodeName=n2 State=DRAIN", "You must specify a reason");
    cluster.fails("scontrol update NodeName=n[2-3] State=DOWN Reason=x", "Invalid node name specified");
    cluster.ok("scontrol update NodeName=n2 State=DRAIN Reason='bad disk'");
    assert_eq!(cluster.ok("sinfo -hR -o '%E %T %N'"), "bad disk drained n2");
    let job = cluster.submit("-w n2 --wrap true");
    cluster.wait_for_output("squeue -h -o %r", "ReqNodeNotAvail, UnavailableNodes:n2");
    cluster.ok("scontrol update NodeName=all State=RESUME");
    cluster.wait_for_state(job, "COMPLETED");
}

fn partitions(cluster: &Cluster) {
    cluster.ok("scontrol update PartitionName=short State=DRAIN MaxTime=5");
    assert_eq!(cluster.ok("sinfo -h -p short -o '%a %l'"), "drain 5:00");
    cluster.fails("sbatch -p short --wrap true", "Required partition not available");
    cluster.fails("scontrol update PartitionName=short MaxTime=soon", "MaxTime");
}

fn licenses(cluster: &Cluster) {
    cluster.ok("scontrol update LicenseName=sim Total=5 && scontrol reconfigure");
    assert!(cluster.ok("scontrol -o show lic sim").starts_with("LicenseName=sim Total=5 Used=0 Free=5 "));
    cluster.fails("scontrol update LicenseName=other Total=1", "Invalid license specification");
}

fn rights(cluster: &Cluster) {
    if !is_root("what another user may not do") {
        return;
    }
    let job = occupy(cluster, "");
    for (line, status, text) in [
        (&*format!("scancel {job}"), 210, "Access/permission denied"),
        (&format!("scontrol hold {job}"), 1, "slurm_suspend error: Invalid user id"),
        (&format!("scontrol write batch_script {job} -"), 1, "job script retrieval failed"),
        (&format!("scontrol requeue {job}"), 1, "Access/permission denied for job"),
        ("scontrol update NodeName=n1 State=DRAIN Reason=x", 1, "slurm_update error: Invalid user id"),
        ("scontrol reconfigure", 1, "slurm_reconfigure error: Invalid user id"),
    ] {
        let ran = cluster.run_as("nobody", line);
        assert!(ran.code == Some(status) && ran.stderr.contains(text), "{line}: {ran:?}");
    }
    assert_eq!(cluster.run_as("nobody", "squeue -h -o '%T %r'").stdout, "RUNNING None\n");
}
