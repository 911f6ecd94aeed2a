//! Commits which nodes are to be powered down or up, and runs the site's programs for them. A program that an earlier
//! leader did not get to report is run again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use muster_proto::pb::{self, PowerState, command::Kind};
use muster_scheduler::{PowerPace, State};
use muster_slurm::hostlist;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::FAILURE_PAUSE;
use super::judging::is_current_term;
use super::term::Term;
use crate::context::Context;
use crate::programs::Call;

const ROUND: Duration = Duration::from_secs(1);
/// A longer gap between rounds means that this leader was not listening.
const PAUSE: Duration = Duration::from_secs(3);
/// Names that do not fold must still fit in one argument.
const NODES_PER_CALL: usize = 500;

/// By node, its `NodePower.sequence`.
type Steps = BTreeMap<String, u32>;

pub(super) async fn run(context: &Arc<Context>, term: &Arc<Term>) {
    let raft_term = context.replica.status().term;
    let (mut listening_since, mut last_round) = (context.clock.now(), Instant::now());
    let mut pace = PowerPace::default();
    let (mut tasks, mut begun) = (JoinSet::<Steps>::new(), BTreeSet::new());
    loop {
        context.feed.until(|now| now.state.site().config().power.is_some()).await;
        if std::mem::replace(&mut last_round, Instant::now()).elapsed() > PAUSE {
            listening_since = context.clock.now();
        }
        let orders = pace.orders(&context.feed.latest().state, context.clock.now(), listening_since);
        if orders != pb::PowerOrders::default() {
            term.commit(context, Kind::Power(orders)).await.ok();
        }
        // A node that leaves the configuration and returns counts its steps from the start again.
        while let Some(finished) = tasks.try_join_next() {
            finished.into_iter().flatten().for_each(|step| _ = begun.remove(&step));
        }
        let is_new = |node: &pb::NodeRecord| owed_step(node).is_some_and(|step| !begun.contains(&step));
        if context.feed.latest().state.nodes().any(is_new) && still_leads(context, raft_term).await {
            let state = &context.feed.latest().state;
            let (owed, earlier) = (state.nodes().filter_map(owed_step).collect(), std::mem::take(&mut begun));
            for (name, steps, call, limit) in calls(state, &owed, &earlier) {
                tasks.spawn(perform(context.clone(), term.clone(), name, steps, call, limit));
            }
            begun = owed;
        }
        sleep(ROUND).await;
    }
}

/// A leader that has been replaced might power down a node that has jobs by now. Its successor waits SuspendTimeout
/// first, so the quorum's word counts only if it is much younger than that, as it is not after a stall.
async fn still_leads(context: &Context, raft_term: u64) -> bool {
    let timeout = context.feed.latest().state.site().config().power.as_ref().map_or(0, |power| power.suspend_timeout);
    let asked = Instant::now();
    is_current_term(context, raft_term).await && asked.elapsed() < ROUND.max(Duration::from_secs(timeout.into()) / 2)
}

fn owed_step(node: &pb::NodeRecord) -> Option<(String, u32)> {
    node.power.filter(|power| power.program_owed).map(|power| (node.name.clone(), power.sequence))
}

/// Each with the program's key in slurm.conf, and the seconds that it may take.
fn calls(
    state: &State,
    owed: &BTreeSet<(String, u32)>,
    begun: &BTreeSet<(String, u32)>,
) -> Vec<(&'static str, Steps, Call, u32)> {
    let site = state.site();
    let Some(config) = &site.config().power else { return Vec::new() };
    let programs = [
        (PowerState::PoweringDown, "SuspendProgram", &config.suspend_program),
        (PowerState::PoweringUp, "ResumeProgram", &config.resume_program),
        (PowerState::Off, "ResumeFailProgram", &config.resume_fail_program),
    ];
    let mut calls = Vec::new();
    for (power, key, program) in programs {
        let is_due = |(name, _): &&(String, u32)| state.node(name).is_some_and(|node| node.power_state() == power);
        let mut due: Vec<_> = owed.difference(begun).filter(is_due).cloned().collect();
        due.sort_by(|a, b| hostlist::compare(&a.0, &b.0));
        for steps in due.chunks(NODES_PER_CALL) {
            let names = steps.iter().map(|(name, _)| name);
            let timeouts = names.clone().filter_map(|name| Some(site.power_timeouts(site.node_index(name)?)));
            let limit = timeouts.map(|(suspend, resume)| suspend.max(resume)).max().unwrap_or(0).max(1);
            calls.push((
                key,
                steps.iter().cloned().collect(),
                Call::for_nodes(state, program, hostlist::compress(names)),
                limit,
            ));
        }
    }
    calls
}

async fn perform(
    context: Arc<Context>,
    term: Arc<Term>,
    key: &'static str,
    ran: Steps,
    call: Call,
    limit: u32,
) -> Steps {
    if !call.programs.is_empty() {
        let nodes = call.arguments.concat();
        tracing::info!(nodes, "running {key}");
        let outcome = timeout(Duration::from_secs(limit.into()), context.programs.run(call)).await;
        if let Err(cause) = outcome.unwrap_or_else(|_| Err(format!("it was killed after {limit} s"))) {
            tracing::warn!(nodes, cause, "{key} failed");
        }
    }
    let done = pb::PowerOrders { ran, ..Default::default() };
    while term.commit(&context, Kind::Power(done.clone())).await.is_err() {
        sleep(FAILURE_PAUSE).await;
    }
    done.ran
}
