//! The latest events, for watchers. They follow from the log alone, so every replica gives an event the same cursor,
//! and none of them is stored.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use muster_proto::JobId;
use muster_proto::pb::{self, EventKind};
use muster_scheduler::{Event, JobEvent, State};
use parking_lot::Mutex;
use tokio::sync::watch;

const EVENTS_KEPT: usize = 100_000;
/// A piece takes no further log entry's once it has so many.
const PIECE_EVENTS: usize = 2_000;
const NAME_BYTES: usize = 256;

#[derive(Default)]
pub(crate) struct Chronicle {
    kept: Mutex<Kept>,
    /// The last log entry that had events.
    latest: watch::Sender<u64>,
}

#[derive(Default)]
struct Kept {
    /// By log index. Each event's cursor is set when it is read.
    entries: VecDeque<(u64, Arc<[pb::ClusterEvent]>)>,
    count: usize,
    /// All events of later entries than this are kept.
    forgotten: u64,
    end: pb::Cursor,
}

impl Chronicle {
    /// The state was replaced whole, so what led to it is unknown.
    pub fn begin_at(&self, index: u64, state: &State) {
        let end = pb::Cursor { epoch: state.epoch(), index, seen: None };
        *self.kept.lock() = Kept { forgotten: index, end, ..Kept::default() };
        self.latest.send_replace(index);
    }

    pub fn record(&self, index: u64, before: &State, after: &State, events: &[Event]) {
        let told = told(before, after, events);
        let mut kept = self.kept.lock();
        kept.end = pb::Cursor { epoch: after.epoch(), index, seen: None };
        if told.is_empty() {
            return;
        }
        while kept.count > EVENTS_KEPT
            && let Some((oldest, events)) = kept.entries.pop_front()
        {
            (kept.forgotten, kept.count) = (oldest, kept.count - events.len());
        }
        kept.count += told.len();
        kept.entries.push_back((index, told.into()));
        self.latest.send_replace(index);
    }

    pub fn end(&self) -> pb::Cursor {
        self.kept.lock().end
    }

    /// The place before the last `events`, or before all that are kept.
    pub fn back_by(&self, mut events: usize) -> pb::Cursor {
        let kept = self.kept.lock();
        for (index, all) in kept.entries.iter().rev() {
            if let Some(seen) = all.len().checked_sub(events) {
                return pb::Cursor { index: *index, seen: Some(seen as u32), ..kept.end };
            }
            events -= all.len();
        }
        pb::Cursor { index: kept.forgotten, ..kept.end }
    }

    /// The next piece's worth of the events that are `wanted`. None if some have been forgotten.
    pub fn after(&self, cursor: pb::Cursor, wanted: impl Fn(&pb::ClusterEvent) -> bool) -> Option<pb::Events> {
        let (entries, end) = self.kept.lock().after(cursor)?;
        let mut events = Vec::new();
        for (index, all) in entries {
            let numbered =
                all.iter().zip(1..).map(|(event, seen)| (event, pb::Cursor { index, seen: Some(seen), ..cursor }));
            let news = numbered.filter(|(event, own)| own.place() > cursor.place() && wanted(event));
            events.extend(news.map(|(event, own)| pb::ClusterEvent { cursor: Some(own), ..event.clone() }));
        }
        Some(pb::Events { events, cursor: Some(if end.place() > cursor.place() { end } else { cursor }) })
    }

    /// Waits until there may be events after the cursor.
    pub async fn passed(&self, cursor: pb::Cursor) {
        self.latest.subscribe().wait_for(|&latest| (latest, u32::MAX) > cursor.place()).await.ok();
    }
}

type Entries = Vec<(u64, Arc<[pb::ClusterEvent]>)>;

impl Kept {
    fn after(&self, cursor: pb::Cursor) -> Option<(Entries, pb::Cursor)> {
        if cursor.epoch != self.end.epoch || cursor.place() < (self.forgotten, u32::MAX) {
            return None;
        }
        let first = self.entries.partition_point(|&(index, _)| (index, u32::MAX) <= cursor.place());
        let (mut entries, mut count) = (Vec::new(), 0);
        for (index, events) in self.entries.range(first..) {
            if count >= PIECE_EVENTS {
                return Some((entries, pb::Cursor { index: index - 1, ..self.end }));
            }
            count += events.len();
            entries.push((*index, events.clone()));
        }
        Some((entries, self.end))
    }
}

