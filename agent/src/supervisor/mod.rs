//! The process that owns one run on one node: `muster-agent supervise`.
//!
//! It looks the owner up, runs the prolog, runs the job, and runs the epilog. It needs neither its
//! agent nor a replica to start steps, or to enforce the time limit and the lease. It has one thread,
//! sleeps until a signal, a message or a deadline, and leaves whatever might hang to a child.

mod agents;
mod errand;
mod lifecycle;
mod login_shell;
mod members;
mod pam;
mod running;
mod script;
mod sessions;
mod usage;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use anyhow::Context;
use muster_proto::pb::{EndCause, RunDone};
use muster_slurm::job_env;
use muster_slurm::programs::matching;
use nix::poll::{PollTimeout, poll};
use nix::sys::prctl;
use nix::unistd;

use self::agents::Agents;
use self::errand::Errand;
use self::lifecycle::{ENDED_ON_NODE, LEASE_OVER};
use self::running::Running;
use crate::job::Job;
use crate::processes::Session;
use crate::run::{Charge, done};
use crate::spool::RunDir;
use crate::users::Owner;
use crate::wire::Wire;
use crate::{boot_clock, forking, programs};

/// For the agent to say more, when the lease in a run's record is over.
const RENEWAL_WAIT: Duration = Duration::from_secs(1);
/// Before each look-up of the owner.
const LOOKUP_PAUSES: [Duration; 4] =
    [Duration::ZERO, Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(4)];
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(30);

/// Waits to be given a run, takes it to its end, and leaves the result in its directory.
pub fn supervise() -> anyhow::Result<()> {
    forking::close_descriptors(&[]);
    let Some((dir, listener)) = await_charge().context("only an agent can start a supervisor")? else {
        return Ok(());
    };
    let mut agents = Agents::new(listener)?;
    let result = match prepare(&dir) {
        Ok(mut job) => {
            agents.control = job.spec.control.clone();
            run(&mut job, &mut agents).unwrap_or_else(|result| result)
        }
        Err(error) => done(EndCause::NodeCannotLaunch, format!("{error:#}")),
    };
    dir.write_result(&result).context("cannot write the run's result")
}

/// Standard input is a socket to the agent. None if that closes it first.
fn await_charge() -> anyhow::Result<Option<(RunDir, UnixListener)>> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.local_addr()?;
    let mut agent = Wire::new(socket)?;
    unistd::dup2_stdin(File::open("/dev/null")?)?;
    prctl::set_name(c"muster-spare")?;
    while agent.is_open {
        let _ = poll(&mut [agent.watched()], PollTimeout::NONE);
        if let Some(Charge { dir }) = agent.receive().pop() {
            let listener = agent.take_descriptor().context("the run came without its socket")?;
            return Ok(Some((RunDir(OsString::from_vec(dir).into()), listener.into())));
        }
    }
    Ok(None)
}

fn prepare(dir: &RunDir) -> anyhow::Result<Job> {
    unistd::setsid()?;
    prctl::set_name(c"muster-run")?;
    let job = Job::new(dir.clone(), dir.spec().context("cannot read the run's record")?)?;
    dir.write_session(&Session::current(job.user.uid)?).context("cannot write to the spool")?;
    Ok(job)
}

fn run(job: &mut Job, agents: &mut Agents) -> Result<RunDone, RunDone> {
    job.owner = job.spec.owner.take().map_or_else(|| look_up_owner(job, agents), Ok)?;
    // An order to stop may have come already.
    idle(agents, Some(Instant::now()));
    let mut result = prolog(job, agents).and_then(|()| in_session(job, agents)).unwrap_or_else(|result| result);
    if let Err(cause) = epilog(job, agents, &result) {
        result.drain_reason = format!("Epilog error: {cause}");
    }
    Ok(result)
}

/// All between the prolog and the epilog. The session opens first, since the lease may run out while it does.
fn in_session(job: &mut Job, agents: &mut Agents) -> Result<RunDone, RunDone> {
    let node_fault = |error: anyhow::Error| done(EndCause::NodeCannotLaunch, format!("{error:#}"));
    let session = job.execution.use_pam.then(|| pam::Session::open(job, agents));
    let session = session.transpose().context("cannot open a PAM session").map_err(node_fault)?;
    let ran = await_turn(agents).and_then(|()| Running::start(job, agents).map(Running::watch).map_err(node_fault));
    if let Some(session) = session {
        // If this process dies meanwhile, the job must not be taken for lost and run again.
        let _ = job.dir.write_result(ran.as_ref().unwrap_or_else(|result| result));
        session.close(agents);
    }
    ran
}

