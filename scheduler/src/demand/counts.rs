//! How many nodes and tasks a job has, worked out from all the options that imply them.

use muster_proto::pb::{self, Cause};

use super::gres::{self, GPU, GresNeed};
use super::positive;
use crate::site::Site;

/// Tasks are laid out in slots. A slot is one task, or with `--ntasks-per-gpu` the tasks of one GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Counts {
    pub min_nodes: u32,
    pub max_nodes: u32,
    /// The user gave a range or `--spread-job`, and wants as many nodes as can be had.
    pub spread: bool,
    /// If None, each node has `slots_per_node`.
    pub slots: Option<u32>,
    /// With `slots`, a maximum.
    pub slots_per_node: u32,
    pub tasks_per_slot: u32,
}

impl Counts {
    /// Also restates in `gres` whatever follows from the counts.
    pub(super) fn new(
        request: &pb::JobRequest,
        required_nodes: usize,
        gres: &mut Vec<GresNeed>,
        site: &Site,
    ) -> Result<Self, pb::Refusal> {
        let asked_max = positive(request.max_nodes);
        let (mut min_nodes, mut max_nodes) = (request.min_nodes().max(1), asked_max.unwrap_or(u32::MAX));
        if min_nodes > max_nodes {
            return Err(Cause::InvalidNodeCount
                .because(format!("the minimum of {min_nodes} nodes is more than the maximum of {max_nodes}")));
        }
        let mut tasks = Tasks { slots: positive(request.tasks), per_node: positive(request.tasks_per_node) };
        // As in Slurm, nodes that would have no task are given up.
        min_nodes = min_nodes.min(tasks.slots.unwrap_or(u32::MAX));
        min_nodes = min_nodes.max(narrow(required_nodes as u64));

        let tasks_per_slot = positive(request.tasks_per_gpu);
        if let Some(per_gpu) = tasks_per_slot {
            tasks = tasks.by_gpu(per_gpu, gres, site)?;
        }
        for need in gres {
            if need.per_job > 0 && need.per_node > 0 {
                let nodes = quotient(need, need.per_node, "node")?;
                (min_nodes, max_nodes) = (min_nodes.max(nodes), max_nodes.min(nodes));
            }
            if need.per_job > 0 && need.per_slot > 0 {
                tasks.fix(quotient(need, need.per_slot, "task")?)?;
            }
            if need.per_node > 0 || need.per_slot > 0 {
                need.per_job = 0;
            } else if need.per_job > 0 {
                max_nodes = max_nodes.min(narrow(need.per_job));
            }
            if let Some(most) = need.per_node.checked_div(need.per_slot).filter(|_| need.per_node > 0).map(narrow) {
                if most < tasks.per_node.unwrap_or(1) {
                    return Err(Cause::InvalidGres
                        .because(format!("a node's tasks need more {} than was asked for per node", need.name)));
                }
                tasks.per_node = tasks.per_node.or(tasks.slots.and(Some(most)));
            }
        }

        if let Some(slots) = tasks.slots {
            max_nodes = max_nodes.min(slots);
            if let Some(per_node) = tasks.per_node {
                let fewest = slots.div_ceil(per_node);
                if fewest > max_nodes {
                    return Err(Cause::InvalidTaskCount
                        .because(format!("{slots} tasks at {per_node} a node need more nodes than {max_nodes}")));
                }
                min_nodes = min_nodes.max(fewest);
                if asked_max.is_none() && request.tasks_per_node() > 0 {
                    max_nodes = max_nodes.min(min_nodes);
                }
            }
        }
        if min_nodes > max_nodes {
            return Err(Cause::InvalidNodeCount.because(format!(
                "the job needs {min_nodes} nodes, but its node, task and GRES counts allow only {max_nodes}"
            )));
        }
        let wants_most = asked_max.is_some() || (request.spread() && tasks.slots.is_some());
        Ok(Self {
            min_nodes,
            max_nodes,
            spread: wants_most && !request.fewest_nodes() && min_nodes < max_nodes,
            slots: tasks.slots,
            slots_per_node: tasks.per_node.or(tasks.slots).unwrap_or(1),
            tasks_per_slot: tasks_per_slot.unwrap_or(1),
        })
    }

    /// The slots of a job on so many nodes.
    pub fn slots_on(&self, nodes: u32) -> u32 {
        self.slots.unwrap_or(nodes.saturating_mul(self.slots_per_node))
    }
}

struct Tasks {
    slots: Option<u32>,
    per_node: Option<u32>,
}

impl Tasks {
    fn fix(&mut self, slots: u32) -> Result<(), pb::Refusal> {
        if self.slots.replace(slots).is_some_and(|asked| asked != slots) {
            return Err(Cause::InvalidGres.because("the task count does not agree with the GRES counts"));
        }
        Ok(())
    }

    /// Recounts in slots of one GPU each.
    fn by_gpu(self, per_gpu: u32, gres: &mut Vec<GresNeed>, site: &Site) -> Result<Self, pb::Refusal> {
        let refuse = |why: &str| Cause::InvalidGres.because(format!("--ntasks-per-gpu {why}"));
        let in_slots = |tasks: Option<u32>| match tasks {
            Some(tasks) if tasks % per_gpu != 0 => Err(refuse("does not divide the task count")),
            _ => Ok(tasks.map(|tasks| tasks / per_gpu)),
        };
        let (slots, per_node) = (in_slots(self.slots)?, in_slots(self.per_node)?);
        if !gres.iter().any(|need| need.name == GPU) {
            gres::check_name(GPU, site)?;
            slots.or(per_node).ok_or_else(|| refuse("needs a count of tasks or of GPUs"))?;
            gres.push(GresNeed { name: GPU.into(), ..GresNeed::default() });
        }
        gres.iter_mut().for_each(|need| need.per_slot = need.per_slot.saturating_mul(per_gpu.into()));
        let mut gpus = gres.iter_mut().filter(|need| need.name == GPU);
        let (Some(gpu @ GresNeed { per_slot: 0, per_socket: 0, .. }), None) = (gpus.next(), gpus.next()) else {
            return Err(refuse("needs one kind of GPU, counted per job or per node"));
        };
        gpu.per_slot = 1;
        Ok(Self { slots, per_node: per_node.or(positive(Some(narrow(gpu.per_node)))) })
    }
}

fn quotient(need: &GresNeed, each: u64, of: &str) -> Result<u32, pb::Refusal> {
    let GresNeed { name, per_job, .. } = need;
    if !per_job.is_multiple_of(each) {
        return Err(Cause::InvalidGres.because(format!("{per_job} {name} in all is not a multiple of {each} per {of}")));
    }
    Ok(narrow(per_job / each))
}

fn narrow(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
