//! Making, changing and ending reservations.

mod draft;
mod guests;
mod room;

use std::sync::Arc;

use itertools::Itertools;
use muster_proto::pb::{self, Cause, Hold, JobState, ReservationFlag, reservation_change::Action};
use muster_proto::{JobId, Seconds};

use crate::actor::Actor;
use crate::event::{Event, JobEvent};
use crate::job::Job;
use crate::keys;
use crate::machine::{Machine, put};
use crate::state::State;

const MOST_RESERVATIONS: usize = 1_000;
const LONGEST_NAME: usize = 256;

impl State {
    /// Those that have not finished.
    fn jobs_reserved_in(&self, id: u64) -> Vec<Arc<Job>> {
        let ids = self.index.by_reservation.range((id, JobId::MIN)..=(id, JobId::MAX));
        ids.filter_map(|(_, job)| self.job(*job)).cloned().collect()
    }
}

impl Machine {
    pub(super) fn change_reservation(
        &mut self,
        actor: &Actor,
        change: pb::ReservationChange,
    ) -> Result<pb::Outcome, pb::Refusal> {
        actor.require_operator("change reservations")?;
        let name = change.name;
        let known = self.state.reservations.named(&name).cloned();
        let unknown = || Cause::InvalidReservation.because(format!("there is no reservation {name}"));
        match change.action.ok_or_else(|| Cause::InvalidRequest.because("the request asks for nothing"))? {
            Action::Create(_) if known.is_some() => return Err(Cause::ReservationNameTaken.into()),
            Action::Create(request) => return self.create_reservation(name, &request),
            Action::Update(request) => self.update_reservation(&known.ok_or_else(unknown)?, &request)?,
            Action::Delete(_) => {
                let id = known.ok_or_else(unknown)?.id;
                if self.state.jobs_reserved_in(id).iter().any(|job| job.run().is_some() && !job.is_ending()) {
                    return Err(Cause::ReservationInUse.into());
                }
                self.remove_reservation(id);
            }
        }
        Ok(pb::Outcome::default())
    }

    fn create_reservation(
        &mut self,
        name: String,
        request: &pb::ReservationRequest,
    ) -> Result<pb::Outcome, pb::Refusal> {
        if self.state.reservations.iter().len() >= MOST_RESERVATIONS {
            return Err(Cause::InvalidRequest.because(format!("there may be at most {MOST_RESERVATIONS} reservations")));
        }
        if name.len() > LONGEST_NAME || name.contains(|c: char| c.is_whitespace() || c.is_control() || c == ',') {
            let rule = format!("a name has at most {LONGEST_NAME} bytes, and no blank or comma");
            return Err(Cause::InvalidReservation.because(rule));
        }
        let id = self.state.cluster.reservations + 1;
        let mut new = self.state.draft(&pb::Reservation { id, name, ..Default::default() }, request)?;
        if new.name.is_empty() {
            let first = new.accounts.iter().chain(&new.users).next().map_or("", |name| name.trim_start_matches('-'));
            let mut names = (id..).map(|number| format!("{first}_{number}"));
            new.name = names.find(|name| self.state.reservations.named(name).is_none()).unwrap_or_default();
        }
        self.state.cluster.reservations = id;
        let outcome = pb::Outcome { reservation: new.name.clone(), ..Default::default() };
        self.put_reservation(id, Some(new));
        Ok(outcome)
    }

    fn update_reservation(
        &mut self,
        old: &pb::Reservation,
        request: &pb::ReservationRequest,
    ) -> Result<(), pb::Refusal> {
        let new = self.state.draft(old, request)?;
        let (now, jobs) = (self.now(), self.state.jobs_reserved_in(old.id));
        let runs = jobs.iter().filter(|job| job.run().is_some() && !job.is_ending()).collect_vec();
        if !runs.is_empty() && old.is_on(now) && !new.is_on(now) {
            return Err(Cause::ReservationInUse.because("jobs run in it, so it cannot be put off"));
        }
        let uninvited = jobs.iter().filter(|job| {
            let spec = job.spec();
            let (owner, request) = (spec.owner.unwrap_or_default(), spec.request.unwrap_or_default());
            job.state() == JobState::Pending
                && !self.state.is_invited(&new, &owner.name, spec.association, request.account())
        });
        let uninvited = uninvited.map(|job| job.id()).collect_vec();
        let closed_at = self.state.closing_time(old.id, now).filter(|_| old.is_on(now));
        self.put_reservation(old.id, Some(new));
        uninvited.into_iter().for_each(|id| self.unreserve(id, true));
        if closed_at != self.state.closing_time(old.id, now) {
            runs.into_iter().for_each(|job| self.follow_reservation(job, closed_at));
        }
        Ok(())
    }

