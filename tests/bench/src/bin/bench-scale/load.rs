//! The loads. Each gives a row of the report.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use muster_bench::figures::Figures;
use muster_bench::watch::check_interrupts;
use muster_proto::net::Replicas;
use tokio::time::sleep;

use crate::Bench;
use crate::report::Row;

const QUEUED_PER_NODE: u64 = 100;
/// More than the nodes can hold.
const FIRST_PER_NODE: u64 = 15;
/// At each replica.
const CALLS_AT_ONCE: usize = 200;
const REFILLS: usize = 50;
/// How many jobs have ended, at any moment, whose ends are not yet committed or whose places not yet refilled.
const ENDING_AT_ONCE: u64 = 500;
const POLLERS: u32 = 200;
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const SUBMITTERS: u32 = 20;
const SUBMIT_INTERVAL: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_mins(5);
const GLANCE: Duration = Duration::from_millis(2);

pub async fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        check_interrupts();
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        sleep(GLANCE).await;
    }
}

/// Until no job has started or finished for two seconds.
pub async fn settle(bench: &Bench) {
    let (mut last, mut since) = (0, Instant::now());
    until("the nodes to settle", || {
        let counts = bench.floor.counts();
        if std::mem::replace(&mut last, counts.started + counts.finished) != last {
            since = Instant::now();
        }
        counts.finished == counts.ended && since.elapsed() > Duration::from_secs(2)
    })
    .await;
}

fn callers(bench: &Bench, at_each: usize) -> impl Iterator<Item = &Replicas> {
    bench.users.logins.iter().cycle().take(at_each * bench.users.logins.len())
}

/// Returns the jobs per second.
async fn flood(bench: &Bench, jobs: u64) -> f64 {
    let (users, began) = (&bench.users, Instant::now());
    let last = users.submitted() + jobs;
    let submit = async |through| {
        while users.submitted() < last {
            check_interrupts();
            users.submit(through).await;
        }
    };
    join_all(callers(bench, CALLS_AT_ONCE).map(submit)).await;
    jobs as f64 / began.elapsed().as_secs_f64()
}

pub async fn fill(bench: &Bench) -> Row {
    let nodes = u64::from(bench.site.size);
    flood(bench, FIRST_PER_NODE * nodes).await;
    settle(bench).await;
    let waiting = bench.users.acknowledged() - bench.floor.counts().started;
    let rate = flood(bench, QUEUED_PER_NODE * nodes - waiting).await;
    settle(bench).await;
    let statistics = bench.users.statistics().await;
    let what = format!("Submissions, until {} jobs wait and {} run", statistics.jobs_pending, statistics.jobs_running);
    Row::new(what, format!("{rate:.0}/s"), "10,000/s", rate >= 10_000.0)
}

pub async fn police(bench: &Bench) -> Row {
    let began = Instant::now();
    bench.site.add_policy();
    bench.users.submit(&bench.users.roaming).await;
    let reconfigured = began.elapsed();
    settle(bench).await;
    let rate = flood(bench, 10 * u64::from(bench.site.size)).await;
    let figure = format!("{rate:.0}/s; applying that configuration took {reconfigured:.1?}");
    Row::new("Submissions under a Lua policy", figure, "5,000/s", rate >= 5000.0)
}

/// From the end of all of a node's jobs until it starts another.
pub async fn refill(bench: &Bench) -> Row {
    let mut times = Vec::new();
    for _ in 0..REFILLS {
        let node = rand::random_range(0..bench.site.cpu_nodes()) as usize;
        let freed = bench.floor.end_all_on(node);
        until("a node to be refilled", || bench.floor.refilled(node).is_some()).await;
        times.extend(bench.floor.refilled(node).map(|start| start - freed));
        sleep(Duration::from_millis(rand::random_range(100..300))).await;
    }
    let times = Figures::from_iter(times);
    let is_met = times.worst < Duration::from_millis(50);
    Row::new("A freed node refilled, median / worst", times.to_string(), "50 ms", is_met)
}

/// Jobs end as fast as their places are refilled, and a new one is submitted for each.
pub async fn churn(bench: &Bench) -> Row {
    let (floor, users) = (&bench.floor, &bench.users);
    let (before, submitted, began) = (floor.counts(), users.submitted(), Instant::now());
    let goes_on = || began.elapsed() < bench.duration;
    let end = async {
        while goes_on() {
            let now = floor.counts();
            let replaced = (now.finished - before.finished).min(now.started - before.started);
            floor.end_oldest((replaced + ENDING_AT_ONCE).saturating_sub(now.ended - before.ended) as usize);
            sleep(GLANCE).await;
        }
        floor.counts()
    };
    let submit = async |through| {
        while goes_on() {
            if users.submitted() - submitted < floor.counts().started - before.started {
                users.submit(through).await;
            } else {
                sleep(10 * GLANCE).await;
            }
        }
    };
    let (after, _) = tokio::join!(end, join_all(callers(bench, 30).map(submit)));
    let jobs = [after.started - before.started, after.finished - before.finished, users.submitted() - submitted];
    let rate = jobs.into_iter().min().unwrap() as f64 / bench.duration.as_secs_f64();
    settle(bench).await;
    Row::new("Jobs submitted, started and finished", format!("{rate:.0}/s"), "2,000/s", rate >= 2000.0)
}

/// Each client lists so many of its user's jobs by id, or else all of them.
pub async fn poll(bench: &Bench, watched: Option<usize>) -> Row {
    let mut ids = vec![Vec::new(); POLLERS as usize];
    for (user, ids) in (0..).zip(&mut ids).filter(|_| watched.is_some()) {
        let own = bench.users.list_own(&bench.users.roaming, user, &[]).await;
        ids.extend(own.into_iter().rev().take(watched.unwrap_or(0)));
    }
    let (users, began) = (&bench.users, Instant::now());
    let (polls, listed, times) = (Cell::new(0), Cell::new(0), RefCell::new(Vec::new()));
    let login = |number: u32| &users.logins[number as usize % users.logins.len()];
    // A call that is late does not put off the next, unless it is still going on.
    let turns = |number: u32, of: u32, interval: Duration| {
        let first = began + interval * number / of;
        (0..).map(move |turn| first + interval * turn).take_while(|_| began.elapsed() < bench.duration)
    };
    let poller = async |user| {
        for due in turns(user, POLLERS, POLL_INTERVAL) {
            tokio::time::sleep_until(due.into()).await;
            let jobs = users.list_own(login(user), user, &ids[user as usize]).await.len();
            listed.set(listed.get() + jobs);
            polls.set(polls.get() + 1);
        }
    };
    let submitter = async |number| {
        for due in turns(number, SUBMITTERS, SUBMIT_INTERVAL) {
            tokio::time::sleep_until(due.into()).await;
            users.submit(login(number)).await;
            times.borrow_mut().push(due.elapsed());
        }
    };
    tokio::join!(join_all((0..POLLERS).map(poller)), join_all((0..SUBMITTERS).map(submitter)));
    let (p99, rate) = (Figures::from_iter(times.take()).p99, polls.get() as f64 / began.elapsed().as_secs_f64());
    let what = format!("Submissions' p99, while {POLLERS} clients list {} jobs each", listed.get() / polls.get());
    Row::new(what, format!("{p99:.1?}, at {rate:.0} listings/s"), "50 ms", p99 < Duration::from_millis(50))
}
