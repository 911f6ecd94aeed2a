use muster_proto::limits::SCRIPT_BYTES;
use muster_proto::net::Role;
use muster_proto::pb::{self, Cause, change_request::Change, query_request::Query};
use prost::Message;

use crate::cluster::*;

const POLICY: &str = r#"
function slurm_job_submit(job, partitions, uid)
    if job.name == "bad" then
        slurm.log_user("not that name")
        return slurm.ERROR
    end
    job.comment = "seen"
    return slurm.SUCCESS
end
function slurm_job_modify(update, job, partitions, uid)
    if update.name == "bad" then return slurm.ERROR end
    update.comment = "changed " .. job.name
    return slurm.SUCCESS
end
"#;

fn rename(ids: &[u64], name: &str) -> Change {
    let request = pb::JobRequest { name: Some(name.into()), ..Default::default() };
    Change::Jobs(pb::JobChange {
        targets: ids.iter().map(|&id| pb::JobTarget { id, ..Default::default() }).collect(),
        action: Some(pb::job_change::Action::Update(pb::JobUpdate { request: Some(request), ..Default::default() })),
    })
}

async fn request_of(host: &Host, id: u64) -> pb::JobRequest {
    host.job(id).await.spec.unwrap().request.unwrap()
}

#[tokio::test]
async fn a_submission_just_after_a_reconfiguration_meets_the_new_policy() {
    let cluster = Cluster::start(files("", None)).await;
    let (leader, follower) = (cluster.login(cluster.leader().await), cluster.login(cluster.follower().await));
    for _ in 0..3 {
        assert_eq!(leader.change(ROOT, configure(files("", Some(POLICY)))).await.refusal, None);
        let outcome = follower.change(ALICE, Change::Submit(submission("bad"))).await;
        assert_eq!((cause(&outcome.refusal), outcome.notes), (Some(Cause::Policy), vec!["not that name".to_owned()]));
        assert_eq!(leader.change(ROOT, configure(files("", None))).await.refusal, None);
        follower.submit(ALICE, submission("bad")).await;
    }
}

#[tokio::test]
async fn a_command_prepared_under_an_earlier_configuration_is_not_applied() {
    let cluster = Cluster::start(files("", None)).await;
    let leader = cluster.leader().await;
    assert_eq!(cluster.login(leader).change(ROOT, configure(files("", Some(POLICY)))).await.config_version, 2);
    let submit = pb::Submit { submission: Some(submission("bad")), parsed: Some(Default::default()) };
    let command = pb::UserCommand {
        request_id: vec![1; 16].into(),
        caller: caller(ALICE),
        assumed_config_version: 1,
        kind: Some(pb::user_command::Kind::Submit(submit)),
        ..Default::default()
    };
    let command = pb::Command { time: 0, kind: Some(pb::command::Kind::User(command)) };
    let committed = cluster.replicas[leader].replica().propose(command.encode_to_vec().into()).await.unwrap();
    assert_eq!(cause(&pb::Outcome::decode(committed.outcome).unwrap().refusal), Some(Cause::Conflict));
    assert_eq!(cluster.login(leader).query(ROOT, Query::Jobs(Default::default())).await.jobs, []);
}

#[tokio::test]
async fn a_repeat_gets_the_first_outcome_whatever_the_policy_says_now() {
    let cluster = Cluster::start(files("", None)).await;
    let bad = || Change::Submit(submission("bad"));
    let accepted = cluster.login(0).change_as([1; 16], ALICE, bad()).await;
    cluster.login(0).change(ROOT, configure(files("", Some(POLICY)))).await;
    let refused = cluster.login(0).change_as([2; 16], ALICE, bad()).await;
    assert_eq!((accepted.job_id, cause(&refused.refusal)), (1, Some(Cause::Policy)));
    assert_eq!(cluster.login(1).change_as([1; 16], ALICE, bad()).await, accepted);
    cluster.login(0).change(ROOT, configure(files("", None))).await;
    assert_eq!(cluster.login(2).change_as([2; 16], ALICE, bad()).await, refused);
}

