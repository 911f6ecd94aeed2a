//! A new configuration, and the changes to partitions and license counts that come between two.

mod gres;

use std::sync::Arc;

use itertools::Itertools;
use muster_proto::JobId;
use muster_proto::pb::{self, Cause, EndCause, JobState};

use super::dynamic::keep_dynamic_nodes;
use super::nodes::{judge_fitness, new_node};
use super::shapes::{Shapes, Successors};
use crate::actor::Actor;
use crate::event::{Event, JobEvent};
use crate::job::Job;
use crate::keys;
use crate::machine::{Machine, put};
use crate::shape::Shape;
use crate::site::Site;
use crate::state::State;

/// How many jobs a refusal names.
const JOBS_NAMED: usize = 10;

/// Takes the partitions and excluded nodes that the site lacks out of a job's lists. Says whether it
/// lost a partition; a job is never left with none.
fn prune(spec: &mut pb::JobSpec, site: &Site) -> bool {
    let parsed = spec.parsed.get_or_insert_default();
    parsed.excluded_nodes.iter_mut().for_each(|nodes| nodes.names.retain(|name| site.node_index(name).is_some()));
    let names = &mut parsed.partitions.get_or_insert_default().names;
    let exists = |name: &String| site.partition_index(name).is_some();
    let lost = !names.iter().all(exists);
    if names.iter().any(exists) {
        names.retain(exists);
    }
    lost
}

/// Whether the job runs in, or waits only for, partitions that the site lacks.
fn is_homeless(job: &Job, site: &Site) -> bool {
    let gone = |name: &String| site.partition_index(name).is_none();
    match job.placement() {
        Some(placement) => gone(&placement.partition),
        None => job.spec().parsed.and_then(|parsed| parsed.partitions).is_some_and(|list| list.names.iter().all(gone)),
    }
}

impl State {
    /// What committing this configuration would do to the queue, or why it cannot be committed at all.
    pub fn config_effect(&self, config: &pb::SiteConfig) -> Result<pb::ConfigEffect, pb::Refusal> {
        let mut config = config.clone();
        keep_dynamic_nodes(self.site.config(), &mut config);
        let next = Site::new(0, pb::ConfigVersion { site: Some(config), ..Default::default() });
        self.check_successor(&next)?;
        Ok(self.effect_of(&next).0)
    }

    /// Refuses what not even force can commit.
    fn check_successor(&self, next: &Site) -> Result<(), pb::Refusal> {
        let (old, new) = (&self.site.config().cluster_name, &next.config().cluster_name);
        if self.is_configured() && old != new {
            return Err(Cause::InvalidConfig.because(format!("ClusterName is {new}, but this cluster is {old}")));
        }
        self.check_leases(next)?;
        self.check_held_gres(next)
    }

    /// Also lists the jobs that would lose a node or a partition, whether or not that ends them.
    fn effect_of(&self, next: &Site) -> (pb::ConfigEffect, Vec<JobId>) {
        let nodes = self.site.nodes().map(|(_, node)| &node.name);
        let partitions = self.site.partitions().map(|(_, partition)| &partition.name);
        let mut effect = pb::ConfigEffect {
            removed_nodes: nodes.filter(|name| next.node_index(name).is_none()).cloned().collect(),
            removed_partitions: partitions.filter(|name| next.partition_index(name).is_none()).cloned().collect(),
            ..Default::default()
        };
        let mut uprooted = Vec::new();
        let mut shapes = Shapes::default();
        if next.extends(&self.site) {
            let mut successors = Successors::default();
            let can_run = |shape: &Option<Arc<Shape>>| shape.as_ref().is_some_and(|shape| shape.can_ever_run());
            let jobs = (!next.shapes_alike(&self.site)).then(|| self.jobs()).into_iter().flatten();
            let waiting = jobs.filter(|job| job.state() == JobState::Pending && can_run(&job.shape));
            let stranded = waiting.filter(|job| !can_run(&successors.of(job, &mut shapes, next)));
            effect.stranded_jobs = stranded.map(|job| job.id().0).collect();
            return (effect, uprooted);
        }
        for job in self.jobs().filter(|job| !job.state().is_finished()) {
            let removed = job.shares().iter().positions(|share| !share.done && next.node_index(&share.node).is_none());
            let removed = removed.collect_vec();
            if removed.iter().any(|&share| !job.outlives_share(share)) || is_homeless(job, next) {
                effect.ended_jobs.push(job.id().0);
                uprooted.push(job.id());
            } else if !removed.is_empty() {
                uprooted.push(job.id());
            } else if job.state() == JobState::Pending {
                let mut spec = job.spec();
                if prune(&mut spec, next) {
                    uprooted.push(job.id());
                }
                let could_run = job.shape.as_ref().is_some_and(|shape| shape.can_ever_run());
                if could_run && !shapes.of(&spec, next).is_ok_and(|shape| shape.can_ever_run()) {
                    effect.stranded_jobs.push(job.id().0);
                }
            }
        }
        (effect, uprooted)
    }
}

