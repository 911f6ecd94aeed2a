//! The environment of a batch script: what was submitted, less what described the submitter's own
//! job, plus Slurm's variables for this one.

use std::collections::BTreeMap;
use std::fmt::Display;

use bytes::Bytes;
use itertools::Itertools;
use muster_proto::pb::{JobRecord, JobRequest, JobSpec, JobView, MemoryScope, Placement, Share};

use crate::hostlist;

/// Variables that describe one job or step, after `SLURM_`. A final `*` stands for any ending.
/// Others, such as `SLURM_EXPORT_ENV` and `SLURM_TIME_FORMAT`, are settings and pass through.
const PER_JOB: &str = "ARRAY_* CPUS_ON_NODE CPUS_PER_* GPUS GPUS_* GTIDS HET_SIZE JOBID JOB_ACCOUNT \
    JOB_CONSTRAINTS JOB_CPUS_PER_NODE* JOB_DEPENDENCY JOB_END_TIME JOB_GID JOB_GPUS JOB_ID JOB_LICENSES \
    JOB_NAME JOB_NODELIST JOB_NUM_NODES JOB_PARTITION JOB_QOS JOB_RESERVATION JOB_START_TIME JOB_UID \
    JOB_USER LAUNCH_NODE_IPADDR LOCALID MEM_PER_* NNODES NODEID NODELIST NODE_ALIASES NPROCS NTASKS \
    NTASKS_PER_* OVERCOMMIT PROCID PTY_* RESTART_COUNT SRUN_COMM_* STEPID STEP_* SUBMIT_DIR SUBMIT_HOST \
    TASKS_PER_NODE TASK_PID THREADS_PER_CORE TOPOLOGY_* TRES_PER_TASK UMASK WORKING_CLUSTER";
/// A step sets these, but so do users, for the steps to come.
const PER_STEP: &str = "CPU_BIND* DISTRIBUTION MEM_BIND*";
const VISIBLE_GPUS: [&str; 4] =
    ["CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"];

/// What only the node that runs the script knows.
pub struct Place<'a> {
    pub cluster: &'a str,
    pub node: &'a str,
    /// The script's process.
    pub pid: u32,
}

#[derive(Debug, Default)]
pub struct Variables(BTreeMap<Vec<u8>, Vec<u8>>);

impl Variables {
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.get(name.as_bytes()).map(Vec::as_slice)
    }

    pub fn set(&mut self, name: &str, value: impl Into<Vec<u8>>) {
        self.0.insert(name.into(), value.into());
    }

    /// Sets a variable unless it has a value.
    pub fn default_to(&mut self, name: &str, value: impl Into<Vec<u8>>) {
        self.0.entry(name.into()).or_insert_with(|| value.into());
    }

    /// Each as `NAME=VALUE`.
    pub fn entries(&self) -> impl Iterator<Item = Vec<u8>> {
        self.0.iter().map(|(name, value)| [name, &b"="[..], value].concat())
    }

    fn show(&mut self, name: &str, value: impl Display) {
        self.set(name, value.to_string());
    }

    fn show_some(&mut self, name: &str, value: Option<impl Display>) {
        if let Some(text) = value.map(|value| value.to_string()).filter(|text| !text.is_empty()) {
            self.set(name, text);
        }
    }

    fn remove_listed(&mut self, list: &str) {
        self.0.retain(|name, _| {
            !name.strip_prefix(b"SLURM_").is_some_and(|name| {
                list.split(' ').any(|entry| match entry.strip_suffix('*') {
                    Some(start) => name.starts_with(start.as_bytes()),
                    None => name == entry.as_bytes(),
                })
            })
        });
    }
}

/// The environment of a running job's script, given the `NAME=VALUE` entries submitted with it.
pub fn batch(job: &JobView, submitted: &[Bytes], place: &Place) -> Variables {
    let mut env = inherit(submitted);
    describe_place(&mut env, place);
    if let (Some(record), Some(spec)) = (&job.record, &job.spec) {
        describe_job(&mut env, record, spec);
        describe_array(&mut env, job, record);
        if let Some(placement) = record.run.as_ref().and_then(|run| run.placement.as_ref()) {
            describe_placement(&mut env, placement);
            if let Some(request) = &spec.request {
                describe_request(&mut env, request, placement);
            }
            if let Some(share) = placement.shares.first() {
                describe_share(&mut env, job, share);
            }
        }
    }
    env
}

