//! The programs that the leader runs, played by shell scripts that write to a log.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use muster_proto::net::Role;
use muster_proto::pb::{self, JobState, query_request::Query, run_report::Kind};
use tempfile::TempDir;

use crate::agents::Stream;
use crate::allocations::interactive;
use crate::cluster::*;

struct Site(TempDir);

impl Site {
    /// The scripts run in the site's directory, and what they print goes to its log.
    fn new(scripts: &[(&str, &str)]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        for (name, body) in scripts {
            let path = dir.path().join(name);
            fs::write(&path, format!("#!/bin/sh\ncd {}\nexec >>log\n{body}\n", dir.path().display())).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        }
        Self(dir)
    }

    /// `DIR` in `lines` stands for its directory.
    async fn start(&self, lines: &str) -> (Cluster, Stream) {
        let cluster = Cluster::start(files(&lines.replace("DIR", self.0.path().to_str().unwrap()), None)).await;
        let n1 = Stream::open(cluster.channel(cluster.follower().await, Role::Node, "n1")).await.unwrap();
        (cluster, n1)
    }

    async fn log(&self, lines: usize) -> Vec<String> {
        let read = || Some(fs::read_to_string(self.0.path().join("log")).ok()?.lines().map(Into::into).collect());
        eventually("the programs have run", async || read().filter(|log: &Vec<String>| log.len() >= lines)).await
    }
}

/// A zombie is dead.
async fn dies(pid: &str) {
    let stat = Path::new("/proc").join(pid).join("stat");
    let is_dead = async || (!fs::read_to_string(&stat).is_ok_and(|stat| !stat.contains(") Z "))).then_some(());
    eventually("the program's child is killed", is_dead).await;
}

#[tokio::test]
async fn prologs_run_in_reverse_order_before_the_job_and_the_epilog_before_its_end() {
    let site = Site::new(&[
        ("prolog-a", "echo a $SLURM_SCRIPT_CONTEXT $SLURM_CLUSTER_NAME $SLURM_JOB_ID $SLURM_JOB_NODELIST"),
        ("prolog-b", r#"echo b "$SLURM_JOB_NAME" $SLURM_JOB_USER ${#SLURM_JOB_COMMENT} "${CARGO-clean}""#),
        ("epilog", "echo $SLURM_SCRIPT_CONTEXT $SLURM_JOB_EXIT_CODE $SLURM_JOB_EXIT_CODE2; exit 1"),
    ]);
    let (cluster, mut n1) = site.start("PrologSlurmctld=DIR/prolog-*\nEpilogSlurmctld=DIR/epilog").await;
    let host = cluster.login(0);
    let mut job = submission("$(false)\0;");
    job.request.as_mut().unwrap().comment = Some("x".repeat(500_000));
    let id = host.submit(ALICE, job).await;
    let run = n1.order(|order| !order.waiting).await.id;
    assert_eq!(site.log(0).await, ["b $(false)?; user1000 16384 clean", "a prolog_slurmctld test 1 n1"]);
    let exit = Some(pb::Exit { code: 2, signal: 0 });
    n1.report(run, Kind::Done(pb::RunDone { exit, ..Default::default() }));
    assert_eq!(host.query(ALICE, Query::End(id)).await.end, Some(pb::JobEnd { finished: true, exit }));
    assert_eq!(site.log(0).await[2..], ["epilog_slurmctld 512 2:0"]);
}

#[tokio::test]
async fn a_prolog_that_fails_or_hangs_ends_the_run() {
    let site = Site::new(&[("prolog", r#"[ "$SLURM_JOB_ID" = 1 ] && exit 7; sleep 100 & echo $!; wait"#)]);
    let (cluster, mut n1) = site.start("PrologSlurmctld=DIR/prolog\nPrologEpilogTimeout=3").await;
    let host = cluster.login(0);
    for (job, requeue, cause) in [(submission("job"), true, "exited with 7"), (interactive(|_| {}), false, "after 3 s")]
    {
        let id = host.submit(ALICE, job).await;
        let stop = n1.order(|order| order.id.unwrap().job == id && order.stop.is_some()).await.stop.unwrap();
        assert_eq!((stop.cause(), stop.requeue), (pb::EndCause::PrologFailed, requeue));
        assert!(stop.detail.ends_with(cause), "{}", stop.detail);
    }
    dies(&site.log(1).await[0]).await;
}

#[tokio::test]
async fn a_new_leader_sends_the_mail_that_the_old_one_did_not_finish() {
    let hang_once = "mkdir tried 2>/dev/null && { sleep 100 & echo $!; wait; }";
    let body = format!(r#"{hang_once}; echo "$#|$1|${{2%%,*}}|$3|$SLURM_JOB_MAIL_TYPE|$SLURM_JOB_STATE""#);
    let site = Site::new(&[("mail", &body)]);
    let (cluster, mut n1) = site.start("MailProg=DIR/mail\nMailDomain=site.example").await;
    let host = cluster.login(0);
    let mailing = |user: Option<&str>| {
        let mut job = submission("my job");
        let request = job.request.as_mut().unwrap();
        (request.mail_type, request.mail_user) = (Some("ALL".into()), user.map(Into::into));
        job
    };
    host.submit(ALICE, mailing(Some("-Ssendmail=x"))).await;
    let id = host.submit(ALICE, mailing(None)).await;
    let run = n1.order(|order| order.id.unwrap().job == id).await.id;
    let hung = site.log(1).await.remove(0);
    n1.report(run, Kind::Done(pb::RunDone { exit: Some(pb::Exit::default()), ..Default::default() }));
    assert!(host.query(ALICE, Query::End(id)).await.end.unwrap().finished);
    assert_eq!(host.job(id).await.record.unwrap().state(), JobState::Completed);

    cluster.replicas[cluster.leader().await].replica().transfer_leadership().await.unwrap();
    dies(&hung).await;
    let expected = [
        "3|-s|Slurm Job_id=2 Name=my job Began|user1000@site.example|Began|RUNNING",
        "3|-s|Slurm Job_id=2 Name=my job Ended|user1000@site.example|Ended|COMPLETED",
    ];
    assert_eq!(site.log(3).await[1..], expected);
}
