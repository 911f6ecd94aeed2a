//! The environments of scripts, shells, tasks and site programs: what was passed on, less what
//! described the caller's own job, plus Slurm's variables for this one.

mod components;
mod describe;
mod step;
#[cfg(test)]
mod tests;
mod variables;

use bytes::Bytes;
use itertools::Itertools;
use muster_proto::pb::{JobView, Launch, Share};

pub use components::{GROUP_SUFFIX, all_parts, components};
pub use step::{step, task};
pub use variables::Variables;

use crate::{file_pattern, hostlist};

/// Variables that describe one job or step. Others, such as `SLURM_EXPORT_ENV` and
/// `SLURM_TIME_FORMAT`, are settings and pass through.
const PER_JOB: &str = "ARRAY_* CPUS_ON_NODE CPUS_PER_* GPUS GPUS_ON_NODE GPUS_PER_SOCKET GPUS_PER_TASK GTIDS \
    HET_SIZE JOBID JOB_ACCOUNT JOB_CONSTRAINTS JOB_CPUS_PER_NODE* JOB_DEPENDENCY JOB_END_TIME JOB_GID JOB_GPUS \
    JOB_ID JOB_LICENSES JOB_NAME JOB_NODELIST JOB_NUM_NODES JOB_PARTITION JOB_QOS JOB_RESERVATION JOB_START_TIME \
    JOB_UID JOB_USER LAUNCH_NODE_IPADDR LOCALID MEM_PER_* NNODES NODEID NODELIST NODE_ALIASES NPROCS NTASKS \
    NTASKS_PER_GPU NTASKS_PER_NODE OVERCOMMIT PACK_SIZE PROCID PTY_* RESTART_COUNT SRUN_COMM_* STEPID STEP_* SUBMIT_DIR \
    SUBMIT_HOST TASKS_PER_NODE TASK_PID THREADS_PER_CORE TOPOLOGY_* TRES_PER_TASK UMASK WORKING_CLUSTER";
const VISIBLE_GPUS: [&str; 4] =
    ["CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"];

/// What only the node that runs the script knows.
pub struct Place<'a> {
    pub cluster: &'a str,
    pub node: &'a str,
    /// The script's process.
    pub pid: u32,
}

/// Whose GPUs are described.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuScope {
    Job,
    Step,
}

/// The environment of a running job's script, given the `NAME=VALUE` entries submitted with it.
pub fn batch(job: &JobView, submitted: &[Bytes], place: &Place) -> Variables {
    let mut env = allocation(job, place.cluster, submitted);
    env.set("ENVIRONMENT", "BATCH");
    env.set("HOSTNAME", place.node);
    describe_process(&mut env, place.node, place.pid);
    for name in ["SLURM_GTIDS", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_PROCID"] {
        env.set(name, "0");
    }
    describe_owner(&mut env, job);
    describe::memory(&mut env, job, job.footprint.as_ref().and_then(|footprint| footprint.memory));
    if let Some(share) = describe::placement(job).and_then(|placement| placement.shares.first()) {
        env.show("SLURM_CPUS_ON_NODE", share.cpus);
        describe_gpus(&mut env, share);
    }
    env
}

/// The environment of salloc's command. `own` is what `options::export::select` chose, since that
/// has the options for the steps to come.
pub fn allocation(job: &JobView, cluster: &str, own: &[Bytes]) -> Variables {
    let mut env = Variables::from_entries(own);
    forget_job(&mut env);
    env.set("SLURM_CLUSTER_NAME", cluster);
    env.set("SLURM_NODE_ALIASES", "(null)");
    describe::identity(&mut env, job);
    describe::nodes(&mut env, job);
    describe::sizes(&mut env, job);
    describe::memory(&mut env, job, describe::request(job).and_then(|request| request.memory));
    env
}

/// Describes the GPUs that a script or task has. `numbers` count through the node's, and `visible`
/// through those that the process can open. Both are empty for GPUs without device files.
pub fn gpus(env: &mut Variables, scope: GpuScope, on_node: u64, numbers: &[u32], visible: &[u32]) {
    let own = if scope == GpuScope::Job { "SLURM_JOB_GPUS" } else { "SLURM_STEP_GPUS" };
    let lists = VISIBLE_GPUS.into_iter().map(|name| (name, visible)).chain([(own, numbers)]);
    for (name, list) in lists {
        env.remove(name);
        env.show_some(name, (on_node > 0).then(|| list.iter().join(",")));
    }
    env.remove("SLURM_GPUS_ON_NODE");
    env.show_some("SLURM_GPUS_ON_NODE", Some(on_node).filter(|&count| count > 0));
}

