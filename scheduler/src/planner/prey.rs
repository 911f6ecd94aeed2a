//! Which runs and claims a job may evict, and in what order.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use muster_proto::pb::{self, PreemptMode};
use muster_proto::{JobId, Seconds, Timestamp};

use super::board::Board;
use super::nodes::{NodeLoad, NodePart};
use super::timeline::{Kind, Load, Timeline};
use crate::job::Job;
use crate::site::{NodeIndex, PartitionIndex};
use crate::state::State;

/// Whom a job may evict.
#[derive(Clone, Copy)]
pub enum Hunter<'a> {
    /// Those of lower tiers.
    Tier(u32),
    /// Those of these QOS.
    Qos(&'a [String]),
}

impl<'a> Hunter<'a> {
    pub fn new(state: &'a State, qos: &str, tier: u32) -> Self {
        match state.site().preemption.by_qos {
            true => Self::Qos(state.directory().qos(qos).map_or(&[], |qos| &qos.preempts)),
            false => Self::Tier(tier),
        }
    }

    fn may_take(self, prey: &Prey, state: &State) -> bool {
        match self {
            Self::Tier(tier) => prey.tier < tier,
            Self::Qos(names) => {
                let is_listed = |job: &Arc<Job>| names.iter().any(|name| **name == *job.patron.qos);
                state.job(prey.job()).is_some_and(|job| state.fellow_victims(job).all(is_listed))
            }
        }
    }
}

/// Those that sort first are the least loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Prey {
    /// Its partition's, or under `preempt/qos` the priority of its QOS.
    pub tier: u32,
    /// If not, it has only a claim to lose.
    pub has_run: bool,
    /// Its nodes and CPUs, unless the site evicts the youngest first.
    size: (usize, u64),
    youth: Reverse<(Timestamp, JobId)>,
    pub mode: PreemptMode,
    pub grace: Seconds,
    exempt_until: Timestamp,
}

impl Prey {
    /// A component takes the others with it, so it is as hard to evict as the hardest of them, and as great a loss as all.
    fn of(job: &Job, board: &Board) -> Option<Self> {
        let mut others = board.state.fellow_victims(job).filter(|other| other.id() != job.id());
        others.try_fold(Self::alone(job, board)?, |whole, other| {
            let part = Self::alone(other, board).filter(|_| other.reservation == job.reservation)?;
            Some(Self {
                tier: whole.tier.max(part.tier),
                size: (whole.size.0 + part.size.0, whole.size.1 + part.size.1),
                exempt_until: whole.exempt_until.max(part.exempt_until),
                ..whole
            })
        })
    }

    fn alone(job: &Job, board: &Board) -> Option<Self> {
        let (site, placement) = (board.site, job.placement().or(job.claimed())?);
        let partition = site.partition_named(&placement.partition)?;
        let mode = board.state.preempt_mode(job, partition);
        let qos = board.state.directory().qos(&job.patron.qos);
        let exempt_time = qos.and_then(|qos| qos.preempt_exempt_time).unwrap_or(site.preemption.exempt_time);
        let is_silent = |share: &pb::Share| board.state.node(&share.node).is_none_or(|node| node.silent);
        // A silent node would not hear of the eviction.
        let futile = job.is_ending() || placement.shares.iter().filter(|share| !share.done).any(is_silent);
        if futile || mode == PreemptMode::Off || (mode == PreemptMode::Suspend && job.suspension().is_some()) {
            return None;
        }
        let started = job.run().map(|run| run.started);
        let size = (placement.shares.len(), placement.shares.iter().map(|share| u64::from(share.cpus)).sum());
        Some(Self {
            tier: if site.preemption.by_qos { qos.map_or(0, |qos| qos.priority) } else { partition.priority_tier },
            has_run: started.is_some(),
            size: if site.preemption.youngest_first { (0, 0) } else { size },
            youth: Reverse((started.unwrap_or(0), job.id())),
            mode: if started.is_some() { mode } else { PreemptMode::Cancel },
            grace: if mode == PreemptMode::Suspend { 0 } else { board.state.grace_time(job) },
            exempt_until: started.map_or(0, |started| started + i64::from(exempt_time)),
        })
    }

    pub fn job(&self) -> JobId {
        self.youth.0.1
    }
}

