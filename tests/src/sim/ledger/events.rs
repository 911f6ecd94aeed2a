//! A watcher gets each event once and in order unless it is told of a gap, and all watchers get the same.
//!
//! What must be told comes from the other watchers, and for jobs' submissions and ends from the replicas' stores.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included};

use muster_proto::pb::{self, EventKind};

use super::{Check, Ledger};

/// A log index, and a count of its events.
type Place = (u64, u32);

#[derive(Default)]
pub struct Events {
    /// All that any watcher was told.
    known: BTreeMap<Place, pb::ClusterEvent>,
    /// Each with its log index and its job.
    owed: Vec<(u64, u64, EventKind)>,
    /// Whether each job had finished when it was last stored.
    jobs: BTreeMap<u64, bool>,
    /// By watcher.
    stretches: BTreeMap<usize, Vec<Stretch>>,
}

/// A watcher's way from one place to another without a gap, over any number of calls.
struct Stretch {
    from: Place,
    to: Place,
    told: BTreeSet<Place>,
}

impl Events {
    pub(super) fn owe(&mut self, index: u64, job: &pb::JobRecord) {
        let is_finished = job.state().is_finished();
        let before = self.jobs.insert(job.id, is_finished);
        self.owed.extend(before.is_none().then_some((index, job.id, EventKind::JobSubmitted)));
        self.owed.extend((is_finished && before != Some(true)).then_some((index, job.id, EventKind::JobFinished)));
    }

    /// Whether every watcher is past the last submission and end.
    pub fn have_reached_all(&self) -> bool {
        let last = self.owed.last().map_or((0, 0), |&(index, ..)| (index, u32::MAX));
        self.stretches.values().filter_map(|stretches| stretches.last()).all(|stretch| stretch.to >= last)
    }

    fn skipped_in(&self, stretch: &Stretch) -> Option<String> {
        let mut known = self.known.range((Excluded(stretch.from), Included(stretch.to)));
        if let Some((_, event)) = known.find(|(place, _)| !stretch.told.contains(place)) {
            return Some(format!("{event:?}"));
        }
        let is_told = |&&(index, job, kind): &&(u64, u64, EventKind)| {
            self.known.range((index, 0)..(index + 1, 0)).any(|(_, event)| (event.job, event.kind()) == (job, kind))
        };
        let mut owed = self.owed.iter().filter(|it| stretch.from < (it.0, 0) && (it.0, u32::MAX) <= stretch.to);
        owed.find(|it| !is_told(it)).map(|(index, job, kind)| format!("{kind:?} of job {job} at {index}"))
    }
}

impl Ledger {
    /// At first, after a gap, and when it goes back on purpose.
    pub fn watch_begins(&mut self, watcher: usize, cursor: pb::Cursor) {
        self.note(format_args!("watcher {watcher} begins at {:?}", cursor.place()));
        let stretch = Stretch { from: cursor.place(), to: cursor.place(), told: BTreeSet::new() };
        self.events.stretches.entry(watcher).or_default().push(stretch);
    }

    fn stretch(&mut self, watcher: usize) -> &mut Stretch {
        self.events.stretches.get_mut(&watcher).and_then(|all| all.last_mut()).expect("its watch has begun")
    }

    /// The watcher is to go on from there.
    pub fn watch_passes(&mut self, watcher: usize, cursor: pb::Cursor) {
        let stretch = self.stretch(watcher);
        let before = stretch.to;
        stretch.to = before.max(cursor.place());
        if cursor.place() < before {
            self.fail(Check::Events, format!("watcher {watcher} is sent back from {before:?} to {cursor}"));
        }
    }

    pub fn watcher_told(&mut self, watcher: usize, event: pb::ClusterEvent) {
        let cursor = event.cursor.unwrap_or_default();
        if event.kind() == EventKind::Gap {
            self.count("gaps");
            let before = self.stretch(watcher).to;
            self.watch_begins(watcher, cursor);
            if cursor.place() < before {
                self.fail(Check::Events, format!("a gap takes watcher {watcher} back from {before:?} to {cursor}"));
            }
            return;
        }
        self.watch_passes(watcher, cursor);
        let stretch = self.stretch(watcher);
        if cursor.place() == stretch.from || !stretch.told.insert(cursor.place()) {
            self.fail(Check::Events, format!("watcher {watcher} is told again of {event:?}"));
        }
        match self.events.known.insert(cursor.place(), event.clone()) {
            Some(other) if other != event => self.fail(Check::Events, format!("{event:?} is also {other:?}")),
            Some(_) => self.count("events compared"),
            None => {}
        }
    }

    pub(super) fn check_nothing_skipped(&mut self) {
        let skipped = self.events.stretches.values().flatten().find_map(|stretch| self.events.skipped_in(stretch));
        if let Some(event) = skipped {
            self.fail(Check::Events, format!("a watcher is told neither of a gap nor of {event}"));
        }
    }
}