/// The environment of `Prolog` and `Epilog`. It has nothing of the submitter's.
pub fn site_program(launch: &Launch, cluster: &str, node: &str, context: &str) -> Variables {
    let mut env = Variables::default();
    env.set("SLURM_CLUSTER_NAME", cluster);
    env.set("SLURMD_NODENAME", node);
    env.set("SLURM_SCRIPT_CONTEXT", context);
    env.set("SLURM_NODELIST", launch.nodes.as_str());
    env.set("SLURM_JOB_NODELIST", launch.nodes.as_str());
    env.show_some("SLURM_JOB_NUM_NODES", hostlist::expand(&launch.nodes).ok().map(|nodes| nodes.len()));
    let Some(job) = &launch.job else { return env };
    describe::identity(&mut env, job);
    describe_owner(&mut env, job);
    if let Some((record, component)) = job.record.as_ref().and_then(|record| Some((record, record.component?))) {
        env.show("SLURM_HET_JOB_ID", record.leader());
        env.show("SLURM_HET_JOB_OFFSET", component.offset);
    }
    if let Some(owner) = job.spec.as_ref().and_then(|spec| spec.owner.as_ref()) {
        env.show("SLURM_UID", owner.uid);
        env.show_some("SLURM_JOB_GROUP", Some(&owner.group));
    }
    if let Some(request) = describe::request(job) {
        env.show_some("SLURM_JOB_COMMENT", request.comment.as_ref());
        env.show_some("SLURM_JOB_CONSTRAINTS", request.constraint.as_ref());
        env.show_some("SLURM_JOB_LICENSES", request.licenses.as_ref());
        env.show_some("SLURM_JOB_WORK_DIR", request.work_dir.as_ref());
        if request.kind() == muster_proto::pb::JobKind::Batch {
            env.show("SLURM_JOB_STDIN", file_pattern::stdin_path(job, None).display());
            env.show("SLURM_JOB_STDOUT", file_pattern::stdout_path(job, None).display());
            env.show("SLURM_JOB_STDERR", file_pattern::stderr_path(job, None).display());
        }
    }
    if let Some(placement) = describe::placement(job) {
        env.show("SLURM_JOB_PARTITION", &placement.partition);
        placement.shares.iter().take(1).for_each(|share| describe_gpus(&mut env, share));
    }
    env
}

/// Removes what describes the job, if any, that the caller is in.
fn forget_job(env: &mut Variables) {
    if env.get("SLURM_JOB_ID").is_some() {
        VISIBLE_GPUS.into_iter().for_each(|name| env.remove(name));
    }
    step::forget(env);
    env.remove_listed(PER_JOB);
}

fn describe_process(env: &mut Variables, node: &str, pid: u32) {
    env.default_to("TMPDIR", "/tmp");
    env.set("SLURMD_NODENAME", node);
    env.set("SLURM_TOPOLOGY_ADDR", node);
    env.set("SLURM_TOPOLOGY_ADDR_PATTERN", "node");
    env.set("SLURM_PRIO_PROCESS", "0");
    env.show("SLURM_TASK_PID", pid);
}

fn describe_owner(env: &mut Variables, job: &JobView) {
    if let Some(owner) = job.spec.as_ref().and_then(|spec| spec.owner.as_ref()) {
        env.show("SLURM_JOB_UID", owner.uid);
        env.show("SLURM_JOB_GID", owner.gid);
        env.show("SLURM_JOB_USER", &owner.name);
    }
}

fn describe_gpus(env: &mut Variables, share: &Share) {
    let held = share.gres.iter().filter(|gres| gres.name == "gpu");
    let count = held.clone().map(|gres| gres.count).sum();
    let devices = held.flat_map(|gres| gres.devices.iter().copied()).sorted().collect_vec();
    if count > 0 {
        gpus(env, GpuScope::Job, count, &devices, &devices);
    }
}
