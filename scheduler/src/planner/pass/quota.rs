//! `reserve_depth`: how many more reservations each partition may have in this pass.

use crate::fit::Terms;
use crate::site::{PartitionIndex, Site};

#[derive(Clone, Copy)]
struct Left {
    all: u32,
    /// Half, so that a backlog for one license leaves some for the jobs that wait for nodes.
    for_licenses: u32,
}

pub struct Quota(Vec<Left>);

#[derive(Clone, Copy)]
pub struct Ticket {
    partition: PartitionIndex,
    lacks_licenses: bool,
}

impl Quota {
    pub fn new(site: &Site) -> Self {
        let depth = site.planner.reserve_depth;
        Self(vec![Left { all: depth, for_licenses: depth.div_ceil(2) }; site.partitions().len()])
    }

    fn allows(&self, ticket: &Ticket) -> bool {
        let left = self.0[ticket.partition.0 as usize];
        left.all > 0 && (left.for_licenses > 0 || !ticket.lacks_licenses)
    }

    /// One partition's ticket is good in the job's others too.
    pub fn ticket(&self, routes: &[Terms], lacks_licenses: bool) -> Option<Ticket> {
        routes
            .iter()
            .map(|terms| Ticket { partition: terms.partition, lacks_licenses })
            .find(|ticket| self.allows(ticket))
    }

    pub fn spend(&mut self, ticket: Ticket, reserved_in: PartitionIndex) {
        let own = Some(Ticket { partition: reserved_in, ..ticket }).filter(|own| self.allows(own));
        let left = &mut self.0[own.unwrap_or(ticket).partition.0 as usize];
        left.all -= 1;
        left.for_licenses -= u32::from(ticket.lacks_licenses);
    }
}