#[tokio::test]
async fn the_policy_sees_each_update_of_the_callers_own_jobs() {
    let cluster = Cluster::start(files("", Some(POLICY))).await;
    let host = cluster.login(cluster.follower().await);
    let (one, two) = (host.submit(ALICE, submission("one")).await, host.submit(ALICE, submission("two")).await);
    assert_eq!(request_of(&host, one).await.comment(), "seen");
    let refusals = [
        (ALICE, rename(&[one], "bad"), Cause::Policy),
        (BOB, rename(&[one], "bad"), Cause::NotOwner),
        (ALICE, rename(&[one, 99], "good"), Cause::InvalidJobId),
        (ALICE, rename(&[one, two], "good"), Cause::InvalidRequest),
    ];
    for (uid, change, expected) in refusals {
        assert_eq!(cause(&host.change(uid, change).await.refusal), Some(expected));
    }
    assert_eq!(host.change(ALICE, rename(&[one], "good")).await, pb::Outcome::default());
    let request = request_of(&host, one).await;
    assert_eq!((request.name(), request.comment()), ("good", "changed one"));
}

#[tokio::test]
async fn only_an_administrators_configuration_is_even_run() {
    let cluster = Cluster::start(files("", None)).await;
    let dir = tempfile::tempdir().unwrap();
    let witness = dir.path().join("ran");
    let policy = format!("io.open({witness:?}, 'w'):close()\n{POLICY}");
    let change = pb::ConfigChange { files: Some(files("", Some(&policy))), force: false };
    let node = Host(cluster.channel(0, Role::Node, "n1"));
    for (host, uid) in [(&cluster.login(0), ALICE), (&node, ROOT)] {
        assert_eq!(cause(&host.change(uid, Change::Config(change.clone())).await.refusal), Some(Cause::AccessDenied));
        assert_eq!(
            cause(&host.query(uid, Query::ConfigEffect(change.clone())).await.refusal),
            Some(Cause::AccessDenied)
        );
    }
    assert!(!witness.exists());
    assert_eq!(cluster.login(0).change(ROOT, Change::Config(change)).await.config_version, 2);
    assert!(witness.exists());
}

#[tokio::test]
async fn bad_changes_are_refused_with_their_cause() {
    let cluster = Cluster::start(files("", None)).await;
    let huge = pb::Submission { script: vec![b'#'; SCRIPT_BYTES + 1].into(), ..submission("huge") };
    let mut garbled = submission("garbled");
    garbled.request.as_mut().unwrap().array = Some("1-x".into());
    let cases = [
        (Change::Submit(huge), Cause::InvalidRequest, "4 MiB"),
        (Change::Submit(garbled), Cause::InvalidArray, "1-x"),
        (configure(files("MinJobAge=soon", None)), Cause::InvalidConfig, "/etc/slurm.conf:13"),
        (configure(files("", Some("function ("))), Cause::InvalidConfig, "job_submit.lua"),
    ];
    for (change, expected, detail) in cases {
        let refusal = cluster.login(1).change(ROOT, change).await.refusal.unwrap();
        assert!(refusal.cause() == expected && refusal.details[0].contains(detail), "{refusal:?}");
    }
    assert_eq!(cluster.login(1).query(ALICE, Query::ConfigHistory(pb::Empty {})).await.configs.len(), 1);
}

#[tokio::test]
async fn concurrent_changes_to_one_partition_all_take_effect() {
    let cluster = Cluster::start(files("", None)).await;
    let changes = ["MaxTime=10", "Hidden=YES", "PriorityTier=7"].into_iter().enumerate().map(|(replica, setting)| {
        let host = cluster.login(replica);
        let change = pb::PartitionChange { name: "main".into(), settings: vec![setting.into()] };
        async move { assert_eq!(host.change(ROOT, Change::Partition(change)).await.refusal, None) }
    });
    futures_util::future::join_all(changes).await;
    let main = cluster.login(0).query(ALICE, Query::Partitions(pb::Empty {})).await.partitions.remove(0);
    assert_eq!((main.max_time, main.hidden, main.priority_tier), (600, true, 7));
}

#[tokio::test]
async fn a_command_that_cannot_be_read_stops_the_replica() {
    // Field 99, as a newer release might write it: as a kind of command, and inside a tick.
    for command in [vec![0x9a, 0x06, 0x00], vec![0x3a, 0x03, 0x9a, 0x06, 0x00]] {
        let cluster = Cluster::start(files("", None)).await;
        let leader = &cluster.replicas[cluster.leader().await];
        leader.replica().propose(command.into()).await.unwrap_err();
        assert!(leader.stopped().await.unwrap_err().contains("from a newer release"));
    }
}
