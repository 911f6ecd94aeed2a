//! `/metrics`. Every label's values are fixed or come from the configuration: none names a job, a user or a node.

mod census;
mod meters;
mod page;

use std::time::Duration;

use muster_raft::Role;
use muster_slurm::calls;
use tokio::time::Instant;

pub(crate) use self::meters::Meters;
use self::page::Page;
use crate::alarms;
use crate::blocking::in_bulk;
use crate::context::Context;

/// Anyone may ask, so the queue is walked at most once in this time, and for a small share of all time.
const CENSUS_LIFE: Duration = Duration::from_secs(1);
const CENSUS_REST: u32 = 20;

pub(crate) async fn scrape(context: &Context) -> String {
    let mut census = context.meters.census.lock().await;
    if census.as_ref().is_none_or(|(until, _)| *until <= Instant::now()) {
        let (began, state) = (Instant::now(), &context.feed.latest().state);
        let text = in_bulk(usize::MAX, || census::take(state, context.clock.now()).text()).await;
        *census = Some((began + CENSUS_LIFE.max(CENSUS_REST * began.elapsed()), text));
    }
    let census = census.as_ref().map_or("", |(_, text)| text);
    of_replica(context).text() + census
}

fn of_replica(context: &Context) -> Page {
    let (mut page, status, snapshot) = (context.meters.page(), context.replica.status(), context.feed.latest());
    let flag = |holds: bool| f64::from(u8::from(holds));
    page.gauges("build_info", "Always 1", ["version"], [([env!("CARGO_PKG_VERSION").into()], 1.0)]);
    page.gauge("ready", "Whether this replica can serve", flag(context.readiness().is_ok()));
    page.gauge("raft_is_leader", "Whether this replica leads a quorum", flag(status.leading));
    page.gauge("raft_term", "The term, which rises with each election", status.term as f64);
    page.gauge("raft_applied_index", "The last log entry applied here", status.applied as f64);
    let members = context.replica.members();
    page.gauge(
        "raft_voters",
        "Replicas that vote",
        members.iter().filter(|it| it.role != Role::Learner).count() as f64,
    );
    let lags = status
        .replicated
        .iter()
        .map(|(name, &on_disk)| ([name.clone()], status.applied.saturating_sub(on_disk) as f64));
    page.gauges("raft_lag_entries", "On the leader, the applied log entries that a replica lacks", ["replica"], lags);

    let raised: Vec<_> =
        alarms::of_replica(context, &status).into_iter().chain(alarms::of_state(&snapshot.state)).collect();
    let alarm = |kind: &str| ([kind.into()], flag(raised.iter().any(|alarm| alarm.kind == kind)));
    page.gauges("alarm", "Whether `muster status` shows this alarm", ["kind"], alarms::KINDS.map(alarm));
    let expiry = context.peers.dialer.identity.not_after() as f64;
    page.gauge("certificate_expiry_timestamp_seconds", "When this replica's certificate expires", expiry);
    page.gauge("agents_attached", "Nodes whose agents stream from this replica", context.hub.attached() as f64);
    page.gauge("watches", "Event streams that this replica serves", context.watches.count() as f64);
    let tallies = context.calls.read(false).calls_by_kind.into_iter();
    let tallies = tallies.map(|(kind, tally)| (calls::name(kind).to_ascii_lowercase(), tally.count));
    page.counters("calls", "Calls of the commands and of the REST API that this replica served", "kind", tallies);

    if let Some(effort) = context.term.borrow().as_ref().and_then(|term| term.effort()) {
        page.gauge(
            "planner_eligible_jobs",
            "On the leader, the records that its last pass could start",
            effort.queued as f64,
        );
        page.gauge(
            "planner_reserved_starts",
            "On the leader, the starts that its last pass reserved",
            effort.reserved as f64,
        );
    }
    page
}
