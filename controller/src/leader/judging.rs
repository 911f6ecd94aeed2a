//! Commits what the leader finds about nodes and their leases.

use std::time::Duration;

use itertools::Itertools;
use muster_proto::pb::{self, command::Kind};
use muster_scheduler::State;
use muster_slurm::hostlist;
use tokio::time::{Instant, sleep};

use super::leases::{Leases, Terms};
use super::liveness::ROUND;
use super::term::Term;
use crate::context::Context;

/// Whether, since the call, a quorum has confirmed the leader of Raft's `term`. If so, this replica has
/// applied all that was committed before the call.
pub(crate) async fn is_current_term(context: &Context, term: u64) -> bool {
    context.replica.read_barrier().await.is_ok() && context.replica.status().term == term
}

pub(super) async fn run(context: &Context, term: &Term) {
    let raft_term = context.replica.status().term;
    let mut leases = Leases::default();
    let mut braked = false;
    loop {
        let mut verdict = {
            let state = &context.feed.latest().state;
            let brake = state.brake();
            match (brake, std::mem::replace(&mut braked, brake.is_some())) {
                (Some((silent, in_service)), false) => {
                    tracing::error!(silent, in_service, "too many nodes are silent at once, so none is declared down");
                }
                (None, true) => tracing::warn!("the brake has lifted; silent nodes get a full timeout"),
                _ => {}
            }
            judge(state, braked, term, &mut leases)
        };
        // Had another leader taken over, it might have renewed leases that this one knows nothing of.
        if !verdict.expired.is_empty() && !is_current_term(context, raft_term).await {
            verdict.expired.clear();
            verdict.expired_on.clear();
        }
        if verdict != pb::Liveness::default() {
            log(&verdict);
            term.commit(context, Kind::Liveness(verdict)).await.ok();
        }
        sleep(ROUND).await;
    }
}

fn judge(state: &State, brake: bool, term: &Term, leases: &mut Leases) -> pb::Liveness {
    let in_use = |node: &&pb::NodeRecord| {
        let config = state.site().node_named(&node.name);
        node.is_on() && config.is_some_and(|config| config.initial_state() != pb::InitialNodeState::Future)
    };
    let timeout = Duration::from_secs(state.site().node_policy.timeout.into());
    let terms = Terms { lease: state.site().lease(), earlier: state.earlier_lease() };
    let mut liveness = term.liveness.lock();
    let now = Instant::now();
    let mut verdict = liveness.judge(state.nodes().filter(in_use), timeout, brake, now);
    leases.judge(state.nodes(), terms, |node| liveness.last_heard(node), now, &mut verdict);
    verdict
}

fn log(verdict: &pb::Liveness) {
    let found = [(&verdict.heard, "heard again"), (&verdict.silent, "silent"), (&verdict.down, "down")];
    for (nodes, what) in found.into_iter().filter(|(nodes, _)| !nodes.is_empty()) {
        tracing::warn!(nodes = hostlist::compress(nodes), "nodes are {what}");
    }
    if !verdict.expired.is_empty() {
        let (runs, nodes) = (verdict.expired.iter().unique().join(","), verdict.expired_on.iter().dedup());
        tracing::warn!(runs, nodes = hostlist::compress(nodes), "the leases of lost runs are over");
    }
}
