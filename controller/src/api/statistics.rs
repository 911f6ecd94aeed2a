//! `sdiag`'s figures: the leader's scheduling, and the calls of all the replicas added up.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use muster_proto::pb::tallies_client::TalliesClient;
use muster_proto::pb::{self, JobState, tallies_server::Tallies};
use tokio::time::{Instant, timeout};
use tonic::{Request, Response};

use crate::calls;
use crate::context::{Context, no_leader};
use crate::feed::Snapshot;

/// Longer than the leader waits for its planner, and shorter than a client waits for a replica.
const REPLICA_PATIENCE: Duration = Duration::from_millis(700);
const CLOCK_READINGS: usize = 1000;

pub(super) struct TallyService(pub Arc<Context>);

#[tonic::async_trait]
impl Tallies for TallyService {
    async fn read(&self, request: Request<pb::TallyQuestion>) -> tonic::Result<Response<pb::Statistics>> {
        Ok(Response::new(own(&self.0, request.into_inner()).await))
    }
}

async fn own(context: &Context, question: pb::TallyQuestion) -> pb::Statistics {
    let mut statistics = context.calls.read(question.reset);
    let term = context.term.borrow().clone();
    if let Some(term) = term {
        let scheduling = term.scheduling(context.clock.now(), question).await;
        statistics.scheduling = Some(pb::Scheduling { clock_microseconds: time_the_clock(context), ..scheduling });
    }
    statistics
}

fn time_the_clock(context: &Context) -> u64 {
    let began = Instant::now();
    for _ in 0..CLOCK_READINGS {
        std::hint::black_box(context.clock.own.unix_ms());
    }
    began.elapsed().as_micros() as u64
}

async fn of_replica(context: &Context, name: &str, question: pb::TallyQuestion) -> Option<pb::Statistics> {
    if name == context.own.name {
        return Some(own(context, question).await);
    }
    let mut replica = TalliesClient::new(context.peers.channel(name).ok()?);
    Some(timeout(REPLICA_PATIENCE, replica.read(question)).await.ok()?.ok()?.into_inner())
}

pub(super) async fn gather(context: &Context, snapshot: &Snapshot, reset: bool) -> tonic::Result<pb::Statistics> {
    let (question, replicas) = (pb::TallyQuestion { reset, index: snapshot.index }, context.peers.list());
    let answers = join_all(replicas.iter().map(|replica| of_replica(context, &replica.name, question))).await;
    let leader = context.replica.status().leader;
    let mut all = pb::Statistics::default();
    for (replica, answer) in replicas.into_iter().zip(answers) {
        let Some(answer) = answer else {
            all.silent_replicas.push(replica.name);
            continue;
        };
        if leader.as_deref() == Some(replica.name.as_str()) {
            all.scheduling = answer.scheduling;
        }
        all.calls_in_progress += answer.calls_in_progress;
        for (sums, more) in
            [(&mut all.calls_by_kind, answer.calls_by_kind), (&mut all.calls_by_uid, answer.calls_by_uid)]
        {
            more.into_iter().for_each(|(key, tally)| calls::add(sums.entry(key).or_default(), tally));
        }
    }
    for job in snapshot.state.jobs() {
        match job.state() {
            JobState::Pending => all.jobs_pending += job.task_count(),
            JobState::Running => all.jobs_running += 1,
            _ => {}
        }
    }
    if all.scheduling.is_some() { Ok(all) } else { Err(no_leader()) }
}
