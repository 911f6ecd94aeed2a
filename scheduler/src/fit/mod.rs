//! Fitting a job onto nodes. Admission asks it about an empty cluster and the planner about a busy one.
//!
//! Each node's free [`Room`] becomes an [`Offer`]: the most that it could give towards each of the
//! job's totals. [`Goal::choose`] picks offers that add up, and [`Fit::lay_out`] divides the job
//! among them. Integers only, since `apply` runs this.

mod choose;
mod contiguous;
mod size;
mod terms;
mod topology;

use muster_proto::pb;

pub use choose::{Goal, Tally};
pub use size::Piece;
pub use terms::Terms;
pub use topology::Topology;

use crate::demand::{Alternative, Demand, MAX_TOTALS};
use crate::occupancy::Booking;
use crate::site::{NodeIndex, Site, usable_memory};

/// Slots, then each GRES that is counted per job, then each counted feature.
pub type Amounts = [u64; MAX_TOTALS];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    pub node: NodeIndex,
    pub amounts: Amounts,
}

/// What one job could have of one node.
#[derive(Clone, Debug, Default)]
pub struct Room {
    pub cpus: u32,
    pub memory: u64,
    /// By position in `NodeConfig::gres`.
    pub gres: Vec<u64>,
}

impl Room {
    pub fn whole(node: &pb::NodeConfig) -> Self {
        let mut room = Self::default();
        room.reset(node);
        room
    }

    /// Becomes the whole of the node, without allocating again.
    pub fn reset(&mut self, node: &pb::NodeConfig) {
        self.cpus = node.cpus;
        self.memory = usable_memory(node);
        self.gres.clear();
        self.gres.extend(node.gres.iter().map(|gres| gres.count));
    }

    /// `==` on empty vectors calls `memcmp` with dangling pointers, which costs some CPUs a hundred nanoseconds.
    fn is_same(&self, other: &Self) -> bool {
        (self.cpus, self.memory, self.gres.len()) == (other.cpus, other.memory, other.gres.len())
            && self.gres.iter().zip(&other.gres).all(|(a, b)| a == b)
    }

    pub fn holds(&self, booking: &Booking) -> bool {
        booking.cpus <= self.cpus
            && booking.memory <= self.memory
            && booking.gres.iter().all(|&(at, count)| self.gres.get(at).is_some_and(|&free| count <= free))
    }
}

/// Makes the offers for one [`Fit`]. Nodes that follow one another are mostly alike, so it remembers the last.
#[derive(Default)]
pub struct Bidder {
    /// Of the node to ask about next.
    pub room: Room,
    last_room: Room,
    last: Option<(u32, Option<Amounts>)>,
}

impl Bidder {
    pub fn offer(&mut self, fit: &Fit, node: NodeIndex) -> Option<Offer> {
        let make = fit.site.make(node);
        if self.last.is_none_or(|(last, _)| last != make) || !self.room.is_same(&self.last_room) {
            self.last = Some((make, fit.offer(node, &self.room).map(|offer| offer.amounts)));
            std::mem::swap(&mut self.room, &mut self.last_room);
        }
        Some(Offer { node, amounts: self.last?.1? })
    }
}

/// A job's part of one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Portion {
    pub node: NodeIndex,
    pub tasks: u32,
    pub booking: Booking,
}

/// One job in one partition, under one alternative of its constraint.
#[derive(Clone, Copy)]
pub struct Fit<'a> {
    site: &'a Site,
    demand: &'a Demand,
    pub terms: &'a Terms,
    pub alternative: &'a Alternative,
    pub goal: Goal<'a>,
    /// How many of the totals are divided among the nodes: the slots and the GRES.
    divided: usize,
    /// The bounds on one node's part of each of those.
    least: Amounts,
    most: Amounts,
}

