//! Hands what `apply` has made to its readers: the latest snapshot to all of them, word of a job's
//! changes to those who wait for it, and every event since its last look to the planner.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use muster_proto::JobId;
use muster_scheduler::{Event, JobEvent, State};
use parking_lot::Mutex;
use tokio::sync::watch;

/// The state as of one log index.
#[derive(Default)]
pub(crate) struct Snapshot {
    pub index: u64,
    pub state: State,
}

#[derive(Default)]
pub(crate) struct Feed {
    latest: watch::Sender<Arc<Snapshot>>,
    /// Locked while `latest` is replaced, so that a subscriber's events and snapshot always match.
    subscriber: Mutex<Weak<Mutex<Backlog>>>,
    /// So that thousands of waiting commands do not all wake for every log entry.
    watched_jobs: Mutex<BTreeMap<JobId, watch::Sender<()>>>,
}

#[derive(Default)]
pub(crate) struct Backlog {
    /// The state after `events`.
    pub snapshot: Arc<Snapshot>,
    pub events: Vec<Event>,
    /// The state was replaced whole, so `events` do not lead to it.
    pub replaced: bool,
}

impl Feed {
    pub fn latest(&self) -> Arc<Snapshot> {
        self.latest.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.latest.subscribe()
    }

    pub async fn until(&self, mut condition: impl FnMut(&Snapshot) -> bool) -> Arc<Snapshot> {
        let mut latest = self.watch();
        loop {
            // The condition runs outside the lock, which `apply` needs.
            let snapshot = latest.borrow_and_update().clone();
            if condition(&snapshot) {
                return snapshot;
            }
            drop(snapshot);
            latest.changed().await.expect("the feed holds the sender");
        }
    }

    /// Without `events`, the state was replaced whole.
    pub fn publish(&self, snapshot: Snapshot, events: Option<&[Event]>) {
        let snapshot = Arc::new(snapshot);
        let subscriber = self.subscriber.lock();
        if let Some(backlog) = subscriber.upgrade() {
            let mut backlog = backlog.lock();
            backlog.snapshot = snapshot.clone();
            backlog.replaced |= events.is_none();
            // A purge changes nothing for the planner, and would only wake it.
            let news =
                events.unwrap_or_default().iter().filter(|event| !matches!(event, Event::Job(_, JobEvent::Purged)));
            backlog.events.extend(news.cloned());
        }
        self.latest.send_replace(snapshot);
        let watched = self.watched_jobs.lock();
        let Some(events) = events else { return watched.values().for_each(|job| job.send_replace(())) };
        for event in events {
            if let Event::Job(id, _) = event
                && let Some(job) = watched.get(id)
            {
                job.send_replace(());
            }
        }
    }

    pub fn watch_job(&self, id: JobId) -> JobWatch<'_> {
        JobWatch { feed: self, id, changes: self.watched_jobs.lock().entry(id).or_default().subscribe() }
    }

    /// Collects events for as long as the subscription lasts. It replaces any earlier one.
    pub fn subscribe(&self) -> Subscription {
        let mut subscriber = self.subscriber.lock();
        let backlog = Backlog { snapshot: self.latest(), events: Vec::new(), replaced: true };
        let backlog = Arc::new(Mutex::new(backlog));
        *subscriber = Arc::downgrade(&backlog);
        Subscription { backlog, published: self.watch() }
    }
}

pub(crate) struct JobWatch<'a> {
    feed: &'a Feed,
    id: JobId,
    changes: watch::Receiver<()>,
}

impl JobWatch<'_> {
    /// Waits until the latest snapshot has a change to the job that came after the last such wait.
    pub async fn changed(&mut self) {
        self.changes.changed().await.expect("the feed holds the sender of every watched job");
    }
}

impl Drop for JobWatch<'_> {
    fn drop(&mut self) {
        let mut watched = self.feed.watched_jobs.lock();
        // Leaves under the lock, so that of two that go at once, one finds itself the last.
        self.changes = watch::Sender::default().subscribe();
        if watched.get(&self.id).is_some_and(|job| job.receiver_count() == 0) {
            watched.remove(&self.id);
        }
    }
}

pub(crate) struct Subscription {
    backlog: Arc<Mutex<Backlog>>,
    published: watch::Receiver<Arc<Snapshot>>,
}

impl Subscription {
    pub fn take(&mut self) -> Backlog {
        self.published.mark_unchanged();
        let mut backlog = self.backlog.lock();
        let empty = Backlog { snapshot: backlog.snapshot.clone(), ..Backlog::default() };
        std::mem::replace(&mut backlog, empty)
    }

    pub fn has_news(&self) -> bool {
        let backlog = self.backlog.lock();
        backlog.replaced || !backlog.events.is_empty()
    }

    pub fn has_only_submissions(&self) -> bool {
        let backlog = self.backlog.lock();
        !backlog.replaced && backlog.events.iter().all(|event| matches!(event, Event::Job(_, JobEvent::Submitted)))
    }

    /// Waits for an entry after the last `take`, even one without events.
    pub async fn advanced(&mut self) {
        if self.published.changed().await.is_err() {
            std::future::pending().await
        }
    }
}
