//! Placing steps within an allocation. The run's first node does it, so that no replica is needed.
//! There is no I/O here.

mod choice;
mod ranks;
mod room;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use muster_proto::pb::{self, StepPlan, StepRequest, StepShare};
use muster_proto::step;

use self::choice::{Choice, Shortage};
use self::room::{Need, Room};
use crate::job::Job;

#[derive(Debug, PartialEq)]
pub enum Unplaced {
    /// It will fit once other steps have ended.
    Busy,
    /// Slurm's text, and perhaps a line with the cause.
    Refused(String),
}

impl Unplaced {
    pub const STEP_LIMIT: &str = "Step limit reached for this job";
}

struct Node {
    share: pb::Share,
    address: String,
    free: Room,
    is_lost: bool,
}

struct Booking {
    plan: StepPlan,
    /// By the nodes' places in the job. Empty if it overlaps.
    taken: Vec<(usize, Room)>,
}

pub struct Ledger {
    nodes: Vec<Node>,
    job: pb::JobRequest,
    /// GRES that the job asked for but does not consume, and that a step may therefore name freely.
    unconsumed: BTreeSet<String>,
    cpus_per_core: u32,
    max_steps: u32,
    next_id: u32,
    bookings: BTreeMap<u32, Booking>,
}

impl Ledger {
    pub fn of(job: &Job) -> Self {
        let spec = job.view.spec.clone().unwrap_or_default();
        Self::new(&spec, job.shares(), &job.spec.launch.addresses, job.spec.cpus_per_core, job.step_config().max_steps)
    }

    fn new(job: &pb::JobSpec, shares: &[pb::Share], addresses: &[String], cpus_per_core: u32, max_steps: u32) -> Self {
        let node = |(place, share): (usize, &pb::Share)| Node {
            share: share.clone(),
            address: addresses.get(place).cloned().unwrap_or_default(),
            free: Room::of(share),
            is_lost: false,
        };
        let parsed = job.parsed.clone().unwrap_or_default();
        let lists = [parsed.gres_per_node, parsed.gres_per_job, parsed.gres_per_task, parsed.gres_per_socket];
        let mut unconsumed: BTreeSet<_> =
            lists.into_iter().flatten().flat_map(|list| list.gres).map(|gres| gres.name).collect();
        shares.iter().flat_map(|share| &share.gres).for_each(|gres| _ = unconsumed.remove(&gres.name));
        Self {
            nodes: shares.iter().enumerate().map(node).collect(),
            job: job.request.clone().unwrap_or_default(),
            unconsumed,
            cpus_per_core: cpus_per_core.max(1),
            max_steps,
            next_id: 0,
            bookings: BTreeMap::new(),
        }
    }

    /// Says whether any is news.
    pub fn lose(&mut self, names: &[String]) -> bool {
        let lost = self.nodes.iter_mut().filter(|node| !node.is_lost && names.contains(&node.share.node));
        lost.map(|node| node.is_lost = true).count() > 0
    }

    pub fn plans(&self) -> impl Iterator<Item = &StepPlan> {
        self.bookings.values().map(|booking| &booking.plan)
    }

    /// The batch script, as a step.
    pub fn script(&self, started: i64) -> StepPlan {
        self.whole_first_node(step::BATCH, "batch", started)
    }

    fn whole_first_node(&self, id: u32, name: &str, started: i64) -> StepPlan {
        let shares = self.nodes.first().map(|node| node.step_share(vec![0], &Room::of(&node.share)));
        StepPlan { id, name: name.into(), started, shares: Vec::from_iter(shares), origin: None }
    }

    pub fn place(&mut self, request: &StepRequest, now: i64) -> Result<StepPlan, Unplaced> {
        let booking = match request.interactive {
            true if self.bookings.contains_key(&step::INTERACTIVE) => {
                return Err(Unplaced::Refused("Duplicate job step id".into()));
            }
            true => Booking { plan: self.whole_first_node(step::INTERACTIVE, "interactive", now), taken: Vec::new() },
            false => self.book(request, now)?,
        };
        let plan = booking.plan.clone();
        self.bookings.insert(plan.id, booking);
        Ok(plan)
    }

    fn book(&mut self, request: &StepRequest, now: i64) -> Result<Booking, Unplaced> {
        if self.max_steps > 0 && self.next_id >= self.max_steps {
            return Err(Unplaced::Refused(Unplaced::STEP_LIMIT.into()));
        }
        let need = Need::new(request, &self.job, self.cpus_per_core, &self.unconsumed);
        let refuse = |shortage: Shortage| Unplaced::Refused(shortage.to_string());
        let choice = Choice::new(request, &need, &self.nodes).map_err(refuse)?;
        let whole: Vec<Room> = self.nodes.iter().map(|node| Room::of(&node.share)).collect();
        let mut portions = choice.choose(&whole.iter().collect::<Vec<_>>()).map_err(refuse)?;
        if !request.overlap {
            let free: Vec<&Room> = self.nodes.iter().map(|node| &node.free).collect();
            portions = choice.choose(&free).map_err(|_| Unplaced::Busy)?;
        }
        let counts: Vec<u32> = portions.iter().map(|portion| portion.tasks).collect();
        let names: Vec<&str> = portions.iter().map(|portion| self.nodes[portion.node].share.node.as_str()).collect();
        let mut ranks = ranks::deal(request, &names, &counts);
        ranks.iter_mut().flatten().for_each(|rank| *rank = rank.saturating_add(request.first_rank));
        let share =
            |(portion, ranks): (&choice::Portion, Vec<u32>)| self.nodes[portion.node].step_share(ranks, &portion.room);
        let shares = portions.iter().zip(ranks).map(share).collect();
        let (name, origin) = (request.name.clone(), request.origin.clone());
        let plan = StepPlan { id: self.next_id, name, started: now, shares, origin };
        self.next_id += 1;
        portions.retain(|_| !request.overlap);
        portions.iter().for_each(|portion| self.nodes[portion.node].free.remove(&portion.room));
        Ok(Booking { plan, taken: portions.into_iter().map(|portion| (portion.node, portion.room)).collect() })
    }

    pub fn release(&mut self, id: u32) {
        for (place, room) in self.bookings.remove(&id).into_iter().flat_map(|booking| booking.taken) {
            self.nodes[place].free.add(room);
        }
    }
}

impl Node {
    fn step_share(&self, ranks: Vec<u32>, room: &Room) -> StepShare {
        StepShare {
            node: self.share.node.clone(),
            address: self.address.clone(),
            ranks,
            cpus: room.cpus.iter().copied().collect(),
            memory: room.memory,
            gres: room.gres.iter().filter(|gres| gres.count > 0).cloned().collect(),
        }
    }
}
