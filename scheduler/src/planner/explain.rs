//! The facts behind `muster why`: what a job is short of, who holds it, and who is ahead.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use muster_proto::JobId;
use muster_proto::pb::{self, Reason};

use super::entry::Entry;
use super::forecast::Forecast;
use crate::demand::GresNeed;
use crate::fit::{Fit, Terms};
use crate::job::Job;
use crate::occupancy::{Booking, Occupancy};
use crate::shape::Shape;
use crate::site::{NodeIndex, PartitionIndex, usable_memory};

const JOBS_NAMED: usize = 5;

/// Something that nodes have a quantity of.
enum Resource<'a> {
    Cpus,
    Memory,
    Gres(&'a GresNeed),
}

impl Resource<'_> {
    fn tres(&self) -> String {
        match self {
            Self::Cpus => "cpu".into(),
            Self::Memory => "mem".into(),
            Self::Gres(need) => need.tres(),
        }
    }

    fn gres_positions(&self, node: &pb::NodeConfig) -> Vec<usize> {
        let matches = |gres: &pb::GresConfig| matches!(self, Self::Gres(need) if need.matches(&gres.name, &gres.model));
        node.gres.iter().positions(matches).collect()
    }

    fn free(&self, node: &pb::NodeConfig, occupancy: &Occupancy) -> u64 {
        match self {
            Self::Cpus => occupancy.free_cpus(node, 1).into(),
            Self::Memory => usable_memory(node).saturating_sub(occupancy.used_memory()),
            Self::Gres(_) => sum(self.gres_positions(node).into_iter().map(|at| occupancy.free_gres(node, at))),
        }
    }

    fn booked(&self, node: &pb::NodeConfig, booking: &Booking) -> u64 {
        self.free(node, &Occupancy::default()) - self.free(node, &[booking].into_iter().collect())
    }
}

fn sum(amounts: impl Iterator<Item = u64>) -> u64 {
    amounts.fold(0, u64::saturating_add)
}

/// Who has how much of what.
type Holdings<'a> = BTreeMap<JobId, (&'a Arc<Job>, String, u64)>;

impl Forecast {
    pub fn explain(&self, id: JobId) -> pb::Explanation {
        let state = &self.standings.state;
        let Some((job, view)) = state.job(id).zip(state.job_view(id)) else { return pb::Explanation::default() };
        let mut outlook = self.outlook(id);
        let mut holders = Holdings::new();
        for shortage in &outlook.shortages {
            let name = shortage.tres.trim_start_matches("license/");
            for holder in state.license_holders(name) {
                let held = holder.held_licenses().iter().filter(|held| held.name == name).map(|held| held.count);
                holders.insert(holder.id(), (holder, shortage.tres.clone(), sum(held)));
            }
        }
        let victims = job.record.claim.iter().flat_map(|claim| &claim.victims).filter_map(|&run| state.job_of_run(run));
        holders.extend(victims.map(|victim| (victim.id(), (victim, String::new(), 0))));
        if let (Reason::Resources | Reason::Priority | Reason::Licenses, Some(shape)) = (outlook.reason(), &job.shape) {
            self.node_shortages(job, shape, &mut outlook, &mut holders);
        }

        let ends = |job: &Job| job.limit_reached(self.standings.now);
        let first =
            holders.values().k_smallest_by_key(JOBS_NAMED, |(job, ..)| (ends(job).is_none(), ends(job), job.id()));
        let holder = |(job, tres, amount): &(&Arc<Job>, String, u64)| pb::OtherJob {
            partition: job.placement().map(|placement| placement.partition.clone()).unwrap_or_default(),
            time: ends(job).unwrap_or(0),
            tres: tres.clone(),
            amount: *amount,
            ..other_job(job)
        };
        let (ahead, ahead_count) = self.ahead(job);
        pb::Explanation {
            holders: first.map(holder).collect(),
            holder_count: holders.len() as u64,
            ahead,
            ahead_count,
            job: Some(pb::JobView { outlook: Some(outlook), ..view }),
        }
    }

    /// Measured over the nodes that it could use, in the partition where it is planned or stands best.
    fn node_shortages<'a>(&'a self, job: &Job, shape: &Shape, outlook: &mut pb::Outlook, holders: &mut Holdings<'a>) {
        let (state, site, demand) = (&self.standings.state, self.standings.state.site(), shape.demand());
        let planned = site.partition_index(&outlook.planned_partition);
        let partition = planned.or_else(|| Some(self.open_routes(job).first()?.partition));
        let Some(route) = shape.routes().iter().find(|route| Some(route.terms.partition) == partition) else { return };
        let nodes = self.usable_nodes(job, shape, &route.terms).into_iter().map(|node| site.node(node));
        let nodes = nodes.map(|node| (node, state.occupancy(node))).collect_vec();

