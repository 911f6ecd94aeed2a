//! Each command's everyday use and errors. Starting a cluster is the slow part, so one test takes a
//! cluster through several chapters, each of which starts on an empty queue.

mod configuring;
mod controlling;
mod reserving;
mod submitting;
mod viewing;

use muster_tests::cluster::Cluster;

const SITE: &str = "\
Licenses=sim:2
PriorityWeightPartition=1000
PriorityUserDamping=1,0.5
NodeName=n[1-2] CPUs=4 RealMemory=8000
PartitionName=main Nodes=ALL Default=YES DefaultTime=60
PartitionName=short Nodes=n1 MaxTime=30
";

fn read_through(chapters: &[fn(&Cluster)]) {
    let cluster = Cluster::with_conf(SITE);
    for chapter in chapters {
        chapter(&cluster);
        cluster.ok("scancel --me");
        cluster.wait_for_output("squeue -h", "");
    }
}

/// Returns once the job is running.
#[track_caller]
fn occupy(cluster: &Cluster, options: &str) -> u64 {
    let job = cluster.submit(&format!("{options} --wrap 'sleep 600'"));
    cluster.wait_for_state(job, "RUNNING");
    job
}
