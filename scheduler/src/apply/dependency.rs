//! Dependencies. A clause is settled when its target starts or finishes, and is then removed or
//! marked as failed, so the planner never looks at another job to know whether one may start.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use muster_proto::pb::{self, DependencyKind as Kind};
use muster_proto::{JobId, Timestamp};

use crate::event::JobEvent;
use crate::job::Job;
use crate::machine::Machine;
use crate::state::State;

/// What about a job id a clause waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Job,
    Task(u32),
    WholeArray,
    CorrespondingTasks,
}

fn subject(clause: &pb::Dependency) -> Option<(JobId, Subject)> {
    let subject = match (clause.kind(), clause.task) {
        _ if clause.failed || clause.met_at != 0 => return None,
        (Kind::Singleton, _) => return None,
        (Kind::AfterCorresponding, _) => Subject::CorrespondingTasks,
        (_, Some(task)) => Subject::Task(task),
        _ if clause.whole_array => Subject::WholeArray,
        _ => Subject::Job,
    };
    Some((JobId(clause.job), subject))
}

#[derive(Debug)]
enum News {
    Moved(JobId),
    NameFreed(Arc<str>, u32),
}

#[derive(Debug, Default)]
pub(crate) struct Dependents {
    /// Target, subject and dependent. An entry may outlive its clause, and is then ignored.
    watches: BTreeSet<(JobId, Subject, JobId)>,
    /// A queue rather than recursion, since a chain of dependencies may be of any length.
    news: VecDeque<News>,
}

impl Dependents {
    pub(crate) fn watch(&mut self, job: &Job) {
        let subjects = job.dependencies().iter().filter_map(subject);
        self.watches.extend(subjects.map(|(target, subject)| (target, subject, job.id())));
    }

    /// Notes that the job has started, finished or returned to the queue.
    pub(super) fn moved(&mut self, job: &Job) {
        self.news.push_back(News::Moved(job.id()));
        self.name_freed(job);
    }

    pub(super) fn name_freed(&mut self, job: &Job) {
        self.news.push_back(News::NameFreed(job.name.clone(), job.uid));
    }

    /// Drops the watches on an id that names nothing any more.
    pub(super) fn forget(&mut self, target: JobId) {
        self.take(target, Subject::Job, Subject::CorrespondingTasks);
    }

    fn take(&mut self, target: JobId, from: Subject, to: Subject) -> Vec<(JobId, Subject, JobId)> {
        self.watches.extract_if((target, from, JobId::MIN)..=(target, to, JobId::MAX), |_| true).collect()
    }
}

pub(crate) fn is_hopeless(dependencies: &pb::Dependencies) -> bool {
    let mut failed = dependencies.clauses.iter().map(|clause| clause.failed);
    if dependencies.any { failed.all(|failed| failed) } else { failed.any(|failed| failed) }
}

/// What of these dependencies holds for each of a job's runs, and not only for its first.
pub(super) fn lasting(asked: &pb::Dependencies) -> Option<pb::Dependencies> {
    let is_singleton = |clause: &&pb::Dependency| clause.kind() == Kind::Singleton;
    let singleton = asked.clauses.iter().find(is_singleton).filter(|_| !asked.any || asked.clauses.len() == 1)?;
    Some(pb::Dependencies { clauses: vec![*singleton], any: false })
}

/// How far a clause's target has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Pending,
    Started(Timestamp),
    Finished {
        started: Timestamp,
        ok: bool,
    },
    /// Purged, or never there. As in Slurm, that meets any clause.
    Unknown,
}

impl Progress {
    fn of(job: Option<&Arc<Job>>) -> Self {
        let Some(job) = job else { return Self::Unknown };
        let started = job.record.run.as_ref().map_or(job.record.ended, |run| run.started);
        match job.state() {
            pb::JobState::Pending => Self::Pending,
            state if state.has_run() => Self::Started(started),
            state => Self::Finished { started, ok: state == pb::JobState::Completed },
        }
    }

    /// Whether it ended well, once that is known.
    fn verdict(self) -> Option<bool> {
        match self {
            Self::Pending | Self::Started(_) => None,
            Self::Finished { ok, .. } => Some(ok),
            Self::Unknown => Some(true),
        }
    }
}

