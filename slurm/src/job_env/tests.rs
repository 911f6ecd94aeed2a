use muster_proto::pb::{
    ArrayRecord, Footprint, GresShare, JobRecord, JobRequest, JobSpec, MemoryAmount, Placement, Run, Share, TaskSet,
};

use super::*;

fn share(node: &str, cpus: u32) -> Share {
    Share { node: node.into(), cpus, tasks: cpus, ..Default::default() }
}

fn job(request: JobRequest, shares: Vec<Share>) -> JobView {
    let placement = Placement { shares, ..Default::default() };
    let run = Box::new(Run { placement: Some(placement), ..Default::default() });
    JobView {
        record: Some(JobRecord { id: 5, run: Some(run), ..Default::default() }),
        spec: Some(JobSpec { request: Some(request), ..Default::default() }),
        ..Default::default()
    }
}

/// `expected` lists `NAME=VALUE` for what is set, and a bare `NAME` for what is not.
fn check(job: &JobView, submitted: &'static str, expected: &str) {
    let submitted: Vec<Bytes> = submitted.split_whitespace().map(Bytes::from).collect();
    let env = batch(job, &submitted, &Place { cluster: "demo", node: "n1", pid: 9 });
    for entry in expected.split_whitespace() {
        let (name, value) = entry.split_once('=').map_or((entry, None), |(n, v)| (n, Some(v)));
        assert_eq!(env.get(name).map(|value| str::from_utf8(value).unwrap()), value, "{name}");
    }
}

#[test]
fn several_nodes() {
    let request = JobRequest { tasks: Some(9), ..Default::default() };
    let mut job = job(request, vec![share("n1", 4), share("n2", 4), share("n3", 1)]);
    let memory = Some(MemoryAmount { mebibytes: 500, ..Default::default() });
    job.footprint = Some(Footprint { memory, ..Default::default() });
    let expected = "SLURM_JOB_NODELIST=n[1-3] SLURM_TASKS_PER_NODE=4(x2),1 SLURM_NTASKS=9 \
        SLURM_CPUS_ON_NODE=4 SLURM_MEM_PER_NODE=500 SLURM_MEM_PER_CPU TMPDIR=/scratch A=b=c";
    check(&job, "TMPDIR=/scratch A=b=c", expected);
}

#[test]
fn an_array_task_with_gpus() {
    let gpus = GresShare { name: "gpu".into(), count: 2, devices: vec![3, 1], ..Default::default() };
    let mut job = job(JobRequest::default(), vec![Share { gres: vec![gpus], ..share("n1", 1) }]);
    job.array = Some(ArrayRecord { id: 2, count: 3, min: 1, max: 7, step: 3, ..Default::default() });
    job.record.as_mut().unwrap().tasks = Some(TaskSet::single(4));
    let expected = "CUDA_VISIBLE_DEVICES=1,3 SLURM_JOB_GPUS=1,3 SLURM_GPUS_ON_NODE=2 \
        SLURM_ARRAY_JOB_ID=2 SLURM_ARRAY_TASK_ID=4 SLURM_ARRAY_TASK_STEP=3 SLURM_JOB_ID=5";
    check(&job, "CUDA_VISIBLE_DEVICES=0", expected);
}

#[test]
fn the_submitting_job_does_not_leak_in() {
    let submitted = "SLURM_JOB_ID=1 SLURM_NTASKS=8 SLURM_ARRAY_TASK_ID=3 SLURM_MEM_PER_NODE=9 \
        CUDA_VISIBLE_DEVICES=0 SLURM_STEP_ID=0 SLURM_CPU_BIND_LIST=0x1 SLURM_EXPORT_ENV=ALL";
    let expected = "SLURM_JOB_ID=5 SLURM_NTASKS SLURM_ARRAY_TASK_ID SLURM_MEM_PER_NODE \
        CUDA_VISIBLE_DEVICES SLURM_STEP_ID SLURM_CPU_BIND_LIST SLURM_EXPORT_ENV=ALL";
    check(&job(JobRequest::default(), vec![share("n1", 1)]), submitted, expected);
}
