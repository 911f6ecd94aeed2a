//! What a supervisor does as the job's owner: start the script, and add a line to its output.
//!
//! Each happens in a forked child, so a path that hangs holds up only a process that can be killed.

use std::convert::Infallible;
use std::fs::{File, OpenOptions};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::Context;
use muster_confine::{BoundTask, Leaf, LeafCgroup};
use muster_proto::net::direct::Contact;
use muster_proto::pb::{self, EndCause, RunDone};
use muster_proto::step;
use muster_slurm::file_pattern;
use muster_slurm::job_env::{self, GpuScope, Variables};
use nix::errno::Errno;
use nix::libc;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{self, AccessFlags};
use prost::Message;

use super::login_shell::add_login_variables;
use crate::forking;
use crate::job::{Job, c_strings};
use crate::run::done;

/// Slurm shows a failed launch as this signal.
const LAUNCH_FAILURE: pb::Exit = pb::Exit { code: 0, signal: 53 };
/// Keeps a report within a pipe's buffer, since it is read only after the child has exited.
const SHOWN_CHARS: usize = 500;

/// Tells a script that ran from a child that failed before it could run it.
pub struct Launched {
    pub pid: i32,
    report: PipeReader,
}

impl Launched {
    /// Call it once the child has exited. The cause is `Exited` if the script ran, and a detail is then a remark.
    pub fn report(&mut self) -> RunDone {
        let mut message = Vec::new();
        self.report.read_to_end(&mut message).ok().and_then(|_| RunDone::decode(&*message).ok()).unwrap_or_default()
    }
}

pub struct Script<'a>(pub &'a Job);

