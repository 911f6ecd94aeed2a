//! Someone who follows the events for good. Now and then the watch is broken off, even within a log entry, and taken
//! up again through whichever replica answers.

use std::time::Duration;

use futures_util::StreamExt;
use muster_proto::pb::query_request::Query;
use muster_proto::pb::{self, EventKind};
use rand::RngExt;
use tokio::time::{sleep, timeout};

use super::client::Client;
use crate::sim::flaw::Flaw;
use crate::sim::ledger::Check;
use crate::sim::schedule::TROUBLE;
use crate::sim::standin::clock::now;

/// A replica that says nothing for so long has gone.
const SILENCE: Duration = Duration::from_secs(3);

struct Watcher {
    root: Client,
    number: usize,
    cursor: Option<pb::Cursor>,
}

pub async fn watch(root: Client, number: usize) {
    let mut watcher = Watcher { root, number, cursor: None };
    loop {
        watcher.follow().await;
        sleep(watcher.root.millis(10..400)).await;
        // So that several replicas are asked for the same events, and for some that they may have forgotten.
        if let Some(cursor) = &mut watcher.cursor
            && now() < TROUBLE
            && watcher.root.random.random_bool(0.1)
        {
            (cursor.index, cursor.seen) = (cursor.index.saturating_sub(watcher.root.random.random_range(1..40)), None);
            watcher.root.ledger.lock().watch_begins(number, *cursor);
        }
    }
}

impl Watcher {
    fn filter(&self) -> pb::WatchFilter {
        let after = match self.root.flaw {
            Some(Flaw::CursorIgnored) => None,
            Some(Flaw::CursorRounded) => self.cursor.map(|it| pb::Cursor { seen: it.seen.map(|_| 0), ..it }),
            _ => self.cursor,
        };
        let kinds = EventKind::all().filter(|&kind| kind != EventKind::JobFinished).map(i32::from);
        let kinds = kinds.filter(|_| self.root.flaw == Some(Flaw::EndsUntold)).collect();
        pb::WatchFilter { after, kinds, ..Default::default() }
    }

    /// Until it is broken off, by either side.
    async fn follow(&mut self) -> Option<()> {
        let mut pieces = self.root.stream(Query::Watch(self.filter())).await?;
        let mut left = self.root.random.random_range(1..40);
        if self.cursor.is_some_and(|cursor| cursor.seen.is_some()) {
            self.root.ledger.lock().count("watches resumed within an entry");
        }
        loop {
            let piece = timeout(SILENCE, pieces.next()).await.ok()??.ok()?;
            let mut ledger = self.root.ledger.lock();
            let Some(pb::Events { events, cursor: Some(end) }) = piece.events else {
                ledger.fail(Check::Events, format!("a watch after {:?} gets {:?}", self.cursor, piece.refusal));
                return None;
            };
            if self.cursor.is_none() {
                ledger.watch_begins(self.number, end);
            }
            for mut event in events {
                event.time += if self.root.flaw == Some(Flaw::LocalEventTimes) { self.number as i64 } else { 0 };
                self.cursor = event.cursor;
                ledger.watcher_told(self.number, event);
                left -= 1;
                if left == 0 {
                    return None;
                }
            }
            self.cursor = Some(end);
            ledger.watch_passes(self.number, end);
        }
    }
}
