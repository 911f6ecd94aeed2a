//! What a supervisor and the processes that it forks know of their run, and how one of those
//! processes becomes the job's. It gives up root before it touches a path of the job's.

use std::ffi::CString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, ensure};
use muster_proto::net::direct::Contact;
use muster_proto::pb::{self, EndCause};
use muster_slurm::job_env::Variables;
use muster_slurm::options::export::RESOURCE_LIMITS;
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{self, Gid};

use crate::limits::Limit;
use crate::processes::RUN_VARIABLE;
use crate::programs;
use crate::run::RunSpec;
use crate::spool::RunDir;
use crate::users::Owner;

pub struct Job {
    pub dir: RunDir,
    pub spec: RunSpec,
    pub view: pb::JobView,
    pub user: pb::User,
    pub request: pb::JobRequest,
    pub execution: pb::ExecutionConfig,
    /// The short host name.
    pub host: String,
    /// Empty until it has been looked up.
    pub owner: Owner,
    /// The agent's soft limit on open files, which jobs start from.
    open_files: u64,
    /// Those of its PAM session, which jobs start from instead.
    session_limits: Vec<Limit>,
}

impl Job {
    pub fn new(dir: RunDir, spec: RunSpec) -> anyhow::Result<Self> {
        let view = spec.launch.job.clone().unwrap_or_default();
        let job_spec = view.spec.clone().unwrap_or_default();
        let user = job_spec.owner.context("the job has no owner")?;
        let agent = unistd::geteuid();
        ensure!(
            agent.is_root() || agent.as_raw() == user.uid,
            "the agent runs as uid {agent}, not as root, so it cannot run a job of uid {}",
            user.uid
        );
        let host = unistd::gethostname()?.to_string_lossy().split('.').next().unwrap_or_default().into();
        // Each waiting srun takes a descriptor, and each task three.
        let (open_files, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        let (request, execution) = (job_spec.request.unwrap_or_default(), spec.execution.clone().unwrap_or_default());
        Ok(Self {
            dir,
            spec,
            view,
            user,
            request,
            execution,
            host,
            owner: Owner::default(),
            open_files,
            session_limits: Vec::new(),
        })
    }

    pub fn is_first_node(&self) -> bool {
        self.spec.launch.position == 0
    }

    /// On the first node, every node's. Elsewhere, only that node's own.
    pub fn shares(&self) -> &[pb::Share] {
        self.spec.launch.placement().map_or(&[], |placement| &placement.shares)
    }

    pub fn step_config(&self) -> pb::StepConfig {
        self.execution.steps.clone().unwrap_or_default()
    }

    /// Log scanners and workflow tools match this prefix.
    pub fn complaint(&self, message: &str) -> String {
        format!("slurmstepd-{}: error: {message}\n", self.spec.node)
    }

    pub fn complain(&self, message: &str) {
        let _ = io::stderr().write_all(self.complaint(message).as_bytes());
    }

    /// Says why `what`, such as `JOB 7`, is ending.
    pub fn cancellation(&self, what: &str, cause: EndCause) -> String {
        let reason = match cause {
            EndCause::TimeLimit | EndCause::Deadline => " DUE TO TIME LIMIT",
            EndCause::Preempted => " DUE TO PREEMPTION",
            EndCause::Requeued => " DUE TO JOB REQUEUE",
            EndCause::NodeFailure => " DUE TO NODE FAILURE",
            _ => "",
        };
        let now = jiff::ZonedDateTime::now().strftime("%Y-%m-%dT%H:%M:%S");
        format!("*** {what} ON {} CANCELLED AT {now}{reason}", self.spec.node)
    }

    /// Users search their output for `oom-kill`.
    pub fn oom_notice(&self, step: u32, kills: u64) -> String {
        let (job, step) = (self.spec.id.job, muster_proto::step::Name(step));
        format!(
            "Detected {kills} oom-kill event(s) in StepId={job}.{step}. The job needs more memory than it asked for."
        )
    }

    /// For good. The owner cannot trace the process afterwards, unless it runs another program.
    pub fn become_owner(&self) -> nix::Result<()> {
        if unistd::geteuid().is_root() {
            let (uid, gid) = (self.user.uid.into(), self.user.gid.into());
            unistd::setgroups(&self.owner.groups.iter().copied().map(Gid::from).collect::<Vec<_>>())?;
            unistd::setresgid(gid, gid, gid)?;
            unistd::setresuid(uid, uid, uid)?;
            if !uid.is_root() {
                prctl::set_dumpable(false)?;
            }
        }
        Ok(())
    }

    /// The directory entered, and a complaint if it is not the one wanted.
    pub fn enter<'a>(&self, wanted: &'a str) -> (&'a str, Option<String>) {
        let Err(errno) = unistd::chdir(wanted) else {
            return (wanted, None);
        };
        let message = format!("couldn't chdir to `{wanted}': {}: going to /tmp instead", errno.desc());
        (unistd::chdir("/tmp").map_or("/", |()| "/tmp"), Some(message))
    }

