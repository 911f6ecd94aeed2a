//! Messages over a Unix socket that never blocks, framed as a `Line` frames them. A supervisor has
//! one thread, and must wait for nobody.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use muster_proto::net::direct::frame;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use prost::Message;

pub struct Wire {
    stream: UnixStream,
    unread: Vec<u8>,
    unsent: Vec<u8>,
    descriptors: VecDeque<OwnedFd>,
    pub is_open: bool,
}

impl Wire {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self { stream, unread: Vec::new(), unsent: Vec::new(), descriptors: VecDeque::new(), is_open: true })
    }

    /// Ready when `receive` has something to do.
    pub fn watched(&self) -> PollFd<'_> {
        let writing = if self.unsent.is_empty() { PollFlags::empty() } else { PollFlags::POLLOUT };
        PollFd::new(self.stream.as_fd(), PollFlags::POLLIN | writing)
    }

    pub fn send(&mut self, message: &impl Message) {
        self.unsent.extend(frame(message));
        self.flush();
    }

    fn flush(&mut self) {
        while !self.unsent.is_empty() {
            match self.stream.write(&self.unsent) {
                Ok(count) => drop(self.unsent.drain(..count)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                // What the other end sent before it left is still to be read.
                Err(_) => self.unsent.clear(),
            }
        }
    }

    /// Also sends what is waiting to be sent.
    pub fn receive<M: Message + Default>(&mut self) -> Vec<M> {
        self.flush();
        loop {
            match self.read() {
                Err(Errno::EAGAIN) => break,
                Ok(0) | Err(_) => break self.is_open = false,
                Ok(_) => {}
            }
        }
        let (mut messages, mut unread) = (Vec::new(), self.unread.as_slice());
        while let Some((length, rest)) = unread.split_first_chunk()
            && let Some((message, rest)) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)
        {
            messages.extend(M::decode(message));
            unread = rest;
        }
        self.unread.drain(..self.unread.len() - unread.len());
        messages
    }

    /// The earliest that came with a message.
    pub fn take_descriptor(&mut self) -> Option<OwnedFd> {
        self.descriptors.pop_front()
    }

    fn read(&mut self) -> nix::Result<usize> {
        let (mut bytes, mut space) = ([0; 4096], nix::cmsg_space!(RawFd));
        let mut slices = [IoSliceMut::new(&mut bytes)];
        let received =
            recvmsg::<()>(self.stream.as_raw_fd(), &mut slices, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC)?;
        for message in received.cmsgs()? {
            if let ControlMessageOwned::ScmRights(numbers) = message {
                // SAFETY: the kernel has just made these descriptors, and nothing else knows of them.
                self.descriptors.extend(numbers.into_iter().map(|number| unsafe { OwnedFd::from_raw_fd(number) }));
            }
        }
        let count = received.bytes;
        self.unread.extend(&bytes[..count]);
        Ok(count)
    }
}

/// For a small message on a blocking stream, which the kernel takes whole.
pub fn send_with_descriptor(stream: &UnixStream, message: &impl Message, descriptor: BorrowedFd) -> io::Result<()> {
    let (bytes, numbers) = (frame(message), [descriptor.as_raw_fd()]);
    let rights = [ControlMessage::ScmRights(&numbers)];
    sendmsg::<()>(stream.as_raw_fd(), &[IoSlice::new(&bytes)], &rights, MsgFlags::MSG_NOSIGNAL, None)?;
    Ok(())
}
