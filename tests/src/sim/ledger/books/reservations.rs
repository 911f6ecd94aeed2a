//! A run keeps to its own reservation, and leaves the others what they have set aside.

use std::sync::Arc;

use muster_proto::pb::{self, JobState, ReservationFlag};

use super::directory::Directory;
use super::{Queued, Step, in_no_order};
use crate::sim::accounting::user_name;
use crate::sim::ledger::{Check, Ledger};
use crate::sim::site::{CPUS, FIXED_LICENSE, LICENSES, SHORTENED_LIMIT};

/// Only the fixed license is ever reserved.
#[derive(Clone, Copy, Debug)]
enum Resource<'a> {
    Cpus(&'a str),
    Licenses,
}

impl Resource<'_> {
    fn total(self) -> u64 {
        if let Self::Cpus(_) = self { CPUS.into() } else { LICENSES }
    }

    fn reserved(self, reservation: &pb::Reservation) -> u64 {
        let Self::Cpus(node) = self else { return reservation.licenses.iter().map(|license| license.count).sum() };
        let part = reservation.nodes.iter().find(|part| part.name == node);
        part.map_or(0, |part| if part.cores == 0 { CPUS } else { part.cores }).into()
    }

    fn held(self, job: &Queued) -> u64 {
        match self {
            Self::Cpus(node) if job.shares().iter().any(|share| share.node == node) => job.wish.cpus.into(),
            Self::Cpus(_) => 0,
            Self::Licenses => job.need(0).of(&format!("license/{FIXED_LICENSE}")) as u64,
        }
    }
}

impl Queued {
    /// The id of the reservation that it asked for, unless it has been put out of that.
    fn reservation(&self) -> u64 {
        if self.wish.reservation.is_some() { self.binding.reservation } else { 0 }
    }

    fn resources(&self) -> impl Iterator<Item = Resource<'_>> {
        let nodes = self.shares().iter().map(|share| Resource::Cpus(&share.node));
        nodes.chain([Resource::Licenses]).filter(|resource| resource.held(self) > 0)
    }

    /// When a new run was placed, and its time limit.
    fn term(&self) -> (i64, i64) {
        let limit = self.run().and_then(|run| run.placement.as_ref()).map_or(0, |placement| placement.time_limit);
        (self.run().map_or(0, |run| run.started), limit.into())
    }
}

fn is_invited(job: &Queued, reservation: &pb::Reservation, directory: &Directory) -> bool {
    let mut lineage = directory.lineage(job.binding.association).peekable();
    // With its association gone, it has only the name of its account.
    let is_orphan = lineage.peek().is_none();
    (reservation.users.is_empty() || reservation.users.contains(&user_name(job.binding.uid)))
        && (reservation.accounts.is_empty()
            || is_orphan
            || lineage.any(|it| reservation.accounts.contains(&it.account)))
}

/// Whether the jobs of `own` may use nodes that `other` has too.
fn may_overlap(own: &pb::Reservation, other: &pb::Reservation) -> bool {
    own.has(ReservationFlag::Maint) || (own.has(ReservationFlag::Overlap) && !other.has(ReservationFlag::Maint))
}

impl Step {
    /// Whether the entry left it alone.
    pub(super) fn keeps_reservation(&self, id: u64) -> bool {
        self.before.reservations.get(&id).zip(self.after.reservations.get(&id)).is_some_and(|(a, b)| Arc::ptr_eq(a, b))
    }

    fn strays(&self, job: &Queued, own: &pb::Reservation, others: &[&Queued]) -> Option<String> {
        let uninvited = |directory: &Directory| (!is_invited(job, own, directory)).then(|| "is not invited".to_owned());
        let (started, _) = job.term();
        let overuses = |resource: &Resource| {
            let is_bound = match resource {
                Resource::Cpus(_) => !own.nodes.is_empty(),
                Resource::Licenses => !own.licenses.is_empty(),
            };
            let fellows = others.iter().filter(|other| other.reservation() == own.id).chain([&job]);
            is_bound && fellows.map(|it| resource.held(it)).sum::<u64>() > resource.reserved(own)
        };
        self.always(uninvited).or_else(|| match job.resources().find(overuses) {
            _ if own.has(ReservationFlag::Flex) => None,
            _ if !(own.start..own.end).contains(&started) => Some(format!("starts at {started}")),
            resource => resource.map(|resource| format!("takes too many {resource:?}")),
        })
    }

