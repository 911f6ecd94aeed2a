//! Every build opens the stores and backups in `tests/fixtures`, which earlier builds wrote.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use muster_controller::{Clock, Founding, Source, refound};
use muster_proto::net::{self, Authority, Identity, Peer, Role};
use muster_proto::pb::{self, JobState, change_request::Change, command::Kind, query_request::Query};
use muster_raft::{MemoryStore, RocksStore, Store};

use crate::cluster::{
    ALICE, API_PORT, BOB, Cluster, Host, ROOT, caller, command, configure, eventually, files, submission,
};

const FOUNDED: i64 = 1_767_225_600;
pub const WRITTEN: i64 = FOUNDED + 100;
const FIRST_CONFIG: &str = "Licenses=ansys:4\nNodeLossPolicy=fence\nNodeName=n3\nMinJobAge=10";
const SECOND_CONFIG: &str =
    "Licenses=ansys:4\nNodeLossPolicy=fence\nNodeName=n3\nMinJobAge=0\nPartitionName=extra Nodes=n2";
/// The third is left out, so that only the one with the longest log can be elected.
const KEPT: [&str; 2] = ["c0", "c1"];

pub struct StoppedClock(pub AtomicI64);

impl Clock for StoppedClock {
    fn unix_ms(&self) -> i64 {
        self.0.load(Ordering::SeqCst) * 1000
    }
}

async fn start(stores: Vec<Arc<dyn Store>>, clock: Arc<StoppedClock>) -> Cluster {
    let mut cluster = Cluster::default();
    for (number, store) in stores.into_iter().enumerate() {
        let (name, files) = (format!("c{number}"), files(FIRST_CONFIG, None));
        let replica = cluster.spawn(&name, files, store, |_, seams| seams.clock = clock.clone()).await;
        cluster.replicas.push(replica.unwrap());
    }
    cluster
}

pub async fn restore(backup: &Path) -> Cluster {
    let store: Arc<dyn Store> = Arc::new(MemoryStore::default());
    let founder = muster_slurm::conf::parse(&files("", None)).unwrap().site.controllers.remove(0);
    let founding = Founding { cluster_name: "test".into(), founder, now: WRITTEN, first_job_id: None };
    let backup = Source::Backup(Box::new(File::open(backup).unwrap()));
    refound(backup, store.clone(), founding).await.unwrap();
    start(vec![store], Arc::new(StoppedClock(WRITTEN.into()))).await
}

fn open(dir: &Path, names: &[&str]) -> Vec<Arc<dyn Store>> {
    names.iter().map(|name| Arc::new(RocksStore::open(dir.join(name)).unwrap()) as _).collect()
}

/// Without the files that only describe a store.
fn copy_stores(from: &Path, to: &Path, names: &[&str]) {
    for name in names {
        fs::create_dir_all(to.join(name)).unwrap();
        for file in fs::read_dir(from.join(name)).unwrap().map(|entry| entry.unwrap().file_name()) {
            if !["LOG", "LOCK", "OPTIONS"].iter().any(|kind| file.to_str().unwrap().starts_with(kind)) {
                fs::copy(from.join(name).join(&file), to.join(name).join(&file)).unwrap();
            }
        }
    }
}

pub fn fixtures_dir() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures")
}

fn fixtures() -> Vec<PathBuf> {
    let entries = fs::read_dir(fixtures_dir()).unwrap().map(|entry| entry.unwrap().path());
    let fixtures: Vec<_> = entries.filter(|path| path.join("backup").exists()).collect();
    assert!(!fixtures.is_empty());
    fixtures
}

fn target(id: u64) -> pb::JobTarget {
    pb::JobTarget { id, ..Default::default() }
}

async fn alarms(host: &Host) -> String {
    let alarms = host.query(ROOT, Query::Status(pb::Empty {})).await.status.unwrap().alarms;
    alarms.iter().map(|alarm| &alarm.message[..]).collect::<Vec<_>>().join("\n")
}

/// Whether a replica answers the certificate that a node has had since the founding.
async fn is_trusted(cluster: &Cluster, node: &str) -> bool {
    let peer = Peer { role: Role::Node, name: node.into() };
    let credentials = cluster.authority.credentials_as_of(&peer, FOUNDED, 36_500 * Authority::DAY).unwrap();
    let identity = Identity::new(&credentials).unwrap();
    let host = Host(net::channel(cluster.network.clone(), &identity, &format!("c0:{API_PORT}"), "c0"));
    host.pieces(ROOT, true, Query::Licenses(pb::Empty {})).await.is_ok()
}

