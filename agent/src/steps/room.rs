//! What a job has on one node, and how much of it a step's tasks take.

use std::collections::BTreeSet;

use muster_proto::pb::{self, GresCount, GresShare, MemoryScope};

use super::choice::Shortage;

/// More tasks than this on one node is a mistake, even under `--overcommit`.
const TASKS_PER_NODE: u32 = 4096;

/// All of a share, what is free of it, or what one step has. Its GRES are in the share's order.
#[derive(Clone, Debug, PartialEq)]
pub struct Room {
    /// Positions among the job's CPUs on the node.
    pub cpus: BTreeSet<u32>,
    pub memory: u64,
    pub gres: Vec<GresShare>,
}

impl Room {
    pub fn of(share: &pb::Share) -> Self {
        Self { cpus: (0..share.cpus).collect(), memory: share.memory, gres: share.gres.clone() }
    }

    pub fn remove(&mut self, part: &Self) {
        self.cpus.retain(|cpu| !part.cpus.contains(cpu));
        self.memory -= part.memory;
        for (gres, part) in self.gres.iter_mut().zip(&part.gres) {
            gres.count -= part.count;
            gres.devices.retain(|device| !part.devices.contains(device));
        }
    }

    pub fn add(&mut self, part: Self) {
        self.cpus.extend(part.cpus);
        self.memory += part.memory;
        for (gres, part) in self.gres.iter_mut().zip(part.gres) {
            gres.count += part.count;
            gres.devices.extend(part.devices);
            gres.devices.sort_unstable();
        }
    }

    pub fn count(&self, wanted: &GresCount) -> u64 {
        self.gres.iter().filter(|gres| is_kind(gres, wanted)).map(|gres| gres.count).sum()
    }
}

fn is_kind(gres: &GresShare, wanted: &GresCount) -> bool {
    gres.name == wanted.name && (wanted.model.is_empty() || gres.model == wanted.model)
}

/// What a step asks of each node that it uses.
pub struct Need {
    /// CPUs for each task.
    width: u32,
    exact: bool,
    overcommit: bool,
    tasks_per_node: u32,
    memory: pb::MemoryAmount,
    /// The step names no GRES, and so has all of the job's. An exact step leaves those that only came with
    /// an exclusive node.
    all_gres: bool,
    per_node: Vec<GresCount>,
    per_task: Vec<GresCount>,
    pub per_step: Vec<GresCount>,
}

impl Need {
    pub fn new(request: &pb::StepRequest, job: &pb::JobRequest, cpus_per_core: u32, free: &BTreeSet<String>) -> Self {
        let cpus = request.cpus_per_task.unwrap_or(1).max(1);
        // The threads that a task leaves idle are still its own.
        let threads = request.threads_per_core.or(job.threads_per_core).filter(|n| (1..cpus_per_core).contains(n));
        let job_names_gres = [job.gres_per_node(), job.gres_per_job(), job.gres_per_task(), job.gres_per_socket()]
            .iter()
            .any(|text| !text.is_empty());
        let lists = [&request.gres_per_node, &request.gres_per_task, &request.gres_per_step];
        let [per_node, per_task, per_step] = lists.map(|list| {
            let all = list.iter().flat_map(|list| &list.gres);
            all.filter(|gres| gres.count > 0 && !free.contains(&gres.name)).cloned().collect()
        });
        Self {
            width: threads.map_or(cpus, |threads| cpus.div_ceil(threads).saturating_mul(cpus_per_core)),
            exact: request.exact,
            overcommit: request.overcommit || job.overcommit(),
            tasks_per_node: request.tasks_per_node.unwrap_or(TASKS_PER_NODE).min(TASKS_PER_NODE),
            memory: request.memory.unwrap_or_default(),
            all_gres: lists.iter().all(|list| list.is_none()) && (job_names_gres || !request.exact),
            per_node,
            per_task,
            per_step,
        }
    }

