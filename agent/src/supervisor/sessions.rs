//! The supervisor's side of its sessions: a forked process for each command that has called.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use muster_confine::Leaf;
use muster_proto::pb::node_call::Kind as Call;
use muster_proto::pb::node_notice::Kind as Notice;
use muster_proto::pb::{self, EndCause, JobKind};
use muster_proto::step;
use nix::libc::SIGKILL;

use super::usage::Meter;
use crate::forking;
use crate::job::Job;
use crate::processes::{self, Table};
use crate::run::Visit;
use crate::session::{self, Order, Request, Rights};
use crate::steps::{Ledger, Unplaced};
use crate::wire::Wire;

/// Any more callers are dropped, and call again.
const OWNER_SESSIONS: usize = 4096;
const OTHER_SESSIONS: usize = 16;
const ENDING: &str = "Job/step already completing or completed";

/// What the run allows steps to do.
#[derive(Clone, Copy, PartialEq)]
pub enum Gate {
    Open,
    Suspended,
    Closed,
}

#[derive(Clone, Copy, PartialEq)]
enum Tasks {
    Wanted(u32),
    Forking(u32),
    Running(u32),
}

struct Session {
    pid: i32,
    wire: Wire,
    rights: Rights,
    /// A request that waits for its share, and whether srun has been told so.
    waiting: Option<(pb::StepRequest, bool)>,
    booking: Option<u32>,
    tasks: Option<Tasks>,
    /// When the next pulse must have come by.
    pulse_due: Option<Instant>,
}

impl Session {
    /// The session itself cannot kill a process that has become another user.
    fn kill_tasks(&self, job: &Job) {
        if let (Some(Tasks::Forking(id) | Tasks::Running(id)), Some(cgroup)) =
            (self.tasks, job.spec.confinement().cgroup())
        {
            let _ = cgroup.leaf(Leaf::Step(id)).kill();
        }
        let mut tasks = Table::read().trees(&[self.pid]);
        tasks.retain(|process| process.pid != self.pid);
        processes::signal_all(&tasks, SIGKILL);
    }

    fn tell(&mut self, notice: Notice) {
        self.wire.send(&Order { notice: Some(notice.into()), ..Order::default() });
    }
}

/// What has become of the `srun` or `salloc` that an interactive run lasts for.
#[derive(Clone, Copy, PartialEq)]
pub enum Holder {
    Awaited,
    Session(i32),
    Gone,
}

pub struct Sessions {
    all: Vec<Session>,
    /// On the first node.
    ledger: Option<Ledger>,
    /// Whether a waiting request might fit now.
    is_replanning: bool,
    pub meter: Meter,
    pub holder: Option<Holder>,
    pub released: Option<pb::Exit>,
    pub is_out_of_memory: bool,
    /// A step whose processes will not die.
    pub stuck: Option<u32>,
}

impl Sessions {
    pub fn new(job: &Job) -> Self {
        let is_held = job.is_first_node() && job.request.kind() == JobKind::Interactive;
        Self {
            all: Vec::new(),
            ledger: job.is_first_node().then(|| Ledger::of(job)),
            is_replanning: false,
            meter: Meter::sampling_every(job.execution.sample_seconds()),
            holder: is_held.then_some(Holder::Awaited),
            released: None,
            is_out_of_memory: false,
            stuck: None,
        }
    }

    pub fn wires(&self) -> impl Iterator<Item = &Wire> {
        self.all.iter().map(|session| &session.wire)
    }

    pub fn pids(&self) -> Vec<i32> {
        self.all.iter().map(|session| session.pid).collect()
    }

    /// Whether any step of the run has tasks here, or a booking.
    pub fn has_steps(&self) -> bool {
        self.all.iter().any(|session| session.booking.is_some() || session.tasks.is_some())
    }

    /// When the run's `srun` or `salloc` will have been silent for InactiveLimit.
    pub fn inactive_at(&self) -> Option<Instant> {
        self.all.iter().filter_map(|session| session.pulse_due).min()
    }

    /// Whether some tasks are about to be, which a signal would miss.
    pub fn is_forking(&self) -> bool {
        self.all.iter().any(|session| matches!(session.tasks, Some(Tasks::Forking(_))))
    }

