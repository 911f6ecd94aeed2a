//! New replicas receive the whole store, while jobs are submitted and run.

use std::time::{Duration, Instant};

use muster_bench::disk;
use muster_bench::figures::Figures;
use muster_bench::watch::{Commands, patiently};
use muster_harness::cluster::Cluster;

use muster_bench::process::Process;

/// Between calls of `sbatch`.
const PAUSE: Duration = Duration::from_millis(100);
const QUIET_TIME: Duration = Duration::from_secs(5);

pub fn measure(cluster: &Cluster, commands: &Commands, newcomers: &[&str]) {
    let mut jobs = Vec::new();
    let mut row = |name: &str, work: &(dyn Fn() -> String + Sync)| {
        let mut times = Vec::new();
        let result = std::thread::scope(|scope| {
            let work = scope.spawn(work);
            while !work.is_finished() {
                let began = Instant::now();
                jobs.push(commands.sbatch("", "echo $SLURM_JOB_ID >>ran").to_string());
                times.push(began.elapsed());
                std::thread::sleep(PAUSE);
            }
            work.join().unwrap()
        });
        println!(
            "| {name} | {result} | {} | {} | {} |",
            times.len(),
            Figures::from_iter(times.clone()),
            disk::sync_times()
        );
    };
    row("None", &|| {
        std::thread::sleep(QUIET_TIME);
        "|".into()
    });
    newcomers.iter().for_each(|name| row(name, &|| join(cluster, name)));
    patiently("the jobs to run", || commands.run("squeue", &["-h"]).is_empty());
    assert_eq!(cluster.ok("sort -n ran"), jobs.join("\n"), "a job was lost, or ran twice");
    cluster.check_agreement();
}

/// Returns two cells: the time until it votes, and its peak memory.
fn join(cluster: &Cluster, name: &str) -> String {
    let add = cluster.ok(&format!("muster dev start c {name}"));
    let began = Instant::now();
    // The command gives up after a minute, but the change does not.
    let added = cluster.run(&add);
    assert!(added.code == Some(0) || added.stderr.contains("a change that has begun goes on"), "{added:?}");
    let newcomer = Process::daemon(cluster, name);
    patiently("the newcomer to vote", || {
        assert!(!newcomer.has_exited(), "{name} has stopped");
        let replicas = cluster.status()["replicas"].as_array().cloned().unwrap_or_default();
        replicas.iter().any(|one| one["name"] == name && (one["role"] == "follower" || one["role"] == "leader"))
    });
    format!("{:.1} s | {}", began.elapsed().as_secs_f64(), newcomer.peak())
}
