//! A supervisor's end of its control socket, and its waiting. Agents come and go, and nothing here
//! waits for one.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::time::Instant;

use muster_confine::Confinement;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::boot_clock::Alarm;
use crate::forking::default_dispositions;
use crate::run::{Control, News, Visit, Word};
use crate::wire::Wire;

/// Callers that come before the run is ready wait their turn. Any more are dropped, and call again.
const WAITING_VISITS: usize = 256;

struct Connection {
    wire: Wire,
    told: News,
    /// The login that it wants admitted.
    login: Option<i32>,
}

pub struct Agents {
    listener: UnixListener,
    connections: Vec<Connection>,
    signals: SignalFd,
    pub lease_alarm: Alarm,
    /// The latest, but with the latest lease's end, and `kill` for good.
    pub control: Control,
    /// The supervisor itself has had SIGTERM.
    pub is_terminated: bool,
    pub visits: Vec<(Visit, OwnedFd)>,
    pub moved: Option<Confinement>,
    /// Agents hear of a change at the next `listen`.
    pub news: News,
}

impl Agents {
    /// Blocks every signal.
    pub fn new(listener: UnixListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        SigSet::all().thread_block()?;
        default_dispositions();
        let watched = Signal::SIGCHLD | Signal::SIGTERM;
        Ok(Self {
            listener,
            connections: Vec::new(),
            signals: SignalFd::with_flags(&watched, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?,
            lease_alarm: Alarm::new()?,
            control: Control::default(),
            is_terminated: false,
            visits: Vec::new(),
            moved: None,
            news: News::default(),
        })
    }

    /// Sleeps until a word, a signal, the alarm, one of `others` or the time. Waking early is harmless.
    pub fn listen<'a>(&mut self, others: impl IntoIterator<Item = &'a Wire>, until: Option<Instant>) {
        for connection in self.connections.iter_mut().filter(|connection| connection.told != self.news) {
            connection.told = self.news.clone();
            connection.wire.send(&self.news);
        }
        let own = [self.listener.as_fd(), self.signals.as_fd(), self.lease_alarm.as_fd()];
        let mut watched = Vec::from(own.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
        watched.extend(self.connections.iter().map(|connection| connection.wire.watched()));
        others.into_iter().for_each(|wire| watched.push(wire.watched()));
        let timeout = until.map(|at| at.saturating_duration_since(Instant::now()));
        let _ = ppoll(&mut watched, timeout.map(Into::into), None);

        while let Ok(Some(signal)) = self.signals.read_signal() {
            self.is_terminated |= signal.ssi_signo == Signal::SIGTERM as u32;
        }
        while let Ok((stream, _)) = self.listener.accept() {
            self.connections.extend(Wire::new(stream).map(|wire| Connection {
                wire,
                told: News::default(),
                login: None,
            }));
        }
        for mut connection in std::mem::take(&mut self.connections) {
            connection.wire.receive().into_iter().for_each(|word| self.hear(word, &mut connection));
            self.connections.extend(connection.wire.is_open.then_some(connection));
        }
    }

    fn hear(&mut self, word: Word, from: &mut Connection) {
        if let Some(control) = word.control.filter(|_| !self.control.kill) {
            let lease_ends = control.lease_ends.map(|end| end.max(self.control.lease_ends.unwrap_or(0)));
            self.control = Control { lease_ends, ..control };
        }
        let visit = word.visit.and_then(|visit| Some((visit, from.wire.take_descriptor()?)));
        self.visits.extend(visit.filter(|_| self.visits.len() < WAITING_VISITS));
        self.moved = word.confinement.or(self.moved.take());
        from.login = word.login.or(from.login);
    }

    /// Tells each login's program whether `admit` took its process in.
    pub fn answer_logins(&mut self, mut admit: impl FnMut(i32) -> bool) {
        for connection in &mut self.connections {
            if let Some(pid) = connection.login.take() {
                connection.wire.send(&News { admitted: Some(admit(pid)), ..self.news.clone() });
            }
        }
    }
}
