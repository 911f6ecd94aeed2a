//! Getting a job for `srun` or `salloc`, and seeing to it that the job does not outlive them.

use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant};

use itertools::Itertools;
use muster_proto::pb::job_change::Action;
use muster_proto::pb::{self, AllocationWait, JobState, Reason, change_request::Change, query_request::Query};
use muster_slurm::errors;
use muster_slurm::options::{Error, JobOptions};
use nix::libc;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use nix::unistd::{self, ForkResult};

use super::submission::{refusal_lines, tell};
use crate::client::{self, Client};
use crate::steps::{self, Signals};

const PROMPT_ANSWER: Duration = Duration::from_millis(200);
const OUTAGE_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Wish<'a> {
    pub program: &'static str,
    /// How Slurm's line on a failure begins.
    pub failure: &'static str,
    pub options: &'a JobOptions,
    /// The longest wait for the job to start.
    pub immediate: Option<u32>,
}

pub(super) struct Granted {
    pub id: u64,
    pub allocation: pb::Allocation,
    /// To be dismissed once the job's first node has taken over its watch.
    pub shepherd: Option<Shepherd>,
}

enum Waited {
    Answer(Box<pb::Allocation>),
    Interrupted,
    TimedOut,
}

impl Wish<'_> {
    fn tell(&self, line: impl AsRef<str>) {
        tell(self.program, self.options, [line]);
    }

    pub fn failed(&self, cause: impl std::fmt::Display) -> Error {
        Error::Failed(format!("{}: {cause}", self.failure))
    }

    /// Returns once the job can start steps. `None` if a signal ended the wait.
    pub fn acquire(&self, client: &Client, submission: pb::Submission) -> Result<Option<Granted>, Error> {
        let outcome = client.change(Change::Submit(submission)).map_err(|error| self.failed(error))?;
        if let Some(refusal) = &outcome.refusal {
            return Err(Error::Failed(outcome.notes.iter().chain([&refusal_lines(self.failure, refusal)]).join("\n")));
        }
        tell(self.program, self.options, &outcome.notes);
        let (id, signals) =
            (outcome.job_id, Signals::catch(&[SIGINT, SIGTERM, SIGHUP, SIGQUIT]).map_err(|e| self.failed(e))?);
        let deadline = self.immediate.map(|seconds| Instant::now() + Duration::from_secs(seconds.into()));
        let (mut shepherd, mut obstacle, mut is_pending) = (None, None, false);
        loop {
            let wait = if shepherd.is_none() { AllocationWait::Planned } else { AllocationWait::Ready };
            let waited = match shepherd.is_none().then(|| prompt_answer(client, id)).flatten() {
                Some(allocation) => Waited::Answer(allocation.into()),
                None => self.wait(id, wait, &signals, deadline.filter(|_| is_pending))?,
            };
            let allocation = match waited {
                Waited::Answer(allocation) => *allocation,
                waited => {
                    if self.program == "salloc" || matches!(waited, Waited::Interrupted) {
                        self.tell_revoked(id);
                    }
                    // A second signal now ends this process, and leaves the cancelling to the shepherd.
                    drop(signals);
                    cancel(client, id).map_err(|error| self.failed(error))?;
                    shepherd.into_iter().for_each(Shepherd::dismiss);
                    let busy = self.failed(obstacle.unwrap_or("Requested nodes are busy"));
                    return if matches!(waited, Waited::Interrupted) { Ok(None) } else { Err(busy) };
                }
            };
            let job = allocation.job.as_ref();
            let was_pending = is_pending;
            is_pending = job.and_then(|job| job.record.as_ref()).is_some_and(|job| job.state() == JobState::Pending);
            if is_pending && !was_pending {
                obstacle = job.and_then(|job| job.outlook.as_ref()).and_then(|outlook| obstacle_text(outlook.reason()));
                if self.immediate != Some(1) {
                    obstacle.into_iter().for_each(|text| self.tell(text));
                    if self.program == "salloc" {
                        self.tell(format!("Pending job allocation {id}"));
                    }
                    self.tell(format!("job {id} queued and waiting for resources"));
                }
            }
            match steps::contact(&allocation) {
                Err(steps::Error::Pending) => {}
                Err(error) => {
                    self.tell_revoked(id);
                    return Err(self.failed(error));
                }
                Ok(_) => {
                    if was_pending && self.immediate != Some(1) {
                        self.tell(format!("job {id} has been allocated resources"));
                    }
                    if allocation.ready {
                        steps::start_pulse(&allocation).map_err(|error| self.failed(error))?;
                        return Ok(Some(Granted { id, allocation, shepherd }));
                    }
                }
            }
            if shepherd.is_none() {
                shepherd = Some(Shepherd::start(id).map_err(|error| self.failed(error))?);
            }
        }
    }

    pub fn tell_revoked(&self, id: u64) {
        self.tell(format!("Job allocation {id} has been revoked{}", if self.program == "salloc" { "." } else { "" }));
    }

    /// Asks on another thread, so that this one can hear signals. The job outlives any outage, and so does the wait.
    fn wait(
        &self,
        job: u64,
        wait: AllocationWait,
        signals: &Signals,
        deadline: Option<Instant>,
    ) -> Result<Waited, Error> {
        let (answered, asking) = io::pipe().map_err(|error| self.failed(error))?;
        let program = self.program;
        let asker = thread::spawn(move || {
            let (_asking, client, mut in_outage) = (asking, Client::from_env(), false);
            loop {
                match client.query(Query::Allocation(pb::AllocationQuery { job, wait: wait.into() }), false) {
                    Ok(pb::QueryReply { refusal: Some(refusal), .. }) => return Err(super::refusal_text(&refusal)),
                    Ok(reply) => return Ok(reply.allocation.unwrap_or_default()),
                    Err(client::Error::Failed(cause)) => return Err(cause),
                    Err(_) if std::mem::replace(&mut in_outage, true) => thread::sleep(OUTAGE_PAUSE),
                    Err(_) => eprintln!("{program}: {}; still waiting for job {job}", errors::NO_CONTROLLER),
                }
            }
        });
        loop {
            let mut watched = [answered.as_fd(), signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            let left = deadline.map(|at| at.saturating_duration_since(Instant::now()).into());
            let ready = ppoll(&mut watched, left, None);
            if signals.take().is_some() {
                return Ok(Waited::Interrupted);
            } else if watched[0].any() == Some(true) {
                let answer = asker.join().expect("asking does not panic");
                return answer.map(|allocation| Waited::Answer(allocation.into())).map_err(|cause| self.failed(cause));
            } else if ready == Ok(0) {
                return Ok(Waited::TimedOut);
            }
        }
    }
}

