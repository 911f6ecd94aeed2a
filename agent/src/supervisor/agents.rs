//! A supervisor's end of its control socket. It reads `Control` messages, each after its length in
//! four big-endian bytes, and writes the sequence number of a suspension that has taken effect.
//! Agents come and go, and nothing here waits for one.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};

use nix::unistd::dup2_stdin;
use prost::Message;

use crate::run::Control;

struct Connection {
    stream: UnixStream,
    unread: Vec<u8>,
    told_suspended: Option<u32>,
}

impl Connection {
    /// Returns whether the connection is still open.
    fn receive(&mut self, controls: &mut Vec<Control>) -> bool {
        let read = self.stream.read_to_end(&mut self.unread);
        while let Some((length, rest)) = self.unread.split_first_chunk()
            && let Some((message, rest)) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)
        {
            controls.extend(Control::decode(message));
            self.unread = rest.to_vec();
        }
        read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

pub struct Agents {
    listener: UnixListener,
    connections: Vec<Connection>,
}

impl Agents {
    /// Takes the listening socket, which the agent passes as standard input.
    pub fn from_stdin() -> io::Result<Self> {
        let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
        listener.local_addr()?;
        listener.set_nonblocking(true)?;
        dup2_stdin(File::open("/dev/null")?)?;
        Ok(Self { listener, connections: Vec::new() })
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.connections.iter().map(|connection| connection.stream.as_fd()).chain([self.listener.as_fd()])
    }

    pub fn receive(&mut self) -> Vec<Control> {
        while let Ok((stream, _)) = self.listener.accept() {
            if stream.set_nonblocking(true).is_ok() {
                self.connections.push(Connection { stream, unread: Vec::new(), told_suspended: None });
            }
        }
        let mut controls = Vec::new();
        self.connections.retain_mut(|connection| connection.receive(&mut controls));
        controls
    }

    /// An agent that cannot be written to is dropped, and hears again when it reconnects.
    pub fn tell_suspended(&mut self, sequence: u32) {
        self.connections.retain_mut(|connection| {
            connection.told_suspended.replace(sequence) == Some(sequence)
                || connection.stream.write_all(&sequence.to_be_bytes()).is_ok()
        });
    }
}
