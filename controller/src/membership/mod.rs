//! The replicas as administrators change them, and as the replicated state records them.

mod requests;

use std::sync::Arc;
use std::time::Duration;

use muster_proto::pb::{self, command::Kind};
use tokio::time::sleep;

pub(crate) use self::requests::{Underway, change};
use crate::context::Context;

const LOOK_INTERVAL: Duration = Duration::from_millis(200);

/// Keeps the state's list of replicas and its feature level up to date while this replica leads.
pub(crate) async fn run(context: Arc<Context>) {
    loop {
        context.until(|status| status.leading).await;
        publish(&context).await;
        sleep(LOOK_INTERVAL).await;
    }
}

async fn publish(context: &Context) {
    // Only within its own term, so that a former leader's view is never passed on to the next.
    let Some(term) = context.term.borrow().clone() else { return };
    let feature_level = context.replica.status().feature_level.unwrap_or(0);
    let controllers = context.peers.voters();
    let is_known = {
        let state = &context.feed.latest().state;
        state.has_replicas(&controllers) && state.feature_level() >= feature_level
    };
    if !is_known {
        let members = Kind::Members(pb::Members { controllers, feature_level });
        term.commit(context, members).await.ok();
    }
}
