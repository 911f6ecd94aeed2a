//! Running one step's tasks on this node, from their launch to their last output.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{io, thread};

use anyhow::{Context, ensure};
use muster_confine::{Confinement, Leaf, LeafCgroup};
use muster_pmi::{Flavour, Layout, Server};
use muster_proto::pb::{self, Mpi, StepLaunch};
use muster_slurm::label::Labeller;
use muster_slurm::{hostlist, multi_prog};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::stat::{Mode, umask};
use tokio::net::UnixListener;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::input::{Ears, feed};
use super::life::{Event, Life};
use super::output::{Pump, Sink, nonblocking};
use super::streams::{Route, open_output};
use super::task::{Forked, Task};
use super::viewers::Audience;
use super::{Caller, Notice, Request, Supervisor};
use crate::forking;
use crate::job::Job;

/// Chunks of output that may wait for the connection.
const QUEUED_OUTPUT: usize = 8;
const MOST_TASKS: usize = 4096;

#[derive(PartialEq)]
pub enum After {
    /// The caller may yet release the run.
    Stay,
    Exit,
}

pub async fn run(
    job: &Job,
    launch: &StepLaunch,
    caller: &mut Caller,
    socket: BorrowedFd<'_>,
    supervisor: &mut Supervisor,
) -> io::Result<After> {
    supervisor.sender.send(Request { begin: Some(launch.id), ..Request::default() }).await?;
    let confinement = loop {
        let order = supervisor.receiver.receive().await?;
        let is_refused = matches!(order.notice, Some(pb::NodeNotice { kind: Some(Notice::Refusal(_)) }));
        if let Some(notice) = order.notice {
            caller.sender.send(notice).await?;
        }
        match order.proceed {
            Some(confinement) => break confinement,
            None if order.over => return Ok(After::Exit),
            None if is_refused => return Ok(After::Stay),
            None => {}
        }
    };
    let (urgent, urgent_notices) = mpsc::unbounded_channel();
    let prepared = async {
        let (leaf, tasks, listener) = fork(job, launch, &confinement)?;
        let pid = |task: &Forked| pb::TaskUsage { rank: task.rank, pid: task.gate.pid as u32, ..Default::default() };
        let cpus = launch.share.as_ref().map_or(0, |share| share.cpus.len() as u32);
        let forked = super::Forked { name: launch.name.clone(), cpus, tasks: tasks.iter().map(pid).collect() };
        supervisor.sender.send(Request { forked: Some(forked), ..Request::default() }).await?;
        job.become_owner().context("cannot become the job's owner")?;
        // SAFETY: this process has one thread. Without it, libpmix would load plugins from the owner's home.
        unsafe { std::env::set_var("HOME", "/") };
        let has_files = tasks.iter().flat_map(|task| &task.routes.0).any(|route| matches!(route, Route::File(_)));
        let prepare = || Step::prepare(job, launch, tasks, &urgent);
        anyhow::Ok((if has_files { unless_closed(socket, prepare)? } else { prepare() }?, leaf, listener))
    };
    let (step, leaf, listener) = match prepared.await {
        Ok(prepared) => prepared,
        Err(error) => {
            let outcome = pb::StepSummary { exit: Some(pb::Exit { code: 1, signal: 0 }), ..Default::default() };
            supervisor.sender.send(Request { ended: Some(outcome), ..Request::default() }).await?;
            return caller.sender.send(Notice::Refusal(format!("{error:#}"))).await.map(|()| After::Stay);
        }
    };

    let ((events, heard), (input, chunks)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let ((ordered, ordered_notices), over) = (mpsc::channel(QUEUED_OUTPUT), CancellationToken::new());
    let ranks = step.tasks.iter().map(|task| task.rank).collect();
    let started = pb::StartedTasks { ranks, has_terminal: step.tasks.iter().any(|task| task.ends.is_terminal) };
    caller.sender.send(Notice::Started(started.clone())).await?;

    let mut life = Life::new(job, launch, leaf, step.pmi, urgent.clone(), step.error_file)?;
    let (mut pumps, mut inputs) = (JoinSet::new(), Vec::new());
    for (task, variables) in step.tasks.into_iter().zip(step.variables) {
        let Forked { rank, gate, epilog, routes, ends, .. } = task;
        if ends.is_terminal {
            life.terminal = ends.input.as_ref().map(|master| master.try_clone()).transpose()?;
        }
        inputs.extend(ends.input.map(nonblocking).transpose()?);
        for ((source, route), is_error) in ends.outputs.into_iter().zip(&routes.0[1..]).zip([false, true]) {
            let Some(source) = source.map(nonblocking).transpose()? else { continue };
            let sink = match route {
                Route::File(path) if !ends.is_terminal => {
                    Sink::Labelled(step.files[path].try_clone()?, Labeller::new(launch.tasks))
                }
                _ => Sink::Caller(ordered.clone()),
            };
            let by_lines = !launch.unbuffered && !ends.is_terminal && launch.tasks > 1;
            pumps.spawn(Pump { source, rank, is_error, by_lines, sink, over: over.clone() }.run());
        }
        life.add(rank, gate.pid, epilog);
        gate.open(variables);
    }
    tokio::spawn(feed(chunks, inputs));

    let ears = Ears { events: events.clone(), input };
    let audience = Audience { listener, ears: ears.clone(), started, urgent: urgent_notices, ordered: ordered_notices };
    let living = async {
        let end = life.live(heard, supervisor).await;
        over.cancel();
        pumps.join_all().await;
        for notice in end.notices {
            ordered.send(notice).await.ok();
        }
        drop(ordered);
        (end.request, end.after)
    };
    let listening = async {
        ears.listen(&mut caller.receiver, urgent, true).await;
        events.send(Event::CallerGone).ok();
        std::future::pending().await
    };
    let ((request, after), ()) = tokio::select! {
        both = async { tokio::join!(living, audience.serve(&mut caller.sender)) } => both,
        never = listening => never,
    };
    supervisor.sender.send(request).await?;
    caller.sender.send(Notice::Finished(pb::Empty {})).await.map(|()| after)
}

/// Does `work`, which may hang on a file, and ends the process if the caller goes meanwhile.
fn unless_closed<T>(socket: BorrowedFd, work: impl FnOnce() -> T) -> io::Result<T> {
    let (done, working) = io::pipe()?;
    let watch = || {
        let closed = PollFd::new(socket, PollFlags::from_bits_retain(nix::libc::POLLRDHUP));
        let mut watched = [PollFd::new(done.as_fd(), PollFlags::POLLIN), closed];
        if poll(&mut watched, PollTimeout::NONE).is_ok() && watched[0].any() != Some(true) {
            forking::exit(1);
        }
    };
    thread::scope(|scope| {
        let _working = working;
        thread::Builder::new().spawn_scoped(scope, watch).map(|_| work())
    })
}

/// All that needs root.
fn fork(
    job: &Job,
    launch: &StepLaunch,
    confinement: &Confinement,
) -> anyhow::Result<(Option<LeafCgroup>, Vec<Forked>, UnixListener)> {
    let share = launch.share.as_ref().context("the step has no share of this node")?;
    ensure!((1..=MOST_TASKS).contains(&share.ranks.len()), "a step has from 1 to {MOST_TASKS} tasks on a node");
    let bound = confinement.bind(share, &launch.binding.clone().unwrap_or_default())?;
    let leaf = confinement.create_leaf(Leaf::Step(launch.id), Some(share)).context("cannot make a cgroup")?;
    let listener = job.dir.listen_as_step(launch.id).context("cannot write to the spool")?;
    listener.set_nonblocking(true)?;
    prctl::set_child_subreaper(true)?;
    let fork = |(local, (&rank, bound))| Task { job, launch, leaf: leaf.as_ref(), bound, local, rank }.fork();
    let tasks = share.ranks.iter().zip(&bound).enumerate().map(fork).collect::<io::Result<_>>();
    Ok((leaf, tasks.context("cannot start a task")?, UnixListener::from_std(listener)?))
}

/// Tasks at their gates, with all that they need.
struct Step {
    tasks: Vec<Forked>,
    /// For each task, from the PMI server.
    variables: Vec<pb::Environment>,
    files: BTreeMap<PathBuf, File>,
    /// The first task's, which then gets the node's own messages too.
    error_file: Option<File>,
    pmi: Option<Server>,
}

impl Step {
    /// As the owner.
    fn prepare(
        job: &Job,
        launch: &StepLaunch,
        mut tasks: Vec<Forked>,
        urgent: &UnboundedSender<Notice>,
    ) -> anyhow::Result<Self> {
        umask(Mode::from_bits_truncate(launch.umask));
        if let (_, Some(complaint)) = job.enter(&launch.work_dir) {
            let data = job.complaint(&complaint).into();
            urgent.send(Notice::Output(pb::Output { rank: None, is_error: true, data })).ok();
        }
        let mut files = BTreeMap::new();
        for task in tasks.iter().filter(|task| !task.ends.is_terminal) {
            if let Route::File(path) = &task.routes.0[0] {
                nix::unistd::access(path, nix::unistd::AccessFlags::R_OK)
                    .with_context(|| format!("cannot open {path:?}"))?;
            }
            for route in &task.routes.0[1..] {
                if let Route::File(path) = route
                    && !files.contains_key(path)
                {
                    let file =
                        open_output(path, !launch.append_output).with_context(|| format!("cannot open {path:?}"))?;
                    files.insert(path.clone(), file);
                }
            }
        }
        let error_file = match &tasks[0].routes.0[2] {
            Route::File(path) => files.get(path).map(File::try_clone).transpose()?,
            _ => None,
        };
        let pmi = start_pmi(job, launch, &mut tasks, urgent.clone())?;
        let variables = |task: &Forked| {
            let pairs = pmi.as_ref().map_or(Ok(Vec::new()), |server| server.variables(task.rank))?;
            let variables = pairs.iter().map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat().into());
            anyhow::Ok(pb::Environment { variables: variables.collect(), ..Default::default() })
        };
        Ok(Self { variables: tasks.iter().map(variables).collect::<Result<_, _>>()?, tasks, files, error_file, pmi })
    }
}

