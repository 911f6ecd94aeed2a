//! The nodes that could give a job something, while a search walks forward in time.

use muster_proto::Timestamp;

use crate::fit::Offer;
use crate::site::{NodeIndex, Site};

pub struct Offers {
    /// Each with the time since which its node has had one.
    all: Vec<(Offer, Timestamp)>,
    /// By node, its position in `all` counted from 1, or 0.
    positions: Vec<u32>,
}

impl Offers {
    pub fn new(site: &Site) -> Self {
        Self { all: Vec::new(), positions: vec![0; site.nodes().len()] }
    }

    pub fn has(&self, node: NodeIndex) -> bool {
        self.positions[node.0 as usize] > 0
    }

    /// In no order.
    pub fn iter(&self) -> impl Iterator<Item = &(Offer, Timestamp)> {
        self.all.iter()
    }

    /// Returns the one that the node had.
    pub fn replace(&mut self, node: NodeIndex, offer: Option<Offer>, time: Timestamp) -> Option<Offer> {
        let position = self.positions[node.0 as usize];
        match (position.checked_sub(1).map(|at| at as usize), offer) {
            (Some(at), Some(offer)) => Some(std::mem::replace(&mut self.all[at].0, offer)),
            (Some(at), None) => {
                self.positions[self.all[self.all.len() - 1].0.node.0 as usize] = position;
                self.positions[node.0 as usize] = 0;
                Some(self.all.swap_remove(at).0)
            }
            (None, Some(offer)) => {
                self.all.push((offer, time));
                self.positions[node.0 as usize] = self.all.len() as u32;
                None
            }
            (None, None) => None,
        }
    }
}
