//! Signals as input to a command, rather than as its end.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use muster_proto::step::SIGNAL_FOR_ALL;
use nix::libc;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

#[derive(Clone, Copy, Debug)]
pub struct Caught {
    pub signal: Signal,
    /// The job's supervisor sent it to every process of the job, the tasks included.
    pub is_for_all: bool,
}

/// Until it is dropped. Threads that exist already must have the signals blocked.
pub struct Signals {
    source: SignalFd,
    /// The mask to go back to, and to give a child.
    pub before: SigSet,
}

impl Signals {
    /// Leaves out those that the caller has ignored, as `nohup` does.
    pub fn catch(signals: &[Signal]) -> io::Result<Self> {
        let set: SigSet = signals.iter().copied().filter(|&signal| !is_ignored(signal)).collect();
        let source = SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        Ok(Self { source, before: set.thread_swap_mask(SigmaskHow::SIG_BLOCK)? })
    }

    pub fn take(&self) -> Option<Caught> {
        let info = self.source.read_signal().ok()??;
        let is_for_all = info.ssi_code == libc::SI_QUEUE && info.ssi_int == SIGNAL_FOR_ALL;
        Some(Caught { signal: Signal::try_from(info.ssi_signo as i32).ok()?, is_for_all })
    }

    /// Needs a runtime.
    pub fn listen(&self) -> io::Result<Listening<'_>> {
        // SAFETY: the borrow keeps the descriptor open.
        Ok(Listening(self, unsafe { AsyncFd::register_with_interest(self.as_fd(), Interest::READABLE) }?))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.source.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        // One that came too late to act on must not change how the command ends.
        while self.take().is_some() {}
        let _ = self.before.thread_set_mask();
    }
}

pub struct Listening<'a>(&'a Signals, AsyncFd<BorrowedFd<'a>>);

impl Listening<'_> {
    /// Cancel safe.
    pub async fn next(&self) -> io::Result<Caught> {
        self.1.async_io(Interest::READABLE, |_| self.0.take().ok_or(io::ErrorKind::WouldBlock.into())).await
    }
}

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and without a new action the call only fills in the old.
    unsafe {
        let mut old: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &mut old) == 0 && old.sa_sigaction == libc::SIG_IGN
    }
}
