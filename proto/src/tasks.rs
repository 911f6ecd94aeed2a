//! Sets of array indices, kept as ranges so that a large array stays one small record.

use crate::pb::{TaskRange, TaskSet};

impl TaskRange {
    fn stride(self) -> u32 {
        self.step.max(1)
    }

    fn count(self) -> u64 {
        self.last.checked_sub(self.first).map_or(0, |span| u64::from(span / self.stride()) + 1)
    }

    fn contains(self, task: u32) -> bool {
        (self.first..=self.last).contains(&task) && (task - self.first).is_multiple_of(self.stride())
    }
}

impl TaskSet {
    pub fn single(task: u32) -> Self {
        Self::from_ascending([task])
    }

    /// Gathers strictly ascending indices into ranges.
    pub fn from_ascending(tasks: impl IntoIterator<Item = u32>) -> Self {
        let mut set = Self::default();
        tasks.into_iter().for_each(|task| set.push(task));
        set
    }

    fn push(&mut self, task: u32) {
        match self.ranges.last_mut() {
            Some(range) if range.first == range.last => {
                range.step = task - range.last;
                range.last = task;
            }
            Some(range) if task - range.last == range.step => range.last = task,
            _ => self.ranges.push(TaskRange { first: task, last: task, step: 1 }),
        }
    }

    /// Whether the ranges ascend, end on a member and stay within `max`. The other methods assume so.
    pub fn is_valid(&self, max: u32) -> bool {
        self.ranges.iter().all(|r| r.step > 0 && r.last <= max && r.contains(r.last))
            && self.ranges.windows(2).all(|pair| pair[0].last < pair[1].first)
    }

    pub fn len(&self) -> u64 {
        self.ranges.iter().map(|range| range.count()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    pub fn first(&self) -> Option<u32> {
        self.ranges.first().map(|range| range.first)
    }

    pub fn last(&self) -> Option<u32> {
        self.ranges.last().map(|range| range.last)
    }

    /// The one index, if there is exactly one.
    pub fn only(&self) -> Option<u32> {
        self.first().filter(|_| self.first() == self.last())
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.ranges.iter().flat_map(|r| (r.first..=r.last).step_by(r.stride() as usize))
    }

    fn position(&self, task: u32) -> Option<usize> {
        let at = self.ranges.partition_point(|range| range.last < task);
        self.ranges.get(at)?.contains(task).then_some(at)
    }

    pub fn contains(&self, task: u32) -> bool {
        self.position(task).is_some()
    }

    /// Costs as much as the smaller set is large.
    pub fn intersection(&self, other: &Self) -> Self {
        let (small, large) = if self.len() <= other.len() { (self, other) } else { (other, self) };
        Self::from_ascending(small.iter().filter(|&task| large.contains(task)))
    }

    pub fn difference(&self, other: &Self) -> Self {
        let Some(task) = other.only() else {
            return Self::from_ascending(self.iter().filter(|&task| !other.contains(task)));
        };
        // Every start of a task comes this way, so it must not walk the array.
        let mut rest = self.clone();
        if let Some(at) = self.position(task) {
            let range = self.ranges[at];
            let below = (task > range.first).then(|| TaskRange { last: task - range.stride(), ..range });
            let above = (task < range.last).then(|| TaskRange { first: task + range.stride(), ..range });
            rest.ranges.splice(at..=at, below.into_iter().chain(above));
        }
        rest
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_set;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn agrees_with_a_plain_set(a in btree_set(0..40u32, 0..30), b in btree_set(0..40u32, 0..4)) {
            let (x, y) = (TaskSet::from_ascending(a.clone()), TaskSet::from_ascending(b.clone()));
            prop_assert_eq!(x.len(), a.len() as u64);
            prop_assert!(x.iter().eq(a.iter().copied()));
            prop_assert!(x.intersection(&y).iter().eq(a.intersection(&b).copied()));
            let rest = x.difference(&y);
            prop_assert!(rest.is_valid(39));
            prop_assert!(rest.iter().eq(a.difference(&b).copied()));
        }
    }

    #[test]
    fn a_strided_array_is_one_range() {
        let set = TaskSet::from_ascending((0..=4_000_000).step_by(4));
        assert_eq!(set.ranges, [TaskRange { first: 0, last: 4_000_000, step: 4 }]);
    }
}
