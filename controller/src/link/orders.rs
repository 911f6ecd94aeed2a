//! Builds one stream's assignments. Settings and launches are large, so each is sent only once.

use std::collections::BTreeSet;

use muster_proto::pb;
use prost::Message;
use tonic::Status;

use super::unknown_node;
use crate::context::Context;

/// Launches stop joining a message at this size, and follow in another of the same version.
const LAUNCH_BYTES: usize = 8 << 20;

pub(super) struct Orders {
    settings: Option<pb::NodeSettings>,
    launched: BTreeSet<pb::RunId>,
    /// Some launch did not fit in the last assignment.
    pub incomplete: bool,
}

impl Orders {
    /// The agent has the launches of these runs.
    pub fn new(launched: Vec<pb::RunId>) -> Self {
        Self { settings: None, launched: launched.into_iter().collect(), incomplete: false }
    }

    pub fn next(&mut self, context: &Context, node: &str) -> Result<pb::Assignment, Status> {
        let snapshot = context.feed.latest();
        let state = &snapshot.state;
        let mut assignment = state.assignment(node).ok_or_else(|| unknown_node(node))?;
        assignment.version = snapshot.index;

        if assignment.settings == self.settings {
            assignment.settings = None;
        } else {
            self.settings.clone_from(&assignment.settings);
        }

        let sent = std::mem::take(&mut self.launched);
        let mut bytes = 0;
        self.incomplete = false;
        for order in &mut assignment.runs {
            let run = order.id.unwrap_or_default();
            if !sent.contains(&run) {
                if bytes >= LAUNCH_BYTES {
                    self.incomplete = true;
                    continue;
                }
                // If the store is past the job already, a newer assignment is on its way.
                let Some(launch) = context.launches.build(context, state, run.job_id(), node)? else { continue };
                bytes += launch.encoded_len();
                order.launch = Some(launch);
            }
            self.launched.insert(run);
        }
        Ok(assignment)
    }
}