fn start_pmi(
    job: &Job,
    launch: &StepLaunch,
    tasks: &mut [Forked],
    urgent: UnboundedSender<Notice>,
) -> anyhow::Result<Option<Server>> {
    let flavour = match launch.mpi() {
        Mpi::None => return Ok(None),
        Mpi::Pmi2 => Flavour::Pmi2,
        Mpi::Pmix => Flavour::Pmix,
    };
    let ranks = if launch.programs.len() > 1 { launch.rank_nodes.len() as u32 } else { 0 };
    let name = launch.first_part.unwrap_or(pb::StepId { job: job.spec.id.job, step: launch.id });
    let layout = Layout {
        job: name.job,
        step: name.step,
        nodes: hostlist::expand(&launch.nodes)?,
        this_node: launch.position,
        rank_nodes: launch.rank_nodes.clone(),
        rank_programs: multi_prog::positions(&launch.programs, ranks),
    };
    let (from, prefix) = (launch.position, job.complaint(""));
    let relay = move |event| match event {
        muster_pmi::Event::Send { to, body } => {
            drop(urgent.send(Notice::Mpi(pb::MpiMessage { from, to, body: body.into() })))
        }
        muster_pmi::Event::Abort { rank, code, message } => {
            let data =
                format!("{}task {rank} aborted the step: {}\n", prefix.trim_end_matches('\n'), message.trim_end())
                    .into();
            urgent.send(Notice::Output(pb::Output { rank: None, is_error: true, data })).ok();
            urgent.send(Notice::Aborted(code)).ok();
        }
    };
    let sockets = tasks.iter_mut().filter_map(|task| task.pmi.take()).collect();
    Server::start(flavour, layout, sockets, relay).map(Some)
}
