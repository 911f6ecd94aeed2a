//! Evicting runs for a waiting job, which gets a claim on what they free.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_proto::JobId;
use muster_proto::pb::{self, EndCause, JobState, PreemptMode};

use crate::event::JobEvent;
use crate::job::Job;
use crate::machine::Machine;
use crate::occupancy::Occupancy;
use crate::state::State;

/// How long a claim outlasts the SIGKILL of its victims.
pub const CLAIM_PATIENCE: i64 = 60;

type Victims = BTreeMap<JobId, PreemptMode>;

/// What will become of a run if nothing else happens.
#[derive(PartialEq, Eq)]
enum Fate {
    Runs,
    Stops,
    Ends,
}

fn fate(job: &Job, victims: &Victims) -> Fate {
    match victims.get(&job.id()) {
        _ if job.is_ending() => Fate::Ends,
        Some(PreemptMode::Cancel | PreemptMode::Requeue) => Fate::Ends,
        Some(PreemptMode::Suspend) => Fate::Stops,
        _ if job.suspension().is_some() => Fate::Stops,
        _ => Fate::Runs,
    }
}

impl State {
    /// The runs that an eviction of this one would end, itself among them.
    pub(crate) fn fellow_victims(&self, job: &Job) -> impl Iterator<Item = &Arc<Job>> + Clone + use<'_> {
        let id = job.id();
        self.components(job).filter(move |each| each.id() == id || (each.run().is_some() && !each.is_ending()))
    }

    /// What may be done to this job where it runs in this partition. A heterogeneous job is never suspended, since its
    /// components might not resume together.
    pub(crate) fn preempt_mode(&self, job: &Job, partition: &pb::PartitionConfig) -> PreemptMode {
        if !job.is_component() {
            return self.own_preempt_mode(job, partition);
        }
        let mode = |each: &Arc<Job>| {
            let partition = each.placement().and_then(|placement| self.site.partition_named(&placement.partition));
            partition.map_or(PreemptMode::Off, |partition| self.own_preempt_mode(each, partition))
        };
        let mildest = [PreemptMode::Off, PreemptMode::Suspend, PreemptMode::Requeue]
            .into_iter()
            .find(|&mild| self.fellow_victims(job).any(|each| mode(each) == mild));
        match mildest {
            None => PreemptMode::Cancel,
            Some(PreemptMode::Requeue) => PreemptMode::Requeue,
            Some(_) => PreemptMode::Off,
        }
    }

    fn own_preempt_mode(&self, job: &Job, partition: &pb::PartitionConfig) -> PreemptMode {
        match self.directory.qos(&job.patron.qos) {
            _ if !self.site.preemption.by_qos => self.site.preempt_mode(partition),
            _ if partition.preempt_mode == Some(PreemptMode::Off.into()) => PreemptMode::Off,
            Some(qos) if qos.preempt_mode.is_some() => qos.preempt_mode(),
            _ => self.site.preemption.mode(),
        }
    }

    /// A decision names the configuration that it assumed, but the QOS may have changed since.
    fn may_evict(&self, job: &Job, prey: &Job, mode: PreemptMode) -> bool {
        let lists_it = |qos: &pb::Qos| {
            self.fellow_victims(prey).all(|each| qos.preempts.iter().any(|name| **name == *each.patron.qos))
        };
        let partition = prey.placement().and_then(|placement| self.site.partition_named(&placement.partition));
        let qos_allows = || {
            self.directory.qos(&job.patron.qos).is_some_and(lists_it)
                && partition.is_some_and(|partition| self.preempt_mode(prey, partition) == mode)
        };
        let is_possible = mode != PreemptMode::Off && !(mode == PreemptMode::Suspend && prey.is_component());
        is_possible && (!self.site.preemption.by_qos || qos_allows())
    }

    pub(crate) fn grace_time(&self, victim: &Job) -> u32 {
        self.fellow_victims(victim).map(|each| self.own_grace_time(each)).max().unwrap_or(0)
    }

    fn own_grace_time(&self, victim: &Job) -> u32 {
        // A suspended run has no CPUs to spend one on.
        let running = victim.placement().filter(|_| victim.state() == JobState::Running);
        if self.site.preemption.by_qos {
            return running.and(self.directory.qos(&victim.patron.qos)).map_or(0, |qos| qos.grace_time);
        }
        let partition = running.and_then(|placement| self.site.partition_named(&placement.partition));
        partition.map_or(0, |partition| partition.grace_time)
    }

    fn occupancy_without(&self, node: &pb::NodeConfig, victims: &Victims) -> Occupancy {
        let staying = self.runs_on(&node.name).filter(|(job, _)| fate(job, victims) != Fate::Ends);
        let bookings = staying.filter_map(|(job, share)| {
            let mut booking = job.booking(node, share, false)?;
            if fate(job, victims) == Fate::Stops {
                booking.cpus = 0;
            }
            Some(booking)
        });
        bookings.collect()
    }

    fn has_license_without(&self, wanted: &pb::LicenseCount, victims: &Victims) -> bool {
        let keeps = |job: &Job| match fate(job, victims) {
            Fate::Runs => true,
            Fate::Stops => !self.site.preemption.suspend_releases_licenses,
            Fate::Ends => false,
        };
        let held = self.license_holders(&wanted.name).filter(|job| keeps(job)).flat_map(|job| job.held_licenses());
        let kept =
            held.filter(|held| held.name == wanted.name).fold(0, |sum: u64, held| sum.saturating_add(held.count));
        wanted.count <= self.license_total(&wanted.name).unwrap_or(0).saturating_sub(kept)
    }
}

