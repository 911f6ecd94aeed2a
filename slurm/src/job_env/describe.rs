//! The variables that describe a job, in the groups that the different environments take.

use itertools::Itertools;
use muster_proto::pb::{JobRequest, JobView, MemoryAmount, MemoryScope, Placement};

use super::Variables;
use crate::hostlist;

pub(super) fn request(job: &JobView) -> Option<&JobRequest> {
    job.spec.as_ref()?.request.as_ref()
}

pub(super) fn placement(job: &JobView) -> Option<&Placement> {
    job.record.as_ref()?.run.as_ref()?.placement.as_ref()
}

/// Its id, its labels and its place in an array.
pub(super) fn identity(env: &mut Variables, job: &JobView) {
    let (Some(record), Some(spec)) = (&job.record, &job.spec) else { return };
    env.show("SLURM_JOB_ID", record.id);
    env.show("SLURM_JOBID", record.id);
    env.show_some("SLURM_RESTART_COUNT", Some(record.restarts).filter(|&count| count > 0));
    if let Some(request) = &spec.request {
        env.set("SLURM_JOB_NAME", request.name());
        for (name, text) in [
            ("SLURM_JOB_ACCOUNT", &request.account),
            ("SLURM_JOB_QOS", &request.qos),
            ("SLURM_JOB_RESERVATION", &request.reservation),
            ("SLURM_JOB_DEPENDENCY", &request.dependency),
            ("SLURM_SUBMIT_DIR", &request.submit_dir),
            ("SLURM_SUBMIT_HOST", &request.submit_host),
        ] {
            env.show_some(name, text.as_ref());
        }
    }
    let Some(array) = &job.array else { return };
    env.show("SLURM_ARRAY_JOB_ID", array.id);
    env.show_some("SLURM_ARRAY_TASK_ID", record.tasks.as_ref().and_then(|tasks| tasks.only()));
    env.show("SLURM_ARRAY_TASK_COUNT", array.count);
    env.show("SLURM_ARRAY_TASK_MIN", array.min);
    env.show("SLURM_ARRAY_TASK_MAX", array.max);
    env.show("SLURM_ARRAY_TASK_STEP", array.step.max(1));
}

pub(super) fn nodes(env: &mut Variables, job: &JobView) {
    let Some(placement) = placement(job) else { return };
    let shares = &placement.shares;
    let nodes = hostlist::compress(shares.iter().map(|share| share.node.as_str()));
    env.show("SLURM_JOB_PARTITION", &placement.partition);
    env.show("SLURM_JOB_NODELIST", &nodes);
    env.show("SLURM_NODELIST", &nodes);
    env.show("SLURM_JOB_NUM_NODES", shares.len());
    env.show("SLURM_NNODES", shares.len());
    env.set("SLURM_JOB_CPUS_PER_NODE", repeats(shares.iter().map(|share| share.cpus)));
    env.set("SLURM_TASKS_PER_NODE", repeats(shares.iter().map(|share| share.tasks)));
}

/// What it asked for, which its steps inherit.
pub(super) fn sizes(env: &mut Variables, job: &JobView) {
    let (Some(request), Some(placement)) = (request(job), placement(job)) else { return };
    let placed = || placement.shares.iter().fold(0, |sum: u32, share| sum.saturating_add(share.tasks));
    let tasks = request.tasks.or(request.tasks_per_node.or(request.tasks_per_gpu).map(|_| placed()));
    for (name, count) in [
        ("SLURM_NTASKS", tasks),
        ("SLURM_NPROCS", tasks),
        ("SLURM_NTASKS_PER_NODE", request.tasks_per_node),
        ("SLURM_NTASKS_PER_GPU", request.tasks_per_gpu),
        ("SLURM_CPUS_PER_TASK", request.cpus_per_task),
        ("SLURM_CPUS_PER_GPU", request.cpus_per_gpu),
        ("SLURM_THREADS_PER_CORE", request.threads_per_core),
        ("SLURM_OVERCOMMIT", request.overcommit().then_some(1)),
    ] {
        env.show_some(name, count);
    }
    for (name, gres) in [
        ("SLURM_GPUS", request.gres_per_job()),
        ("SLURM_GPUS_PER_TASK", request.gres_per_task()),
        ("SLURM_GPUS_PER_SOCKET", request.gres_per_socket()),
    ] {
        env.show_some(name, Some(gres.split(',').filter_map(|one| one.strip_prefix("gpu:")).join(",")));
    }
}

/// Sets the one variable of the three that fits `memory`.
pub(super) fn memory(env: &mut Variables, job: &JobView, memory: Option<MemoryAmount>) {
    let Some(memory) = memory else { return };
    env.remove_listed("MEM_PER_*");
    match (memory.mebibytes, memory.per()) {
        // A step that inherits this must fit on every node.
        (0, _) => {
            let least = placement(job).and_then(|placement| placement.shares.iter().map(|share| share.memory).min());
            env.show_some("SLURM_MEM_PER_NODE", least.filter(|&all| all > 0));
        }
        (amount, MemoryScope::Node) => env.show("SLURM_MEM_PER_NODE", amount),
        (amount, MemoryScope::Cpu) => env.show("SLURM_MEM_PER_CPU", amount),
        (amount, MemoryScope::Gpu) => env.show("SLURM_MEM_PER_GPU", amount),
    }
}

/// Counts per node in Slurm's form, such as `4(x2),3`.
pub(super) fn repeats(counts: impl Iterator<Item = u32>) -> String {
    let group = |(times, count): (usize, u32)| match times {
        1 => count.to_string(),
        _ => format!("{count}(x{times})"),
    };
    counts.dedup_with_count().map(group).join(",")
}