    /// Looks at each moment of the run's time at which another reservation begins to count.
    fn intrudes(&self, job: &Queued, own: Option<&pb::Reservation>, others: &[&Queued]) -> Option<String> {
        let (started, limit) = job.term();
        let foreign = self.after.reservations.values().filter(|it| it.id != job.reservation());
        let foreign: Vec<_> = foreign.filter(|it| self.keeps_reservation(it.id)).collect();
        let moments = foreign.iter().map(|it| it.start.max(started)).filter(|&time| time < started + limit);
        for (time, resource) in moments.flat_map(|time| job.resources().map(move |resource| (time, resource))) {
            let is_node = matches!(resource, Resource::Cpus(_));
            let binds = |it: &pb::Reservation| {
                (it.start..it.end).contains(&time)
                    && resource.reserved(it) > 0
                    && !(is_node && own.is_some_and(|own| may_overlap(own, it)))
            };
            let on: Vec<_> = foreign.iter().filter(|it| binds(it)).collect();
            let lasts = |other: &Queued| {
                let now = self.after.time;
                time == started || (other.record.ending.is_none() && started + other.need(now).seconds > time)
            };
            let outsiders = others.iter().filter(|it| lasts(it) && on.iter().all(|on| on.id != it.reservation()));
            let taken: u64 = outsiders.chain([&job]).map(|it| resource.held(it)).sum();
            if !on.is_empty() && taken + on.iter().map(|it| resource.reserved(it)).sum::<u64>() > resource.total() {
                return Some(format!("takes {resource:?} that are reserved at {time}: {on:?}"));
            }
        }
        None
    }
}

impl Ledger {
    pub(super) fn check_reservations(&mut self, step: &Step) {
        let is_steady = |old: &Queued, job: &Queued| old.record.revision == job.record.revision;
        let stayed = step.stayed().filter(|&(old, job)| is_steady(old, job)).map(|(_, job)| job);
        let is_running = |job: &&Queued| job.record.state() == JobState::Running;
        let stayed: Vec<_> = stayed.filter(is_running).collect();
        let mut started = step.started();
        // What a reservation was at the moment of a start is unknown if the entry changed it.
        let exists = |id| step.before.reservations.contains_key(&id) || step.after.reservations.contains_key(&id);
        started.retain(|job| !exists(job.reservation()) || step.keeps_reservation(job.reservation()));
        let own = |job: &Queued| step.after.reservations.get(&job.reservation()).map(Arc::as_ref);
        let trespass = in_no_order(started.clone(), |job, earlier| {
            let others: Vec<_> = stayed.iter().chain(earlier).copied().filter(is_running).collect();
            let strays = own(job).and_then(|own| Some(format!("{} in {own:?}", step.strays(job, own, &others)?)));
            let cause = strays.or_else(|| step.intrudes(job, own(job), &others))?;
            Some(format!("job {} of {} {cause}", job.record.id, job.name))
        });
        trespass.into_iter().for_each(|cause| self.fail(Check::Reserved, cause));
        for job in started {
            match own(job) {
                Some(own) => self.check_reserved_time(job, own),
                None if step.after.reservations.is_empty() => {}
                None => self.count("runs beside a reservation"),
            }
        }
    }

    /// It gets the time that it asked for, or what is left of its reservation's.
    fn check_reserved_time(&mut self, job: &Queued, own: &pb::Reservation) {
        self.note_count("runs in a reservation", format_args!("{} in {}", job.name, own.name));
        let (started, limit) = job.term();
        let left = if own.has(ReservationFlag::Flex) { i64::MAX } else { own.end - started };
        let is_shortened = self.job(&job.name).update_sent && limit == i64::from(SHORTENED_LIMIT);
        if limit != left.min(job.wish.time_limit.into()) && !is_shortened {
            self.fail(Check::Reserved, format!("{} gets {limit} s from {started} in {own:?}", job.name));
        }
    }
}
