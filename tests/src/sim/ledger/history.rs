//! History has every acknowledged job and each of its runs once, until that is as old as the site keeps them.

use std::collections::{BTreeMap, BTreeSet};

use muster_proto::pb::{self, RunId};

use super::{Check, Ledger};
use crate::sim::standin::clock::{now, unix_seconds};
use crate::sim::users::name_of;

/// What one line of history stands for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Run(RunId),
    /// How a submission, or a task of it, ended in the end.
    Job(String, Option<u32>),
}

fn subjects(name: &str, record: &pb::JobRecord, is_requeued: bool) -> Vec<Subject> {
    let tasks = record.tasks.as_ref().map_or(vec![None], |tasks| tasks.iter().map(Some).collect());
    let jobs = tasks.into_iter().filter(|_| !is_requeued).map(|task| Subject::Job(name.to_owned(), task));
    jobs.chain(record.run.as_ref().and_then(|run| run.id).map(Subject::Run)).collect()
}

#[derive(Default)]
pub struct History {
    /// By key: when it ended, and what it stands for.
    stored: BTreeMap<Vec<u8>, (i64, Vec<Subject>)>,
    expired: BTreeSet<Subject>,
}

impl History {
    /// How many jobs, tasks and runs have been deleted.
    pub fn expiries(&self) -> usize {
        self.expired.len()
    }

    /// Whether the job, or a task of it, has been deleted.
    pub fn has_lost_job(&self, name: &str) -> bool {
        self.expired.iter().any(|subject| matches!(subject, Subject::Job(other, _) if other == name))
    }

    pub(super) fn has_lost_run(&self, run: RunId) -> bool {
        self.expired.contains(&Subject::Run(run))
    }
}

impl Ledger {
    pub(super) fn filed(&mut self, key: Vec<u8>, name: &str, record: &pb::JobRecord, is_requeued: bool) {
        let stopped = record.run.as_ref().map(|run| run.stopped).filter(|&time| time != 0);
        self.history.stored.insert(key, (stopped.unwrap_or(record.ended), subjects(name, record, is_requeued)));
    }

    pub(super) fn expired(&mut self, key: &[u8]) {
        let Some((ended, subjects)) = self.history.stored.remove(key) else { return };
        let (age, kept) = (unix_seconds(now()) - ended, self.site.accounting.map_or(0, |it| it.keeps_jobs));
        if kept == 0 || age < kept.into() {
            self.fail(Check::History, format!("{subjects:?} is deleted {age} s after its end"));
        }
        self.note_count("records of history expired", format_args!("{subjects:?}"));
        self.history.expired.extend(subjects);
    }

    /// `shown` is all of history, once every job has finished and while nothing expired.
    pub fn check_history(&mut self, shown: &[pb::RunView]) {
        let mut lines = BTreeMap::<Subject, u32>::new();
        for (job, is_requeued) in shown.iter().filter_map(|line| Some((line.job.as_ref()?, line.requeued))) {
            let subjects = job.record.iter().flat_map(|record| subjects(name_of(job), record, is_requeued));
            subjects.for_each(|subject| *lines.entry(subject).or_default() += 1);
            self.count(if is_requeued { "requeued runs found in history" } else { "jobs found in history" });
        }
        let is_acknowledged = |name: &String| self.jobs.by_name[name].id.is_some();
        let jobs = self.jobs.by_name.iter().filter(|(name, _)| is_acknowledged(name)).flat_map(|(name, job)| {
            let tasks = job.wish.array.map_or(vec![None], |(size, _)| (0..size).map(Some).collect());
            tasks.into_iter().map(|task| Subject::Job(name.clone(), task))
        });
        let runs = self.decided.placed.keys().filter(|run| self.jobs.names.get(&run.job).is_none_or(is_acknowledged));
        let mut all = jobs.chain(runs.copied().map(Subject::Run)).chain(lines.keys().cloned());
        let count = |subject: &Subject| lines.get(subject).copied().unwrap_or(0);
        if let Some(subject) = all.find(|it| count(it) != u32::from(!self.history.expired.contains(it))) {
            let cause = format!("history has {subject:?} {} times", count(&subject));
            self.fail(Check::History, cause);
        }
    }
}
