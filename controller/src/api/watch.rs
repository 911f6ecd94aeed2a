//! A watcher's stream of events. What this replica has forgotten, or missed while it was down, it asks the others for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use muster_proto::limits::TARGETS_PER_CHANGE;
use muster_proto::net::admission::Pushback;
use muster_proto::pb::{self, Cause, EventKind};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tonic::Status;

use super::Pieces;
use super::commands::uid;
use super::query::Failure;
use crate::context::{Context, no_leader};

/// A watcher that hears nothing for much longer knows that its replica has gone.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// Between pieces, so that many watchers do not all wake for every log entry.
const PAUSE: Duration = Duration::from_millis(20);
/// Long enough for an election.
const PATIENCE: Duration = Duration::from_secs(2);
const MOST_WATCHES: usize = 4096;
const MOST_OF_ONE_USER: usize = 256;

/// How many each uid has open.
#[derive(Default)]
pub(crate) struct Watches(Mutex<BTreeMap<u32, usize>>);

impl Watches {
    pub fn count(&self) -> usize {
        self.0.lock().values().sum()
    }
}

struct Watch {
    context: Arc<Context>,
    caller: pb::Caller,
    cursor: pb::Cursor,
    kinds: BTreeSet<i32>,
    jobs: BTreeSet<u64>,
    uids: BTreeSet<u32>,
}

/// The first piece's events, and the other pieces. Call it after a read barrier.
pub(super) fn begin(
    context: &Arc<Context>,
    caller: pb::Caller,
    filter: pb::WatchFilter,
) -> Result<(pb::Events, Pieces), Failure> {
    if filter.kinds.len() + filter.jobs.len() + filter.uids.len() > TARGETS_PER_CHANGE {
        return Err(Cause::InvalidRequest
            .because(format!("a watch may name at most {TARGETS_PER_CHANGE} jobs and users"))
            .into());
    }
    let end = context.chronicle.end();
    let recent = (filter.recent > 0).then(|| context.chronicle.back_by(filter.recent as usize));
    let cursor = filter.after.or(recent).unwrap_or(end);
    if cursor.epoch == end.epoch && cursor.index > end.index {
        return Err(Cause::InvalidRequest.because("the cluster has not come as far as this cursor").into());
    }
    {
        let mut open = context.watches.0.lock();
        if open.values().sum::<usize>() >= MOST_WATCHES || open.get(&uid(&caller)) >= Some(&MOST_OF_ONE_USER) {
            return Err(Status::from(Pushback { pause: HEARTBEAT, in_doubt: false }).into());
        }
        *open.entry(uid(&caller)).or_default() += 1;
    }
    let (kinds, jobs, uids) =
        (filter.kinds.into_iter().collect(), filter.jobs.into_iter().collect(), filter.uids.into_iter().collect());
    let watch = Watch { context: context.clone(), caller, cursor, kinds, jobs, uids };
    let pieces = stream::try_unfold(watch, |mut watch| async move {
        let events = Some(watch.next().await?);
        Ok(Some((pb::QueryReply { events, ..Default::default() }, watch)))
    });
    Ok((pb::Events { events: Vec::new(), cursor: Some(cursor) }, pieces.boxed()))
}

impl Watch {
    async fn next(&mut self) -> tonic::Result<pb::Events> {
        let due = Instant::now() + HEARTBEAT;
        loop {
            timeout(PATIENCE, self.context.until(|status| status.in_touch)).await.map_err(|_| no_leader())?;
            let piece = self.read().await?;
            self.cursor = piece.cursor.unwrap_or(self.cursor);
            if !piece.events.is_empty() || Instant::now() >= due {
                return Ok(piece);
            }
            timeout_at(due, self.context.chronicle.passed(self.cursor)).await.ok();
            sleep(PAUSE).await;
        }
    }

    async fn read(&self) -> tonic::Result<pb::Events> {
        let (chronicle, snapshot) = (&self.context.chronicle, self.context.feed.latest());
        // Rights may change while a watch lasts.
        let actor = snapshot.state.authorize(&self.caller);
        let actor = actor.map_err(|refusal| Status::permission_denied(refusal.details.join("; ")))?;
        let wanted = |event: &pb::ClusterEvent| self.matches(event) && actor.sees_event(&snapshot.state, event);
        if let Some(piece) = chronicle.after(self.cursor, wanted) {
            return Ok(piece);
        }
        if let Some(mut piece) = self.recall().await {
            piece.events.retain(wanted);
            return Ok(piece);
        }
        let (cursor, time) = (Some(chronicle.end()), snapshot.state.time());
        Ok(pb::Events {
            events: vec![pb::ClusterEvent { cursor, time, kind: EventKind::Gap.into(), ..Default::default() }],
            cursor,
        })
    }

    fn matches(&self, event: &pb::ClusterEvent) -> bool {
        (self.kinds.is_empty() || self.kinds.contains(&event.kind))
            && (self.jobs.is_empty() || [event.job, event.origin].iter().any(|id| *id != 0 && self.jobs.contains(id)))
            && (self.uids.is_empty() || (event.job != 0 && self.uids.contains(&event.uid)))
    }

    async fn recall(&self) -> Option<pb::Events> {
        let Context { peers, own, .. } = &*self.context;
        for other in peers.list().into_iter().filter(|replica| replica.name != own.name) {
            let Ok(mut client) = peers.client(&other.name) else { continue };
            let piece = timeout(PATIENCE, client.recall(self.cursor))
                .await
                .ok()
                .and_then(Result::ok)
                .map(tonic::Response::into_inner);
            // One that lags has nothing to add.
            if let Some(piece) =
                piece.filter(|piece| piece.cursor.is_some_and(|next| next.place() > self.cursor.place()))
            {
                return Some(piece);
            }
        }
        None
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let (mut open, user) = (self.context.watches.0.lock(), uid(&self.caller));
        if let Some(more @ 2..) = open.remove(&user) {
            open.insert(user, more - 1);
        }
    }
}
