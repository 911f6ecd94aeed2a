//! The `muster-agent` process: its link, its restarts and its socket.

use std::fs;
use std::os::unix::fs::chown;
use std::process::Stdio;

use muster_proto::net::{Authority, Role};
use muster_proto::pb::muster_client::MusterClient;
use muster_proto::pb::{self, Assignment, EndCause, NodeReport, NodeSettings, RunOrder};
use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use nix::unistd::{User, geteuid};
use tokio::process::Command;

use crate::replica::{Replica, Stream};
use crate::support::{AGENT, NOBODY, RUN, Site, lacks_root, outcome, signal, soon, state, until};

struct Cluster {
    site: Site,
    authority: Authority,
    replica: Replica,
}

impl Cluster {
    async fn new(role: Role) -> Self {
        let (site, authority) = (Site::new(), Authority::create("test").unwrap());
        let credentials = authority.credentials(role, "n1", 1).unwrap();
        credentials.save(&site.path("identity")).unwrap();
        Self { replica: Replica::start(&authority, "c1").await, site, authority }
    }

    fn agent(&self) -> Command {
        self.configure(Command::new(AGENT))
    }

    fn configure(&self, mut command: Command) -> Command {
        command.arg(format!("--controller=c1=127.0.0.1:{}", self.replica.config.port));
        command.arg("--identity").arg(self.site.path("identity"));
        command.arg("--spool").arg(self.site.spool());
        command.arg("--socket").arg(self.site.path("socket"));
        command.stderr(Stdio::null()).kill_on_drop(true);
        command
    }
}

/// Takes an agent's next stream and sends its first assignment.
async fn greet(replica: &mut Replica, settings: NodeSettings, runs: Vec<RunOrder>) -> (Stream, NodeReport) {
    let mut stream = replica.accept().await;
    let report = stream.report().await;
    let incarnation = report.incarnation.clone();
    let assignment = Assignment {
        epoch: 1,
        version: 1,
        incarnation,
        settings: Some(settings),
        runs,
        confirmed_ms: 0,
        ..Default::default()
    };
    stream.assignments.send(assignment).unwrap();
    (stream, report)
}

#[tokio::test]
async fn a_job_runs_once_across_restarts_of_its_agent() {
    let mut cluster = Cluster::new(Role::Node).await;
    let body = "echo started >> starts; until [ -e go ]; do sleep 0.02; done; exit 5";
    let launch = Some(cluster.site.launch(body, |_, _| {}));
    let runs = vec![RunOrder { id: Some(RUN), batch: true, launch, ..Default::default() }];
    let mut incarnations = Vec::new();
    for ending in [SIGKILL, SIGTERM] {
        let mut agent = cluster.agent().spawn().unwrap();
        let (_stream, report) = greet(&mut cluster.replica, NodeSettings::default(), runs.clone()).await;
        incarnations.push(report.incarnation);
        until(|| !cluster.site.read("starts").is_empty()).await;
        signal(agent.id().unwrap() as i32, ending);
        assert_eq!(soon(agent.wait()).await.unwrap().success(), ending == SIGTERM);
    }
    let _agent = cluster.agent().spawn().unwrap();
    let (mut stream, report) = greet(&mut cluster.replica, NodeSettings::default(), runs.clone()).await;
    assert_eq!(incarnations, [report.incarnation.as_str(); 2]);
    fs::write(cluster.site.path("go"), "").unwrap();
    assert_eq!(outcome(&stream.done().await), (EndCause::Exited, 5, 0));
    assert_eq!(cluster.site.read("starts"), "started\n");

    drop(stream);
    let (mut stream, report) = greet(&mut cluster.replica, NodeSettings::default(), runs).await;
    assert_eq!(outcome(&stream.done().await), (EndCause::Exited, 5, 0));
    let empty = Assignment { epoch: 1, version: 2, incarnation: report.incarnation, ..Default::default() };
    stream.assignments.send(empty).unwrap();
    until(|| !cluster.site.spool().join("runs").join(RUN.to_string()).exists()).await;
}

/// Waits for the agent to have a spare supervisor.
async fn spare_of(agent: u32) -> i32 {
    let find = || {
        let stats = fs::read_dir("/proc").unwrap().flatten().map(|entry| fs::read_to_string(entry.path().join("stat")));
        let mark = format!(" (muster-spare) S {agent} ");
        stats.flatten().find_map(|stat| stat.split_once(&mark)?.0.parse().ok())
    };
    let mut found = None;
    until(|| {
        found = find();
        found.is_some()
    })
    .await;
    found.unwrap()
}

