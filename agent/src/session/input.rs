//! What a caller sends to a running step: input, which may wait for the tasks, and the rest, which
//! must not wait behind it.

use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use muster_proto::net::direct::Receiver;
use muster_proto::pb::NodeCall;
use muster_proto::step::INPUT_WINDOW;
use nix::unistd;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::life::Event;
use super::{Call, Notice};

pub struct Chunk {
    bytes: Bytes,
    room: OwnedSemaphorePermit,
    from: UnboundedSender<Notice>,
}

/// Where callers' messages go.
#[derive(Clone)]
pub struct Ears {
    pub events: UnboundedSender<Event>,
    pub input: UnboundedSender<Chunk>,
}

impl Ears {
    /// Until the caller goes, or oversteps its window.
    pub async fn listen(
        &self,
        caller: &mut Receiver<NodeCall>,
        answers: UnboundedSender<Notice>,
        may_end_input: bool,
    ) -> Option<Infallible> {
        let window = Arc::new(Semaphore::new(INPUT_WINDOW));
        loop {
            match caller.receive().await.ok()?.kind? {
                Call::Input(bytes) if bytes.is_empty() && !may_end_input => {}
                Call::Input(bytes) => {
                    let room = window.clone().try_acquire_many_owned((bytes.len() as u32).max(1)).ok()?;
                    self.input.send(Chunk { bytes, room, from: answers.clone() }).ok()?;
                }
                call => self.events.send(Event::Call(call.into())).ok()?,
            }
        }
    }
}

/// Gives every chunk to every task that still reads, at the pace of the slowest.
pub async fn feed(mut chunks: UnboundedReceiver<Chunk>, mut tasks: Vec<AsyncFd<OwnedFd>>) {
    while let Some(Chunk { bytes, room, from }) = chunks.recv().await {
        let mut written = join_all(tasks.iter().map(|task| write_all(task, &bytes))).await.into_iter();
        tasks.retain(|_| written.next().is_some_and(|result| result.is_ok()) && !bytes.is_empty());
        drop(room);
        from.send(Notice::Taken(if tasks.is_empty() { 0 } else { bytes.len() as u32 })).ok();
    }
}

async fn write_all(task: &AsyncFd<OwnedFd>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[task.async_io(Interest::WRITABLE, |task| Ok(unistd::write(task, bytes)?)).await?..];
    }
    Ok(())
}
