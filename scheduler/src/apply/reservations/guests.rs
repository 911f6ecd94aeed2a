//! A job waits in a reservation only for as long as that is for it. One that runs there may finish.

use itertools::Itertools;
use muster_proto::JobId;
use muster_proto::pb::JobState;

use crate::machine::Machine;

impl Machine {
    /// Holds a pending job, outside its reservation, if that is gone or no longer lets it in.
    pub(in crate::apply) fn review_guest(&mut self, id: JobId) {
        let Some(job) = self.job(id).filter(|job| job.reservation != 0 && job.state() == JobState::Pending) else {
            return;
        };
        let spec = job.spec();
        let (owner, request) = (spec.owner.unwrap_or_default(), spec.request.unwrap_or_default());
        let own = self.state.reservations.get(job.reservation);
        if !own.is_some_and(|own| self.state.is_invited(own, &owner.name, spec.association, request.account())) {
            self.unreserve(id, true);
        }
    }

    /// After accounts have moved.
    pub(in crate::apply) fn review_guests(&mut self) {
        let guests = self.state.index.by_reservation.iter().map(|(_, job)| *job).collect_vec();
        guests.into_iter().for_each(|id| self.review_guest(id));
    }
}
