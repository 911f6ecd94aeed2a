//! History through the API, and the files that the leader writes of it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use muster_controller::export::{Files, LocalFiles};
use muster_controller::{Founding, Source, refound};
use muster_proto::net::Role;
use muster_proto::pb::{self, Cause, change_request::Change, query_request::Query, run_report::Kind};
use muster_raft::MemoryStore;
use serde_json::{Value, json};

use crate::agents::Stream;
use crate::cluster::*;

/// The host's files, but a write may be made to hang once it is done, as if its leader had died there.
#[derive(Default)]
struct Watched {
    failures: AtomicUsize,
    hangs: AtomicUsize,
}

struct Seam(Arc<Watched>);

impl Files for Seam {
    fn append(&self, path: PathBuf, lines: Bytes) -> BoxFuture<'static, io::Result<()>> {
        let watched = self.0.clone();
        async move {
            LocalFiles.append(path, lines).await.inspect_err(|_| {
                watched.failures.fetch_add(1, Ordering::SeqCst);
            })?;
            if watched.hangs.swap(0, Ordering::SeqCst) > 0 {
                std::future::pending::<()>().await;
            }
            Ok(())
        }
        .boxed()
    }
}

async fn start(lines: &str) -> (Cluster, Arc<Watched>) {
    let (mut cluster, watched) = (Cluster::default(), Arc::<Watched>::default());
    for name in ["c0", "c1", "c2"] {
        let (store, seam) = (Arc::new(MemoryStore::default()), Arc::new(Seam(watched.clone())));
        let replica = cluster.spawn(name, files(lines, None), store, |_, seams| seams.files = seam).await;
        cluster.replicas.push(replica.unwrap());
    }
    eventually("all are ready", async || cluster.replicas.iter().try_for_each(|one| one.readiness().ok())).await;
    (cluster, watched)
}

/// Runs a job that has one step, and exits with 3.
async fn run_job(host: &Host, n1: &mut Stream, uid: u32, name: &str) {
    let id = host.submit(uid, submission(name)).await;
    let run = n1.order(|order| order.id.unwrap().job == id).await.id;
    let steps = vec![pb::StepSummary { name: "step".into(), ..Default::default() }];
    n1.report(
        run,
        Kind::Done(pb::RunDone { exit: Some(pb::Exit { code: 3, signal: 0 }), steps, ..Default::default() }),
    );
    eventually("the job has ended", async || host.query(uid, Query::End(id)).await.end.filter(|end| end.finished))
        .await;
}

async fn change_node(host: &Host, action: pb::NodeAction) {
    let (nodes, reason) = (vec!["n2".into()], "fan".into());
    let change = pb::NodeChange { nodes, action: action.into(), reason, reboot: None };
    assert_eq!(host.change(ROOT, Change::Nodes(change)).await.refusal, None);
}

/// Each run's name and how many steps it has.
async fn history(host: &Host, uid: u32) -> Vec<String> {
    let runs = host.query(uid, Query::History(pb::HistoryFilter { with_steps: true, ..Default::default() })).await.runs;
    let name =
        |run: pb::RunView| format!("{} {}", run.job.unwrap().spec.unwrap().request.unwrap().name(), run.steps.len());
    runs.into_iter().map(name).collect()
}

async fn queue_empties(host: &Host) {
    let is_empty = async || host.query(ROOT, Query::Jobs(Default::default())).await.jobs.is_empty().then_some(());
    eventually("the queue is empty", is_empty).await;
}

/// Those of all the files with that in their names.
fn lines(dir: &Path, name: &str) -> Vec<String> {
    let paths = dir.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.file_name().unwrap().to_str().unwrap().contains(name));
    paths.map(|path| std::fs::read_to_string(path).unwrap()).collect::<String>().lines().map(Into::into).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn history_is_current_private_and_in_backups() {
    let conf = "MinJobAge=1\nPrivateData=jobs,events,usage";
    let (mut cluster, _) = start(conf).await;
    let host = cluster.login(cluster.follower().await);
    let mut n1 = Stream::open(cluster.channel(0, Role::Node, "n1")).await.unwrap();
    run_job(&host, &mut n1, ALICE, "hers").await;
    run_job(&host, &mut n1, BOB, "his").await;
    change_node(&host, pb::NodeAction::Drain).await;
    queue_empties(&host).await;
    let mut held = submission("held");
    held.request.as_mut().unwrap().hold = Some(true);
    cluster.login(cluster.leader().await).submit(ALICE, held).await;

    let check = async |host: Host| {
        assert_eq!(history(&host, ROOT).await, ["hers 1", "his 1", "held 0"]);
        assert_eq!(history(&host, ALICE).await, ["hers 1", "held 0"]);
        assert_eq!(history(&host, BOB).await, ["his 1"]);
        let events = || Query::NodeEvents(pb::Period::default());
        assert_eq!(cause(&host.query(ALICE, events()).await.refusal), Some(Cause::AccessDenied));
        let event = host.query(ROOT, events()).await.node_events.remove(0);
        assert_eq!((&event.node[..], &event.reason[..], event.end, event.tres["cpu"]), ("n2", "fan", 0, 16));
        for (uid, expected) in [(ROOT, &["user1000", "user1001"][..]), (BOB, &["user1001"])] {
            let report = host.query(uid, Query::Report(pb::Period::default())).await.report.unwrap();
            assert_eq!(report.lines.iter().map(|line| &line.user).collect::<Vec<_>>(), expected);
            assert_eq!(report.capacity["cpu"], 16 * report.capacity["node"]);
        }
    };
    check(host).await;

    let pieces = cluster.login(0).pieces(ROOT, false, Query::Backup(pb::Empty {})).await.unwrap();
    let file: Vec<u8> = pieces.iter().flat_map(|piece| piece.backup.to_vec()).collect();
    for replica in std::mem::take(&mut cluster.replicas) {
        replica.replica().shutdown().await;
    }
    let founder = muster_controller::Setup::new(files(conf, None)).unwrap().site.controllers.remove(0);
    let founding = Founding { cluster_name: "test".into(), founder, now: pieces[0].now + 1, first_job_id: None };
    let (store, mut restored) = (Arc::new(MemoryStore::default()), Cluster::default());
    refound(Source::Backup(Box::new(&file[..])), store.clone(), founding).await.unwrap();
    let replica = restored.spawn("c0", files(conf, None), store, |_, _| {}).await;
    restored.replicas.push(replica.unwrap());
    check(restored.login(0)).await;
}

