//! The ids of a heterogeneous job's components. Any other job counts as its own leader and only component.

use std::ops::Range;

use crate::{JobId, pb};

impl pb::JobRecord {
    pub fn leader(&self) -> JobId {
        JobId(self.id.saturating_sub(self.component.map_or(0, |own| own.offset.into())))
    }

    pub fn is_leader(&self) -> bool {
        self.component.is_none_or(|own| own.offset == 0)
    }

    pub fn component_ids(&self) -> Range<u64> {
        let first = self.leader().0;
        first..first.saturating_add(self.component.map_or(1, |own| own.count.into()))
    }

    /// Such as `7+1`, for that component of this one's job.
    pub fn name_of_component(&self, id: u64) -> String {
        format!("{}+{}", self.leader(), id.saturating_sub(self.leader().0))
    }

    /// Whether it is the component that `LEADER+OFFSET` names.
    pub fn is_component(&self, leader: u64, offset: u32) -> bool {
        self.component.is_some_and(|own| own.offset == offset) && self.leader().0 == leader
    }
}

impl pb::JobTarget {
    /// The id that the component has, if there is such a one.
    pub fn record_id(&self) -> JobId {
        JobId(self.id.saturating_add(self.component().into()))
    }
}
