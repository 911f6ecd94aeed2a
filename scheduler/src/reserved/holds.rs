//! What reservations leave of one node's CPUs, or of one license, at one moment. `apply` and the planner share the rule.

use muster_proto::pb::{self, ReservationFlag};

use crate::occupancy::{Booking, Occupancy};

/// What a job's own reservation lets it do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// 0 for a job that is in none.
    pub reservation: u64,
    is_flexible: bool,
    /// It is not kept to the reservation's nodes and cores.
    roams: bool,
    is_maintenance: bool,
    overlaps: bool,
}

impl Access {
    pub(super) fn to(reservation: &pb::Reservation) -> Self {
        Self {
            reservation: reservation.id,
            is_flexible: reservation.has(ReservationFlag::Flex),
            roams: reservation.nodes.is_empty()
                || reservation.has(ReservationFlag::Flex)
                || reservation.has(ReservationFlag::AnyNodes),
            is_maintenance: reservation.has(ReservationFlag::Maint),
            overlaps: reservation.has(ReservationFlag::Overlap),
        }
    }

    /// The reservation whose nodes the job must keep to, or 0.
    pub fn enclosure(self) -> u64 {
        if self.roams { 0 } else { self.reservation }
    }

    fn is_bounded_by(self, hold: &Hold) -> bool {
        hold.reservation == self.reservation && if hold.is_license { !self.is_flexible } else { !self.roams }
    }

    pub fn is_kept_from(self, hold: &Hold) -> bool {
        let passes = !hold.is_license && (self.is_maintenance || (self.overlaps && !hold.is_maintenance));
        hold.reservation != self.reservation && !passes
    }
}

/// One reservation's part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hold {
    pub reservation: u64,
    /// None is the whole node, and what its jobs share there.
    pub amount: Option<u64>,
    pub is_maintenance: bool,
    is_license: bool,
}

impl Hold {
    pub(super) fn of_cpus(reservation: &pb::Reservation, cpus: Option<u32>) -> Self {
        let is_maintenance = reservation.has(ReservationFlag::Maint);
        Self { reservation: reservation.id, amount: cpus.map(u64::from), is_maintenance, is_license: false }
    }

    pub(super) fn of_licenses(reservation: &pb::Reservation, count: u64) -> Self {
        Self { reservation: reservation.id, amount: Some(count), is_maintenance: false, is_license: true }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Holds {
    holds: Vec<Hold>,
    /// What the jobs of each reservation have.
    taken: Vec<(u64, u64)>,
}

impl FromIterator<Hold> for Holds {
    fn from_iter<I: IntoIterator<Item = Hold>>(holds: I) -> Self {
        Self { holds: holds.into_iter().collect(), taken: Vec::new() }
    }
}

impl Holds {
    pub fn add(&mut self, hold: Hold) {
        self.holds.push(hold);
    }

    pub fn take(&mut self, reservation: u64, amount: u64) {
        match self.taken.iter_mut().find(|(other, _)| *other == reservation) {
            Some((_, taken)) => *taken = taken.saturating_add(amount),
            None if reservation != 0 => self.taken.push((reservation, amount)),
            None => {}
        }
    }

    /// What is unused and kept from such a job, and the most that its own reservation still has for it.
    fn terms(&self, access: Access) -> (i128, i128) {
        let (mut kept, mut quota) = (0, i128::MAX);
        for hold in &self.holds {
            let taken = self.taken.iter().find(|(other, _)| *other == hold.reservation).map_or(0, |(_, taken)| *taken);
            let unused = i128::from(hold.amount.unwrap_or(u64::MAX)) - i128::from(taken);
            if access.is_kept_from(hold) {
                kept += unused.max(0);
            } else if access.is_bounded_by(hold) {
                quota = unused;
            }
        }
        (kept, quota)
    }

    /// How much such a job may have of what no job has. Below 0, that much would have to be given up first.
    pub fn leave(&self, free: i128, access: Access) -> i128 {
        let (kept, quota) = self.terms(access);
        (free - kept).min(quota)
    }

    /// The same for a node's CPUs. Those kept for others count as shared with nobody, or jobs that share would spread
    /// onto them.
    pub fn leave_cpus(&self, node: &pb::NodeConfig, occupancy: &Occupancy, ways: u32, access: Access) -> u32 {
        let (kept, quota) = self.terms(access);
        let free = match u32::try_from(kept) {
            Ok(0) => occupancy.free_cpus(node, ways),
            Ok(cpus) => {
                let mut occupancy = occupancy.clone();
                occupancy.add(&Booking { cpus, ways: 1, ..Booking::default() });
                occupancy.free_cpus(node, ways)
            }
            Err(_) => 0,
        };
        quota.min(free.into()).try_into().unwrap_or(0)
    }
}
