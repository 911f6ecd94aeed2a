//! Lookups that follow from the jobs and nodes. A restart rebuilds them, so nothing here is stored.

use std::ops::RangeInclusive;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use muster_proto::{JobId, Timestamp, pb};

use crate::job::Job;
use crate::state::reboot_issued;

/// In the order that `singleton` lets jobs of one name go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Started,
    Pending,
    Finished,
}

impl Stage {
    fn of(job: &Job) -> Self {
        match job.state() {
            pb::JobState::Pending => Self::Pending,
            state if state.has_run() => Self::Started,
            _ => Self::Finished,
        }
    }
}

/// Counts of one array's records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ArrayTally {
    pub records: u64,
    pub pending: u64,
    pub unfinished: u64,
    pub failed: u64,
    /// Started or claiming: what the throttle counts.
    pub active: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Indexes {
    pub by_user: OrdSet<(u32, JobId)>,
    pub by_name: OrdSet<(Arc<str>, u32, Stage, JobId)>,
    /// By the time that they ended. A heterogeneous job's leader stands for all its components.
    pub finished: OrdSet<(Timestamp, JobId)>,
    /// By `Job::due`.
    pub timers: OrdSet<(Timestamp, JobId)>,
    pub arrays: OrdMap<JobId, ArrayTally>,
    /// Array, task and record. A record of several tasks is under None.
    pub array_records: OrdSet<(JobId, Option<u32>, JobId)>,
    pub licenses_used: OrdMap<String, u64>,
    pub license_holders: OrdMap<String, OrdSet<JobId>>,
    /// Those that have not finished.
    pub by_reservation: OrdSet<(u64, JobId)>,
    pub unfinished_tasks: u64,
    pub claims: u64,
    pub owed_prologs: OrdSet<JobId>,
    pub owed_epilogs: OrdSet<JobId>,
    /// The nodes that are rebooting, by when they were told to.
    pub reboots: OrdSet<(Timestamp, Arc<str>)>,
    /// For each node, the jobs that it is not done with and the position of their share. `add` and
    /// `remove` leave this alone, so that a small change to a wide job stays cheap.
    pub shares: OrdMap<Arc<str>, OrdMap<JobId, usize>>,
}

fn set<T: Ord + Clone>(set: &mut OrdSet<T>, entry: T, present: bool) {
    if present {
        set.insert(entry);
    } else {
        set.remove(&entry);
    }
}

fn name_key(job: &Job) -> (Arc<str>, u32, Stage, JobId) {
    (job.name.clone(), job.uid, Stage::of(job), job.id())
}

impl Indexes {
    pub fn of<'a>(jobs: impl Iterator<Item = &'a Job>) -> Self {
        let (mut this, mut by_user) = (Self::default(), Vec::new());
        for job in jobs {
            by_user.push((job.uid, job.id()));
            this.by_name.insert(name_key(job));
            this.list(job, true);
            this.add_shares(job);
        }
        // In order, each insertion finds its way in the cache.
        by_user.sort_unstable();
        Self { by_user: by_user.into_iter().collect(), ..this }
    }

    pub fn add(&mut self, job: &Job) {
        set(&mut self.by_user, (job.uid, job.id()), true);
        self.by_name.insert(name_key(job));
        self.list(job, true);
    }

    pub fn remove(&mut self, job: &Job) {
        set(&mut self.by_user, (job.uid, job.id()), false);
        self.by_name.remove(&name_key(job));
        self.list(job, false);
    }

    /// Follows an edit, which cannot change the job's owner or id.
    pub fn edit(&mut self, job: &mut Job, edit: impl FnOnce(&mut Job)) {
        let before = name_key(job);
        self.list(job, false);
        edit(job);
        self.list(job, true);
        let after = name_key(job);
        if before != after {
            self.by_name.remove(&before);
            self.by_name.insert(after);
        }
    }

    fn list(&mut self, job: &Job, present: bool) {
        let (id, stage) = (job.id(), Stage::of(job));
        let count = |counter: &mut u64, amount: u64| {
            *counter = if present { counter.wrapping_add(amount) } else { counter.wrapping_sub(amount) };
        };
        if let Some(due) = job.due() {
            set(&mut self.timers, (due, id), present);
        }
        if stage == Stage::Finished {
            set(&mut self.finished, (job.record.ended, id), present && job.record.is_leader());
        } else {
            count(&mut self.unfinished_tasks, job.task_count());
            if job.reservation != 0 {
                set(&mut self.by_reservation, (job.reservation, id), present);
            }
        }
        count(&mut self.claims, job.record.claim.is_some().into());
        if job.is_owed_prolog() {
            set(&mut self.owed_prologs, id, present);
        }
        if job.is_owed_epilog() {
            set(&mut self.owed_epilogs, id, present);
        }
        for license in job.held_licenses().iter().filter(|license| license.count > 0) {
            let used = self.licenses_used.entry(license.name.clone()).or_default();
            count(used, license.count);
            if *used == 0 {
                self.licenses_used.remove(&license.name);
                self.license_holders.remove(&license.name);
            } else {
                set(self.license_holders.entry(license.name.clone()).or_default(), id, present);
            }
        }
        if let Some(array) = job.array_id() {
            let task = job.record.tasks.as_ref().and_then(pb::TaskSet::only);
            set(&mut self.array_records, (array, task, id), present);
            let tally = self.arrays.entry(array).or_default();
            count(&mut tally.records, 1);
            count(&mut tally.pending, (stage == Stage::Pending).into());
            count(&mut tally.unfinished, (stage != Stage::Finished).into());
            count(&mut tally.failed, (stage == Stage::Finished && job.state() != pb::JobState::Completed).into());
            count(&mut tally.active, (stage == Stage::Started || job.record.claim.is_some()).into());
            if tally.records == 0 {
                self.arrays.remove(&array);
            }
        }
    }

    pub fn list_node(&mut self, node: &pb::NodeRecord, present: bool) {
        if let Some(issued) = reboot_issued(node) {
            set(&mut self.reboots, (issued, node.name.as_str().into()), present);
        }
    }

    pub fn add_shares(&mut self, job: &Job) {
        let shares = job.placement().into_iter().flat_map(|placement| &placement.shares);
        for (position, share) in shares.enumerate().filter(|(_, share)| !share.done) {
            self.shares.entry(share.node.as_str().into()).or_default().insert(job.id(), position);
        }
    }

    pub fn remove_share(&mut self, node: &str, job: JobId) {
        if let Some(shares) = self.shares.get_mut(node) {
            shares.remove(&job);
            if shares.is_empty() {
                self.shares.remove(node);
            }
        }
    }

    /// The array's records under these tasks.
    pub fn records_of(&self, array: JobId, tasks: RangeInclusive<Option<u32>>) -> impl Iterator<Item = JobId> + '_ {
        let (first, last) = tasks.into_inner();
        self.array_records.range((array, first, JobId::MIN)..=(array, last, JobId::MAX)).map(|entry| entry.2)
    }

    pub fn all_records_of(&self, array: JobId) -> impl Iterator<Item = JobId> + '_ {
        self.records_of(array, None..=Some(u32::MAX))
    }

    /// The user's unfinished job of this name that has started, or else came first.
    pub fn first_named(&self, name: &Arc<str>, uid: u32) -> Option<JobId> {
        let range = (name.clone(), uid, Stage::Started, JobId::MIN)..=(name.clone(), uid, Stage::Pending, JobId::MAX);
        self.by_name.range(range).next().map(|entry| entry.3)
    }
}
