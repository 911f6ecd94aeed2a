//! What is booked on one node, and the rule for what more fits. `apply` and the planner share it,
//! so that they cannot disagree.

use muster_proto::pb;

use crate::site::usable_memory;

/// One run's part of one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Booking {
    pub uid: u32,
    pub exclusive_user: bool,
    /// 0 while the run is suspended.
    pub cpus: u32,
    /// How many jobs may use each of these CPUs; at least 1.
    pub ways: u32,
    pub memory: u64,
    /// Counts by position in the node's `NodeConfig::gres`.
    pub gres: Vec<(usize, u64)>,
}

impl Booking {
    /// Leaves out GRES that the node no longer has.
    pub fn new(node: &pb::NodeConfig, uid: u32, placement: &pb::Placement, share: &pb::Share) -> Self {
        Self {
            uid,
            exclusive_user: placement.exclusive_user,
            cpus: share.cpus,
            ways: placement.cpu_ways.max(1),
            memory: share.memory,
            gres: share.gres.iter().filter_map(|g| Some((gres_position(node, g)?, g.count))).collect(),
        }
    }
}

pub fn gres_position(node: &pb::NodeConfig, share: &pb::GresShare) -> Option<usize> {
    node.gres.iter().position(|gres| gres.name == share.name && gres.model == share.model)
}

/// Jobs that share CPUs so many ways. They need as many CPUs as the widest of them has, or as all
/// of them fill, whichever is more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Pool {
    ways: u32,
    total: u64,
    widest: u32,
}

impl Pool {
    fn cpus(self) -> u64 {
        self.total.div_ceil(self.ways.into()).max(self.widest.into())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Users {
    #[default]
    Nobody,
    One(u32),
    Several,
}

/// The sum of some bookings. There is no subtraction: sum the others again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Occupancy {
    dedicated_cpus: u64,
    pools: Vec<Pool>,
    memory: u64,
    gres: Vec<u64>,
    users: Users,
    exclusive_user: bool,
}

impl Occupancy {
    pub fn add(&mut self, booking: &Booking) {
        let cpus = u64::from(booking.cpus);
        if booking.ways <= 1 {
            self.dedicated_cpus += cpus;
        } else if let Some(pool) = self.pools.iter_mut().find(|pool| pool.ways == booking.ways) {
            pool.total += cpus;
            pool.widest = pool.widest.max(booking.cpus);
        } else {
            self.pools.push(Pool { ways: booking.ways, total: cpus, widest: booking.cpus });
        }
        self.memory = self.memory.saturating_add(booking.memory);
        for &(position, count) in &booking.gres {
            if self.gres.len() <= position {
                self.gres.resize(position + 1, 0);
            }
            self.gres[position] = self.gres[position].saturating_add(count);
        }
        self.exclusive_user |= booking.exclusive_user;
        self.users = match self.users {
            Users::Nobody => Users::One(booking.uid),
            Users::One(uid) if uid == booking.uid => self.users,
            _ => Users::Several,
        };
    }

    pub fn is_empty(&self) -> bool {
        self.users == Users::Nobody
    }

    /// Whether some of its CPUs could take another job that shares them.
    pub fn shares_cpus(&self) -> bool {
        !self.pools.is_empty()
    }

    pub fn used_cpus(&self) -> u32 {
        let used = self.dedicated_cpus + self.pools.iter().map(|pool| pool.cpus()).sum::<u64>();
        used.try_into().unwrap_or(u32::MAX)
    }

    pub fn used_memory(&self) -> u64 {
        self.memory
    }

    pub fn used_gres(&self, position: usize) -> u64 {
        self.gres.get(position).copied().unwrap_or(0)
    }

    /// The most CPUs that one more job could have, if it shares them so many ways.
    pub fn free_cpus(&self, node: &pb::NodeConfig, ways: u32) -> u32 {
        let Some(pool) = self.pools.iter().find(|pool| pool.ways == ways) else {
            return node.cpus.saturating_sub(self.used_cpus());
        };
        let room = (u64::from(node.cpus) + pool.cpus()).saturating_sub(self.used_cpus().into());
        let free = room.saturating_mul(ways.into()).saturating_sub(pool.total).min(room);
        free.try_into().unwrap_or(u32::MAX)
    }

    pub fn free_memory(&self, node: &pb::NodeConfig) -> u64 {
        usable_memory(node).saturating_sub(self.memory)
    }

    pub fn free_gres(&self, node: &pb::NodeConfig, position: usize) -> u64 {
        node.gres.get(position).map_or(0, |gres| gres.count.saturating_sub(self.used_gres(position)))
    }

    pub fn holds_all_but_cpus(&self, node: &pb::NodeConfig) -> bool {
        self.memory <= usable_memory(node)
            && node.gres.iter().enumerate().all(|(position, gres)| self.used_gres(position) <= gres.count)
            && !(self.exclusive_user && self.users == Users::Several)
    }

    /// Whether this user may join those who are here.
    pub fn admits(&self, uid: u32, exclusive_user: bool) -> bool {
        !(exclusive_user || self.exclusive_user) || self.is_empty() || self.users == Users::One(uid)
    }

    pub fn fits(&self, node: &pb::NodeConfig, booking: &Booking) -> bool {
        self.admits(booking.uid, booking.exclusive_user)
            && booking.cpus <= self.free_cpus(node, booking.ways)
            && booking.memory <= self.free_memory(node)
            && booking.gres.iter().all(|&(position, count)| count <= self.free_gres(node, position))
    }
}

impl<B: std::borrow::Borrow<Booking>> FromIterator<B> for Occupancy {
    fn from_iter<I: IntoIterator<Item = B>>(bookings: I) -> Self {
        let mut sum = Self::default();
        bookings.into_iter().for_each(|booking| sum.add(booking.borrow()));
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpus(cpus: u32, ways: u32) -> Booking {
        Booking { cpus, ways, ..Booking::default() }
    }

    #[test]
    fn shared_jobs_never_overlap_dedicated_ones() {
        let node = pb::NodeConfig { cpus: 4, ..Default::default() };
        let half_dedicated: Occupancy = [cpus(2, 1)].into_iter().collect();
        assert_eq!(half_dedicated.free_cpus(&node, 4), 2);
        let one_wide_shared: Occupancy = [cpus(4, 4)].into_iter().collect();
        assert_eq!(one_wide_shared.free_cpus(&node, 1), 0);
        assert_eq!(one_wide_shared.free_cpus(&node, 4), 4);
        let nearly_full: Occupancy = [cpus(4, 2), cpus(3, 2)].into_iter().collect();
        assert_eq!(nearly_full.free_cpus(&node, 2), 1);
    }

    #[test]
    fn an_exclusive_user_neither_joins_nor_admits_another() {
        let own: Occupancy = [Booking { uid: 1, exclusive_user: true, ..cpus(1, 1) }].into_iter().collect();
        assert!(own.admits(1, false) && !own.admits(2, false));
        let open: Occupancy = [Booking { uid: 1, ..cpus(1, 1) }].into_iter().collect();
        assert!(open.admits(2, false) && !open.admits(2, true));
    }
}
