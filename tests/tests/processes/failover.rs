//! The loss of the leader, and of every replica, under real jobs.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use muster_tests::cluster::Cluster;
use muster_tests::shell::wait_for;

const SUBMITTERS: usize = 3;
const JOBS_EACH: usize = 30;

/// Submits jobs one after another, and returns their ids and the longest that one call took.
fn stream(cluster: &Cluster, acknowledged: &AtomicUsize, allowed: &AtomicUsize) -> (Vec<u64>, Duration) {
    let mut longest = Duration::ZERO;
    let submit = |_| {
        wait_for("the next fault", || acknowledged.load(Ordering::SeqCst) < allowed.load(Ordering::SeqCst));
        let started = Instant::now();
        let job = cluster.submit("-o /dev/null --wrap 'echo $SLURM_JOB_ID >>ran'");
        longest = longest.max(started.elapsed());
        acknowledged.fetch_add(1, Ordering::SeqCst);
        job
    };
    ((0..JOBS_EACH).map(submit).collect(), longest)
}

/// Signals as many leaders in a row as the cluster can lose, while jobs are being submitted.
fn lose_leaders(replicas: usize, signal: &str) {
    let cluster = Cluster::up(&format!("--replicas {replicas}"));
    let (faults, total) = (replicas / 2, SUBMITTERS * JOBS_EACH);
    let share = total / (faults + 1);
    // The streams may not run so far ahead that a fault comes after their end.
    let (acknowledged, allowed) = (AtomicUsize::new(0), AtomicUsize::new(share + share / 2));
    let mut lost = Vec::new();
    let streams: Vec<_> = std::thread::scope(|scope| {
        let streams: Vec<_> =
            (0..SUBMITTERS).map(|_| scope.spawn(|| stream(&cluster, &acknowledged, &allowed))).collect();
        for fault in 1..=faults {
            wait_for("submissions", || acknowledged.load(Ordering::SeqCst) >= fault * share);
            let leader = cluster.leader();
            cluster.signal(&leader, signal);
            lost.push(leader);
            allowed.fetch_add(share, Ordering::SeqCst);
        }
        streams.into_iter().map(|stream| stream.join().unwrap()).collect()
    });
    let pause = streams.iter().map(|(_, longest)| longest).max().unwrap();
    println!("measured: longest sbatch call across SIG{signal} of the leader, {replicas} replicas: {pause:.2?}");

    let mut jobs: Vec<_> = streams.into_iter().flat_map(|(jobs, _)| jobs).collect();
    jobs.sort();
    let lines = |suffix: &str| jobs.iter().map(|job| format!("{job}{suffix}")).collect::<Vec<_>>().join("\n");
    cluster.wait_for_output("squeue -h", "");
    assert_eq!(cluster.ok("squeue -h -t all -o '%i %T' | sort -n"), lines(" COMPLETED"));

    for replica in lost {
        if signal == "STOP" { cluster.signal(&replica, "CONT") } else { cluster.start(&replica) }
    }
    cluster.check_agreement();
    assert_eq!(cluster.ok("sort -n ran"), lines(""), "each acknowledged job, and no other, runs once");
}

#[test]
fn three_replicas_survive_a_killed_leader() {
    lose_leaders(3, "KILL");
}

#[test]
fn five_replicas_survive_two_killed_leaders() {
    lose_leaders(5, "KILL");
}

#[test]
fn three_replicas_survive_a_frozen_leader() {
    lose_leaders(3, "STOP");
}

fn restart_all(replicas: usize, signal: &str) {
    let cluster = Cluster::up(&format!("--replicas {replicas}"));
    cluster.write(
        "job.sh",
        "#!/bin/sh\necho start >>$1.log\nuntil [ -e $1.go ]; do sleep 0.05; done\necho end >>$1.log\nexit $2\n",
    );
    let ended = cluster.submit("--wrap true");
    cluster.wait_for_state(ended, "COMPLETED");
    let lasting = cluster.submit("--exclusive job.sh lasting 0");
    let ending = cluster.submit("--exclusive job.sh ending 3");
    let waiting = cluster.submit("--wrap true");
    let held = cluster.submit("--hold --wrap true");
    cluster.wait_for_output("cat lasting.log ending.log", "start\nstart");
    let describe = format!(
        "squeue -h -t all -j {ended},{lasting},{held} -o '%i %T %N %V' | sort -n; squeue -h -j {lasting} -o %S"
    );
    let before = cluster.ok(&describe);

    let names: Vec<_> = (1..=replicas).map(|number| format!("controller-{number}")).collect();
    names.iter().for_each(|name| cluster.signal(name, signal));
    cluster.fails("squeue", "Unable to contact slurm controller");
    cluster.write("ending.go", "");
    cluster.wait_for_output("cat ending.log", "start\nend");
    names.iter().for_each(|name| cluster.start(name));

    cluster.wait_for_state(ending, "FAILED");
    assert!(cluster.ok(&format!("scontrol show job {ending}")).contains("ExitCode=3:0"));
    cluster.wait_for_state(waiting, "COMPLETED");
    assert_eq!(cluster.ok(&describe), before);
    assert!(cluster.submit("--wrap true") > held);
    cluster.write("lasting.go", "");
    cluster.wait_for_state(lasting, "COMPLETED");
    assert_eq!(cluster.ok("cat lasting.log ending.log"), "start\nend\nstart\nend");
    cluster.check_agreement();
}

#[test]
fn jobs_outlive_a_stop_of_three_replicas() {
    restart_all(3, "TERM");
}

#[test]
fn jobs_outlive_a_kill_of_five_replicas() {
    restart_all(5, "KILL");
}
