//! One `Shape` for all the jobs that ask for the same thing. It is only a cache: what it happens to
//! hold never changes an outcome.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_proto::pb;

use crate::demand::Demand;
use crate::job::Job;
use crate::shape::{Shape, ShapeKey};
use crate::site::Site;

const FEWEST_WORTH_SWEEPING: usize = 1024;

/// For one `Site`; start afresh with the next.
#[derive(Debug, Default)]
pub(crate) struct Shapes {
    known: BTreeMap<(u64, Demand), Arc<Shape>>,
    sweep_at: usize,
}

/// Finds jobs' shapes under a site that [extends](Site::extends) theirs, reading one job of each.
#[derive(Default)]
pub(super) struct Successors(BTreeMap<ShapeKey, Option<Arc<Shape>>>);

impl Successors {
    pub(super) fn of(&mut self, job: &Job, shapes: &mut Shapes, site: &Site) -> Option<Arc<Shape>> {
        let mut find = || shapes.of(&job.spec(), site).ok();
        match &job.shape {
            Some(old) => self.0.entry(ShapeKey::of(old)).or_insert_with(find).clone(),
            None => find(),
        }
    }
}

impl Shapes {
    pub(crate) fn of(&mut self, spec: &pb::JobSpec, site: &Site) -> Result<Arc<Shape>, pb::Refusal> {
        let demand = Demand::new(spec, site)?;
        if self.known.len() >= self.sweep_at {
            self.known.retain(|_, shape| Arc::strong_count(shape) > 1);
            self.sweep_at = (2 * self.known.len()).max(FEWEST_WORTH_SWEEPING);
        }
        let shape = self.known.entry((demand.fingerprint(), demand));
        let shape = shape.or_insert_with_key(|(_, demand)| Arc::new(Shape::new(demand.clone(), site)));
        Ok(shape.clone())
    }
}
