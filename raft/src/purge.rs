//! Bounds the log's size in bytes, as openraft only bounds its length. Each time the log has grown by
//! `keep_bytes`, all that it held the time before is purged.

use std::sync::Arc;

use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;

use crate::context::Context;
use crate::types::Raft;
use crate::wire::Growth;

impl Growth {
    /// Counts entries of so many `bytes`, after which the log ends before `end`.
    pub(crate) fn add(&mut self, bytes: u64, end: u64, keep_bytes: u64) {
        self.bytes += bytes;
        if self.bytes >= keep_bytes {
            *self = Self { purge_before: self.since, since: end, bytes: 0 };
        }
    }
}

pub(crate) async fn run(raft: Raft, context: Arc<Context>) {
    let mut due = context.purge_before.subscribe();
    loop {
        let end = *due.borrow_and_update();
        let (snapshot, purged) = {
            let metrics = raft.metrics();
            let metrics = metrics.borrow_watched();
            (metrics.snapshot.next_index(), metrics.purged.next_index())
        };
        if purged >= end {
            due.changed().await.ok();
            continue;
        }
        // Either is put off while a follower needs the entries, and is then asked for again.
        if snapshot >= end {
            raft.trigger().purge_log(end - 1).await.ok();
        } else if context.status.borrow().applied >= end - 1 {
            raft.trigger().snapshot().await.ok();
        }
        tokio::time::sleep(context.settings.heartbeat_interval).await;
    }
}
