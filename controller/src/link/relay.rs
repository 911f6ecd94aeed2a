//! Carries this replica's agents' heartbeats to the leader in batches, and sheds the agents when it
//! cannot, so that they move to a replica that can.

use std::sync::Arc;
use std::time::Duration;

use muster_proto::pb;
use tokio::time::{Instant, sleep, timeout};

use crate::context::Context;
use crate::leader::is_current_term;

const BATCH_INTERVAL: Duration = Duration::from_millis(100);
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(1);
/// A little over the longest interval between heartbeats.
const HEARTBEAT_LIFETIME: Duration = Duration::from_secs(12);
const SHED_AFTER: Duration = Duration::from_secs(3);

pub(crate) async fn run(context: Arc<Context>) {
    let hub = &context.hub;
    let mut informed = None;
    let mut last_contact = Instant::now();
    loop {
        let muster_raft::Status { term, leader, .. } = context.replica.status();
        if let Some(leader) = &leader {
            let leasing = context.feed.latest().state.site().lease() > 0;
            if informed.replace((term, leasing)) != Some((term, leasing)) {
                hub.retell_all();
            }
            let batch = hub.take_batch(HEARTBEAT_LIFETIME);
            let delivery = timeout(DELIVERY_TIMEOUT, deliver(&context, term, leader, &batch, leasing));
            if batch == pb::HeardNodes::default() || delivery.await == Ok(true) {
                last_contact = Instant::now();
            } else {
                hub.retell(batch);
            }
        } else {
            // A leader that lost its quorum for a while starts afresh, even in the same term.
            informed = None;
        }
        if last_contact.elapsed() >= SHED_AFTER
            && let agents @ 1.. = hub.shed()
        {
            tracing::warn!(agents, "out of touch with a leader, so the agents are sent elsewhere");
        }
        sleep(BATCH_INTERVAL).await;
    }
}

/// While `leasing`, a batch has arrived only once its heartbeats are confirmed to their nodes. That
/// takes no log entry; `leader::leases` says why it is enough.
async fn deliver(context: &Context, term: u64, leader: &str, batch: &pb::HeardNodes, leasing: bool) -> bool {
    if context.tell(leader, batch.clone()).await.is_err() {
        return false;
    }
    if leasing {
        if !is_current_term(context, term).await {
            return false;
        }
        context.hub.confirm(batch);
    }
    true
}
