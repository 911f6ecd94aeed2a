//! GPUs, with stand-in device files.

use muster_tests::cluster::Cluster;
use muster_tests::shell::{Shell, is_root};

use super::{expect, read_through};

/// `keys` are further lines of slurm.conf, and `make` makes a device file of `$i`.
fn cluster(keys: &str, make: &str) -> Cluster {
    let shell = Shell::default();
    shell.write("site/slurm.conf", &format!("GresTypes=gpu\nNodeName=n1 CPUs=8 RealMemory=8000 Gres=gpu:4\n{keys}"));
    shell.write("site/gres.conf", &format!("Name=gpu File={}/gpu[0-3]", shell.dir().display()));
    shell.write("site/cgroup.conf", "ConstrainDevices=yes");
    shell.ok(&format!("for i in 0 1 2 3; do {make}; done"));
    Cluster::within(shell, "--replicas 1 --conf site/slurm.conf")
}

#[test]
fn no_two_jobs_or_tasks_have_one_gpu() {
    read_through(&cluster("SlurmdTimeout=8", "touch gpu$i"), &[sharing, vanishing]);
}

fn sharing(cluster: &Cluster) {
    cluster.submit("--gres=gpu:1 -o first --wrap 'echo $CUDA_VISIBLE_DEVICES $ROCR_VISIBLE_DEVICES; sleep 600'");
    cluster.wait_for_output("cat first", "0 0");
    let visible = "sh -c 'echo $CUDA_VISIBLE_DEVICES/$ROCR_VISIBLE_DEVICES'";
    expect(cluster, &format!("srun -Q -n2 --gres=gpu:2 {visible}"), 0, &["1,2/1,2", "1,2/1,2"], &[]);
    cluster.wait_for_output("squeue -h | wc -l", "1");
    expect(cluster, &format!("srun -Q -l -n3 --gpus-per-task=1 {visible}"), 0, &["0: 1/1", "1: 2/2", "2: 3/3"], &[]);
    let step = "srun -n1 --exact --gres=gpu:1 sh -c 'echo $CUDA_VISIBLE_DEVICES >>steps; until [ $(wc -l <steps) = 3 ]; do sleep 0.05; done'";
    cluster.write(
        "three.sh",
        &format!("#!/bin/sh\nfor i in 1 2 3; do {step} & done; wait; srun -n1 --gres=none {visible}"),
    );
    cluster.ok("sbatch -W -n3 --gres=gpu:3 -o last three.sh");
    assert_eq!(cluster.ok("sort steps | xargs; cat last"), "1 2 3\n/");
}

fn vanishing(cluster: &Cluster) {
    cluster.ok("rm gpu2");
    cluster.wait_for_output(
        "sinfo -h -o '%T %E' | cut -d: -f1",
        "drained gres/gpu count reported lower than configured (3 < 4)",
    );
    cluster.ok("touch gpu2");
    cluster.wait_for_output("sinfo -h -o %T", "idle");
}

#[test]
fn a_job_can_open_only_its_own_gpus() {
    if !is_root("device confinement") {
        return;
    }
    // Nothing drives these numbers, which are for local use. So an open that is allowed finds no device.
    let cluster = cluster("TaskPlugin=task/cgroup", "mknod -m 666 gpu$i c 120 $i");
    if cluster.read("c/log/agent-n1.log").contains("not enforcing") {
        return println!("skipped: device confinement (needs a devices cgroup)");
    }
    cluster.write(
        "try",
        "for i in 0 1 2 3; do cat gpu$i 2>&1 | grep -q 'not permitted' || printf $i; done; echo /$CUDA_VISIBLE_DEVICES",
    );
    cluster.submit("--gres=gpu:1 -o first --wrap 'sh try; sleep 600'");
    cluster.wait_for_output("cat first", "0/0");
    cluster.ok("sbatch -W --gres=gpu:2 -o second --wrap 'sh try; srun --gres=gpu:1 sh try'");
    assert_eq!(cluster.ok("cat second; srun -Q sh try"), "12/0,1\n1/0\n/");
}