/// Fails with the result of a run that is not to start after all.
fn still_wanted(agents: &Agents) -> Result<(), RunDone> {
    if agents.control.kill || agents.is_terminated {
        return Err(done(EndCause::NodeFailure, ENDED_ON_NODE));
    }
    agents.control.order.stop.as_ref().map_or(Ok(()), |_| Err(RunDone::default()))
}

/// Waits while nothing of the job runs, so that a suspension takes effect at once.
fn idle(agents: &mut Agents, until: Option<Instant>) {
    if agents.news.ending.is_some() {
        agents.visits.clear();
    }
    agents.news.suspended = agents.control.order.suspension;
    agents.listen([], until);
    agents.answer_logins(|_| false);
}

fn look_up_owner(job: &Job, agents: &mut Agents) -> Result<Owner, RunDone> {
    let mut failure = String::new();
    for pause in LOOKUP_PAUSES {
        let start = Instant::now() + pause;
        while Instant::now() < start {
            idle(agents, Some(start));
            still_wanted(agents)?;
        }
        let deadline = Instant::now() + LOOKUP_TIMEOUT;
        let errand = Errand::start(|| Owner::look_up(&job.user));
        match errand.and_then(|errand| {
            errand.finish(agents, |agents| still_wanted(agents).map_or(Some(start), |()| Some(deadline)))
        }) {
            Ok(owner) => return Ok(owner),
            Err(cause) => failure = cause,
        }
    }
    still_wanted(agents)?;
    Err(done(EndCause::UnknownUser, format!("cannot look up {} (uid {}): {failure}", job.user.name, job.user.uid)))
}

fn prolog(job: &Job, agents: &mut Agents) -> Result<(), RunDone> {
    if agents.control.order.prolog {
        let env = job_env::site_program(&job.spec.launch, &job.spec.cluster, &job.spec.node, "prolog_slurmd");
        let errand = site_programs(job, &job.execution.prolog, env, job.execution.prolog_timeout);
        // A run that is no longer wanted gives its prolog KillWait to finish.
        let mut deadline = None;
        let outcome = errand.and_then(|errand| {
            errand.finish(agents, |agents| {
                let wait = Duration::from_secs(agents.control.kill_wait.into());
                still_wanted(agents).err().map(|_| *deadline.get_or_insert(Instant::now() + wait))
            })
        });
        still_wanted(agents)?;
        outcome.map_err(|cause| done(EndCause::PrologFailed, cause))?;
        agents.news.ready = true;
    }
    Ok(())
}

fn epilog(job: &Job, agents: &mut Agents, result: &RunDone) -> Result<(), String> {
    if job.execution.epilog.is_empty() {
        return Ok(());
    }
    // If this process dies in the epilog, the job must not be taken for lost and run again.
    let _ = job.dir.write_result(result);
    agents.news.ending = Some(RunDone { steps: Vec::new(), ..result.clone() });
    let mut env = job_env::site_program(&job.spec.launch, &job.spec.cluster, &job.spec.node, "epilog_slurmd");
    if let Some(exit) = result.exit {
        env.set("SLURM_JOB_EXIT_CODE2", format!("{}:{}", exit.code, exit.signal));
    }
    site_programs(job, &job.execution.epilog, env, job.execution.epilog_timeout)?.finish(agents, |_| None)
}

fn site_programs(
    job: &Job,
    patterns: &[String],
    mut env: job_env::Variables,
    limit: u32,
) -> Result<Errand<()>, String> {
    env.set("MUSTER_SOCKET", job.spec.socket.as_slice());
    env.set("SLURM_CONF", job.spec.conf.as_slice());
    Errand::start(|| {
        let turn = job.execution.serial_prologs.then(|| job.dir.take_turn());
        let _turn = turn.transpose().map_err(|error| format!("cannot lock the spool: {error}"))?;
        for pattern in patterns {
            for program in matching(pattern)? {
                programs::run(&mut programs::command(program, &env), limit)?;
            }
        }
        Ok(())
    })
}

/// Until every node's prolog has passed, and the run is under a lease if it needs one.
fn await_turn(agents: &mut Agents) -> Result<(), RunDone> {
    let mut lapsed = None;
    loop {
        still_wanted(agents)?;
        let order = &agents.control.order;
        // The record has the lease of its own time, and the disk may have been slow.
        if agents.control.lease_ends.is_some_and(|end| end <= boot_clock::now()) {
            if lapsed.get_or_insert_with(Instant::now).elapsed() >= RENEWAL_WAIT {
                return Err(done(EndCause::NodeFailure, LEASE_OVER));
            }
        } else if order.waiting || order.suspension != 0 {
            lapsed = None;
        } else {
            return Ok(());
        }
        idle(agents, Some(Instant::now() + RENEWAL_WAIT));
    }
}
