//! One thread that moves bytes between the tasks' sockets and a [`Node`].

use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use anyhow::Context;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::socket::{MsgFlags, send};

use super::node::Node;
use crate::{Event, Layout};

/// Also bounds the replies held for a task, which is not read again until it has taken them.
const READ_SIZE: usize = 8 << 10;

enum Order {
    Deliver { from: u32, body: Vec<u8> },
    Stop,
}

pub struct Server {
    orders: mpsc::Sender<Order>,
    bell: Arc<EventFd>,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    pub fn start(
        layout: Arc<Layout>,
        sockets: Vec<UnixStream>,
        events: impl Fn(Event) + Send + 'static,
    ) -> anyhow::Result<Server> {
        sockets.iter().try_for_each(|socket| socket.set_nonblocking(true)).context("cannot use a PMI socket")?;
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        let bell = Arc::new(bell.context("cannot make the PMI server's eventfd")?);
        let (orders, inbox) = mpsc::channel();
        let rank = layout.local_ranks().next().unwrap_or(0);
        let sockets = sockets.into_iter().map(Some).collect();
        let mut pump = Pump { node: Node::new(layout), sockets, inbox, bell: bell.clone() };
        let thread = std::thread::Builder::new().name("pmi2".into()).spawn(move || {
            if let Err(error) = pump.run(&events) {
                events(Event::Abort { rank, code: 1, message: format!("the PMI server cannot poll: {error}") });
            }
        });
        Ok(Server { orders, bell, thread: Some(thread.context("cannot start the PMI server's thread")?) })
    }

    pub fn deliver(&self, from: u32, body: Vec<u8>) {
        self.order(Order::Deliver { from, body });
    }

    /// Fails only if the thread has ended, and then it has asked for the step to end.
    fn order(&self, order: Order) {
        let _ = self.orders.send(order);
        let _ = self.bell.write(1);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.order(Order::Stop);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

struct Pump {
    node: Node,
    /// `None` once closed.
    sockets: Vec<Option<UnixStream>>,
    inbox: mpsc::Receiver<Order>,
    bell: Arc<EventFd>,
}

impl Pump {
    fn run(&mut self, events: &impl Fn(Event)) -> nix::Result<()> {
        let mut stopping = false;
        while !stopping {
            let ready = self.wait()?;
            let _ = self.bell.read();
            for order in self.inbox.try_iter() {
                match order {
                    Order::Deliver { from, body } => self.node.deliver(from, &body),
                    Order::Stop => stopping = true,
                }
            }
            // A task may have written an abort just before it ended.
            let ready = if stopping { (0..self.sockets.len()).collect() } else { ready };
            ready.into_iter().for_each(|task| self.read(task));
            // Events go first: tasks that leave their last fence end at once, and the step on this node with them.
            self.node.take_events().into_iter().for_each(events);
            (0..self.sockets.len()).for_each(|task| self.write(task));
        }
        Ok(())
    }

    /// Sleeps until there is work, and gives the tasks that may have something to read.
    fn wait(&mut self) -> nix::Result<Vec<usize>> {
        let (mut tasks, mut watched) = (Vec::new(), Vec::new());
        for (task, socket) in self.sockets.iter().enumerate() {
            if let Some(socket) = socket {
                let interest = if self.node.output(task).is_empty() { PollFlags::POLLIN } else { PollFlags::POLLOUT };
                tasks.push(task);
                watched.push(PollFd::new(socket.as_fd(), interest));
            }
        }
        watched.push(PollFd::new(self.bell.as_fd(), PollFlags::POLLIN));
        match poll(&mut watched, PollTimeout::NONE) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error),
        }
        let ready = tasks.into_iter().zip(watched).filter(|(_, watch)| watch.any() != Some(false));
        Ok(ready.map(|(task, _)| task).collect())
    }

    fn read(&mut self, task: usize) {
        let Some(socket) = self.sockets[task].as_mut().filter(|_| self.node.output(task).is_empty()) else { return };
        let mut buffer = [0; READ_SIZE];
        match socket.read(&mut buffer) {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Ok(0) | Err(_) => self.node.hang_up(task),
            Ok(count) => self.node.receive(task, &buffer[..count]),
        }
    }

    fn write(&mut self, task: usize) {
        let Some(socket) = &self.sockets[task] else { return };
        let output = self.node.output(task);
        if !output.is_empty() {
            match send(socket.as_raw_fd(), output, MsgFlags::MSG_NOSIGNAL) {
                Ok(count) => drop(output.drain(..count)),
                Err(Errno::EAGAIN | Errno::EINTR) => {}
                // The task has closed its end, as reading will find after its last commands.
                Err(_) => output.clear(),
            }
        }
        if self.node.is_gone(task) {
            self.sockets[task] = None;
        }
    }
}
