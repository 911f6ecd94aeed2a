//! Heterogeneous jobs, from their submission to history.

use muster_tests::cluster::Cluster;

use super::{expect, read_through, site};

const CONF: &str = "NodeName=n[1-3] CPUs=4 RealMemory=1000
PartitionName=debug Nodes=ALL Default=YES
JobSubmitPlugins=lua";

const POLICY: &str = r#"
function slurm_job_submit(job, partitions, uid)
    job.comment = "offset " .. string.format("%d", job.het_job_offset)
    if job.name == "refused" then return slurm.ERROR end
    return slurm.SUCCESS
end"#;

const SCRIPT: &str = r#"#!/bin/bash
#SBATCH -J both -n1 -c2 -w n3 -o out
#SBATCH hetjob
#SBATCH -N2 -n3 --mem=10
echo $SLURM_JOB_ID $SLURM_HET_SIZE $SLURM_JOB_ID_HET_GROUP_1 $SLURM_JOB_NODELIST_HET_GROUP_1 $SLURM_NTASKS_HET_GROUP_1
show='echo $0 $SLURM_JOB_ID $SLURM_PROCID/$SLURM_NTASKS $SLURMD_NODENAME ${SLURM_CPUS_PER_TASK:-none}'
srun bash -c "$show" default
srun --het-group=1 -N1 -n1 -r1 bash -c "$show" second
srun -o 'part-%j' bash -c "$show" a : -n2 bash -c "$show" b
srun --het-group=1 -N1 -n1 srun --overlap bash -c "$show" nested
sbcast /etc/hostname "$PWD/copy" --force && echo copied
srun --het-group=2 true
exit 3
"#;

#[test]
fn components_run_as_one_job() {
    let cluster = site(&[("slurm.conf", CONF), ("job_submit.lua", POLICY)]);
    read_through(&cluster, &[a_script, waiting_and_cancelling, srun_and_salloc]);
}

fn a_script(cluster: &Cluster) {
    cluster.write("job.sh", SCRIPT);
    expect(cluster, "sbatch -W job.sh", 3, &["Submitted batch job 1"], &[]);
    let out = [
        "1 2 2 n[1-2] 3",
        "default 1 0/1 n3 2",
        "second 1 0/1 n2 none",
        "nested 1 0/1 n3 2",
        "copied",
        "srun: error: Requested het-group offset exceeds highest hetjob index (2 > 1)",
    ];
    expect(cluster, "cat out", 0, &out, &[]);
    expect(cluster, "cat part-1", 0, &["a 1 0/3 n3 2"], &[]);
    expect(cluster, "cat part-2", 0, &["b 1 1/3 n1 none", "b 1 2/3 n2 none"], &[]);
    let rows = "sacct -nXP -o JobID,JobIDRaw,JobName,Comment,State,ExitCode -j";
    let (first, second) = ("1+0|1|both|offset 0|FAILED|3:0", "1+1|2|both|offset 1|FAILED|3:0");
    expect(cluster, &format!("{rows} 1"), 0, &[first, second], &[]);
    expect(cluster, &format!("{rows} 1+1"), 0, &[second], &[]);
    expect(cluster, &format!("{rows} 1 --whole-hetjob=no"), 0, &[first], &[]);
    expect(cluster, &format!("{rows} 2 --whole-hetjob"), 0, &[first, second], &[]);
}

fn waiting_and_cancelling(cluster: &Cluster) {
    cluster.fails("sbatch -n1 : -J refused --wrap true", "submit policy refused");
    assert_eq!(cluster.submit("-n1 : -H --wrap 'sleep 100'"), 3);
    cluster.wait_for_output("squeue -h -j 3 -S i -o '%i %A %r'", "3+0 3 Resources\n3+1 4 JobHeldUser");
    assert!(cluster.ok("muster why 3+0").contains("3+1"));
    expect(
        cluster,
        "scontrol show job 3+1 | grep Het",
        0,
        &["JobId=4 HetJobId=3 HetJobOffset=1 JobName=wrap", "   HetJobIdSet=3-4"],
        &[],
    );
    let refused = "scancel: error: Kill job error on job id 3+1: Operation not permitted on individual component of *";
    expect(cluster, "scancel 3+1", 60, &[], &[refused, "*cancel job 3 as a whole"]);
    cluster.ok("scontrol release 3");
    cluster.wait_for_output("squeue -h -j 3 -o %T", "RUNNING\nRUNNING");
    cluster.ok("scancel 3+1");
    cluster.wait_for_output("squeue -h -j 3 -o '%i %T'", "3+0 RUNNING");
}

fn srun_and_salloc(cluster: &Cluster) {
    let show = "bash -c 'echo $SLURM_NTASKS $SLURM_NODEID $SLURM_HET_SIZE; exit $SLURM_PROCID'";
    let errors = ["*task 1: Exited with exit code 1", "*task 2: Exited with exit code 2"];
    expect(cluster, &format!("srun -Ql -n1 : -n2 {show}"), 2, &["0: 3 0 2", "1: 3 1 2", "2: 3 1 2"], &errors);
    let nodes = "printenv SLURMD_NODENAME";
    expect(cluster, &format!("salloc -Q -w n2 : -w n1 srun -l --het-group=0-1 {nodes}"), 0, &["0: n2", "1: n1"], &[]);
    expect(cluster, &format!("salloc -Q -w n[1-2] srun -l -N1 {nodes} : -N1 echo b"), 0, &["0: n1", "1: b"], &[]);
    // The end of one part is that of the step.
    let ran =
        cluster.run("salloc -Q -n1 : -n1 bash -c 'srun sleep 100 : bash -c \"scancel $SLURM_JOB_ID+1; sleep 100\"'");
    assert_eq!(ran.code, Some(143), "{ran:#?}");
}
