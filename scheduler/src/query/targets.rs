//! The records that job ids name. However the ids repeat or overlap, each record is found once, and
//! the work is bounded.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::{Either, Itertools};
use muster_proto::pb::{self, Cause};
use muster_proto::{JobId, limits};

use crate::job::Job;
use crate::state::State;

/// Looking a record up costs about as much as going through this many tasks.
const RECORD_COST: u64 = 4;

/// What is left of [`limits::TASKS_VISITED`].
pub(crate) struct Budget(u64);

impl Budget {
    pub(crate) fn new() -> Self {
        Self(limits::TASKS_VISITED)
    }

    pub(crate) fn spend(&mut self, tasks: u64) -> Result<(), pb::Refusal> {
        self.0 = self.0.checked_sub(tasks).ok_or_else(|| {
            let limit = limits::TASKS_VISITED;
            Cause::InvalidRequest
                .because(format!("the request goes through more than {limit} array tasks; name fewer at a time"))
        })?;
        Ok(())
    }
}

pub(crate) struct Resolution<'a> {
    /// Each record once, in the order named, with the tasks meant unless that is all of them.
    pub records: Vec<(JobId, Option<pb::TaskSet>)>,
    /// Each distinct target, with the positions in `records` of those that it names.
    pub targets: Vec<(&'a pb::JobTarget, Vec<usize>)>,
}

impl State {
    pub(crate) fn record_of_task(&self, array: JobId, task: u32) -> Option<&Arc<Job>> {
        let records =
            self.index.records_of(array, Some(task)..=Some(task)).chain(self.index.records_of(array, None..=None));
        records.filter_map(|id| self.job(id)).find(|job| job.record.tasks.as_ref().is_some_and(|t| t.contains(task)))
    }

    /// All the records of an array or a heterogeneous job, or the one of any other job.
    pub(crate) fn records_under(&self, id: JobId) -> impl Iterator<Item = &Arc<Job>> {
        if self.arrays.contains_key(&id) {
            Either::Left(self.index.all_records_of(id).filter_map(|id| self.job(id)))
        } else {
            let whole = self.job(id).filter(|job| job.record.is_leader());
            let others = whole.into_iter().flat_map(|leader| self.components(leader).skip(1));
            Either::Right(self.job(id).into_iter().chain(others))
        }
    }

    /// Of a job that `is_foreign`, it finds a single record, which is enough to refuse the target.
    pub(crate) fn resolve<'a>(
        &self,
        targets: &'a [pb::JobTarget],
        is_foreign: impl Fn(&Job) -> bool,
    ) -> Result<Resolution<'a>, pb::Refusal> {
        let (mut budget, mut seen, mut positions) = (Budget::new(), BTreeSet::new(), BTreeMap::new());
        let mut meant = Vec::<(JobId, Vec<Option<pb::TaskSet>>)>::new();
        let mut named = Vec::new();
        for target in targets.iter().filter(|target| seen.insert(identity(target))) {
            let id = JobId(target.id);
            let found = match (self.records_under(id).next(), &target.tasks) {
                (Some(job), _) if is_foreign(job) => vec![(job.id(), None)],
                (_, None) => {
                    let is_meant = |job: &&Arc<Job>| target.component.is_none_or(|n| job.record.is_component(id.0, n));
                    self.records_under(id).filter(is_meant).map(|job| (job.id(), None)).collect()
                }
                (_, Some(tasks)) => self.records_with(id, tasks, &mut budget)?,
            };
            let note = |(id, tasks)| {
                let position = *positions.entry(id).or_insert_with(|| {
                    meant.push((id, Vec::new()));
                    meant.len() - 1
                });
                meant[position].1.push(tasks);
                position
            };
            named.push((target, found.into_iter().map(note).collect()));
        }
        Ok(Resolution { records: meant.into_iter().map(|(id, sets)| (id, union(sets))).collect(), targets: named })
    }

    fn records_with(
        &self,
        array: JobId,
        tasks: &pb::TaskSet,
        budget: &mut Budget,
    ) -> Result<Vec<(JobId, Option<pb::TaskSet>)>, pb::Refusal> {
        let mut found = Vec::new();
        if tasks.is_empty() || !tasks.is_valid(limits::ARRAY_INDEX) {
            return Ok(found);
        }
        let singles = self.index.records_of(array, tasks.first()..=tasks.last());
        for id in singles.chain(self.index.records_of(array, None..=None)) {
            budget.spend(RECORD_COST)?;
            let Some(own) = self.job(id).and_then(|job| job.record.tasks.as_ref()) else { continue };
            if let Some(task) = own.only() {
                found.extend(tasks.contains(task).then_some((id, None)));
            } else if let Some(task) = tasks.only() {
                found.extend(own.contains(task).then(|| (id, Some(tasks.clone()))));
            } else if own == tasks {
                found.push((id, None));
            } else if own.first() <= tasks.last() && tasks.first() <= own.last() {
                budget.spend((own.ranges.len() + tasks.ranges.len()) as u64 + own.len().min(tasks.len()))?;
                let common = own.intersection(tasks);
                found.extend((!common.is_empty()).then_some((id, Some(common))));
            }
        }
        Ok(found)
    }
}

fn identity(target: &pb::JobTarget) -> impl Ord + use<> {
    let ranges = |tasks: &pb::TaskSet| tasks.ranges.iter().map(|r| (r.first, r.last, r.step)).collect_vec();
    (target.id, target.component, target.tasks.as_ref().map(ranges))
}

/// None stands for all.
fn union(sets: Vec<Option<pb::TaskSet>>) -> Option<pb::TaskSet> {
    let sets = sets.into_iter().collect::<Option<Vec<_>>>()?;
    Some(pb::TaskSet::from_ascending(sets.iter().map(pb::TaskSet::iter).kmerge().dedup()))
}