    /// Moves the end of a run with that of its reservation, within its request and limits, and short of the others.
    fn follow_reservation(&mut self, job: &Job, closed_at: Option<i64>) {
        let (now, site) = (self.now(), &self.state.site);
        let Some((run, placement)) = job.run().zip(job.placement()) else { return };
        let suspended = i64::from(run.time_suspended) + job.suspension().map_or(0, |suspension| now - suspension.since);
        let began = if run.is_waiting() { now } else { run.started + suspended };
        let was_cut = closed_at.is_some_and(|end| end <= began + i64::from(placement.time_limit));
        let mut routes = job.shape.iter().flat_map(|shape| shape.routes()).filter(|_| was_cut);
        let asked = routes.find(|route| site.partition(route.terms.partition).name == placement.partition);
        let mut limit: Seconds = asked.map_or(0, |route| route.terms.time_limit).max(placement.time_limit);
        let end = job.deadline().into_iter().chain(self.state.closing_time(job.reservation, now)).min();
        limit = end.and_then(|end| Seconds::try_from((end - began).max(1)).ok()).map_or(limit, |left| left.min(limit));
        limit = self.state.longest_extension(job, placement, limit);
        let added = began + i64::from(placement.time_limit)..began + i64::from(limit);
        if let Some(time) =
            Some(added).filter(|added| !added.is_empty()).and_then(|added| self.state.first_intrusion(job, added))
        {
            limit = Seconds::try_from(time - began).unwrap_or(placement.time_limit);
        }
        self.edit_run(job.id(), JobEvent::Changed, |run| run.placement.iter_mut().for_each(|p| p.time_limit = limit));
    }

    /// Repeats or removes those that are over.
    pub(super) fn pass_reservations(&mut self) {
        let (now, all) = (self.now(), self.state.reservations.clone());
        for mut over in all.iter().filter(|each| each.end <= now).map(|each| pb::Reservation::clone(each)) {
            if over.advance(now) {
                self.put_reservation(over.id, Some(over));
            } else {
                self.remove_reservation(over.id);
            }
        }
    }

    /// Gives the reservations of all nodes those of a new configuration.
    pub(super) fn widen_reservations(&mut self) {
        let (site, all) = (self.state.site.clone(), self.state.reservations.clone());
        for old in all.iter().filter(|each| each.has(ReservationFlag::AllNodes)) {
            let nodes = site.nodes().map(|(_, node)| pb::ReservedNode { name: node.name.clone(), cores: 0 }).collect();
            self.put_reservation(old.id, Some(pb::Reservation { nodes, ..pb::Reservation::clone(old) }));
        }
    }

    fn remove_reservation(&mut self, id: u64) {
        let is_flexible = self.state.reservations.get(id).is_some_and(|old| old.has(ReservationFlag::Flex));
        self.put_reservation(id, None);
        for job in self.state.jobs_reserved_in(id).iter().filter(|job| job.state() == JobState::Pending) {
            self.unreserve(job.id(), !is_flexible);
        }
    }

    /// Takes a pending job out of its reservation.
    pub(super) fn unreserve(&mut self, id: JobId, holds: bool) {
        let Some(mut spec) = self.state.job(id).map(|job| job.spec()) else { return };
        (spec.reservation, spec.request.get_or_insert_default().reservation) = (0, None);
        let shape = self.shapes.of(&spec, &self.state.site).ok();
        self.edit_job(id, JobEvent::Changed, |job| {
            *job = Job::new(std::mem::take(&mut job.record), &spec, shape);
            job.record.claim = None;
            if holds && job.record.hold() == Hold::None {
                job.record.set_hold(Hold::ReservationDeleted);
            }
        });
    }

    fn put_reservation(&mut self, id: u64, new: Option<pb::Reservation>) {
        let key = keys::numbered(keys::RESERVATIONS, id);
        match &new {
            Some(new) => put(&mut self.writes, key, new),
            None => drop(self.writes.insert(key, None)),
        }
        let others = self.state.reservations.iter().filter(|other| other.id != id).cloned();
        self.state.reservations = Arc::new(others.chain(new.map(Arc::new)).collect());
        self.events.push(Event::Reservations);
    }
}