/// What watchers are told of one log entry.
fn told(before: &State, after: &State, events: &[Event]) -> Vec<pb::ClusterEvent> {
    let event = |kind: EventKind| pb::ClusterEvent { time: after.time(), kind: kind.into(), ..Default::default() };
    let mut mentioned: BTreeSet<JobId> = (events.iter())
        .filter_map(
            |event| if let &Event::Job(id, what) = event { (what != JobEvent::Changed).then_some(id) } else { None },
        )
        .collect();
    let mut nodes = BTreeSet::new();
    let mut tell = |happened: &Event| {
        Some(match *happened {
            Event::Job(id, what) => {
                let job = after.job(id)?;
                // A node's progress with its share changes no revision.
                let is_revised = || before.job(id).is_some_and(|old| old.record.revision != job.record.revision);
                if what == JobEvent::Changed && !(is_revised() && mentioned.insert(id)) {
                    return None;
                }
                pb::ClusterEvent {
                    name: job.name[..job.name.floor_char_boundary(NAME_BYTES)].to_owned(),
                    job: id.0,
                    origin: job.origin().0,
                    task: job.record.tasks.as_ref().and_then(pb::TaskSet::only),
                    state: job.record.shown_state().into(),
                    uid: job.uid,
                    association: job.patron.association,
                    ..event(kind_of(what)?)
                }
            }
            Event::NodeState(ref name) if nodes.insert(name.clone()) => {
                pb::ClusterEvent { name: name.to_string(), ..event(EventKind::NodeChanged) }
            }
            Event::Site => event(EventKind::ConfigChanged),
            Event::Licenses => event(EventKind::LicensesChanged),
            Event::Cluster => event(EventKind::ClusterChanged),
            // The decay of usage is no news.
            Event::Accounts if before.directory() == after.directory() => return None,
            Event::Accounts => event(EventKind::AccountsChanged),
            Event::Reservations => event(EventKind::ReservationsChanged),
            Event::Node(_) | Event::NodeState(_) | Event::MailDropped(_) => return None,
        })
    };
    events.iter().filter_map(&mut tell).collect()
}

pub(crate) fn kind_of(event: JobEvent) -> Option<EventKind> {
    Some(match event {
        JobEvent::Submitted => EventKind::JobSubmitted,
        JobEvent::Started => EventKind::JobStarted,
        JobEvent::Suspended => EventKind::JobSuspended,
        JobEvent::Resumed => EventKind::JobResumed,
        JobEvent::Ending => EventKind::JobEnding,
        JobEvent::Finished => EventKind::JobFinished,
        JobEvent::Requeued => EventKind::JobRequeued,
        JobEvent::Changed => EventKind::JobChanged,
        JobEvent::Purged => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cursor(index: u64, seen: Option<u32>) -> pb::Cursor {
        pb::Cursor { epoch: 0, index, seen }
    }

    fn places(chronicle: &Chronicle, after: pb::Cursor) -> Option<(Vec<(u64, u32)>, u64)> {
        let piece = chronicle.after(after, |_| true)?;
        Some((piece.events.iter().map(|event| event.cursor.unwrap().place()).collect(), piece.cursor.unwrap().index))
    }

    #[test]
    fn a_watch_goes_on_within_an_entry_and_never_skips_what_is_forgotten() {
        let (chronicle, state) = (Chronicle::default(), State::default());
        chronicle.begin_at(4, &state);
        chronicle.record(5, &state, &state, &[Event::Site, Event::Licenses]);
        chronicle.record(6, &state, &state, &[]);
        assert_eq!(places(&chronicle, cursor(4, None)), Some((vec![(5, 1), (5, 2)], 6)));
        assert_eq!(places(&chronicle, cursor(5, Some(1))), Some((vec![(5, 2)], 6)));
        assert_eq!(places(&chronicle, cursor(9, None)), Some((vec![], 9)));
        assert_eq!(
            [1, 2, 3].map(|events| chronicle.back_by(events)),
            [cursor(5, Some(1)), cursor(5, Some(0)), cursor(4, None)]
        );
        assert_eq!(places(&chronicle, cursor(4, Some(1))), None);
        assert_eq!(places(&chronicle, pb::Cursor { epoch: 1, ..cursor(5, None) }), None);

        for index in 7..9 {
            chronicle.record(index, &state, &state, &vec![Event::Site; EVENTS_KEPT]);
        }
        assert_eq!(places(&chronicle, cursor(4, None)), None);
        assert_eq!(
            places(&chronicle, cursor(5, None)).map(|(events, end)| (events.len(), end)),
            Some((EVENTS_KEPT, 7))
        );
    }
}
