//! What a supervisor does as the job's owner: start the script, and add a line to its output.
//!
//! Each happens in a forked child that gives up root before it touches a path of the job's. A path
//! or a directory service that hangs therefore holds up only a process that can be killed.

use std::convert::Infallible;
use std::ffi::CString;
use std::fs::{File, OpenOptions};
use std::io::{self, PipeReader, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, ensure};
use muster_proto::pb::{self, EndCause, RunDone};
use muster_slurm::{file_pattern, job_env};
use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{self, AccessFlags, ForkResult, Pid, User};
use prost::Message;

use super::inheritance::{close_descriptors, default_dispositions};
use crate::processes::{RUN_VARIABLE, Session};
use crate::run::{RunSpec, done};
use crate::spool::RunDir;
use crate::users::Account;

/// Slurm shows a failed launch as this signal.
const LAUNCH_FAILURE: pb::Exit = pb::Exit { code: 0, signal: 53 };
const LOGIN_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// Keeps a failure within a pipe's buffer, since it is read only after the child has exited.
const SHOWN_PATH_CHARS: usize = 500;

pub struct Script {
    dir: RunDir,
    spec: RunSpec,
    job: pb::JobView,
    owner: pb::User,
    request: pb::JobRequest,
    host: String,
}

/// Tells a script that ran from a child that failed before it could run it.
pub struct Launched {
    pub pid: Pid,
    failure: PipeReader,
}

impl Launched {
    /// Call it once the child has exited.
    pub fn failure(&mut self) -> Option<RunDone> {
        let mut message = Vec::new();
        self.failure.read_to_end(&mut message).ok().filter(|&length| length > 0)?;
        RunDone::decode(message.as_slice()).ok()
    }
}

impl Script {
    pub fn new(dir: RunDir, mut spec: RunSpec) -> anyhow::Result<Self> {
        let job = spec.launch.job.take().unwrap_or_default();
        let job_spec = job.spec.clone().unwrap_or_default();
        let owner = job_spec.owner.context("the job has no owner")?;
        let agent = unistd::geteuid();
        ensure!(
            agent.is_root() || agent.as_raw() == owner.uid,
            "the agent runs as uid {agent}, not as root, so it cannot run a job of uid {}",
            owner.uid
        );
        let host = unistd::gethostname()?.to_string_lossy().split('.').next().unwrap_or_default().into();
        Ok(Self { dir, spec, job, owner, request: job_spec.request.unwrap_or_default(), host })
    }

    /// Writes what `launch` needs to the spool.
    pub fn prepare(&self) -> anyhow::Result<()> {
        let session = Session::current(self.owner.uid)?;
        self.dir
            .write_session(&session)
            .and_then(|()| self.dir.write_script(&self.spec.launch.script, self.owner.uid))
            .context("cannot write to the spool")
    }

    pub fn launch(&self) -> anyhow::Result<Launched> {
        let (failure, mut report) = io::pipe()?;
        let pid = fork(move || {
            let Err(done) = self.exec();
            let _ = report.write_all(&done.encode_to_vec());
        });
        Ok(Launched { pid: pid.context("cannot fork")?, failure })
    }

    /// Starts a process that says in the job's error file why the job is ending.
    pub fn announce(&self, cause: EndCause, lease_over: bool) -> nix::Result<Pid> {
        let reason = match cause {
            EndCause::TimeLimit | EndCause::Deadline => " DUE TO TIME LIMIT",
            EndCause::Preempted => " DUE TO PREEMPTION",
            EndCause::Requeued => " DUE TO JOB REQUEUE",
            EndCause::NodeFailure if lease_over => " DUE TO NODE FAILURE: THE NODE'S LEASE RAN OUT",
            EndCause::NodeFailure => " DUE TO NODE FAILURE",
            _ => "",
        };
        fork(|| {
            let now = jiff::ZonedDateTime::now().strftime("%Y-%m-%dT%H:%M:%S");
            let (job, node) = (self.spec.id.job, &self.spec.node);
            let path = file_pattern::stderr_path(&self.job, Some(&self.host));
            if self.become_owner().is_ok()
                && let Ok(file) = OpenOptions::new().append(true).open(path)
            {
                self.complain(file, &format!("*** JOB {job} ON {node} CANCELLED AT {now}{reason} ***"));
            }
        })
    }

    /// Log scanners and workflow tools match this prefix.
    fn complain(&self, mut output: impl Write, message: &str) {
        let _ = output.write_all(format!("slurmstepd-{}: error: {message}\n", self.spec.node).as_bytes());
    }

    fn become_owner(&self) -> nix::Result<Option<User>> {
        let account = Account::look_up(self.owner.uid, self.owner.gid)?;
        if unistd::geteuid().is_root() {
            let (uid, gid) = (self.owner.uid.into(), self.owner.gid.into());
            unistd::setgroups(&account.groups)?;
            unistd::setresgid(gid, gid, gid)?;
            unistd::setresuid(uid, uid, uid)?;
        }
        Ok(account.entry)
    }