impl Machine {
    pub(super) fn preempt(&mut self, id: JobId, preemption: pb::Preemption) {
        let state = &self.state;
        let Some((job, placement)) = self.job(id).zip(preemption.placement) else { return };
        let victim = |victim: &pb::Victim| {
            let prey = state.job_of_run(victim.run?).filter(|prey| !prey.is_ending())?;
            state.may_evict(&job, prey, victim.mode()).then_some((prey.id(), victim.mode()))
        };
        let Some(victims) = preemption.victims.iter().map(victim).collect::<Option<Victims>>() else { return };
        if job.record.claim.is_some()
            || !state.within_limits(&job, &placement, self.now())
            || !state.has_nodes(&job, &placement, |node| state.occupancy_without(node, &victims))
            || !placement.licenses.iter().all(|license| state.has_license_without(license, &victims))
            || !state.respects_reservations(&job, &placement, self.now(), |other| fate(other, &victims) != Fate::Runs)
        {
            return;
        }

        let claimant = self.detach_next_task(&job);
        let graces = victims.into_iter().map(|(victim, mode)| self.evict(victim, mode, claimant));
        let patience =
            i64::from(graces.max().unwrap_or(0)) + i64::from(self.state.site.jobs.kill_wait) + CLAIM_PATIENCE;
        let claim = pb::Claim {
            placement: Some(placement),
            victims: preemption.victims.iter().filter_map(|victim| victim.run).collect(),
            made: self.now(),
            expires: self.now() + patience,
        };
        self.edit_job(claimant, JobEvent::Changed, |job| job.record.claim = Some(Box::new(claim)));
    }

    /// Returns the grace time that the victim gets.
    fn evict(&mut self, id: JobId, mode: PreemptMode, claimant: JobId) -> u32 {
        // It may have gone with another component already.
        let Some(victim) = self.job(id).filter(|victim| !victim.is_ending()) else { return 0 };
        if mode == PreemptMode::Suspend {
            self.suspend(id, Some(claimant));
            return 0;
        }
        let grace = self.state.grace_time(&victim);
        let requeue = mode == PreemptMode::Requeue && self.state.may_requeue(&victim);
        self.end(id, pb::Ending { requeue, by_job: claimant.0, grace, ..self.ending(EndCause::Preempted) });
        grace
    }
}
