//! Following a step on all of its nodes until it ends: its input and output, its signals, and what one
//! task's end means for the others.

use std::collections::BTreeMap;
use std::fs::File;
use std::time::Duration;

use bytes::Bytes;
use muster_proto::pb::node_call::Kind as Call;
use muster_proto::pb::node_notice::Kind as Notice;
use muster_proto::pb::{self, EndCause};
use nix::sys::signal::Signal::{self, *};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep_until, timeout};

use super::input::Input;
use super::signals::Caught;
use super::{Error, NodeLine, Printer, Progress, Signals, window_size};

/// Within which a second Ctrl-C counts, and for which the tasks may then act on it.
const INTERRUPT_TIME: Duration = Duration::from_secs(1);
/// Past KillWait, before a node that has not answered is given up.
const ABORT_SLACK: Duration = Duration::from_secs(10);
const RELEASE_WAIT: Duration = Duration::from_secs(10);
/// In a `StepSignal`: a notice, SIGTERM, and SIGKILL after KillWait.
const CANCEL: i32 = 0;

/// What the command was told to do.
#[derive(Default)]
pub struct Conduct {
    pub program: &'static str,
    pub quiet: bool,
    /// It only looks on, and neither ends the step nor passes signals to it.
    pub is_viewer: bool,
    pub has_terminal: bool,
    /// The nodes know each part as a step of its own, so it is for this command to end the others with one.
    pub has_parts: bool,
    pub kill_on_bad_exit: bool,
    pub survives_node_loss: bool,
    pub quit_on_interrupt: bool,
    pub disable_status: bool,
    /// How long tasks may outlast the first to end. 0 is for ever.
    pub wait: u32,
    pub kill_wait: u32,
    /// The only task whose output, and whose error, is shown.
    pub filters: [Option<u32>; 2],
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Wait,
    Force,
    GiveUp,
}

pub struct Following {
    pub progress: Progress,
    conduct: Conduct,
    printer: Printer,
    /// The step's nodes in order, then the job's first if it is not one of them.
    nodes: Vec<UnboundedSender<Call>>,
    news: UnboundedReceiver<(usize, Result<Notice, String>)>,
    input: Option<Input>,
    timers: BTreeMap<Timer, Instant>,
    interrupted: Option<Instant>,
    /// This command has told the tasks to end.
    is_ending: bool,
    /// It has been told to end itself.
    is_forced: bool,
    /// The nodes have said that they are ending them.
    is_aborted: bool,
    /// What a task gave to MPI_Abort.
    abort_code: Option<u8>,
}

impl Following {
    pub const SIGNALS: &[Signal] = &[SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGCONT, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH];

    /// Needs a runtime.
    pub fn new(lines: Vec<NodeLine>, progress: Progress, conduct: Conduct, printer: Printer) -> Self {
        let (heard, news) = unbounded_channel();
        let connect = |(place, NodeLine { mut line, .. }): (usize, NodeLine)| {
            let ((calls, mut queued), heard, printer) = (unbounded_channel::<Call>(), heard.clone(), printer.clone());
            tokio::spawn(async move {
                while let Some(call) = queued.recv().await
                    && line.sender.send(call).await.is_ok()
                {}
            });
            tokio::spawn(async move {
                loop {
                    match line.receiver.receive().await.map(|notice| notice.kind) {
                        Ok(Some(Notice::Output(output))) => {
                            let filter = conduct.filters[usize::from(output.is_error)];
                            if filter.zip(output.rank).is_none_or(|(only, rank)| only == rank) {
                                printer.print(output).await;
                            }
                        }
                        Ok(notice) => notice.into_iter().for_each(|notice| drop(heard.send((place, Ok(notice))))),
                        Err(error) => return drop(heard.send((place, Err(error.to_string())))),
                    }
                }
            });
            calls
        };
        let nodes = lines.into_iter().enumerate().map(connect).collect();
        let (input, timers, interrupted, is_ending, is_aborted, abort_code) = Default::default();
        Self {
            progress,
            conduct,
            printer,
            nodes,
            news,
            input,
            timers,
            interrupted,
            is_ending,
            is_forced: false,
            is_aborted,
            abort_code,
        }
    }

    pub fn send(&self, node: usize, call: Call) {
        self.nodes.get(node).and_then(|node| node.send(call).ok());
    }

    /// `takers` says of each of the step's nodes whether it is to get the input.
    pub fn feed(&mut self, source: File, takers: impl Iterator<Item = bool>) -> Result<(), Error> {
        self.input = Some(Input::start(source, takers)?);
        Ok(())
    }

