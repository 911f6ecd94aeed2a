//! What `srun` does with its tasks: layout, streams, exit codes and signals.

use muster_tests::cluster::Cluster;
use muster_tests::shell::wait_for;

use super::{Background, expect, latest, read_through, wait_for_death};

#[test]
fn srun_runs_tasks() {
    let cluster = Cluster::with_conf("KillWait=2\nSrunPortRange=9200-9299");
    read_through(&cluster, &[layout, streams, exact_bytes, back_pressure, files, exits, signals, interrupts]);
}

fn layout(cluster: &Cluster) {
    let nodes =
        |options: &str| cluster.ok(&format!("srun -Q -l {options} printenv SLURMD_NODENAME | sort | cut -c4- | xargs"));
    assert_eq!(nodes("-n6"), "n1 n1 n1 n1 n2 n2");
    assert_eq!(nodes("-N2 --ntasks-per-node=2"), "n1 n1 n2 n2");
    assert_eq!(nodes("-N2 --ntasks-per-node=2 -m cyclic"), "n1 n2 n1 n2");
    assert_eq!(nodes("-N2 --exclusive"), "n1 n2");
    let ranks = "srun -Q -n5 sh -c 'echo $SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURM_GTIDS' | sort | tail -2";
    assert_eq!(cluster.ok(ranks), "3 3 0 0,1,2,3\n4 0 1 4");
    cluster.write("multi", "0 echo lead\n1-2 echo worker %t %o\n");
    expect(cluster, "srun -Q -l -n3 --multi-prog multi", 0, &["0: lead", "1: worker 1 0", "2: worker 2 1"], &[]);
    expect(cluster, "srun -Q printenv SLURM_SRUN_COMM_PORT", 0, &["92*"], &[]);
}

fn streams(cluster: &Cluster) {
    expect(cluster, "srun -Q -l sh -c 'printf out; printf err >/dev/stderr'", 0, &["0: out"], &["0: err"]);
    expect(cluster, "echo in | srun -Q -l -N2 cat", 0, &["0: in", "1: in"], &[]);
    expect(cluster, "echo in | srun -Q -l -N2 -i 1 cat", 0, &["1: in"], &[]);
    expect(cluster, "echo in | { srun -Q -i none cat; cat; }", 0, &["in"], &[]);
    expect(cluster, "srun -Q -n2 -o 1 printenv SLURM_PROCID", 0, &["1"], &[]);
    // Lines that are written in pieces stay whole.
    let pieces =
        "srun -Q -n8 sh -c 'for i in 1 2 3; do printf a; sleep 0.01; printf \"b\\n\"; done' | sort | uniq -c | xargs";
    assert_eq!(cluster.ok(pieces), "24 ab");
    expect(cluster, "srun -Q yes | head -1", 0, &["y"], &[]);
    expect(
        cluster,
        "srun -Q echo lost >/dev/full",
        1,
        &[],
        &["srun: error: cannot write the tasks' output: No space*"],
    );
}

fn exact_bytes(cluster: &Cluster) {
    cluster.ok("head -c 20000000 /dev/urandom >random && srun -Q cat <random | cmp - random");
    assert_eq!(cluster.ok("srun -Q -N2 -n3 md5sum <random | uniq -c | xargs"), cluster.ok("echo 3 $(md5sum <random)"));
    assert_eq!(cluster.ok("srun -Q -N2 cat random | wc -c"), "40000000");
}

/// With nobody reading, the task is made to wait, and signals still reach it.
fn back_pressure(cluster: &Cluster) {
    cluster.ok("mkfifo unread");
    let srun = Background::start(cluster, "srun -Q sh -c 'echo $$ >writer; exec cat /dev/zero' 1<>unread");
    cluster.wait_for_lines("writer", 1);
    let written = || cluster.ok("awk '/wchar/ { print $2 }' /proc/$(<writer)/io; sleep 0.2").parse::<u64>().unwrap();
    wait_for("the task to be held up", || [written(), written()].is_sorted_by(|a, b| a == b && *a > 1 << 20));
    // That is mostly the kernel's socket buffers.
    assert!(written() < 64 << 20, "{} bytes are in flight", written());
    cluster.ok(&format!("scancel -s WINCH {}.0", latest(cluster)));
    srun.signal(cluster, "USR1");
    wait_for_death(cluster, "writer");
    srun.signal(cluster, "KILL");
    srun.status();
}