    fn exec(&self) -> Result<Infallible, RunDone> {
        let (uid, script) = (self.owner.uid, self.dir.script());
        let node_fault =
            |what: String, errno: Errno| done(EndCause::NodeCannotLaunch, format!("{what}: {}", errno.desc()));
        let entry = self.become_owner().map_err(|errno| node_fault(format!("cannot become uid {uid}"), errno))?;
        unistd::access(&script, AccessFlags::R_OK | AccessFlags::X_OK)
            .map_err(|errno| node_fault(format!("uid {uid} cannot run {}", script.display()), errno))?;
        umask(Mode::from_bits_truncate(self.request.umask.unwrap_or(0o022)));
        self.redirect()?;
        let work_dir = self.enter_work_dir();

        let arguments = self.request.arguments.iter().map(|argument| argument.to_vec());
        let arguments = c_strings([script.into_os_string().into_vec()].into_iter().chain(arguments))?;
        let environment = c_strings(self.environment(entry, work_dir).entries())?;
        let Err(errno) = unistd::execve(&arguments[0], &arguments, &environment);
        let culprit = match errno {
            Errno::ENOENT => format!("bad interpreter({})", self.interpreter()),
            _ => self.dir.script().display().to_string(),
        };
        self.complain(io::stderr(), &format!("execve(): {culprit}: {}", errno.desc()));
        exit(errno as i32)
    }

    fn interpreter(&self) -> String {
        let line = self.spec.launch.script.split(|&byte| byte == b'\n').next().unwrap_or_default();
        String::from_utf8_lossy(line).trim_start_matches("#!").trim().into()
    }

    fn redirect(&self) -> Result<(), RunDone> {
        let host = Some(self.host.as_str());
        let mut writing = OpenOptions::new();
        // Always appending lets jobs share a file, and keeps the supervisor's notice from being overwritten.
        let truncate = if self.request.append_output() { 0 } else { libc::O_TRUNC };
        writing.append(true).create(true).custom_flags(truncate);
        // Each takes its place before the next is opened, so that `-e /dev/stdout` means the job's own.
        let output = file_pattern::stdout_path(&self.job, host);
        open("output", &output, &writing, unistd::dup2_stdout)?;
        match file_pattern::stderr_path(&self.job, host) {
            error if error != output => open("error", &error, &writing, unistd::dup2_stderr)?,
            _ => unistd::dup2_stderr(io::stdout()).map_err(|errno| job_fault(errno.desc().into()))?,
        }
        let input = file_pattern::stdin_path(&self.job, host);
        open("input", &input, OpenOptions::new().read(true), unistd::dup2_stdin)
    }

    fn enter_work_dir(&self) -> &str {
        let wanted = self.request.work_dir();
        let Err(errno) = unistd::chdir(wanted) else {
            return wanted;
        };
        let message = format!("couldn't chdir to `{wanted}': {}: going to /tmp instead", errno.desc());
        self.complain(io::stderr(), &message);
        unistd::chdir("/tmp").map_or("/", |()| "/tmp")
    }

    fn environment(&self, entry: Option<User>, work_dir: &str) -> job_env::Variables {
        let spec = &self.spec;
        let place = job_env::Place { cluster: &spec.cluster, node: &spec.node, pid: std::process::id() };
        let submitted = spec.launch.environment.as_ref().map_or(&[][..], |env| &env.variables);
        let mut env = job_env::batch(&self.job, submitted, &place);
        env.set("MUSTER_SOCKET", spec.socket.as_slice());
        env.set("SLURM_CONF", spec.conf.as_slice());
        env.set(RUN_VARIABLE, self.dir.0.as_os_str().as_bytes());
        env.set("PWD", work_dir);
        if self.request.login_environment() {
            env.default_to("PATH", LOGIN_PATH);
            env.default_to("USER", self.owner.name.as_str());
            env.default_to("LOGNAME", self.owner.name.as_str());
            if let Some(user) = entry {
                env.default_to("HOME", user.dir.into_os_string().into_vec());
                env.default_to("SHELL", user.shell.into_os_string().into_vec());
            }
        }
        env
    }
}

fn job_fault(detail: String) -> RunDone {
    RunDone { exit: Some(LAUNCH_FAILURE), ..done(EndCause::LaunchFailed, detail) }
}

fn open(role: &str, path: &Path, how: &OpenOptions, install: fn(File) -> nix::Result<()>) -> Result<(), RunDone> {
    how.open(path).and_then(|file| Ok(install(file)?)).map_err(|error| {
        let path: String = path.to_string_lossy().chars().take(SHOWN_PATH_CHARS).collect();
        job_fault(format!("cannot open the {role} file {path:?}: {error}"))
    })
}

fn c_strings(texts: impl Iterator<Item = Vec<u8>>) -> Result<Vec<CString>, RunDone> {
    let strings: Result<_, _> = texts.map(CString::new).collect();
    strings.map_err(|_| job_fault("an argument or environment variable holds a NUL byte".into()))
}

/// Runs `work` in a child that has its own process group, default signal handling, and none of the
/// supervisor's sockets. Descriptors that `work` captures stay open.
fn fork(work: impl FnOnce()) -> nix::Result<Pid> {
    // SAFETY: a supervisor has one thread, so its child may do anything.
    if let ForkResult::Parent { child } = unsafe { unistd::fork() }? {
        return Ok(child);
    }
    close_descriptors(|kind| kind.is_socket());
    let _ = unistd::setpgid(Pid::from_raw(0), Pid::from_raw(0));
    default_dispositions();
    let _ = SigSet::empty().thread_set_mask();
    work();
    exit(1)
}

fn exit(code: i32) -> ! {
    // SAFETY: `_exit` ends the process, and runs none of the clean-up that belongs to its parent.
    unsafe { libc::_exit(code) }
}
