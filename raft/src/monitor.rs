//! Keeps [`Status`] current from openraft's metrics and the time since the last contact.

use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, ServerState, TokioInstant};
use tokio::time::{Instant, MissedTickBehavior};

use crate::context::Context;
use crate::status::{Role, Status};
use crate::types::{MemberId, Metrics, Raft};

pub(crate) async fn run(raft: Raft, context: Arc<Context>) {
    let mut metrics = raft.metrics();
    let mut contact = context.contact.subscribe();
    let mut tick = tokio::time::interval(context.settings.heartbeat_interval);
    tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let latest = metrics.borrow_and_update().clone();
        if let Err(fatal) = &latest.running_state {
            return context.fail(fatal);
        }
        let in_touch = refresh(&raft, &context, &latest);
        // A leader notes its own contact, and would wake itself.
        let awaits_leader = !in_touch && !latest.state.is_leader();
        tokio::select! {
            biased;
            changed = metrics.changed() => {
                if changed.is_err() && metrics.borrow_watched().running_state.is_ok() {
                    return context.fail("the consensus task ended unexpectedly");
                }
            }
            _ = contact.changed(), if awaits_leader => {}
            _ = tick.tick() => {}
        }
    }
}

/// Publishes the status, and says whether the replica is in touch.
fn refresh(raft: &Raft, context: &Context, metrics: &Metrics) -> bool {
    let leads = metrics.state == ServerState::Leader;
    if leads {
        note_quorum(context, metrics);
    }
    let silence = context.contact.borrow().map(|at| at.elapsed());
    let timeouts =
        silence.map(|silence| silence.div_duration_f64(context.settings.contact_timeout));
    let in_touch = timeouts.is_some_and(|timeouts| timeouts < 1.0);

    // Followers that still hear a leader elect no other, even if it has no quorum. So one that is
    // cut off alternates between keeping quiet, to let them, and trying again.
    let quiet = leads && timeouts.is_some_and(|timeouts| timeouts as u64 % 2 == 1);
    raft.runtime_config().heartbeat(!quiet);

    context.status.send_if_modified(|status| {
        let next = status_of(metrics, in_touch, status.applied);
        if next.leader != status.leader {
            let leader = next.leader.as_deref().unwrap_or("none");
            tracing::info!(term = next.term, leader, "the leader changed");
        }
        std::mem::replace(status, next) != *status
    });
    in_touch
}

fn note_quorum(context: &Context, metrics: &Metrics) {
    let just_elected = {
        let status = context.status.borrow();
        (status.role, status.term) != (Role::Leader, metrics.current_term)
    };
    let mut voters = metrics.membership_config.voter_ids();
    if just_elected || voters.all(|id| id == metrics.id) {
        context.note_contact(Instant::now());
    } else if let Some(acknowledged) = &metrics.last_quorum_acked {
        context.note_contact(Instant::now() - acknowledged.elapsed());
    }
}

fn status_of(metrics: &Metrics, in_touch: bool, applied: u64) -> Status {
    let membership = metrics.membership_config.membership();
    let name = |id: &MemberId| membership.get_node(id).map(|member| member.name.clone());
    let role = match metrics.state {
        ServerState::Leader => Role::Leader,
        ServerState::Candidate => Role::Candidate,
        ServerState::Follower => Role::Follower,
        ServerState::Learner => Role::Learner,
        ServerState::Shutdown => Role::Stopped,
    };
    let applied_term = metrics.last_applied.map(|id| id.leader_id.term);
    let leader = metrics.current_leader.filter(|_| in_touch);
    let replicated = metrics.replication.iter().flatten();
    Status {
        role,
        term: metrics.current_term,
        leader: leader.as_ref().and_then(name),
        members: membership.nodes().map(|(_, node)| node.clone()).collect(),
        applied,
        leading: role == Role::Leader && in_touch && applied_term == Some(metrics.current_term),
        in_touch,
        replicated: replicated
            .filter_map(|(id, last)| Some((name(id)?, last.as_ref()?.index)))
            .collect(),
    }
}

/// Of the other voters that answered within `recently`, the one with the most of the log.
pub(crate) fn best_successor(metrics: &Metrics, recently: Duration) -> Option<MemberId> {
    let (answers, logs) = (metrics.heartbeat.as_ref()?, metrics.replication.as_ref()?);
    let voters = metrics.membership_config.voter_ids();
    let candidates = voters.filter(|&id| id != metrics.id).filter_map(|id| {
        let answered: TokioInstant = **answers.get(&id)?.as_ref()?;
        (answered.elapsed() < recently).then_some((logs.get(&id)?, answered, id))
    });
    candidates.max().map(|(_, _, id)| id)
}