impl Script<'_> {
    pub fn launch(&self) -> anyhow::Result<Launched> {
        let Job { dir, spec, user, .. } = self.0;
        dir.write_script(&spec.launch.script, user.uid).context("cannot write to the spool")?;
        let leaf = spec.confinement().create_leaf(Leaf::Step(step::BATCH), None).context("cannot make a cgroup")?;
        let (report, mut writer) = io::pipe()?;
        let pid = forking::fork(&[writer.as_raw_fd()], move || {
            forking::unblock_signals();
            let Err(done) = self.exec(leaf.as_ref(), &mut writer);
            let _ = writer.write_all(&done.encode_to_vec());
        });
        Ok(Launched { pid: pid.context("cannot fork")?, report })
    }

    /// For a forked child: adds a line to the job's error file.
    pub fn append(&self, message: &str) {
        let job = self.0;
        let path = file_pattern::stderr_path(&job.view, Some(&job.host));
        if job.become_owner().is_ok()
            && let Ok(mut file) = OpenOptions::new().append(true).open(path)
        {
            let _ = file.write_all(job.complaint(message).as_bytes());
        }
    }

    /// Starts TaskEpilog as one of the job's processes, since the owner's variables can make it run anything.
    pub fn start_epilog(&self) -> io::Result<i32> {
        let job = self.0;
        let (leaf, bound) =
            (job.spec.confinement().create_leaf(Leaf::Step(step::BATCH), None)?, job.spec.confinement().bind_whole());
        Ok(forking::fork(&[], || {
            if bound.enter(leaf.as_ref()).is_ok() && job.become_owner().is_ok() {
                let env = self.environment(&bound, job.enter(job.request.work_dir()).0);
                job.run_task_epilog(&job.execution.task_epilog, &env);
            }
        })?)
    }

    fn exec(&self, leaf: Option<&LeafCgroup>, remarks: &mut PipeWriter) -> Result<Infallible, RunDone> {
        let job = self.0;
        let (uid, script, bound) = (job.user.uid, job.dir.script(), job.spec.confinement().bind_whole());
        let node_fault = |what: String, error: io::Error| done(EndCause::NodeCannotLaunch, format!("{what}: {error}"));
        bound.enter(leaf).map_err(|error| node_fault("cannot confine the job".into(), error))?;
        job.become_owner().map_err(|errno| node_fault(format!("cannot become uid {uid}"), errno.into()))?;
        unistd::access(&script, AccessFlags::R_OK | AccessFlags::X_OK)
            .map_err(|errno| node_fault(format!("uid {uid} cannot run {}", script.display()), errno.into()))?;
        umask(Mode::from_bits_truncate(job.request.umask.unwrap_or(0o022)));
        self.redirect()?;
        let (work_dir, complaint) = job.enter(job.request.work_dir());
        if let Some(complaint) = complaint {
            job.complain(&complaint);
            let _ = remarks.write_all(&done(EndCause::Exited, shorten(&complaint)).encode_to_vec());
        }

        let mut env = self.environment(&bound, work_dir);
        if job.request.login_environment() || job.request.runs_login_shell() {
            add_login_variables(job, &mut env).map_err(|cause| done(EndCause::UnknownUser, cause))?;
        }
        job.run_task_prolog(&job.execution.task_prolog, &mut env).map_err(|cause| {
            job.complain(&cause);
            RunDone { exit: Some(pb::Exit { code: 1, signal: 0 }), ..job_fault(cause) }
        })?;
        let arguments = job.request.arguments.iter().map(|argument| argument.to_vec());
        let arguments =
            c_strings([script.into_os_string().into_vec()].into_iter().chain(arguments)).map_err(job_fault)?;
        let environment = c_strings(env.entries()).map_err(job_fault)?;
        job.take_limits(job.spec.launch.environment.as_ref().unwrap_or(&pb::Environment::default()));
        let Err(errno) = unistd::execve(&arguments[0], &arguments, &environment);
        let culprit = match errno {
            Errno::ENOENT => format!("bad interpreter({})", self.interpreter()),
            _ => job.dir.script().display().to_string(),
        };
        job.complain(&format!("execve(): {culprit}: {}", errno.desc()));
        forking::exit(errno as i32)
    }

    fn interpreter(&self) -> String {
        let line = self.0.spec.launch.script.split(|&byte| byte == b'\n').next().unwrap_or_default();
        String::from_utf8_lossy(line).trim_start_matches("#!").trim().into()
    }

    fn redirect(&self) -> Result<(), RunDone> {
        let (job, host) = (&self.0.view, Some(self.0.host.as_str()));
        let mut writing = OpenOptions::new();
        // Always appending lets jobs share a file, and keeps the supervisor's notice from being overwritten.
        let appends = self.0.request.append_output.unwrap_or(self.0.step_config().append_output);
        let truncate = if appends { 0 } else { libc::O_TRUNC };
        writing.append(true).create(true).custom_flags(truncate);
        // Each takes its place before the next is opened, so that `-e /dev/stdout` means the job's own.
        let output = file_pattern::stdout_path(job, host);
        open("output", &output, &writing, unistd::dup2_stdout)?;
        match file_pattern::stderr_path(job, host) {
            error if error != output => open("error", &error, &writing, unistd::dup2_stderr)?,
            _ => unistd::dup2_stderr(io::stdout()).map_err(|errno| job_fault(errno.desc().into()))?,
        }
        open("input", &file_pattern::stdin_path(job, host), OpenOptions::new().read(true), unistd::dup2_stdin)
    }

    fn environment(&self, bound: &BoundTask, work_dir: &str) -> Variables {
        let (job, spec) = (self.0, &self.0.spec);
        let place = job_env::Place { cluster: &spec.cluster, node: &spec.node, pid: std::process::id() };
        let submitted = spec.launch.environment.as_ref().map_or(&[][..], |env| &env.variables);
        let mut env = job_env::batch(&job.view, submitted, &place);
        if !bound.gpus.is_empty() {
            job_env::gpus(&mut env, GpuScope::Job, bound.gpus.len() as u64, &bound.gpus, &bound.visible_gpus);
        }
        job_env::components(&mut env, &spec.launch.components);
        for (offset, (view, address)) in spec.launch.components.iter().zip(&spec.launch.component_addresses).enumerate()
        {
            let contact = Contact::of(view, address, job.step_config().ports);
            contact.inspect(|contact| env.set(&Contact::variable_of_component(offset), contact.to_string()));
        }
        job.add_variables(&mut env);
        env.set("PWD", work_dir);
        env
    }
}

fn shorten(text: &str) -> String {
    text.chars().take(SHOWN_CHARS).collect()
}

fn job_fault(detail: String) -> RunDone {
    RunDone { exit: Some(LAUNCH_FAILURE), ..done(EndCause::LaunchFailed, detail) }
}

fn open(role: &str, path: &Path, how: &OpenOptions, install: fn(File) -> nix::Result<()>) -> Result<(), RunDone> {
    (how.open(path).and_then(|file| Ok(install(file)?))).map_err(|error| {
        job_fault(format!("cannot open the {role} file {:?}: {error}", shorten(&path.to_string_lossy())))
    })
}