    /// How the job's commands find this cluster and this run.
    pub fn add_variables(&self, env: &mut Variables) {
        let spec = &self.spec;
        env.set("MUSTER_SOCKET", spec.socket.as_slice());
        env.set("SLURM_CONF", spec.conf.as_slice());
        env.set("SLURM_WORKING_CLUSTER", muster_slurm::working_cluster(&spec.cluster, &spec.controller));
        env.set(RUN_VARIABLE, self.dir.0.as_os_str().as_bytes());
        if let Some(address) = spec.launch.addresses.first() {
            let node = spec.first_node.clone();
            let contact = Contact { run: spec.id, node, address: address.clone(), ports: self.step_config().ports };
            env.set(Contact::VARIABLE, contact.to_string());
        }
    }

    /// Runs a task prolog, whose output may set and unset variables, and print to the task's output.
    pub fn run_task_prolog(&self, program: &str, env: &mut Variables) -> Result<(), String> {
        if program.is_empty() {
            return Ok(());
        }
        let mut command = programs::command(program, env);
        let output = programs::run(command.env("SLURM_SCRIPT_CONTEXT", "prolog_task"), self.execution.prolog_timeout)
            .map_err(|failure| format!("TaskProlog {}", String::from(failure)))?;
        for line in output.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_start) {
            let name = |bytes: &[u8]| String::from_utf8_lossy(bytes.trim_ascii()).into_owned();
            if let Some(text) = line.strip_prefix(b"print ") {
                let _ = unistd::write(io::stdout(), &[text.trim_ascii_start(), b"\n"].concat());
            } else if let Some(unset) = line.strip_prefix(b"unset ") {
                env.remove(&name(unset));
            } else if let Some(pair) = line.strip_prefix(b"export ")
                && let Some(equals) = pair.iter().position(|&byte| byte == b'=')
            {
                env.set(&name(&pair[..equals]), &pair[equals + 1..]);
            }
        }
        Ok(())
    }

    /// As in Slurm, its failure changes nothing.
    pub fn run_task_epilog(&self, program: &str, env: &Variables) {
        if !program.is_empty() {
            let mut command = programs::command(program, env);
            let _ = programs::run(command.env("SLURM_SCRIPT_CONTEXT", "epilog_task"), self.execution.epilog_timeout);
        }
    }

    pub fn adopt_limits(&mut self, limits: Vec<Limit>) {
        limits.iter().for_each(Limit::make_room);
        self.session_limits = limits;
    }

    /// Takes on the submitter's soft limits, as far as this node's hard ones allow. It comes last before
    /// `exec`, since they may leave no room for anything else.
    pub fn take_limits(&self, submitted: &pb::Environment) {
        let wanted = submitted.propagated_limits.as_ref().map_or(&self.execution.propagated_limits, |list| &list.names);
        self.session_limits.iter().for_each(Limit::take);
        for (name, resource) in RESOURCE_LIMITS {
            let limit = submitted.limits.iter().find(|limit| limit.name == name && wanted.contains(&limit.name));
            let own =
                (resource == Resource::RLIMIT_NOFILE && self.session_limits.is_empty()).then_some(self.open_files);
            if let Some(value) = limit.map(|limit| limit.value).or(own)
                && let Ok((_, hard)) = getrlimit(resource)
            {
                if value > hard && limit.is_some() && submitted.propagated_limits.is_some() {
                    self.complain(&format!("Can't propagate RLIMIT_{name} of {value}: this node allows {hard}"));
                }
                let _ = setrlimit(resource, value.min(hard), hard);
            }
        }
    }
}

pub fn c_strings(texts: impl IntoIterator<Item = Vec<u8>>) -> Result<Vec<CString>, String> {
    let strings: Result<_, _> = texts.into_iter().map(CString::new).collect();
    strings.map_err(|_| "an argument or environment variable holds a NUL byte".into())
}
