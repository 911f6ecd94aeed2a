//! Makes tasks wait for their turn in a fair queue.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};
use tonic::Status;

use super::queue::{PATIENCE, Queue, Ticket, Verdict};
use super::{Capacity, Pushback};
use crate::net::Pieces;

/// An answer that nobody reads holds a place and a snapshot.
const UNREAD_PATIENCE: Duration = Duration::from_mins(10);

/// Clones share one queue.
#[derive(Clone)]
pub struct Gate(Arc<Mutex<Waiters>>);

struct Waiters {
    queue: Queue,
    wakers: BTreeMap<Ticket, oneshot::Sender<Verdict>>,
}

impl Waiters {
    fn wake(&mut self) {
        for (ticket, verdict) in self.queue.take_verdicts() {
            if let Some(waker) = self.wakers.remove(&ticket) {
                waker.send(verdict).ok();
            }
        }
    }
}

/// A place at a gate, until it is dropped.
pub struct Pass {
    gate: Gate,
    ticket: Ticket,
}

impl Gate {
    pub fn new(capacity: Capacity) -> Self {
        Self(Arc::new(Mutex::new(Waiters { queue: Queue::new(capacity), wakers: BTreeMap::new() })))
    }

    pub async fn enter(&self, user: u32, bytes: usize) -> Result<Pass, Pushback> {
        let (pass, mut verdict) = self.arrive(user, bytes, true);
        loop {
            match timeout(PATIENCE, &mut verdict).await {
                Ok(Ok(Verdict::PushedBack(pause))) => return Err(Pushback { pause, in_doubt: false }),
                Ok(_) => return Ok(pass),
                Err(_) => {
                    let mut waiters = self.0.lock();
                    waiters.queue.review(Instant::now());
                    waiters.wake();
                }
            }
        }
    }

    /// For work that has begun, which waits for its turn but is never pushed back.
    pub async fn resume(&self, user: u32) -> Pass {
        let (pass, verdict) = self.arrive(user, 0, false);
        verdict.await.ok();
        pass
    }

    fn arrive(&self, user: u32, bytes: usize, refusable: bool) -> (Pass, oneshot::Receiver<Verdict>) {
        let (waker, verdict) = oneshot::channel();
        let mut waiters = self.0.lock();
        let ticket = waiters.queue.arrive(user, bytes, refusable, Instant::now());
        waiters.wakers.insert(ticket, waker);
        waiters.wake();
        (Pass { gate: self.clone(), ticket }, verdict)
    }
}

impl Pass {
    /// Keeps the place until the answer has been read, or abandoned.
    pub fn keep_for(self: Arc<Self>, mut pieces: Pieces) -> Pieces {
        let (sender, mut receiver) = mpsc::channel(1);
        // A task, since nothing polls the stream of a caller who does not read.
        let pump = tokio::spawn(async move {
            let _pass = self;
            loop {
                let Ok(room) = timeout(UNREAD_PATIENCE, sender.reserve()).await else {
                    let minutes = UNREAD_PATIENCE.as_secs() / 60;
                    return Some(Status::aborted(format!("the answer went unread for {minutes} minutes")));
                };
                room.ok()?.send(pieces.next().await?);
            }
        });
        let failure = stream::once(pump)
            .filter_map(async |ended| ended.unwrap_or_else(|error| Some(Status::internal(error.to_string()))).map(Err));
        stream::poll_fn(move |cx| receiver.poll_recv(cx)).chain(failure).boxed()
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let mut waiters = self.gate.0.lock();
        waiters.wakers.remove(&self.ticket);
        waiters.queue.leave(self.ticket, Instant::now());
        waiters.wake();
    }
}
