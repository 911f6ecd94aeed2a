//! `sbatch` and `scancel`.

use muster_tests::cluster::Cluster;
use muster_tests::shell::{Shell, wait_for};

use super::{occupy, read_through};

#[test]
fn jobs_are_submitted_and_cancelled() {
    read_through(&[scripts, arrays, refusals, trials, cancelling, signals]);
}

#[test]
fn mistakes_are_found_without_a_cluster() {
    let shell = Shell::default();
    for (line, status, cause) in [
        ("sbatch --bogus", 255, "unrecognized option '--bogus'"),
        ("sbatch -t soon --wrap true", 255, "Invalid --time specification"),
        ("sbatch --reboot --wrap true", 1, "--reboot is not supported"),
        ("sbatch <<<'echo hi'", 1, "This does not look like a batch script"),
        ("scancel", 1, "No job identification provided"),
        ("squeue -t nope", 1, "Invalid job state specified: nope"),
        ("squeue -j abc", 1, "Invalid job id: abc"),
        ("sinfo -t nope", 1, "Bad state string: \"nope\""),
        ("sprio -u no-such-user", 1, "Invalid user: no-such-user"),
        ("scontrol show nothing", 1, "invalid entity:nothing"),
        ("scontrol show hostnames 'n[0-1000000]'", 1, "more than 1000000 names"),
        ("scontrol update NodeName=a-long-name[0-999999] State=IDLE", 1, "more than 16 MiB"),
        ("squeue -w 'a-long-name[0-999999]'", 1, "more than 16 MiB"),
        ("sinfo -n 'a-long-name[0-999999]'", 1, "more than 16 MiB"),
        ("why 1x", 1, "`1x` is not a job id"),
        ("squeue", 1, "Unable to contact slurm controller (connect failure)\nno Muster agent answers at none.sock"),
    ] {
        let ran = shell.run(&format!("MUSTER_SOCKET=none.sock muster {line}"));
        assert!(ran.code == Some(status) && ran.stderr.contains(cause) && ran.stdout.is_empty(), "{line}: {ran:?}");
    }
}

fn scripts(cluster: &Cluster) {
    cluster.write("job.sh", "#!/bin/sh\n#SBATCH -J script -o %x.out\necho \"$1 $WORD $SLURM_JOB_NAME\"\nexit 7\n");
    let ran = cluster.run("WORD=hello sbatch --wait -J line job.sh 'a b'");
    assert_eq!((ran.code, &*ran.stdout), (Some(7), "Submitted batch job 1\n"));
    assert_eq!(cluster.read("line.out"), "a b hello line\n");
    assert_eq!(cluster.ok("scontrol write batch_script 1 -") + "\n", cluster.read("job.sh"));
    assert!(cluster.ok("muster why 1").starts_with("job 1 failed with exit code 7 at "));
}

fn arrays(cluster: &Cluster) {
    let ran = cluster
        .run("sbatch -W -a 1-3 -o task-%a --wrap 'echo $SLURM_ARRAY_TASK_ID; exit $((SLURM_ARRAY_TASK_ID % 3))'");
    assert_eq!((ran.code, &*cluster.ok("cat task-?")), (Some(2), "1\n2\n3"));
    let array = cluster.submit("-a 1-6%2 --wrap 'sleep 600'");
    let expected = format!("{array}_[3-6%2] JobArrayTaskLimit\n{array}_1 None\n{array}_2 None");
    cluster.wait_for_output("squeue -h -S t,i -o '%i %r'", &expected);
    cluster.ok(&format!("scancel {array}_4"));
    assert_eq!(cluster.ok("squeue -h -r -t PD -o %K"), "3\n5\n6");
    assert_eq!(cluster.ok(&format!("squeue -h -j {array}_99")), "");
    cluster.fails(&format!("scontrol show job {array}_99 >&2"), &format!("Job {array}_99 not found"));
}

fn refusals(cluster: &Cluster) {
    for (options, cause) in [
        ("-p nosuch", "Invalid partition name specified"),
        ("-w nosuch", "Invalid node name specified"),
        ("-x 'n[0-999999]'", "its names come to more than 1 MiB"),
        ("-L sim:3", "Invalid license specification"),
        ("--mem=1T", "Memory specification can not be satisfied"),
        ("-a 5-1", "Invalid job array specification"),
        ("-M elsewhere", "No cluster 'elsewhere' known"),
    ] {
        cluster.fails(&format!("sbatch {options} --wrap true"), cause);
    }
    assert_eq!(cluster.ok("squeue -h"), "");
}

fn trials(cluster: &Cluster) {
    let said = cluster.ok("sbatch --test-only -N2 --wrap true 2>&1");
    assert!(said.ends_with("using 2 processors on nodes n[1-2] in partition main"), "{said}");
    cluster.fails("sbatch --test-only -c5 --wrap true", "allocation failure: Requested node configuration");
    assert_eq!(cluster.ok("squeue -h"), "");
}

fn cancelling(cluster: &Cluster) {
    let running = occupy(cluster, "-J x");
    for options in ["-J x", "-J y -p short", "-J z"] {
        cluster.submit(&format!("-H {options} --wrap true"));
    }
    cluster.ok(&format!("scancel -t PD -n x && scancel -p short && scancel -n nomatch {running} && scancel 9999"));
    assert_eq!(cluster.ok("squeue -h -S i -o '%j %t'"), "x R\nz PD");
    cluster.ok(&format!("scancel {running}"));
    cluster.wait_for_state(running, "CANCELLED");
}

fn signals(cluster: &Cluster) {
    let job = cluster.submit("-o heard --wrap 'trap \"echo USR1\" USR1; echo ready; while :; do sleep 0.1; done'");
    wait_for("the trap", || cluster.read("heard") == "ready\n");
    cluster.ok(&format!("scancel -b -s USR1 {job}"));
    wait_for("the signal", || cluster.read("heard") == "ready\nUSR1\n");
    cluster.fails("scancel -s USR1 9999", "Invalid job id specified");
}
