//! Jobs whose nodes are already settled: those with a claim, and those that wait to resume.

use muster_proto::pb::{self, PartitionState, decision};
use muster_proto::{Timestamp, UNLIMITED};

use super::board::{Board, Spot};
use super::tenure::{Tenure, needed_from};
use super::timeline::{Kind, Load, Timeline};
use crate::fit::Portion;
use crate::job::Job;
use crate::occupancy::Booking;

pub enum Fate {
    Decided(decision::Kind),
    /// For this spot, which is now booked.
    Waits(Spot),
}

impl Board<'_> {
    /// Whether the spot is free now or, if `settled`, beside the other claims once the leavers have gone.
    fn has_spot(&self, spot: &Spot, settled: bool) -> bool {
        fn load<L: Load>(timeline: &Timeline<L>, now: Timestamp, settled: bool) -> L {
            if settled { timeline.settled_at(now) } else { timeline.at(now).clone() }
        }
        let has_node = |Portion { node, booking, .. }: &Portion| {
            self.nodes.is_available(*node)
                && self.site.partitions_of(*node).contains(&spot.partition)
                && load(self.nodes.timeline(*node), self.now, settled).occupancy.fits(self.site.node(*node), booking)
        };
        let has_license = |(name, count): &(String, u64)| {
            let license = self.license(name);
            license.has(*count, &load(&license.timeline, self.now, settled), spot.access)
        };
        spot.portions.iter().all(has_node) && spot.licenses.iter().all(has_license)
    }

    /// Starts the claimant if its victims have gone, or drops a claim that can no longer be met.
    pub fn settle_claim(&mut self, job: &Job, claim: &pb::Claim) -> Fate {
        let state = self.state;
        let dropped = Fate::Decided(decision::Kind::DropClaim(pb::Empty {}));
        let Some(placement) = &claim.placement else { return dropped };
        let Some(mut spot) = Spot::of(placement, job, state, self.now) else { return dropped };
        self.read_licenses(&spot.licenses);
        let may_start =
            matches!(self.site.partition(spot.partition).state(), PartitionState::Up | PartitionState::Drain)
                && state.blocker(job).is_none()
                && state.within_limits(job, placement, self.now)
                && job.last_start().is_none_or(|last| self.now <= last);
        if !may_start || !self.has_spot(&spot, true) {
            return dropped;
        }
        if self.has_spot(&spot, false) {
            if !state.respects_reservations(job, placement, self.now, |_| false) {
                return dropped;
            }
            self.book(job.id(), &spot);
            return Fate::Decided(decision::Kind::Start(placement.clone()));
        }
        let victims = claim.victims.iter().filter_map(|&run| state.job_of_run(run));
        let tenures = victims.map(|victim| Tenure::of_licenses(victim, self.site, self.now));
        spot.start =
            tenures.filter(|tenure| tenure.kind == Kind::Leaving).map(|t| t.until).max().unwrap_or(self.now + 1);
        self.claim(job.id(), &spot);
        Fate::Waits(spot)
    }

    /// Resumes the job if its CPUs and licenses are free for the rest of its time, or else reserves them.
    pub fn resume(&mut self, job: &Job) -> Option<Fate> {
        let (suspension, run) = (job.suspension()?, job.run_id()?);
        // Its preemptor has yet to take what it gave up.
        let preemptor = self.state.job(muster_proto::JobId(suspension.by_job));
        let yields = preemptor.and_then(|job| job.record.claim.as_ref()).is_some_and(|c| c.victims.contains(&run));

        let mut spot = Spot::of(job.placement()?, job, self.state, self.now + i64::from(yields))?;
        for Portion { node, booking, .. } in &mut spot.portions {
            let Booking { uid, cpus, ways, .. } = *booking;
            *booking = Booking { uid, cpus: cpus.min(self.site.node(*node).cpus), ways, ..Booking::default() };
        }
        spot.licenses.retain(|_| suspension.licenses_released);
        self.read_licenses(&spot.licenses);
        let left = job.limit_reached(self.now).map(|limit| (limit - self.now).max(1));
        spot.limit = left.and_then(|left| left.try_into().ok()).unwrap_or(UNLIMITED);

        // Whatever waits for its memory is booked from then on, and must not keep it from finishing.
        let horizon = Tenure::suspended(suspension.since, self.now).until;
        let cap = self.site.partition(spot.partition).max_cpus_per_node;
        loop {
            let window = spot.start..needed_from(spot.start, spot.limit).end.min(horizon).max(spot.start + 1);
            let has_cpus = |Portion { node, booking, .. }: &Portion| {
                let (config, cap) = (self.site.node(*node), cap.map(|cap| cap.max(booking.cpus)));
                let is_tolerated = self.state.is_tolerated(job, &config.name);
                self.nodes.timeline(*node).peaks(&window).all(|(_, load)| {
                    booking.cpus <= load.free_cpus(config, spot.partition, cap, booking.ways)
                        && (is_tolerated || booking.cpus <= load.unreserved_cpus(config, booking.ways, spot.access))
                })
            };
            if spot.portions.iter().all(has_cpus) && self.has_licenses(&spot.licenses, &window, spot.access) {
                self.set_tenure(job, Tenure { kind: Kind::Running, until: window.end });
                break;
            }
            let on_nodes = spot.nodes().filter_map(|node| self.nodes.timeline(node).next_change(spot.start));
            spot.start = on_nodes.chain(self.next_license_change(&spot.licenses, spot.start)).min()?;
        }
        self.book(job.id(), &spot);
        Some(if spot.start == self.now {
            Fate::Decided(decision::Kind::Resume(pb::Empty {}))
        } else {
            Fate::Waits(spot)
        })
    }
}
