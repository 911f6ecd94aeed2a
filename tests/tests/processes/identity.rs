//! What a certificate can and cannot do against real daemons, and how it is renewed and revoked.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::{StreamExt, TryStreamExt, stream};
use muster_proto::net::{self, Authority, Certificate, Credentials, Identity, Network, Role, Tcp, host_port};
use muster_proto::pb::certificates_client::CertificatesClient;
use muster_proto::pb::link_client::LinkClient;
use muster_proto::pb::peer_client::PeerClient;
use muster_proto::pb::{self, Cause, agent_message::Kind, change_request::Change, query_request::Query};
use muster_slurm::conf;
use muster_tests::cluster::Cluster;
use muster_tests::shell::wait_for;
use tokio::io::AsyncReadExt;
use tokio::runtime::Runtime;
use tonic::transport::Channel;
use tonic::{Code, Streaming};

const LONG_JOB: &str = "-w n1 --wrap 'until [ -e finish ]; do sleep 0.2; done'";

pub fn authority(cluster: &Cluster) -> Authority {
    Authority::load(&cluster.dir().join("c/identity/ca")).unwrap()
}

pub fn replicas(cluster: &Cluster) -> Vec<pb::ControllerConfig> {
    conf::parse(&conf::read_files(&cluster.dir().join("c/etc/slurm.conf")).unwrap()).unwrap().site.controllers
}

pub fn caller(uid: u32) -> Option<pb::Caller> {
    let user = pb::User { uid, gid: uid, name: format!("user{uid}"), group: "users".into() };
    Some(pb::Caller { user: Some(user), ..Default::default() })
}

pub fn change_by(uid: u32, change: Change) -> pb::ChangeRequest {
    let request_id = rand::random::<[u8; 16]>().to_vec().into();
    pb::ChangeRequest { fingerprint: None, request_id, caller: caller(uid), change: Some(change) }
}

pub fn held_job() -> pb::Submission {
    let request = pb::JobRequest { work_dir: Some("/".into()), hold: Some(true), ..Default::default() };
    pb::Submission { request: Some(request), script: "#!/bin/sh\n".into(), environment: None }
}

/// The holder of a certificate, calling one replica.
struct Holder {
    runtime: Runtime,
    identity: Identity,
    replica: pb::ControllerConfig,
}

impl Holder {
    fn new(identity: Identity, replica: &pb::ControllerConfig) -> Self {
        Self { runtime: Runtime::new().unwrap(), identity, replica: replica.clone() }
    }

    /// On a new connection.
    fn call<T>(&self, call: impl AsyncFnOnce(Channel) -> tonic::Result<T>) -> tonic::Result<T> {
        let address = host_port(&self.replica.host, self.replica.port);
        self.finish(async { call(net::channel(Arc::new(Tcp), &self.identity, &address, &self.replica.name)).await })
    }

    fn finish<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(async { tokio::time::timeout(Duration::from_secs(60), work).await }).expect("it hangs")
    }

    fn change(&self, uid: u32, change: Change) -> tonic::Result<Option<Cause>> {
        let outcome = self.call(async |channel| net::client(channel).change(change_by(uid, change)).await)?;
        Ok(outcome.into_inner().refusal.map(|refusal| refusal.cause()))
    }

    fn stale_query(&self, query: Query) -> tonic::Result<Vec<pb::QueryReply>> {
        let request = pb::QueryRequest { caller: caller(0), stale: true, query: Some(query) };
        self.call(async |channel| net::client(channel).query(request).await?.into_inner().try_collect().await)
    }

    /// Sends a report and then `messages`, and keeps the stream open.
    fn attach(&self, messages: Vec<Kind>) -> tonic::Result<Streaming<pb::Assignment>> {
        let messages = [report("first")]
            .into_iter()
            .chain(messages)
            .map(|kind| pb::AgentMessage { kind: Some(kind), launched: Vec::new() });
        let uplink = stream::iter(messages).chain(stream::pending());
        self.call(async |channel| Ok(LinkClient::new(channel).attach(uplink).await?.into_inner()))
    }

    fn renew(&self) -> tonic::Result<String> {
        let renewed = self.call(async |channel| CertificatesClient::new(channel).renew(pb::Empty {}).await)?;
        Ok(renewed.into_inner().certificate)
    }

    /// An HTTP/2 server speaks first, so a connection that is served has something to read.
    fn on_raft_port(&self) -> std::io::Result<u8> {
        let address = host_port(&self.replica.host, self.replica.raft_port);
        self.finish(async { net::connect(&Tcp, &self.identity, &address, &self.replica.name).await?.read_u8().await })
    }

    fn wait_until_cut(&self, mut link: Streaming<pb::Assignment>) {
        self.finish(async { while let Ok(Some(_)) = link.message().await {} });
    }

    #[track_caller]
    fn gets_nothing(&self, cause: &str) {
        let failures = [
            self.stale_query(Query::Status(pb::Empty {})).unwrap_err(),
            self.stale_query(Query::Jobs(Default::default())).unwrap_err(),
            self.change(0, Change::Submit(held_job())).unwrap_err(),
            self.attach(Vec::new()).unwrap_err(),
            self.renew().unwrap_err(),
            self.call(async |channel| PeerClient::new(channel).probe(pb::Empty {}).await).unwrap_err(),
        ];
        for failure in failures.iter().map(net::describe).chain([self.on_raft_port().unwrap_err().to_string()]) {
            assert!(failure.contains(cause), "{}: {failure}", self.identity.peer());
        }
    }
}

