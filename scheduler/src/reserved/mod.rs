//! Reservations: what they set aside, and who may have it.

mod holds;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use muster_proto::pb::{self, ReservationFlag};
use muster_proto::{Seconds, Timestamp, UNLIMITED};

pub use self::holds::{Access, Hold, Holds};
use crate::job::Job;
use crate::occupancy::Occupancy;
use crate::state::State;

/// How far past the next occurrence the later ones are planned around. Every repetition has come round by then.
const HORIZON: i64 = 8 * 24 * 3600;

type Window = Range<Timestamp>;

/// Made afresh for each change, which is rare.
#[derive(Debug, Default, PartialEq)]
pub struct Reservations {
    /// Each with its occurrences up to the horizon.
    all: BTreeMap<u64, (Arc<pb::Reservation>, Vec<Window>)>,
    ids: BTreeMap<String, u64>,
    /// By node, and then by reservation: the cores, or 0 for all.
    cores: BTreeMap<String, BTreeMap<u64, u32>>,
    starts: BTreeSet<Timestamp>,
    first_end: Option<Timestamp>,
}

/// The occurrences that are planned around.
pub fn windows(reservation: &pb::Reservation) -> impl Iterator<Item = Window> + '_ {
    reservation.occurrences().take_while(|occurrence| occurrence.start <= reservation.start + HORIZON)
}

pub fn meet(a: &Window, b: &Window) -> bool {
    a.start < b.end && b.start < a.end
}

/// The CPUs of so many of the node's cores, or of all for 0.
pub fn cpus_of(node: &pb::NodeConfig, cores: u32) -> u32 {
    if cores == 0 { node.cpus } else { cores.saturating_mul(node.cpus / cores_of(node)).min(node.cpus) }
}

pub fn cores_of(node: &pb::NodeConfig) -> u32 {
    node.sockets.saturating_mul(node.cores_per_socket).clamp(1, node.cpus.max(1))
}

impl FromIterator<Arc<pb::Reservation>> for Reservations {
    fn from_iter<I: IntoIterator<Item = Arc<pb::Reservation>>>(reservations: I) -> Self {
        let mut this = Self::default();
        for each in reservations {
            this.ids.insert(each.name.clone(), each.id);
            for node in &each.nodes {
                this.cores.entry(node.name.clone()).or_default().insert(each.id, node.cores);
            }
            this.starts.insert(each.start);
            this.first_end = this.first_end.into_iter().chain([each.end]).min();
            this.all.insert(each.id, (each.clone(), windows(&each).collect()));
        }
        this
    }
}

impl Reservations {
    /// In order of id.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<pb::Reservation>> {
        self.all.values().map(|(reservation, _)| reservation)
    }

    pub fn get(&self, id: u64) -> Option<&pb::Reservation> {
        self.all.get(&id).map(|(reservation, _)| reservation.as_ref())
    }

    pub fn named(&self, name: &str) -> Option<&pb::Reservation> {
        self.get(*self.ids.get(name)?)
    }

    /// Each with the cores that it has there, or 0 for all.
    pub fn on_node(&self, node: &str) -> impl Iterator<Item = (&pb::Reservation, u32)> + use<'_> {
        self.cores.get(node).into_iter().flatten().filter_map(|(&id, &cores)| Some((self.get(id)?, cores)))
    }

    pub fn next_start(&self, after: Timestamp) -> Option<Timestamp> {
        self.starts.range(after + 1..).next().copied()
    }

    pub fn first_end(&self) -> Option<Timestamp> {
        self.first_end
    }

    pub fn access(&self, id: u64) -> Access {
        self.get(id).map(Access::to).unwrap_or_default()
    }

    /// The reservation that such a job must keep to.
    pub fn confining(&self, id: u64) -> Option<&pb::Reservation> {
        self.get(id).filter(|reservation| !reservation.has(ReservationFlag::Flex))
    }

    pub fn lets_onto(&self, id: u64, node: &str) -> bool {
        self.confining(id)
            .is_none_or(|own| own.nodes.is_empty() || self.cores.get(node).is_some_and(|c| c.contains_key(&id)))
    }

    fn each_time(&self, hold: Hold) -> impl Iterator<Item = (Window, Hold)> + '_ {
        self.all.get(&hold.reservation).into_iter().flat_map(|(_, all)| all).map(move |window| (window.clone(), hold))
    }

    pub fn node_holds<'a>(&'a self, node: &'a pb::NodeConfig) -> impl Iterator<Item = (Window, Hold)> + 'a {
        self.on_node(&node.name).flat_map(|(reservation, cores)| {
            self.each_time(Hold::of_cpus(reservation, (cores > 0).then(|| cpus_of(node, cores))))
        })
    }

    pub fn license_holds<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (Window, Hold)> + 'a {
        self.iter().flat_map(move |reservation| {
            let held = reservation.licenses.iter().filter(move |license| license.name == name);
            held.flat_map(|license| self.each_time(Hold::of_licenses(reservation, license.count)))
        })
    }
}

/// A list with a name after "-" denies those, and allows the rest.
fn is_listed<'a>(list: &[String], mut names: impl Iterator<Item = &'a str>) -> bool {
    let denies = list.iter().any(|entry| entry.starts_with('-'));
    list.is_empty() || names.any(|name| list.iter().any(|entry| entry.trim_start_matches('-') == name)) != denies
}

