//! Reading a task's output. Nothing is read that cannot be passed on, so a slow reader slows the task.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;

use bytes::Bytes;
use muster_proto::pb::Output;
use muster_slurm::label::Labeller;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::Notice;

/// Also the longest line that is sure to stay in one piece among other tasks' lines.
const CHUNK_BYTES: usize = 64 << 10;

pub fn nonblocking(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    fcntl(&descriptor, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    // SAFETY: an `OwnedFd` stays open and the same until it is dropped.
    Ok(unsafe { AsyncFd::register(descriptor) }?)
}

pub enum Sink {
    Caller(mpsc::Sender<Notice>),
    Labelled(File, Labeller),
}

pub struct Pump {
    pub source: AsyncFd<OwnedFd>,
    pub rank: u32,
    pub is_error: bool,
    pub by_lines: bool,
    pub sink: Sink,
    /// No process of the step is left. One outside it may still hold the pipe, and is not waited for.
    pub over: CancellationToken,
}

impl Pump {
    pub async fn run(mut self) {
        let mut held = Vec::new();
        while let Some(bytes) = self.read(CHUNK_BYTES - held.len()).await {
            let mut bytes = if held.is_empty() { bytes } else { [std::mem::take(&mut held), bytes].concat() };
            if self.by_lines {
                match bytes.iter().rposition(|&byte| byte == b'\n') {
                    Some(last) => held = bytes.split_off(last + 1),
                    None if bytes.len() < CHUNK_BYTES => held = std::mem::take(&mut bytes),
                    None => {}
                }
            }
            if !bytes.is_empty() && !self.pass(bytes.into()).await {
                return;
            }
        }
        if held.is_empty() || self.pass(held.into()).await {
            self.pass(Bytes::new()).await;
        }
    }

    /// None at the end.
    async fn read(&self, most: usize) -> Option<Vec<u8>> {
        let read = |source: &OwnedFd| {
            let mut bytes = vec![0; most];
            let count = unistd::read(source, &mut bytes)?;
            bytes.truncate(count);
            bytes.shrink_to_fit();
            io::Result::Ok(bytes)
        };
        loop {
            let result = tokio::select! {
                biased;
                ready = self.source.readable() => {
                    ready.ok()?.try_io(|source| read(source.get_ref())).unwrap_or(Err(ErrorKind::WouldBlock.into()))
                }
                () = self.over.cancelled() => return read(self.source.get_ref()).ok().filter(|bytes| !bytes.is_empty()),
            };
            if !result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                return result.ok().filter(|bytes| !bytes.is_empty());
            }
        }
    }

    /// False if nothing more can be passed on, so that the task gets SIGPIPE rather than lose output unawares.
    async fn pass(&mut self, data: Bytes) -> bool {
        match &mut self.sink {
            Sink::Caller(notices) => {
                let output = Output { rank: Some(self.rank), is_error: self.is_error, data };
                notices.send(Notice::Output(output)).await.is_ok()
            }
            Sink::Labelled(file, labeller) => file.write_all(&labeller.label(self.rank, &data)).is_ok(),
        }
    }
}
