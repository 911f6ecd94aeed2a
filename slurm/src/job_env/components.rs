//! The variables that describe a heterogeneous job: those of each component, with its offset after their names.

use muster_proto::pb::{JobKind, JobView, StepPlan};

use super::{Variables, describe};
use crate::hostlist;

pub const GROUP_SUFFIX: &str = "_HET_GROUP_";
/// The second is what Slurm called it before 20.02, and still sets.
pub(super) const GROUP_SUFFIXES: [&str; 2] = [GROUP_SUFFIX, "_PACK_GROUP_"];

/// `all` are a job's components, or none for an ordinary job.
pub fn components(env: &mut Variables, all: &[JobView]) {
    let is_batch = all.first().and_then(describe::request).is_some_and(|request| request.kind() == JobKind::Batch);
    for (offset, job) in all.iter().enumerate() {
        let mut own = Variables::default();
        describe::identity(&mut own, job);
        describe::nodes(&mut own, job);
        describe::sizes(&mut own, job);
        let default = job.footprint.as_ref().and_then(|footprint| footprint.memory).filter(|_| is_batch);
        describe::memory(&mut own, job, default.or(describe::request(job).and_then(|request| request.memory)));
        own.remove_listed("JOB_DEPENDENCY RESTART_COUNT SUBMIT_*");
        for ((name, value), suffix) in own.pairs().flat_map(|pair| GROUP_SUFFIXES.map(|suffix| (pair, suffix))) {
            env.set(&format!("{}{suffix}{offset}", name.display()), value.as_encoded_bytes());
        }
        env.show("SLURM_HET_SIZE", all.len());
        env.show("SLURM_PACK_SIZE", all.len());
    }
}

/// For a step of several parts. MPI libraries expect its tasks to agree on the job's nodes.
pub fn all_parts(env: &mut Variables, whole: &StepPlan) {
    let nodes = hostlist::compress(whole.shares.iter().map(|share| &share.node));
    env.show("SLURM_JOB_NODELIST", &nodes);
    env.show("SLURM_NODELIST", &nodes);
    env.show("SLURM_JOB_NUM_NODES", whole.shares.len());
    env.set("SLURM_JOB_CPUS_PER_NODE", describe::repeats(whole.shares.iter().map(|share| share.cpus.len() as u32)));
}
