//! What the state records of Raft's members: where agents find them, and what they all support.

use std::sync::Arc;

use itertools::Itertools;
use muster_proto::pb;

use crate::machine::Machine;
use crate::site::Site;
use crate::state::State;

/// The highest feature level whose `apply` this release has.
pub const FEATURE_LEVEL: u32 = 1;

impl State {
    /// A change to `apply` must wait for the level that brought it, or replicas of two releases
    /// would disagree.
    pub fn feature_level(&self) -> u32 {
        self.cluster.feature_level
    }

    /// Whether these, in any order, are the replicas that agents are told of.
    pub fn has_replicas(&self, controllers: &[pb::ControllerConfig]) -> bool {
        fn by_name(all: &[pb::ControllerConfig]) -> impl Iterator<Item = &pb::ControllerConfig> {
            all.iter().sorted_by_key(|one| &one.name)
        }
        by_name(controllers).eq(by_name(&self.site.config().controllers))
    }
}

impl Machine {
    pub(crate) fn set_members(&mut self, members: pb::Members) {
        self.state.cluster.feature_level = self.state.feature_level().max(members.feature_level);
        // With an empty list, no agent could find a replica again.
        let is_news = !members.controllers.is_empty() && !self.state.has_replicas(&members.controllers);
        if is_news && self.state.is_configured() {
            let mut version = self.state.site.version().clone();
            version.site.get_or_insert_default().controllers = members.controllers;
            self.install(Arc::new(Site::new(self.state.site.revision() + 1, version)));
        }
    }
}