#[tokio::test]
async fn nothing_expires_until_it_is_in_the_archive() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("archive");
    let keep = "PurgeJobAfter=1second\nPurgeEventAfter=1second\nPurgeTXNAfter=1second";
    let (cluster, watched) = start(&format!("MinJobAge=1\n{keep}\nArchiveDir={}", dir.display())).await;
    let host = cluster.login(0);
    let mut n1 = Stream::open(cluster.channel(0, Role::Node, "n1")).await.unwrap();
    run_job(&host, &mut n1, ALICE, "two\n\"lines\"").await;
    eventually("a write has failed twice", async || (watched.failures.load(Ordering::SeqCst) > 1).then_some(())).await;
    assert_eq!(history(&host, ROOT).await.len(), 1);

    std::fs::create_dir(&dir).unwrap();
    change_node(&host, pb::NodeAction::Drain).await;
    change_node(&host, pb::NodeAction::Resume).await;
    let kind = Some(pb::accounting_record::Kind::Qos(pb::Qos { name: "fast".into(), ..Default::default() }));
    let edits = vec![pb::AccountEdit { before: None, after: Some(pb::AccountingRecord { kind }) }];
    assert_eq!(
        host.change(ROOT, Change::Accounts(pb::AccountsChange { edits, usage: Vec::new() })).await.refusal,
        None
    );
    let is_gone = async || {
        let view = cluster.replicas[0].replica().state_view();
        [b"e", b"h", b"i", b"s", b"t", b"u"].iter().all(|prefix| view.scan(*prefix).next().is_none()).then_some(())
    };
    eventually("all has expired", is_gone).await;

    let [job, event, entry] = ["test_jobs_", "test_events_", "test_transactions_"].map(|name| {
        let [line] = &lines(&dir, name)[..] else { panic!("{name} should have one line") };
        serde_json::from_str::<Value>(line).unwrap()
    });
    let shown = json!([job["name"], job["state"], job["exit"]["code"], job["nodes"], job["steps"][0]["name"]]);
    assert_eq!(shown, json!(["two\n\"lines\"", "FAILED", 3, "n1", "step"]));
    assert_eq!(json!([event["node"], event["reason"], event["drain"]]), json!(["n2", "fan", true]));
    assert_eq!(json!([entry["actor"], entry["before"], entry["after"]["name"]]), json!(["user0", null, "fast"]));
}

#[tokio::test]
async fn a_completion_is_logged_again_only_if_its_leader_did_not_commit_it() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("log"), "JobId=0 cut sh").unwrap();
    let (cluster, watched) =
        start(&format!("JobCompType=jobcomp/filetxt\nJobCompLoc={}/log", dir.path().display())).await;
    let host = cluster.login(0);
    let mut n1 = Stream::open(cluster.channel(0, Role::Node, "n1")).await.unwrap();
    let is_done = async || cluster.replicas[0].replica().state_view().scan(b"q").next().is_none().then_some(());
    run_job(&host, &mut n1, ALICE, "first").await;
    eventually("the first is committed", is_done).await;

    watched.hangs.store(1, Ordering::SeqCst);
    run_job(&host, &mut n1, ALICE, "second").await;
    eventually("the write hangs", async || (watched.hangs.load(Ordering::SeqCst) == 0).then_some(())).await;
    cluster.replicas[cluster.leader().await].replica().transfer_leadership().await.unwrap();
    eventually("the second is committed", is_done).await;
    let logged = lines(dir.path(), "log");
    let ids: Vec<_> = logged.iter().map(|line| line.split(' ').next().unwrap()).collect();
    assert_eq!(ids, ["JobId=0", "JobId=1", "JobId=2", "JobId=2"]);
    assert!(logged[1].contains(" Name=first JobState=FAILED ") && logged[1].ends_with(" ExitCode=3:0 "), "{logged:?}");
}
