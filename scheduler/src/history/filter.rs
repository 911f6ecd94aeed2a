//! Which runs a `HistoryFilter` means.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use muster_proto::pb::{self, Cause, JobState};
use muster_proto::{NORMAL_QOS, Timestamp, limits};

use super::index::Place;
use super::{Course, Window};
use crate::query::targets::Budget;

/// Each costs a look at the store before anything can be shown.
const MOST_TARGETS: usize = 100_000;

/// An empty set allows all.
#[derive(Debug)]
pub struct Filter {
    /// For each id, the tasks that are meant unless that is all of them.
    pub(super) targets: BTreeMap<u64, Option<pb::TaskSet>>,
    /// Each a leader's id and an offset.
    components: BTreeSet<(u64, u32)>,
    /// As in `HistoryFilter`.
    whole_jobs: Option<bool>,
    pub(super) uids: BTreeSet<u32>,
    gids: BTreeSet<u32>,
    names: BTreeSet<String>,
    accounts: BTreeSet<String>,
    partitions: BTreeSet<String>,
    qos: BTreeSet<String>,
    nodes: BTreeSet<String>,
    /// As in [`Course::state`].
    states: BTreeSet<Option<JobState>>,
    period: pb::Period,
    now: Timestamp,
    pub(super) every_run: bool,
    pub(super) with_steps: bool,
    pub(super) after: Option<Place>,
}

fn merged_targets(targets: Vec<pb::JobTarget>) -> Result<BTreeMap<u64, Option<pb::TaskSet>>, pb::Refusal> {
    if targets.len() > MOST_TARGETS {
        return Err(Cause::InvalidRequest.because(format!("one request may name at most {MOST_TARGETS} jobs")));
    }
    let mut named = BTreeMap::<u64, Vec<Option<pb::TaskSet>>>::new();
    for pb::JobTarget { id, tasks, component } in targets {
        // An empty set of tasks names nothing by itself.
        let tasks = component.map_or(tasks, |_| Some(pb::TaskSet::default()));
        // No job has such a task.
        let tasks = tasks.map(|tasks| if tasks.is_valid(limits::ARRAY_INDEX) { tasks } else { Default::default() });
        named.entry(id).or_default().push(tasks);
    }
    let mut budget = Budget::new();
    let union = |(id, sets): (u64, Vec<Option<pb::TaskSet>>)| {
        let Some(sets) = sets.into_iter().collect::<Option<Vec<_>>>() else { return Ok((id, None)) };
        budget.spend(sets.iter().map(pb::TaskSet::len).sum())?;
        Ok((id, Some(pb::TaskSet::from_ascending(sets.iter().map(pb::TaskSet::iter).kmerge().dedup()))))
    };
    named.into_iter().map(union).collect()
}

fn allows<'a>(wanted: &BTreeSet<String>, values: impl IntoIterator<Item = &'a str>) -> bool {
    wanted.is_empty() || values.into_iter().any(|value| wanted.contains(value))
}

impl Filter {
    pub fn new(filter: pb::HistoryFilter, now: Timestamp) -> Result<Self, pb::Refusal> {
        let folded = |names: Vec<String>| names.into_iter().map(|name| name.to_lowercase()).collect();
        Ok(Self {
            states: filter.states().map(Some).chain(filter.requeued.then_some(None)).collect(),
            components: filter.targets.iter().filter_map(|target| Some((target.id, target.component?))).collect(),
            whole_jobs: filter.whole_jobs,
            after: filter.after.as_ref().map(Place::of),
            targets: merged_targets(filter.targets)?,
            uids: filter.uids.into_iter().collect(),
            gids: filter.gids.into_iter().collect(),
            names: filter.names.into_iter().collect(),
            accounts: folded(filter.accounts),
            partitions: filter.partitions.into_iter().collect(),
            qos: folded(filter.qos),
            nodes: filter.nodes.into_iter().collect(),
            period: filter.period.unwrap_or_default(),
            now,
            every_run: filter.every_run,
            with_steps: filter.with_steps,
        })
    }

