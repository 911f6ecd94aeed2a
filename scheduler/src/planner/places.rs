//! A shape's partitions, grouped by how far forward its jobs stand in them.

use std::sync::Arc;

use muster_proto::pb::PartitionState;

use crate::fit::Terms;
use crate::priority::{self, Scales};
use crate::shape::Shape;
use crate::state::State;

/// Those of a job's partitions in which it has the same tier and priority. It has a turn for each place.
#[derive(Debug)]
pub struct Place {
    pub tier: u32,
    pub points: f64,
    pub routes: Vec<Terms>,
}

/// Best first.
pub fn find(shape: &Shape, state: &State, scales: &Scales) -> Arc<[Place]> {
    let mut places = Vec::<Place>::new();
    for route in shape.routes().iter().filter(|route| route.obstacle.is_none()) {
        let partition = state.site().partition(route.terms.partition);
        if !matches!(partition.state(), PartitionState::Up | PartitionState::Drain) {
            continue;
        }
        let (tier, points) =
            (partition.priority_tier, priority::shape_points(&scales.shape_parts(state, shape, route)));
        let terms = state.reservations().adapt(route.terms, shape.demand().reservation);
        match places.iter_mut().find(|place| (place.tier, place.points) == (tier, points)) {
            Some(place) => place.routes.push(terms),
            None => places.push(Place { tier, points, routes: vec![terms] }),
        }
    }
    places.sort_by(|a, b| b.tier.cmp(&a.tier).then(b.points.total_cmp(&a.points)));
    places.into()
}
