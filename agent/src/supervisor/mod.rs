//! The process that owns one run: `muster-agent supervise DIR`.
//!
//! It needs neither its agent nor a replica to enforce the time limit. As a subreaper it inherits
//! every process that the script orphans, so the run is over exactly when it has no children. It has
//! one thread, and sleeps until a signal, a message or a deadline.

mod agents;
mod inheritance;
mod lifecycle;
mod script;

use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Instant;

use anyhow::Context;
use muster_proto::pb::{EndCause, Exit, RunDone};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::{libc, unistd};

use self::agents::Agents;
use self::lifecycle::{Lifecycle, Step};
use self::script::{Launched, Script};
use crate::processes::{self, Process};
use crate::run::done;
use crate::spool::RunDir;

/// Runs the script recorded in `dir` to its end, and leaves the result there.
pub fn supervise(dir: &Path) -> anyhow::Result<()> {
    inheritance::close_descriptors(|_| true);
    let mut agents = Agents::from_stdin().context("only an agent can start a supervisor")?;
    let dir = RunDir(dir.into());
    let result = match Supervisor::start(&dir) {
        Ok(supervisor) => supervisor.watch(&mut agents),
        Err(error) => done(EndCause::NodeCannotLaunch, format!("{error:#}")),
    };
    dir.write_result(&result).context("cannot write the run's result")
}

struct Supervisor {
    script: Script,
    launched: Launched,
    lifecycle: Lifecycle,
    signals: SignalFd,
    /// The process that is writing the notice.
    announcer: Option<i32>,
    /// Set when the script's own process has ended.
    result: Option<RunDone>,
}

impl Supervisor {
    fn start(dir: &RunDir) -> anyhow::Result<Self> {
        SigSet::all().thread_block()?;
        inheritance::default_dispositions();
        let watched = Signal::SIGCHLD | Signal::SIGTERM;
        let signals = SignalFd::with_flags(&watched, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        unistd::setsid()?;
        prctl::set_child_subreaper(true)?;
        prctl::set_name(c"muster-run")?;

        let spec = dir.spec().context("cannot read the run's record")?;
        let control = spec.control.clone();
        let script = Script::new(dir.clone(), spec)?;
        let launched = script.launch()?;
        let now = Instant::now();
        let lifecycle = Lifecycle::new(now);
        let mut supervisor = Self { script, launched, lifecycle, signals, announcer: None, result: None };
        let steps = supervisor.lifecycle.obey(&control, now);
        supervisor.perform(steps);
        Ok(supervisor)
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
            for control in agents.receive() {
                let steps = self.lifecycle.obey(&control, Instant::now());
                self.perform(steps);
            }
            let steps = self.lifecycle.advance(Instant::now());
            self.perform(steps);
            if let Some(sequence) = self.lifecycle.suspended() {
                agents.tell_suspended(sequence);
            }
        }
    }

    fn sleep(&self, agents: &Agents) {
        let descriptors = agents.descriptors().chain([self.signals.as_fd()]);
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
        let cause = self.lifecycle.cause();
        let detail = if cause == EndCause::NodeFailure { "the run was ended on its node" } else { "" };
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
                Step::Announce(cause) => self.announcer = self.script.announce(cause).ok().map(Into::into),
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