    pub(super) fn window(&self) -> Window {
        self.period.into()
    }

    /// As in Slurm, a task has no line of its own while it waits with the rest of its array.
    pub(super) fn names(&self, record: &pb::JobRecord) -> bool {
        let Some(own) = &record.tasks else {
            return self.targets.is_empty()
                || self.targets.get(&record.id) == Some(&None)
                || self.names_component(record);
        };
        let has_task = |wanted: &pb::TaskSet| match own.only() {
            Some(task) => wanted.contains(task),
            None => record.state().is_finished() && !own.intersection(wanted).is_empty(),
        };
        self.targets.is_empty()
            || self.targets.get(&record.id) == Some(&None)
            || self.targets.get(&record.array_id).is_some_and(|tasks| tasks.as_ref().is_none_or(has_task))
    }

    fn names_component(&self, record: &pb::JobRecord) -> bool {
        let (Some(own), leader) = (record.component, record.leader().0) else { return false };
        self.components.contains(&(leader, own.offset))
            || match self.whole_jobs {
                None => self.targets.get(&leader) == Some(&None),
                Some(true) => self.targets.range(record.component_ids()).any(|(_, tasks)| {
                    tasks.is_none() || self.components.range((leader, 0)..(leader, own.count)).next().is_some()
                }),
                Some(false) => false,
            }
    }

    /// Leaves a record of several tasks with those that were asked for.
    pub(super) fn narrow(&self, record: &mut pb::JobRecord) {
        if let (Some(own), Some(Some(wanted))) = (&mut record.tasks, self.targets.get(&record.array_id))
            && self.targets.get(&record.id) != Some(&None)
        {
            *own = own.intersection(wanted);
        }
    }

    /// The part of [`Self::matches`] that needs no specification.
    pub(super) fn matches_record(&self, record: &pb::JobRecord, requeued: bool) -> bool {
        let shares = record.run.iter().flat_map(|run| &run.placement).flat_map(|placement| &placement.shares);
        self.names(record)
            && self.matches_course(record, &Course::of(record, requeued))
            && allows(&self.nodes, shares.map(|share| share.node.as_str()))
    }

    fn matches_course(&self, record: &pb::JobRecord, course: &Course) -> bool {
        let (window, is_timeless) = (self.window(), self.period == pb::Period::default());
        if self.states.is_empty() {
            // A job that is asked for by its id need never have been eligible.
            let existed = || window.touches(record.submitted, course.stopped.unwrap_or(Timestamp::MAX));
            return is_timeless || if self.targets.is_empty() { course.was_eligible(window) } else { existed() };
        }
        self.states.iter().any(|&state| match state {
            Some(JobState::Completing) => record.state() == JobState::Completing,
            _ if is_timeless => state == course.state,
            Some(JobState::Suspended) if course.must_have_paused(window, self.now) => true,
            _ => course.was(state, window),
        })
    }

    pub(super) fn matches(&self, run: &pb::RunView) -> bool {
        let Some(pb::JobView { record: Some(record), spec: Some(spec), .. }) = &run.job else { return false };
        let (Some(owner), Some(request)) = (&spec.owner, &spec.request) else { return false };
        let partitions = match record.run.as_ref().and_then(|run| run.placement.as_ref()) {
            Some(placement) => std::slice::from_ref(&placement.partition),
            None => spec.parsed.as_ref().and_then(|parsed| parsed.partitions.as_ref()).map_or(&[][..], |l| &l.names),
        };
        let allows_folded =
            |wanted: &BTreeSet<String>, name: &str| wanted.is_empty() || wanted.contains(&name.to_lowercase());
        (self.uids.is_empty() || self.uids.contains(&owner.uid))
            && (self.gids.is_empty() || self.gids.contains(&owner.gid))
            && allows(&self.names, [request.name()])
            && allows(&self.partitions, partitions.iter().map(String::as_str))
            && allows_folded(&self.accounts, request.account())
            && allows_folded(&self.qos, request.qos.as_deref().unwrap_or(NORMAL_QOS))
            && self.matches_record(record, run.requeued)
    }
}