impl State {
    fn progress(&self, target: JobId, subject: Subject, own_task: Option<u32>) -> Progress {
        let task = match subject {
            Subject::Job => return Progress::of(self.job(target)),
            Subject::Task(task) => Some(task),
            Subject::CorrespondingTasks => own_task,
            Subject::WholeArray => None,
        };
        if let Some(task) = task {
            return Progress::of(self.record_of_task(target, task));
        }
        match self.index.arrays.get(&target).zip(self.arrays.get(&target)) {
            None => Progress::Unknown,
            Some((tally, _)) if tally.pending > 0 => Progress::Pending,
            Some((tally, _)) if tally.unfinished > 0 => Progress::Started(self.time()),
            Some((tally, array)) => {
                Progress::Finished { started: self.time(), ok: tally.failed == 0 && !array.purged_failure }
            }
        }
    }

    /// The clause as it now stands, or None if it is met.
    fn settled(&self, job: &Job, clause: pb::Dependency) -> Option<pb::Dependency> {
        if clause.kind() == Kind::Singleton {
            let first = self.index.first_named(&job.name, job.uid);
            return first.is_none_or(|first| !job.record.component_ids().contains(&first.0)).then_some(clause);
        }
        let Some((target, subject)) = subject(&clause) else {
            return (clause.failed || clause.met_at > self.time()).then_some(clause);
        };
        // A record's tasks stand alike under aftercorr, since it is split whenever they would not.
        let own_task = job.record.tasks.as_ref().and_then(pb::TaskSet::first);
        match (clause.kind(), self.progress(target, subject, own_task)) {
            (_, Progress::Unknown) | (Kind::AfterAny, Progress::Finished { .. }) => None,
            (Kind::After, Progress::Started(started) | Progress::Finished { started, .. }) => {
                let met_at = started + i64::from(clause.delay);
                (met_at > self.time()).then_some(pb::Dependency { met_at, ..clause })
            }
            (kind, Progress::Finished { ok, .. }) => {
                (ok == (kind == Kind::AfterNotOk)).then_some(pb::Dependency { failed: true, ..clause })
            }
            (_, Progress::Pending | Progress::Started(_)) => Some(clause),
        }
    }

    /// The records that these clauses wait for, directly or through others.
    pub(super) fn awaited_by(&self, clauses: &[pb::Dependency]) -> BTreeSet<JobId> {
        let (mut seen, mut awaited) = (BTreeSet::new(), BTreeSet::new());
        let mut unvisited: Vec<pb::Dependency> = clauses.to_vec();
        while let Some(clause) = unvisited.pop() {
            let Some((target, _)) = subject(&clause).filter(|_| seen.insert((clause.job, clause.task))) else {
                continue;
            };
            let records: Vec<_> = match clause.task {
                Some(task) => self.record_of_task(target, task).into_iter().collect(),
                None => self.records_under(target).collect(),
            };
            let new = records.into_iter().flat_map(|job| self.components(job)).filter(|job| awaited.insert(job.id()));
            unvisited.extend(new.flat_map(|job| job.dependencies()));
        }
        awaited
    }
}

impl Machine {
    /// Says of each clause whether it names an array. None if there is no clause.
    pub(super) fn bind_dependencies(
        &self,
        asked: Option<pb::Dependencies>,
        of_array: bool,
    ) -> Option<pb::Dependencies> {
        let mut dependencies = asked.filter(|dependencies| !dependencies.clauses.is_empty())?;
        for clause in &mut dependencies.clauses {
            let whole_array = clause.task.is_none() && self.state.arrays.contains_key(&JobId(clause.job));
            // An id that has yet to be given out may be the job's own.
            let job = if clause.job < self.state.cluster.next_job_id { clause.job } else { 0 };
            *clause = pb::Dependency { job, whole_array, failed: false, met_at: 0, ..*clause };
            if clause.kind() == Kind::AfterCorresponding && !(whole_array && of_array) {
                clause.set_kind(Kind::AfterOk);
            }
        }
        Some(dependencies)
    }

    /// Settles what is already decided, first parting the tasks that aftercorr treats differently.
    pub(super) fn settle_new_dependencies(&mut self, id: JobId) {
        let Some(job) = self.job(id) else { return };
        self.dependents.watch(&job);
        let mut records = vec![id];
        for clause in job.dependencies().iter().filter(|clause| clause.kind() == Kind::AfterCorresponding) {
            for (record, ok) in itertools::iproduct!(records.clone(), [true, false]) {
                let Some(tasks) = self.state.job(record).and_then(|job| job.record.tasks.as_ref()) else { continue };
                let verdict = |&task: &u32| self.state.progress(JobId(clause.job), Subject::Task(task), None).verdict();
                let decided = pb::TaskSet::from_ascending(tasks.iter().filter(|task| verdict(task) == Some(ok)));
                if !decided.is_empty() && decided.len() < tasks.len() {
                    records.push(self.detach(record, Some(&decided)));
                }
            }
        }
        records.into_iter().for_each(|record| self.settle_dependencies(record));
    }