fn needs_force(effect: &pb::ConfigEffect, uprooted: &[JobId]) -> pb::Refusal {
    fn some_of<T: std::fmt::Display>(items: &[T]) -> String {
        let more = items.len().saturating_sub(JOBS_NAMED);
        let named = items.iter().take(JOBS_NAMED).join(", ");
        if more > 0 { format!("{named} and {more} more") } else { named }
    }
    let removed = [("nodes", &effect.removed_nodes), ("partitions", &effect.removed_partitions)];
    let removed = removed.iter().filter(|(_, names)| !names.is_empty());
    let removed = removed.map(|(kind, names)| format!("{kind} {}", some_of(names))).join(" and ");
    Cause::NeedsForce.because(format!(
        "it removes the {removed}, which have jobs ({}); wait for them, or give --force",
        some_of(uprooted)
    ))
}

impl Machine {
    pub(super) fn configure(&mut self, author: &str, mut next: pb::Configure) -> Result<pb::Outcome, pb::Refusal> {
        let old = self.state.site.clone();
        if self.state.is_configured() {
            // They follow Raft's members, not the files.
            next.site.get_or_insert_default().controllers.clone_from(&old.config().controllers);
        }
        keep_dynamic_nodes(old.config(), next.site.get_or_insert_default());
        let version = pb::ConfigVersion {
            version: old.version().version + 1,
            committed: self.now(),
            author: author.to_owned(),
            files: next.files,
            site: next.site,
        };
        self.put_in_force(version, next.force)?;
        let version = self.state.site.version();
        put(&mut self.writes, keys::config(version.version), version);
        Ok(pb::Outcome { config_version: version.version, ..Default::default() })
    }

    pub(super) fn put_in_force(&mut self, version: pb::ConfigVersion, force: bool) -> Result<(), pb::Refusal> {
        let old = self.state.site.clone();
        let site = Arc::new(Site::new(old.revision() + 1, version));
        self.state.check_successor(&site)?;
        let (effect, uprooted) = self.state.effect_of(&site);
        if !uprooted.is_empty() && !force {
            return Err(needs_force(&effect, &uprooted));
        }

        for &id in &uprooted {
            if self.state.job(id).is_some_and(|job| is_homeless(job, &site)) {
                self.end(id, self.ending(EndCause::PartitionRemoved));
            }
        }
        for name in &effect.removed_nodes {
            self.lose_runs(name, "it was removed from the configuration");
            self.state.nodes.remove(name.as_str()).inspect(|node| self.state.index.list_node(node, false));
            self.writes.insert(keys::named(keys::NODES, name), None);
            self.end_outage(name);
        }
        // A count set at run time stands until the configuration itself changes that count.
        let recounted = |name: &&String| old.configured_license(name) != site.configured_license(name);
        for name in self.state.license_overrides.keys().filter(recounted).cloned().collect_vec() {
            self.writes.insert(keys::named(keys::LICENSES, &name), None);
            self.state.license_overrides.remove(&name);
        }
        let cluster = &mut self.state.cluster;
        cluster.next_job_id = cluster.next_job_id.max(site.jobs.first_job_id.clamp(1, u64::MAX / 2));
        self.install(site.clone());
        self.change_leases(&old);
        self.widen_reservations();
        if site.priority.usage_reset() == pb::UsageReset::Now && old.priority.usage_reset() != pb::UsageReset::Now {
            self.reset_usage();
        }
        let now = self.now();
        for (_, config) in site.nodes() {
            match self.state.node(&config.name) {
                Some(_) => self.edit_node(&config.name, |node| judge_fitness(node, &site, now)),
                None => self.put_node(new_node(config, now)),
            }
        }
        if site.config().power.is_none() {
            self.end_power_saving();
        }
        Ok(())
    }