#[tokio::test]
async fn a_spare_supervisor_takes_the_next_run_may_die_and_goes_with_its_agent() {
    let mut cluster = Cluster::new(Role::Node).await;
    let agent = cluster.agent().spawn().unwrap();
    let pid = agent.id().unwrap();
    let (stream, report) = greet(&mut cluster.replica, NodeSettings::default(), vec![]).await;
    let supervisor_of = async |number: u32| {
        let launch = Some(cluster.site.launch(&format!("echo $PPID >parent{number}"), |_, _| {}));
        let id = Some(pb::RunId { number, ..RUN });
        let runs = vec![RunOrder { id, batch: true, launch, ..Default::default() }];
        let (version, incarnation) = (u64::from(number) + 1, report.incarnation.clone());
        stream.assignments.send(Assignment { epoch: 1, version, incarnation, runs, ..Default::default() }).unwrap();
        let supervisor = cluster.site.pid(&format!("parent{number}")).await;
        until(|| state(supervisor).is_none()).await;
        supervisor
    };
    supervisor_of(1).await;
    let spare = spare_of(pid).await;
    assert_eq!(supervisor_of(2).await, spare);

    let spare = spare_of(pid).await;
    signal(spare, SIGKILL);
    until(|| state(spare).is_none()).await;
    assert_ne!(supervisor_of(3).await, spare);

    let spare = spare_of(pid).await;
    signal(pid as i32, SIGKILL);
    until(|| state(spare).is_none()).await;
}

#[tokio::test]
async fn an_agent_leaves_a_frozen_replica_for_one_that_the_settings_name() {
    let mut cluster = Cluster::new(Role::Node).await;
    let mut other = Replica::start(&cluster.authority, "c2").await;
    let _agent = cluster.agent().spawn().unwrap();
    let device = cluster.site.path("gpu0").to_str().unwrap().to_owned();
    let gres = vec![pb::GresConfig { device_files: vec![device.clone()], ..Default::default() }];
    let settings = NodeSettings {
        controllers: vec![cluster.replica.config.clone(), other.config.clone()],
        node: Some(pb::NodeConfig { gres, ..Default::default() }),
        heartbeat_ms: 250,
        ..Default::default()
    };
    // So short a heartbeat calls for quicker pings, and so for a new connection.
    let alone = NodeSettings { controllers: vec![cluster.replica.config.clone()], ..settings.clone() };
    let (_first, report) = greet(&mut cluster.replica, alone, vec![]).await;
    assert!(report.cpus > 0 && report.memory > 0);
    let (mut stream, lacking) = greet(&mut cluster.replica, settings, vec![]).await;
    assert_eq!(lacking.missing_devices, [device.as_str()]);
    fs::write(device, "").unwrap();
    assert!(stream.report().await.missing_devices.is_empty());
    cluster.replica.freeze();
    assert_eq!(other.accept().await.report().await, report);
}

#[tokio::test]
async fn a_second_agent_is_kept_off_the_spool() {
    let mut cluster = Cluster::new(Role::Node).await;
    let _agent = cluster.agent().spawn().unwrap();
    cluster.replica.accept().await;
    let second = soon(cluster.agent().stderr(Stdio::piped()).output()).await.unwrap();
    assert!(!second.status.success());
    assert!(String::from_utf8_lossy(&second.stderr).contains("another agent is using it"));
}

#[tokio::test]
async fn the_socket_names_the_caller_whatever_the_request_says() {
    let cluster = Cluster::new(Role::Login).await;
    let _agent = cluster.agent().spawn().unwrap();
    let socket = cluster.site.path("socket");
    until(|| std::os::unix::net::UnixStream::connect(&socket).is_ok()).await;
    let mut client = MusterClient::connect(format!("unix://{}", socket.display())).await.unwrap();
    let user = Some(pb::User { uid: 12_345, name: "other".into(), ..Default::default() });
    let caller = Some(pb::Caller { user, ..Default::default() });
    let uid = geteuid().to_string();
    let expected = [uid.clone(), User::from_uid(geteuid()).unwrap().map_or(uid, |user| user.name)];

    let change = client.change(pb::ChangeRequest { caller: caller.clone(), ..Default::default() });
    assert_eq!(change.await.unwrap().into_inner().notes, expected);
    let mut pieces = client.query(pb::QueryRequest { caller, ..Default::default() }).await.unwrap().into_inner();
    assert_eq!(pieces.message().await.unwrap().unwrap().notes, expected);
    assert!(!cluster.site.spool().exists());
}

#[tokio::test]
async fn an_agent_without_root_works_for_no_other_user() {
    if lacks_root("an agent of another user") {
        return;
    }
    let mut cluster = Cluster::new(Role::Node).await;
    for name in ["", "ca.pem", "cert.pem", "key.pem"] {
        chown(cluster.site.path("identity").join(name), Some(NOBODY), None).unwrap();
    }
    // The build directory may be closed to that user.
    let program = cluster.site.path("muster-agent");
    assert!(Command::new("cp").arg(AGENT).arg(&program).status().await.unwrap().success());
    let _agent = cluster.configure(Command::new(program)).uid(NOBODY).gid(NOBODY).spawn().unwrap();
    let launch = Some(cluster.site.launch("true", |_, _| {}));
    let runs = vec![RunOrder { id: Some(RUN), batch: true, launch, ..Default::default() }];
    let (mut stream, _) = greet(&mut cluster.replica, NodeSettings::default(), runs).await;
    let done = stream.done().await;
    assert_eq!(done.cause(), EndCause::NodeCannotLaunch);
    assert!(done.detail.contains("cannot run a job of uid 0"), "{}", done.detail);

    let socket = format!("unix://{}", cluster.site.path("socket").display());
    let mut client = MusterClient::connect(socket).await.unwrap();
    let refusal = client.change(pb::ChangeRequest::default()).await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::PermissionDenied);
}