    pub fn open(&mut self, job: &Job, visit: Visit, stream: OwnedFd) -> io::Result<()> {
        let rights = Rights::of(job, &visit);
        let most = if rights == Rights::Owner { OWNER_SESSIONS } else { OTHER_SESSIONS };
        if self.all.iter().filter(|session| session.rights == rights).count() < most {
            let (ours, theirs) = UnixStream::pair()?;
            let (wire, kept) = (Wire::new(ours)?, [stream.as_raw_fd(), theirs.as_raw_fd()]);
            let pid = forking::fork(&kept, move || session::serve(job, visit, rights, stream.into(), theirs))?;
            self.all.push(Session { pid, wire, rights, waiting: None, booking: None, tasks: None, pulse_due: None });
        }
        Ok(())
    }

    pub fn order_all(&mut self, order: &Order) {
        self.all.iter_mut().for_each(|session| session.wire.send(order));
    }

    pub fn announce(&mut self, cause: EndCause) {
        self.all.iter_mut().for_each(|session| session.tell(Notice::JobEnding(cause.into())));
    }

    /// Hears every session, and answers those that can now go on.
    pub fn serve(&mut self, job: &Job, lost_nodes: &[String], gate: Gate) {
        for position in 0..self.all.len() {
            for request in self.all[position].wire.receive() {
                self.hear(job, position, request, gate);
            }
        }
        for session in self.all.extract_if(.., |session| !session.wire.is_open).collect::<Vec<_>>() {
            self.close(job, session);
        }
        self.is_replanning |= self.ledger.as_mut().is_some_and(|ledger| ledger.lose(lost_nodes));
        let is_replanning = std::mem::take(&mut self.is_replanning) || gate == Gate::Closed;
        for session in &mut self.all {
            if let Some(ledger) = &mut self.ledger
                && let Some((request, is_told)) = session.waiting.take_if(|(_, is_told)| is_replanning || !*is_told)
            {
                let refused = Err(Unplaced::Refused(ENDING.into()));
                match if gate == Gate::Closed {
                    refused
                } else {
                    ledger.place(&request, jiff::Timestamp::now().as_second())
                } {
                    Ok(plan) => {
                        session.booking = Some(plan.id);
                        session.tell(Notice::Plan(plan));
                    }
                    Err(Unplaced::Refused(cause)) => session.tell(Notice::Refusal(cause)),
                    Err(Unplaced::Busy) => {
                        session.waiting = Some((request, true));
                        if !is_told {
                            session.tell(Notice::Busy(pb::Empty {}));
                        }
                    }
                }
            }
            match (session.tasks, gate) {
                (Some(Tasks::Wanted(id)), Gate::Open) => {
                    session.tasks = Some(Tasks::Forking(id));
                    session.wire.send(&Order { proceed: Some(job.spec.confinement().clone()), ..Order::default() });
                }
                (Some(Tasks::Wanted(_)), Gate::Closed) => {
                    session.tasks = None;
                    session.tell(Notice::Refusal(ENDING.into()));
                }
                _ => {}
            }
        }
    }

    fn hear(&mut self, job: &Job, position: usize, request: Request, gate: Gate) {
        let mut answer = request.call.and_then(|call| self.answer(job, position, call.kind?, gate));
        if let Some(id) = request.begin {
            answer = self.check_begin(job, id).err().map(|cause| Notice::Refusal(cause.into()));
            self.all[position].tasks = answer.is_none().then_some(Tasks::Wanted(id));
        }
        let session = &mut self.all[position];
        if let Some(answer) = answer {
            session.tell(answer);
        }
        // Tasks that were forked after the job was told to end have missed its signal.
        if request.kill || request.forked.is_some() && gate == Gate::Closed {
            session.kill_tasks(job);
        }
        if let (Some(forked), Some(Tasks::Forking(id))) = (request.forked, session.tasks) {
            session.tasks = Some(Tasks::Running(id));
            self.meter.started(id, &forked.name, forked.cpus, forked.tasks);
        }
        if let Some(outcome) = request.ended
            && let Some(Tasks::Forking(id) | Tasks::Running(id)) = session.tasks.take()
        {
            self.stuck = self.stuck.or(request.is_stuck.then_some(id));
            self.end_step(job, id, Some(outcome));
        }
    }

