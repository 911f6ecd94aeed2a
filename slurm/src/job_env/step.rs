//! A step's environment: the part that srun sends to every node, and the part that a node adds.

use bytes::Bytes;
use itertools::Itertools;
use muster_proto::pb::{JobRecord, JobView, StepLaunch, StepPlan};

use super::{Variables, describe, describe_owner, describe_process, forget_job};
use crate::hostlist;
use crate::options::srun::Srun;

const PER_STEP: &str = "CPU_BIND_* CPUS_ON_NODE GPUS_ON_NODE GTIDS LAUNCH_NODE_IPADDR LOCALID NODEID PROCID PTY_* \
    SRUN_COMM_* STEPID STEP_GPUS STEP_ID STEP_LAUNCHER_PORT STEP_NODELIST STEP_NUM_* STEP_TASKS_PER_NODE TASK_PID";
/// What would lead a task to the PMI server of the step that its srun ran in.
const PMI: &str = "PMI_FD PMI_JOBID PMI_RANK PMI_SIZE PMIX_NAMESPACE PMIX_RANK PMIX_SERVER_URI PMIX_SERVER_URI2 \
    PMIX_SERVER_URI21 PMIX_SERVER_URI3 PMIX_SERVER_URI4 PMIX_SERVER_URI41";
/// Slurm's log level without `-v` or `-Q`.
const INFO_LEVEL: u8 = 3;

/// What every task of a step gets. `exported` is what `--export` chose of srun's own variables.
pub fn step(
    job: &JobView,
    cluster: &str,
    plan: &StepPlan,
    srun: &Srun,
    own_allocation: bool,
    exported: &[Bytes],
) -> Variables {
    let mut env = Variables::from_entries(exported);
    let id = job.record.as_ref().map_or(0, |record| record.id).to_string();
    if own_allocation || env.get("SLURM_JOB_ID").is_some_and(|inherited| inherited != id.as_bytes()) {
        forget_job(&mut env);
    }
    forget(&mut env);
    env.set("SLURM_CLUSTER_NAME", cluster);
    describe::identity(&mut env, job);
    // As in Slurm, the tasks of every component go by the leader's id.
    for name in ["SLURM_JOB_ID", "SLURM_JOBID"] {
        env.show_some(name, job.record.as_ref().map(JobRecord::leader));
    }
    describe_owner(&mut env, job);
    describe::nodes(&mut env, job);
    env.fill_from(inheritance(job, &env, own_allocation));
    describe_plan(&mut env, plan, srun.preserve_env || srun.step.interactive);
    describe_options(&mut env, plan, srun);
    env
}

/// What the job would have given srun, had the caller not removed it.
fn inheritance(job: &JobView, env: &Variables, own_allocation: bool) -> Variables {
    let mut given = Variables::default();
    describe::sizes(&mut given, job);
    let memory = ["SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_MEM_PER_GPU"];
    if !own_allocation && memory.iter().all(|name| env.get(name).is_none()) {
        describe::memory(&mut given, job, describe::request(job).and_then(|request| request.memory));
    }
    if !own_allocation && let Some(cpus) = env.get("SLURM_JOB_CPUS_PER_NODE") {
        given.set("SLURM_JOB_CPUS_PER_NODE_PACK_GROUP_0", cpus);
        given.set("SLURM_NODE_ALIASES", "(null)");
    }
    given
}

fn describe_plan(env: &mut Variables, plan: &StepPlan, preserves_sizes: bool) {
    let nodes = plan.shares.len();
    let tasks = plan.tasks();
    let per_node = describe::repeats(plan.shares.iter().map(|share| share.ranks.len() as u32));
    env.show("SLURM_STEP_ID", plan.id);
    env.show("SLURM_STEPID", plan.id);
    env.set("SLURM_STEP_NODELIST", hostlist::compress(plan.shares.iter().map(|share| &share.node)));
    env.show("SLURM_STEP_NUM_NODES", nodes);
    env.show("SLURM_STEP_NUM_TASKS", tasks);
    env.show("SLURM_STEP_TASKS_PER_NODE", &per_node);
    if !preserves_sizes {
        env.show("SLURM_NNODES", nodes);
        env.show("SLURM_NTASKS", tasks);
        env.show("SLURM_NPROCS", tasks);
        env.set("SLURM_TASKS_PER_NODE", per_node);
    }
}

fn describe_options(env: &mut Variables, plan: &StepPlan, srun: &Srun) {
    // The steps that a shell starts would take a default for a choice.
    let is_shell = srun.step.interactive || srun.pty;
    let by_default = match plan.tasks() {
        tasks if is_shell || (tasks == 1 && srun.job_id.is_none()) => None,
        tasks if tasks as usize > plan.shares.len() => Some("block"),
        _ => Some("cyclic"),
    };
    env.show_some("SLURM_JOB_NAME", srun.job.given.get("job-name"));
    env.show_some("SLURM_DISTRIBUTION", srun.job.given.get("distribution").map(String::as_str).or(by_default));
    env.show_some("SLURM_CPUS_PER_TASK", srun.step.cpus_per_task);
    env.show_some("SLURM_NTASKS_PER_NODE", srun.step.tasks_per_node);
    env.show_some("SLURM_OVERCOMMIT", srun.step.overcommit.then_some(1));
    env.show("SRUN_DEBUG", INFO_LEVEL + u8::from(srun.job.verbose) - u8::from(srun.job.quiet));
}

/// Removes what describes the step, if any, that the caller is in.
pub(super) fn forget(env: &mut Variables) {
    if env.get("SLURM_STEP_ID").is_some() {
        PMI.split(' ').for_each(|name| env.remove(name));
        // Users set this one too, for the steps to come.
        if env.get("SLURM_CPU_BIND_LIST").is_some() {
            env.remove("SLURM_CPU_BIND");
        }
    }
    env.remove_listed(PER_STEP);
}

/// Adds what differs between tasks, apart from their CPUs and GPUs. `local` counts through the node's.
pub fn task(env: &mut Variables, launch: &StepLaunch, local: usize, pid: u32) {
    let Some(share) = &launch.share else { return };
    describe_process(env, &share.node, pid);
    env.show("SLURM_CPUS_ON_NODE", share.cpus.len());
    env.set("SLURM_GTIDS", share.ranks.iter().join(","));
    env.show("SLURM_NODEID", launch.position);
    env.show("SLURM_LOCALID", local);
    env.show_some("SLURM_PROCID", share.ranks.get(local));
}
