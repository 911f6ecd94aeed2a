use muster_proto::pb::{self, Cause, change_request::Change, query_request::Query};
use tonic::Code;

use crate::cluster::*;

fn target(id: u64) -> pb::JobTarget {
    pb::JobTarget { id, ..Default::default() }
}

#[tokio::test]
async fn a_long_listing_comes_in_pieces_with_the_leaders_outlooks() {
    let cluster = Cluster::start(files("", None)).await;
    let host = cluster.login(cluster.follower().await);
    let mut wordy = submission("wordy");
    let request = wordy.request.as_mut().unwrap();
    (request.comment, request.hold) = (Some("x".repeat(300_000)), Some(true));
    for _ in 0..10 {
        host.submit(ALICE, wordy.clone()).await;
    }
    let pieces = host.pieces(BOB, false, Query::Jobs(Default::default())).await.unwrap();
    assert_eq!(pieces.iter().map(|piece| piece.jobs.len()).collect::<Vec<_>>(), [0, 4, 4, 2]);
    for (id, job) in (1..).zip(pieces.into_iter().flat_map(|piece| piece.jobs)) {
        assert_eq!((job.record.unwrap().id, job.outlook.unwrap().reason()), (id, pb::Reason::Held));
    }
}

#[tokio::test]
async fn any_replica_gives_the_leaders_counts_and_the_calls_of_all() {
    let cluster = Cluster::start(files("", None)).await;
    let mut array = submission("many");
    array.request.as_mut().unwrap().array = Some("1-5".into());
    let id = cluster.login(0).submit(ALICE, array).await;
    cluster.login(1).submit(ALICE, submission("one")).await;
    let cancel =
        pb::JobChange { targets: vec![target(id)], action: Some(pb::job_change::Action::Cancel(pb::Empty {})) };
    cluster.login(2).change(ALICE, Change::Jobs(cancel)).await;
    let host = cluster.login(cluster.follower().await);
    let ask = async |uid, reset| host.query(uid, Query::Statistics(pb::StatisticsQuery { reset })).await;
    assert_eq!(cause(&ask(BOB, true).await.refusal), Some(Cause::AccessDenied));
    let counted = async || {
        ask(BOB, false).await.statistics.filter(|all| all.scheduling.is_some_and(|counts| counts.cancelled == 5))
    };
    let all = eventually("the leader has counted", counted).await;
    let counts = all.scheduling.unwrap();
    assert_eq!((counts.submitted, counts.started, all.jobs_pending, all.jobs_running), (6, 0, 1, 0));
    assert_eq!((all.calls_by_kind[&4003].count, all.calls_by_uid[&ALICE].count), (2, 3));
    assert!(counts.passes > 0 && all.calls_by_uid[&ALICE].microseconds > 0, "{all:?}");
    ask(ROOT, true).await;
    let all = ask(BOB, false).await.statistics.unwrap();
    assert_eq!((all.scheduling.unwrap().submitted, all.calls_by_uid.get(&ALICE), all.jobs_pending), (0, None, 1));
}

#[tokio::test]
async fn a_partition_that_is_closed_to_the_caller_is_hidden_with_its_jobs() {
    let site = "PartitionName=theirs Nodes=n1 AllowGroups=staff\nPartitionName=ours Nodes=n1 AllowGroups=users";
    let cluster = Cluster::start(files(site, None)).await;
    let host = cluster.login(0);
    let mut job = submission("inside");
    job.request.as_mut().unwrap().partitions = Some("theirs".into());
    host.submit(ROOT, job).await;
    for (uid, skip_hidden, hidden, jobs) in [(BOB, true, "theirs", 0), (BOB, false, "theirs", 1), (ROOT, true, "", 1)] {
        assert_eq!(host.query(uid, Query::Partitions(pb::Empty {})).await.hidden_partitions.join(","), hidden);
        let filter = pb::JobFilter { skip_hidden, ..Default::default() };
        assert_eq!(host.query(uid, Query::Jobs(filter)).await.jobs.len(), jobs);
    }
}

#[tokio::test]
async fn scripts_and_policies_are_shown_only_to_those_entitled() {
    let policy = "function slurm_job_submit() return 0 end function slurm_job_modify() return 0 end";
    let cluster = Cluster::start(files("", Some(policy))).await;
    let host = cluster.login(0);
    let id = host.submit(ALICE, submission("mine")).await;
    assert_eq!(host.query(ALICE, Query::Script(target(id))).await.script, "#!/bin/sh\n");
    let denied = host.query(BOB, Query::Script(target(id))).await;
    assert_eq!((cause(&denied.refusal), denied.script.len()), (Some(Cause::NotOwner), 0));
    for version in [0, 1] {
        for (uid, expected) in [(ROOT, &["/etc/slurm.conf", "/etc/job_submit.lua"][..]), (ALICE, &["/etc/slurm.conf"])]
        {
            let files = host.query(uid, Query::Config(version)).await.configs.remove(0).files.unwrap().files;
            assert_eq!(files.iter().map(|file| &file.path).collect::<Vec<_>>(), expected);
        }
    }
}

#[tokio::test]
async fn a_job_that_has_left_the_queue_is_found_in_history() {
    let cluster = Cluster::start(files("MinJobAge=2", None)).await;
    let host = cluster.login(cluster.follower().await);
    let id = host.submit(ALICE, submission("brief")).await;
    let cancel =
        pb::JobChange { targets: vec![target(id)], action: Some(pb::job_change::Action::Cancel(pb::Empty {})) };
    let (end, _) = tokio::join!(host.query(ALICE, Query::End(id)), host.change(ALICE, Change::Jobs(cancel)));
    assert!(end.end.unwrap().finished);
    let is_purged = async || host.query(ALICE, Query::Jobs(Default::default())).await.jobs.is_empty().then_some(());
    eventually("a tick purges the job", is_purged).await;
    let job = host.query(ALICE, Query::Why(target(id))).await.explanations.remove(0).job.unwrap();
    assert_eq!(job.record.unwrap().state(), pb::JobState::Cancelled);
    assert!(host.query(ALICE, Query::End(id)).await.end.unwrap().finished);
    assert_eq!(cause(&host.query(ALICE, Query::End(id + 1)).await.refusal), Some(Cause::InvalidJobId));
}

#[tokio::test]
async fn without_a_quorum_only_status_and_stale_reads_are_answered() {
    let mut cluster = Cluster::start(files("", None)).await;
    let host = cluster.login(0);
    let id = host.submit(ALICE, submission("kept")).await;
    host.job(id).await;
    for replica in cluster.replicas.split_off(1) {
        replica.replica().shutdown().await;
    }
    eventually("the survivor is not ready", async || cluster.replicas[0].readiness().err()).await;
    let jobs = || Query::Jobs(Default::default());
    assert_eq!(host.pieces(ALICE, false, jobs()).await.unwrap_err().code(), Code::Unavailable);
    let stale = host.pieces(ALICE, true, jobs()).await.unwrap().remove(1).jobs.remove(0);
    assert_eq!((stale.record.unwrap().id, stale.outlook), (id, None));
    let status = host.query(ALICE, Query::Status(pb::Empty {})).await.status.unwrap();
    let is_unreachable: Vec<_> = status.replicas.iter().map(|replica| replica.role == "unreachable").collect();
    assert_eq!((status.leader.as_str(), &is_unreachable[..]), ("", &[false, true, true][..]));
}