impl<'a> Fit<'a> {
    pub fn new(site: &'a Site, demand: &'a Demand, terms: &'a Terms, alternative: &'a Alternative) -> Self {
        let per_node = u64::from(demand.counts.slots_per_node);
        let per_job = || demand.gres.iter().map(|need| need.per_job).filter(|&count| count > 0);
        let totals = std::iter::once(demand.counts.slots.unwrap_or(0).into())
            .chain(per_job())
            .chain(alternative.counted.iter().map(|&(_, nodes)| nodes.into()));
        let mut needs = Amounts::default();
        needs.iter_mut().zip(totals).for_each(|(need, total)| *need = total);

        let divided = 1 + per_job().count();
        let (mut least, mut most) = (Amounts::default(), needs);
        most[0] = if needs[0] == 0 { per_node } else { per_node.min(needs[0]) };
        for total in 0..divided {
            let others = most[total].saturating_mul(terms.max_nodes.saturating_sub(1).into());
            least[total] = needs[total].saturating_sub(others).max(1);
        }
        if needs[0] == 0 {
            least[0] = per_node;
        }
        let goal = Goal {
            needs,
            required: &demand.required,
            min_nodes: terms.min_nodes as usize,
            wanted_nodes: if demand.counts.spread { terms.max_nodes } else { terms.min_nodes } as usize,
            max_nodes: terms.max_nodes as usize,
            contiguous: demand.contiguous,
        };
        Self { site, demand, terms, alternative, goal, divided, least, most }
    }

    /// Whether the node has the properties that the job asks for, whatever its size.
    pub fn suits(&self, node: &pb::NodeConfig) -> bool {
        node.tmp_disk >= self.demand.tmp_disk
            && self.demand.threads_per_core.is_none_or(|threads| threads <= node.threads_per_core.max(1))
            && self.demand.layout.suits(node)
            && self.has_features(node)
    }

    pub fn has_features(&self, node: &pb::NodeConfig) -> bool {
        self.alternative.every.iter().all(|features| features.matches(node))
    }

    pub fn excludes(&self, node: NodeIndex) -> bool {
        self.demand.excluded.binary_search(&node).is_ok()
    }

    /// What a node that [suits](Self::suits) the job could give it. None if too little to be of use.
    pub fn offer(&self, index: NodeIndex, room: &Room) -> Option<Offer> {
        let node = self.site.node(index);
        if !self.holds(node, room, &self.least) {
            return None;
        }
        // A node's CPUs and memory follow from whichever total asks more, so each can be raised alone.
        let mut amounts = self.least;
        for (total, amount) in amounts.iter_mut().enumerate().take(self.divided) {
            let (mut part, mut high) = (self.least, self.most[total]);
            part[total] = high;
            while *amount < high {
                if self.holds(node, room, &part) {
                    *amount = part[total];
                } else {
                    high = part[total] - 1;
                }
                part[total] = *amount + (high - *amount).div_ceil(2);
            }
        }
        for (amount, (features, _)) in amounts[self.divided..].iter_mut().zip(&self.alternative.counted) {
            *amount = features.matches(node).into();
        }
        Some(Offer { node: index, amounts })
    }

    /// Divides the job among the chosen nodes, filling the earlier ones first. The result is in the
    /// configuration's order.
    pub fn lay_out(
        &self,
        chosen: &[Offer],
        uid: u32,
        mut room_of: impl FnMut(NodeIndex) -> Option<Room>,
    ) -> Option<Vec<Portion>> {
        let mut parts = vec![self.least; chosen.len()];
        for total in 0..self.divided {
            let mut left = self.goal.needs[total].saturating_sub(self.least[total].saturating_mul(chosen.len() as u64));
            let mut give = |part: &mut Amounts, up_to: u64| {
                let more = up_to.saturating_sub(part[total]).min(left);
                part[total] += more;
                left -= more;
            };
            if total == 0 && self.demand.even {
                let even = self.goal.needs[0] / chosen.len().max(1) as u64;
                for level in [even, even + 1] {
                    parts.iter_mut().zip(chosen).for_each(|(part, offer)| give(part, offer.amounts[0].min(level)));
                }
            }
            parts.iter_mut().zip(chosen).for_each(|(part, offer)| give(part, offer.amounts[total]));
        }
        let portion = |(offer, part): (&Offer, &Amounts)| {
            let booking = self.booking(self.site.node(offer.node), room_of(offer.node)?, part, uid)?;
            Some(Portion { node: offer.node, tasks: self.tasks(part).try_into().ok()?, booking })
        };
        let mut portions = chosen.iter().zip(&parts).map(portion).collect::<Option<Vec<_>>>()?;
        portions.sort_unstable_by_key(|portion| portion.node);
        Some(portions)
    }
}
