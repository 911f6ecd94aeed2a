//! A job's priority in one partition, and the damping of it by the job's rank among its owner's.
//!
//! Only the leader works these out, so floating point cannot make replicas disagree.

use std::sync::Arc;

use muster_proto::{JobId, Timestamp, pb};

use crate::accounts::{Patron, Ranking};
use crate::job::Job;
use crate::shape::{Route, Shape};
use crate::site::{NodeIndex, Site, usable_memory};
use crate::state::State;

/// The first job's priority under priority/basic, as in Slurm. Each later job has one less.
const FIRST_COME: u64 = 4_294_901_759;

/// A damping factor of 1, in millionths.
pub const UNDAMPED: u32 = 1_000_000;

/// What the factors are measured against.
#[derive(Debug, Default)]
pub struct Scales {
    site: Arc<Site>,
    cluster_cpus: u64,
    top_job_factor: u32,
    top_qos: u32,
    top_association: u32,
    ranking: Ranking,
    /// By partition and then by weight, how much of each weighted TRES its nodes have.
    partition_tres: Vec<Vec<u64>>,
}

/// What a job's priority depends on, apart from its shape.
#[derive(Clone, Copy)]
pub struct Credentials<'a> {
    pub patron: &'a Patron,
    pub nice: i32,
    pub fixed_priority: Option<u32>,
    pub origin: JobId,
    pub waiting_since: Option<Timestamp>,
}

impl<'a> Credentials<'a> {
    pub fn of(job: &'a Job, state: &State) -> Self {
        let Job { ref patron, nice, fixed_priority, .. } = *job;
        Self {
            patron,
            nice,
            fixed_priority,
            origin: job.origin(),
            waiting_since: waiting_since(job, &state.site().priority),
        }
    }
}

fn is_gres(tres: &str, name: &str, model: &str) -> bool {
    let wanted = tres.strip_prefix("gres/").map(|wanted| wanted.split_once(':').unwrap_or((wanted, model)));
    wanted == Some((name, model))
}

fn sum(amounts: impl Iterator<Item = u64>) -> u64 {
    amounts.fold(0, u64::saturating_add)
}

fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { (part as f64 / whole as f64).min(1.0) }
}

fn term(factor: f64, weight: impl Into<f64>) -> pb::PriorityTerm {
    pb::PriorityTerm { factor, points: factor * weight.into(), tres: String::new() }
}

impl Scales {
    pub fn new(state: &State) -> Self {
        let (site, directory) = (state.site(), state.directory());
        let total = |nodes: &[NodeIndex], tres: &str| {
            sum(nodes.iter().map(|&node| site.node(node)).map(|node| match tres {
                "cpu" => node.cpus.into(),
                "mem" => usable_memory(node),
                "node" => 1,
                _ => sum(node.gres.iter().filter(|g| is_gres(tres, &g.name, &g.model)).map(|g| g.count)),
            }))
        };
        let weights = &site.priority.tres_weights;
        Self {
            site: site.clone(),
            top_qos: directory.qos.values().map(|qos| qos.priority).max().unwrap_or(0),
            top_association: directory.associations().filter_map(|each| each.priority).max().unwrap_or(0),
            ranking: if site.priority.fair_share_weight > 0 { Ranking::new(state) } else { Ranking::default() },
            cluster_cpus: site.nodes().map(|(_, node)| u64::from(node.cpus)).sum(),
            top_job_factor: site.partitions().map(|(_, p)| p.priority_job_factor).max().unwrap_or(0),
            partition_tres: (site.partitions())
                .map(|(index, _)| weights.iter().map(|weight| total(site.nodes_of(index), &weight.tres)).collect())
                .collect(),
        }
    }

    /// The terms that all jobs of this shape have in common.
    pub fn shape_parts(&self, state: &State, shape: &Shape, route: &Route) -> pb::PriorityParts {
        let (config, partition) = (&self.site.priority, self.site.partition(route.terms.partition));
        let named = pb::PriorityParts {
            partition: partition.name.clone(),
            tier: partition.priority_tier,
            ..Default::default()
        };
        if !config.multifactor {
            return named;
        }
        let footprint = route.footprint(shape.demand());
        let job_factor = if config.raw_partition_factor {
            partition.priority_job_factor.into()
        } else {
            share(partition.priority_job_factor.into(), self.top_job_factor.into())
        };
        let totals = &self.partition_tres[route.terms.partition.0 as usize];
        let tres = config.tres_weights.iter().zip(totals).map(|(weight @ pb::TresWeight { tres, .. }, &total)| {
            let (asked, total) = match (tres.as_str(), tres.strip_prefix("license/")) {
                (_, Some(license)) => {
                    let asked = shape.demand().licenses.iter().filter(|(name, _)| name == license);
                    (sum(asked.map(|(_, count)| *count)), state.license_total(license).unwrap_or(0))
                }
                ("cpu", _) => (footprint.cpus.into(), total),
                ("mem", _) => (footprint.total_memory, total),
                ("node", _) => (footprint.nodes.into(), total),
                _ => (sum(footprint.gres.iter().filter(|g| is_gres(tres, &g.name, &g.model)).map(|g| g.count)), total),
            };
            let factor = if config.raw_tres_factor { asked as f64 } else { share(asked, total) };
            pb::PriorityTerm { tres: tres.clone(), ..term(factor, weight.value()) }
        });
        pb::PriorityParts {
            tres: tres.collect(),
            size: Some(term(self.size(&footprint), config.size_weight)),
            partition_factor: Some(term(job_factor, config.partition_weight)),
            ..named
        }
    }

