//! The rows of `squeue`: which array tasks and partitions of each job get a line.

use std::cmp::Reverse;
use std::collections::HashMap;

use itertools::Itertools;
use muster_proto::pb::{self, JobState};

use super::job::{Job, state_names};
use super::text::Style;

pub const FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
pub const LONG_FORMAT: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
pub const START_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";
pub const STATE_FORMAT: &str = "%.18i %.2t";
pub const SORT: &str = "P,t,-p";

/// The states that are listed unless others are asked for.
pub const ACTIVE: [JobState; 4] = [JobState::Pending, JobState::Running, JobState::Suspended, JobState::Completing];
/// Those in which a job may have steps.
pub const STARTED: [JobState; 2] = [JobState::Running, JobState::Suspended];

pub const VALID_STATES: &str = "PENDING,RUNNING,SUSPENDED,COMPLETED,CANCELLED,FAILED,TIMEOUT,NODE_FAIL,PREEMPTED,\
    BOOT_FAIL,DEADLINE,OUT_OF_MEMORY,COMPLETING,CONFIGURING,RESIZING,RESV_DEL_HOLD,REQUEUED,REQUEUE_FED,REQUEUE_HOLD,\
    REVOKED,SIGNALING,SPECIAL_EXIT,STAGE_OUT,STOPPED";
/// The short names of Slurm's states that no job here is ever in.
const UNUSED_CODES: &str = "BF,RS,RD,RQ,RF,RH,RV,SI,SE,SO,ST";

pub fn all_states() -> impl Iterator<Item = JobState> {
    (0..).map_while(|number| JobState::try_from(number).ok())
}

/// The states that a list of names selects, or the first name that Slurm does not have.
pub fn parse_states(list: &str) -> Result<Vec<JobState>, &str> {
    let mut states = Vec::new();
    for word in list.split(',').map(str::trim).filter(|word| !word.is_empty()) {
        let is = |name: &str| name.eq_ignore_ascii_case(word);
        let matching = all_states()
            .filter(|&state| is("all") || is(state_names(state).0) || is(state_names(state).1))
            .collect_vec();
        if matching.is_empty() && !VALID_STATES.split(',').chain(UNUSED_CODES.split(',')).any(is) {
            return Err(word);
        }
        states.extend(matching);
    }
    Ok(states.into_iter().unique().collect())
}

/// How records become rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expansion {
    /// `-r`.
    pub each_task: bool,
    /// `-P`.
    pub each_partition: bool,
    /// An array's waiting tasks share a line even if some were held or changed alone. `--array-unique` undoes it.
    pub joins_tasks: bool,
}

/// The rows for the jobs of `reply`, which the server chose by `filter`, in order of id.
pub fn rows<'a>(
    reply: &'a pb::QueryReply,
    filter: &pb::JobFilter,
    expand: Expansion,
    style: &'a Style,
) -> Vec<Job<'a>> {
    let targets: HashMap<u64, Vec<_>> =
        filter.targets.iter().map(|target| (target.id, target.tasks.as_ref())).into_group_map();
    let mut rows = Vec::with_capacity(reply.jobs.len() + reply.brief_jobs.len());
    let brief = |job: &'a pb::BriefJob| Some(Job::brief(job, reply.looks.get(job.look as usize)?, style));
    let whole = reply.jobs.iter().map(|view| Job::new(view, style));
    for mut job in whole.chain(reply.brief_jobs.iter().filter_map(brief)) {
        job.derived_exit = reply.derived_exits.get(&job.record.id).copied().unwrap_or_default();
        // One record stands for many tasks, of which only some may have been asked for.
        let wanted =
            targets.get(&job.record.array_id).and_then(|sets| sets.iter().copied().collect::<Option<Vec<_>>>());
        match (wanted, job.tasks.as_deref()) {
            (Some(wanted), Some(tasks)) => {
                let parts = wanted.iter().map(|set| set.intersection(tasks)).collect_vec();
                job = job.with_tasks(union(&parts));
            }
            _ => job.folded |= is_unsplit(&job),
        }
        let mut add = |job: Job<'a>| {
            if expand.each_partition && job.is_pending() {
                let listed = job.requested_partitions().iter();
                let listed = listed.filter(|name| filter.partitions.is_empty() || filter.partitions.contains(name));
                rows.extend(listed.map(|name| Job { only_partition: Some(name), ..job.clone() }));
            } else {
                rows.push(job);
            }
        };
        match job.tasks.as_deref() {
            Some(tasks) if expand.each_task || tasks.is_empty() => {
                tasks.iter().for_each(|task| add(job.with_tasks(pb::TaskSet::single(task))));
            }
            _ => add(job),
        }
    }
    if expand.joins_tasks {
        rows = join_waiting_tasks(rows);
    }
    rows.sort_by_key(Job::id_rank);
    rows
}

/// Puts rows that are in order of id as Slurm has them before it sorts, which settles ties: the latest start first.
/// Jobs without a start, and the tasks of an array that was asked for alone, go by falling id.
pub fn settle_ties(rows: &mut [Job], filter: &pb::JobFilter) {
    rows.sort_by_cached_key(|job| {
        let first_task = job.record.tasks.as_ref().and_then(pb::TaskSet::first);
        let falls = job.start() == 0 || filter.targets.len() == 1;
        Reverse((job.start(), falls.then_some((job.array_id(), first_task))))
    });
}

fn union<'a>(sets: impl IntoIterator<Item = &'a pb::TaskSet>) -> pb::TaskSet {
    pb::TaskSet::from_ascending(sets.into_iter().map(pb::TaskSet::iter).kmerge().dedup())
}

/// Whether Slurm would still have it as the rest of its array. Under `aftercorr` it gives each task a record.
fn is_unsplit(job: &Job) -> bool {
    let record = job.record;
    let mut clauses = record.dependencies.iter().flat_map(|all| &all.clauses);
    job.is_pending()
        && record.runs == 0
        && record.id == record.array_id
        && !clauses.any(|clause| clause.kind() == pb::DependencyKind::AfterCorresponding)
}

/// Moves the tasks that wait apart from the rest of their array into its row, if they wait for the same partitions.
fn join_waiting_tasks(rows: Vec<Job>) -> Vec<Job> {
    let is_rest = |job: &Job| job.is_pending() && job.folded && job.record.id == job.record.array_id;
    let key = |job: &Job| (job.record.array_id, job.partition());
    let mut apart: HashMap<_, Vec<Job>> =
        rows.iter().filter(|job| is_rest(job)).map(|job| (key(job), Vec::new())).collect();
    if apart.is_empty() {
        return rows;
    }
    let mut joined = Vec::with_capacity(rows.len());
    for job in rows {
        let is_apart = job.is_pending() && job.tasks.is_some() && !is_rest(&job);
        match is_apart.then(|| key(&job)).and_then(|key| apart.get_mut(&key)) {
            Some(others) => others.push(job),
            None => joined.push(job),
        }
    }
    for rest in joined.iter_mut().filter(|job| is_rest(job)) {
        let Some(others) = apart.remove(&key(rest)).filter(|others| !others.is_empty()) else { continue };
        let all = [&*rest].into_iter().chain(&others).collect_vec();
        let joint_reason = Some(all.iter().map(|job| job.reason()).unique().join(","));
        *rest = Job { joint_reason, ..rest.with_tasks(union(all.iter().filter_map(|job| job.tasks.as_deref()))) };
    }
    joined
}
