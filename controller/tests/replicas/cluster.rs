//! Replicas in this process, and short ways to call them.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use muster_controller::export::LocalFiles;
use muster_controller::policy::Policy;
use muster_controller::programs::LocalPrograms;
use muster_controller::{Controller, Seams, Setup, SystemClock};
use muster_proto::net::{self, Authority, BoxIo, Listener, Network, Role};
use muster_proto::pb::{self, change_request::Change, query_request::Query};
use muster_raft::{MemoryStore, Store};
use parking_lot::Mutex;
use prost::Message;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;

pub const ROOT: u32 = 0;
pub const ALICE: u32 = 1000;
pub const BOB: u32 = 1001;
pub const API_PORT: u16 = 7000;
pub const RAFT_PORT: u16 = 7001;

#[derive(Default)]
pub struct Pipes(Mutex<BTreeMap<String, mpsc::UnboundedSender<BoxIo>>>);

impl Network for Pipes {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<BoxIo>> {
        let (near, far) = tokio::io::duplex(1 << 20);
        let accepted = self.0.lock().get(address).and_then(|listener| listener.send(Box::new(far)).ok());
        let connected = accepted.map(|()| Box::new(near) as BoxIo);
        async { connected.ok_or(io::ErrorKind::ConnectionRefused.into()) }.boxed()
    }

    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Listener>> {
        let (listener, accepted) = mpsc::unbounded_channel();
        self.0.lock().insert(address.to_owned(), listener);
        async { Ok(UnboundedReceiverStream::new(accepted).boxed()) }.boxed()
    }
}

