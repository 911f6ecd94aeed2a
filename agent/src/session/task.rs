//! One task's process. It is forked while the step's process is still root and has one thread, and
//! waits at a gate until the files are open and the PMI server has given its variables.

use std::convert::Infallible;
use std::ffi::{CString, OsStr};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use muster_confine::{BoundTask, LeafCgroup};
use muster_proto::net::direct::frame;
use muster_proto::pb::{Environment, Mpi, StepLaunch};
use muster_slurm::job_env::{self, GpuScope, Variables};
use muster_slurm::multi_prog;
use nix::errno::Errno;
use nix::libc;
use nix::sys::prctl;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{self, AccessFlags};
use prost::Message;

use super::streams::{self, Ends, Routes, TaskEnds};
use crate::forking;
use crate::job::{Job, c_strings};

/// A process that waits to be let through. It exits if the gate is dropped instead.
pub struct Gate {
    pub pid: i32,
    writer: PipeWriter,
}

impl Gate {
    pub fn open(mut self, variables: Environment) {
        // If the process has gone, reaping it will tell.
        let _ = self.writer.write_all(&frame(&variables));
    }
}

fn pass(mut gate: PipeReader) -> Variables {
    let mut framed = Vec::new();
    let message = gate.read_to_end(&mut framed).ok().and_then(|_| Environment::decode(framed.get(4..)?).ok());
    Variables::from_entries(&message.unwrap_or_else(|| forking::exit(1)).variables)
}

/// What the step's process keeps of a task.
pub struct Forked {
    pub rank: u32,
    pub gate: Gate,
    /// Runs the task's epilogs, inside the step's cgroup.
    pub epilog: Option<Gate>,
    pub routes: Routes,
    pub ends: Ends,
    pub pmi: Option<UnixStream>,
}

pub struct Task<'a> {
    pub job: &'a Job,
    pub launch: &'a StepLaunch,
    pub leaf: Option<&'a LeafCgroup>,
    pub bound: &'a BoundTask,
    pub local: usize,
    pub rank: u32,
}

