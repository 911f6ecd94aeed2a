//! Logs what happens to each job under its id, so that one search tells its story.
//!
//! Users' text goes in fields, which `tracing` quotes and escapes.

use muster_proto::JobId;
use muster_scheduler::{Event, JobEvent, State};
use tracing::{debug, error, info};

/// `state` is that after all of `events`.
pub(crate) fn record(state: &State, events: &[Event]) {
    for event in events {
        match event {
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
        JobEvent::Suspended => info!(job, "suspended"),
        JobEvent::Resumed => info!(job, "resumed"),
        JobEvent::Ending => info!(job, cause = cause(&record.ending), "ending"),
        JobEvent::Finished => {
            let exit = run.and_then(|run| run.exit);
            info!(
                job,
                state = ?found.state(),
                cause = cause(&record.ending),
                code = exit.map(|exit| exit.code),
                signal = exit.map(|exit| exit.signal),
                "finished"
            );
        }
        JobEvent::Requeued => info!(job, cause = cause(&record.previous_ending), "requeued"),
        JobEvent::Changed | JobEvent::Purged => debug!(job, "changed"),
    }
}
