//! Gathers proposals into log entries.
//!
//! There is no timer. A proposal goes out at once if there is room in flight, and otherwise shares
//! the next entry with whatever else has queued up by then.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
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
pub(crate) const ENTRIES_IN_FLIGHT: u32 = 2;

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

/// Proposals that have not reached the log, and so are certainly not committed if the replica stops.
struct Queue {
    first: Option<Proposal>,
    rest: mpsc::UnboundedReceiver<Proposal>,
}

impl Queue {
    fn pop(&mut self) -> Option<Proposal> {
        self.first.take().or_else(|| self.rest.try_recv().ok())
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.rest.close();
        refuse(std::iter::from_fn(|| self.pop()).collect(), &Error::Stopped);
    }
}

pub(crate) struct Proposer {
    /// One for each entry in flight.
    pub entry_slots: Arc<Semaphore>,
    queue: mpsc::UnboundedSender<Proposal>,
    room: Arc<Semaphore>,
    capacity: u32,
}

impl Proposer {
    pub(crate) fn spawn(raft: Raft, context: &Arc<Context>) -> Self {
        let (queue, rest) = mpsc::unbounded_channel();
        let entry_slots = Arc::new(Semaphore::new(ENTRIES_IN_FLIGHT as usize));
        context.spawn(run(raft, context.clone(), Queue { first: None, rest }, entry_slots.clone()));
        let capacity = u32::try_from(context.settings.queue_bytes).unwrap_or(u32::MAX);
        Self { entry_slots, queue, room: Arc::new(Semaphore::new(capacity as usize)), capacity }
    }

    pub(crate) async fn propose(&self, command: Bytes) -> Result<Committed, Error> {
        let bytes = command.len();
        if bytes > MAX_COMMAND_BYTES {
            return Err(Error::TooLarge { bytes });
        }
        let charge = self.capacity.min((bytes + PROPOSAL_OVERHEAD_BYTES) as u32);
        let room = self.room.clone().try_acquire_many_owned(charge);
        let (reply, outcome) = oneshot::channel();
        let proposal = Proposal { command, reply, _room: room.map_err(|_| Error::Overloaded)? };
        self.queue.send(proposal).map_err(|_| Error::Stopped)?;
        outcome.await.unwrap_or(Err(Error::OutcomeUnknown))
    }
}

async fn run(raft: Raft, context: Arc<Context>, mut queue: Queue, entry_slots: Arc<Semaphore>) {
    let mut in_flight = FuturesUnordered::new();
    loop {
        let slot = tokio::select! {
            biased;
            Some(()) = in_flight.next() => continue,
            Some(first) = queue.rest.recv(), if queue.first.is_none() => {
                queue.first = Some(first);
                continue;
            }
            Ok(slot) = entry_slots.acquire(), if queue.first.is_some() => slot,
            else => return,
        };
        let (mut bytes, mut batch) = (0, Vec::new());
        while bytes < context.settings.batch_bytes
            && let Some(next) = queue.pop()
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
        let commands = Commands::sealed(commands.collect());
        let (responder, written) = ProgressResponder::complete_only();
        match raft.client_write_ff(commands, Some(responder)).await {
            Ok(()) => in_flight.push(settle(&context, term, batch, async { written.await.ok() }).map(|()| drop(slot))),
            Err(_) => refuse(batch, &Error::Stopped),
        }
    }
}

fn leading_term(status: &Status) -> Result<u64, Error> {
    if status.role == Role::Leader && status.in_touch {
        return Ok(status.term);
    }
    Err(Error::NotLeader { leader: status.leader.clone() })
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