    pub(super) fn set_partition(&mut self, actor: &Actor, change: pb::SetPartition) -> Result<(), pb::Refusal> {
        actor.require_admin("change a partition")?;
        let old = &self.state.site;
        if change.assumed_site_revision != old.revision() {
            return Err(Cause::Conflict.because("the configuration changed meanwhile"));
        }
        let changed = change.partition.unwrap_or_default();
        if old.partition_index(&changed.name).is_none() {
            return Err(Cause::InvalidPartition.because(format!("invalid partition specified: {}", changed.name)));
        }
        let mut version = old.version().clone();
        for partition in &mut version.site.get_or_insert_default().partitions {
            if partition.name == changed.name {
                *partition = changed.clone();
            } else if changed.is_default {
                partition.is_default = false;
            }
        }
        self.install(Arc::new(Site::new(old.revision() + 1, version)));
        Ok(())
    }

    pub(super) fn set_license(&mut self, actor: &Actor, license: pb::LicenseCount) -> Result<(), pb::Refusal> {
        actor.require_admin("set a license's count")?;
        if self.state.site.configured_license(&license.name).is_none() {
            return Err(Cause::InvalidLicense.because(format!("Licenses= in slurm.conf has no {}", license.name)));
        }
        put(&mut self.writes, keys::named(keys::LICENSES, &license.name), &license);
        self.state.license_overrides.insert(license.name, license.count);
        self.events.push(Event::Licenses);
        Ok(())
    }

    /// Puts the site in force, and gives every job the shape that it has there.
    pub(super) fn install(&mut self, site: Arc<Site>) {
        let record = pb::SiteRecord { revision: site.revision(), config: Some(site.version().clone()) };
        put(&mut self.writes, keys::SITE.to_vec(), &record);
        self.settle_meters();
        let old = std::mem::replace(&mut self.state.site, site.clone());
        // With a million jobs, looking at each stops the cluster for seconds.
        if !site.shapes_alike(&old)
            || site.accounting != old.accounting
            || site.priority.bills_largest != old.priority.bills_largest
        {
            self.reshape(&site, site.extends(&old));
            self.recount();
        }
        self.events.push(Event::Site);
    }

    fn reshape(&mut self, site: &Site, only_extends: bool) {
        self.shapes = Shapes::default();
        let mut successors = Successors::default();
        let ids = self.state.jobs.keys().copied().collect_vec();
        for id in ids {
            let Some(old) = self.job(id) else { continue };
            let may_be_adopted = old.patron.association == 0 && self.state.uses_accounts();
            if only_extends && old.shape.is_some() && old.claimed().is_none() && !may_be_adopted {
                let shape = successors.of(&old, &mut self.shapes, site);
                drop(old);
                self.state.jobs.get_mut(&id).into_iter().for_each(|job| Arc::make_mut(job).shape.clone_from(&shape));
                continue;
            }
            let mut spec = old.spec();
            prune(&mut spec, site);
            if spec.association == 0 && old.state() == JobState::Pending {
                self.state.adopt(&mut spec);
            }
            let mut new = Job::new(old.record.clone(), &spec, self.shapes.of(&spec, site).ok());
            let loses_claim = old.claimed().is_some_and(|placement| gres::lacks_any(site, placement));
            new.record.claim.take_if(|_| loses_claim);
            if loses_claim || new.encoded_spec != old.encoded_spec || new.due() != old.due() {
                // Its old shape points into the old site.
                self.state.jobs.insert(old.id(), Arc::new(Job { shape: None, ..Job::clone(&old) }));
                self.edit_job(old.id(), JobEvent::Changed, |job| *job = new);
            } else {
                self.state.jobs.insert(old.id(), Arc::new(new));
            }
        }
    }
}
