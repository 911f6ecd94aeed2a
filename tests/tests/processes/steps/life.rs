//! A job's signals, environment and limits, and what it survives.

use muster_tests::cluster::Cluster;
use muster_tests::shell::is_root;

use super::{expect, latest, read_through, wait_for_death};

#[test]
fn a_job_is_signalled_limited_and_accounted_for() {
    let cluster =
        Cluster::with_conf("KillWait=2\nPropagateResourceLimitsExcept=CORE\nSchedulerParameters=requeue_delay=0");
    read_through(&cluster, &[scopes, kill_wait, warning, limits, requeue, missing_directory, usage, lost_node]);
}

const TRAPS: &str = "#!/bin/bash
listen() { for signal in USR1 USR2 TERM; do trap \"echo $1 $signal\" $signal; done; echo $1 up; }
rest() { while :; do read -t 0.1 <>idle; done; }
export -f listen rest
[ -p idle ] || mkfifo idle
srun -N1 -n1 -w n2 bash -c 'listen step; rest' &
listen script; rest
";

fn start_traps(cluster: &Cluster, options: &str) -> u64 {
    cluster.write("traps.sh", TRAPS);
    cluster.write("out", "");
    cluster.submit(&format!("-N2 -o out --open-mode=append {options} traps.sh"))
}

fn scopes(cluster: &Cluster) {
    let job = start_traps(cluster, "");
    cluster.wait_for_lines("out", 2);
    for (options, expected) in [("", "step USR1"), ("-b", "script USR1"), ("-f", "script USR1\nstep USR1")] {
        cluster.ok(&format!(": >out; scancel -s USR1 {options} {job}"));
        cluster.wait_for_output("sort out", expected);
    }
    // srun does not pass on what its tasks have had already.
    cluster.ok(&format!("scancel -s USR2 {job}"));
    cluster.wait_for_output("sort out", "script USR1\nstep USR1\nstep USR2");
}

/// A step has its time to save its work, though the script dies at once.
fn kill_wait(cluster: &Cluster) {
    let step = "trap \"sleep 0.5; echo saved\" TERM; echo $$ >step; while :; do sleep 0.1; done";
    cluster.write("saver.sh", &format!("#!/bin/sh\nsrun bash -c '{step}'\n"));
    let job = cluster.submit("-o saver saver.sh");
    cluster.wait_for_lines("step", 1);
    cluster.ok(&format!("scancel {job}"));
    cluster.wait_for_state(job, "CANCELLED");
    wait_for_death(cluster, "step");
    let output = cluster.read("saver");
    for text in [&format!("*** JOB {job} ON"), &format!("*** STEP {job}.0 ON"), "\nsaved\n"] {
        assert!(output.contains(text), "{output}");
    }
}

fn warning(cluster: &Cluster) {
    let ask = "trap \"echo warned; exit\" USR2; while :; do sleep 0.1; done";
    let script = cluster.submit(&format!("-t 1 --signal=B:USR2@58 -o script --wrap '{ask}'"));
    let step = cluster.run(&format!("srun -Q -t 1 --signal=USR2@58 sh -c '{ask}'"));
    assert_eq!(step.stdout, "warned\n", "{step:?}");
    cluster.wait_for_state(script, "COMPLETED");
    assert_eq!(cluster.read("script"), "warned\n");
}

fn limits(cluster: &Cluster) {
    let lowered = "ulimit -S -n 200 -s 4000 -t 500";
    let show = "sh -c 'echo $(ulimit -n) $(ulimit -s) $(ulimit -t)'";
    assert_eq!(
        cluster.ok(&format!("{lowered}; sbatch -Q -W -o limits --wrap \"{}\"; cat limits", show.replace('$', "\\$"))),
        "200 4000 500"
    );
    assert_eq!(cluster.ok(&format!("{lowered}; srun -Q {show}")), "200 4000 500");
    let agents = cluster.ok("echo $(ulimit -n) 4000 $(ulimit -t)");
    assert_eq!(cluster.ok(&format!("{lowered}; srun -Q --propagate=STACK {show}")), agents);
    assert_eq!(cluster.ok("ulimit -S -c hard; srun -Q sh -c 'ulimit -c'"), cluster.ok("ulimit -c"));

    let exported = |list: &str| cluster.ok(&format!("A=1 B=2 srun -Q --export={list} /bin/sh -c 'echo $A,$B,$C'"));
    assert_eq!(["ALL", "NONE", "A,C=3", "ALL,B=4"].map(exported), ["1,2,", ",,", "1,,3", "1,4,"]);
}

fn requeue(cluster: &Cluster) {
    let script =
        "srun sh -c 'echo run ${SLURM_RESTART_COUNT:-0} step $SLURM_STEP_ID'; [ $SLURM_RESTART_COUNT ] || sleep 600";
    cluster.write("again.sh", &format!("#!/bin/sh\n{script}\n"));
    let job = cluster.submit("--requeue --open-mode=append -o again again.sh");
    cluster.wait_for_lines("again", 1);
    cluster.ok(&format!("scontrol requeue {job}"));
    cluster.wait_for_state(job, "COMPLETED");
    expect(cluster, "cat again", 0, &["run 0 step 0", "*DUE TO JOB REQUEUE ***", "run 1 step 0"], &[]);
}

fn missing_directory(cluster: &Cluster) {
    cluster.ok("sbatch -W -D /nowhere -o $PWD/where --wrap pwd");
    expect(cluster, "cat where", 0, &["*couldn't chdir to `/nowhere'*", "/tmp"], &[]);
    for report in ["scontrol show job", "muster why"] {
        assert!(cluster.ok(&format!("{report} {}", latest(cluster))).contains("couldn't chdir"), "{report}");
    }
}

fn usage(cluster: &Cluster) {
    let hungry = "dd if=/dev/zero of=/dev/null bs=64M count=4";
    cluster.ok(&format!("sbatch -W -N2 -o /dev/null --wrap 'srun {hungry}; srun true'"));
    let why: serde_json::Value =
        serde_json::from_str(&cluster.ok(&format!("muster why --json {}", latest(cluster)))).unwrap();
    let figure = |step: usize, name: &str| why[0]["steps"][step][name].as_u64().unwrap();
    assert_eq!([0, 1, 2].map(|step| why[0]["steps"][step]["id"].clone()), ["0", "1", "batch"]);
    assert!(figure(0, "peak_memory_bytes") > 64 << 20 && figure(1, "peak_memory_bytes") < 32 << 20, "{why:#}");
    assert!(figure(0, "system_cpu_ms") > figure(1, "system_cpu_ms") && figure(0, "tasks") == 2, "{why:#}");
}

fn lost_node(cluster: &Cluster) {
    let script = "#!/bin/sh\necho up; until [ -e lost ]; do sleep 0.05; done; srun -N1 -n1 printenv SLURMD_NODENAME\nsrun -N1 -n1 -w n2 true";
    cluster.write("tough.sh", script);
    let tough = cluster.submit("-N2 --no-kill -o tough tough.sh");
    let frail = cluster.submit("-N2 --no-requeue -o frail --wrap 'echo up; sleep 600'");
    ["tough", "frail"].into_iter().for_each(|file| cluster.wait_for_lines(file, 1));
    cluster.ok("scontrol update NodeName=n2 State=DOWN Reason=gone");
    cluster.wait_for_state(frail, "NODE_FAIL");
    cluster.ok("touch lost");
    cluster.wait_for_state(tough, "FAILED");
    expect(
        cluster,
        "cat tough",
        0,
        &["up", "n1", "*Requested node configuration is not available", "*\"n2\" is not one*"],
        &[],
    );
}

/// The cluster sees a passwd file of the test's own.
#[test]
fn the_owners_profile_is_read_and_an_unknown_owner_holds_the_job() {
    if !is_root("login shells and a failing directory") {
        return;
    }
    let cluster = Cluster::with_conf("GetEnvTimeout=1");
    cluster.write("home/.profile", "echo Welcome; export FROM_PROFILE=yes; [ -e ~/slow ] && sleep 600\n");
    cluster.ok("sed \"/^daemon:/s|:[^:]*:[^:]*$|:$PWD/home:/bin/sh|\" /etc/passwd >passwd; chmod 644 passwd");
    cluster.kill("agent-n1");
    if cluster.run("unshare --mount true").code != Some(0) {
        return println!("skipped: login shells and a failing directory (needs a mount namespace)");
    }
    cluster.ok("unshare --mount sh -c 'mount --bind passwd /etc/passwd && muster dev start c agent-n1'");
    let submit = |options: &str| {
        cluster.submit_as("daemon", &format!("-w n1 -o %j.out {options} --wrap 'echo $FROM_PROFILE,$HOME'"))
    };
    let (home, own) = (format!("{}/home", cluster.dir().display()), cluster.dir().display().to_string());
    for (options, expected) in
        [("", format!(",{own}")), ("--get-user-env", format!("yes,{own}")), ("--export=NONE", format!("yes,{home}"))]
    {
        let job = submit(options);
        cluster.wait_for_state(job, "COMPLETED");
        assert_eq!(cluster.ok(&format!("cat {job}.out")), expected, "{options}");
    }

    let is_held = |job: u64, cause: &str| {
        cluster.wait_for_output(
            &format!("squeue -h -j {job} -o '%T %r'"),
            "PENDING user env retrieval failed requeued held",
        );
        assert!(cluster.ok(&format!("muster why {job}")).contains(cause));
    };
    cluster.ok("touch home/slow");
    is_held(submit("--get-user-env"), "did not end within 1 s");
    cluster.ok("cp passwd whole; grep -v ^daemon: whole >passwd");
    let held = submit("");
    is_held(held, "knows no such user");
    let retried = submit("");
    cluster.wait_for_state(retried, "RUNNING");
    cluster.ok(&format!("sleep 0.5; cat whole >passwd; scontrol release {held}"));
    [retried, held].into_iter().for_each(|job| cluster.wait_for_state(job, "COMPLETED"));
    assert_eq!(cluster.ok("sinfo -h -o %E"), "none");
}
