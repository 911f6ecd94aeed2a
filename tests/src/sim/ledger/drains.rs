//! A node whose prolog or epilog has failed is drained, and stays so until someone returns it.

use std::collections::{BTreeMap, BTreeSet};

use super::{Check, Ledger, PartId};

#[derive(Default)]
pub struct Drains {
    /// The cluster has yet to hear that these have ended.
    owed: BTreeSet<PartId>,
    /// The nodes that must be drained now, and for which run.
    due: BTreeMap<String, PartId>,
}

impl Drains {
    pub(super) fn owe(&mut self, id: &PartId) {
        self.owed.insert(id.clone());
    }

    pub(super) fn heard(&mut self, id: &PartId) {
        self.due.extend(self.owed.take(id).map(|id| (id.node.clone(), id)));
    }
}

impl Ledger {
    pub fn epilog_failed(&mut self, id: &PartId) {
        self.note_count("epilogs that failed", id);
        self.drains.owe(id);
    }

    /// After an entry, which may have put the `returned` nodes back in service.
    pub(super) fn check_drains(&mut self, returned: &[String]) {
        self.drains.due.retain(|node, _| !returned.contains(node) && self.decided.nodes.contains_key(node));
        if let Some((node, id)) = self.drains.due.iter().find(|(node, _)| !self.decided.nodes[*node].drain) {
            self.fail(Check::Drained, format!("{node} is not drained, though a prolog or epilog failed for {id}"));
        }
    }
}
