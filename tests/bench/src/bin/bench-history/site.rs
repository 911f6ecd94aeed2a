//! A cluster of one replica whose history can be filled while it is stopped.

use std::fs::File;
use std::sync::Arc;

use muster_bench::watch::patiently;
use muster_harness::cluster::Cluster;
use muster_proto::{JobId, pb};
use muster_raft::{BoxError, Member, MemoryStore, RocksStore, StateView};
use muster_scheduler::keys;
use prost::Message;

use crate::past::{FIRST_ID, Model, Past};
use muster_bench::process::Process;

pub const FIRST: &str = "controller-1";
const STATE: &str = "c/state/controller-1";
/// What the made-up jobs are modelled on.
const REAL_JOBS: [&str; 4] = [
    "--mem=2G -t 60 --wrap true",
    "-c 2 -t 600 --wrap false",
    "-c 4 --mem=4G -t 1-0 --comment=sweep --wrap 'srun true'",
    "-N 2 -n 8 -t 2-0 --wrap 'srun true; srun -N 1 -n 1 true'",
];

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(work)
}

/// The cluster leaves the ids of so many jobs unused.
pub fn prepare(jobs: u64) -> (Cluster, Vec<Model>) {
    let cluster = Cluster::with_conf("MinJobAge=1\n");
    let ids = REAL_JOBS.map(|job| JobId(cluster.submit(&format!("-o /dev/null {job}"))));
    patiently("the jobs to leave the queue", || cluster.ok("squeue -h -t all").is_empty());
    cluster.ok("muster backup seed");
    let mut models = Vec::new();
    let read = |stored: &dyn StateView| {
        models = ids.iter().map(|&id| model(stored, id)).collect::<Result<_, _>>()?;
        Ok(Vec::new())
    };
    let (backup, scratch) = (File::open(cluster.dir().join("seed")).unwrap(), Arc::new(MemoryStore::default()));
    block_on(muster_raft::restore(backup, scratch, &Member::default(), read)).unwrap();

    stop_first(&cluster);
    let next_id = FIRST_ID + jobs;
    cluster.ok(&format!("muster restore seed --name {FIRST} --state {STATE} --confirm --first-job-id {next_id}"));
    cluster.start(FIRST);
    cluster.ok("muster cluster resume");
    (cluster, models)
}

fn model(stored: &dyn StateView, id: JobId) -> Result<Model, BoxError> {
    let job = pb::StoredJob::decode(stored.get(&keys::history(id))?.ok_or("a job is not in history")?)?;
    let steps = stored.scan(&keys::steps(id, 1)).map(|pair| Ok(pb::NodeSteps::decode(pair?.1)?));
    let (spec, steps) = (pb::JobSpec::decode(job.spec)?, steps.collect::<Result<_, BoxError>>()?);
    Ok(Model { record: job.record.unwrap_or_default(), spec, asked: job.asked, steps })
}

pub fn stop_first(cluster: &Cluster) {
    let replica = Process::daemon(cluster, FIRST);
    cluster.signal(FIRST, "TERM");
    patiently("the replica to stop", || replica.has_exited());
}

/// Adds to the history until it has so many jobs, and starts the replica anew.
pub fn fill(cluster: &Cluster, past: &mut Past, jobs: u64) {
    stop_first(cluster);
    let store = Arc::new(RocksStore::open(cluster.dir().join(STATE).join("store")).unwrap());
    block_on(muster_raft::amend(store, std::iter::from_fn(|| past.next_batch(jobs)))).unwrap();
    cluster.start(FIRST);
    patiently("the replica to answer", || cluster.run("squeue").code == Some(0));
}

pub fn store_size(cluster: &Cluster) -> String {
    format!("{} MiB", cluster.ok(&format!("du -sm {STATE}/store | cut -f1")))
}
