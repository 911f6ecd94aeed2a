//! What srun's options ask of the node that places the step, and of those that start its tasks.

use muster_proto::UNLIMITED;
use muster_proto::pb::{CpuBindingKind, Distribution, GpuBinding, GpuBindingKind, GresList, JobRequest};

use super::Srun;
use crate::options::Error;
use crate::options::layout::Hint;
use crate::{errors, request};

impl Srun {
    pub(super) fn fill_step(&mut self) -> Result<(), Error> {
        let (job, step) = (&self.job, &mut self.step);
        let request = &job.request;
        let distribution = job.distribution.unwrap_or_default();
        step.distribution = distribution.nodes.map(Into::into);
        step.plane_size = distribution.plane_size;
        step.tasks = request.tasks;
        step.tasks_per_node = request.tasks_per_node;
        step.cpus_per_task = request.cpus_per_task;
        step.threads_per_core = request.threads_per_core;
        step.overcommit = request.overcommit();
        step.gres_per_task = gres(&request.gres_per_task)?;
        let is_exclusive = self.job_id.is_some() && job.given.contains_key("exclusive");
        step.overlap &= !job.is_explicit("exclusive");
        step.exact = (step.exact || is_exclusive || step.cpus_per_task.is_some()) && !self.whole;
        step.exact |= job.is_explicit("exact");
        if self.job_id.is_none() {
            // The job is made to measure, so the step takes its nodes, memory and GRES as they come.
            step.excluded_nodes.clear();
            if distribution.nodes != Some(Distribution::Arbitrary) {
                step.required_nodes.clear();
            }
            return Ok(());
        }
        (step.min_nodes, step.max_nodes) = (request.min_nodes, request.max_nodes);
        step.nodes_are_inherited = job.is_inherited("nodes");

        step.memory = request.memory;
        step.gres_per_node = gres(&request.gres_per_node)?;
        step.gres_per_step = gres(&request.gres_per_job)?;
        self.scale_by_gpus();
        Ok(())
    }

    /// A step is asked for in tasks and CPUs, so `--ntasks-per-gpu` and `--cpus-per-gpu` are worked out here.
    fn scale_by_gpus(&mut self) {
        let (job, step) = (&mut self.job, &mut self.step);
        let (per_task, per_node, in_all) =
            (gpus(&step.gres_per_task), gpus(&step.gres_per_node), gpus(&step.gres_per_step));
        if let Some(tasks) = job.request.tasks_per_gpu
            && !job.is_explicit("ntasks")
            && per_node.or(in_all).is_some()
        {
            step.tasks = in_all.map(|gpus| gpus.saturating_mul(tasks));
            step.tasks_per_node = per_node.map(|gpus| gpus.saturating_mul(tasks));
        }
        let Some(cpus) = job.request.cpus_per_gpu else { return };
        let in_all = in_all.or(per_node.zip(step.min_nodes).map(|(gpus, nodes)| gpus.saturating_mul(nodes)));
        let share = |(gpus, tasks): (u32, u32)| (gpus.saturating_mul(cpus) / tasks).max(1);
        let shares = [(per_task, Some(1)), (per_node, step.tasks_per_node), (in_all, step.tasks.or(step.min_nodes))];
        step.cpus_per_task = shares.into_iter().find_map(|(gpus, tasks)| gpus.zip(tasks).map(share));
        match step.cpus_per_task {
            Some(_) => step.exact = !self.whole,
            None => {
                job.warnings.push("--cpus-per-gpu has no effect: the step does not say how many GPUs it needs".into())
            }
        }
    }

    pub(super) fn fill_launch(&mut self) {
        let (job, launch) = (&self.job, &mut self.launch);
        if self.job_id.is_some() {
            launch.time_limit = job.request.time_limit.filter(|&limit| limit != UNLIMITED).unwrap_or(0);
            launch.warning_signal = job.request.warning_signal;
        }
        let binding = launch.binding.get_or_insert_default();
        binding.cpus_per_task = self.step.cpus_per_task;
        binding.threads_per_core = self.step.threads_per_core;
        let fills = job.distribution.and_then(|distribution| distribution.fills_sockets);
        (binding.fills_sockets, binding.cycles_sockets) = (fills == Some(true), fills == Some(false));
        let hinted = match job.hint {
            Some(Hint::ComputeBound | Hint::MemoryBound) => Some(CpuBindingKind::Cores),
            Some(Hint::Multithread | Hint::NoMultithread) => Some(CpuBindingKind::Threads),
            None => job.request.threads_per_core.map(|_| CpuBindingKind::Threads),
        };
        if let Some(kind) = hinted
            && binding.cpus.as_ref().is_none_or(|cpus| cpus.kind() == CpuBindingKind::Auto)
        {
            binding.cpus.get_or_insert_default().set_kind(kind);
        }
        let counted = |kind: GpuBindingKind| move |count| GpuBinding { kind: kind.into(), count, ..Default::default() };
        binding.gpus = (job.gpu_binding.clone())
            .or(gpus(&self.step.gres_per_task).map(counted(GpuBindingKind::PerTask)))
            .or(job.request.tasks_per_gpu.map(counted(GpuBindingKind::Single)));
    }
}

fn gres(text: &Option<String>) -> Result<Option<GresList>, Error> {
    let parsed = request::parse(&JobRequest { gres_per_node: text.clone(), ..Default::default() });
    let invalid = |refusal: muster_proto::pb::Refusal| {
        Error::Failed(format!("{}\n{}", errors::text(&refusal), refusal.details.join("\n")))
    };
    Ok(parsed.map_err(invalid)?.gres_per_node)
}

/// How many GPUs a list has, if it has any.
fn gpus(list: &Option<GresList>) -> Option<u32> {
    let counts = list.as_ref()?.gres.iter().filter(|gres| gres.name == "gpu").map(|gres| gres.count);
    counts.reduce(u64::saturating_add).map(|count| count.try_into().unwrap_or(u32::MAX))
}
