//! `sstat`, `sattach`, `sbcast` and `scancel` on steps, and what `sbatch` hands on to a job and its steps.

use std::fs;
use std::os::unix::fs::MetadataExt;

use muster_tests::cluster::Cluster;
use muster_tests::shell::{Shell, is_root, wait_for};

/// Step 0 has ranks 0 and 1 on n1 and rank 2 on n2. They echo their input, and report USR1.
const JOB: &str = r#"#!/bin/bash
#SBATCH -N2 --ntasks-per-node=2 -o job.out
mkfifo input; exec 3<>input
srun -n3 bash -c 'trap "echo got USR1" USR1; echo ready $SLURM_PROCID
    until read line; [ "$line" = stop ]; do [ -n "$line" ] && echo "read $line"; done; exit 3' <&3
srun -N1 -n1 -w n2 sleep 600
echo step ended with $?
sleep 600
"#;

#[test]
fn tools_reach_the_steps_of_a_running_job() {
    let cluster = Cluster::up("--replicas 1");
    let warned = cluster
        .submit("-t 1 --signal=B:USR1@58 -o warned.out --wrap 'trap \"echo warned; exit 0\" USR1; sleep 600 & wait'");
    cluster.write("job.sh", JOB);
    let job = cluster.submit("job.sh");
    cluster.wait_for_lines("job.out", 3);
    for chapter in [measuring, strangers, signalling, attaching, broadcasting, cancelling] {
        chapter(&cluster, job);
    }
    array_tasks(&cluster);
    cluster.wait_for_state(warned, "COMPLETED");
    assert_eq!(cluster.read("warned.out"), "warned\n");
    handing_on(&cluster);
}

#[test]
fn mistakes_are_found_without_a_cluster() {
    let shell = Shell::default();
    for (line, status, cause) in [
        ("sstat -o JobID", 1, "You didn't give me any jobs to stat."),
        ("sstat -n 1", 1, "Unable to contact slurm controller"),
        ("sattach 1", 1, "Failed to parse stepid"),
        ("sbcast a b", 1, "Need a job id to run this command."),
        ("sbcast -j 1 a", 1, "Need two file names, have 1 names"),
        ("sbcast -j 1 nosuch b", 255, "Can't open `nosuch`: No such file or directory"),
        ("scancel 1.x", 1, "Invalid job id 1.x"),
        ("sbatch --propagate=FOO --wrap true", 1, "Bad rlimit name: FOO"),
    ] {
        let ran = shell.run(&format!("MUSTER_SOCKET=none.sock muster {line}"));
        assert!(ran.code == Some(status) && ran.stderr.contains(cause) && ran.stdout.is_empty(), "{line}: {ran:?}");
    }
}

fn measuring(cluster: &Cluster, job: u64) {
    let steps = cluster.ok(&format!("sstat -aP -j {job} -o JobID,NTasks,Nodelist"));
    assert_eq!(steps, format!("JobID|NTasks|Nodelist\n{job}.batch|1|n1\n{job}.0|3|n[1-2]"));
    let resident: u64 = cluster.ok(&format!("sstat -nP --noconvert -o MaxRSS {job}")).parse().unwrap();
    assert!((100 << 10..100 << 20).contains(&resident), "a shell has {resident} bytes resident");
    let pid = cluster.ok(&format!("sstat -inP {job}.0 | sed -n 's/.*|n2|//p'"));
    assert_eq!(cluster.ok(&format!("grep -z ^SLURM_PROCID /proc/{pid}/environ | tr -d '\\0'")), "SLURM_PROCID=2");
    let ran = cluster.run(&format!("sstat -n {job}.7,999"));
    let expected =
        format!("sstat: error: StepId={job}.7 not found running.\nsstat: error: couldn't get steps for job 999\n");
    assert_eq!((ran.code, ran.stderr), (Some(0), expected));
}

fn strangers(cluster: &Cluster, job: u64) {
    if is_root("the step tools as another user") {
        for line in ["sstat JOB", "sattach JOB.0 </dev/null", "sbcast -j JOB job.sh planted", "scancel JOB.0"] {
            cluster.fails_as("nobody", &line.replace("JOB", &job.to_string()), "Access/permission denied");
        }
        assert!(!cluster.dir().join("planted").exists());
    }
}