pub async fn eventually<T>(what: &str, mut condition: impl AsyncFnMut() -> Option<T>) -> T {
    for _ in 0..3000 {
        if let Some(found) = condition().await {
            return found;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("gave up waiting until {what}");
}

/// The files of three replicas and two nodes, with more lines and perhaps a submit policy.
pub fn files(more: &str, policy: Option<&str>) -> pb::ConfigFiles {
    let plugins = if policy.is_some() { "JobSubmitPlugins=lua" } else { "" };
    // Elections are slow, so that a busy machine causes none.
    let conf = format!(
        "ClusterName=test\nSlurmctldHost=c0\nSlurmctldHost=c1\nSlurmctldHost=c2\nSlurmctldPort={API_PORT}\n\
         RaftPort={RAFT_PORT}\nRaftElectionTimeout=500-1000\nSelectType=select/cons_tres\n\
         SelectTypeParameters=CR_CPU\nNodeName=n[1-2] CPUs=16\nPartitionName=main Nodes=ALL Default=YES\n\
         {plugins}\n{more}\n"
    );
    let file =
        |name: &str, text: &str| pb::ConfigFile { path: format!("/etc/{name}"), content: text.to_owned().into() };
    let policy = policy.map(|text| file("job_submit.lua", text));
    pb::ConfigFiles { files: [file("slurm.conf", &conf)].into_iter().chain(policy).collect() }
}

pub fn configure(files: pb::ConfigFiles) -> Change {
    Change::Config(pb::ConfigChange { files: Some(files), force: false })
}

pub fn submission(name: &str) -> pb::Submission {
    let request = pb::JobRequest { name: Some(name.into()), work_dir: Some("/".into()), ..Default::default() };
    pb::Submission { request: Some(request), script: "#!/bin/sh\n".into(), environment: None }
}

pub fn caller(uid: u32) -> Option<pb::Caller> {
    let user = pb::User { uid, gid: uid, name: format!("user{uid}"), group: "users".into() };
    Some(pb::Caller { user: Some(user), ..Default::default() })
}

/// As the leader would log it.
pub fn command(kind: pb::command::Kind) -> bytes::Bytes {
    pb::Command { time: 0, kind: Some(kind) }.encode_to_vec().into()
}

pub fn cause(refusal: &Option<pb::Refusal>) -> Option<pb::Cause> {
    refusal.as_ref().map(pb::Refusal::cause)
}

pub struct Cluster {
    pub replicas: Vec<Controller>,
    pub network: Arc<Pipes>,
    pub authority: Authority,
}

impl Default for Cluster {
    fn default() -> Self {
        Self { replicas: Vec::new(), network: Arc::default(), authority: Authority::create("test").unwrap() }
    }
}

impl Cluster {
    pub async fn start(files: pb::ConfigFiles) -> Self {
        let mut cluster = Self::default();
        for name in ["c0", "c1", "c2"] {
            let replica = cluster.spawn(name, files.clone(), Arc::new(MemoryStore::default()), |_, _| {}).await;
            cluster.replicas.push(replica.unwrap());
        }
        eventually("all are ready", async || cluster.replicas.iter().try_for_each(|one| one.readiness().ok())).await;
        cluster
    }

    /// Starts a replica on this cluster's network.
    pub async fn spawn(
        &self,
        name: &str,
        files: pb::ConfigFiles,
        store: Arc<dyn Store>,
        edit: impl FnOnce(&mut Setup, &mut Seams),
    ) -> Result<Controller, muster_controller::Error> {
        let mut seams = Seams {
            store,
            network: self.network.clone(),
            identity: self.authority.issue(Role::Controller, name).unwrap(),
            clock: Arc::new(SystemClock),
            raft_runtime: Handle::current(),
            planner_runtime: Handle::current(),
            policy: Policy::new(env!("CARGO_BIN_EXE_muster-controller").into()),
            programs: Arc::new(LocalPrograms),
            files: Arc::new(LocalFiles),
        };
        let mut setup = Setup::new(files).unwrap();
        edit(&mut setup, &mut seams);
        muster_controller::start(setup, seams).await
    }

    pub async fn leader(&self) -> usize {
        eventually("one leads", async || self.replicas.iter().position(|one| one.replica().status().leading)).await
    }

    pub async fn follower(&self) -> usize {
        (self.leader().await + 1) % 3
    }

    pub fn channel(&self, replica: usize, role: Role, name: &str) -> Channel {
        let identity = self.authority.issue(role, name).unwrap();
        net::channel(self.network.clone(), &identity, &format!("c{replica}:{API_PORT}"), &format!("c{replica}"))
    }

    pub fn login(&self, replica: usize) -> Host {
        Host(self.channel(replica, Role::Login, "login"))
    }
}

/// An agent's connection to one replica.
pub struct Host(pub Channel);

impl Host {
    pub async fn change_as(&self, request_id: [u8; 16], uid: u32, change: Change) -> pb::Outcome {
        let request = pb::ChangeRequest {
            fingerprint: None,
            request_id: request_id.to_vec().into(),
            caller: caller(uid),
            change: Some(change),
        };
        eventually("the change is answered", async || match net::client(self.0.clone()).change(request.clone()).await {
            Err(status) if net::is_transient(&status) => None,
            answer => Some(answer.unwrap().into_inner()),
        })
        .await
    }

    pub async fn change(&self, uid: u32, change: Change) -> pb::Outcome {
        self.change_as(rand::random(), uid, change).await
    }

    pub async fn submit(&self, uid: u32, submission: pb::Submission) -> u64 {
        let outcome = self.change(uid, Change::Submit(submission)).await;
        assert_eq!(outcome.refusal, None);
        outcome.job_id
    }

    pub async fn pieces(&self, uid: u32, stale: bool, query: Query) -> tonic::Result<Vec<pb::QueryReply>> {
        let request = pb::QueryRequest { caller: caller(uid), stale, query: Some(query) };
        net::client(self.0.clone()).query(request).await?.into_inner().try_collect().await
    }

    pub async fn query(&self, uid: u32, query: Query) -> pb::QueryReply {
        let pieces =
            eventually("the query is answered", async || self.pieces(uid, false, query.clone()).await.ok()).await;
        pb::QueryReply::decode(&pieces.iter().flat_map(Message::encode_to_vec).collect::<Vec<_>>()[..]).unwrap()
    }

    pub async fn job(&self, id: u64) -> pb::JobView {
        let filter = pb::JobFilter { targets: vec![pb::JobTarget { id, ..Default::default() }], ..Default::default() };
        self.query(ROOT, Query::Jobs(filter)).await.jobs.remove(0)
    }
}
