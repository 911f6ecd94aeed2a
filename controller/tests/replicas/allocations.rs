//! What `srun` asks of the replicas, and what the nodes of its job are sent.

use std::time::Duration;

use futures_util::future::join_all;
use muster_proto::net::Role;
use muster_proto::pb::{self, AllocationWait, Cause, JobState, query_request::Query, run_report::Kind};
use tokio::time::timeout;

use crate::agents::Stream;
use crate::cluster::*;

pub fn interactive(edit: impl FnOnce(&mut pb::JobRequest)) -> pb::Submission {
    let mut request = submission("shell").request.unwrap();
    request.set_kind(pb::JobKind::Interactive);
    edit(&mut request);
    pb::Submission { request: Some(request), ..Default::default() }
}

async fn allocation(host: &Host, uid: u32, job: u64, wait: AllocationWait) -> pb::Allocation {
    host.query(uid, Query::Allocation(pb::AllocationQuery { job, wait: wait.into() })).await.allocation.unwrap()
}

fn state(allocation: &pb::Allocation) -> JobState {
    allocation.job.as_ref().unwrap().record.as_ref().unwrap().state()
}

#[tokio::test]
async fn a_job_is_called_pending_only_once_the_planner_has_left_it_waiting() {
    let cluster = Cluster::start(files("SlurmdPort=7100", None)).await;
    let follower = cluster.follower().await;
    let host = cluster.login(follower);
    let _n1 = Stream::open(cluster.channel(follower, Role::Node, "n1")).await.unwrap();
    let srun = async |_| {
        let id = host.submit(ALICE, interactive(|_| {})).await;
        (id, allocation(&host, BOB, id, AllocationWait::Planned).await)
    };
    for (id, answer) in join_all((0..20).map(srun)).await {
        if id <= 16 {
            assert_eq!((state(&answer), answer.ready, answer.address.as_str()), (JobState::Running, true, "n1:7100"));
        } else {
            assert_eq!((state(&answer), answer.ready, answer.address.as_str()), (JobState::Pending, false, ""));
            assert_ne!(answer.job.unwrap().outlook.unwrap().reason(), pb::Reason::None);
        }
    }
    let through_node = Host(cluster.channel(follower, Role::Node, "n1"));
    assert_eq!(allocation(&through_node, ALICE, 1, AllocationWait::None).await.cluster_name, "test");
    let unknown = pb::AllocationQuery { job: 99, wait: AllocationWait::Ready.into() };
    assert_eq!(cause(&host.query(ALICE, Query::Allocation(unknown)).await.refusal), Some(Cause::InvalidJobId));
    let credential = host.query(ALICE, Query::Credential(Default::default())).await;
    assert_eq!(cause(&credential.refusal), Some(Cause::NotSupported));
}

#[tokio::test]
async fn the_wait_for_the_planner_needs_no_read_barrier() {
    let cluster = Cluster::start(files("", None)).await;
    let follower = cluster.follower().await;
    let host = cluster.login(follower);
    let _n1 = Stream::open(cluster.channel(follower, Role::Node, "n1")).await.unwrap();
    for (nodes, expected) in [(1, JobState::Running), (2, JobState::Pending)] {
        let job = host.submit(ALICE, interactive(|request| request.min_nodes = Some(nodes))).await;
        let query = Query::Allocation(pb::AllocationQuery { job, wait: AllocationWait::Planned.into() });
        let ask = async || host.pieces(ALICE, true, query.clone()).await.ok()?.remove(0).allocation;
        let answer = eventually("the follower has the job", ask).await;
        assert_eq!(state(&answer), expected);
        assert_eq!(answer.job.unwrap().outlook.is_some(), expected == JobState::Pending);
    }
}