fn report(os: &str) -> Kind {
    let (incarnation, os) = ("impostor".into(), os.into());
    Kind::Report(pb::NodeReport { incarnation, os, cpus: 4, memory: 8000, ..Default::default() })
}

fn install(cluster: &Cluster, daemon: &str, credentials: &Credentials) {
    for (file, text) in [("key", &credentials.key), ("cert", &credentials.certificate)] {
        cluster.write(&format!("c/identity/{daemon}/{file}.pem"), text);
    }
}

fn certificate(cluster: &Cluster, daemon: &str) -> Certificate {
    Certificate::load(&cluster.dir().join(format!("c/identity/{daemon}/cert.pem"))).unwrap()
}

fn has_expired(certificate: &Certificate) -> bool {
    SystemTime::now() > UNIX_EPOCH + Duration::from_secs(certificate.not_after as u64 + 2)
}

#[track_caller]
fn wait_for_log(cluster: &Cluster, daemon: &str, text: &str) {
    wait_for(&format!("{daemon} to log {text:?}"), || cluster.read(&format!("c/log/{daemon}.log")).contains(text));
}

fn cluster_with_job(options: &str) -> (Cluster, u64) {
    let cluster = Cluster::up(options);
    let job = cluster.submit(LONG_JOB);
    cluster.wait_for_state(job, "RUNNING");
    (cluster, job)
}

fn finish_in_first_run(cluster: &Cluster, job: u64) {
    cluster.write("finish", "");
    cluster.wait_for_state(job, "COMPLETED");
    assert!(cluster.ok(&format!("scontrol show job {job}")).contains("Restarts=0"));
}

