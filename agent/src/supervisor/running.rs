//! A run between its prolog and its epilog. The supervisor is a subreaper meanwhile, so it inherits
//! every process that the job orphans, and the run is over exactly when it has no children.

use std::time::{Duration, Instant};

use anyhow::Context;
use muster_confine::Leaf;
use muster_proto::pb::{self, EndCause, JobKind, RunDone};
use muster_proto::step;
use muster_slurm::job_env::Variables;
use nix::libc::SIGKILL;
use nix::sys::prctl;
use nix::unistd::Pid;

use super::agents::Agents;
use super::errand::Errand;
use super::lifecycle::{Lifecycle, Step};
use super::members::{Members, is_cgroup_empty};
use super::script::{Launched, Script};
use super::sessions::{Gate, Holder, Sessions};
use crate::forking::{self, Reaped};
use crate::job::Job;
use crate::processes::{self, Table};
use crate::run::done;
use crate::session::Order;
use crate::{boot_clock, programs};

/// For the `srun` or `salloc` of an interactive run to call, which may take it a failover.
const CLAIM_WAIT: Duration = Duration::from_secs(30);
/// For sessions to pass on their last output, once the job's processes are being killed.
const LINGER: Duration = Duration::from_secs(5);
/// A holder's session closes its socket just before it exits. Waiting for that spares a look through `/proc`.
const EXIT_WAIT: Duration = Duration::from_millis(5);
/// For a last line to reach the job's output.
const NOTICE_WAIT: Duration = Duration::from_secs(2);
/// Slurm shows a job that ran out of memory with this signal.
const OUT_OF_MEMORY: pb::Exit = pb::Exit { code: 0, signal: 125 };

pub struct Running<'a> {
    job: &'a mut Job,
    agents: &'a mut Agents,
    lifecycle: Lifecycle,
    sessions: Sessions,
    /// Until its process has ended.
    script: Option<Launched>,
    /// The process that is writing the notice.
    announcer: Option<i32>,
    /// The process that is running the script's TaskEpilog.
    task_epilog: Option<i32>,
    started: Instant,
    killing_since: Option<Instant>,
    is_suspended: bool,
    /// Set when the script has ended, or the holder has gone.
    result: Option<RunDone>,
}

impl<'a> Running<'a> {
    pub fn start(job: &'a mut Job, agents: &'a mut Agents) -> anyhow::Result<Self> {
        job.spec.confinement = agents.moved.take().or(job.spec.confinement.take());
        job.spec.confinement().create_cgroup().context("cannot make a cgroup")?;
        prctl::set_child_subreaper(true)?;
        let has_script = job.is_first_node() && job.request.kind() == JobKind::Batch;
        let script = has_script.then(|| Script(job).launch()).transpose()?;
        let mut sessions = Sessions::new(job);
        if let Some(script) = &script {
            let task = pb::TaskUsage { pid: script.pid as u32, ..Default::default() };
            sessions.meter.started(
                step::BATCH,
                "batch",
                job.shares().first().map_or(0, |share| share.cpus),
                vec![task],
            );
        }
        let started = Instant::now();
        let lifecycle =
            Lifecycle::new(started, job.request.warning_signal).warn_if_preempted(job.execution.warn_preempted);
        let (announcer, killing_since, result) = (None, None, None);
        Ok(Self {
            job,
            agents,
            lifecycle,
            sessions,
            script,
            announcer,
            task_epilog: None,
            started,
            killing_since,
            is_suspended: false,
            result,
        })
    }

