//! Tells `srun` and `salloc` where their job is, after waiting for it if they ask.

use std::time::Duration;

use muster_proto::JobId;
use muster_proto::pb::{self, AllocationWait, JobState};
use muster_scheduler::{Job, State};
use tokio::time::{sleep, timeout};

use crate::context::Context;
use crate::link::step_address;

const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// Before the leader is asked again about a job that it has yet to start or to leave waiting.
const ASKING_PAUSE: Duration = Duration::from_millis(100);

/// None if the job is not in the queue.
pub(super) async fn find(context: &Context, query: pb::AllocationQuery, stale: bool) -> Option<pb::Allocation> {
    let id = JobId(query.job);
    let waited = async {
        match query.wait() {
            AllocationWait::None => {}
            AllocationWait::Ready => until(context, id, is_done_waiting).await,
            AllocationWait::Planned => tokio::select! {
                biased;
                () = until(context, id, |job| job.state() != JobState::Pending) => {}
                outlook = left_waiting(context, id) => return Some(outlook),
            },
        }
        None
    };
    let outlook = timeout(LONGEST_WAIT, waited).await.ok().flatten();
    let (index, mut allocation) = {
        let snapshot = context.feed.latest();
        (snapshot.index, allocation(&snapshot.state, id)?)
    };
    let is_pending = |job: &&mut pb::JobView| job.record.as_ref().is_some_and(|job| job.state() == JobState::Pending);
    if let Some(job) = allocation.job.as_mut().filter(is_pending) {
        job.outlook = if outlook.is_some() || stale { outlook } else { ask(context, id, index, false).await };
    }
    Some(allocation)
}

fn is_ready(job: &Job) -> bool {
    job.run().is_some_and(|run| !run.is_waiting())
}

/// The wait goes on through a run that ends in a requeue.
fn is_done_waiting(job: &Job) -> bool {
    match job.record.ending.as_deref() {
        Some(ending) if job.state() == JobState::Completing => !ending.requeue,
        _ => job.state().is_finished() || is_ready(job),
    }
}

fn allocation(state: &State, id: JobId) -> Option<pb::Allocation> {
    let job = state.job(id)?;
    let mut steps = state.site().execution.steps.clone();
    // As in Slurm: whatever root runs there answers for its own jobs.
    let partition = job.placement().and_then(|placement| state.site().partition_named(&placement.partition));
    if let Some(steps) = steps.as_mut().filter(|_| partition.is_some_and(|partition| partition.root_only)) {
        steps.inactive_limit = 0;
    }
    Some(pb::Allocation {
        job: state.job_view(id),
        address: job.shares().first().map(|first| step_address(state, &first.node)).unwrap_or_default(),
        ready: is_ready(job),
        cluster_name: state.site().config().cluster_name.clone(),
        steps,
    })
}

/// Also ends if the job is not in the queue.
async fn until(context: &Context, id: JobId, condition: impl Fn(&Job) -> bool) {
    let mut watch = context.feed.watch_job(id);
    while context.feed.latest().state.job(id).is_some_and(|job| !condition(job)) {
        watch.changed().await;
    }
}

/// Never ends for a job that the planner starts, since that has no reason to wait.
async fn left_waiting(context: &Context, id: JobId) -> pb::Outlook {
    let index = context.feed.latest().index;
    loop {
        match ask(context, id, index, true).await {
            Some(outlook) if outlook.reason() != pb::Reason::None => return outlook,
            _ => sleep(ASKING_PAUSE).await,
        }
    }
}

async fn ask(context: &Context, id: JobId, index: u64, whole_pass: bool) -> Option<pb::Outlook> {
    let question = pb::LeaderQuestion { index, outlooks: vec![id.0], whole_pass, ..Default::default() };
    context.ask(question).await.ok()?.outlooks.pop()
}
