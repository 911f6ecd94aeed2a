use muster_proto::pb::{
    ArrayRecord, Footprint, GresShare, JobRecord, JobRequest, JobSpec, MemoryAmount, Placement, Run, Share, StepLaunch,
    StepPlan, StepShare, TaskSet,
};

use super::*;
use crate::options::srun;
use crate::options::tests::{context, variables, words};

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
fn has(env: &Variables, expected: &str) {
    for entry in expected.split_whitespace() {
        let (name, value) = entry.split_once('=').map_or((entry, None), |(n, v)| (n, Some(v)));
        assert_eq!(env.get(name).map(|value| str::from_utf8(value).unwrap()), value, "{name}");
    }
}

fn entries(line: &'static str) -> Vec<Bytes> {
    line.split_whitespace().map(Bytes::from).collect()
}

fn check(job: &JobView, submitted: &'static str, expected: &str) {
    has(&batch(job, &entries(submitted), &Place { cluster: "demo", node: "n1", pid: 9 }), expected);
}

/// For a step with ranks 0 and 1 on the second of its job's two nodes.
fn step_of(own: &'static str, line: &str) -> Variables {
    let request = JobRequest { name: Some("job".into()), tasks: Some(4), ..Default::default() };
    let job = job(request, vec![share("n1", 2), share("n2", 2)]);
    let share = StepShare { node: "n2".into(), ranks: vec![0, 1], cpus: vec![0, 1], ..Default::default() };
    let plan = StepPlan { id: 3, shares: vec![share.clone()], ..Default::default() };
    let srun = srun::parse(&words(line), context(&variables(own))).unwrap();
    let mut env = step(&job, "demo", &plan, &srun, srun.job_id.is_none(), &entries(own));
    task(&mut env, &StepLaunch { share: Some(share), ..Default::default() }, 1, 9);
    env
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

#[test]
fn a_task_knows_its_job_though_the_caller_removed_the_variables() {
    let expected = "SLURM_JOBID=5 SLURM_JOB_NAME=job SLURM_NODELIST=n[1-2] SLURM_JOB_NUM_NODES=2 SLURM_NNODES=1 \
        SLURM_NTASKS=2 SLURM_TASKS_PER_NODE=2 SLURM_STEP_ID=3 SLURM_STEP_NODELIST=n2 SLURM_DISTRIBUTION=block \
        SLURM_PROCID=1 SLURM_LOCALID=1 SLURM_NODEID=0 SLURM_GTIDS=0,1 SLURMD_NODENAME=n2 SLURM_CPUS_PER_TASK=1";
    has(&step_of("SLURM_JOB_ID=5", "-c1 true"), expected);
    let preserved = "SLURM_NNODES=2 SLURM_NTASKS=4 SLURM_TASKS_PER_NODE=2(x2) SLURM_STEP_NUM_TASKS=2";
    has(&step_of("SLURM_JOB_ID=5", "--preserve-env true"), preserved);
}

#[test]
fn an_outer_step_or_job_does_not_leak_in() {
    let outer = "SLURM_JOB_ID=5 SLURM_STEP_ID=0 SLURM_STEP_GPUS=1 SLURM_PTY_PORT=9 PMI_FD=7 SLURM_MEM_PER_CPU=100";
    has(&step_of(outer, "true"), "SLURM_STEP_GPUS SLURM_PTY_PORT PMI_FD SLURM_MEM_PER_CPU=100");
    has(&step_of("SLURM_JOB_ID=4 SLURM_ARRAY_TASK_ID=1", "--jobid=5 true"), "SLURM_JOB_ID=5 SLURM_ARRAY_TASK_ID");
}

#[test]
fn gpus_are_numbered_for_the_node_and_for_the_process() {
    let mut env = Variables::from_entries(&entries("SLURM_JOB_GPUS=2,3"));
    gpus(&mut env, GpuScope::Step, 1, &[3], &[0]);
    has(&env, "SLURM_JOB_GPUS=2,3 SLURM_STEP_GPUS=3 SLURM_GPUS_ON_NODE=1 ROCR_VISIBLE_DEVICES=0");
    gpus(&mut env, GpuScope::Step, 0, &[], &[]);
    assert_eq!(env.into_entries(), entries("SLURM_JOB_GPUS=2,3"));
}

#[test]
fn a_prolog_sees_the_whole_job_and_nothing_of_the_submitters() {
    let environment = Some(muster_proto::pb::Environment { variables: entries("A=1"), ..Default::default() });
    let job = Some(job(JobRequest::default(), vec![share("n2", 1)]));
    let launch = Launch { job, environment, nodes: "n[1-3]".into(), ..Default::default() };
    let expected =
        "SLURM_JOB_ID=5 SLURM_JOB_NODELIST=n[1-3] SLURM_JOB_NUM_NODES=3 SLURM_SCRIPT_CONTEXT=prolog_slurmd A";
    has(&site_program(&launch, "demo", "n2", "prolog_slurmd"), expected);
}

#[test]
fn components_are_described_and_a_job_submitted_from_among_them_forgets_that() {
    let sized = |tasks| JobRequest { tasks: Some(tasks), ..Default::default() };
    let mut env = Variables::default();
    components(&mut env, &[job(sized(1), vec![share("n1", 1)]), job(sized(4), vec![share("n2", 2), share("n3", 2)])]);
    has(
        &env,
        "SLURM_HET_SIZE=2 SLURM_NTASKS_HET_GROUP_0=1 SLURM_NTASKS_PACK_GROUP_1=4 SLURM_NODELIST_HET_GROUP_1=n[2-3]",
    );
    let inner = allocation(&job(sized(1), vec![share("n1", 1)]), "demo", &env.into_entries());
    assert!(
        inner.pairs().all(|(name, _)| ["_GROUP_", "_SIZE"].iter().all(|part| !name.to_string_lossy().contains(part)))
    );
}
