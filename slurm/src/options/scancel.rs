//! scancel's options, the jobs that they pick, and which refusals count as errors.

use std::ffi::OsString;

use itertools::Itertools;
use muster_proto::pb::job_change::Action;
use muster_proto::pb::{self, Cause, JobFilter, JobState, JobTarget, JobView, Refusal, SignalScope};
use muster_proto::step;
use nix::sys::signal::Signal::SIGKILL;

use super::listing::list_in_any_case;
use super::values::{node_names, parse_signal};
use super::{Context, Error, FEDERATION, StepTarget, UidOf};
use crate::getopt::{self, NO_SHORT as __, Opt, Order};
use crate::manual::{Effect, HasEffect, Manual};
use crate::{errors, request};

#[derive(Clone, Copy)]
enum Key {
    Account,
    Batch,
    Clusters,
    Full,
    Help,
    Interactive,
    Me,
    Name,
    Nodes,
    Partition,
    Qos,
    Quiet,
    Reservation,
    Signal,
    State,
    User,
    Verbose,
    Version,
    Wckey,
    /// Asks for what happens anyway.
    Always,
    Refused(&'static str),
}

#[rustfmt::skip]
static OPTIONS: &[Opt<Key>] = &[
    Opt::value('A', "account", "LIST", Key::Account, "only jobs of these accounts"),
    Opt::flag('b', "batch", Key::Batch, "signal only the script's own process"),
    Opt::value('M', "clusters", "LIST", Key::Clusters, "act only if this cluster is listed"),
    Opt::flag(__, "ctld", Key::Always, "go through the controllers, as always"),
    Opt::flag('f', "full", Key::Full, "signal every process of the job"),
    Opt::flag(__, "help", Key::Help, "print this help"),
    Opt::flag('H', "hurry", Key::Always, "wait for no burst buffer, as always"),
    Opt::flag('i', "interactive", Key::Interactive, "ask about each job"),
    Opt::value(__, "jobname", "NAME", Key::Name, ""),
    Opt::flag(__, "me", Key::Me, "only your own jobs"),
    Opt::value('n', "name", "NAME", Key::Name, "only jobs of this name"),
    Opt::value('w', "nodelist", "NODES", Key::Nodes, "only jobs that use any of these nodes"),
    Opt::value('p', "partition", "LIST", Key::Partition, "only jobs in these partitions"),
    Opt::value('q', "qos", "LIST", Key::Qos, "only jobs with these QOS"),
    Opt::flag('Q', "quiet", Key::Quiet, "say nothing of jobs that are already over"),
    Opt::value('R', "reservation", "LIST", Key::Reservation, "only jobs in these reservations"),
    Opt::value(__, "sibling", "CLUSTER", Key::Refused(FEDERATION), ""),
    Opt::value('s', "signal", "SIGNAL", Key::Signal, "send this signal instead of cancelling"),
    Opt::value('t', "state", "STATE", Key::State, "only PENDING, RUNNING or SUSPENDED jobs"),
    Opt::flag(__, "usage", Key::Help, ""),
    Opt::value('u', "user", "USER", Key::User, "only this user's jobs"),
    Opt::flag('v', "verbose", Key::Verbose, "name each job"),
    Opt::flag('V', "version", Key::Version, "print the version"),
    Opt::value(__, "wckey", "KEY", Key::Wckey, "only jobs with this workload key"),
];

const VARIABLES: &[(&str, &str)] = &[
    ("SCANCEL_ACCOUNT", "account"),
    ("SCANCEL_BATCH", "batch"),
    ("SCANCEL_FULL", "full"),
    ("SCANCEL_INTERACTIVE", "interactive"),
    ("SCANCEL_NAME", "name"),
    ("SCANCEL_PARTITION", "partition"),
    ("SCANCEL_QOS", "qos"),
    ("SCANCEL_STATE", "state"),
    ("SCANCEL_USER", "user"),
    ("SCANCEL_VERBOSE", "verbose"),
    ("SCANCEL_WCKEY", "wckey"),
    ("SLURM_CLUSTERS", "clusters"),
];

const STATES: [(&str, &str, JobState); 3] = [
    ("PENDING", "PD", JobState::Pending),
    ("RUNNING", "R", JobState::Running),
    ("SUSPENDED", "S", JobState::Suspended),
];

#[derive(Debug, Default)]
pub struct Cancel {
    pub targets: Vec<JobTarget>,
    pub steps: Vec<StepTarget>,
    /// For `steps`. Unset to cancel them.
    pub step_signal: Option<i32>,
    /// Unset to cancel.
    pub signal: Option<pb::Signal>,
    pub clusters: Option<String>,
    pub interactive: bool,
    pub quiet: bool,
    pub verbose: bool,
    pub help: bool,
    pub version: bool,
    filter: JobFilter,
    wckey: Option<String>,
}

pub fn parse(args: &[OsString], context: Context, uid_of: UidOf) -> Result<Cancel, Error> {
    let parsed = getopt::parse(OPTIONS, args, Order::Anywhere)?;
    let mut cancel = Cancel::default();
    let (mut number, mut scope, mut nodes) = (None, SignalScope::Steps, None);
    for given in context.options(OPTIONS, VARIABLES).iter().chain(&parsed.options) {
        let text = &*given.text();
        // An empty value must stay a filter that matches nothing.
        let list = || text.split(',').map(str::to_owned).collect();
        let user = |name| uid_of(name).ok_or_else(|| Error::Failed(format!("Invalid user name: {text}")));
        match given.opt.action {
            Key::Account => cancel.filter.accounts = list_in_any_case(text.into()),
            Key::Batch => scope = SignalScope::Batch,
            Key::Clusters => cancel.clusters = Some(text.into()),
            Key::Full => scope = SignalScope::Full,
            Key::Help => cancel.help = true,
            Key::Interactive => cancel.interactive = true,
            Key::Me => cancel.filter.uids = vec![user(None)?],
            Key::Name => cancel.filter.names = vec![text.into()],
            Key::Nodes => nodes = Some(text.to_owned()),
            Key::Partition => cancel.filter.partitions = list(),
            Key::Qos => cancel.filter.qos = list_in_any_case(text.into()),
            Key::Quiet => cancel.quiet = true,
            Key::Reservation => cancel.filter.reservations = list(),
            Key::Signal => {
                number = Some(parse_signal(text).ok_or(Error::Plain(format!("Unknown job signal: {text}")))?)
            }
            Key::State => cancel.filter.states = text.split(',').map(state).try_collect()?,
            Key::User => cancel.filter.uids = vec![user(Some(text))?],
            Key::Verbose => cancel.verbose = true,
            Key::Version => cancel.version = true,
            Key::Wckey => cancel.wckey = Some(text.into()),
            Key::Always => {}
            Key::Refused(reason) => return Err(Error::unsupported(given.opt.long, reason)),
        }
    }
    cancel.filter.nodes = nodes.as_deref().map(node_names).transpose()?.unwrap_or_default();
    let signal = number.filter(|&number| number != SIGKILL as i32 || scope == SignalScope::Batch);
    cancel.signal = signal.map(|number| pb::Signal { number, scope: scope.into(), ..Default::default() });
    cancel.step_signal = number;
    parsed.operands.iter().try_for_each(|operand| cancel.add(&operand.to_string_lossy()))?;
    if cancel.targets.is_empty() && cancel.steps.is_empty() && !cancel.has_filter() && !cancel.help && !cancel.version {
        return Err(Error::Failed("No job identification provided".into()));
    }
    Ok(cancel)
}

fn state(text: &str) -> Result<i32, Error> {
    let known =
        STATES.iter().find(|(name, code, _)| text.eq_ignore_ascii_case(name) || text.eq_ignore_ascii_case(code));
    let valid = "Valid job states are PENDING, RUNNING, and SUSPENDED";
    known
        .map(|&(_, _, state)| state.into())
        .ok_or_else(|| Error::Plain(format!("Invalid job state specified: {text}\n{valid}")))
}

impl Cancel {
    fn add(&mut self, ids: &str) -> Result<(), Error> {
        let jobs = |text| request::parse_targets(text).map_err(|refusal| Error::Failed(refusal.details.join("\n")));
        if !ids.contains('.') {
            self.targets.extend(jobs(ids)?);
            return Ok(());
        }
        for word in ids.split([',', ' ']).filter(|word| !word.is_empty()) {
            // The script is no step here: `--batch` reaches it.
            match StepTarget::parse(word).filter(|target| target.step.is_some_and(|id| id != step::BATCH)) {
                Some(target) => self.steps.push(target),
                None => self.targets.extend(jobs(word)?),
            }
        }
        Ok(())
    }