    fn size(&self, footprint: &pb::Footprint) -> f64 {
        let config = &self.site.priority;
        let nodes = share(footprint.nodes.into(), self.site.nodes().len() as u64);
        let cpus = share(footprint.cpus.into(), self.cluster_cpus);
        let size = if config.small_relative_to_time {
            nodes.max(cpus) / f64::from(footprint.time_limit.div_ceil(60).max(1))
        } else {
            nodes.midpoint(cpus)
        };
        if config.favor_small { 1.0 - size } else { size }
    }

    /// The terms that all jobs of this association and QOS have in common: fair share, QOS and association.
    pub fn patron_terms(&self, state: &State, patron: &Patron) -> [Option<pb::PriorityTerm>; 3] {
        let (config, directory) = (&self.site.priority, state.directory());
        let scaled = |own: u32, top: u32, raw: bool| if raw { own.into() } else { share(own.into(), top.into()) };
        let qos =
            || scaled(directory.qos(&patron.qos).map_or(0, |qos| qos.priority), self.top_qos, config.raw_qos_factor);
        let association =
            || scaled(directory.priority_of(patron.association), self.top_association, config.raw_association_factor);
        let weighted =
            |weight: u32, factor: &dyn Fn() -> f64| (config.multifactor && weight > 0).then(|| term(factor(), weight));
        [
            weighted(config.fair_share_weight, &|| self.ranking.factor(patron.association)),
            weighted(config.qos_weight, &qos),
            weighted(config.association_weight, &association),
        ]
    }

    pub fn age(&self, job: Credentials, now: Timestamp) -> pb::PriorityTerm {
        let config = &self.site.priority;
        let waited = job.waiting_since.map_or(0, |since| (now - since).max(0).unsigned_abs());
        term(share(waited, config.max_age.max(1).into()), config.age_weight)
    }

    /// Before damping. `points` are those of [`shape_points`].
    pub fn priority(&self, state: &State, job: Credentials, points: f64, now: Timestamp) -> u32 {
        let earned = if self.site.priority.multifactor {
            points
                + self.age(job, now).points
                + self.patron_terms(state, job.patron).iter().flatten().map(|term| term.points).sum::<f64>()
        } else {
            let earlier = job.origin.0.saturating_sub(self.site.jobs.first_job_id);
            FIRST_COME.saturating_sub(earlier) as f64
        };
        job.fixed_priority.unwrap_or(((earned - f64::from(job.nice)) as u32).max(1))
    }
}

pub fn shape_points(parts: &pb::PriorityParts) -> f64 {
    parts.size.iter().chain(&parts.partition_factor).chain(&parts.tres).map(|term| term.points).sum()
}

/// When the job began to earn points for its age. None while it earns none.
pub fn waiting_since(job: &Job, config: &pb::PriorityConfig) -> Option<Timestamp> {
    let since = if config.accrue_always { job.record.submitted } else { job.record.eligible };
    (config.multifactor && config.age_weight > 0 && since != 0).then_some(since)
}

/// The factor, in millionths, for a user's job of this rank, counted from 1.
pub fn damping(steps: &[pb::DampingStep], rank: u64) -> u32 {
    let mut covered = 0;
    let step = steps.iter().find(|step| {
        covered += u64::from(step.jobs);
        rank <= covered
    });
    step.or(steps.last()).map_or(UNDAMPED, |step| step.millionths)
}

/// Every job of a later rank has the last factor.
pub fn last_special_rank(steps: &[pb::DampingStep]) -> u64 {
    steps.iter().rev().skip(1).map(|step| u64::from(step.jobs)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_factor_repeats() {
        let steps = [(1_000_000, 4), (800_000, 10), (500_000, 1)]
            .map(|(millionths, jobs)| pb::DampingStep { millionths, jobs });
        let factors = [1, 4, 5, 14, 15, 1000].map(|rank| damping(&steps, rank));
        assert_eq!(factors, [1_000_000, 1_000_000, 800_000, 800_000, 500_000, 500_000]);
        assert_eq!(last_special_rank(&steps), 14);
        assert_eq!(damping(&[], 7), UNDAMPED);
    }
}
