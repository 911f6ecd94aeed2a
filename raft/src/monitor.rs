//! Keeps [`Status`] current from openraft's metrics and the time since the last contact.

use std::sync::Arc;

use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, ServerState};
use tokio::time::{Instant, MissedTickBehavior};

use crate::context::Context;
use crate::failure::Failure;
use crate::status::{MemberStatus, Role, Status};
use crate::types::{LogId, MemberId, Metrics, Raft};
use crate::wire::Mark;

pub(crate) async fn run(raft: Raft, context: Arc<Context>) {
    let mut metrics = raft.metrics();
    let mut contact = context.contact.subscribe();
    let mut tick = tokio::time::interval(context.settings.heartbeat_interval);
    tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let latest = metrics.borrow_and_update().clone();
        if let Err(fatal) = &latest.running_state {
            return context.fail(Failure::Internal(fatal.to_string()));
        }
        let in_touch = refresh(&raft, &context, &latest);
        // A leader notes its own contact, and would wake itself.
        let awaits_leader = !in_touch && !latest.state.is_leader();
        tokio::select! {
            biased;
            changed = metrics.changed() => {
                if changed.is_err() && metrics.borrow_watched().running_state.is_ok() {
                    return context.fail(Failure::Internal("the consensus task ended unexpectedly".to_owned()));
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
        note_marks(context, metrics);
    }
    let silence = context.contact.borrow().map(|at| at.elapsed());
    let timeouts = silence.map(|silence| silence.div_duration_f64(context.settings.contact_timeout));
    let in_touch = timeouts.is_some_and(|timeouts| timeouts < 1.0);

    // Followers that still hear a leader elect no other, even if it has no quorum. So one that is
    // cut off alternates between keeping quiet, to let them, and trying again.
    let quiet = leads && timeouts.is_some_and(|timeouts| timeouts as u64 % 2 == 1);
    raft.runtime_config().heartbeat(!quiet);

    let next = status_of(context, metrics, in_touch);
    context.status.send_if_modified(|status| {
        // The applier has seen a later term than these metrics.
        if next.term < status.term {
            return false;
        }
        let next = Status { applied: status.applied, ..next };
        if next.leader != status.leader {
            let leader = next.leader.as_deref().unwrap_or("none");
            tracing::info!(term = next.term, leader, "the leader changed");
        }
        if let Some(waiting) = next.waiting.as_ref().filter(|_| next.waiting != status.waiting) {
            tracing::warn!("{waiting}");
        }
        for new in next.diverged.iter().filter(|one| !status.diverged.contains(one)) {
            tracing::error!(with = new.with, index = new.index, "the replicas' states differ");
        }
        std::mem::replace(status, next) != *status
    });
    in_touch
}

fn note_quorum(context: &Context, metrics: &Metrics) {
    let just_elected = {
        let status = context.status.borrow();
        status.term <= metrics.current_term && (status.role, status.term) != (Role::Leader, metrics.current_term)
    };
    let mut voters = metrics.membership_config.voter_ids();
    if just_elected || voters.all(|id| id == metrics.id) {
        context.note_contact(Instant::now());
    } else if let Some(acknowledged) = &metrics.last_quorum_acked {
        context.note_contact(Instant::now() - acknowledged.elapsed());
    }
}

/// An entry that is not committed may rightly be dropped again, so it does not count.
fn note_marks(context: &Context, metrics: &Metrics) {
    let committed = metrics.local_committed.map_or(0, |id| id.index);
    for (&member, matched) in metrics.replication.iter().flatten() {
        if let Some(matched) = matched {
            context.witness.note(member, Mark { term: matched.leader_id.term, index: matched.index.min(committed) });
        }
    }
}

fn feature_level(context: &Context, metrics: &Metrics, id: MemberId) -> Option<u32> {
    let own = (id == metrics.id).then_some(context.settings.feature_level);
    own.or_else(|| context.hearsay.lock().feature_level(id, metrics.current_term))
}

fn status_of(context: &Context, metrics: &Metrics, in_touch: bool) -> Status {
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
    let mut members: Vec<_> = membership.nodes().map(|(_, seat)| seat.member()).collect();
    members.sort();
    let least_level = membership.nodes().map(|(&id, _)| feature_level(context, metrics, id)).min();
    let hearsay = context.hearsay.lock();
    Status {
        role,
        term: metrics.current_term,
        leader: leader.as_ref().and_then(name),
        members,
        applied: 0,
        waiting: hearsay.waiting.clone().filter(|_| !in_touch),
        feature_level: least_level.flatten().filter(|_| role == Role::Leader),
        diverged: hearsay.divergences(membership),
        leading: role == Role::Leader && in_touch && applied_term == Some(metrics.current_term),
        in_touch,
        replicated: replicated.filter_map(|(id, last)| Some((name(id)?, last.as_ref()?.index))).collect(),
    }
}

pub(crate) fn members(context: &Context, metrics: &Metrics) -> Vec<MemberStatus> {
    let in_touch = context.status.borrow().in_touch;
    let voters: Vec<_> = metrics.membership_config.voter_ids().collect();
    let members = metrics.membership_config.nodes().map(|(&id, seat)| {
        let leads = in_touch && metrics.current_leader == Some(id);
        let greeted = context.hearsay.lock().members.get(&id).map(|heard| heard.at.elapsed());
        let answered = metrics.heartbeat.as_ref().and_then(|all| Some(all.get(&id)?.as_ref()?.elapsed()));
        let led = context.contact.borrow().filter(|_| leads).map(|at| at.elapsed());
        let own = (id == metrics.id).then(Default::default);
        MemberStatus {
            member: seat.member(),
            data: seat.data.clone(),
            role: match (leads, voters.contains(&id)) {
                (true, _) => Role::Leader,
                (false, true) => Role::Follower,
                (false, false) => Role::Learner,
            },
            matched: matched(metrics, id).map(|last| last.index),
            last_contact: [greeted, answered, led, own].into_iter().flatten().min(),
            feature_level: feature_level(context, metrics, id),
        }
    });
    let mut members: Vec<_> = members.collect();
    members.sort_by(|one, other| one.member.cmp(&other.member));
    members
}

/// On the leader, the last entry known to be on a member's disk.
pub(crate) fn matched(metrics: &Metrics, id: MemberId) -> Option<LogId> {
    *metrics.replication.as_ref()?.get(&id)?
}