    fn check_begin(&self, job: &Job, id: u32) -> Result<(), &'static str> {
        let has_id = |session: &Session| matches!(session.tasks, Some(Tasks::Wanted(its) | Tasks::Forking(its) | Tasks::Running(its)) if its == id);
        if id == step::BATCH || self.all.iter().any(has_id) {
            return Err("Duplicate job step id");
        }
        // The script and the interactive step do not count.
        let most = job.step_config().max_steps as usize;
        if most > 0 && self.meter.count() >= most + 2 { Err(Unplaced::STEP_LIMIT) } else { Ok(()) }
    }

    fn answer(&mut self, job: &Job, position: usize, call: Call, gate: Gate) -> Option<Notice> {
        let session = &mut self.all[position];
        let refuse = |cause: &str| Some(Notice::Refusal(cause.into()));
        match (call, &self.ledger) {
            (Call::Measure(id), _) => {
                self.meter.sample();
                let usage = self.meter.live(id).map(|(_, tasks)| pb::StepUsage { tasks: tasks.clone() });
                usage.map(Notice::Usage).or_else(|| refuse(session::NO_SUCH_STEP))
            }
            (_, None) => refuse("this is not the job's first node"),
            (Call::List(_), Some(ledger)) => {
                let script = self.meter.live(step::BATCH).map(|(summary, _)| ledger.script(summary.started));
                Some(Notice::Steps(pb::StepList { steps: ledger.plans().cloned().chain(script).collect() }))
            }
            (Call::Pulse(seconds), _) => {
                session.pulse_due = Some(Instant::now() + Duration::from_secs(seconds.into()));
                None
            }
            (Call::Release(release), _) => {
                self.is_out_of_memory |= release.out_of_memory;
                if self.holder == Some(Holder::Session(session.pid)) {
                    self.released = Some(release.exit.unwrap_or_default());
                }
                Some(Notice::Finished(pb::Empty {}))
            }
            (_, _) if gate == Gate::Closed => refuse(ENDING),
            (Call::Hold(_), _) if self.holder != Some(Holder::Awaited) => refuse("the job is not waiting to be held"),
            (Call::Hold(_), _) => {
                self.holder = Some(Holder::Session(session.pid));
                Some(outline(job))
            }
            (Call::Describe(_), _) => Some(outline(job)),
            (Call::Place(request), _) if session.booking.is_none() => {
                session.waiting = Some((request, false));
                None
            }
            _ => refuse("that cannot be asked now"),
        }
    }

    fn close(&mut self, job: &Job, session: Session) {
        if let Some(Tasks::Forking(id) | Tasks::Running(id)) = session.tasks {
            // Its tasks are this process's children by now, unless they have ended.
            let ours: BTreeSet<i32> = processes::descendants().iter().map(|process| process.pid).collect();
            let tasks = self.meter.live(id).into_iter().flat_map(|(_, tasks)| tasks).map(|task| task.pid as i32);
            processes::signal_all(
                &Table::read().trees(&tasks.filter(|pid| ours.contains(pid)).collect::<Vec<_>>()),
                SIGKILL,
            );
            self.end_step(job, id, None);
        }
        if let Some((ledger, id)) = self.ledger.as_mut().zip(session.booking) {
            ledger.release(id);
            self.is_replanning = true;
        }
        if self.holder == Some(Holder::Session(session.pid)) {
            self.holder = Some(Holder::Gone);
        }
    }

    fn end_step(&mut self, job: &Job, id: u32, outcome: Option<pb::StepSummary>) {
        self.is_out_of_memory |= outcome.as_ref().is_some_and(|outcome| outcome.cause() == EndCause::OutOfMemory);
        self.meter.ended(id, outcome);
        if let Some(cgroup) = job.spec.confinement().cgroup() {
            // Whatever stays goes with the run's cgroup.
            let _ = cgroup.leaf(Leaf::Step(id)).remove();
        }
        job.dir.forget_step(id);
    }
}

fn outline(job: &Job) -> Notice {
    Notice::Job(pb::JobOutline {
        job: Some(job.view.clone()),
        cluster_name: job.spec.cluster.clone(),
        steps: Some(job.step_config()),
        kill_wait: job.spec.control.kill_wait,
        addresses: job.spec.launch.addresses.clone(),
    })
}
