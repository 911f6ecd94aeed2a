//! How soon scripts run, in two of the sites of `deploy/examples`.

use std::time::{Duration, Instant};

use muster_harness::cluster::Cluster;
use muster_harness::shell::repository;

use muster_bench::figures::Figures;
use muster_bench::watch::{Commands, until};

const SCRIPT: &str = "echo $SLURM_JOB_ID >>$SLURM_JOB_NAME.started; exec sleep 3600";

fn example(name: &str) -> Cluster {
    Cluster::up(&format!("--conf '{}/deploy/examples/{name}/slurm.conf'", repository().display()))
}

/// From calling `sbatch` until this many scripts of its job have started.
fn start(cluster: &Cluster, name: &str, options: &str, scripts: usize) -> Duration {
    let (commands, file) = (Commands::of(cluster), format!("{name}.started"));
    cluster.write(&file, "");
    let submitted = Instant::now();
    commands.sbatch(&format!("-J {name} {options}"), SCRIPT);
    until(name, || cluster.read(&file).lines().count() == scripts);
    submitted.elapsed()
}

fn cancel(cluster: &Cluster, name: &str) {
    cluster.ok(&format!("scancel -n {name}"));
    until("the jobs to end", || cluster.ok(&format!("squeue -h -n {name}")).is_empty());
}

/// Both licenses are held, on other nodes than the urgent job's.
pub fn preemption(rounds: usize) -> Figures {
    let cluster = example("licenses");
    let round = |_| {
        start(&cluster, "holder", "-a 1-2 -t 60 -L sim", 2);
        let time = start(&cluster, "urgent", "-p urgent -L sim", 1);
        assert_eq!(cluster.ok("squeue -h -r -n holder -o %T | sort | xargs"), "PENDING RUNNING");
        cancel(&cluster, "holder");
        cancel(&cluster, "urgent");
        time
    };
    (0..rounds).map(round).collect()
}

/// The backlog waits for two nodes, in a higher tier. The other four have 16 idle CPUs.
pub fn fill(rounds: usize, backlog: usize) -> Figures {
    let cluster = example("overlapping-partitions");
    let commands = Commands::of(&cluster);
    start(&cluster, "holder", "-a 1-2 -p largemem --mem=40G -t 60", 2);
    for shape in 1000..1000 + backlog {
        commands.sbatch(&format!("-p largemem -N 2 -n 8 --mem={shape} -t {shape}"), SCRIPT);
    }
    let round = |_| {
        let time = start(&cluster, "filler", "-a 1-16 -t 120", 16);
        cancel(&cluster, "filler");
        time
    };
    let times = (0..rounds).map(round).collect();
    assert_eq!(cluster.ok("squeue -h -t PD -o '%m %l' | sort -u | wc -l"), backlog.to_string());
    times
}