impl Task<'_> {
    pub fn fork(&self) -> io::Result<Forked> {
        let routes = Routes::of(self.job, self.launch, self.rank);
        let (ends, task_ends) = streams::connect(self.job, self.launch, self.rank, &routes)?;
        let (pmi, task_pmi) = (self.launch.mpi() == Mpi::Pmi2).then(UnixStream::pair).transpose()?.unzip();
        let kept = task_ends.descriptors().chain(task_pmi.as_ref().map(AsRawFd::as_raw_fd)).collect();
        let gate = gated(kept, |gate| {
            forking::unblock_signals();
            let Err(cause) = self.exec(gate, task_ends, &routes, task_pmi.map(Into::into));
            self.job.complain(&cause);
        })?;
        let has_epilog = !self.launch.task_epilog.is_empty() || !self.job.execution.task_epilog.is_empty();
        let epilog =
            has_epilog.then(|| gated(Vec::new(), |waiting| self.run_epilogs(waiting, gate.pid))).transpose()?;
        Ok(Forked { rank: self.rank, gate, epilog, routes, ends, pmi })
    }

    fn confine(&self) -> Result<(), String> {
        self.bound.enter(self.leaf).map_err(|error| format!("cannot confine task {}: {error}", self.rank))?;
        self.job
            .become_owner()
            .map_err(|errno| format!("cannot become uid {}: {}", self.job.user.uid, errno.desc()))?;
        umask(Mode::from_bits_truncate(self.launch.umask));
        Ok(())
    }

    /// Every signal stays blocked, so that only SIGKILL keeps them from running.
    fn run_epilogs(&self, gate: PipeReader, task: i32) {
        if self.confine().is_ok() {
            pass(gate);
            let env = self.environment(task as u32);
            self.job.run_task_epilog(&self.launch.task_epilog, &env);
            self.job.run_task_epilog(&self.job.execution.task_epilog, &env);
        }
    }

    fn exec(
        &self,
        gate: PipeReader,
        ends: TaskEnds,
        routes: &Routes,
        pmi: Option<OwnedFd>,
    ) -> Result<Infallible, String> {
        let (job, launch) = (self.job, self.launch);
        let _ = prctl::set_name(c"muster-task");
        let has_terminal = launch.terminal.is_some() && self.rank == 0;
        ends.install().map_err(|error| format!("cannot connect task {}: {error}", self.rank))?;
        self.confine()?;
        let extra = pass(gate);
        let mut env = self.environment(std::process::id());
        env = Variables::from_entries(&[env.into_entries(), extra.into_entries()].concat());
        if !has_terminal {
            streams::open_files(routes, launch.label).map_err(|error| format!("cannot open a task's file: {error}"))?;
        }
        let _ = unistd::write(io::stderr(), self.bound.verbose_lines(&job.spec.node, unistd::getpid()).as_bytes());
        job.run_task_prolog(&job.execution.task_prolog, &mut env)?;
        job.run_task_prolog(&launch.task_prolog, &mut env)?;

        let (_, arguments) =
            multi_prog::arguments(&launch.programs, self.rank).ok_or("no program is given for this task")?;
        let (arguments, environment) = (c_strings(arguments)?, c_strings(env.entries())?);
        let name = arguments.first().ok_or("no program is given for this task")?;
        let program = find(name, env.get("PATH").unwrap_or_default());
        if let Some(socket) = &pmi {
            // SAFETY: nothing else in this process has that number, unless it is the socket itself.
            unsafe {
                libc::dup2(socket.as_raw_fd(), muster_pmi::DESCRIPTOR);
                libc::fcntl(muster_pmi::DESCRIPTOR, libc::F_SETFD, 0);
            }
        }
        job.take_limits(launch.environment.as_ref().unwrap_or(&Environment::default()));
        let Err(errno) = unistd::execve(&program, &arguments, &environment);
        let exists = errno == Errno::ENOENT && Path::new(OsStr::from_bytes(program.as_bytes())).exists();
        let culprit = if exists { "bad interpreter in " } else { "" };
        job.complain(&format!("execve(): {culprit}{}: {}", program.to_string_lossy(), errno.desc()));
        forking::exit(errno as i32)
    }

    /// Also enters the working directory.
    fn environment(&self, pid: u32) -> Variables {
        let (launch, bound) = (self.launch, self.bound);
        let mut env = Variables::from_entries(launch.environment.as_ref().map_or(&[], |env| &env.variables));
        job_env::task(&mut env, launch, self.local, pid);
        let gres = launch.share.iter().flat_map(|share| &share.gres);
        let on_node = gres.filter(|gres| gres.name == "gpu").map(|gres| gres.count).sum();
        job_env::gpus(&mut env, GpuScope::Step, on_node, &bound.gpus, &bound.visible_gpus);
        bound.variables.iter().for_each(|(name, value)| env.set(name, value.as_str()));
        self.job.add_variables(&mut env);
        env.set("PWD", self.job.enter(&launch.work_dir).0);
        env
    }
}

fn gated(mut kept: Vec<RawFd>, work: impl FnOnce(PipeReader)) -> io::Result<Gate> {
    let (reader, writer) = io::pipe()?;
    kept.push(reader.as_raw_fd());
    Ok(Gate { pid: forking::fork(&kept, || work(reader))?, writer })
}

/// As in Slurm, a name that is nowhere on the path is left to the working directory.
fn find(name: &CString, path: &[u8]) -> CString {
    let dirs = path.split(|&byte| byte == b':').filter(|dir| !dir.is_empty() && !name.as_bytes().contains(&b'/'));
    let mut candidates = dirs.filter_map(|dir| CString::new([dir, b"/", name.as_bytes()].concat()).ok());
    let is_program = |file: &CString| {
        unistd::access(file.as_c_str(), AccessFlags::X_OK).is_ok()
            && Path::new(OsStr::from_bytes(file.as_bytes())).is_file()
    };
    candidates.find(is_program).unwrap_or_else(|| name.clone())
}
