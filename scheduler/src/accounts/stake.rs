//! What one job counts for, and against whom.

use std::sync::Arc;

use itertools::Itertools;
use muster_proto::tres::{self, Tres};
use muster_proto::{MILLION, Seconds, Timestamp, UNLIMITED, pb};

use super::billing::bill_placement;
use super::meter::Amounts;
use crate::job::Job;
use crate::state::State;

/// What a run without a time limit counts as having left.
const YEAR: Seconds = 365 * 24 * 3600;

/// A group of jobs that a limit can bind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    /// With all that are below it.
    Association(u64),
    Qos(Arc<str>),
    QosUser(Arc<str>, u32),
    QosAccount(Arc<str>, Arc<str>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stake {
    pub holders: Vec<Holder>,
    /// The jobs that its record stands for.
    pub submitted: u64,
    pub holding: Option<Holding>,
}

/// What a run has, or a claim or a plan would give it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holding {
    pub tres: Tres,
    pub nodes: Vec<String>,
    /// Its QOS's `UsageFactor`, in millionths.
    pub factor: u64,
    left: Seconds,
    /// Since when `left` has been running out.
    since: Option<Timestamp>,
    /// Zero unless it is being charged for.
    pub rate: Amounts,
}

impl Holding {
    /// Of a run that has yet to begin. `billing` is in millionths.
    fn new(placement: &pb::Placement, billing: u64, factor: u64) -> Self {
        let mut tres = placement.tres();
        tres::add(&mut tres, tres::BILLING, billing / MILLION);
        let nodes = placement.shares.iter().map(|share| share.node.clone()).collect();
        Self { tres, nodes, factor, left: bounded(placement.time_limit), since: None, rate: Amounts::default() }
    }

    fn of_run(job: &Job, run: &pb::Run, placement: &pb::Placement, factor: u64) -> Self {
        let mut this = Self::new(placement, run.billing, factor);
        let began = run.started + i64::from(run.time_suspended);
        match (job.state(), run.suspension) {
            (pb::JobState::Completing, _) => this.left = 0,
            _ if run.is_waiting() => {}
            (_, Some(suspension)) if placement.time_limit != UNLIMITED => {
                this.since = Some(began);
                (this.left, this.since) = (this.left_at(suspension.since), None);
            }
            (_, Some(_)) => {}
            (_, None) => {
                let scaled = |amount: u64| u128::from(amount) * u128::from(factor);
                let tres = this.tres.iter().map(|(name, &amount)| (name.clone(), scaled(amount)));
                let tres = tres.filter(|(_, rate)| *rate > 0).collect();
                this.rate = Amounts { raw: scaled(run.billing) / u128::from(MILLION), wall: scaled(1), tres };
                this.since = (placement.time_limit != UNLIMITED).then_some(began);
            }
        }
        this
    }

    /// How much longer it may run.
    pub fn left_at(&self, now: Timestamp) -> Seconds {
        let spent = self.since.map_or(0, |since| (now - since).max(0));
        self.left.saturating_sub(spent.try_into().unwrap_or(Seconds::MAX))
    }
}

/// Whether it limits each user or account. Only then are they counted.
pub fn limits_each(qos: &pb::Qos) -> bool {
    qos.limits.iter().any(|limit| !limit.kind().is_group())
}

pub(super) fn bounded(limit: Seconds) -> Seconds {
    if limit == UNLIMITED { YEAR } else { limit }
}

impl State {
    pub(crate) fn usage_factor(&self, job: &Job) -> u64 {
        self.directory.qos(&job.patron.qos).and_then(|qos| qos.usage_factor).unwrap_or(MILLION)
    }

    /// None once it has finished, and without an association.
    pub(crate) fn stake(&self, job: &Job) -> Option<Stake> {
        if job.patron.association == 0 || job.state().is_finished() {
            return None;
        }
        if let Some((run, placement)) = job.run().zip(job.placement()) {
            let holding = Some(Holding::of_run(job, run, placement, self.usage_factor(job)));
            let holders = self.holders(job, self.site.partition_named(&placement.partition));
            return Some(Stake { holders, submitted: 1, holding });
        }
        if let Some(placement) = job.claimed() {
            return Some(Stake { submitted: 1, ..self.planned_stake(job, placement) });
        }
        let routes = job.shape.iter().flat_map(|shape| shape.routes());
        let holders = self.holders(job, routes.map(|route| self.site.partition(route.terms.partition)));
        Some(Stake { holders, submitted: job.task_count(), holding: None })
    }

    /// What one of its tasks would add by starting there.
    pub(crate) fn planned_stake(&self, job: &Job, placement: &pb::Placement) -> Stake {
        let holding = Holding::new(placement, bill_placement(&self.site, placement), self.usage_factor(job));
        let holders = self.holders(job, self.site.partition_named(&placement.partition));
        Stake { holders, submitted: 0, holding: Some(holding) }
    }

    fn holders<'a>(&self, job: &Job, partitions: impl IntoIterator<Item = &'a pb::PartitionConfig>) -> Vec<Holder> {
        let chain = self.directory.chain(job.patron.association);
        let mut holders = chain.clone().map(|association| Holder::Association(association.id)).collect_vec();
        let account = || chain.clone().next().map_or("", |own| &own.account).into();
        let of_partitions = partitions.into_iter().filter(|p| !p.qos.is_empty()).map(|p| p.qos.as_str().into());
        for qos in of_partitions.chain([job.patron.qos.clone()]).sorted().dedup() {
            if self.site.accounting.enforce_limits && self.directory.qos(&qos).is_some_and(limits_each) {
                holders.extend([Holder::QosUser(qos.clone(), job.uid), Holder::QosAccount(qos.clone(), account())]);
            }
            holders.push(Holder::Qos(qos));
        }
        holders
    }
}
