//! Finding jobs, through an index wherever the filter allows.

use std::collections::BTreeSet;
use std::sync::Arc;

use muster_proto::{JobId, limits, pb};

use crate::index::Stage;
use crate::job::Job;
use crate::state::State;

#[derive(Debug, Default)]
pub struct Selection {
    /// Ascending.
    pub jobs: Vec<JobId>,
    /// Targets that name nothing in the queue.
    pub unknown: Vec<pb::JobTarget>,
}

impl State {
    pub(crate) fn record_of_task(&self, array: JobId, task: u32) -> Option<&Arc<Job>> {
        let records =
            self.index.records_of(array, Some(task)..=Some(task)).chain(self.index.records_of(array, None..=None));
        records.filter_map(|id| self.job(id)).find(|job| job.record.tasks.as_ref().is_some_and(|t| t.contains(task)))
    }

    /// The records that a target names, each with the tasks meant if the target lists some.
    pub(crate) fn resolve(&self, target: &pb::JobTarget) -> Vec<(&Arc<Job>, Option<pb::TaskSet>)> {
        let id = JobId(target.id);
        match &target.tasks {
            None if self.arrays.contains_key(&id) => {
                self.index.all_records_of(id).filter_map(|id| Some((self.job(id)?, None))).collect()
            }
            None => self.job(id).map(|job| (job, None)).into_iter().collect(),
            Some(tasks) if tasks.is_empty() || !tasks.is_valid(limits::ARRAY_INDEX) => Vec::new(),
            Some(tasks) => {
                let records = self
                    .index
                    .records_of(id, tasks.first()..=tasks.last())
                    .chain(self.index.records_of(id, None..=None));
                let meant =
                    |job: &Job| Some(job.record.tasks.as_ref()?.intersection(tasks)).filter(|set| !set.is_empty());
                records.filter_map(|id| self.job(id)).filter_map(|job| Some((job, Some(meant(job)?)))).collect()
            }
        }
    }

    pub fn select(&self, filter: &pb::JobFilter) -> Selection {
        let mut unknown = Vec::new();
        let nodes: BTreeSet<&str> = filter.nodes.iter().map(String::as_str).collect();
        let mut jobs: Vec<JobId> = if !filter.targets.is_empty() {
            let mut found = Vec::new();
            for target in &filter.targets {
                let records = self.resolve(target);
                unknown.extend(records.is_empty().then(|| target.clone()));
                found.extend(records.into_iter().map(|(job, _)| job.id()));
            }
            found
        } else if !filter.names.is_empty() {
            let named = |name: &String| {
                let name: Arc<str> = name.as_str().into();
                let all = (name.clone(), 0, Stage::Started, JobId::MIN)..=(name, u32::MAX, Stage::Finished, JobId::MAX);
                self.index.by_name.range(all).map(|entry| entry.3)
            };
            filter.names.iter().flat_map(named).collect()
        } else if !filter.uids.is_empty() {
            let owned =
                |&uid: &u32| self.index.by_user.range((uid, JobId::MIN)..=(uid, JobId::MAX)).map(|entry| entry.1);
            filter.uids.iter().flat_map(owned).collect()
        } else {
            self.jobs.keys().copied().collect()
        };
        jobs.sort_unstable();
        jobs.dedup();
        let skip_hidden = filter.skip_hidden && self.site.partitions().any(|(_, partition)| partition.hidden);
        jobs.retain(|&id| {
            self.job(id)
                .is_some_and(|job| matches_record(job, filter, &nodes) && self.matches_spec(job, filter, skip_hidden))
        });
        Selection { jobs, unknown }
    }

    fn matches_spec(&self, job: &Job, filter: &pb::JobFilter, skip_hidden: bool) -> bool {
        let lists = [&filter.partitions, &filter.accounts, &filter.qos, &filter.licenses];
        if !skip_hidden && lists.iter().all(|list| list.is_empty()) {
            return true;
        }
        let spec = job.spec();
        let (request, parsed) = (spec.request.unwrap_or_default(), spec.parsed.unwrap_or_default());
        let partitions = match job.record.run.as_ref().and_then(|run| run.placement.as_ref()) {
            Some(placement) => vec![placement.partition.clone()],
            None => parsed.partitions.unwrap_or_default().names,
        };
        let hidden = |name: &String| self.site.partition_named(name).is_some_and(|partition| partition.hidden);
        !(skip_hidden && partitions.iter().all(hidden))
            && allows(&filter.partitions, &partitions)
            && allows(&filter.accounts, &request.account)
            && allows(&filter.qos, &request.qos)
            && allows(&filter.licenses, parsed.licenses.iter().flat_map(|l| &l.licenses).map(|license| &license.name))
    }
}

fn allows<'a, T: PartialEq + 'a>(wanted: &[T], values: impl IntoIterator<Item = &'a T>) -> bool {
    wanted.is_empty() || values.into_iter().any(|value| wanted.contains(value))
}

fn matches_record(job: &Job, filter: &pb::JobFilter, nodes: &BTreeSet<&str>) -> bool {
    let mut shares = job.record.run.iter().flat_map(|run| &run.placement).flat_map(|placement| &placement.shares);
    allows(&filter.uids, [&job.uid])
        && allows(&filter.states, [&job.record.state])
        && (filter.names.is_empty() || filter.names.iter().any(|name| **name == *job.name))
        && (nodes.is_empty() || shares.any(|share| nodes.contains(share.node.as_str())))
}