    /// The most tasks that fit in `room`, which is part of `share`. That is at least one.
    pub fn capacity(&self, share: &pb::Share, room: &Room) -> Result<u32, Shortage> {
        let by_cpus = if self.overcommit { u32::MAX } else { room.cpus.len() as u32 / self.width };
        let mut most = by_cpus.min(self.tasks_per_node);
        for wanted in &self.per_task {
            most = most.min((room.count(wanted) / wanted.count).try_into().unwrap_or(u32::MAX).max(1));
        }
        self.take(share, room, 1, &[])?;
        // Memory may still limit it, and fewer tasks never need more.
        let counts: Vec<u32> = (1..=most).collect();
        Ok(counts.partition_point(|&tasks| self.take(share, room, tasks, &[]).is_ok()).max(1) as u32)
    }

    /// What so many tasks would have. `extra` is this node's part of the GRES that are counted per step.
    pub fn take(&self, share: &pb::Share, room: &Room, tasks: u32, extra: &[GresCount]) -> Result<Room, Shortage> {
        let needed = tasks.saturating_mul(self.width).min(if self.overcommit { share.cpus } else { u32::MAX });
        let count = if self.exact { needed } else { needed.max(share.cpus) } as usize;
        if room.cpus.len() < count {
            return Err(Shortage::Cpus);
        }
        let gres = self.take_gres(share, room, tasks, extra)?;
        let gpus: u64 = gres.iter().filter(|gres| gres.name == "gpu").map(|gres| gres.count).sum();
        let units = match self.memory.per() {
            MemoryScope::Node => 1,
            MemoryScope::Cpu => needed.into(),
            MemoryScope::Gpu => gpus,
        };
        let memory = match self.memory.mebibytes.saturating_mul(units) {
            _ if share.memory == 0 => 0,
            asked if asked > share.memory => return Err(Shortage::Memory),
            // That is the job's own figure, which every step inherits. It would keep any two apart.
            asked if asked == share.memory => 0,
            asked if asked > room.memory => return Err(Shortage::Memory),
            _ if !self.exact && self.memory.per() == MemoryScope::Cpu => {
                self.memory.mebibytes.saturating_mul(count as u64).min(room.memory)
            }
            asked => asked,
        };
        Ok(Room { cpus: room.cpus.iter().copied().take(count).collect(), memory, gres })
    }

    fn take_gres(
        &self,
        share: &pb::Share,
        room: &Room,
        tasks: u32,
        extra: &[GresCount],
    ) -> Result<Vec<GresShare>, Shortage> {
        if self.all_gres {
            let is_whole = room.gres.iter().zip(&share.gres).all(|(free, all)| free.count == all.count);
            return if is_whole { Ok(room.gres.clone()) } else { Err(Shortage::Gres) };
        }
        let none = |gres: &GresShare| GresShare { count: 0, devices: Vec::new(), ..gres.clone() };
        let mut taken: Vec<GresShare> = room.gres.iter().map(none).collect();
        let per_task = self.per_task.iter().map(|wanted| (wanted, wanted.count.saturating_mul(tasks.into())));
        let mut wants: Vec<_> =
            self.per_node.iter().chain(extra).map(|wanted| (wanted, wanted.count)).chain(per_task).collect();
        wants.sort_by_key(|(wanted, _)| wanted.model.is_empty());
        // Each is a least amount, so that `--gres=gpu:2 --gpus-per-task=1 -n2` is two GPUs and not four.
        for (wanted, count) in wants {
            let had: u64 = taken.iter().filter(|gres| is_kind(gres, wanted)).map(|gres| gres.count).sum();
            let mut left = count.saturating_sub(had);
            for (mine, free) in taken.iter_mut().zip(&room.gres).filter(|(_, free)| is_kind(free, wanted)) {
                let more = left.min(free.count - mine.count);
                (mine.count, left) = (mine.count + more, left - more);
                mine.devices = free.devices.iter().copied().take(mine.count as usize).collect();
            }
            if left > 0 {
                return Err(Shortage::Gres);
            }
        }
        Ok(taken)
    }
}
