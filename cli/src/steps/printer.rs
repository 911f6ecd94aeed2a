//! Writes the tasks' output, on a thread of its own, so that a reader who pauses delays no signal.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, mpsc};

use muster_proto::pb::Output;
use muster_slurm::label::Labeller;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

/// Output that has been read from the nodes and not yet written. Beyond it the tasks wait.
const HELD_BYTES: u32 = 1 << 20;
/// What a piece of output costs beside its bytes.
const PIECE_BYTES: u32 = 256;

enum Item {
    Output(Output, Option<OwnedSemaphorePermit>),
    /// A line of the command's own, which goes to its standard error wherever the tasks' does.
    Remark(String),
    Flush(oneshot::Sender<Option<io::Error>>),
}

#[derive(Clone)]
pub struct Printer {
    items: mpsc::Sender<Item>,
    room: Arc<Semaphore>,
}

impl Printer {
    /// `files` take the place of standard output and error, each pair for the tasks from that rank on. With `labels`,
    /// the step has that many tasks. A `raw` terminal needs a carriage return for each line that is not a task's.
    pub fn start(files: Vec<(u32, [Option<File>; 2])>, labels: Option<u32>, raw: bool) -> io::Result<Self> {
        let own =
            [io::stdout().as_fd().try_clone_to_owned()?, io::stderr().as_fd().try_clone_to_owned()?].map(File::from);
        let (items, queued) = mpsc::channel();
        let print = move || {
            // A reader that has gone still ends the command.
            let mut blocked = SigSet::all();
            blocked.remove(Signal::SIGPIPE);
            let _ = blocked.thread_block();
            let mut labellers = [(); 2].map(|()| labels.map(Labeller::new));
            let mut failure = None;
            let cooked = |text: &str| if raw { text.replace('\n', "\r\n") } else { text.into() };
            for item in queued {
                match item {
                    Item::Output(Output { rank, is_error, data }, _room) => {
                        let stream = usize::from(is_error);
                        let pair = files.iter().rfind(|(first, _)| *first <= rank.unwrap_or(0));
                        let file = pair.and_then(|(_, pair)| pair[stream].as_ref()).unwrap_or(&own[stream]);
                        let written = match (rank, &mut labellers[stream]) {
                            (None, _) => write_all(file, cooked(&String::from_utf8_lossy(&data)).as_bytes()),
                            (Some(rank), Some(labeller)) => write_all(file, &labeller.label(rank, &data)),
                            (Some(_), None) => write_all(file, &data),
                        };
                        failure = failure.or(written.err());
                    }
                    Item::Remark(line) => drop(write_all(&own[1], cooked(&line).as_bytes())),
                    Item::Flush(done) => drop(done.send(failure.take())),
                }
            }
        };
        std::thread::Builder::new().spawn(print)?;
        Ok(Self { items, room: Arc::new(Semaphore::new(HELD_BYTES as usize)) })
    }

    pub async fn print(&self, output: Output) {
        let cost = (output.data.len() as u32).saturating_add(PIECE_BYTES).min(HELD_BYTES);
        let room = self.room.clone().acquire_many_owned(cost).await.ok();
        self.items.send(Item::Output(output, room)).ok();
    }

    /// Whether some output is still to be written.
    pub fn is_busy(&self) -> bool {
        self.room.available_permits() < HELD_BYTES as usize
    }

    pub fn remark(&self, line: String) {
        self.items.send(Item::Remark(line + "\n")).ok();
    }

    /// Waits until all has been written, and gives the first failure to write any of it.
    pub async fn flush(&self) -> Option<io::Error> {
        let (done, flushed) = oneshot::channel();
        self.items.send(Item::Flush(done)).ok();
        flushed.await.ok().flatten()
    }
}

/// Whoever shares the descriptor may have made it non-blocking.
fn write_all(mut file: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                let _ = poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
