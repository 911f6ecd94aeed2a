//! Settles how many nodes and tasks a step has. What it inherits from its job gives way to its options.

use std::fs;

use itertools::Itertools;
use muster_proto::limits;
use muster_proto::pb::Distribution;

use super::Srun;
use crate::options::{Context, Error, JobOptions, node_file};
use crate::size::parse_digits;
use crate::{hostlist, multi_prog};

impl Srun {
    pub(super) fn reconcile_sizes(&mut self, context: Context) -> Result<(), Error> {
        self.read_node_lists(context)?;
        self.count_programs();
        if self.job_id.is_some() && !self.job.test_only {
            drop_layout(&mut self.job);
        }
        drop_overridden(&mut self.job);
        fit_tasks_per_node(&mut self.job);
        self.fit_node_list();
        Ok(())
    }

    fn read_node_lists(&mut self, context: Context) -> Result<(), Error> {
        let job = &mut self.job;
        if let (None, Some(path)) = (&job.request.required_nodes, context.variable("SLURM_HOSTFILE")) {
            job.request.required_nodes = Some(if path.contains('/') { path } else { format!("./{path}") });
            job.distribution.get_or_insert_default().nodes = Some(Distribution::Arbitrary);
        }
        self.step.excluded_nodes = names(&mut job.request.excluded_nodes)?;
        let mut listed = names(&mut job.request.required_nodes)?;
        if job.distribution.is_some_and(|distribution| distribution.nodes == Some(Distribution::Arbitrary)) {
            let tasks = job.request.tasks.filter(|_| job.is_explicit("ntasks")).unwrap_or(listed.len() as u32);
            if listed.is_empty() || listed.len() < tasks as usize {
                let fault = "--distribution=arbitrary needs a node for each task, in --nodelist or SLURM_HOSTFILE";
                return Err(Error::Failed(fault.into()));
            }
            listed.truncate(tasks as usize);
            let nodes = Some(listed.iter().unique().count() as u32);
            (job.request.min_nodes, job.request.max_nodes, job.request.tasks) = (nodes, nodes, Some(tasks));
            job.request.tasks_per_node = None;
            ["nodes", "ntasks"].into_iter().for_each(|option| job.forget(option));
            self.step.required_nodes = listed;
        } else {
            self.step.required_nodes = listed.into_iter().unique().collect();
        }
        Ok(())
    }

    /// Without a count, a step has as many tasks as its `--multi-prog` file names. A pipe is left
    /// for its one reading.
    fn count_programs(&mut self) {
        let request = &mut self.job.request;
        if self.multi_prog
            && request.tasks.or(request.tasks_per_node).is_none()
            && let Some(path) = self.command.first()
            && fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() <= multi_prog::FILE_BYTES as u64)
        {
            request.tasks = fs::read(path).ok().and_then(|content| multi_prog::task_count(&content));
        }
    }

    /// A list of more nodes than the step can use is cut short.
    fn fit_node_list(&mut self) {
        let (job, listed) = (&mut self.job, &mut self.step.required_nodes);
        let count = listed.iter().unique().count() as u32;
        if count == 0 {
            return;
        }
        let most = job.request.max_nodes.filter(|_| job.is_explicit("nodes")).unwrap_or(count);
        if count > most {
            job.warnings.push(format!("the node list names {count} nodes, of which --nodes allows the first {most}"));
            listed.truncate(most as usize);
        }
        let count = count.min(most);
        if job.request.max_nodes.is_some_and(|most| most < count) {
            job.forget("nodes");
            (job.request.min_nodes, job.request.max_nodes) = (None, None);
        }
        if job.request.min_nodes.is_none() {
            job.request.min_nodes = Some(count);
            job.request.max_nodes = Some(count).filter(|_| job.request.tasks.is_none_or(|tasks| tasks <= count));
        }
        match job.request.tasks.filter(|&tasks| tasks < count) {
            Some(_) if job.is_inherited("ntasks") => job.request.tasks = None,
            Some(tasks) => listed.truncate(tasks as usize),
            None => {}
        }
        job.request.required_nodes = Some(hostlist::compress(listed.iter().unique()));
    }
}