#[test]
fn a_node_certificate_acts_neither_as_another_node_nor_as_a_replica_nor_as_root() {
    let (cluster, job) = cluster_with_job("--replicas 1");
    let (ca, replica) = (authority(&cluster), &replicas(&cluster)[0]);
    cluster.kill("agent-n2");
    cluster.ok("cp c/identity/ca/ca-key.pem c/identity/controller-1/");
    let stolen = ca.credentials(Role::Node, "n2", 1).unwrap();
    let n2 = Holder::new(Identity::new(&stolen).unwrap(), replica);

    // As another node: it is not told of that node's run, and cannot end it.
    let jobs = n2.stale_query(Query::Jobs(Default::default())).unwrap().into_iter().flat_map(|piece| piece.jobs);
    let run = jobs.filter_map(|view| view.record?.run?.id).next().expect("the job's run");
    let done = pb::RunReport { run: Some(run), kind: Some(pb::run_report::Kind::Done(Default::default())) };
    let mut link = n2.attach(vec![Kind::Runs(pb::RunReports { reports: vec![done] }), report("heard")]).unwrap();
    assert_eq!(n2.finish(link.message()).unwrap().unwrap().runs, []);
    cluster.wait_for_output("scontrol show node n2 | grep -o OS=heard", "OS=heard");
    assert_eq!(cluster.fields(job, "%T"), "RUNNING");
    let renewed = Identity::new(&Credentials { certificate: n2.renew().unwrap(), ..stolen }).unwrap();
    assert_eq!(renewed.peer(), n2.identity.peer());

    // As root.
    let drain = pb::NodeChange {
        nodes: vec!["n1".into()],
        action: pb::NodeAction::Drain.into(),
        reason: "x".into(),
        ..Default::default()
    };
    let target = pb::JobTarget { id: job, ..Default::default() };
    let cancel = pb::job_change::Action::Cancel(pb::Empty {});
    let revocation = pb::Revocation { role: "node".into(), name: "n1".into(), issued_until: 0 };
    for change in [
        Change::Submit(held_job()),
        Change::Nodes(drain),
        Change::Config(Default::default()),
        Change::Cluster(pb::ClusterChange { action: Some(pb::cluster_change::Action::Revoke(revocation)) }),
    ] {
        assert_eq!(n2.change(0, change.clone()).unwrap(), Some(Cause::AccessDenied), "{change:?}");
    }
    n2.change(0, Change::Jobs(pb::JobChange { targets: vec![target.clone()], action: Some(cancel) })).unwrap();
    let script = n2.stale_query(Query::Script(target)).unwrap().remove(0);
    assert!(script.refusal.is_some() && script.script.is_empty());

    // As a replica, even under a replica's name. A true replica's certificate shows that the calls can work.
    for (role, is_served) in [(Role::Node, false), (Role::Login, false), (Role::Controller, true)] {
        let holder = Holder::new(ca.issue(role, &replica.name).unwrap(), replica);
        let probe = holder.call(async |channel| PeerClient::new(channel).probe(pb::Empty {}).await);
        assert_eq!(probe.err().map(|status| status.code()), (!is_served).then_some(Code::PermissionDenied));
        assert_eq!(holder.on_raft_port().is_ok(), is_served, "{role}");
    }
    let proposed = n2.call(async |channel| PeerClient::new(channel).propose(pb::Proposals::default()).await);
    assert_eq!(proposed.unwrap_err().code(), Code::PermissionDenied);
    let stranger = Holder::new(ca.issue(Role::Node, "n9").unwrap(), replica);
    assert_eq!(stranger.renew().unwrap_err().code(), Code::PermissionDenied);
    finish_in_first_run(&cluster, job);

    // As a server, in the place of a replica that has died.
    cluster.kill("controller-1");
    let address = host_port(&replica.host, replica.port);
    let mut listener = None;
    wait_for("the port to be free", || {
        listener = n2.finish(Tcp.listen(&address)).ok();
        listener.is_some()
    });
    let mut fooled = net::accept(listener.unwrap(), &ca.issue(Role::Node, &replica.name).unwrap());
    let fooled = n2.runtime.spawn(async move { fooled.next().await.is_some() });
    cluster.fails("squeue", "it is not a controller's");
    assert!(!fooled.is_finished());
}

#[test]
fn a_foreign_or_expired_certificate_gets_nothing() {
    let cluster = Cluster::up("--replicas 1");
    let (ca, other, replica) = (authority(&cluster), Authority::create("other").unwrap(), &replicas(&cluster)[0]);
    cluster.kill("agent-n2");
    let holders = [(Role::Node, "n2"), (Role::Login, "login"), (Role::Controller, "controller-1")];
    let brief = holders.map(|(role, name)| ca.credentials_lasting(role, name, Duration::from_secs(6)).unwrap());
    let brief = brief.map(|credentials| Holder::new(Identity::new(&credentials).unwrap(), replica));
    let link = brief[0].attach(Vec::new()).unwrap();

    for (role, name) in holders {
        let mut foreign = other.credentials(role, name, 1).unwrap();
        foreign.ca += &cluster.read("c/identity/ca/ca.pem");
        Holder::new(Identity::new(&foreign).unwrap(), replica).gets_nothing("signed by another CA");
    }
    brief[0].wait_until_cut(link);
    wait_for("the last to expire", || brief[2].on_raft_port().is_err());
    brief.iter().for_each(|holder| holder.gets_nothing("as expired"));
    assert_eq!(cluster.ok("squeue -h"), "");
}

#[test]
fn a_revoked_certificate_gets_nothing_and_a_new_one_works() {
    let (cluster, job) = cluster_with_job("");
    let (ca, replicas) = (authority(&cluster), replicas(&cluster));
    cluster.fails("muster cert revoke node n9", "has no NodeName=n9");
    cluster.fails("muster cert revoke controller controller-2", "is a replica of the cluster");
    cluster.fails("muster cert revoke login login", "revoke it from another host");
    cluster.fails("muster cert revoke login 'a b'", "is not a host name");

    cluster.kill("agent-n2");
    let holders = [(Role::Node, "n2"), (Role::Login, "front"), (Role::Controller, "retired")];
    let identities = holders.map(|(role, name)| ca.issue(role, name).unwrap());
    let n2 = Holder::new(identities[0].clone(), &replicas[1]);
    let link = n2.attach(Vec::new()).unwrap();
    cluster.ok("muster cert revoke node n2 && muster cert issue node n2 --ca c/identity/ca");
    n2.wait_until_cut(link);
    cluster.ok("muster cert revoke Login front && muster cert revoke controller retired");
    cluster.kill("controller-3");
    cluster.start("controller-3");
    cluster.check_agreement();
    for replica in &replicas {
        for identity in &identities {
            Holder::new(identity.clone(), replica).gets_nothing("as revoked");
        }
    }

    // Renewing does not help. The identity issued right after the revocation does, without a restart.
    cluster.ok("muster cert renew c/identity/agent-n2 --ca c/identity/ca");
    cluster.start("agent-n2");
    cluster.fails("MUSTER_SOCKET=c/run/n2.sock sinfo", "as revoked");
    cluster.ok("cp node-n2/* c/identity/agent-n2/");
    cluster.wait_for_output("MUSTER_SOCKET=c/run/n2.sock scontrol show node n2 | grep -c OS=Linux", "1");
    finish_in_first_run(&cluster, job);
}