/// Most answers come at once, and are not worth a thread. Nor do they need a read barrier: nothing of a
/// job is older than its submission, so a replica that has the job at all is recent enough.
fn prompt_answer(client: &Client, job: u64) -> Option<pb::Allocation> {
    let query = Query::Allocation(pb::AllocationQuery { job, wait: AllocationWait::Planned.into() });
    let ask = |stale| client.query_briefly(query.clone(), stale, PROMPT_ANSWER);
    ask(true)?.allocation.or_else(|| ask(false)?.allocation)
}

fn obstacle_text(reason: Reason) -> Option<&'static str> {
    use Reason::*;
    match reason {
        PartitionNodeLimit | PartitionTimeLimit | PartitionConfig | PartitionDown | PartitionInactive => {
            Some("Requested partition configuration not available now")
        }
        NodesUnavailable => Some("Required node not available (down, drained or reserved)"),
        _ => Option::None,
    }
}

pub(super) fn cancel(client: &Client, id: u64) -> Result<(), client::Error> {
    let change =
        pb::JobChange { targets: vec![muster_proto::JobId(id).into()], action: Some(Action::Cancel(pb::Empty {})) };
    client.change(Change::Jobs(change)).map(drop)
}

/// A process that cancels a waiting job if this one ends without dismissing it, even by SIGKILL.
pub(super) struct Shepherd(PipeWriter, unistd::Pid);

impl Shepherd {
    /// Only while this process has one thread.
    fn start(id: u64) -> io::Result<Self> {
        let (mut reader, writer) = io::pipe()?;
        // SAFETY: no other thread can hold a lock, so the child may do anything.
        if let ForkResult::Parent { child } = unsafe { unistd::fork() }? {
            return Ok(Self(writer, child));
        }
        drop(writer);
        let _ = unistd::setsid();
        if reader.read(&mut [0]).is_ok_and(|count| count == 0) {
            let _ = cancel(&Client::from_env(), id);
        }
        // SAFETY: `_exit` ends the process, and runs none of the clean-up that belongs to its parent.
        unsafe { libc::_exit(0) }
    }

    pub fn dismiss(mut self) {
        if self.0.write_all(&[0]).is_ok() {
            let _ = nix::sys::wait::waitpid(self.1, None);
        }
    }
}
