//! Commits which nodes are to be powered down or up, and runs the site's programs for them. A program that an earlier
//! leader did not get to report is run again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use muster_proto::pb::{self, PowerState, command::Kind};
use muster_scheduler::{PowerRoom, State};
use muster_slurm::hostlist;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::FAILURE_PAUSE;
use super::judging::is_current_term;
use super::term::Term;
use crate::context::Context;
use crate::programs::Call;

const ROUND: Duration = Duration::from_secs(1);
const RATE_PERIOD: Duration = Duration::from_mins(1);
/// Names that do not fold must still fit in one argument.
const NODES_PER_CALL: usize = 500;

/// By node, its `NodePower.sequence`.
type Steps = BTreeMap<String, u32>;

/// When each of the last minute's nodes was ordered down, or up.
#[derive(Default)]
struct Recent(VecDeque<Instant>);

impl Recent {
    fn room(&mut self, rate: u32) -> usize {
        self.0.retain(|at| at.elapsed() < RATE_PERIOD);
        if rate == 0 { usize::MAX } else { (rate as usize).saturating_sub(self.0.len()) }
    }

    fn add(&mut self, nodes: usize) {
        self.0.extend(std::iter::repeat_n(Instant::now(), nodes));
    }
}

pub(super) async fn run(context: &Arc<Context>, term: &Arc<Term>) {
    let (raft_term, listening_since) = (context.replica.status().term, context.clock.now());
    let (mut downs, mut ups) = (Recent::default(), Recent::default());
    let (mut tasks, mut begun) = (JoinSet::new(), BTreeSet::new());
    loop {
        let orders = {
            let state = &context.feed.until(|now| now.state.site().config().power.is_some()).await.state;
            let (down, up) =
                state.site().config().power.as_ref().map_or((0, 0), |it| (it.suspend_rate, it.resume_rate));
            state.power_orders(
                context.clock.now(),
                listening_since,
                PowerRoom { down: downs.room(down), up: ups.room(up) },
            )
        };
        if orders != pb::PowerOrders::default() {
            downs.add(orders.power_down.len());
            ups.add(orders.power_up.len());
            term.commit(context, Kind::Power(orders)).await.ok();
        }
        // A leader that has been replaced might power down a node that has jobs by now.
        let is_new = |node: &pb::NodeRecord| owed_step(node).is_some_and(|step| !begun.contains(&step));
        if context.feed.latest().state.nodes().any(is_new) && is_current_term(context, raft_term).await {
            let state = &context.feed.latest().state;
            let (owed, earlier) = (state.nodes().filter_map(owed_step).collect(), std::mem::take(&mut begun));
            for (name, steps, call, limit) in calls(state, &owed, &earlier) {
                tasks.spawn(perform(context.clone(), term.clone(), name, steps, call, limit));
            }
            begun = owed;
        }
        while tasks.try_join_next().is_some() {}
        sleep(ROUND).await;
    }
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

async fn perform(context: Arc<Context>, term: Arc<Term>, key: &'static str, ran: Steps, call: Call, limit: u32) {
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
}