    pub(super) fn settle_dependencies(&mut self, id: JobId) {
        let Some(job) = self.job(id).filter(|job| job.state() == pb::JobState::Pending) else { return };
        let Some(before) = &job.record.dependencies else { return };
        let clauses: Vec<_> = before.clauses.iter().filter_map(|&clause| self.state.settled(&job, clause)).collect();
        if clauses == before.clauses {
            return;
        }
        let met = clauses.is_empty() || (before.any && clauses.len() < before.clauses.len());
        let after = (!met).then_some(pb::Dependencies { clauses, any: before.any });
        let hopeless = after.as_ref().is_some_and(is_hopeless);
        self.edit_job(id, JobEvent::Changed, |job| job.record.dependencies = after);
        if hopeless && !is_hopeless(before) {
            self.mail(id, pb::MailKind::InvalidDepend);
        }
        let kill = || job.spec().request.and_then(|request| request.kill_on_invalid_dependency);
        if hopeless && kill().unwrap_or(self.state.site.jobs.kill_invalid_dependencies) {
            self.end(id, self.ending(pb::EndCause::Dependency));
        }
    }

    /// Keeps a job that has returned to the queue from running beside one of its name, where either is a
    /// singleton. `first` led the jobs of that name before it returned.
    pub(super) fn renew_singletons(&mut self, returned: &Job, first: Option<JobId>) {
        let leader = self.state.index.first_named(&returned.name, returned.uid).and_then(|id| self.job(id));
        let Some(leader) = leader else { return };
        for id in std::iter::once(returned.id()).chain(first) {
            let Some(job) = self.job(id) else { continue };
            let waits = job.dependencies().iter().any(|clause| clause.kind() == Kind::Singleton);
            if waits || job.state() != pb::JobState::Pending || job.origin() == leader.origin() {
                continue;
            }
            let Some(lasting) = job.spec().parsed.and_then(|parsed| parsed.dependency) else { continue };
            self.edit_job(job.id(), JobEvent::Changed, |job| {
                job.record.dependencies.get_or_insert_default().clauses.extend(lasting.clauses);
            });
        }
    }

    /// Settles every clause that the last command may have decided.
    pub(super) fn tell_dependents(&mut self) {
        while let Some(news) = self.dependents.news.pop_front() {
            match news {
                News::Moved(id) => self.job(id).into_iter().for_each(|target| self.tell_dependents_of(&target)),
                News::NameFreed(name, uid) => {
                    let first = self.state.index.first_named(&name, uid).and_then(|id| self.job(id));
                    let ids = first.iter().flat_map(|job| job.record.component_ids());
                    ids.for_each(|id| self.settle_dependencies(JobId(id)));
                }
            }
        }
    }

    fn tell_dependents_of(&mut self, target: &Job) {
        let mut watches = self.dependents.take(target.id(), Subject::Job, Subject::Job);
        if let (Some(array), Some(tasks)) = (target.array_id(), &target.record.tasks) {
            let [first, last] = [tasks.first(), tasks.last()].map(|task| Subject::Task(task.unwrap_or(0)));
            watches.extend(self.dependents.take(array, first, last));
            if self.state.index.arrays.get(&array).is_some_and(|tally| tally.pending == 0) {
                watches.extend(self.dependents.take(array, Subject::WholeArray, Subject::WholeArray));
            }
            if target.state().is_finished() {
                watches.extend(self.dependents.take(array, Subject::CorrespondingTasks, Subject::CorrespondingTasks));
            }
        }
        let waits = |state: &State, (target, watched, id): (JobId, Subject, JobId)| {
            let waiting = state.job(id).filter(|job| job.state() == pb::JobState::Pending);
            waiting.is_some_and(|job| job.dependencies().iter().any(|c| subject(c) == Some((target, watched))))
        };
        for watch @ (_, watched, id) in watches {
            if !waits(&self.state, watch) {
                continue;
            }
            let own_tasks = self.state.job(id).and_then(|job| job.record.tasks.as_ref());
            match (watched, own_tasks.zip(target.record.tasks.as_ref())) {
                (Subject::CorrespondingTasks, Some((own, finished))) => {
                    let decided = own.intersection(finished);
                    if !decided.is_empty() {
                        let part = self.detach(id, Some(&decided));
                        self.settle_dependencies(part);
                    }
                }
                _ => self.settle_dependencies(id),
            }
            if waits(&self.state, watch) {
                self.dependents.watches.insert(watch);
            }
        }
    }
}
