//! squeue's options, and the jobs that they pick.

use std::ffi::OsString;

use itertools::Itertools;
use muster_proto::pb::{JobFilter, JobState};

use super::listing::{Listing, Table, describe, list, list_in_any_case, watching};
use super::{Context, Error, UidOf, values};
use crate::getopt::{NO_SHORT as __, Opt};
use crate::manual::Manual;
use crate::output::format::Format;
use crate::output::queue::{self, Expansion};
use crate::output::step::{self, Step};

#[derive(Debug, Default)]
pub struct Queue {
    pub expansion: Expansion,
    /// Users that do not exist. As in Slurm, the listing goes on without them.
    pub unknown_users: Vec<String>,
    filter: JobFilter,
    jobs: Option<String>,
    nodes: Option<String>,
    states: Option<String>,
    steps: Option<String>,
    step_targets: Vec<step::Target>,
    /// `None` is the caller.
    users: Vec<Option<String>>,
    all: bool,
    array_unique: bool,
    start: bool,
    only_state: bool,
}

#[rustfmt::skip]
fn options() -> Table<Queue> {
    let users = |l: &mut Listing<Queue>, names| l.own.users = list(names).into_iter().map(Some).collect();
    vec![
        Opt::value('A', "accounts", "LIST", Ok(|l, names| l.own.filter.accounts = list_in_any_case(names)), "only jobs of these accounts"),
        Opt::flag('a', "all", Ok(|l, _| l.own.all = true), "include jobs in hidden partitions"),
        Opt::flag('r', "array", Ok(|l, _| l.own.expansion.each_task = true), "a line for each array task"),
        Opt::flag(__, "array-unique", Ok(|l, _| l.own.array_unique = true), "a line for each waiting task that was held or changed alone"),
        Opt::flag(__, "hide", Ok(|l, _| l.own.all = false), "undo --all"),
        Opt::optional('j', "jobs", "LIST", Ok(|l, ids| l.own.jobs = Some(ids)), "only these jobs"),
        Opt::value('L', "licenses", "LIST", Ok(|l, names| l.own.filter.licenses = list(names)), "only jobs that ask for any of these"),
        Opt::flag(__, "me", Ok(|l, _| l.own.users = vec![None]), "only your own jobs"),
        Opt::value('n', "name", "LIST", Ok(|l, names| l.own.filter.names = names.split(',').map_into().collect()), "only jobs of these names"),
        Opt::value('w', "nodelist", "NODES", Ok(|l, nodes| l.own.nodes = Some(nodes)), "only jobs that use any of these nodes"),
        Opt::value(__, "nodes", "NODES", Ok(|l, nodes| l.own.nodes = Some(nodes)), ""),
        Opt::flag(__, "only-job-state", Ok(|l, _| l.own.only_state = true), "show only ids and states"),
        Opt::value('p', "partitions", "LIST", Ok(|l, names| l.own.filter.partitions = list(names)), "only jobs in these partitions"),
        Opt::flag('P', "priority", Ok(|l, _| l.own.expansion.each_partition = true), "a line for each partition of a waiting job"),
        Opt::value('q', "qos", "LIST", Ok(|l, names| l.own.filter.qos = list_in_any_case(names)), "only jobs with these QOS"),
        Opt::value('R', "reservation", "LIST", Ok(|l, names| l.own.filter.reservations = list(names)), "only jobs in these reservations"),
        Opt::flag(__, "start", Ok(|l, _| l.own.start = true), "show when waiting jobs should start"),
        Opt::value('t', "states", "LIST", Ok(|l, names| l.own.states = Some(names)), "only jobs in these states, or all"),
        Opt::optional('s', "steps", "LIST", Ok(|l, ids| l.own.steps = Some(ids)), "list steps rather than jobs; all, or these JOB.STEP"),
        Opt::value('u', "users", "LIST", Ok(users), "only these users' jobs"),
        Opt::value('U', "user", "LIST", Ok(users), ""),
    ]
}

const VARIABLES: &[(&str, &str)] = &[
    ("SQUEUE_ACCOUNT", "accounts"),
    ("SQUEUE_ALL", "all"),
    ("SQUEUE_ARRAY", "array"),
    ("SQUEUE_ARRAY_UNIQUE", "array-unique"),
    ("SQUEUE_LICENSES", "licenses"),
    ("SQUEUE_NAMES", "name"),
    ("SQUEUE_PARTITION", "partitions"),
    ("SQUEUE_PRIORITY", "priority"),
    ("SQUEUE_QOS", "qos"),
    ("SQUEUE_SORT", "sort"),
    ("SQUEUE_STATES", "states"),
    ("SQUEUE_USERS", "users"),
];

