//! `salloc`, steps that share a job, and jobs whose command has gone.

use muster_tests::cluster::Cluster;
use muster_tests::shell::is_root;

use super::{Background, expect, latest, read_through, wait_for_death};

#[test]
fn a_job_lasts_as_long_as_its_command() {
    let cluster = Cluster::with_conf("KillWait=2");
    read_through(&cluster, &[salloc, sharing, waiting, abandoned, others]);
}

fn salloc(cluster: &Cluster) {
    let told = ["salloc: Granted job allocation 1", "salloc: Relinquishing job allocation 1"];
    expect(cluster, "salloc -N2 -n5 sh -c 'echo $SLURM_TASKS_PER_NODE; exit 5'", 5, &["4,1"], &told);
    cluster.wait_for_state(1, "FAILED");
    expect(cluster, "salloc -Q absent", 1, &[], &["salloc: error: _fork_command: Unable to find command \"absent\""]);
    expect(cluster, "salloc -Q -n2 srun -n3 true", 1, &[], &["*for job 3: More processors requested than permitted"]);
    expect(cluster, "salloc -Q -N1 srun -N2 true", 1, &[], &["srun: error: Only allocated 1 nodes asked for 2"]);
    // The job's first node places a step that it has no part in.
    expect(cluster, "salloc -Q -N2 srun -N1 -w n2 printenv SLURMD_NODENAME", 0, &["n2"], &[]);

    cluster.ok("salloc -Q --no-shell");
    let job = latest(cluster);
    assert_eq!(cluster.ok(&format!("for i in 1 2; do srun --jobid={job} printenv SLURM_STEP_ID; done")), "0\n1");
    cluster.ok(&format!("scancel {job}"));
    cluster.wait_for_state(job, "CANCELLED");
    cluster.fails(&format!("srun --jobid={job} true"), &format!("Slurm job {job} has expired"));

    let salloc = Background::start(cluster, "salloc -K sh -c 'echo >up; exec sleep 600'");
    cluster.wait_for_lines("up", 1);
    cluster.ok(&format!("scancel {}", latest(cluster)));
    assert_eq!(salloc.status(), 1);
    expect(cluster, "cat errors", 0, &["*Granted*", "salloc: Job allocation * has been revoked."], &[]);

    // A step that is left behind ends with the job, on every node.
    cluster.ok("salloc -Q -N2 sh -c \"srun sh -c 'echo \\$\\$ >left\\$SLURM_PROCID; exec sleep 600' 2>/dev/null &
        until [ -s left0 -a -s left1 ]; do sleep 0.05; done\"");
    cluster.wait_for_state(latest(cluster), "COMPLETED");
    ["left0", "left1"].into_iter().for_each(|file| wait_for_death(cluster, file));
}

