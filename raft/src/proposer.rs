//! Gathers proposals into log entries.
//!
//! There is no timer. A proposal goes out at once if there is room in flight, and otherwise shares
//! the next entry with whatever else has queued up by then.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use openraft::errors::ClientWriteError;
use openraft::impls::ProgressResponder;
use openraft::raft::ClientWriteResult;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use crate::context::Context;
use crate::error::Error;
use crate::settings::MAX_COMMAND_BYTES;
use crate::status::{Role, Status};
use crate::types::{Raft, Types};
use crate::wire::Commands;

/// One entry can be replicated while the one before it is applied. More would only shrink batches.
const ENTRIES_IN_FLIGHT: usize = 2;

/// Charged to the queue for each proposal, so that tiny ones are bounded too.
const PROPOSAL_OVERHEAD_BYTES: usize = 256;

/// A command that is on a majority's disks and has been applied here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    pub index: u64,
    /// What [`StateMachine::apply`](crate::StateMachine::apply) returned.
    pub outcome: Bytes,
}

struct Proposal {
    command: Bytes,
    reply: oneshot::Sender<Result<Committed, Error>>,
    _room: OwnedSemaphorePermit,
}

pub(crate) struct Proposer {
    queue: mpsc::UnboundedSender<Proposal>,
    room: Arc<Semaphore>,
    capacity: u32,
}

impl Proposer {
    pub(crate) fn spawn(raft: Raft, context: &Arc<Context>) -> Self {
        let (queue, queued) = mpsc::unbounded_channel();
        context.spawn(run(raft, context.clone(), queued));
        let capacity = u32::try_from(context.settings.queue_bytes).unwrap_or(u32::MAX);
        Self {
            queue,
            room: Arc::new(Semaphore::new(capacity as usize)),
            capacity,
        }
    }

    pub(crate) async fn propose(&self, command: Bytes) -> Result<Committed, Error> {
        let bytes = command.len();
        if bytes > MAX_COMMAND_BYTES {
            return Err(Error::TooLarge { bytes });
        }
        let charge = self.capacity.min((bytes + PROPOSAL_OVERHEAD_BYTES) as u32);
        let room = self.room.clone().try_acquire_many_owned(charge);
        let (reply, outcome) = oneshot::channel();
        let proposal = Proposal {
            command,
            reply,
            _room: room.map_err(|_| Error::Overloaded)?,
        };
        self.queue.send(proposal).map_err(|_| Error::Stopped)?;
        outcome.await.unwrap_or(Err(Error::OutcomeUnknown))
    }
}

async fn run(raft: Raft, context: Arc<Context>, mut queued: mpsc::UnboundedReceiver<Proposal>) {
    let mut in_flight = FuturesUnordered::new();
    loop {
        let first = tokio::select! {
            biased;
            Some(()) = in_flight.next() => continue,
            Some(first) = queued.recv(), if in_flight.len() < ENTRIES_IN_FLIGHT => first,
            else => return,
        };
        let mut bytes = first.command.len();
        let mut batch = vec![first];
        while bytes < context.settings.batch_bytes
            && let Ok(next) = queued.try_recv()
        {
            bytes += next.command.len();
            batch.push(next);
        }

        let term = match leading_term(&context.status.borrow()) {
            Ok(term) => term,
            Err(error) => {
                refuse(batch, &error);
                continue;
            }
        };
        let commands = batch.iter().map(|proposal| proposal.command.clone());
        let commands = Commands {
            commands: commands.collect(),
        };
        let (responder, written) = ProgressResponder::complete_only();
        match raft.client_write_ff(commands, Some(responder)).await {
            Ok(()) => in_flight.push(settle(&context, term, batch, async { written.await.ok() })),
            Err(_) => refuse(batch, &Error::Stopped),
        }
    }
}

fn leading_term(status: &Status) -> Result<u64, Error> {
    if status.role == Role::Leader && status.in_touch {
        return Ok(status.term);
    }
    Err(Error::NotLeader {
        leader: status.leader.clone(),
    })
}

/// Answers the proposals of one entry.
async fn settle(
    context: &Context,
    term: u64,
    batch: Vec<Proposal>,
    written: impl Future<Output = Option<ClientWriteResult<Types>>>,
) {
    let deposed = async {
        context.until(|now| leading_term(now) != Ok(term)).await;
        // After a handover the next leader commits the entry, and the outcome is known after all.
        tokio::time::sleep(context.settings.election_timeout_min).await;
    };
    let written = tokio::select! {
        biased;
        written = written => written,
        () = deposed => None,
    };
    match written {
        Some(Ok(response)) => {
            let index = response.log_id.index;
            for (proposal, outcome) in batch.into_iter().zip(response.data) {
                proposal.reply.send(Ok(Committed { index, outcome })).ok();
            }
        }
        // openraft says this only of entries that it never appended.
        Some(Err(ClientWriteError::ForwardToLeader(forward))) => {
            let leader = forward.leader_node.map(|member| member.name);
            refuse(batch, &Error::NotLeader { leader });
        }
        Some(Err(_)) | None => refuse(batch, &Error::OutcomeUnknown),
    }
}

fn refuse(batch: Vec<Proposal>, error: &Error) {
    for proposal in batch {
        proposal.reply.send(Err(error.clone())).ok();
    }
}