/// The nodes of a list or a file, with its repeats. `NAME*N` is a name N times.
fn names(list: &mut Option<String>) -> Result<Vec<String>, Error> {
    let Some(list) = list else { return Ok(Vec::new()) };
    node_file::expand(list)?;
    let invalid = |fault: String| Error::Failed(format!("Invalid node list: {fault}"));
    let (mut names, mut room) = (Vec::new(), limits::REQUEST_BYTES);
    for entry in hostlist::entries(list) {
        let counted = entry.split_once('*').and_then(|(entry, times)| Some((entry, parse_digits(times)?)));
        let (entry, times): (_, usize) = counted.unwrap_or((entry, 1));
        for name in hostlist::expand_within(entry, limits::REQUEST_BYTES).map_err(|error| invalid(error.to_string()))? {
            let too_long = || invalid(format!("it expands to over {} MiB", limits::REQUEST_BYTES >> 20));
            room = room.checked_sub(name.len().max(1).saturating_mul(times.max(1))).ok_or_else(too_long)?;
            names.extend(std::iter::repeat_n(name, times));
        }
    }
    Ok(names)
}

/// As in Slurm, sockets and cores shape an allocation, and not a step in one.
fn drop_layout(job: &mut JobOptions) {
    let request = &mut job.request;
    (request.sockets_per_node, request.cores_per_socket, request.tasks_per_core) = (None, None, None);
    if !job.given.contains_key("threads-per-core") {
        request.threads_per_core = None;
    }
    ["extra-node-info", "ntasks-per-core"].into_iter().for_each(|option| job.forget(option));
}

/// Takes back each inherited value that an option contradicts.
fn drop_overridden(job: &mut JobOptions) {
    let yields = |job: &mut JobOptions, option, to: &[&str]| {
        let yields = job.is_inherited(option) && to.iter().any(|other| job.is_explicit(other));
        if yields {
            job.forget(option);
        }
        yields
    };
    if yields(job, "gpus-per-task", &["gres", "gpus", "gpus-per-node", "ntasks-per-gpu", "external-launcher"]) {
        job.request.gres_per_task = None;
    }
    if yields(job, "ntasks-per-gpu", &["gpus-per-task", "gpus-per-socket", "ntasks-per-node", "external-launcher"]) {
        job.request.tasks_per_gpu = None;
    }
    if yields(job, "ntasks-per-core", &["hint"]) {
        job.request.tasks_per_core = None;
    }
    if yields(job, "cpus-per-gpu", &["cpus-per-task"]) {
        job.request.cpus_per_gpu = None;
    }
    if yields(job, "cpus-per-task", &["cpus-per-gpu", "external-launcher"]) {
        job.request.cpus_per_task = None;
    }
    if yields(job, "threads-per-core", &["hint"]) {
        job.request.threads_per_core = None;
    }
    // An outer step leaves its own tasks per node beside the job's tasks per GPU.
    if job.is_inherited("ntasks-per-node") && job.request.tasks_per_gpu.is_some() {
        job.forget("ntasks-per-node");
        job.request.tasks_per_node = None;
    }
    let (tasks, nodes) = (job.request.tasks, job.request.min_nodes);
    let follows_nodes = job.request.tasks_per_node.is_some() || tasks < nodes;
    if yields(job, "ntasks", &["ntasks-per-node"]) || (follows_nodes && yields(job, "ntasks", &["nodes"])) {
        job.request.tasks = None;
    }
}

/// Beside a number of tasks, an inherited number per node counts only if the two agree, and an
/// option only if the tasks fit.
fn fit_tasks_per_node(job: &mut JobOptions) {
    let request = &job.request;
    let (Some(tasks), Some(per_node), Some(nodes)) = (request.tasks, request.tasks_per_node, request.max_nodes) else {
        return;
    };
    let room = per_node.saturating_mul(nodes);
    if job.is_inherited("ntasks-per-node") && room != tasks {
        job.request.tasks_per_node = None;
    } else if room < tasks {
        job.request.tasks_per_node = None;
        job.warnings.push(format!(
            "can't honor --ntasks-per-node set to {per_node} which doesn't match the requested tasks {tasks} \
             with the number of requested nodes {nodes}. Ignoring --ntasks-per-node."
        ));
    }
}