fn files(cluster: &Cluster) {
    cluster.ok("echo old >task-1; srun -Q -N2 -o task-%t sh -c 'echo out $SLURM_PROCID; echo err >&2'");
    assert_eq!(cluster.ok("cat task-0 task-1"), "out 0\nerr\nout 1\nerr");
    cluster
        .ok("srun -Q -N2 -l --open-mode=append -i task-%t -o copy-%t cat; srun -Q -n2 -o both -e errors-%j.%s echo x");
    assert_eq!(cluster.ok(&format!("cat copy-1 both errors-{}.0", latest(cluster))), "1: out 1\n1: err\nx\nx");
    assert_eq!(cluster.ok("srun -Q -D site -o 2024 sh -c 'basename $PWD'; cat 2024"), "site");
    expect(cluster, "srun -Q -o no/file true", 1, &[], &["srun: error: Could not open stdout file: No such file*"]);
    expect(cluster, "srun -Q -o no/%t true", 1, &[], &["srun: error: n*: task 0 launch failed: cannot open \"no/0\"*"]);
    expect(cluster, "srun -Q -D /nowhere pwd", 0, &["/tmp"], &["slurmstepd-*: error: couldn't chdir to `/nowhere'*"]);
    assert_eq!(cluster.ok("umask 027; srun -Q sh -c umask; sinfo -h -o %E"), "0027\nnone");
}

fn exits(cluster: &Cluster) {
    let errors =
        ["srun: error: n1: task 1: Exited with exit code 1", "srun: error: n1: task 2: Exited with exit code 2"];
    expect(cluster, "srun -Q -w n1 -n3 sh -c 'exit $SLURM_PROCID'", 2, &[], &errors);
    cluster.wait_for_state(latest(cluster), "FAILED");
    assert!(cluster.ok(&format!("scontrol show job {}", latest(cluster))).contains("ExitCode=2:0"));
    let errors = ["srun: error: n1: task 0: Killed", "srun: Force Terminated StepId=*.0"];
    expect(cluster, "srun -w n1 sh -c 'kill -KILL $$'", 137, &[], &errors);
    let errors =
        ["slurmstepd-n2: error: execve(): absent: No such file or directory", "srun: error: n2: task 0: *code 2"];
    expect(cluster, "srun -Q -w n2 absent", 2, &[], &errors);

    let one_fails = "sh -c '[ $SLURM_PROCID = 1 ] && exit 3; sleep $0; echo survived'";
    let failure = "srun: error: n2: task 1: Exited with exit code 3";
    expect(cluster, &format!("srun -Q -N2 {one_fails} 0.5"), 3, &["survived"], &[failure]);
    let notice = "slurmstepd-n1: error: *** STEP *.0 ON n1 CANCELLED AT *";
    expect(cluster, &format!("srun -Q -N2 -K {one_fails} 60"), 143, &[], &[failure, notice, "*n1: task 0: Terminated"]);
    expect(cluster, &format!("srun -Q -N2 -W1 {one_fails} 60"), 137, &[], &[failure, notice, "*n1: task 0: Killed"]);

    cluster.ok("srun -Q sh -c 'setsid sleep 600 & echo $! >daemon'");
    wait_for_death(cluster, "daemon");
}

const TRAPS: &str =
    "bash -c 'trap \"echo USR1\" USR1; trap \"echo INT\" INT; echo up; while :; do read -t 1 <>idle; done' >heard";

fn signals(cluster: &Cluster) {
    cluster.ok("mkfifo idle");
    let srun = Background::start(cluster, &format!("srun -N2 {TRAPS}"));
    cluster.wait_for_lines("heard", 2);
    srun.signal(cluster, "USR1");
    cluster.wait_for_lines("heard", 4);
    cluster.ok(&format!("scancel -s USR1 {}", latest(cluster)));
    cluster.wait_for_lines("heard", 6);
    srun.signal(cluster, "TERM");
    assert_eq!(srun.status(), 137);
    assert!(cluster.read("errors").contains("srun: forcing job termination"));

    let srun = Background::start(cluster, "srun -w n1 sh -c 'echo up; exec sleep 600' >heard");
    cluster.wait_for_lines("heard", 1);
    cluster.ok(&format!("scancel {}", latest(cluster)));
    assert_eq!(srun.status(), 143);
    let lines = [
        "srun: Job step aborted: Waiting up to 4 seconds for job step to finish.",
        "slurmstepd-n1: error: *** STEP *.0 ON n1 CANCELLED AT *",
        "srun: error: n1: task 0: Terminated",
    ];
    expect(cluster, "cat errors", 0, &lines, &[]);
    cluster.wait_for_state(latest(cluster), "CANCELLED");
}

fn interrupts(cluster: &Cluster) {
    cluster.ok("rm heard");
    let srun = Background::start(cluster, &format!("srun {TRAPS}"));
    cluster.wait_for_lines("heard", 1);
    srun.signal(cluster, "INT");
    cluster.wait_for_lines("errors", 2);
    expect(
        cluster,
        "cat errors heard",
        0,
        &["*interrupt (one more within 1 sec to abort)", "*task 0: running", "up"],
        &[],
    );
    wait_for("two interrupts within a second", || {
        srun.signal(cluster, "INT");
        cluster.read("errors").contains("srun: sending Ctrl-C to StepId=")
    });
    assert_eq!(srun.status(), 137);
    assert!(cluster.read("heard").starts_with("up\nINT\n"));
}
