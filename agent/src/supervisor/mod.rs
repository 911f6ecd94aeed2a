//! The process that owns one run: `muster-agent supervise DIR`.
//!
//! It needs neither its agent nor a replica to enforce the time limit and the lease. As a subreaper it
//! inherits every process that the script orphans, so the run is over exactly when it has no children.
//! It has one thread, and sleeps until a signal, a message or a deadline.

mod agents;
mod inheritance;
mod lifecycle;
mod script;

use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::Context;
use muster_proto::pb::{EndCause, Exit, RunDone};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::{libc, unistd};

use self::agents::Agents;
use self::lifecycle::{LEASE_OVER, Lifecycle, Step};
use self::script::{Launched, Script};
use crate::boot_clock::{self, Alarm};
use crate::processes::{self, Process};
use crate::run::{Control, done};
use crate::spool::RunDir;

/// For the agent to say more, when the lease in a run's record is over.
const RENEWAL_WAIT: Duration = Duration::from_secs(1);

/// Runs the script recorded in `dir` to its end, and leaves the result there.
pub fn supervise(dir: &Path) -> anyhow::Result<()> {
    inheritance::close_descriptors(|_| true);
    let mut agents = Agents::from_stdin().context("only an agent can start a supervisor")?;
    let dir = RunDir(dir.into());
    let result = match Supervisor::start(&dir, &mut agents) {
        Ok(Some(supervisor)) => supervisor.watch(&mut agents),
        Ok(None) => done(EndCause::NodeFailure, LEASE_OVER),
        Err(error) => done(EndCause::NodeCannotLaunch, format!("{error:#}")),
    };
    dir.write_result(&result).context("cannot write the run's result")
}

fn is_past_lease(control: &Control) -> bool {
    control.lease_ends.is_some_and(|end| end <= boot_clock::now())
}

struct Supervisor {
    script: Script,
    launched: Launched,
    lifecycle: Lifecycle,
    signals: SignalFd,
    lease_alarm: Alarm,
    /// The process that is writing the notice.
    announcer: Option<i32>,
    /// Set when the script's own process has ended.
    result: Option<RunDone>,
}

impl Supervisor {
    /// None if the lease ran out before the script could start.
    fn start(dir: &RunDir, agents: &mut Agents) -> anyhow::Result<Option<Self>> {
        SigSet::all().thread_block()?;
        inheritance::default_dispositions();
        let watched = Signal::SIGCHLD | Signal::SIGTERM;
        let signals = SignalFd::with_flags(&watched, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        unistd::setsid()?;
        prctl::set_child_subreaper(true)?;
        prctl::set_name(c"muster-run")?;

        let spec = dir.spec().context("cannot read the run's record")?;
        let mut controls = vec![spec.control.clone()];
        let script = Script::new(dir.clone(), spec)?;
        let lease_alarm = Alarm::new()?;
        script.prepare()?;
        // The record has the lease of its own time, and the disk may have been slow.
        while controls.iter().all(is_past_lease) {
            let mut watched: Vec<_> = agents.descriptors().map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
            if ppoll(&mut watched, Some(RENEWAL_WAIT.into()), None)? == 0 {
                return Ok(None);
            }
            controls.extend(agents.receive());
            if controls.iter().any(|control| control.kill) {
                return Ok(None);
            }
        }
        let launched = script.launch()?;
        let now = Instant::now();
        let lifecycle = Lifecycle::new(now);
        let mut supervisor = Self { script, launched, lifecycle, signals, lease_alarm, announcer: None, result: None };
        supervisor.obey(controls);
        Ok(Some(supervisor))
    }

    fn obey(&mut self, controls: Vec<Control>) {
        for control in controls {
            let steps = self.lifecycle.obey(&control, Instant::now());
            self.perform(steps);
        }
    }

    fn watch(mut self, agents: &mut Agents) -> RunDone {
        loop {
            self.sleep(agents);
            while let Ok(Some(signal)) = self.signals.read_signal() {
                if signal.ssi_signo == Signal::SIGTERM as u32 {
                    self.lifecycle.abandon(Instant::now());
                }
            }
            if !self.reap()
                && let Some(result) = self.result.take()
            {
                return result;
            }
            self.obey(agents.receive());
            let steps = self.lifecycle.check_lease(boot_clock::now(), Instant::now());
            self.perform(steps);
            let steps = self.lifecycle.advance(Instant::now());
            self.perform(steps);
            if let Some(sequence) = self.lifecycle.suspended() {
                agents.tell_suspended(sequence);
            }
        }
    }

    fn sleep(&self, agents: &Agents) {
        self.lease_alarm.set(self.lifecycle.lease_ends());
        let descriptors = agents.descriptors().chain([self.signals.as_fd(), self.lease_alarm.as_fd()]);
        let mut watched: Vec<_> = descriptors.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let timeout = self.lifecycle.wake_at().map(|at| at.saturating_duration_since(Instant::now()));
        // Waking early is harmless.
        let _ = ppoll(&mut watched, timeout.map(Into::into), None);
    }

    /// Collects the children that have ended, and says whether any is left.
    fn reap(&mut self) -> bool {
        loop {
            let mut status = 0;
            // SAFETY: `status` outlives the call. nix's wrapper loses a death by a real-time signal.
            match unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) } {
                0 => return true,
                -1 => return false,
                pid if Some(pid) == self.script_pid() => self.script_ended(ExitStatus::from_raw(status)),
                pid if Some(pid) == self.announcer => self.lifecycle.announced(Instant::now()),
                _ => {}
            }
        }
    }

    /// None once the number may be another process's.
    fn script_pid(&self) -> Option<i32> {
        self.result.is_none().then_some(self.launched.pid.as_raw())
    }

    fn script_ended(&mut self, status: ExitStatus) {
        let exit = Exit { code: status.code().unwrap_or(0), signal: status.signal().unwrap_or(0) };
        let (cause, detail) = (self.lifecycle.cause(), self.lifecycle.detail());
        self.result = Some(self.launched.failure().unwrap_or(RunDone { exit: Some(exit), ..done(cause, detail) }));
        self.lifecycle.kill(Instant::now());
    }

    fn perform(&mut self, steps: Vec<Step>) {
        for step in steps {
            match step {
                Step::SignalAll(number) => processes::signal_all(&processes::descendants(), number),
                Step::SignalScript(number) => {
                    if let Some(pid) = self.script_pid() {
                        processes::signal(pid, number);
                    }
                }
                Step::KillJob => {
                    let mut job = processes::descendants();
                    job.retain(|process| Some(process.pid) != self.announcer);
                    processes::signal_all(&job, libc::SIGKILL);
                }
                Step::Announce(cause) => {
                    let lease_over = self.lifecycle.is_fenced();
                    self.announcer = self.script.announce(cause, lease_over).ok().map(Into::into);
                }
                Step::Freeze { force } => self.freeze(force),
            }
        }
    }

    fn freeze(&mut self, force: bool) {
        let found = processes::descendants();
        let all_in = |found: &[Process], states: &str| found.iter().all(|process| states.contains(process.state));
        if force || all_in(&found, "Tt") {
            processes::signal_all(&found, libc::SIGSTOP);
            // One that waits in the kernel with SIGSTOP pending will run no more code of its own.
            let after = processes::descendants();
            if all_in(&after, "TtDZ")
                && after.iter().map(|process| process.pid).eq(found.iter().map(|process| process.pid))
            {
                self.lifecycle.stopped();
            }
        }
    }
}