    /// Filters pick among the jobs that are named, and so pick none if only steps are.
    pub fn is_for_steps_alone(&self) -> bool {
        self.targets.is_empty() && !self.steps.is_empty()
    }

    fn has_filter(&self) -> bool {
        self.filter != JobFilter::default() || self.wckey.is_some()
    }

    /// What to ask the queue, unless the ids can be sent as they are.
    pub fn query(&self) -> Option<JobFilter> {
        self.query_among(self.targets.clone())
    }

    /// The same for other jobs than those named, such as a step's.
    pub fn query_among(&self, targets: Vec<JobTarget>) -> Option<JobFilter> {
        let mut filter = JobFilter { targets, ..self.filter.clone() };
        if filter.states.is_empty() {
            let states = STATES.iter().map(|&(_, _, state)| state);
            filter.states = states.filter(|state| state.has_run() || self.signal.is_none()).map(Into::into).collect();
        }
        (self.has_filter() || self.interactive).then_some(filter)
    }

    /// The part of the filter that the controllers do not apply.
    pub fn wants(&self, job: &JobView) -> bool {
        let request = job.spec.as_ref().and_then(|spec| spec.request.as_ref());
        self.wckey.is_none() || request.is_some_and(|request| request.wckey == self.wckey)
    }

    pub fn action(&self) -> Action {
        self.signal.map_or(Action::Cancel(pb::Empty {}), Action::Signal)
    }