    /// Returns the command's exit status, once all output has been written.
    pub async fn run(&mut self, signals: &Signals) -> Result<u8, Error> {
        let signals = signals.listen()?;
        let printer = self.printer.clone();
        let mut flushed = std::pin::pin!(printer.flush());
        let mut is_finished = false;
        loop {
            let next = self.timers.iter().map(|(&timer, &at)| (at, timer)).min();
            let (at, timer) = next.unwrap_or((Instant::now(), Timer::Wait));
            tokio::select! {
                biased;
                caught = signals.next() => self.catch(caught?),
                () = sleep_until(at), if next.is_some() => if !self.ring(timer) {
                    return Ok(self.progress.status().max(1));
                },
                Some((node, notice)) = self.news.recv(), if !is_finished => {
                    self.hear(node, notice);
                    is_finished = self.progress.awaited().next().is_none();
                    if is_finished && matches!(self.progress.exit.signal, 9 | 15) && !self.is_aborted && !self.conduct.is_viewer {
                        self.say(format!("Force Terminated {}", self.progress.label));
                    }
                }
                Some((chunk, takers)) = async { self.input.as_mut()?.next().await }, if !is_finished => {
                    let chunk = chunk.inspect_err(|error| self.complain(format!("cannot read the input: {error}")));
                    let chunk: Bytes = chunk.unwrap_or_default();
                    takers.into_iter().for_each(|node| self.send(node, Call::Input(chunk.clone())));
                }
                failure = &mut flushed, if is_finished => {
                    let status = self.abort_code.unwrap_or(self.progress.status());
                    return failure.map_or(Ok(status), |error| Err(Error::Refused(format!("cannot write the tasks' output: {error}"))));
                }
            }
        }
    }

    /// Tells the job's first node how the step ended, which ends a job that this command holds.
    pub async fn release(&mut self, first_node: usize, status: u8) {
        let exit = if self.progress.exit.status() == 0 {
            pb::Exit { code: status.into(), signal: 0 }
        } else {
            self.progress.exit
        };
        self.send(
            first_node,
            Call::Release(pb::Release { exit: Some(exit), out_of_memory: self.progress.is_out_of_memory }),
        );
        let answered = async {
            while let Some((node, notice)) = self.news.recv().await
                && !(node == first_node && matches!(notice, Ok(Notice::Finished(_)) | Err(_)))
            {}
        };
        if !self.nodes[first_node].is_closed() {
            timeout(RELEASE_WAIT, answered).await.ok();
        }
    }

    fn say(&self, line: impl AsRef<str>) {
        if !self.conduct.quiet {
            self.printer.remark(format!("{}: {}", self.conduct.program, line.as_ref()));
        }
    }

    fn complain(&self, lines: String) {
        lines.lines().for_each(|line| self.printer.remark(format!("{}: error: {line}", self.conduct.program)));
    }

    fn signal(&self, number: i32) {
        for node in self.progress.awaited().filter(|_| !self.conduct.is_viewer) {
            self.send(node, Call::Signal(pb::StepSignal { step: 0, number }));
        }
    }

    fn end(&mut self, number: i32) {
        self.is_ending = true;
        self.signal(number);
    }

    fn terminate(&mut self, number: i32) {
        if !self.is_ending && !self.is_aborted && !self.conduct.is_viewer && self.progress.has_running_tasks() {
            self.say(format!("launch/slurm: _step_signal: Terminating {}", self.progress.label));
            self.end(number);
        }
    }

    fn give_up_after(&mut self, time: Duration) {
        let at = Instant::now() + time;
        self.timers.entry(Timer::GiveUp).and_modify(|earlier| *earlier = at.min(*earlier)).or_insert(at);
    }

    fn hear(&mut self, node: usize, notice: Result<Notice, String>) {
        match notice {
            Ok(Notice::Taken(count)) => {
                self.input.iter_mut().for_each(|input| input.taken(node, (count > 0).then_some(count as usize)))
            }
            Ok(Notice::Mpi(message)) => {
                let each = pb::MpiMessage { to: Vec::new(), ..message };
                message.to.into_iter().for_each(|to| self.send(to as usize, Call::Mpi(each.clone())));
            }
            Ok(Notice::Ended(tasks)) => {
                if let Some(complaint) = self.progress.ended(node, &tasks) {
                    self.complain(complaint);
                    if self.conduct.kill_on_bad_exit || tasks.out_of_memory {
                        self.terminate(CANCEL);
                    }
                }
                if self.conduct.wait > 0 {
                    self.timers
                        .entry(Timer::Wait)
                        .or_insert(Instant::now() + Duration::from_secs(self.conduct.wait.into()));
                }
            }
            Ok(Notice::Aborted(code)) => {
                self.abort_code = self.abort_code.or(Some(code as u8).filter(|&code| code != 0));
                self.terminate(SIGKILL as i32);
            }
            Ok(Notice::StepEnding(_)) if self.is_ending => {}
            Ok(Notice::StepEnding(_)) => self.abort(),
            Ok(Notice::JobEnding(cause)) => {
                self.abort();
                // The other nodes are not told until the first is done, which waits for this step.
                if cause == i32::from(EndCause::Exited) {
                    self.signal(CANCEL);
                }
            }
            Ok(Notice::Refusal(cause)) if self.progress.is_awaited(node) => {
                let name = self.progress.name(node).to_owned();
                let tasks = self.finish(node).unwrap_or_default();
                self.complain(format!("{name}: {tasks} launch failed: {cause}"));
                self.terminate(SIGKILL as i32);
            }
            Ok(Notice::Finished(_)) => drop(self.finish(node)),
            Ok(_) => {}
            Err(cause) => self.lose(node, &cause),
        }
    }

