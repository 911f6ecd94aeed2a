//! The users and their jobs. They call the replicas as login agents do, one agent at each.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use muster_proto::net::admission::Pushback;
use muster_proto::net::{ReplicaAddress, Replicas, Role, Tcp};
use muster_proto::pb::{self, change_request::Change, query_request::Query};

use crate::site::{LICENSES, Site, USERS, user_name};

const SHAPES: u64 = 5000;
const FIRST_UID: u32 = 10_000;
const VARIABLES: usize = 16;

pub struct Users {
    /// Each knows one replica.
    pub logins: Vec<Replicas>,
    /// It knows them all.
    pub roaming: Replicas,
    environment: pb::Environment,
    submitted: Cell<u64>,
    acknowledged: Cell<u64>,
}

fn caller(user: u32) -> pb::Caller {
    let user = pb::User { uid: FIRST_UID + user, gid: 100, name: user_name(user), group: "users".into() };
    pb::Caller { user: Some(user), groups: vec!["users".into()], via_node: None }
}

/// 2 to 6 CPUs, 20 amounts of memory and 50 time limits. One in 10 needs a GPU, and one in 50 a license.
fn request(shape: u64) -> pb::JobRequest {
    let (cpus, memory, hours) = (2 + shape % 5, 1000 * (1 + shape / 5 % 20), 2 + shape / 100);
    let has_gpu = shape % 10 == 2;
    pb::JobRequest {
        partitions: Some(if has_gpu { "gpu" } else { "cpu" }.into()),
        gres_per_node: has_gpu.then(|| "gpu:1".into()),
        licenses: (shape % 50 == 1).then(|| LICENSES[(shape / 50 % 2) as usize].into()),
        cpus_per_task: Some(cpus as u32),
        memory: Some(pb::MemoryAmount { mebibytes: memory, per: pb::MemoryScope::Node.into() }),
        time_limit: Some(3600 * hours as u32),
        ..Default::default()
    }
}

impl Users {
    pub fn new(site: &Site) -> Self {
        let identity = site.authority.issue(Role::Login, "bench").unwrap();
        let login = |replicas: &[ReplicaAddress]| Replicas::new(Arc::new(Tcp), &identity, replicas.to_vec(), 1);
        let variables = (0..VARIABLES).map(|number| format!("VARIABLE_{number}={}", "x".repeat(50)).into()).collect();
        Self {
            logins: site.replicas.chunks(1).map(login).collect(),
            roaming: login(&site.replicas),
            environment: pb::Environment { variables, ..Default::default() },
            submitted: Cell::default(),
            acknowledged: Cell::default(),
        }
    }

    pub fn submitted(&self) -> u64 {
        self.submitted.get()
    }

    pub fn acknowledged(&self) -> u64 {
        self.acknowledged.get()
    }

    /// Any user's job, of any shape.
    pub async fn submit(&self, through: &Replicas) -> u64 {
        self.submit_request(through, request(rand::random_range(0..SHAPES))).await
    }

    /// One that can start at once, on a node of its own.
    pub async fn submit_to_spare_node(&self) -> u64 {
        self.submit_request(
            &self.roaming,
            pb::JobRequest { partitions: Some("spare".into()), cpus_per_task: Some(44), ..request(0) },
        )
        .await
    }

    async fn submit_request(&self, through: &Replicas, request: pb::JobRequest) -> u64 {
        let (number, user) = (self.submitted.replace(self.submitted.get() + 1), rand::random_range(0..USERS));
        let home = format!("/home/{}/project", user_name(user));
        let script = format!("#!/bin/sh\nmodule load solver\ncd {home}\nexec srun ./solve --case=$SLURM_JOB_NAME\n");
        let mut environment = self.environment.clone();
        environment.variables.push(format!("PWD={home}").into());
        let request = pb::JobRequest {
            name: Some(format!("case-{number}")),
            command: Some(format!("{home}/job.sh")),
            submit_line: Some(format!("sbatch -J case-{number} job.sh")),
            submit_host: Some("login1".into()),
            submit_dir: Some(home.clone()),
            work_dir: Some(home),
            ..request
        };
        let submission =
            pb::Submission { request: Some(request), script: script.into(), environment: Some(environment) };
        let (request_id, caller) = (rand::random::<[u8; 16]>().to_vec().into(), Some(caller(user)));
        let change =
            pb::ChangeRequest { fingerprint: None, request_id, caller, change: Some(Change::Submit(submission)) };
        let outcome = patiently(|| through.change(change.clone())).await;
        assert_eq!(outcome.refusal, None);
        self.acknowledged.set(self.acknowledged.get() + 1);
        outcome.job_id
    }

    /// As `squeue --me`, with `-j` unless `only` is empty.
    pub async fn list_own(&self, through: &Replicas, user: u32, only: &[u64]) -> Vec<u64> {
        let targets = only.iter().map(|&id| muster_proto::JobId(id).into()).collect();
        let states = [pb::JobState::Pending, pb::JobState::Running, pb::JobState::Suspended, pb::JobState::Completing];
        let (uids, states) = (vec![FIRST_UID + user], states.map(i32::from).into());
        let filter = pb::JobFilter { targets, uids, states, skip_hidden: true, brief: true, ..Default::default() };
        let pieces = ask(through, caller(user), Query::Jobs(filter)).await;
        let whole = pieces.iter().flat_map(|piece| &piece.jobs).map(|job| &job.record);
        let brief = pieces.iter().flat_map(|piece| &piece.brief_jobs).map(|job| &job.record);
        whole.chain(brief).flatten().map(|record| record.id).collect()
    }

    pub async fn statistics(&self) -> pb::Statistics {
        let mut pieces = ask_as_root(&self.roaming, Query::Statistics(pb::StatisticsQuery::default())).await;
        pieces.remove(0).statistics.unwrap()
    }

    /// Since the last call.
    pub async fn longest_pass(&self) -> Duration {
        let longest = self.statistics().await.scheduling.unwrap().longest_pass_microseconds;
        ask_as_root(&self.roaming, Query::Statistics(pb::StatisticsQuery { reset: true })).await;
        Duration::from_micros(longest)
    }

    pub async fn status(&self) -> pb::ClusterStatus {
        ask_as_root(&self.roaming, Query::Status(pb::Empty {})).await.remove(0).status.unwrap()
    }
}

pub async fn ask_as_root(through: &Replicas, query: Query) -> Vec<pb::QueryReply> {
    let root = pb::User { name: "root".into(), ..Default::default() };
    ask(through, pb::Caller { user: Some(root), ..Default::default() }, query).await
}

async fn ask(through: &Replicas, caller: pb::Caller, query: Query) -> Vec<pb::QueryReply> {
    let request = pb::QueryRequest { caller: Some(caller), stale: false, query: Some(query) };
    let pieces: Vec<_> = patiently(async || through.query(request.clone()).await?.try_collect().await).await;
    assert_eq!(pieces[0].refusal, None);
    pieces
}

/// Waits out pushbacks as a command does, and a replica that is not yet serving.
async fn patiently<T, F: Future<Output = tonic::Result<T>>>(call: impl Fn() -> F) -> T {
    let mut failures = 0;
    loop {
        match call().await {
            Ok(answer) => return answer,
            Err(status) if let Some(pushback) = Pushback::from_status(&status) => {
                tokio::time::sleep(pushback.pause).await
            }
            Err(status) => {
                failures += 1;
                assert!(failures < 10 && status.code() == tonic::Code::Unavailable, "{status}");
            }
        }
    }
}
