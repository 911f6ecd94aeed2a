//! Power saving, with programs that stop and start a cluster's agents.

use muster_tests::cluster::Cluster;
use muster_tests::shell::{Shell, binaries};

/// Node n3 never comes up.
fn saving(replicas: u32, settings: &str) -> Cluster {
    let shell = Shell::default();
    let (dir, muster) = (shell.dir().display(), binaries().join("muster"));
    let programs = [
        ("Suspend", "kill $(cat c/pid/agent-$node)".into()),
        (
            "Resume",
            format!(
                "[ $node = n3 ] || {{ until [ ! -e slow ]; do sleep 0.1; done; {} dev start c agent-$node; }}",
                muster.display()
            ),
        ),
        ("ResumeFail", "true".into()),
    ];
    let mut conf = format!("NodeName=n[1-3] CPUs=2 RealMemory=1000\nSuspendTimeout=1\n{settings}\n");
    for (name, action) in programs {
        let nodes = format!("$({} scontrol show hostnames $1)", muster.display());
        shell.write(
            name,
            &format!("#!/bin/sh\ncd {dir}\necho {name} $1 >>calls\nfor node in {nodes}; do {action}; done\n"),
        );
        conf += &format!("{name}Program={dir}/{name}\n");
    }
    shell.write("slurm.conf", &conf);
    shell.ok("chmod +x Suspend Resume ResumeFail");
    Cluster::within(shell, &format!("--replicas {replicas} --conf slurm.conf"))
}

const STATES: &str = "sinfo -hN -o %t | xargs";

#[test]
fn an_idle_node_is_powered_down_and_up_again_for_a_job_across_a_failover() {
    let cluster = saving(3, "SuspendTime=3\nSuspendExcNodes=n[1,3]");
    cluster.wait_for_output(STATES, "idle idle~ idle");
    assert_eq!(cluster.ok("srun -N2 printenv SLURM_JOB_NODELIST | uniq"), "n[1,3]", "nodes that are on come first");

    cluster.write("slow", "");
    let job = cluster.submit("-w n[1-2] -o out --wrap 'srun printenv SLURMD_NODENAME | sort'");
    cluster.wait_for_output(STATES, "mix mix# idle");
    assert_eq!(cluster.ok("squeue -h -t CF -o '%i %T'"), format!("{job} CONFIGURING"));
    assert!(cluster.ok(&format!("muster why {job}")).ends_with("nothing of it starts before n2 has powered up"));
    cluster.wait_for_lines("calls", 2);
    cluster.kill(&cluster.leader());
    cluster.wait_for_lines("calls", 3);
    assert_eq!(cluster.read("out"), "");
    cluster.ok("rm slow");
    cluster.wait_for_state(job, "COMPLETED");
    assert_eq!(cluster.read("out"), "n1\nn2\n");
    cluster.wait_for_output(STATES, "idle idle~ idle");
    assert_eq!(cluster.ok("xargs <calls"), "Suspend n2 Resume n2 Resume n2 Suspend n2");
}

#[test]
fn a_node_that_does_not_come_up_is_set_down_and_its_job_goes_elsewhere() {
    let cluster = saving(1, "ResumeTimeout=3");
    cluster
        .ok("scontrol update NodeName=n3 State=POWER_DOWN; scontrol update NodeName=n[1-2] State=DRAIN Reason=later");
    cluster.wait_for_output(STATES, "drain drain idle~");
    let job = cluster.submit("--no-requeue --wrap true");
    cluster.wait_for_output("sinfo -h -n n3 -o '%t %E'", "down~ ResumeTimeout reached");
    cluster.ok("scontrol update NodeName=n1 State=RESUME");
    cluster.wait_for_state(job, "COMPLETED");
    cluster.wait_for_output("xargs <calls", "Suspend n3 Resume n3 ResumeFail n3");
}

#[test]
fn a_node_that_its_program_left_running_still_takes_its_job() {
    let cluster =
        Cluster::with_conf("SuspendProgram=/bin/false\nResumeProgram=/bin/true\nSuspendTimeout=1\nResumeTimeout=600");
    cluster.ok("scontrol update NodeName=n1 State=POWER_DOWN");
    cluster.wait_for_output(STATES, "idle~ idle");
    assert_eq!(cluster.ok("srun -w n1 printenv SLURMD_NODENAME"), "n1");
}
