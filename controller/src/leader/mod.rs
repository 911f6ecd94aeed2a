//! What only the leader does. It all begins with the first applied entry of a term, when the state
//! holds everything that earlier leaders committed, and is dropped with the leadership.

mod history;
mod judging;
mod leases;
mod liveness;
mod planning;
mod power;
mod programs;
mod tally;
mod term;

use std::sync::Arc;
use std::time::Duration;

use muster_proto::pb::{self, command::Kind};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::judging::is_current_term;
pub(crate) use self::term::Term;
use crate::context::Context;

/// After a failure that is likely to repeat itself.
const FAILURE_PAUSE: Duration = Duration::from_secs(1);
/// Between commands of one kind, so that one without effect is not repeated in a tight loop.
const COMMAND_PAUSE: Duration = Duration::from_millis(20);

/// Leads whenever Raft says so. `first` is the configuration for a cluster that has none.
pub(crate) async fn run(context: Arc<Context>, planner: Handle, first: Option<pb::Configure>) {
    loop {
        let term = context.until(|status| status.leading).await.term;
        tokio::select! {
            biased;
            _ = context.until(|status| !status.leading || status.term != term) => {}
            () = lead(&context, &planner, first.as_ref()) => {}
        }
        context.term.send_replace(None);
    }
}

async fn lead(context: &Arc<Context>, planner: &Handle, first: Option<&pb::Configure>) {
    if timeout(FAILURE_PAUSE, context.clock.known()).await.is_err() {
        tracing::warn!("too few replicas answer on their API ports, so the cluster's time stands still");
    }
    let (term, inbox) = Term::new();
    if let Some(first) = first {
        bootstrap(context, &term, first).await;
    }
    context.term.send_replace(Some(term.clone()));
    let plan = async {
        loop {
            let planning = planner.spawn(planning::run(context.clone(), term.clone(), inbox.clone()));
            // Were the replica to stop instead, each new leader might do the same, and nobody could
            // cancel the job that is to blame.
            if let Err(error) = AbortOnDropHandle::new(planning).await {
                tracing::error!("the planner failed, and starts again: {error}");
            }
            sleep(FAILURE_PAUSE).await;
        }
    };
    let (programs, history) = (programs::run(context, &term), history::run(context, &term));
    tokio::join!(
        plan,
        keep_time(context, &term),
        judging::run(context, &term),
        programs,
        history,
        power::run(context, &term)
    );
}

async fn bootstrap(context: &Context, term: &Term, first: &pb::Configure) {
    while !context.feed.latest().state.is_configured() {
        // There is no log time yet to fall back on.
        context.clock.known().await;
        let outcome = term.commit(context, Kind::Bootstrap(first.clone())).await;
        let cause = match outcome.map(|proposed| proposed.outcome.and_then(|outcome| outcome.refusal)) {
            Ok(None) => continue,
            Ok(Some(refusal)) => refusal.details.join("; "),
            Err(status) => status.message().to_owned(),
        };
        tracing::error!("cannot commit the first configuration: {cause}");
        sleep(FAILURE_PAUSE).await;
    }
}

/// Commits a tick whenever the passing of time would change something.
async fn keep_time(context: &Context, term: &Term) {
    loop {
        let due = context.feed.latest().state.next_tick();
        tokio::select! {
            biased;
            () = context.clock.reached(due) => {
                term.commit(context, Kind::Tick(pb::Empty {})).await.ok();
                sleep(COMMAND_PAUSE).await;
            }
            _ = context.feed.until(|now| now.state.next_tick() != due) => {}
        }
    }
}
