//! A demand judged against the configuration: its terms in each partition, and whether it could
//! ever run there. Jobs with equal demands share one `Shape`, so this is worked out once for them all.

mod key;
mod obstacle;

use itertools::Itertools;
use muster_proto::MILLION;
use muster_proto::pb::{self, Cause, MemoryScope, PartitionLimits};
use muster_proto::tres::{self, Tres};

pub use key::ShapeKey;
pub use obstacle::Obstacle;

use crate::accounts::billing::bill;
use crate::demand::{Demand, GPU};
use crate::fit::{Fit, Room, Terms};
use crate::site::Site;

#[derive(Debug)]
pub struct Shape {
    demand: Demand,
    fingerprint: u64,
    routes: Vec<Route>,
}

/// One of the partitions that a job lists.
#[derive(Clone, Debug)]
pub struct Route {
    pub terms: Terms,
    /// Why it could not run there even on an empty cluster.
    pub obstacle: Option<Obstacle>,
    /// How many nodes it would take there.
    nodes: u32,
}

impl Shape {
    pub fn new(demand: Demand, site: &Site) -> Self {
        let route =
            |&partition| {
                let terms = Terms::new(&demand, partition, site);
                let nodes = obstacle::try_empty(&demand, &terms, site);
                let (limit, most) = (terms.time_limit, site.partition(partition).max_time);
                Route {
                    terms,
                    obstacle: nodes.err().or((limit > most && !demand.allowance.waives_max_time)
                        .then_some(Obstacle::TimeLimit { limit, most })),
                    nodes: nodes.unwrap_or(demand.counts.min_nodes),
                }
            };
        Self { routes: demand.partitions.iter().map(route).collect(), fingerprint: demand.fingerprint(), demand }
    }

    pub fn demand(&self) -> &Demand {
        &self.demand
    }

    /// The demand's.
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    /// In the configuration's order; at least one.
    pub fn routes(&self) -> &[Route] {
        &self.routes
    }

    pub fn can_ever_run(&self) -> bool {
        self.routes.iter().any(|route| route.obstacle.is_none())
    }

    /// Whether such a job may join the queue.
    pub fn admit(&self, site: &Site) -> Result<(), pb::Refusal> {
        let mut obstacles = self.routes.iter().map(|route| route.obstacle);
        let admitted = match site.jobs.enforce_partition_limits() {
            PartitionLimits::No => obstacles.any(|obstacle| obstacle.is_none_or(Obstacle::is_partition_limit)),
            PartitionLimits::Any => obstacles.any(|obstacle| obstacle.is_none()),
            PartitionLimits::All => obstacles.all(|obstacle| obstacle.is_none()),
        };
        if admitted { Ok(()) } else { Err(self.refusal(site)) }
    }

    /// Says what each partition has against the job.
    pub fn refusal(&self, site: &Site) -> pb::Refusal {
        let mut causes = self.routes.iter().filter_map(|route| route.obstacle).map(Obstacle::cause);
        let cause = causes.all_equal_value().unwrap_or(Cause::NodeConfigUnavailable);
        let details = self.routes.iter().filter_map(|route| route.describe(&self.demand, site)).collect();
        pb::Refusal { details, ..cause.into() }
    }

    /// The first partition that could run it.
    pub fn likely_route(&self) -> Option<&Route> {
        self.routes.iter().min_by_key(|route| route.obstacle.is_some())
    }

    pub fn footprint(&self, site: &Site) -> pb::Footprint {
        let Some(route) = self.likely_route() else { return pb::Footprint::default() };
        let (footprint, partition) = (route.footprint(&self.demand), site.partition(route.terms.partition));
        // Listings come here for every job, and most sites bill for CPUs alone.
        let billing = match partition.billing_weights.is_empty() {
            true => u64::from(footprint.cpus) * MILLION,
            false => bill(site, partition, &route.tres(&self.demand)),
        };
        pb::Footprint { billing, ..footprint }
    }

    /// Whether it would fit under these terms, if each node had only what `room` says.
    pub fn could_fit(&self, site: &Site, terms: &Terms, room: impl Fn(&pb::NodeConfig) -> Option<Room>) -> bool {
        self.demand.alternatives.iter().any(|alternative| {
            let fit = Fit::new(site, &self.demand, terms, alternative);
            let members = site.nodes_of(terms.partition);
            let offer = |index| {
                let node = Some(site.node(index)).filter(|node| !fit.excludes(index) && fit.suits(node))?;
                fit.offer(index, &room(node)?)
            };
            fit.goal.choose(offer, members.iter().copied().filter_map(offer)).is_some()
        })
    }
}

impl Route {
    pub fn nodes(&self) -> u32 {
        self.nodes
    }

    /// The least that it would get, billing aside. A choice of licenses counts as none.
    pub fn tres(&self, demand: &Demand) -> Tres {
        let mut amounts = self.footprint(demand).tres();
        for (name, count) in demand.licenses.iter().filter(|_| !demand.any_license) {
            tres::add(&mut amounts, &format!("license/{name}"), *count);
        }
        amounts
    }

    pub fn describe(&self, demand: &Demand, site: &Site) -> Option<String> {
        let name = &site.partition(self.terms.partition).name;
        Some(format!("partition {name} {}", self.obstacle?.describe(demand, site)))
    }

    pub fn footprint(&self, demand: &Demand) -> pb::Footprint {
        let nodes = u64::from(self.nodes);
        let slots = demand.counts.slots_on(self.nodes);
        let tasks = slots.saturating_mul(demand.counts.tasks_per_slot);
        let gres = demand.gres.iter().map(|need| pb::GresCount {
            name: need.name.clone(),
            model: need.model.clone(),
            count: (need.per_node.max(need.per_socket).saturating_mul(nodes))
                .max(need.per_slot.saturating_mul(slots.into()))
                .max(need.per_job),
        });
        let gres = gres.collect_vec();
        let gpus = gres.iter().filter(|gres| gres.name == GPU).fold(0, |sum: u64, gres| sum.saturating_add(gres.count));

        let per_task = demand.cpus_per_task.unwrap_or(1);
        let tasks_on_each =
            if demand.overcommit || demand.counts.slots.is_some() { 1 } else { tasks / self.nodes.max(1) };
        let min_cpus_per_node = demand.min_cpus_per_node.max(per_task.saturating_mul(tasks_on_each));
        let cpus = (if demand.overcommit { 0 } else { u64::from(tasks) * u64::from(per_task) })
            .max(nodes * u64::from(min_cpus_per_node))
            .max(gpus.saturating_mul(self.terms.cpus_per_gpu.into()));
        let total_memory = self.terms.memory.map_or(0, |memory| {
            memory.mebibytes.saturating_mul(match memory.per {
                MemoryScope::Node => nodes,
                MemoryScope::Cpu => cpus,
                MemoryScope::Gpu => gpus,
            })
        });
        pb::Footprint {
            nodes: self.nodes,
            cpus: cpus.try_into().unwrap_or(u32::MAX),
            tasks,
            min_cpus_per_node,
            total_memory,
            memory: self.terms.memory.map(Into::into),
            gres,
            time_limit: self.terms.time_limit,
            sharing: demand.sharing.into(),
            ..Default::default()
        }
    }
}