/// What both the stores and the backup hold. Returns the jobs after those.
async fn check_content(cluster: &Cluster, replica: usize) -> Vec<String> {
    let host = cluster.login(replica);
    let jobs = host.query(ROOT, Query::Jobs(Default::default())).await.jobs;
    let describe = |job: &pb::JobView| {
        let (record, spec) = (job.record.as_ref().unwrap(), job.spec.as_ref().unwrap());
        let (name, uid) = (spec.request.as_ref().unwrap().name(), spec.owner.as_ref().unwrap().uid);
        let shares = record.run.iter().flat_map(|run| &run.placement).flat_map(|placement| &placement.shares);
        let mut words = vec![record.id.to_string(), name.into(), uid.to_string(), format!("{:?}", record.state())];
        words.extend(shares.map(|share| share.node.clone()));
        words.extend(
            record.tasks.iter().flat_map(|tasks| &tasks.ranges).map(|all| format!("{}-{}", all.first, all.last)),
        );
        words.extend(record.dependencies.as_ref().map(|_| "waits".into()));
        words.join(" ")
    };
    let mut jobs: Vec<_> = jobs.iter().map(describe).collect();
    let later = jobs.split_off(5);
    let expected = [
        "2 running 1000 Running n1",
        "3 fenced 1000 Completing n3",
        "4 pending 1001 Pending",
        "5 array 1000 Pending 1-50",
        "6 dependent 1000 Pending waits",
    ];
    assert_eq!(jobs, expected);

    let historic = host.query(ROOT, Query::Why(target(1))).await.explanations.remove(0).job.unwrap().record.unwrap();
    assert_eq!((historic.state(), historic.run.unwrap().exit.unwrap().code), (JobState::Failed, 3));
    let payload = host.query(BOB, Query::Script(target(4))).await;
    assert_eq!(payload.script, "#!/bin/sh\necho pending\n");
    assert_eq!(payload.environment.unwrap().variables, ["JOB=pending"]);

    let license = host.query(ALICE, Query::Licenses(pb::Empty {})).await.licenses.remove(0);
    assert_eq!((&license.name[..], license.configured, license.total, license.used), ("ansys", 4, 6, 2));
    let nodes = host.query(ALICE, Query::Nodes(Default::default())).await.nodes;
    let [n1, n2, n3] = [0, 1, 2].map(|index| nodes[index].record.clone().unwrap());
    assert_eq!((n1.report.unwrap().cpus, nodes[0].allocated_cpus, n2.drain, &n2.reason[..]), (16, 1, true, "new fan"));
    assert_eq!(n3.written_off, [pb::RunId { epoch: FOUNDED as u32, job: 3, number: 1 }]);
    assert_eq!((is_trusted(cluster, "n2").await, is_trusted(cluster, "n3").await), (true, false));
    for (version, lines) in [(1, FIRST_CONFIG), (2, SECOND_CONFIG)] {
        let config = host.query(ROOT, Query::Config(version)).await.configs.remove(0);
        assert!(String::from_utf8_lossy(&config.files.unwrap().files[0].content).contains(lines));
    }
    assert_eq!(host.query(ALICE, Query::Partitions(pb::Empty {})).await.partitions.len(), 2);
    // A request that is still remembered.
    assert_eq!(host.change_as([3; 16], BOB, Change::Submit(submission("repeat"))).await.job_id, 4);
    later
}

#[tokio::test]
async fn the_stores_of_earlier_builds_open_whole() {
    for fixture in fixtures() {
        let dir = tempfile::tempdir().unwrap();
        copy_stores(&fixture, dir.path(), &KEPT);
        let mut stores = open(dir.path(), &KEPT);
        let (_, logged) = muster_raft::last_entry(&*stores[0]).unwrap();
        let clock = Arc::new(StoppedClock(WRITTEN.into()));
        let second = stores.remove(1);
        let mut cluster = start(stores, clock.clone()).await;
        assert!(cluster.replicas[0].replica().status().applied < logged, "an entry is yet to be applied");
        let second = cluster.spawn("c1", files("", None), second, |_, seams| seams.clock = clock).await;
        cluster.replicas.push(second.unwrap());

        for (number, replica) in cluster.replicas.iter().enumerate() {
            assert_eq!(check_content(&cluster, number).await, ["7 unapplied 1000 Pending"]);
            // This reads every record, and checks them against the store's own sum.
            replica.replica().backup().write_to(std::io::sink()).unwrap();
        }
        let host = cluster.login(1);
        assert!(alarms(&host).await.contains("paused by user0 until `muster cluster resume`: \"upgrade\""));
        assert_eq!(host.submit(ALICE, submission("next")).await, 8);
    }
}

#[tokio::test]
async fn the_backups_of_earlier_builds_restore_whole() {
    for fixture in fixtures() {
        let cluster = restore(&fixture.join("backup")).await;
        let host = cluster.login(0);
        assert!(check_content(&cluster, 0).await.is_empty());
        assert!(alarms(&host).await.contains("restored"));
        assert_eq!(host.submit(ALICE, submission("next")).await, 1_100_001);
    }
}

fn job(name: &str, edit: impl FnOnce(&mut pb::JobRequest)) -> pb::Submission {
    let mut job = submission(name);
    job.script = format!("#!/bin/sh\necho {name}\n").into();
    job.environment = Some(pb::Environment { variables: vec![format!("JOB={name}").into()], ..Default::default() });
    edit(job.request.as_mut().unwrap());
    job
}

