//! Logs what happens to each job under its id, so that one search tells its story.
//!
//! Users' text goes in fields, which `tracing` quotes and escapes.

use muster_proto::JobId;
use muster_proto::pb::Hold;
use muster_scheduler::{Event, Job, JobEvent, State};
use tracing::{debug, error, info};

/// `events` lead from `before` to `state`.
pub(crate) fn record(before: &State, state: &State, events: &[Event]) {
    for event in events {
        match event {
            Event::Job(id, JobEvent::Changed) => record_change(before, state, *id),
            Event::NodeState(name) => record_node(state, name),
            Event::Job(id, event) => record_job(state, *id, *event),
            Event::Site => {
                let (site, config) = (state.site(), state.site().version());
                info!(version = config.version, revision = site.revision(), "the configuration changed");
            }
            Event::Cluster => info!(paused = state.pause().is_some(), "an administrator changed the cluster"),
            Event::MailDropped(id) => error!(job = id.0, "too much mail is waiting for MailProg, so this is not sent"),
            Event::Reservations => info!(count = state.reservations().iter().len(), "the reservations changed"),
            Event::Node(_) | Event::Licenses | Event::Accounts => {}
        }
    }
}

fn if_set(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}

fn record_node(state: &State, node: &str) {
    if let Some(view) = state.node_view(node) {
        let shown = muster_slurm::output::node::Node::new(&view);
        info!(node, state = shown.full_state(), reason = if_set(&shown.record.reason), "a node's state changed");
    }
}

fn record_change(before: &State, state: &State, id: JobId) {
    let (job, Some((old, new))) = (id.0, before.job(id).zip(state.job(id))) else { return };
    let waits = |job: &Job| job.run().is_some_and(|run| run.is_waiting());
    match new.record.hold() {
        Hold::None if old.record.hold() != Hold::None => info!(job, "released"),
        hold if hold != old.record.hold() => info!(job, ?hold, "held"),
        _ if !old.has_spec_of(new) => info!(job, "updated"),
        _ if old.record.claim.is_none() && new.record.claim.is_some() => info!(job, "preempting"),
        _ if old.record.eligible == 0 && new.record.eligible != 0 => info!(job, "eligible"),
        _ if waits(old) && !waits(new) && new.run().is_some() => info!(job, "its nodes are ready"),
        _ => debug!(job, "changed"),
    }
}

fn record_job(state: &State, id: JobId, event: JobEvent) {
    let job = id.0;
    let Some(found) = state.job(id) else {
        return debug!(job, "moved to history");
    };
    let record = &found.record;
    let run = record.run.as_deref();
    let cause = |ending: &Option<Box<muster_proto::pb::Ending>>| {
        ending.as_ref().map(|ending| tracing::field::debug(ending.cause()))
    };
    let ending = record.ending.as_deref();
    let by = ending.and_then(|ending| Some(ending.by_user.as_ref()?.name.as_str()));
    let for_job = ending.map(|ending| ending.by_job).filter(|&id| id != 0);
    let (node, detail) = (ending.and_then(|it| if_set(&it.node)), ending.and_then(|it| if_set(&it.detail)));
    match event {
        JobEvent::Submitted => {
            info!(job, array = found.array_id().map(|id| id.0), uid = found.uid, name = &*found.name, "submitted");
        }
        JobEvent::Started => {
            let placement = run.and_then(|run| run.placement.as_ref());
            let shares = placement.map_or(&[][..], |placement| &placement.shares);
            info!(
                job,
                run = record.runs,
                partition = placement.map(|placement| placement.partition.as_str()),
                first_node = shares.first().map(|share| share.node.as_str()),
                nodes = shares.len(),
                "started"
            );
        }
        JobEvent::Suspended => {
            info!(
                job,
                for_job = run.and_then(|run| run.suspension).map(|it| it.by_job).filter(|&id| id != 0),
                "suspended"
            );
        }
        JobEvent::Resumed => info!(job, "resumed"),
        JobEvent::Ending => info!(job, cause = cause(&record.ending), by, for_job, node, detail, "ending"),
        JobEvent::Finished => {
            let exit = run.and_then(|run| run.exit);
            info!(
                job,
                state = ?found.state(),
                cause = cause(&record.ending),
                by,
                code = exit.map(|exit| exit.code),
                signal = exit.map(|exit| exit.signal),
                "finished"
            );
        }
        JobEvent::Requeued => info!(job, cause = cause(&record.previous_ending), "requeued"),
        JobEvent::Changed | JobEvent::Purged => debug!(job, "changed"),
    }
}
