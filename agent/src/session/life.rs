//! A step's tasks while they run: their signals, their time limit and their ends.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::time::Duration;

use muster_confine::LeafCgroup;
use muster_pmi::Server;

use muster_proto::pb::{self, EndCause, EndedTasks, StepLaunch};
use muster_proto::{UNLIMITED, step};
use nix::libc::{SIGCONT, SIGKILL, SIGTERM};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, sleep_until};

use super::step::After;
use super::task::Gate;
use super::{Call, Notice, Order, Request, Supervisor, streams};
use crate::forking::{self, Reaped};
use crate::job::Job;
use crate::processes;

/// Tasks that end within this time of each other are reported together.
const GATHER: Duration = Duration::from_millis(100);
/// Between sweeps, since a process may fork between being listed and being killed.
const RECHECK: Duration = Duration::from_millis(50);
const LONGEST_RECHECK: Duration = Duration::from_secs(2);

pub enum Event {
    Call(Box<Call>),
    CallerGone,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Warn,
    Limit,
    Kill,
    Report,
}

pub struct End {
    /// To follow the last output.
    pub notices: Vec<Notice>,
    pub request: Request,
    pub after: After,
}

pub struct Life<'a> {
    job: &'a Job,
    launch: &'a StepLaunch,
    leaf: Option<LeafCgroup>,
    pmi: Option<Server>,
    urgent: UnboundedSender<Notice>,
    error_file: Option<File>,
    pub terminal: Option<OwnedFd>,
    children: AsyncFd<SignalFd>,
    /// Each one's rank and epilog, by process id.
    tasks: BTreeMap<i32, (u32, Option<Gate>)>,
    epilogs: BTreeSet<i32>,
    unreported: Vec<EndedTasks>,
    timers: BTreeMap<Timer, Instant>,
    suspended_since: Option<Instant>,
    killing_since: Option<Instant>,
    is_kill_due: bool,
    /// Set once the step is ending for a cause other than its tasks' exits.
    cause: Option<EndCause>,
    exit: pb::Exit,
    usage: pb::Usage,
    after: After,
}

