//! The CPUs, memory and GRES that a part of a job takes on one node.

use muster_proto::pb::{self, CpuUnit, MemoryScope};

use super::{Amounts, Fit, Room};
use crate::demand::{GPU, GresNeed};
use crate::occupancy::Booking;
use crate::site::usable_memory;

/// Wider than any node's, so that an absurd request merely fails to fit.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub cpus: u64,
    pub memory: u64,
}

/// So much of one node.
#[derive(Clone, Copy, Debug, Default)]
pub struct Piece {
    pub cpus: u64,
    pub memory: u64,
    pub gpus: u64,
    pub is_whole: bool,
}

impl Piece {
    pub fn holds(&self, other: &Self) -> bool {
        self.cpus >= other.cpus
            && self.memory >= other.memory
            && self.gpus >= other.gpus
            && self.is_whole >= other.is_whole
    }
}

impl Fit<'_> {
    /// No node of any kind is of use to the job with less than this.
    pub fn least_piece(&self) -> Piece {
        let demand = self.demand;
        let tasks = if demand.overcommit { 1 } else { self.tasks(&self.least) };
        let cpus = tasks.saturating_mul(demand.cpus_per_task.unwrap_or(1).into()).max(demand.min_cpus_per_node.into());
        let gpus = demand.gres.iter().filter(|need| need.name == GPU).map(|need| {
            need.per_node.max(need.per_slot.saturating_mul(self.least[0])).max(need.per_socket).max(need.per_job.min(1))
        });
        let gpus = gpus.max().unwrap_or(0);
        let memory = self.terms.memory.filter(|_| self.site.selection.books_memory).map_or(0, |memory| {
            memory.mebibytes.saturating_mul(match memory.per {
                MemoryScope::Node => 1,
                MemoryScope::Cpu => cpus,
                MemoryScope::Gpu => gpus,
            })
        });
        Piece { cpus, memory, gpus, is_whole: self.terms.whole_nodes }
    }

    pub(super) fn tasks(&self, part: &Amounts) -> u64 {
        part[0].saturating_mul(self.demand.counts.tasks_per_slot.into())
    }

    fn gres(&self, node: &pb::NodeConfig, part: &Amounts) -> impl Iterator<Item = (&GresNeed, u64)> {
        let (slots, sockets) = (part[0], u64::from(node.sockets.max(1)));
        let mut of_job = part[1..].iter().copied();
        self.demand.gres.iter().map(move |need| {
            let share = if need.per_job > 0 { of_job.next().unwrap_or(0) } else { 0 };
            let scaled = need.per_slot.saturating_mul(slots).max(need.per_socket.saturating_mul(sockets));
            (need, need.per_node.max(scaled).max(share))
        })
    }

    /// The smallest piece of the job that its user could expect any node to hold.
    pub fn smallest_piece(&self, node: &pb::NodeConfig) -> Size {
        self.size(node, &self.smallest_part())
    }

    /// The tasks of that piece.
    pub fn fewest_tasks(&self) -> u64 {
        self.tasks(&self.smallest_part())
    }

    fn smallest_part(&self) -> Amounts {
        let mut part = [1; _];
        part[0] = if self.demand.counts.slots.is_some() { 1 } else { self.least[0] };
        part
    }

    pub(super) fn size(&self, node: &pb::NodeConfig, part: &Amounts) -> Size {
        let (demand, terms) = (self.demand, self.terms);
        let node_cpus = u64::from(node.cpus);
        let sockets = u64::from(node.sockets.max(1));
        let cores = sockets * u64::from(node.cores_per_socket);
        // A node may count cores as its CPUs, whatever threads it has.
        let threads = if node_cpus > cores { u64::from(node.threads_per_core.max(1)) } else { 1 };
        let used_threads = demand.threads_per_core.map_or(threads, |wanted| threads.min(wanted.into()));
        let by_site = self.site.selection.one_task_per_core.then_some(1);
        let tasks_per_core =
            demand.layout.tasks_per_core.or(by_site).map(u64::from).filter(|&most| most < used_threads);
        let unit = self.site.selection.unit();
        let granule = match unit {
            CpuUnit::Thread if used_threads == threads => 1,
            CpuUnit::Socket => (node_cpus / sockets).max(1),
            _ => threads,
        };
        let round_up = |cpus: u64| cpus.div_ceil(granule).saturating_mul(granule);

        let gpus = self.gres(node, part).filter(|(need, _)| need.name == GPU);
        let gpus = gpus.fold(0, |sum: u64, (_, count)| sum.saturating_add(count));
        let mut per_task = u64::from(demand.cpus_per_task.unwrap_or(1));
        if tasks_per_core == Some(1) {
            per_task = per_task.next_multiple_of(used_threads);
        }
        let tasks = if demand.overcommit { 1 } else { self.tasks(part) };
        let asked = (tasks.saturating_mul(per_task))
            .max(tasks_per_core.map_or(0, |most| tasks.div_ceil(most).saturating_mul(used_threads)))
            .max(gpus.saturating_mul(terms.cpus_per_gpu.into()))
            .max(demand.min_cpus_per_node.into());
        let mut cpus =
            round_up(if used_threads < threads { asked.div_ceil(used_threads).saturating_mul(threads) } else { asked });
        if let Some(most) = demand.layout.tasks_per_socket.filter(|_| unit == CpuUnit::Socket) {
            cpus = cpus.max(tasks.div_ceil(most.into()).saturating_mul(granule));
        }

        let per_cpu_limit = terms.max_memory_per(MemoryScope::Cpu);
        let most_memory = usable_memory(node)
            .min(terms.max_memory_per(MemoryScope::Node).unwrap_or(u64::MAX))
            .min(per_cpu_limit.map_or(u64::MAX, |limit| limit.saturating_mul(node_cpus)));
        let memory_for = |cpus: u64| match terms.memory.filter(|memory| memory.mebibytes > 0) {
            None => most_memory,
            Some(memory) => memory.mebibytes.saturating_mul(match memory.per {
                MemoryScope::Node => 1,
                MemoryScope::Cpu => cpus.saturating_mul(used_threads) / threads,
                MemoryScope::Gpu => gpus,
            }),
        };
        let mut memory = memory_for(cpus);
        // As in Slurm, a job over MaxMemPerCPU pays in CPUs.
        if let Some(limit) = per_cpu_limit {
            cpus = cpus.max(round_up(memory.div_ceil(limit)));
        }
        if terms.whole_nodes {
            cpus = cpus.max(node_cpus);
            memory = memory.max(memory_for(node_cpus).min(most_memory));
        }
        Size { cpus, memory }
    }

    /// GRES are never shared, so a node that is shared by CPU is not taken whole.
    fn takes_all_gres(&self) -> bool {
        self.terms.whole_nodes && self.terms.ways == 1
    }

    pub(super) fn holds(&self, node: &pb::NodeConfig, room: &Room, part: &Amounts) -> bool {
        let present = || node.gres.iter().zip(&room.gres);
        let has_gres = self.gres(node, part).all(|(need, _)| {
            // A need for any model competes with those that name one.
            let wanted = self.gres(node, part).filter(|(other, _)| need.matches(&other.name, &other.model));
            let free = present().filter(|(gres, _)| need.matches(&gres.name, &gres.model));
            wanted.map(|(_, count)| u128::from(count)).sum::<u128>() <= free.map(|(_, &free)| u128::from(free)).sum()
        });
        if !has_gres || (self.takes_all_gres() && present().any(|(gres, &free)| free < gres.count)) {
            return false;
        }
        let size = self.size(node, part);
        let memory = if self.site.selection.books_memory { room.memory } else { usable_memory(node) };
        self.tasks(part) <= self.demand.layout.most_tasks(node)
            && size.cpus <= room.cpus.min(self.terms.max_cpus_per_node.unwrap_or(u32::MAX)).into()
            && size.memory <= memory.min(self.terms.max_memory_per(MemoryScope::Node).unwrap_or(u64::MAX))
    }

    pub(super) fn booking(&self, node: &pb::NodeConfig, room: Room, part: &Amounts, uid: u32) -> Option<Booking> {
        if !self.holds(node, &room, part) {
            return None;
        }
        let mut left = room.gres.clone();
        for (need, mut count) in self.gres(node, part) {
            let mut models: Vec<usize> =
                (0..left.len()).filter(|&at| need.matches(&node.gres[at].name, &node.gres[at].model)).collect();
            // One model is better than a mixture, and the scarcest that will do leaves the most use.
            models.sort_by_key(|&at| (left[at] < count, left[at]));
            for at in models {
                let taken = count.min(left[at]);
                left[at] -= taken;
                count -= taken;
            }
        }
        if self.takes_all_gres() {
            left.fill(0);
        }
        let taken = room.gres.iter().zip(left).map(|(free, left)| free - left).enumerate();
        let size = self.size(node, part);
        Some(Booking {
            uid,
            exclusive_user: self.terms.exclusive_user,
            cpus: size.cpus.try_into().ok()?,
            ways: self.terms.ways,
            memory: if self.site.selection.books_memory { size.memory } else { 0 },
            gres: taken.filter(|&(at, count)| count > 0 && !node.gres[at].no_consume).collect(),
        })
    }
}