fn signalling(cluster: &Cluster, job: u64) {
    cluster.ok(&format!("scancel --name=other {job}.0 && scancel -s USR1 {job}.0"));
    wait_for("every task to get the signal", || cluster.read("job.out").matches("got USR1").count() == 3);
    let ran = cluster.run(&format!("scancel {job}.7"));
    let expected = format!("scancel: error: Kill job error on job step id {job}: Invalid job id specified\n");
    assert_eq!((ran.code, ran.stderr), (Some(225), expected));
}

fn attaching(cluster: &Cluster, job: u64) {
    let layout =
        "Job step layout:\n\t3 tasks, 2 nodes (n[1-2])\n\n\tNode 0 (n1), 2 task(s): 0 1 \n\tNode 1 (n2), 1 task(s): 2 ";
    assert_eq!(cluster.ok(&format!("sattach --layout {job}.0")), layout);
    cluster.fails(&format!("sattach {job}.7"), "Could not get job step info: Invalid job id specified");
    cluster.fails(&format!("sattach --output-filter=3 {job}.0"), "has no task 3");
    let ran = cluster.run(&format!("printf 'hello\\nstop\\n' | sattach -l --output-filter=2 {job}.0"));
    assert_eq!((ran.code, &*ran.stdout), (Some(3), "2: ready 2\n2: got USR1\n2: read hello\n"), "{}", ran.stderr);
}

/// Both nodes see one file system, so a copy that must not replace a file goes to step 1, which has one node.
fn broadcasting(cluster: &Cluster, job: u64) {
    cluster.wait_for_output(&format!("sstat -nP -o JobID {job}"), &format!("{job}.1"));
    cluster.ok("mkdir into; head -c 3000000 /dev/urandom >data; chmod 750 data; touch -d @1000000000 data");
    cluster.ok(&format!("sbcast -p --compress -j {job}.1 data into/ && cmp data into/data"));
    let copy = fs::metadata(cluster.dir().join("into/data")).unwrap();
    assert_eq!((copy.mode() & 0o777, copy.mtime()), (0o750, 1_000_000_000));
    cluster.fails(&format!("sbcast -j {job}.1 job.sh into/data"), "File exists");
    cluster.ok(&format!("SLURM_JOB_ID={job} sbcast -f job.sh into/data && cmp job.sh into/data"));
    cluster.fails(&format!("sbcast -j {job} data nosuch/data"), "No such file or directory");
    cluster.fails("sbcast -j 999 data other", "Slurm job 999 lookup error: Invalid job id specified");
}

fn cancelling(cluster: &Cluster, job: u64) {
    cluster.ok(&format!("scancel {job}.1"));
    wait_for("the script to go on", || cluster.read("job.out").contains("step ended with 143"));
    assert_eq!(cluster.ok(&format!("sstat -nP -o JobID {job}")), format!("{job}.batch"));
    cluster.ok(&format!("scancel {job}"));
    cluster.wait_for_state(job, "CANCELLED");
}

fn array_tasks(cluster: &Cluster) {
    let array = cluster.submit("-a 1-2 -o task%a.out --wrap 'srun sh -c \"echo ready; exec sleep 600\"'");
    ["task1.out", "task2.out"].into_iter().for_each(|name| cluster.wait_for_lines(name, 1));
    cluster.ok(&format!("scancel {array}_1.0"));
    cluster.wait_for_output(&format!("squeue -h -j {array} -o %i"), &format!("{array}_2"));
    cluster.ok(&format!("scancel {array}"));
    cluster.wait_for_output("squeue -h", "");
}

fn handing_on(cluster: &Cluster) {
    let output = |before: &str, options: &str, command: &str| {
        cluster.ok(&format!("rm -f out; {before} sbatch -Q -W -o out {options} --wrap '{command}'; cat out"))
    };
    let placed = output("", "-N2 --ntasks-per-node=2 -m cyclic", "srun -l printenv SLURMD_NODENAME | sort | xargs");
    assert_eq!(placed, "0: n1 1: n2 2: n1 3: n2");
    assert_eq!(output("", "--open-mode=append", "echo script; srun -o out echo task"), "script\ntask");
    assert_eq!(output("ulimit -Sn 123;", "--propagate=NOFILE", "ulimit -Sn"), "123");
    assert_ne!(output("ulimit -Sn 123;", "--propagate=NONE", "ulimit -Sn"), "123");
    let shown = "echo ${WORD-unset} ${HOME:+home}";
    assert_eq!(output("WORD=a", "--export=NIL", shown), "unset");
    assert_eq!(output("WORD=a", "--export=NONE", shown).lines().last(), Some("unset home"));
}