fn inherit(submitted: &[Bytes]) -> Variables {
    let pairs = submitted.iter().filter_map(|entry| {
        let equals = entry.iter().position(|&byte| byte == b'=')?;
        Some((entry[..equals].to_vec(), entry[equals + 1..].to_vec()))
    });
    let mut env = Variables(pairs.collect());
    if env.get("SLURM_JOB_ID").is_some() {
        for name in VISIBLE_GPUS {
            env.0.remove(name.as_bytes());
        }
    }
    if env.get("SLURM_STEP_ID").is_some() {
        env.remove_listed(PER_STEP);
    }
    env.remove_listed(PER_JOB);
    env
}

fn describe_place(env: &mut Variables, place: &Place) {
    env.set("ENVIRONMENT", "BATCH");
    env.default_to("TMPDIR", "/tmp");
    env.set("SLURM_CLUSTER_NAME", place.cluster);
    for name in ["HOSTNAME", "SLURMD_NODENAME", "SLURM_TOPOLOGY_ADDR"] {
        env.set(name, place.node);
    }
    env.set("SLURM_TOPOLOGY_ADDR_PATTERN", "node");
    env.set("SLURM_NODE_ALIASES", "(null)");
    env.show("SLURM_TASK_PID", place.pid);
    for name in ["SLURM_GTIDS", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_PROCID", "SLURM_PRIO_PROCESS"] {
        env.set(name, "0");
    }
}

fn describe_job(env: &mut Variables, record: &JobRecord, spec: &JobSpec) {
    env.show("SLURM_JOB_ID", record.id);
    env.show("SLURM_JOBID", record.id);
    env.show_some("SLURM_RESTART_COUNT", Some(record.restarts).filter(|&count| count > 0));
    if let Some(owner) = &spec.owner {
        env.show("SLURM_JOB_UID", owner.uid);
        env.show("SLURM_JOB_GID", owner.gid);
        env.show("SLURM_JOB_USER", &owner.name);
    }
}

fn describe_array(env: &mut Variables, job: &JobView, record: &JobRecord) {
    let Some(array) = &job.array else { return };
    env.show("SLURM_ARRAY_JOB_ID", array.id);
    env.show_some("SLURM_ARRAY_TASK_ID", record.tasks.as_ref().and_then(|tasks| tasks.only()));
    env.show("SLURM_ARRAY_TASK_COUNT", array.count);
    env.show("SLURM_ARRAY_TASK_MIN", array.min);
    env.show("SLURM_ARRAY_TASK_MAX", array.max);
    env.show("SLURM_ARRAY_TASK_STEP", array.step.max(1));
}

fn describe_placement(env: &mut Variables, placement: &Placement) {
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

fn describe_request(env: &mut Variables, request: &JobRequest, placement: &Placement) {
    env.set("SLURM_JOB_NAME", request.name());
    for (name, text) in [
        ("SLURM_JOB_ACCOUNT", &request.account),
        ("SLURM_JOB_QOS", &request.qos),
        ("SLURM_JOB_DEPENDENCY", &request.dependency),
        ("SLURM_SUBMIT_DIR", &request.submit_dir),
        ("SLURM_SUBMIT_HOST", &request.submit_host),
    ] {
        env.show_some(name, text.as_ref());
    }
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

fn describe_share(env: &mut Variables, job: &JobView, share: &Share) {
    env.show("SLURM_CPUS_ON_NODE", share.cpus);
    if let Some(memory) = job.footprint.as_ref().and_then(|footprint| footprint.memory) {
        let name = match memory.per() {
            MemoryScope::Node => "SLURM_MEM_PER_NODE",
            MemoryScope::Cpu => "SLURM_MEM_PER_CPU",
            MemoryScope::Gpu => "SLURM_MEM_PER_GPU",
        };
        match memory.mebibytes {
            0 => env.show_some("SLURM_MEM_PER_NODE", Some(share.memory).filter(|&all| all > 0)),
            amount => env.show(name, amount),
        }
    }
    let gpus = share.gres.iter().filter(|gres| gres.name == "gpu");
    let count: u64 = gpus.clone().map(|gres| gres.count).sum();
    env.show_some("SLURM_GPUS_ON_NODE", Some(count).filter(|&count| count > 0));
    let devices = gpus.flat_map(|gres| &gres.devices).sorted().join(",");
    for name in VISIBLE_GPUS.into_iter().chain(["SLURM_JOB_GPUS"]) {
        env.show_some(name, Some(&devices));
    }
}

/// Counts per node in Slurm's form, such as `4(x2),3`.
fn repeats(counts: impl Iterator<Item = u32>) -> String {
    let group = |(times, count): (usize, u32)| match times {
        1 => count.to_string(),
        _ => format!("{count}(x{times})"),
    };
    counts.dedup_with_count().map(group).join(",")
}

#[cfg(test)]
mod tests {
    use muster_proto::pb::{ArrayRecord, Footprint, GresShare, MemoryAmount, Run, TaskSet};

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
}
