//! A job's options as they add up, and the checks that span several of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

use itertools::Itertools;
use muster_proto::pb::{GpuBinding, JobKind, JobRequest, MemoryAmount, MemoryScope};

use super::layout::{Distribution, Hint};
use super::values::Arg;
use super::{Context, Error};

/// The variables that carry a job's options to its steps, where the request does not.
const PASSED: &[(&str, &str)] = &[
    ("SLURM_DISTRIBUTION", "distribution"),
    ("SLURM_GPU_BIND", "gpu-bind"),
    ("SLURM_GPU_FREQ", "gpu-freq"),
    ("SLURM_GPUS_PER_NODE", "gpus-per-node"),
    ("SLURM_HINT", "hint"),
    ("SLURM_MEM_BIND", "mem-bind"),
    ("SLURM_NTASKS_PER_CORE", "ntasks-per-core"),
    ("SLURM_NTASKS_PER_SOCKET", "ntasks-per-socket"),
];

#[derive(Debug, Default)]
pub struct JobOptions {
    pub request: JobRequest,
    pub wrap: Option<OsString>,
    pub export: Option<OsString>,
    pub export_file: Option<String>,
    /// The resource limits that `--propagate` names.
    pub propagate: Option<Vec<String>>,
    pub clusters: Option<String>,
    pub help: bool,
    pub version: bool,
    pub quiet: bool,
    pub verbose: bool,
    pub parsable: bool,
    pub test_only: bool,
    pub wait: bool,
    pub ignore_pbs: bool,
    /// Printed as an error, though the job is submitted.
    pub complaint: Option<&'static str>,
    pub warnings: Vec<String>,
    /// The last value of every option that was given.
    pub given: BTreeMap<&'static str, String>,
    pub(super) gpus_per_node: Option<String>,
    pub(super) hint: Option<Hint>,
    pub(super) distribution: Option<Distribution>,
    pub(super) gpu_binding: Option<GpuBinding>,
    /// Variables to set in the job's environment, or to remove from it.
    pub(super) for_steps: Vec<(String, Option<String>)>,
    explicit: BTreeSet<&'static str>,
    /// The amount for each scope, and whether a variable set it.
    memory: BTreeMap<MemoryScope, (u64, bool)>,
    /// Options without effect, by the reason.
    ignored: BTreeMap<&'static str, Vec<&'static str>>,
}

impl AsMut<Self> for JobOptions {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}

impl JobOptions {
    pub(super) fn note(&mut self, arg: &Arg) {
        self.given.insert(arg.option, arg.value.unwrap_or_default().to_string_lossy().into_owned());
        if !arg.from_variable {
            self.explicit.insert(arg.option);
        }
    }

    pub(super) fn ignore(&mut self, option: &'static str, reason: &'static str) {
        self.ignored.entry(reason).or_default().push(option);
    }

    /// Whether the option itself was given, and not only a variable that stands for it.
    pub(super) fn is_explicit(&self, option: &str) -> bool {
        self.explicit.contains(option)
    }

    pub(super) fn is_inherited(&self, option: &str) -> bool {
        self.given.contains_key(option) && !self.is_explicit(option)
    }

    /// Sets `for_steps`. What the submitter's own job was given for its steps is not for this one's.
    pub(super) fn pass_to_steps(&mut self, context: Context) {
        let in_job = context.variable("SLURM_JOB_ID").is_some();
        let plane = self.distribution.map(|distribution| distribution.plane_size).filter(|&size| size > 0);
        let passed = PASSED.iter().map(|&(name, option)| (name, self.given.get(option).cloned()));
        let open_mode = self.given.get("open-mode").map(|mode| mode.to_lowercase().chars().take(1).collect());
        let passed = passed
            .chain([("SLURM_DIST_PLANESIZE", plane.map(|size| size.to_string())), ("SLURM_OPEN_MODE", open_mode)]);
        self.for_steps =
            passed.filter(|(_, value)| in_job || value.is_some()).map(|(name, value)| (name.into(), value)).collect();
    }

    pub(super) fn set_memory(&mut self, scope: MemoryScope, arg: &Arg) -> Result<(), Error> {
        self.memory.insert(scope, (arg.size()?, arg.from_variable));
        Ok(())
    }

    /// Takes back what a variable set.
    pub(super) fn forget(&mut self, option: &str) {
        self.given.remove(option);
    }