/// What is set aside at each moment of the window at which that grows.
fn peaks(holds: impl Iterator<Item = (Window, Hold)>, window: &Window) -> Vec<(Timestamp, Holds)> {
    let holds = holds.filter(|(on, _)| meet(on, window)).collect_vec();
    let moments = holds.iter().map(|(on, _)| on.start.max(window.start)).sorted_unstable().dedup();
    moments
        .map(|time| (time, holds.iter().filter(|(on, _)| on.contains(&time)).map(|(_, hold)| *hold).collect()))
        .collect()
}

impl State {
    pub fn reservations(&self) -> &Reservations {
        &self.reservations
    }

    /// An account is listed if one above it is.
    pub(crate) fn is_invited(
        &self,
        reservation: &pb::Reservation,
        user: &str,
        association: u64,
        account: &str,
    ) -> bool {
        let account = account.to_lowercase();
        let accounts = self.directory.chain(association).map(|each| each.account.as_str()).chain([account.as_str()]);
        is_listed(&reservation.users, [user].into_iter()) && is_listed(&reservation.accounts, accounts)
    }

    /// False before its reservation begins, and once that is gone.
    pub(crate) fn is_reservation_open(&self, job: &Job, now: Timestamp) -> bool {
        let is_open = |own: &pb::Reservation| own.has(ReservationFlag::Flex) || own.is_on(now);
        job.reservation == 0 || self.reservations.get(job.reservation).is_some_and(is_open)
    }

    /// When the jobs of this reservation that start now must have ended.
    pub(crate) fn closing_time(&self, reservation: u64, now: Timestamp) -> Option<Timestamp> {
        let over_run = Some(self.site.accounting.reservation_over_run).filter(|&seconds| seconds != UNLIMITED)?;
        Some(self.reservations.confining(reservation)?.occurrence_at(now)?.end + i64::from(over_run))
    }

    /// Shortens the time limit of a run that begins now, so that it ends by its deadline and with its reservation.
    pub(crate) fn keep_to_ends(&self, job: &Job, limit: &mut Seconds, now: Timestamp) {
        let end = job.deadline.into_iter().chain(self.closing_time(job.reservation, now)).min();
        *limit = end.and_then(|end| Seconds::try_from((end - now).max(1)).ok()).map_or(*limit, |left| left.min(*limit));
    }

    /// What the job could have of the license now.
    pub(crate) fn licenses_free_to(&self, job: &Job, name: &str, now: Timestamp) -> u64 {
        let holds = self.reservations.license_holds(name).filter(|(on, _)| on.contains(&now)).map(|(_, hold)| hold);
        self.licenses_left(job, name, holds.collect(), |_| true)
    }

    fn licenses_left(&self, job: &Job, name: &str, mut holds: Holds, stays: impl Fn(&Job) -> bool) -> u64 {
        let mut free = i128::from(self.license_total(name).unwrap_or(0));
        for holder in self.license_holders(name).filter(|holder| stays(holder)) {
            for held in holder.held_licenses().iter().filter(|held| held.name == name) {
                holds.take(holder.reservation, held.count);
                free -= i128::from(held.count);
            }
        }
        holds.leave(free, self.reservations.access(job.reservation)).try_into().unwrap_or(0)
    }

    /// Whether a run that began now would keep to its own reservation, and out of the others.
    pub(crate) fn respects_reservations(&self, job: &Job, placement: &pb::Placement, now: Timestamp) -> bool {
        let (all, mut limit) = (&self.reservations, placement.time_limit);
        self.keep_to_ends(job, &mut limit, now);
        // The planner looks a year ahead for a job without a limit.
        let window = now..now + i64::from(if limit == UNLIMITED { 365 * 24 * 3600 } else { limit.max(1) });
        let stays = |other: &Job, time| {
            time == now || (!other.is_ending() && other.limit_reached(now).is_none_or(|end| end > time))
        };
        let has_node = |share: &pb::Share| {
            let Some(node) = self.site.node_named(&share.node) else { return false };
            let fits_at = |(time, mut holds): (Timestamp, Holds)| {
                let mut occupancy = Occupancy::default();
                for (other, at) in self.runs_on(&node.name).filter(|(other, _)| stays(other, time)) {
                    let Some(booking) = other.booking(node, at, false) else { continue };
                    holds.take(other.reservation, booking.cpus.into());
                    occupancy.add(&booking);
                }
                let free = occupancy.free_cpus(node, placement.cpu_ways.max(1));
                holds.leave(free.into(), all.access(job.reservation)) >= share.cpus.into()
            };
            all.lets_onto(job.reservation, &node.name) && peaks(all.node_holds(node), &window).into_iter().all(fits_at)
        };
        let has_license = |wanted: &pb::LicenseCount| {
            let mut peaks = peaks(all.license_holds(&wanted.name), &window).into_iter();
            peaks.all(|(time, holds)| {
                wanted.count <= self.licenses_left(job, &wanted.name, holds, |job| stays(job, time))
            })
        };
        self.is_reservation_open(job, now)
            && placement.shares.iter().all(has_node)
            && placement.licenses.iter().all(has_license)
    }
}