impl<'a> Life<'a> {
    pub fn new(
        job: &'a Job,
        launch: &'a StepLaunch,
        leaf: Option<LeafCgroup>,
        pmi: Option<Server>,
        urgent: UnboundedSender<Notice>,
        error_file: Option<File>,
    ) -> io::Result<Self> {
        let children = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_NONBLOCK)?;
        let mut timers = BTreeMap::new();
        if !matches!(launch.time_limit, 0 | UNLIMITED) {
            let after = |seconds: u32| Instant::now() + Duration::from_secs(seconds.into());
            timers.insert(Timer::Limit, after(launch.time_limit));
            timers.extend(
                launch.warning_signal.map(|it| (Timer::Warn, after(launch.time_limit.saturating_sub(it.seconds)))),
            );
        }
        Ok(Self {
            job,
            launch,
            leaf,
            pmi,
            urgent,
            error_file,
            terminal: None,
            // SAFETY: a `SignalFd` owns its descriptor, and never changes it.
            children: unsafe { AsyncFd::register(children) }?,
            tasks: BTreeMap::new(),
            epilogs: BTreeSet::new(),
            unreported: Vec::new(),
            timers,
            suspended_since: None,
            killing_since: None,
            is_kill_due: false,
            cause: None,
            exit: pb::Exit::default(),
            usage: pb::Usage::default(),
            after: After::Stay,
        })
    }

    pub fn add(&mut self, rank: u32, pid: i32, epilog: Option<Gate>) {
        self.epilogs.extend(epilog.as_ref().map(|epilog| epilog.pid));
        self.tasks.insert(pid, (rank, epilog));
    }

    /// Returns when no process of the step is left, or one has outlived SIGKILL for too long.
    pub async fn live(mut self, mut events: UnboundedReceiver<Event>, supervisor: &mut Supervisor) -> End {
        let patience = Duration::from_secs(self.job.execution.unkillable_timeout.into());
        let mut has_supervisor = true;
        loop {
            let (reaped, has_children) = forking::reap();
            reaped.into_iter().for_each(|child| self.child_ended(child));
            let has_waited = |time| self.killing_since.is_some_and(|since| since.elapsed() > time);
            // What a frozen cgroup holds may not die until it thaws, which says nothing against the node.
            let is_frozen = self.suspended_since.is_some() && has_waited(RECHECK);
            if !has_children || is_frozen || !patience.is_zero() && has_waited(patience) {
                return self.conclude(has_children && !is_frozen);
            }
            if self.tasks.is_empty() && self.epilogs.is_empty() && self.killing_since.is_none() {
                self.kill();
            }
            if std::mem::take(&mut self.is_kill_due)
                && supervisor.sender.send(Request { kill: true, ..Request::default() }).await.is_err()
            {
                processes::signal_all(&processes::descendants(), SIGKILL);
            }
            let timers =
                self.timers.iter().filter(|(timer, _)| self.suspended_since.is_none() || **timer >= Timer::Kill);
            let next = timers.map(|(&timer, &at)| (at, timer)).min();
            let (at, timer) = next.unwrap_or((Instant::now(), Timer::Report));
            tokio::select! {
                biased;
                order = supervisor.receiver.receive(), if has_supervisor => {
                    has_supervisor = order.is_ok();
                    self.obey(order.unwrap_or(Order { over: true, ..Order::default() }));
                }
                Ok(mut ready) = self.children.readable() => {
                    while let Ok(Some(_)) = ready.get_inner().read_signal() {}
                    ready.clear_ready();
                }
                () = sleep_until(at), if next.is_some() => self.ring(timer),
                Some(event) = events.recv() => self.hear(event),
            }
        }
    }

    fn obey(&mut self, order: Order) {
        if let Some(notice @ Notice::JobEnding(cause)) = order.notice.and_then(|notice| notice.kind) {
            self.urgent.send(notice).ok();
            // The supervisor sends the signals.
            self.announce(EndCause::try_from(cause).unwrap_or_default());
        }
        match (order.suspended, self.suspended_since) {
            (Some(true), None) => self.suspended_since = Some(Instant::now()),
            (Some(false), Some(since)) => {
                self.timers.range_mut(..Timer::Kill).for_each(|(_, at)| *at += since.elapsed());
                self.suspended_since = None;
            }
            _ => {}
        }
        if order.over {
            self.after = After::Exit;
            self.cause.get_or_insert(EndCause::Cancelled);
            self.kill();
        }
    }

    fn hear(&mut self, event: Event) {
        match event {
            // If the job is ending, its script may have gone before its steps have used their KillWait.
            Event::CallerGone if self.cause.is_some() => {}
            Event::CallerGone => self.end(EndCause::Cancelled, SIGKILL),
            Event::Call(call) => self.answer(*call),
        }
    }

    fn answer(&mut self, call: Call) {
        match call {
            Call::Signal(pb::StepSignal { number, .. }) => match number {
                0 if self.cause.is_some() => {}
                0 => self.end(EndCause::Cancelled, SIGTERM),
                SIGKILL => self.end(EndCause::Cancelled, SIGKILL),
                // Its CPUs may be another job's.
                SIGCONT if self.suspended_since.is_some() => {}
                _ => processes::signal_all(&processes::descendants(), number),
            },
            Call::Resize(size) => self.terminal.iter().for_each(|terminal| streams::resize(terminal, size)),
            Call::Mpi(message) => self.pmi.iter().for_each(|pmi| pmi.deliver(message.from, message.body.to_vec())),
            _ => {}
        }
    }

    fn ring(&mut self, timer: Timer) {
        self.timers.remove(&timer);
        match timer {
            Timer::Warn => {
                processes::signal_all(&processes::descendants(), self.launch.warning_signal.unwrap_or_default().number)
            }
            Timer::Limit if self.cause.is_none() => self.end(EndCause::TimeLimit, SIGTERM),
            Timer::Limit => {}
            Timer::Kill => self.kill(),
            Timer::Report => self.report().into_iter().for_each(|notice| drop(self.urgent.send(notice))),
        }
    }

    fn end(&mut self, cause: EndCause, signal: i32) {
        if self.cause.is_none() {
            self.urgent.send(Notice::StepEnding(cause.into())).ok();
        }
        self.announce(cause);
        if signal == SIGKILL || self.suspended_since.is_some() {
            return self.kill();
        }
        let found = processes::descendants();
        [SIGCONT, signal].into_iter().for_each(|number| processes::signal_all(&found, number));
        let kill_wait = Duration::from_secs(self.job.spec.control.kill_wait.into());
        self.timers.entry(Timer::Kill).or_insert(Instant::now() + kill_wait);
    }

    /// Only the step's first node says it.
    fn announce(&mut self, cause: EndCause) {
        if self.cause.is_none() && self.launch.position == 0 {
            let what = format!("STEP {}.{}", self.job.spec.id.job, step::Name(self.launch.id));
            self.say(&format!("{} ***", self.job.cancellation(&what, cause)));
        }
        self.cause.get_or_insert(if cause == EndCause::TimeLimit { cause } else { EndCause::Cancelled });
    }

    fn say(&mut self, message: &str) {
        let line = self.job.complaint(message);
        if self.error_file.as_ref().is_none_or(|mut file| file.write_all(line.as_bytes()).is_err()) {
            self.urgent.send(Notice::Output(pb::Output { rank: None, is_error: true, data: line.into() })).ok();
        }
    }

    fn kill(&mut self) {
        let waited = self.killing_since.get_or_insert_with(Instant::now).elapsed();
        self.is_kill_due = true;
        self.timers.insert(Timer::Kill, Instant::now() + (waited / 4).clamp(RECHECK, LONGEST_RECHECK));
    }

    fn child_ended(&mut self, child: Reaped) {
        self.usage.user_cpu_ms += child.usage.user_cpu_ms;
        self.usage.system_cpu_ms += child.usage.system_cpu_ms;
        self.epilogs.remove(&child.pid);
        let Some((rank, epilog)) = self.tasks.remove(&child.pid) else { return };
        epilog.into_iter().for_each(|epilog| epilog.open(pb::Environment::default()));
        if child.usage.peak_memory > self.usage.peak_memory {
            (self.usage.peak_memory, self.usage.peak_task) = (child.usage.peak_memory, rank);
        }
        self.exit = self.exit.worst(child.exit);
        let out_of_memory = child.exit.status() != 0 && self.oom_kills() > 0;
        let ended =
            EndedTasks { ranks: vec![rank], exit: Some(child.exit), core_dumped: child.core_dumped, out_of_memory };
        self.unreported.push(ended);
        self.timers.entry(Timer::Report).or_insert(Instant::now() + GATHER);
    }

    fn oom_kills(&self) -> u64 {
        self.leaf.as_ref().map_or(0, LeafCgroup::oom_kills)
    }

    /// One notice for each way of ending.
    fn report(&mut self) -> Vec<Notice> {
        let mut ended = std::mem::take(&mut self.unreported);
        let way = |it: &EndedTasks| {
            (it.exit.unwrap_or_default().status(), it.exit.map(|exit| exit.signal), it.core_dumped, it.out_of_memory)
        };
        ended.sort_by_key(|it| (way(it), it.ranks.clone()));
        let merge = |alike: &[EndedTasks]| EndedTasks {
            ranks: alike.iter().map(|it| it.ranks[0]).collect(),
            ..alike[0].clone()
        };
        ended.chunk_by(|a, b| way(a) == way(b)).map(merge).map(Notice::Ended).collect()
    }

    fn conclude(mut self, is_stuck: bool) -> End {
        self.pmi = None;
        let kills = self.oom_kills();
        if kills > 0 {
            self.say(&self.job.oom_notice(self.launch.id, kills));
            self.cause.get_or_insert(EndCause::OutOfMemory);
        }
        if is_stuck {
            self.say("a process of the step has outlived SIGKILL");
        }
        for pid in self.tasks.keys().copied().collect::<Vec<_>>() {
            self.child_ended(Reaped {
                pid,
                exit: pb::Exit { code: 0, signal: SIGKILL },
                core_dumped: false,
                usage: pb::Usage::default(),
            });
        }
        let (exit, usage, cause) = (Some(self.exit), Some(self.usage), self.cause.unwrap_or_default().into());
        let ended = Some(pb::StepSummary { exit, usage, cause, ..Default::default() });
        End { notices: self.report(), request: Request { ended, is_stuck, ..Request::default() }, after: self.after }
    }
}