    /// Completes the request once every option is in.
    pub(super) fn finish(&mut self) -> Result<(), Error> {
        let layout = self
            .given
            .get("distribution")
            .filter(|_| self.is_explicit("distribution"))
            .map(|text| text.to_ascii_lowercase());
        if layout.is_some_and(|text| text.split(',').any(|part| part == "pack") || text.split(':').count() > 2) {
            self.warnings.push("--distribution's Pack and its third part have no effect".into());
        }
        self.finish_memory()?;
        let request = &mut self.request;
        if request.cpus_per_gpu.is_some() && request.cpus_per_task.is_some() {
            let fault = "--cpus-per-gpu is mutually exclusive with --cpus-per-task";
            return Err(Error::Failed(format!("{fault}\nInvalid generic resource (gres) specification")));
        }
        if request.kind() != JobKind::Batch && request.warning_signal.is_some_and(|signal| signal.batch) {
            return Err(Error::Invalid(
                "Invalid --signal specification\nonly sbatch has a script for B: to signal".into(),
            ));
        }
        if request.tasks_per_gpu.is_some() {
            let others = ["gpus-per-task", "gpus-per-socket", "ntasks-per-node"];
            if let Some(other) = others.iter().find(|other| self.given.contains_key(*other)) {
                return Err(Error::Fatal(format!("--ntasks-per-gpu is mutually exclusive with --{other}")));
            }
        }
        if let Some(gpus) = self.gpus_per_node.take() {
            request.gres_per_node = Some(request.gres_per_node.take().into_iter().chain([gpus]).join(","));
        }
        self.finish_hint();
        self.imply_tasks();
        let request = &mut self.request;
        if let (Some(tasks), Some(nodes)) = (request.tasks, request.min_nodes)
            && tasks < nodes
        {
            self.warnings.push(format!("can't run {tasks} processes on {nodes} nodes, setting nnodes to {tasks}"));
            (request.min_nodes, request.max_nodes) = (Some(tasks), Some(tasks));
        }
        for (reason, options) in &self.ignored {
            let options = options.iter().unique().map(|option| format!("--{option}")).collect_vec();
            let verb = if options.len() == 1 { "has" } else { "have" };
            self.warnings.push(format!("{} {verb} no effect: {reason}", options.join(" and ")));
        }
        Ok(())
    }

    /// As in Slurm, a hint gives way to any option that says how to use a core, unless the two agree.
    fn finish_hint(&mut self) {
        let Some(hint) = self.hint else { return };
        let threads = (hint != Hint::Multithread).then_some(1);
        let overrides =
            |option: &&str| self.given.contains_key(option) && (self.is_explicit(option) || !self.is_explicit("hint"));
        if !["threads-per-core", "ntasks-per-core", "extra-node-info"].iter().any(overrides) {
            self.request.threads_per_core = self.request.threads_per_core.or(threads);
            return;
        }
        if self.request.threads_per_core.filter(|&threads| threads == 1) == threads {
            return;
        }
        if self.is_explicit("hint") {
            self.ignore("hint", "--threads-per-core, --ntasks-per-core and -B override it");
        }
        self.hint = None;
        self.forget("hint");
    }

    /// On a fixed number of nodes, a job that counts no tasks has one for each socket, core or thread that it names.
    fn imply_tasks(&mut self) {
        let has_nodes = self.is_explicit("nodes") || self.given.contains_key("extra-node-info");
        let request = &mut self.request;
        let counts_tasks = request.tasks.or(request.tasks_per_node).or(request.tasks_per_gpu).is_some();
        if has_nodes && request.min_nodes == request.max_nodes && !counts_tasks && request.gres_per_task.is_none() {
            let levels = [request.sockets_per_node, request.cores_per_socket, request.threads_per_core];
            let per_node = levels.into_iter().flatten().reduce(u32::saturating_mul);
            request.tasks = per_node.map(|tasks| tasks.saturating_mul(request.min_nodes.unwrap_or(1)));
        }
    }

    /// A variable gives way to an option of another scope. Two options do not.
    fn finish_memory(&mut self) -> Result<(), Error> {
        if self.memory.values().any(|&(_, from_variable)| !from_variable) {
            self.memory.retain(|_, &mut (_, from_variable)| !from_variable);
        }
        let conflict = |_| Error::Fatal("--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.".into());
        let chosen = self.memory.iter().at_most_one().map_err(conflict)?;
        self.request.memory = chosen.map(|(&scope, &(mebibytes, _))| MemoryAmount { mebibytes, per: scope.into() });
        Ok(())
    }
}