#[test]
fn replaced_files_are_taken_up_and_bad_ones_are_not() {
    let (cluster, job) = cluster_with_job("--replicas 1");
    let (ca, replica) = (authority(&cluster), &replicas(&cluster)[0]);
    let visitor = Holder::new(ca.issue(Role::Login, "front").unwrap(), replica);
    let connect = || visitor.stale_query(Query::Licenses(pb::Empty {})).map_err(|status| net::describe(&status));
    let lasting = ca.credentials(Role::Controller, &replica.name, 1).unwrap();
    for (files, cause) in [
        (Credentials { certificate: lasting.certificate[..200].into(), ..lasting.clone() }, "cert.pem cannot be read"),
        (Credentials { key: ca.credentials(Role::Node, "n1", 1).unwrap().key, ..lasting }, "belongs to another"),
        (ca.credentials(Role::Node, "n1", 1).unwrap(), "is for node n1, not for controller controller-1"),
    ] {
        install(&cluster, &replica.name, &files);
        wait_for_log(&cluster, &replica.name, cause);
        connect().unwrap();
    }

    // Without the CA's key there is a warning, and then the certificate does expire.
    cluster.ok("rm -f c/identity/controller-1/ca-key.pem");
    let brief = ca.credentials_lasting(Role::Controller, &replica.name, Duration::from_secs(10)).unwrap();
    install(&cluster, &replica.name, &brief);
    wait_for_log(&cluster, &replica.name, "s, and cannot be renewed: controller-1: it has no key of the CA");
    wait_for("the expiry", || connect().is_err_and(|cause| cause.contains("it has expired")));
    cluster.ok("muster cert init other");
    cluster.fails("muster cert renew c/identity/controller-1 --ca other", "cannot be renewed by this CA");
    cluster.ok("muster cert renew c/identity/controller-1 --ca c/identity/ca --days 30");
    wait_for("the renewed certificate", || connect().is_ok());
    finish_in_first_run(&cluster, job);
}

#[test]
fn every_daemon_renews_by_itself_while_jobs_run() {
    let (cluster, job) = cluster_with_job("--nodes 1");
    let ca = authority(&cluster);
    let daemons = ["controller-1", "controller-2", "controller-3", "agent-login", "agent-n1"];
    cluster.ok("cd c/identity && rm -f controller-*/ca-key.pem && cp ca/ca-key.pem controller-2/");
    // Restarted, so that every connection is made with a certificate that will expire.
    let first = daemons.map(|daemon| {
        let holder = certificate(&cluster, daemon).peer.unwrap();
        let brief = ca.credentials_lasting(holder.role, &holder.name, Duration::from_secs(24)).unwrap();
        cluster.kill(daemon);
        install(&cluster, daemon, &brief);
        cluster.start(daemon);
        certificate(&cluster, daemon)
    });
    let keys_and_processes = || cluster.ok("cat c/identity/*/key.pem c/pid/* | cksum; kill -0 $(cat c/pid/*)");
    let before = keys_and_processes();

    let mut completed = 0;
    let mut run_one = || {
        cluster.ok("sbatch --wait -o /dev/null --wrap true");
        completed += 1;
    };
    while !first.iter().all(has_expired) {
        run_one();
        std::thread::sleep(Duration::from_millis(500));
    }
    run_one();
    for (daemon, first) in daemons.iter().zip(&first) {
        let now = certificate(&cluster, daemon);
        assert!(!has_expired(&now), "{daemon}");
        assert_eq!((&now.peer, now.issued, now.lifetime()), (&first.peer, first.issued, first.lifetime()));
    }
    cluster.check_agreement();
    finish_in_first_run(&cluster, job);
    assert_eq!(keys_and_processes(), before);
    println!("measured: {completed} jobs ran while 5 daemons outlived their certificates");
}
