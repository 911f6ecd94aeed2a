//! Carries this replica's agents' heartbeats to the leader in batches, and sheds the agents when it
//! cannot, so that they move to a replica that can.

use std::sync::Arc;
use std::time::Duration;

use muster_proto::pb;
use tokio::time::{Instant, sleep, timeout};

use crate::context::Context;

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
            if informed.replace(term) != Some(term) {
                hub.retell_all();
            }
            let batch = hub.take_batch(HEARTBEAT_LIFETIME);
            let delivery = timeout(DELIVERY_TIMEOUT, context.tell(leader, batch.clone()));
            if batch == pb::HeardNodes::default() || matches!(delivery.await, Ok(Ok(()))) {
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
