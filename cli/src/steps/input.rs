//! Reads the tasks' input on a thread of its own, and no further ahead than the slowest node allows.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read};
use std::os::fd::AsFd;
use std::time::Duration;

use bytes::Bytes;
use muster_proto::step::INPUT_WINDOW;
use nix::libc::EIO;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::SigSet;
use tokio::sync::mpsc;

const CHUNK_BYTES: usize = 128 << 10;
/// Between tries to read a terminal from the background.
const BACKGROUND_PAUSE: Duration = Duration::from_millis(200);

pub struct Input {
    chunks: mpsc::Receiver<io::Result<Bytes>>,
    /// For each node that takes input, how much it has been sent and has not passed on.
    untaken: Vec<Option<usize>>,
}

impl Input {
    pub fn start(source: File, takers: impl Iterator<Item = bool>) -> io::Result<Self> {
        let (sender, chunks) = mpsc::channel(1);
        let read_all = move || {
            // With SIGTTIN blocked, reading from the background fails rather than stops the command.
            let _ = SigSet::all().thread_block();
            loop {
                let chunk = read(&source);
                let is_last = !chunk.as_ref().is_ok_and(|chunk| !chunk.is_empty());
                if sender.blocking_send(chunk).is_err() || is_last {
                    return;
                }
            }
        };
        std::thread::Builder::new().spawn(read_all)?;
        Ok(Self { chunks, untaken: takers.map(|takes| takes.then_some(0)).collect() })
    }

    /// The next chunk, which is empty at the end, and the nodes to send it to. Cancel safe.
    pub async fn next(&mut self) -> Option<(io::Result<Bytes>, Vec<usize>)> {
        if self.untaken.iter().flatten().any(|untaken| untaken + CHUNK_BYTES > INPUT_WINDOW) {
            return None;
        }
        let chunk = self.chunks.recv().await?;
        let length = chunk.as_ref().map_or(0, Bytes::len);
        let takers = self.untaken.iter_mut().enumerate().filter_map(|(node, untaken)| Some((node, untaken.as_mut()?)));
        Some((chunk, takers.map(|(node, untaken)| (node, *untaken += length).0).collect()))
    }

    /// None once the node's tasks read no more.
    pub fn taken(&mut self, node: usize, count: Option<usize>) {
        if let Some(untaken) = self.untaken.get_mut(node) {
            *untaken = untaken.zip(count).map(|(untaken, count)| untaken.saturating_sub(count));
        }
        if self.untaken.iter().all(Option::is_none) {
            self.chunks.close();
        }
    }
}

fn read(mut source: &File) -> io::Result<Bytes> {
    let mut chunk = vec![0; CHUNK_BYTES];
    loop {
        match source.read(&mut chunk) {
            Ok(count) => {
                chunk.truncate(count);
                chunk.shrink_to_fit();
                return Ok(chunk.into());
            }
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                let _ = poll(&mut [PollFd::new(source.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
            }
            Err(error) if error.raw_os_error() == Some(EIO) && source.is_terminal() => {
                std::thread::sleep(BACKGROUND_PAUSE)
            }
            // `nohup` leaves standard input open for writing only.
            Err(error) if error.raw_os_error() == Some(nix::libc::EBADF) => return Ok(Bytes::new()),
            Err(error) => return Err(error),
        }
    }
}
