//! The replicated state. It is made of persistent maps, so a clone is a snapshot that costs nothing,
//! and readers and the planner never hold up `apply`.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use muster_proto::{JobId, Timestamp, pb};

use crate::accounts::{Directory, Holder, Meter, Tallies};
use crate::apply::mail::Outbox;
use crate::index::Indexes;
use crate::job::Job;
use crate::occupancy::Occupancy;
use crate::reserved::Reservations;
use crate::site::Site;
use crate::tokens::Tokens;

#[derive(Clone, Debug, Default)]
pub struct State {
    pub(crate) cluster: pb::ClusterRecord,
    pub(crate) site: Arc<Site>,
    pub(crate) jobs: OrdMap<JobId, Arc<Job>>,
    pub(crate) arrays: OrdMap<JobId, pb::ArrayRecord>,
    pub(crate) nodes: OrdMap<Arc<str>, Arc<pb::NodeRecord>>,
    /// Of the nodes that are down or drained.
    pub(crate) outages: OrdMap<Arc<str>, Arc<pb::NodeEvent>>,
    /// Counts set at run time, which replace the configuration's.
    pub(crate) license_overrides: OrdMap<String, u64>,
    pub(crate) pause: Option<pb::Pause>,
    /// By role and name.
    pub(crate) revocations: OrdMap<(String, String), Timestamp>,
    pub(crate) outbox: Outbox,
    pub(crate) tokens: Tokens,
    pub(crate) directory: Directory,
    pub(crate) meters: OrdMap<Holder, Arc<Meter>>,
    pub(crate) reservations: Arc<Reservations>,
    /// These two follow from the rest, and are never stored.
    pub(crate) index: Indexes,
    pub(crate) tallies: Tallies,
}

impl State {
    /// The latest time in the log.
    pub fn time(&self) -> Timestamp {
        self.cluster.time
    }

    pub fn is_configured(&self) -> bool {
        self.site.revision() > 0
    }

    pub fn pause(&self) -> Option<&pb::Pause> {
        self.pause.as_ref()
    }

    /// By role and name: certificates that were issued up to then are void.
    pub fn revocations(&self) -> &OrdMap<(String, String), Timestamp> {
        &self.revocations
    }

    pub fn tokens(&self) -> &Tokens {
        &self.tokens
    }

    pub fn site(&self) -> &Arc<Site> {
        &self.site
    }

    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    pub fn job(&self, id: JobId) -> Option<&Arc<Job>> {
        self.jobs.get(&id)
    }

    /// Every job in the queue, finished ones included, in order of id.
    pub fn jobs(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.jobs.values()
    }

