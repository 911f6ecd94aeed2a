//! What reservations let one job do, worked out from the state alone.

use itertools::Itertools;
use muster_proto::pb::{self, ReservationFlag};
use muster_proto::{Seconds, Timestamp, UNLIMITED};

use super::{Access, Hold, Holds, Reservations, Window, meet};
use crate::job::Job;
use crate::occupancy::Occupancy;
use crate::state::State;

/// How far the planner looks ahead for a job without a limit.
const YEAR: i64 = 365 * 24 * 3600;

/// A list with a name after "-" denies those, and allows the rest.
fn is_listed<'a>(list: &[String], mut names: impl Iterator<Item = &'a str>) -> bool {
    let denies = list.iter().any(|entry| entry.starts_with('-'));
    list.is_empty() || names.any(|name| list.iter().any(|entry| entry.trim_start_matches('-') == name)) != denies
}

/// What is set aside at each moment of the window at which that grows, in order.
fn peaks(holds: impl Iterator<Item = (Window, Hold)>, window: &Window) -> Vec<(Timestamp, Holds)> {
    let holds = holds.filter(|(on, _)| meet(on, window)).collect_vec();
    let moments = holds.iter().map(|(on, _)| on.start.max(window.start)).sorted_unstable().dedup();
    moments
        .map(|time| (time, holds.iter().filter(|(on, _)| on.contains(&time)).map(|(_, hold)| *hold).collect()))
        .collect()
}

/// Whether the run, which has something now, is expected to have it still at that time.
fn lasts(job: &Job, now: Timestamp, time: Timestamp) -> bool {
    time == now || (!job.is_ending() && job.limit_reached(now).is_none_or(|end| end > time))
}

impl Reservations {
    /// The CPUs that such a job could have throughout the window, if the node had no other job.
    pub(crate) fn cpus_open_to(&self, access: Access, node: &pb::NodeConfig, window: &Window) -> u32 {
        let left = |(_, holds): (_, Holds)| holds.leave_cpus(node, &Occupancy::default(), 1, access);
        peaks(self.node_holds(node), window).into_iter().map(left).min().unwrap_or(node.cpus)
    }
}

/// A job that is about to take something, beside the runs that are not `gone`.
struct Newcomer<'a, G> {
    state: &'a State,
    job: &'a Job,
    now: Timestamp,
    window: Window,
    gone: G,
}