fn sharing(cluster: &Cluster) {
    cluster.write(
        "share.sh",
        "#!/bin/sh
        hold() { srun -n1 --exact sh -c \"echo $1 >>order; until [ -e go ]; do sleep 0.05; done; echo end >>order\"; }
        hold a & hold b &
        until [ \"$(cat order | wc -l)\" = 2 ]; do sleep 0.05; done
        srun --overlap -n2 echo overlap >>order
        srun -I -n1 --exact true
        srun -n2 echo whole >>order 2>waited &
        until [ -s waited ]; do sleep 0.05; done
        touch go; wait",
    );
    cluster.ok(": >order; sbatch -W -n2 -o shared share.sh");
    assert_eq!(cluster.ok("tail -n +3 order | xargs"), "overlap overlap end end whole whole");
    expect(cluster, "cat shared", 0, &["srun: error: Unable to create step for job *: Requested nodes are busy"], &[]);
    expect(
        cluster,
        "cat waited",
        0,
        &["srun: Job * step creation temporarily disabled, *", "srun: Step created *"],
        &[],
    );
}

fn waiting(cluster: &Cluster) {
    let blocker = cluster.submit("-N2 --exclusive --wrap 'sleep 600'");
    cluster.wait_for_state(blocker, "RUNNING");
    expect(cluster, "srun -I true", 1, &[], &["srun: error: Unable to allocate resources: Requested nodes are busy"]);
    for (signal, status) in [("INT", 1), ("KILL", 137)] {
        let srun = Background::start(cluster, "srun true");
        cluster.wait_for_output(
            "cat errors; wc -w </proc/$(<background)/task/$(<background)/children",
            &queued(cluster, "\n1"),
        );
        srun.signal(cluster, signal);
        assert_eq!(srun.status(), status);
        cluster.wait_for_state(latest(cluster), "CANCELLED");
    }
    let srun = Background::start(cluster, "srun echo ran >late");
    cluster.wait_for_output("cat errors", &queued(cluster, ""));
    cluster.ok(&format!("scancel {blocker}"));
    assert_eq!((srun.status(), cluster.read("late")), (0, "ran\n".into()));
    assert!(cluster.read("errors").ends_with("has been allocated resources\n"));
}

/// What the one waiting `srun` has said, and `more`.
fn queued(cluster: &Cluster, more: &str) -> String {
    cluster.wait_for_output("squeue -h -t PD | wc -l", "1");
    format!("srun: job {} queued and waiting for resources{more}", latest(cluster))
}

fn abandoned(cluster: &Cluster) {
    for command in ["srun -N2", "salloc -N2 srun"] {
        cluster.ok("rm -f task0 task1");
        let holder =
            Background::start(cluster, &format!("{command} sh -c 'echo $$ >task$SLURM_PROCID; exec sleep 600'"));
        ["task0", "task1"].into_iter().for_each(|file| cluster.wait_for_lines(file, 1));
        holder.signal(cluster, "KILL");
        holder.status();
        let job = latest(cluster);
        cluster.wait_for_state(job, "CANCELLED");
        assert!(cluster.ok(&format!("muster why {job}")).contains("its srun or salloc has died"));
        ["task0", "task1"].into_iter().for_each(|file| wait_for_death(cluster, file));
    }
    // Here the node hangs in opening the task's file.
    cluster.ok("mkfifo pipe0");
    let srun = Background::start(cluster, "srun -o pipe%t true");
    cluster.wait_for_output("squeue -h -s -o %j", "true");
    srun.signal(cluster, "KILL");
    srun.status();
    cluster.wait_for_state(latest(cluster), "CANCELLED");
}

fn others(cluster: &Cluster) {
    if !is_root("steps in another user's job") {
        return;
    }
    let job = cluster.submit_as("daemon", "-w n1 -o theirs --wrap 'srun sh -c \"id -un; sleep 600\"'");
    cluster.wait_for_output("cat theirs", "daemon");
    let step = format!("srun --jobid={job} --overlap id -un");
    assert_eq!(cluster.run_as("daemon", &step).stdout, "daemon\n");
    for line in [step.clone(), format!("sattach {job}.0"), format!("sbcast -j {job} theirs $PWD/copy")] {
        cluster.fails_as("nobody", &line, "Access/permission denied");
        cluster.fails(&line, "Access/permission denied");
    }
    cluster.fails_as("nobody", &format!("scancel {job}.0"), "Access/permission denied");
    // Root on another node could otherwise enter any job by claiming to be its owner.
    let contact = cluster.run_as("daemon", &format!("srun --jobid={job} --overlap printenv MUSTER_ALLOCATION")).stdout;
    let elsewhere = format!("MUSTER_ALLOCATION={} MUSTER_SOCKET=$PWD/c/run/n2.sock {step}", contact.trim());
    cluster.fails_as("daemon", &elsewhere, "Access/permission denied");

    cluster.ok("echo secret >protected; chmod 644 protected; for name in link link-0; do ln -s protected $name; done");
    let script = cluster.submit_as("daemon", "-o link --wrap 'echo spoilt'");
    cluster.wait_for_state(script, "FAILED");
    for report in [format!("scontrol show job {script}"), format!("muster why {script}")] {
        assert!(cluster.ok(&report).contains("Permission denied"), "{report}");
    }
    for options in ["-o link-%t", "-l -o link-%t", "-e link-%t --open-mode=append", "-o link"] {
        cluster.fails_as("daemon", &format!("srun {options} echo spoilt"), "Permission denied");
    }
    cluster.run_as("daemon", "salloc sbcast -f theirs $PWD/link");
    // The notice of a job's end is written later, and by name.
    cluster.run_as("daemon", "ln -sf protected theirs");
    cluster.ok(&format!("scancel {job}"));
    cluster.wait_for_state(job, "CANCELLED");
    assert_eq!(cluster.ok("cat protected; sinfo -h -o %E"), "secret\nnone");
}