pub fn manual() -> Manual {
    describe("squeue", "Shows jobs that wait or run, or their steps.", options().into_iter().chain(watching()))
        .with_variables(VARIABLES)
}

pub fn parse(args: &[OsString], context: Context, uid_of: UidOf) -> Result<Listing<Queue>, Error> {
    let mut listing = Listing::parse(manual(), options().into_iter().chain(watching()), args, context)?;
    refuse_mixed_formats(&listing.formats)?;
    listing.read_interval(|text| Error::Plain(format!("squeue: error: --iterate={text}\n")))?;
    let queue = &mut listing.own;
    queue.expansion.joins_tasks = !queue.array_unique && !listing.json;
    // These lists are optional, so one arrives as an operand unless it is glued on.
    if queue.jobs.as_deref() == Some("") {
        queue.jobs = (!listing.operands.is_empty()).then(|| listing.operands.remove(0));
    }
    if queue.steps.as_deref() == Some("") && !listing.operands.is_empty() {
        queue.steps = Some(listing.operands.remove(0));
    }
    let step_ids = queue.steps.iter().flat_map(|ids| ids.split_terminator(','));
    let invalid_step = |id| Error::Failed(format!("Invalid job_step id: {id}"));
    queue.step_targets = step_ids.map(|id| step::Target::parse(id).ok_or_else(|| invalid_step(id))).try_collect()?;
    let filter = &mut queue.filter;
    filter.targets = match queue.jobs.as_deref() {
        // Of a step's id, only the job counts.
        Some(ids) => {
            values::job_ids(&ids.split(',').map(|id| id.split_once('.').map_or(id, |(job, _)| job)).join(","))?
        }
        None => queue.step_targets.iter().map(|target| target.job.clone()).collect(),
    };
    filter.nodes = queue.nodes.as_deref().map(values::node_names).transpose()?.unwrap_or_default();
    let states = match queue.states.as_deref() {
        _ if queue.steps.is_some() => queue::STARTED.to_vec(),
        Some(names) => queue::parse_states(names).map_err(invalid_state)?,
        None if queue.start => vec![JobState::Pending],
        None if listing.json => queue::all_states().collect(),
        None => queue::ACTIVE.to_vec(),
    };
    filter.states = states.into_iter().map_into().collect();
    for user in &queue.users {
        match uid_of(user.as_deref()) {
            Some(uid) => filter.uids.push(uid),
            None => queue.unknown_users.extend(user.clone()),
        }
    }
    let sees_hidden = queue.all || uid_of(None) == Some(0);
    filter.skip_hidden = !sees_hidden && filter.targets.is_empty() && filter.partitions.is_empty();
    listing.refuse_operands()?;
    Ok(listing)
}

fn refuse_mixed_formats(formats: &[Format]) -> Result<(), Error> {
    let option = |format: &Format| if matches!(format, Format::Letters(_)) { "-o (--format)" } else { "-O (--Format)" };
    let mixed = formats.iter().map(option).dedup().next_tuple();
    mixed.map_or(Ok(()), |(first, second)| Err(Error::Failed(format!("{second} is incompatible with {first}"))))
}

fn invalid_state(name: &str) -> Error {
    Error::Plain(format!(
        "squeue: error: Invalid job state specified: {name}\nsqueue: error: Valid job states include: {}\n",
        queue::VALID_STATES
    ))
}

impl Queue {
    pub fn lists_steps(&self) -> bool {
        self.steps.is_some()
    }

    /// Of the steps of the jobs that `filter` picked.
    pub fn wants(&self, step: &Step, filter: &JobFilter) -> bool {
        (self.step_targets.is_empty() || self.step_targets.iter().any(|target| target.matches(step)))
            && (filter.nodes.is_empty() || step.uses_any(&filter.nodes))
    }
}

impl Listing<Queue> {
    /// What to ask for, unless no job can match.
    pub fn filter(&self) -> Option<JobFilter> {
        let Queue { filter, users, .. } = &self.own;
        (!filter.states.is_empty() && filter.uids.is_empty() == users.is_empty()).then(|| filter.clone())
    }

    pub fn format(&self) -> Format {
        let default = match self.own {
            Queue { steps: Some(_), .. } => step::FORMAT,
            Queue { only_state: true, .. } => queue::STATE_FORMAT,
            Queue { start: true, .. } => queue::START_FORMAT,
            _ if self.long => queue::LONG_FORMAT,
            _ => queue::FORMAT,
        };
        self.format_or(default, default != queue::FORMAT)
    }

    pub fn sort(&self) -> &str {
        self.sort.as_deref().unwrap_or(match self.own {
            Queue { steps: Some(_), .. } => step::SORT,
            _ if self.json => "i",
            Queue { start: true, .. } => "S",
            _ => queue::SORT,
        })
    }
}