impl<G: Fn(&Job) -> bool> Newcomer<'_, G> {
    fn stays(&self, other: &Job, time: Timestamp) -> bool {
        lasts(other, self.now, time) && !(self.gone)(other)
    }

    /// When it would first have CPUs of the node that are not for it.
    fn clash_on(&self, share: &pb::Share, ways: u32) -> Option<Timestamp> {
        let Self { state, job, window, .. } = self;
        let (node, access) = (state.site.node_named(&share.node)?, state.reservations.access(job.reservation));
        peaks(state.reservations.node_holds(node), window).into_iter().find_map(|(time, mut holds)| {
            let mut occupancy = Occupancy::default();
            for (other, at) in state.runs_on(&node.name).filter(|(other, _)| self.stays(other, time)) {
                let Some(booking) = other.booking(node, at, false) else { continue };
                holds.take(other.reservation, booking.cpus.into());
                occupancy.add(&booking);
            }
            (holds.leave_cpus(node, &occupancy, ways.max(1), access) < share.cpus.min(node.cpus)).then_some(time)
        })
    }

    /// What it could have of the license, at each moment at which more of that is set aside.
    fn licenses_left(&self, name: &str) -> Vec<(Timestamp, u64)> {
        let Self { state, job, window, .. } = self;
        let left = |(time, mut holds): (Timestamp, Holds)| {
            let mut free = i128::from(state.license_total(name).unwrap_or(0));
            for holder in state.license_holders(name).filter(|holder| self.stays(holder, time)) {
                for held in holder.held_licenses().iter().filter(|held| held.name == name) {
                    holds.take(holder.reservation, held.count);
                    free -= i128::from(held.count);
                }
            }
            (time, holds.leave(free, state.reservations.access(job.reservation)).try_into().unwrap_or(0))
        };
        peaks(state.reservations.license_holds(name), window).into_iter().map(left).collect()
    }

    fn clash_over(&self, wanted: &pb::LicenseCount) -> Option<Timestamp> {
        self.licenses_left(&wanted.name).into_iter().find(|(_, left)| *left < wanted.count).map(|(time, _)| time)
    }

    fn first_clash(&self, placement: &pb::Placement) -> Option<Timestamp> {
        let on_nodes = placement.shares.iter().filter_map(|share| self.clash_on(share, placement.cpu_ways));
        on_nodes.chain(placement.licenses.iter().filter_map(|wanted| self.clash_over(wanted))).min()
    }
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
        let end = job.deadline().into_iter().chain(self.closing_time(job.reservation, now)).min();
        *limit = end.and_then(|end| Seconds::try_from((end - now).max(1)).ok()).map_or(*limit, |left| left.min(*limit));
    }

    /// The most of the license that reservations leave the job throughout the window. None if they have none then.
    pub(crate) fn licenses_left_to(&self, job: &Job, name: &str, window: Window) -> Option<u64> {
        let newcomer = Newcomer { state: self, job, now: window.start, window, gone: |_: &Job| false };
        newcomer.licenses_left(name).into_iter().map(|(_, left)| left).min()
    }

    /// Whether a run that began now, without the runs that are `gone`, would keep to its own reservation and out of the
    /// others.
    pub(crate) fn respects_reservations(
        &self,
        job: &Job,
        placement: &pb::Placement,
        now: Timestamp,
        gone: impl Fn(&Job) -> bool,
    ) -> bool {
        let mut limit = placement.time_limit;
        self.keep_to_ends(job, &mut limit, now);
        let window = now..now + if limit == UNLIMITED { YEAR } else { limit.max(1).into() };
        self.is_reservation_open(job, now)
            && placement.shares.iter().all(|share| self.reservations.lets_onto(job.reservation, &share.node))
            && Newcomer { state: self, job, now, window, gone }.first_clash(placement).is_none()
    }

    /// When the job's run, if it went on through that window, would first have what is reserved for others.
    pub(crate) fn first_intrusion(&self, job: &Job, window: Window) -> Option<Timestamp> {
        let gone = |other: &Job| other.id() == job.id();
        Newcomer { state: self, job, now: self.time(), window, gone }.first_clash(job.placement()?)
    }

    /// Whether a reservation was made over the job's run on this node, with `IGNORE_JOBS`.
    pub(crate) fn is_tolerated(&self, job: &Job, node: &str) -> bool {
        let Some((run, placement)) = job.run().zip(job.placement()) else { return false };
        let end = run.started + i64::from(placement.time_limit);
        self.reservations.on_node(node).any(|(other, cores)| {
            cores == 0 && other.id != job.reservation && other.has(ReservationFlag::IgnoreJobs) && other.start < end
        })
    }

    /// Whether the rest of a suspended run would keep out of the others' reservations.
    pub(crate) fn resumes_outside_reservations(&self, job: &Job) -> bool {
        let Some((placement, suspension)) = job.placement().zip(job.suspension()) else { return false };
        let now = self.time();
        let end = job.limit_reached(now).unwrap_or(Timestamp::MAX).min(suspension.since + YEAR).max(now + 1);
        let newcomer = Newcomer { state: self, job, now, window: now..end, gone: |_: &Job| false };
        let mut shares = placement.shares.iter().filter(|share| !share.done && !self.is_tolerated(job, &share.node));
        let mut released = placement.licenses.iter().filter(|_| suspension.licenses_released);
        shares.all(|share| newcomer.clash_on(share, placement.cpu_ways).is_none())
            && released.all(|wanted| newcomer.clash_over(wanted).is_none())
    }
}