    /// All of its heterogeneous job's, or else itself.
    pub fn components(&self, job: &Job) -> impl Iterator<Item = &Arc<Job>> + Clone + use<'_> {
        job.record.component_ids().filter_map(|id| self.job(JobId(id)))
    }

    /// The first of those.
    pub fn leader<'a>(&'a self, job: &'a Job) -> &'a Job {
        if job.record.is_leader() { job } else { self.job(job.record.leader()).map_or(job, Arc::as_ref) }
    }

    pub(crate) fn may_requeue(&self, job: &Job) -> bool {
        let leader = self.leader(job);
        leader.is_batch && leader.requeue.unwrap_or(self.site.jobs.requeue)
    }

    /// The job, if this is still its run.
    pub fn job_of_run(&self, run: pb::RunId) -> Option<&Arc<Job>> {
        self.job(run.job_id()).filter(|job| job.run_id() == Some(run))
    }

    pub(crate) fn jobs_in<'a>(&'a self, ids: Option<&'a OrdSet<JobId>>) -> impl Iterator<Item = &'a Arc<Job>> {
        ids.into_iter().flatten().filter_map(|&id| self.job(id))
    }

    pub fn node(&self, name: &str) -> Option<&pb::NodeRecord> {
        self.nodes.get(name).map(Arc::as_ref)
    }

    /// In order of name.
    pub fn nodes(&self) -> impl Iterator<Item = &pb::NodeRecord> {
        self.nodes.values().map(Arc::as_ref)
    }

    /// Whether a run may start on the node. On one that is powered down, it then waits for it.
    pub fn is_available(&self, name: &str) -> bool {
        let in_use = |node: &pb::NodeConfig| node.initial_state() != pb::InitialNodeState::Future;
        self.site.node_named(name).is_some_and(in_use)
            && self.node(name).is_some_and(|node| {
                let is_out = node.down() != pb::DownCause::NotDown || node.drain || reboot_issued(node).is_some();
                let can_answer = match node.power_state() {
                    pb::PowerState::On => node.report.is_some() && !node.silent,
                    pb::PowerState::PoweringDown => false,
                    pb::PowerState::Off | pb::PowerState::PoweringUp => true,
                };
                can_answer && !is_out && node.power_wish() != pb::PowerWish::DownAsap
            })
    }

    /// The jobs that the node is not done with, each with the position of its share.
    pub fn runs_on(&self, node: &str) -> impl Iterator<Item = (&Arc<Job>, usize)> + use<'_> {
        let shares = self.index.shares.get(node).into_iter().flatten();
        shares.filter_map(|(&id, &share)| Some((self.job(id)?, share)))
    }

    /// The position of the job's share on the node, unless the node is done with it.
    pub fn share_on(&self, node: &str, job: JobId) -> Option<usize> {
        self.index.shares.get(node)?.get(&job).copied()
    }

    pub fn occupancy(&self, node: &pb::NodeConfig) -> Occupancy {
        self.runs_on(&node.name).filter_map(|(job, share)| job.booking(node, share, false)).collect()
    }

    /// The count in force, or None for a license that the configuration lacks.
    pub fn license_total(&self, name: &str) -> Option<u64> {
        let configured = self.site.configured_license(name)?;
        Some(self.license_overrides.get(name).copied().unwrap_or(configured))
    }

    /// May exceed the total after that was lowered.
    pub fn licenses_used(&self, name: &str) -> u64 {
        self.index.licenses_used.get(name).copied().unwrap_or(0)
    }

    pub fn licenses_free(&self, name: &str) -> u64 {
        self.license_total(name).unwrap_or(0).saturating_sub(self.licenses_used(name))
    }

    pub fn license_holders(&self, name: &str) -> impl Iterator<Item = &Arc<Job>> + use<'_> {
        self.jobs_in(self.index.license_holders.get(name))
    }

    /// How many more of the job's array's tasks its throttle lets start. A task that has a claim
    /// counts as started, for the others. `u64::MAX` without a throttle.
    pub fn array_room(&self, job: &Job) -> u64 {
        let Some(array) = job.array_id().and_then(|id| self.arrays.get(&id)).filter(|a| a.throttle > 0) else {
            return u64::MAX;
        };
        let active = self.index.arrays.get(&JobId(array.id)).map_or(0, |tally| tally.active);
        (u64::from(array.throttle) + u64::from(job.record.claim.is_some())).saturating_sub(active)
    }

    /// What keeps a pending job from being planned at all. Whatever lifts it, the passing of time
    /// included, is a log entry and an `Event::Job` for this job; but an array's room also grows with
    /// an event for another of its records.
    pub fn blocker(&self, job: &Job) -> Option<pb::Reason> {
        if job.record.hold() != pb::Hold::None {
            Some(pb::Reason::Held)
        } else if job.record.dependencies.as_ref().is_some_and(crate::apply::dependency::is_hopeless) {
            Some(pb::Reason::DependencyNeverSatisfied)
        } else if !job.dependencies().is_empty() {
            Some(pb::Reason::Dependency)
        } else if job.record.eligible == 0 {
            Some(pb::Reason::BeginTime)
        } else if self.array_room(job) == 0 {
            Some(pb::Reason::ArrayTaskLimit)
        } else {
            None
        }
    }

    /// When a tick would next change something.
    pub fn next_tick(&self) -> Option<Timestamp> {
        let min_job_age = self.site.jobs.min_job_age;
        let purge = self.index.finished.get_min().filter(|_| min_job_age > 0);
        let purge = purge.map(|(ended, _)| ended + i64::from(min_job_age));
        purge.into_iter().chain(self.next_timer()).min()
    }

    /// When a tick would next do more than purge.
    pub fn next_timer(&self) -> Option<Timestamp> {
        let reboot = self.index.reboots.get_min();
        let reboot = reboot.map(|(issued, _)| issued + i64::from(self.site.execution.reboot_timeout));
        let timer = self.index.timers.get_min().map(|(due, _)| *due);
        // A reservation's start changes nothing but the time, which says whether it is on.
        let reservations = [self.reservations.next_start(self.time()), self.reservations.first_end()];
        [reboot, timer, self.next_decay()].into_iter().chain(reservations).flatten().min()
    }
}

/// When the node was told to reboot, if it has yet to come back from that.
pub fn reboot_issued(node: &pb::NodeRecord) -> Option<Timestamp> {
    node.reboot.map(|reboot| reboot.issued).filter(|&issued| issued != 0)
}
