//! Which of a step's CPUs and GPUs on a node each of its tasks gets.

mod cpus;
mod gpus;
mod layout;
mod report;
#[cfg(test)]
mod tests;

use std::io;

use muster_proto::pb::{StepShare, TaskBinding};
use nix::unistd::Pid;

use crate::cpus::threads_of;
use crate::{Confinement, CpuSet, LeafCgroup};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BindError {
    /// The first sentence is Slurm's.
    #[error(
        "CPU binding outside of job step allocation, allocated CPUs are: {mask}. \
         --cpu-bind asks for {asked}, and the step has {available} on this node"
    )]
    OutsideStep { mask: String, asked: String, available: String },
    #[error("--cpu-bind gives a task no CPU")]
    NoCpus,
    #[error("--gpu-bind asks for GPU {place}, but the step has only {count} on this node, counted from 0")]
    NoSuchGpu { place: u32, count: usize },
    #[error("the step was given CPU {position} of a job that has {count} on this node")]
    NoSuchPosition { position: u32, count: usize },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BoundTask {
    /// `None` leaves its affinity alone.
    pub cpus: Option<CpuSet>,
    /// The node's numbers for its GPUs.
    pub gpus: Vec<u32>,
    /// The same GPUs as `CUDA_VISIBLE_DEVICES` must name them.
    pub visible_gpus: Vec<u32>,
    /// `SLURM_CPU_BIND` and its three parts, or nothing.
    pub variables: Vec<(&'static str, String)>,
    cpu_report: Option<report::CpuReport>,
    gpu_report: Option<String>,
}

impl BoundTask {
    /// Puts the caller, a newly forked child that is still root if there is a leaf, in its cgroup and on its CPUs.
    pub fn enter(&self, leaf: Option<&LeafCgroup>) -> io::Result<()> {
        // In this order, since joining a cpuset resets the affinity.
        leaf.map_or(Ok(()), LeafCgroup::join)?;
        let Some(cpus) = &self.cpus else { return Ok(()) };
        let bound = cpus.set_as_affinity_of(Pid::from_raw(0));
        bound.map_err(|error| io::Error::other(format!("cannot bind to the CPUs {cpus}: {error}")))
    }

    /// The lines, if any, that `verbose` puts on the task's standard error.
    pub fn verbose_lines(&self, node: &str, pid: Pid) -> String {
        let cpus = self.cpu_report.as_ref().map(|report| report.line(node, self.cpus.as_ref(), pid));
        cpus.into_iter().chain(self.gpu_report.clone()).collect()
    }
}

impl Confinement {
    /// One task for each of `share.ranks`, in that order.
    pub fn bind(&self, share: &StepShare, binding: &TaskBinding) -> Result<Vec<BoundTask>, BindError> {
        let step_cpus = self.cpus_of(Some(share))?;
        let config = self.config.clone().unwrap_or_default();
        let bound = cpus::bind(&step_cpus, share.ranks.len(), binding, &config, self.mask_width)?;
        let variables = report::variables(&bound, self.mask_width);

        let gpus = self.gpus(&share.gres);
        let whole = threads_of(step_cpus);
        let task_cpus = Vec::from_iter(bound.tasks.iter().map(|cpus| cpus.as_ref().unwrap_or(&whole)));
        let gpu_binding = binding.gpus.clone().unwrap_or_default();
        let task_gpus = gpus::bind(&gpus, &task_cpus, &gpu_binding)?;

        let task = |(local, places): (usize, Vec<usize>)| BoundTask {
            cpus: bound.tasks[local].clone(),
            gpus: places.iter().map(|place| gpus[*place].number).collect(),
            visible_gpus: places.iter().map(|place| gpus[*place].visible).collect(),
            variables: variables.clone(),
            cpu_report: bound.verbose.then(|| report::CpuReport { kind: bound.kind, rank: share.ranks[local], local }),
            gpu_report: (gpu_binding.verbose && !gpus.is_empty()).then(|| report::gpu_line(&gpus, &places)),
        };
        Ok(task_gpus.into_iter().enumerate().map(task).collect())
    }

    /// For a process that has all that the run has here: the script, `salloc`'s shell or an adopted login.
    pub fn bind_whole(&self) -> BoundTask {
        let gpus = self.gpus(&self.gres);
        BoundTask {
            cpus: self.config.as_ref().is_some_and(|config| config.bind_tasks).then(|| self.cpus()),
            gpus: gpus.iter().map(|gpu| gpu.number).collect(),
            visible_gpus: gpus.iter().map(|gpu| gpu.visible).collect(),
            ..BoundTask::default()
        }
    }
}