    pub fn watch(mut self) -> RunDone {
        loop {
            let (reaped, has_children) = forking::reap();
            reaped.into_iter().for_each(|child| self.child_ended(child));
            self.serve();
            let is_gone = !has_children && self.sessions.pids().is_empty();
            if is_gone && self.lifecycle.is_killing() && is_cgroup_empty(self.job.spec.confinement()) {
                return self.finish();
            }
            self.obey();
            self.keep_time();
            self.agents.news.suspended = self.lifecycle.suspended().unwrap_or(0);
            self.agents.lease_alarm.set(self.lifecycle.lease_ends());
            let claim = (self.sessions.holder == Some(Holder::Awaited)).then_some(self.started + CLAIM_WAIT);
            let claim = claim.filter(|_| self.result.is_none());
            let times = [self.lifecycle.wake_at(), self.sessions.meter.sample_at, claim, self.inactive_at()];
            self.agents.listen(self.sessions.wires(), times.into_iter().flatten().min());
        }
    }

    fn inactive_at(&self) -> Option<Instant> {
        let is_held = matches!(self.sessions.holder, Some(Holder::Session(_)));
        self.sessions.inactive_at().filter(|_| is_held && self.result.is_none() && self.lifecycle.is_running())
    }

    fn members(&self) -> Members<'_> {
        let helpers = self.sessions.pids().into_iter().chain(self.announcer).collect();
        Members { cgroup: self.job.spec.confinement().cgroup(), helpers }
    }

    fn serve(&mut self) {
        let control = &self.agents.control;
        let is_stopping = control.kill || control.order.stop.as_ref().is_some_and(|stop| stop.grace == 0);
        let gate = match control.order.suspension {
            _ if is_stopping || !self.lifecycle.admits_steps() => Gate::Closed,
            0 if !self.is_suspended => Gate::Open,
            _ => Gate::Suspended,
        };
        for (visit, stream) in self.agents.visits.drain(..).filter(|_| !self.lifecycle.is_killing()) {
            // A caller that is dropped calls again.
            let _ = self.sessions.open(self.job, visit, stream);
        }
        self.sessions.serve(self.job, &self.agents.control.order.lost_nodes, gate);
        let confinement = self.job.spec.confinement();
        self.agents.answer_logins(|pid| {
            let adopt =
                || confinement.create_leaf(Leaf::Extern, None)?.map_or(Ok(()), |it| it.adopt(Pid::from_raw(pid)));
            gate == Gate::Open && adopt().is_ok()
        });
    }

    fn obey(&mut self) {
        let now = Instant::now();
        if let Some(moved) = self.agents.moved.take().filter(|moved| moved != self.job.spec.confinement()) {
            let processes = self.members().pids();
            // The run is better off on CPUs that it shares than ended.
            let _ = self.job.spec.confinement.get_or_insert_default().move_to(moved, &processes);
        }
        if self.agents.is_terminated {
            self.lifecycle.abandon(now);
        }
        let steps = self.lifecycle.obey(&self.agents.control, now);
        self.perform(steps);
        if self.lifecycle.is_suspending() != self.is_suspended {
            self.is_suspended = !self.is_suspended;
            self.sessions.order_all(&Order { suspended: Some(self.is_suspended), ..Order::default() });
            self.serve();
        }
        match self.sessions.holder.filter(|_| self.result.is_none()) {
            Some(Holder::Gone) if self.sessions.released.is_some() => self.holder_left(None),
            Some(Holder::Gone) => self.holder_left(Some("its srun or salloc has died")),
            Some(Holder::Awaited) if now >= self.started + CLAIM_WAIT => {
                self.holder_left(Some("its srun or salloc never took it up"))
            }
            Some(_) if self.inactive_at().is_some_and(|at| at <= now) => {
                self.lifecycle.end_for(EndCause::TimeLimit, now);
                self.result = Some(done(EndCause::TimeLimit, "its srun or salloc was silent for InactiveLimit"));
            }
            _ => {}
        }
    }

    fn keep_time(&mut self) {
        let now = Instant::now();
        let steps = self.lifecycle.check_lease(boot_clock::now(), now);
        self.perform(steps);
        let steps = self.lifecycle.advance(now);
        self.perform(steps);
        // Steps get their KillWait even if the script has not waited for them.
        let is_done = self.lifecycle.is_terminating() && self.script.is_none() || self.result.is_some();
        if is_done && self.task_epilog.is_none() && !self.sessions.has_steps() && !self.lifecycle.is_killing() {
            self.lifecycle.kill(now + EXIT_WAIT);
        }
        if self.sessions.meter.sample_at.is_some_and(|at| at <= now) {
            self.sessions.meter.sample();
        }
        if let Some(id) = self.sessions.stuck {
            self.report_stuck(&format!("step {}.{}", self.job.spec.id.job, step::Name(id)));
        }
    }

    fn holder_left(&mut self, fault: Option<&str>) {
        let cause = self.lifecycle.cause();
        self.result = Some(match fault.filter(|_| cause == EndCause::Exited) {
            Some(fault) => done(EndCause::Cancelled, fault),
            None => RunDone { exit: self.sessions.released, ..done(cause, self.lifecycle.detail()) },
        });
        if self.sessions.has_steps() {
            self.lifecycle.wind_up(Instant::now());
        }
    }

    fn child_ended(&mut self, child: Reaped) {
        let now = Instant::now();
        if self.announcer.take_if(|pid| *pid == child.pid).is_some() {
            self.lifecycle.announced(now);
        }
        if self.task_epilog.take_if(|pid| *pid == child.pid).is_some() {
            self.script_over();
        }
        let Some(mut script) = self.script.take_if(|script| script.pid == child.pid) else { return };
        let mut result = script.report();
        if result.cause() == EndCause::Exited {
            let detail =
                Some(self.lifecycle.detail()).filter(|text| !text.is_empty()).map_or(result.detail, Into::into);
            result = RunDone { exit: Some(child.exit), ..done(self.lifecycle.cause(), detail) };
        }
        let cause = match self.lifecycle.cause() {
            _ if self.oom_kills() > 0 => EndCause::OutOfMemory,
            EndCause::TimeLimit => EndCause::TimeLimit,
            _ if self.lifecycle.is_running() => EndCause::Exited,
            _ => EndCause::Cancelled,
        };
        let outcome = pb::StepSummary {
            exit: Some(child.exit),
            cause: cause.into(),
            usage: Some(child.usage),
            ..Default::default()
        };
        self.sessions.meter.ended(step::BATCH, Some(outcome));
        let has_epilog =
            !self.job.execution.task_epilog.is_empty() && result.is_jobs_own() && !self.lifecycle.is_killing();
        self.result = Some(result);
        self.task_epilog = has_epilog.then(|| Script(self.job).start_epilog().ok()).flatten();
        if self.task_epilog.is_none() {
            self.script_over();
        }
    }

    fn script_over(&mut self) {
        if self.lifecycle.is_running() || !self.sessions.has_steps() {
            self.lifecycle.kill(Instant::now());
        }
    }

    /// Of the script's own processes.
    fn oom_kills(&self) -> u64 {
        self.job.spec.confinement().cgroup().map_or(0, |cgroup| cgroup.leaf(Leaf::Step(step::BATCH)).oom_kills())
    }

    fn perform(&mut self, steps: Vec<Step>) {
        for step in steps {
            match step {
                Step::SignalAll(SIGKILL) if self.lifecycle.is_killing() => self.kill(false),
                Step::SignalAll(number) => self.members().signal(number),
                Step::SignalScript(number) => {
                    self.script.iter().for_each(|script| processes::signal(script.pid, number))
                }
                Step::SignalSteps(number) => {
                    let sessions = self.sessions.pids();
                    let mut tasks = Table::read().trees(&sessions);
                    tasks.retain(|process| !sessions.contains(&process.pid));
                    processes::signal_all(&tasks, number);
                }
                Step::KillJob => self.kill(true),
                Step::Announce(cause) => self.announce(cause),
                // Tasks that are still being forked would be missed.
                Step::Freeze { force } if self.members().freeze(force) && !self.sessions.is_forking() => {
                    self.lifecycle.stopped()
                }
                Step::Freeze { .. } => {}
            }
        }
    }

    fn kill(&mut self, spares_notice: bool) {
        if self.killing_since.is_none() {
            self.sessions.order_all(&Order { over: true, ..Order::default() });
        }
        let waited = self.killing_since.get_or_insert_with(Instant::now).elapsed();
        let mut members = self.members();
        members.helpers.retain(|&pid| waited < LINGER && (spares_notice || Some(pid) != self.announcer));
        members.signal(SIGKILL);
        let patience = Duration::from_secs(self.job.execution.unkillable_timeout.into());
        if !patience.is_zero()
            && waited > patience
            && self.agents.news.stuck.is_empty()
            && let Some(process) = self.members().list().first()
        {
            self.report_stuck(&format!("process {} of job {}", process.pid, self.job.spec.id.job));
        }
    }

    fn report_stuck(&mut self, what: &str) {
        if !self.agents.news.stuck.is_empty() {
            return;
        }
        self.agents.news.stuck = format!("Kill task failed: {what} outlived SIGKILL");
        if self.lifecycle.is_killing() {
            let so_far = || done(self.lifecycle.cause(), self.lifecycle.detail());
            self.agents.news.ending = Some(self.result.clone().unwrap_or_else(so_far));
        }
        let job = &*self.job;
        if !job.execution.unkillable_program.is_empty() {
            let mut env = Variables::default();
            env.set("SLURM_JOB_ID", job.spec.id.job.to_string());
            env.set("SLURMD_NODENAME", job.spec.node.as_str());
            // It must not count as the job's, so its parent leaves it to init.
            let _ = prctl::set_child_subreaper(false);
            let errand = Errand::<()>::start(|| {
                let run = || drop(programs::run(&mut programs::command(&job.execution.unkillable_program, &env), 0));
                forking::fork(&[], run).map(drop).map_err(|errno| errno.to_string())
            });
            errand.into_iter().for_each(Errand::wait);
            let _ = prctl::set_child_subreaper(true);
        }
    }

    fn announce(&mut self, cause: EndCause) {
        self.sessions.announce(cause);
        let job = &*self.job;
        if self.script.is_some() {
            let lease = if self.lifecycle.is_fenced() { ": THE NODE'S LEASE RAN OUT" } else { "" };
            let what = format!("JOB {}", job.spec.id.job);
            let write = || Script(job).append(&format!("{}{lease} ***", job.cancellation(&what, cause)));
            self.announcer = forking::fork(&[], write).ok();
        }
        if self.announcer.is_none() {
            self.lifecycle.announced(Instant::now());
        }
    }

    fn finish(mut self) -> RunDone {
        let _ = prctl::set_child_subreaper(false);
        self.agents.lease_alarm.set(None);
        let mut result = self.result.take().unwrap_or_else(|| done(self.lifecycle.cause(), self.lifecycle.detail()));
        let (kills, job) = (self.oom_kills(), &*self.job);
        let has_failed = result.exit.is_some_and(|exit| exit.status() != 0);
        if result.cause() == EndCause::Exited && (kills > 0 || self.sessions.is_out_of_memory && has_failed) {
            result = RunDone { exit: Some(OUT_OF_MEMORY), ..done(EndCause::OutOfMemory, "") };
        }
        if let Some(cgroup) = job.spec.confinement().cgroup() {
            // The agent tries again when it forgets the run.
            let _ = cgroup.remove();
        }
        if kills > 0 {
            let notice = Errand::start(|| {
                Script(job).append(&job.oom_notice(step::BATCH, kills));
                Ok(())
            });
            let until = Instant::now() + NOTICE_WAIT;
            let _ = notice.and_then(|errand| errand.finish(self.agents, |_| Some(until)));
        }
        result.steps = std::mem::take(&mut self.sessions.meter.ended).into_values().collect();
        if let Some(stuck) = Some(&self.agents.news.stuck).filter(|reason| !reason.is_empty()) {
            result.drain_reason.clone_from(stuck);
        }
        result
    }
}
