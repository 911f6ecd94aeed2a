//! The accounts of a site that has them, kept a second time, entry by entry. They come from what clients asked
//! for and from the jobs' states, and never from the scheduler's own sums.
//!
//! An entry may hold many commands, and the store shows only what they left. So a check fails only if no order of
//! them would pass it.

mod admission;
mod audit;
mod directory;
mod limits;
mod need;
mod preemption;
mod reservations;
mod rules;
mod usage;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_proto::pb::{self, RunId};

use self::audit::Trail;
use self::directory::Directory;
pub use self::rules::Group;
use self::usage::Usage;
use super::{Ledger, Record, Wish};
use crate::sim::accounting::Accounting;

/// What admission made of a job.
#[derive(Clone, Copy)]
pub struct Binding {
    pub uid: u32,
    pub association: u64,
    pub reservation: u64,
}

/// One record of the queue.
struct Queued {
    name: String,
    wish: Wish,
    binding: Binding,
    record: pb::JobRecord,
}

impl Queued {
    /// While it holds resources.
    fn run(&self) -> Option<&pb::Run> {
        self.record.run.as_deref().filter(|_| self.record.state().has_run())
    }

    fn run_id(&self) -> Option<RunId> {
        self.run()?.id
    }

    fn tasks(&self) -> u64 {
        self.record.tasks.as_ref().map_or(1, pb::TaskSet::len)
    }
}

/// The cluster between two entries. What an entry has not written keeps its `Arc`.
#[derive(Clone, Default)]
struct Page {
    time: i64,
    /// When usage last decayed.
    decayed: i64,
    directory: Arc<Directory>,
    jobs: BTreeMap<u64, Arc<Queued>>,
    reservations: BTreeMap<u64, Arc<pb::Reservation>>,
}

/// What the log says of an entry.
#[derive(Clone, Default)]
pub struct Heading {
    /// Of its earliest command.
    pub time: Option<i64>,
    /// The names of the jobs that it asks to submit.
    pub submissions: Vec<String>,
}

/// What one entry did.
struct Step {
    accounting: Accounting,
    before: Page,
    /// Nothing changed until then.
    began: i64,
    after: Page,
    /// Each that was in force on the way, first to last.
    directories: Vec<Arc<Directory>>,
    resets: Vec<pb::UsageSetting>,
}

impl Step {
    /// Each as it was, if it was, and as it is.
    fn written(&self) -> impl Iterator<Item = (Option<&Queued>, &Queued)> {
        self.after.jobs.iter().filter_map(|(id, job)| {
            let old = self.before.jobs.get(id);
            old.is_none_or(|old| !Arc::ptr_eq(old, job)).then_some((old.map(Arc::as_ref), job.as_ref()))
        })
    }

    fn started(&self) -> Vec<&Queued> {
        let is_new = |old: Option<&Queued>, job: &Queued| job.run_id() != old.and_then(Queued::run_id);
        self.written().filter(|&(old, job)| job.run().is_some() && is_new(old, job)).map(|(_, job)| job).collect()
    }

    /// The jobs that had one run throughout, as they were and as they are.
    fn stayed(&self) -> impl Iterator<Item = (&Queued, &Queued)> {
        let pairs = self.before.jobs.iter().filter_map(|(id, old)| Some((&**old, &**self.after.jobs.get(id)?)));
        pairs.filter(|(old, job)| job.run().is_some() && old.run_id() == job.run_id())
    }

    /// The first directory's objection, if each has one.
    fn always(&self, objection: impl Fn(&Directory) -> Option<String>) -> Option<String> {
        self.directories.iter().map(|directory| objection(directory)).collect::<Option<Vec<_>>>()?.into_iter().next()
    }
}

/// Looks for an order in which each of `arrivals` meets no objection beside those before it. Failing that, gives one.
fn in_no_order<T: Copy>(mut arrivals: Vec<T>, objection: impl Fn(T, &[T]) -> Option<String>) -> Option<String> {
    loop {
        let as_last = |place: usize| objection(arrivals[place], &[&arrivals[..place], &arrivals[place + 1..]].concat());
        let objections: Vec<_> = (0..arrivals.len()).map(as_last).collect();
        match objections.iter().position(Option::is_none) {
            Some(last) => arrivals.remove(last),
            None => return objections.into_iter().next()?,
        };
    }
}

#[derive(Default)]
pub struct Books {
    page: Page,
    trail: Trail,
    usage: Usage,
    /// The submissions that a limit may have turned away.
    refusable: BTreeSet<String>,
    /// The jobs that have been seen waiting for a limit.
    limited: BTreeSet<u64>,
    /// The runs that were stopped because a budget had run out.
    pub(super) overspent: BTreeSet<RunId>,
    /// Each run with each job that has preempted it.
    preempted: BTreeSet<(RunId, u64)>,
}

impl Books {
    pub fn reservations(&self) -> impl Iterator<Item = &pb::Reservation> {
        self.page.reservations.values().map(Arc::as_ref)
    }
}

impl Ledger {
    pub(super) fn keep_books(&mut self, heading: &Heading, records: &[Record]) {
        let Some(accounting) = self.site.accounting else { return };
        let before = self.books.page.clone();
        let (after, directories) = (before.clone(), vec![before.directory.clone()]);
        let mut step = Step { accounting, began: before.time, before, after, directories, resets: Vec::new() };
        for record in records {
            let page = &mut step.after;
            match record {
                Record::Cluster(cluster) => (page.time, page.decayed) = (cluster.time, cluster.decayed),
                Record::Job(name, binding, record) => {
                    let (wish, record) = (self.job(name).wish.clone(), pb::JobRecord::clone(record));
                    page.jobs
                        .insert(record.id, Arc::new(Queued { name: name.clone(), wish, binding: *binding, record }));
                }
                Record::Reservation(id, Some(it)) => drop(page.reservations.insert(*id, Arc::new(*it.clone()))),
                Record::Reservation(id, None) => drop(page.reservations.remove(id)),
                Record::Transaction(transaction) => self.audited(transaction, &mut step),
                _ => {}
            }
        }
        step.began = heading.time.unwrap_or(0).max(step.before.time).min(step.after.time);
        let spent = self.charge(&step);
        self.check_meters(&step, records);
        self.check_admissions(&step, &heading.submissions);
        self.check_limits(&step, &spent);
        self.check_preemptions(&step);
        self.check_reservations(&step);
        self.books.page = step.after;
    }
}
