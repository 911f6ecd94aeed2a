//! The planner's decisions. The state may have moved since they were made, so each is checked again,
//! and one that no longer holds is dropped: the planner sees why and decides afresh.

use std::collections::BTreeSet;

use itertools::Itertools;
use muster_proto::JobId;
use muster_proto::pb::{self, JobState, decision};

use crate::accounts::billing::bill_placement;
use crate::event::JobEvent;
use crate::job::Job;
use crate::machine::Machine;
use crate::occupancy::{Booking, Occupancy, gres_position};
use crate::site::device_count;
use crate::state::State;

/// The decision no longer holds.
pub(super) struct Outdated;

impl State {
    fn may_start(&self, job: &Job) -> bool {
        job.state() == JobState::Pending
            && self.blocker(job).is_none()
            && job.last_start().is_none_or(|last| self.time() <= last)
    }

    pub(super) fn has_licenses(&self, licenses: &[pb::LicenseCount]) -> bool {
        licenses.iter().all(|license| license.count <= self.licenses_free(&license.name))
    }

    /// Whether the job may start, and the placement fits each node beside that node's `occupancy`.
    pub(super) fn has_nodes(
        &self,
        job: &Job,
        placement: &pb::Placement,
        occupancy: impl Fn(&pb::NodeConfig) -> Occupancy,
    ) -> bool {
        let Some(partition) = self.site.partition_index(&placement.partition) else { return false };
        let fits = |share: &pb::Share| {
            let Some(index) = self.site.node_index(&share.node) else { return false };
            let node = self.site.node(index);
            let booking = Booking::new(node, job.uid, placement, share);
            self.site.partitions_of(index).contains(&partition)
                && self.is_available(&share.node)
                && booking.gres.len() == share.gres.len()
                && is_distinct(booking.gres.iter().map(|(position, _)| position))
                && occupancy(node).fits(node, &booking)
        };
        self.may_start(job)
            && matches!(self.site.partition(partition).state(), pb::PartitionState::Up | pb::PartitionState::Drain)
            && !placement.shares.is_empty()
            && is_distinct(placement.shares.iter().map(|share| &share.node))
            && is_distinct(placement.licenses.iter().map(|license| &license.name))
            && placement.shares.iter().all(fits)
    }

    /// The lowest-numbered devices of this kind that no run has.
    fn free_devices(&self, node: &pb::NodeConfig, wanted: &pb::GresShare) -> Vec<u32> {
        let Some(position) = gres_position(node, wanted) else { return Vec::new() };
        let earlier = node.gres[..position].iter().filter(|gres| gres.name == wanted.name);
        let first = earlier.map(device_count).fold(0, u32::saturating_add);
        let taken: BTreeSet<u32> = self
            .gres_in_use(&node.name)
            .filter(|gres| gres.name == wanted.name)
            .flat_map(|gres| gres.devices.iter().copied())
            .collect();
        let numbers = first..first.saturating_add(device_count(&node.gres[position]));
        numbers.filter(|number| !taken.contains(number)).take(wanted.count.try_into().unwrap_or(usize::MAX)).collect()
    }
}

pub(super) fn is_distinct<T: Ord + Clone>(items: impl Iterator<Item = T>) -> bool {
    items.sorted_unstable().tuple_windows().all(|(a, b)| a != b)
}

impl Machine {
    pub(super) fn decide(&mut self, decisions: pb::Decisions) {
        if decisions.assumed_site_revision != self.state.site.revision() || self.state.pause.is_some() {
            return;
        }
        let mut decisions = decisions.decisions;
        decisions.retain(|d| self.state.job(JobId(d.job)).is_some_and(|job| job.record.revision == d.assumed_revision));
        let mut decisions = decisions.into_iter().peekable();
        while let Some(decision) = decisions.next() {
            let id = JobId(decision.job);
            if let Some(first) = self.job(id).filter(|job| job.is_component() && job.state() == JobState::Pending) {
                let others = decisions.peeking_take_while(|next| first.record.component_ids().contains(&next.job));
                self.start_together(&first, &[decision].into_iter().chain(others).collect_vec());
                continue;
            }
            match decision.kind {
                Some(decision::Kind::Start(placement)) => _ = self.start(id, placement),
                Some(decision::Kind::Preempt(preemption)) => self.preempt(id, preemption),
                Some(decision::Kind::Resume(_)) => self.resume(id),
                Some(decision::Kind::DropClaim(_)) => {
                    self.edit_job(id, JobEvent::Changed, |job| job.record.claim = None)
                }
                None => {}
            }
        }
    }

    /// The record for the job's lowest task alone.
    pub(super) fn detach_next_task(&mut self, job: &Job) -> JobId {
        let task = job.record.tasks.as_ref().and_then(pb::TaskSet::first).map(pb::TaskSet::single);
        self.detach(job.id(), task.as_ref())
    }

    pub(super) fn start(&mut self, id: JobId, mut placement: pb::Placement) -> Result<(), Outdated> {
        let state = &self.state;
        let job = self.job(id).ok_or(Outdated)?;
        if !state.has_nodes(&job, &placement, |node| state.occupancy(node))
            || !state.has_licenses(&placement.licenses)
            || !state.within_limits(&job, &placement, self.now())
            || !state.respects_reservations(&job, &placement, self.now(), |_| false)
        {
            return Err(Outdated);
        }
        let has_prolog = !state.site.execution.prolog.is_empty();
        for share in &mut placement.shares {
            let powered = state.node(&share.node).filter(|node| node.is_on());
            let report = powered.and_then(|node| node.report.as_ref());
            share.booting = powered.is_none();
            share.incarnation = report.map(|report| report.incarnation.clone()).unwrap_or_default();
            (share.done, share.lost, share.suspended, share.in_prolog) = (false, false, 0, has_prolog || share.booting);
            if let Some(node) = state.site.node_named(&share.node) {
                share.gres.iter_mut().for_each(|gres| gres.devices = state.free_devices(node, gres));
            }
        }
        let (started, epoch) = (self.now(), state.cluster.epoch);
        state.keep_to_ends(&job, &mut placement.time_limit, started);
        let billing = bill_placement(&state.site, &placement);
        let nodes_in_prolog = placement.shares.iter().filter(|share| share.in_prolog).count() as u32;
        let in_controller_prolog = !state.site.execution.controller_prolog.is_empty();
        // Another component's node may be off.
        let may_boot = job.is_component() && state.site.config().power.is_some();
        let waits = nodes_in_prolog > 0 || in_controller_prolog || may_boot;

        let id = self.detach_next_task(&job);
        self.edit_job(id, JobEvent::Started, |job| {
            job.record.runs += 1;
            job.record.set_state(JobState::Running);
            job.record.run = Some(Box::new(pb::Run {
                id: Some(pb::RunId { epoch, job: id.0, number: job.record.runs }),
                placement: Some(placement),
                started,
                billing,
                nodes_in_prolog,
                in_controller_prolog,
                awaits_components: job.is_component() && waits,
                ..Default::default()
            }));
        });
        if let Some(job) = self.job(id) {
            self.state.index.add_shares(&job);
            self.dependents.moved(&job);
        }
        if !waits {
            self.mail(id, pb::MailKind::Begin);
        }
        Ok(())
    }
}
