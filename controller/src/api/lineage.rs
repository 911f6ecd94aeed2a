//! Turns away the calls of an agent that belongs to another cluster with the same CA: one that was
//! restored from this one, or one that this has replaced by starting with empty stores.

use muster_proto::net::Seen;
use muster_scheduler::State;
use tonic::{Request, Response, Status};

/// What the calling agent has seen, if it says. A replica's epoch is fixed once it has one, so the
/// verdict holds for the whole call.
pub(crate) fn check<T>(state: &State, request: &Request<T>) -> tonic::Result<Option<Seen>> {
    let seen = Seen::read(request.metadata());
    let (theirs, ours) = (seen.unwrap_or_default().epoch, state.epoch());
    if theirs == 0 || (state.first_epoch()..=ours).contains(&theirs) {
        return Ok(seen);
    }
    if !state.is_configured() {
        return Err(Status::unavailable("this replica has no configuration yet"));
    }
    Err(Status::failed_precondition(if theirs > ours {
        format!("it is from before the cluster was restored or founded anew (epoch {ours}, not {theirs}); stop it")
    } else {
        format!(
            "it belongs to a new cluster that began with empty stores (epoch {ours}, not {theirs}); restore the old \
             one, or restart this host's agent with an empty spool"
        )
    }))
}

fn reached(state: &State) -> Seen {
    Seen { epoch: state.epoch(), request_clock: state.request_clock() }
}

/// Tells the agent of a call that passed [`check`] how far the cluster has come.
pub(crate) fn answer<T>(state: &State, answer: tonic::Result<T>) -> tonic::Result<Response<T>> {
    let mut answer = answer.map(Response::new);
    reached(state).write(match &mut answer {
        Ok(response) => response.metadata_mut(),
        Err(status) => status.metadata_mut(),
    });
    answer
}

/// The request clock at which the agent sent a change, or one that is earlier.
pub(crate) fn sent_at(state: &State, seen: Option<Seen>) -> Option<i64> {
    seen.map(|seen| if seen.epoch == state.epoch() { seen.request_clock } else { 0 })
}

/// An agent that is still waiting hears the clock with this error, and sends the change again.
pub(crate) fn check_fresh(state: &State, sent_at: Option<i64>) -> tonic::Result<()> {
    if state.is_overdue(sent_at) {
        return Err(Status::unavailable("the request may have been held up for too long"));
    }
    Ok(())
}