    fn finish(&mut self, node: usize) -> Option<String> {
        self.input.iter_mut().for_each(|input| input.taken(node, None));
        self.progress.finished(node)
    }

    fn lose(&mut self, node: usize, cause: &str) {
        self.nodes[node] = unbounded_channel().0;
        let name = self.progress.name(node).to_owned();
        if let Some(tasks) = self.finish(node) {
            self.complain(format!("Node failure on {name}\n{name}: {tasks}: {cause}"));
            if !self.conduct.survives_node_loss {
                self.terminate(SIGKILL as i32);
            }
        }
    }

    fn abort(&mut self) {
        if !std::mem::replace(&mut self.is_aborted, true) {
            self.say(format!(
                "Job step aborted: Waiting up to {} seconds for job step to finish.",
                self.conduct.kill_wait + 2
            ));
            self.give_up_after(Duration::from_secs(self.conduct.kill_wait.into()) + ABORT_SLACK);
            if self.conduct.has_parts {
                self.signal(CANCEL);
            }
        }
    }

    fn force(&mut self) {
        self.is_forced = true;
        self.say("forcing job termination");
        self.abort();
        self.end(SIGKILL as i32);
        self.give_up_after(ABORT_SLACK);
    }

    /// False if the command is to wait no longer.
    fn ring(&mut self, timer: Timer) -> bool {
        self.timers.remove(&timer);
        match timer {
            Timer::Wait if self.is_ending || !self.progress.has_running_tasks() => {}
            Timer::Wait => {
                self.say(format!("First task exited {}s ago", self.conduct.wait));
                self.progress.states().into_iter().for_each(|line| self.say(line));
                self.terminate(SIGKILL as i32);
            }
            Timer::Force => self.force(),
            // It is the reader that is slow, and not the nodes.
            Timer::GiveUp if !self.is_forced && self.printer.is_busy() => self.give_up_after(ABORT_SLACK),
            Timer::GiveUp => {
                // The printer may be what is stuck.
                if !self.conduct.is_viewer {
                    eprintln!("{}: error: Timed out waiting for job step to complete", self.conduct.program);
                }
                return false;
            }
        }
        true
    }

    fn catch(&mut self, Caught { signal, is_for_all }: Caught) {
        match signal {
            SIGWINCH => {
                let size = window_size().ok().filter(|_| self.conduct.has_terminal);
                size.into_iter()
                    .for_each(|size| self.progress.awaited().for_each(|node| self.send(node, Call::Resize(size))));
            }
            SIGCONT => self.say("got SIGCONT"),
            _ if self.conduct.is_viewer => {
                self.is_forced = true;
                self.give_up_after(Duration::ZERO);
            }
            // The tasks have it too, and KillWait to act on it.
            SIGTERM if is_for_all => self.say("forcing job termination"),
            _ if is_for_all => {}
            SIGINT => self.interrupt(),
            SIGTERM | SIGHUP | SIGQUIT => self.force(),
            other => self.signal(other as i32),
        }
    }

    fn interrupt(&mut self) {
        let is_second = self.interrupted.replace(Instant::now()).is_some_and(|first| first.elapsed() < INTERRUPT_TIME);
        let aborts = is_second || self.conduct.quit_on_interrupt;
        if aborts || self.conduct.disable_status {
            self.say(format!("sending Ctrl-C to {}", self.progress.label));
            self.signal(SIGINT as i32);
        } else {
            self.say("interrupt (one more within 1 sec to abort)");
            self.progress.states().into_iter().for_each(|line| self.say(line));
        }
        if aborts {
            self.timers.entry(Timer::Force).or_insert(Instant::now() + INTERRUPT_TIME);
        }
    }
}