    /// What to say of a job that was not changed, if anything, and the exit status for it.
    pub fn verdict(&self, refusal: &Refusal) -> (Option<&'static str>, u8) {
        let code = match refusal.cause() {
            Cause::NotOwner => errors::code(&Cause::AccessDenied.into()),
            Cause::JobFinished if self.signal.is_none() => errors::ALREADY_DONE,
            Cause::JobFinished => errors::code(&Cause::InvalidJobId.into()),
            _ => errors::code(refusal),
        };
        let text = errors::text_of_code(code);
        match (refusal.cause(), self.signal) {
            (Cause::InvalidJobId | Cause::JobFinished, None) => ((self.verbose && !self.quiet).then_some(text), 0),
            (Cause::InvalidJobId | Cause::JobFinished, Some(_)) => ((!self.quiet).then_some(text), 1),
            // Slurm exits with its error number, of which a shell sees the low byte.
            _ => (Some(text), (code as u8).max(1)),
        }
    }
}

/// How to name a job that a query for `asked` found. An array's waiting tasks go by the array's id
/// and their indices, which hold even if some of them start in the meantime.
pub fn targets_of<'a>(job: &pb::JobRecord, asked: impl IntoIterator<Item = &'a JobTarget>) -> Vec<JobTarget> {
    let Some(tasks) = job.tasks.as_ref().filter(|_| job.array_id != 0) else {
        return vec![muster_proto::JobId(job.id).into()];
    };
    let parts: Option<Vec<_>> =
        asked.into_iter().map(|target| Some(target.tasks.as_ref()?.intersection(tasks))).collect();
    let parts =
        parts.filter(|parts| !parts.is_empty() && tasks.only().is_none()).unwrap_or_else(|| vec![tasks.clone()]);
    let parts = parts.into_iter().filter(|part| !part.is_empty());
    parts.map(|part| JobTarget { id: job.array_id, tasks: Some(part), component: None }).collect()
}

impl HasEffect for Key {
    fn effect(&self) -> Effect {
        match *self {
            Self::Refused(reason) => Effect::Refused(reason),
            _ => Effect::Works,
        }
    }
}

pub fn manual() -> Manual {
    Manual::new("scancel", "[JOB[_TASKS|+OFFSET][.STEP]...]", "Cancels or signals jobs or steps.", OPTIONS)
        .with_variables(VARIABLES)
}

pub fn help() -> String {
    manual().help()
}
