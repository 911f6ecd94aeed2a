//! A shape as the key of a map.

use std::cmp::Ordering;
use std::sync::Arc;

use super::Shape;

/// Compares by what is asked for.
#[derive(Clone, Debug)]
pub struct ShapeKey(pub Arc<Shape>, u64);

impl ShapeKey {
    pub fn of(shape: &Arc<Shape>) -> Self {
        Self(shape.clone(), shape.fingerprint())
    }
}

impl Ord for ShapeKey {
    fn cmp(&self, other: &Self) -> Ordering {
        if Arc::ptr_eq(&self.0, &other.0) {
            return Ordering::Equal;
        }
        self.1.cmp(&other.1).then_with(|| self.0.demand().cmp(other.0.demand()))
    }
}

impl PartialOrd for ShapeKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ShapeKey {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for ShapeKey {}
