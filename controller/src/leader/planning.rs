//! Drives the planner: observe, plan, commit the decisions, and again. A change starts a pass at
//! once, or after a short rest; timers are only for what the plan itself foresees.

use std::sync::Arc;
use std::time::Duration;

use muster_proto::pb::{PassEffort, command::Kind};
use muster_scheduler::Planner;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::term::{Term, Trials};
use crate::context::Context;
use crate::feed::Subscription;

const SHORTEST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);

/// After a pass that decided nothing, submissions alone wait for so many times its length. So a flood of them into a
/// full cluster is not slowed by one vain pass after another.
const REST: u32 = 4;
const LONGEST_REST: Duration = Duration::from_millis(200);
/// Timers are no finer.
const SHORTEST_REST: Duration = Duration::from_millis(2);

struct Planning {
    context: Arc<Context>,
    term: Arc<Term>,
    changes: Subscription,
    planner: Planner,
    /// The log index that the planner has observed.
    index: u64,
}

pub(super) async fn run(context: Arc<Context>, term: Arc<Term>, trials: Trials) {
    let mut trials = trials.lock().await;
    let changes = context.feed.subscribe();
    let mut this = Planning { context: context.clone(), term, changes, planner: Planner::default(), index: 0 };
    let mut backoff = SHORTEST_BACKOFF;
    loop {
        this.observe();
        // A busy cluster never reaches the wait below, so trials take their turn here too.
        if let Ok((command, reply)) = trials.try_recv() {
            reply.send(this.planner.trial(context.clock.now(), command)).ok();
        }
        let (now, began) = (context.clock.now(), Instant::now());
        let plan = this.planner.plan(now, &mut || this.changes.has_news());
        let took = began.elapsed();
        let effort = PassEffort { microseconds: took.as_micros() as u64, ..plan.forecast.effort() };
        context.meters.passes.observe(took.as_secs_f64());
        this.term.tally.lock().count_pass(now, effort);
        if plan.complete {
            this.term.whole_forecast.send_replace(Some((this.index, plan.forecast.clone())));
        }
        this.term.forecast.send_replace(Some((this.index, plan.forecast)));

        if !plan.decisions.decisions.is_empty() {
            let count = plan.decisions.decisions.len();
            let committed = this.term.commit(&context, Kind::Decisions(plan.decisions)).await;
            if committed.is_ok() && this.changes.has_news() {
                backoff = SHORTEST_BACKOFF;
                continue;
            }
            // The planner would only decide the same again.
            let cause = committed.as_ref().map_or_else(|status| status.message(), |_| "all were refused");
            tracing::warn!(count, cause, "the planner's decisions had no effect");
            match committed {
                Ok(_) => drop(timeout(backoff, this.news()).await),
                Err(_) => sleep(backoff).await,
            }
            backoff = (2 * backoff).min(LONGEST_BACKOFF);
            continue;
        }

        // Lets the task be dropped even if there is always news.
        tokio::task::yield_now().await;
        let (wake_at, rested) = (plan.wake_at, Instant::now() + (REST * took).min(LONGEST_REST));
        let wake_at = wake_at.map(|time| time.max(now + 1));
        loop {
            tokio::select! {
                biased;
                () = this.reason_to_plan(rested) => break,
                () = context.clock.reached(wake_at) => break,
                Some((command, reply)) = trials.recv() => {
                    reply.send(this.planner.trial(context.clock.now(), command)).ok();
                }
            }
        }
    }
}

impl Planning {
    fn observe(&mut self) {
        let backlog = self.changes.take();
        if backlog.replaced {
            self.planner = Planner::default();
        }
        self.planner.observe(&backlog.snapshot.state, &backlog.events);
        self.term.tally.lock().count_jobs(self.context.clock.now(), &backlog.snapshot.state, &backlog.events);
        self.index = backlog.snapshot.index;
    }

    async fn reason_to_plan(&mut self, rested: Instant) {
        self.news().await;
        while Instant::now() + SHORTEST_REST < rested && self.changes.has_only_submissions() {
            timeout_at(rested, self.changes.advanced()).await.ok();
        }
    }

    /// Waits until there are events. An entry without any leaves the forecast true.
    async fn news(&mut self) {
        loop {
            let index = self.context.feed.latest().index;
            if self.changes.has_news() {
                return;
            }
            // A pass that was cut short is followed by news, so these two are the same.
            for latest in [&self.term.forecast, &self.term.whole_forecast] {
                latest.send_modify(|forecast| forecast.iter_mut().for_each(|(seen, _)| *seen = index));
            }
            self.changes.advanced().await;
        }
    }
}
