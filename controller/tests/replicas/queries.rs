use muster_proto::pb::{self, Cause, change_request::Change, query_request::Query};
use tonic::Code;

use crate::cluster::*;

fn target(id: u64) -> pb::JobTarget {
    pb::JobTarget { id, tasks: None }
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