        let footprint = route.footprint(demand);
        let mut needs = vec![(Resource::Cpus, footprint.cpus.into())];
        if job.suspension().is_none() {
            needs.extend(site.selection.books_memory.then_some((Resource::Memory, footprint.total_memory)));
            needs
                .extend(demand.gres.iter().zip(&footprint.gres).map(|(need, gres)| (Resource::Gres(need), gres.count)));
        }
        let measured = needs.into_iter().map(|(resource, needed)| {
            let free = sum(nodes.iter().map(|(node, occupancy)| resource.free(node, occupancy)));
            let total = sum(nodes.iter().map(|(node, _)| resource.free(node, &Occupancy::default())));
            (pb::Shortage { tres: resource.tres(), needed, free, total }, resource)
        });
        let (mut short, ample): (Vec<_>, Vec<_>) = measured.partition(|(shortage, _)| shortage.needed > shortage.free);
        if short.is_empty() && outlook.reason() == Reason::Resources {
            // There is enough in all, but scattered. Name what comes closest to running out.
            let strain = |(shortage, _): &(pb::Shortage, _)| shortage.needed as f64 / shortage.free.max(1) as f64;
            short.extend(ample.into_iter().max_by(|a, b| strain(a).total_cmp(&strain(b))));
        }
        for (shortage, resource) in short {
            for (node, _) in &nodes {
                for (holder, share) in state.runs_on(&node.name) {
                    let amount =
                        holder.booking(node, share, false).map_or(0, |booking| resource.booked(node, &booking));
                    if amount > 0 {
                        let (_, tres, held) = holders.entry(holder.id()).or_insert((holder, shortage.tres.clone(), 0));
                        *held = held.saturating_add(if *tres == shortage.tres { amount } else { 0 });
                    }
                }
            }
            outlook.shortages.push(shortage);
        }
    }

    fn usable_nodes(&self, job: &Job, shape: &Shape, terms: &Terms) -> Vec<NodeIndex> {
        let (state, site, demand) = (&self.standings.state, self.standings.state.site(), shape.demand());
        if let Some(placement) = job.placement() {
            return placement.shares.iter().filter_map(|share| site.node_index(&share.node)).collect();
        }
        let fits = demand.alternatives.iter().map(|each| Fit::new(site, demand, terms, each)).collect_vec();
        let only_required = demand.required.len() >= terms.max_nodes as usize;
        let nodes = if only_required { &demand.required } else { site.nodes_of(terms.partition) };
        let is_usable = |&index: &NodeIndex| {
            let node = site.node(index);
            let could_serve = |fit: &Fit| {
                !fit.excludes(index) && fit.suits(node) && fit.offer(index, &crate::fit::Room::whole(node)).is_some()
            };
            let (reservations, now) = (state.reservations(), self.standings.now);
            state.is_available(&node.name)
                && reservations.lets_onto(job.reservation, &node.name)
                && reservations.cpus_open_to(reservations.access(job.reservation), node, &(now..now + 1)) > 0
                && fits.iter().any(could_serve)
        };
        nodes.iter().copied().filter(is_usable).collect()
    }

    /// The first few jobs ahead of it that want any of its partitions' nodes or its licenses, and how
    /// many tasks there are of those.
    fn ahead(&self, job: &Job) -> (Vec<pb::OtherJob>, u64) {
        let (standings, site) = (&self.standings, self.standings.state.site());
        let Some(own) = Entry::of(standings.state.leader(job), &standings.state) else { return Default::default() };
        let Some(position) = standings.places(&own).first().map(|place| standings.position(&own, place, 0)) else {
            return Default::default();
        };
        let nodes = self.open_routes(job).into_iter().flat_map(|terms| site.nodes_of(terms.partition));
        let rivals: BTreeSet<PartitionIndex> = nodes.flat_map(|&node| site.partitions_of(node)).copied().collect();
        let wants = |name: &String| own.shape.0.demand().licenses.iter().any(|(own, _)| own == name);

        let enclosure = standings.state.reservations().enclosure(job.reservation);
        let is_rival = |terms: &Terms| rivals.contains(&terms.partition) && terms.access.enclosure() == enclosure;

        let mut count = 0;
        let ahead = standings.queue.waiting.entries().filter_map(|entry| {
            let entry = &entry;
            let shares_license = entry.shape.0.demand().licenses.iter().any(|(name, _)| wants(name));
            let (place, terms) = standings.places(entry).iter().find_map(|place| {
                Some((place, place.routes.iter().find(|terms| shares_license || is_rival(terms))?))
            })?;
            let (other, theirs) = (standings.job(entry), standings.position(entry, place, 0));
            let tasks = other.task_count().min(standings.state.array_room(other));
            count += if theirs < position { tasks } else { 0 };
            (theirs < position && tasks > 0).then_some((theirs, other, terms.partition))
        });
        let named =
            ahead.k_smallest_by_key(JOBS_NAMED, |(position, ..)| *position).map(|(position, other, partition)| {
                let reserved = self.progress.get(&other.id()).and_then(|progress| progress.reserved.first());
                pb::OtherJob {
                    partition: site.partition(partition).name.clone(),
                    priority: position.priority(),
                    time: reserved.map_or(0, |(_, spot)| spot.start),
                    ..other_job(other)
                }
            });
        (named.collect(), count)
    }
}

fn other_job(job: &Job) -> pb::OtherJob {
    pb::OtherJob { id: job.id().0, user: job.spec().owner.unwrap_or_default().name, ..Default::default() }
}