/// Leaves a job in history, and one running on each of n1 and n3.
async fn run_jobs(cluster: &Cluster, clock: &StoppedClock) {
    let (host, leader) = (cluster.login(0), cluster.replicas[cluster.leader().await].replica());
    let report = Some(pb::NodeReport { incarnation: "first".into(), cpus: 16, memory: 1000, ..Default::default() });
    let tell = async |node: &str, report, runs| {
        leader.propose(command(Kind::News(pb::NodeNews { node: node.into(), report, runs }))).await.unwrap();
    };
    let started = async |id| {
        let run = async || host.job(id).await.record?.run?.id;
        eventually("the job starts", run).await
    };
    let run = host.submit(ALICE, job("historic", |_| {})).await;
    tell("n1", report.clone(), vec![]).await;
    let done = pb::RunDone {
        cause: pb::EndCause::Exited.into(),
        exit: Some(pb::Exit { code: 3, signal: 0 }),
        ..Default::default()
    };
    tell(
        "n1",
        None,
        vec![pb::RunReport { run: Some(started(run).await), kind: Some(pb::run_report::Kind::Done(done)) }],
    )
    .await;
    started(host.submit(ALICE, job("running", |job| job.licenses = Some("ansys:2".into()))).await).await;
    tell("n3", report, vec![]).await;
    started(host.submit(ALICE, job("fenced", |job| job.required_nodes = Some("n3".into()))).await).await;
    clock.0.store(WRITTEN, Ordering::SeqCst);
    let is_purged = async || (host.query(ROOT, Query::Jobs(Default::default())).await.jobs.len() == 2).then_some(());
    eventually("the first job is history", is_purged).await;
}

#[tokio::test]
#[ignore = "writes a new fixture; see tests/fixtures/README.md"]
async fn write_a_fixture() {
    let name = format!("format-{}-level-{}", muster_raft::FORMAT_VERSION, muster_scheduler::FEATURE_LEVEL);
    let fixture = fixtures_dir().join(name);
    assert!(!fixture.exists(), "{} is never rewritten", fixture.display());
    let (dirs, all) = ([(); 2].map(|()| tempfile::tempdir().unwrap()), ["c0", "c1", "c2"]);
    let clock = Arc::new(StoppedClock(FOUNDED.into()));
    let first = start(open(dirs[0].path(), &all), clock.clone()).await;
    run_jobs(&first, &clock).await;
    for replica in &first.replicas {
        replica.replica().shutdown().await;
    }

    // Opening a store again moves what it has so far from its write-ahead log to tables.
    copy_stores(dirs[0].path(), dirs[1].path(), &all);
    let cluster = start(open(dirs[1].path(), &all), clock).await;
    let host = cluster.login(0);
    let drain = pb::NodeChange {
        nodes: vec!["n2".into()],
        action: pb::NodeAction::Drain.into(),
        reason: "new fan".into(),
        ..Default::default()
    };
    let down = pb::NodeChange {
        nodes: vec!["n3".into()],
        action: pb::NodeAction::Down.into(),
        reason: "lost".into(),
        ..Default::default()
    };
    let revoke =
        pb::cluster_change::Action::Revoke(pb::Revocation { role: "node".into(), name: "n3".into(), issued_until: 0 });
    let changes = [
        (ROOT, configure(files(SECOND_CONFIG, None))),
        (ROOT, Change::License(pb::LicenseCount { name: "ansys".into(), count: 6 })),
        (
            ROOT,
            Change::Cluster(pb::ClusterChange { action: Some(pb::cluster_change::Action::Pause("upgrade".into())) }),
        ),
        (BOB, Change::Submit(job("pending", |_| {}))),
        (ALICE, Change::Submit(job("array", |job| job.array = Some("1-50".into())))),
        (ALICE, Change::Submit(job("dependent", |job| job.dependency = Some("afterok:2".into())))),
        (ROOT, Change::Nodes(drain)),
        (ROOT, Change::Nodes(down)),
        (ROOT, Change::Cluster(pb::ClusterChange { action: Some(revoke) })),
    ];
    for (id, (uid, change)) in (0..).zip(changes) {
        assert_eq!(host.change_as([id; 16], uid, change).await.refusal, None);
    }
    cluster.replicas[cluster.leader().await].replica().hand_over(Some("c0")).await.unwrap();
    assert!(check_content(&cluster, 0).await.is_empty());
    let leader = cluster.replicas[0].replica();
    let mut backup = Vec::new();
    leader.backup().write_to(&mut backup).unwrap();

    for follower in &cluster.replicas[1..] {
        follower.replica().shutdown().await;
    }
    let mut last = job("unapplied", |_| {});
    let parsed = muster_slurm::request::parse(last.request.as_mut().unwrap()).ok();
    let kind = Some(pb::user_command::Kind::Submit(pb::Submit { submission: Some(last), parsed }));
    let last = pb::UserCommand { request_id: vec![99; 16].into(), caller: caller(ALICE), kind, ..Default::default() };
    assert_eq!(leader.propose(command(Kind::User(last))).await.err(), Some(muster_raft::Error::OutcomeUnknown));
    leader.shutdown().await;
    copy_stores(dirs[1].path(), &fixture, &KEPT);
    fs::write(fixture.join("backup"), backup).unwrap();
}