/// A suspended run keeps its memory, its GRES and perhaps its licenses past its limit. Whether every
/// reservation that counted on them would hold even so.
pub fn can_be_kept_waiting(victims: &[Prey], board: &Board) -> bool {
    /// At each later peak, the load with the suspended runs still there.
    fn prolonged<'a, L: Load>(
        timeline: &'a Timeline<L>,
        suspended: &'a BTreeSet<JobId>,
        now: Timestamp,
    ) -> impl Iterator<Item = L> + 'a {
        timeline.peaks(&(now..Timestamp::MAX)).filter_map(|(from, load)| {
            let mut gone =
                timeline.stays().iter().filter(|s| suspended.contains(&s.job) && s.window.end <= *from).peekable();
            let mut load = gone.peek().map(|_| load.clone())?;
            gone.for_each(|stay| load.add(&stay.part));
            Some(load)
        })
    }
    let suspended: BTreeSet<_> =
        victims.iter().filter(|prey| prey.mode == PreemptMode::Suspend).map(Prey::job).collect();
    let placements = || suspended.iter().filter_map(|&id| board.state.job(id)?.placement());
    let mut nodes = placements().flat_map(|p| &p.shares).filter_map(|share| board.site.node_index(&share.node));
    let keeps_licenses = !board.site.preemption.suspend_releases_licenses;
    let licenses = placements().flat_map(|placement| &placement.licenses).filter(|_| keeps_licenses);
    nodes.all(|index| {
        let node = board.site.node(index);
        prolonged(board.nodes.timeline(index), &suspended, board.now)
            .all(|load| load.occupancy.holds_all_but_cpus(node))
    }) && (licenses.filter_map(|license| board.license_if_read(&license.name)))
        .all(|license| prolonged(&license.timeline, &suspended, board.now).all(|load| load.used <= license.total))
}

/// What one pass has found out about the runs.
#[derive(Default)]
pub struct Quarry {
    known: BTreeMap<JobId, Option<Prey>>,
    taken: BTreeSet<JobId>,
    /// By partition, and by the QOS that may be evicted there.
    grounds: BTreeMap<(PartitionIndex, Vec<String>), BTreeMap<NodeIndex, NodeLoad>>,
    /// When the first run that was passed over for its youth may be evicted.
    pub next_exemption_ends: Option<Timestamp>,
}

impl Quarry {
    /// It has been evicted, and is no longer there to be had.
    pub fn take(&mut self, job: JobId) {
        self.known.insert(job, None);
        self.taken.insert(job);
    }

    pub fn was_taken(&self, job: JobId) -> bool {
        self.taken.contains(&job)
    }

    fn prey(&mut self, id: JobId, hunter: Hunter, board: &Board) -> Option<Prey> {
        let prey = *self.known.entry(id).or_insert_with(|| Prey::of(board.state.job(id)?, board));
        let prey = prey.filter(|prey| hunter.may_take(prey, board.state))?;
        if prey.exempt_until > board.now {
            self.next_exemption_ends = self.next_exemption_ends.into_iter().chain([prey.exempt_until]).min();
        }
        (prey.exempt_until <= board.now).then_some(prey)
    }

    /// In the order to evict them.
    pub fn among(&mut self, jobs: impl Iterator<Item = JobId>, hunter: Hunter, board: &Board) -> Vec<Prey> {
        let prey = jobs.filter_map(|id| self.prey(id, hunter, board));
        prey.filter(|prey| can_be_kept_waiting(&[*prey], board)).sorted_unstable().collect()
    }

    /// The partition's nodes that have prey or leavers, each with the least that could be left on it.
    /// That stays true through the pass, which only adds to the rest.
    pub fn ground(
        &mut self,
        partition: PartitionIndex,
        hunter: Hunter,
        board: &Board,
    ) -> &BTreeMap<NodeIndex, NodeLoad> {
        let key = (partition, if let Hunter::Qos(names) = hunter { names.to_vec() } else { Vec::new() });
        if !self.grounds.contains_key(&key) {
            let ground = board.site.nodes_of(partition).iter().filter_map(|&node| {
                let present = board.nodes.stays(node).iter().filter(|stay| stay.window.contains(&board.now));
                let (gone, left): (Vec<_>, Vec<_>) = present.partition(|stay| {
                    stay.kind == Kind::Leaving
                        || (stay.kind.is_preemptable() && self.prey(stay.job, hunter, board).is_some())
                });
                let mut load = NodeLoad::default();
                left.into_iter().map(|stay| &stay.part).for_each(|part: &NodePart| load.add(part));
                (!gone.is_empty()).then_some((node, load))
            });
            let ground = ground.collect();
            self.grounds.insert(key.clone(), ground);
        }
        &self.grounds[&key]
    }
}
