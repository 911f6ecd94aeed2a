//! Carries a follower's commands to the leader. There is no timer: a command goes at once if few calls are
//! under way, and otherwise shares the next call with whatever else has queued up by then.

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use muster_proto::net::{describe, is_transient};
use muster_proto::pb::{self, peer_client::PeerClient};
use tokio::sync::{mpsc, oneshot};
use tonic::transport::Channel;
use tonic::{Code, Status};

/// More than the log has entries in flight, so that the leader always has the next one's commands.
const CALLS_AT_ONCE: usize = 4;
/// Commands stop joining a call at this size.
const CALL_BYTES: usize = 1 << 20;

type Reply = oneshot::Sender<Result<pb::Proposed, Status>>;

/// For one connection. Clones share a queue.
#[derive(Clone)]
pub(crate) struct Forwarder(mpsc::UnboundedSender<(Bytes, Reply)>);

impl Forwarder {
    pub fn new(leader: PeerClient<Channel>) -> Self {
        let (queue, waiting) = mpsc::unbounded_channel();
        tokio::spawn(run(leader, waiting));
        Self(queue)
    }

    /// `command` is encoded, without its time.
    pub async fn propose(&self, command: Bytes) -> Result<pb::Proposed, Status> {
        let (reply, replied) = oneshot::channel();
        self.0.send((command, reply)).ok();
        replied.await.unwrap_or_else(|_| Err(Status::unavailable("the leader left a command unanswered")))
    }
}

async fn run(leader: PeerClient<Channel>, mut waiting: mpsc::UnboundedReceiver<(Bytes, Reply)>) {
    let mut calls = FuturesUnordered::new();
    loop {
        let first = tokio::select! {
            biased;
            Some(()) = calls.next() => continue,
            Some(first) = waiting.recv(), if calls.len() < CALLS_AT_ONCE => first,
            else => return,
        };
        let (mut bytes, mut next, mut batch) = (0, Some(first), Vec::new());
        while let Some((command, reply)) = next {
            // A caller that has given up may have taken its command to another leader.
            if !reply.is_closed() {
                bytes += command.len();
                batch.push((command, reply));
            }
            next = (bytes < CALL_BYTES).then(|| waiting.try_recv().ok()).flatten();
        }
        calls.push(call(leader.clone(), batch));
    }
}

/// Ends as soon as nobody waits for it, since a frozen leader would keep its place for ever.
async fn call(mut leader: PeerClient<Channel>, batch: Vec<(Bytes, Reply)>) {
    let (commands, mut replies): (_, Vec<_>) = batch.into_iter().unzip();
    let answer = tokio::select! {
        biased;
        _ = join_all(replies.iter_mut().map(Reply::closed)) => return,
        answer = leader.propose(pb::Proposals { commands }) => answer,
    };
    match answer {
        Ok(answer) => {
            for (reply, pb::ProposalResult { proposed, code, message }) in
                replies.into_iter().zip(answer.into_inner().results)
            {
                reply.send(proposed.ok_or_else(|| Status::new(Code::from_i32(code), message))).ok();
            }
        }
        Err(failure) => {
            let code = if is_transient(&failure) { Code::Unavailable } else { failure.code() };
            replies.into_iter().for_each(|reply| drop(reply.send(Err(Status::new(code, describe(&failure))))));
        }
    }
}