#[tokio::test]
async fn the_wait_for_readiness_ends_with_the_last_prolog_or_with_the_job() {
    let cluster = Cluster::start(files("Prolog=/site/prolog", None)).await;
    let host = cluster.login(cluster.follower().await);
    let mut n1 = Stream::open(cluster.channel(0, Role::Node, "n1")).await.unwrap();
    let failed = Kind::Done(pb::RunDone { cause: pb::EndCause::PrologFailed.into(), ..Default::default() });
    for (report, expected) in
        [(Kind::Ready(pb::Empty {}), (JobState::Running, true)), (failed, (JobState::Failed, false))]
    {
        let id = host.submit(ALICE, interactive(|_| {})).await;
        let order = n1.order(|order| order.id.unwrap().job == id).await;
        assert!(order.prolog && order.waiting);
        let mut wait = Box::pin(allocation(&host, ALICE, id, AllocationWait::Ready));
        assert!(timeout(Duration::from_millis(200), &mut wait).await.is_err());
        n1.report(order.id, report);
        // Sooner than the wait would end by itself.
        let answer = timeout(Duration::from_secs(8), wait).await.unwrap();
        assert_eq!((state(&answer), answer.ready), expected);
    }
}

#[tokio::test]
async fn only_the_first_node_is_told_of_the_others_and_all_leave_their_steps() {
    const NODES: usize = 20;
    let policy = "function slurm_job_submit(job) job.environment.SCRIPT = tostring(job.script) return 0 end";
    let more = format!("SlurmdPort=7100\nNodeName=n3 NodeAddr=::1\nNodeName=n[4-{NODES}] Port=7200");
    let cluster = Cluster::start(files(&more, Some(policy))).await;
    let mut streams = Vec::new();
    for node in 1..=NODES {
        streams.push(Stream::open(cluster.channel(0, Role::Node, &format!("n{node}"))).await.unwrap());
    }
    let report = pb::NodeReport { incarnation: "first".into(), cpus: 16, memory: 1000, port: 9, ..Default::default() };
    streams[1].send(pb::agent_message::Kind::Report(report));
    let host = cluster.login(0);
    let port =
        async || Some(host.query(ROOT, Query::Nodes(Default::default())).await.nodes[1].record.clone()?.report?.port);
    eventually("n2 has said its port", async || port().await.filter(|&port| port == 9)).await;

    let environment = pb::Environment {
        limits: vec![pb::ResourceLimit { name: "NOFILE".into(), value: 99 }],
        propagated_limits: Some(pb::NameList { names: vec!["NOFILE".into()] }),
        ..Default::default()
    };
    let job = interactive(|request| request.min_nodes = Some(NODES as u32));
    let id = host.submit(ALICE, pb::Submission { environment: Some(environment.clone()), ..job }).await;
    let mut run = None;
    for (position, stream) in streams.iter_mut().enumerate() {
        let order = stream.order(|_| true).await;
        let launch = order.launch.unwrap();
        let job = launch.job.unwrap();
        let shares = job.record.unwrap().run.unwrap().placement.unwrap().shares;
        assert_eq!((launch.nodes, launch.position), (format!("n[1-{NODES}]"), position as u32));
        assert_eq!((order.batch, job.footprint.unwrap().nodes), (position == 0, NODES as u32));
        if order.batch {
            assert_eq!((shares.len(), launch.addresses.len()), (NODES, NODES));
            assert_eq!(launch.addresses[..4], ["n1:7100", "n2:9", "[::1]:7100", "n4:7200"]);
            let variables = vec!["SCRIPT=nil".into()];
            assert_eq!(launch.environment, Some(pb::Environment { variables, ..environment.clone() }));
        } else {
            assert_eq!(shares.into_iter().map(|share| share.node).collect::<Vec<_>>(), [format!("n{}", position + 1)]);
            assert_eq!((launch.addresses, launch.environment), (vec!["n1:7100".into()], None));
        }
        run = order.id;
    }

    for stream in &streams {
        let steps = vec![pb::StepSummary { id: 3, tasks: 2, ..Default::default() }];
        stream.report(
            run,
            Kind::Done(pb::RunDone { cause: pb::EndCause::TimeLimit.into(), steps, ..Default::default() }),
        );
    }
    assert!(host.query(ALICE, Query::End(id)).await.end.unwrap().finished);
    let steps = host.query(BOB, Query::Steps(id)).await.steps;
    assert_eq!(steps.iter().map(|step| (step.id, step.tasks, step.nodes.len())).collect::<Vec<_>>(), [(3, 40, NODES)]);
    assert_eq!(cause(&host.query(BOB, Query::Steps(id + 1)).await.refusal), Some(Cause::InvalidJobId));
}
