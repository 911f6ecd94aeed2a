//! A job's options as they add up, and the checks that span several of them.

use std::collections::BTreeMap;
use std::ffi::OsString;

use itertools::Itertools;
use muster_proto::pb::{JobRequest, MemoryAmount, MemoryScope};

use super::table::Action;
use super::values::Arg;
use super::{Context, Error};
use crate::getopt::Given;

#[derive(Debug, Default)]
pub struct JobOptions {
    pub request: JobRequest,
    pub wrap: Option<OsString>,
    pub export: Option<OsString>,
    pub export_file: Option<String>,
    pub clusters: Option<String>,
    pub help: bool,
    pub version: bool,
    pub quiet: bool,
    pub verbose: bool,
    pub parsable: bool,
    pub test_only: bool,
    pub wait: bool,
    pub ignore_pbs: bool,
    pub warnings: Vec<String>,
    /// The last value of every option that was given.
    pub given: BTreeMap<&'static str, String>,
    pub(super) gpus_per_node: Option<String>,
    pub(super) one_thread_hint: bool,
    /// The amount for each scope, and whether a variable set it.
    memory: BTreeMap<MemoryScope, (u64, bool)>,
    /// Options without effect, by the reason.
    ignored: BTreeMap<&'static str, Vec<&'static str>>,
}

impl JobOptions {
    /// Later options override earlier ones.
    pub(super) fn apply(
        &mut self,
        options: &[Given<Action>],
        from_variable: bool,
        context: Context,
    ) -> Result<(), Error> {
        for given in options {
            let option = given.opt.long;
            let arg = Arg { option, value: given.value.as_deref(), from_variable, context };
            self.given.insert(option, given.text().into_owned());
            match given.opt.action {
                Action::Set(set) => set(self, &arg)?,
                Action::Ignored(reason, check) => {
                    check(self, &arg)?;
                    self.ignored.entry(reason).or_default().push(option);
                }
                Action::Refused(reason) => {
                    return Err(Error::Failed(format!("--{option} is not supported: {reason}")));
                }
            }
        }
        Ok(())
    }

    pub(super) fn set_memory(&mut self, scope: MemoryScope, arg: &Arg) -> Result<(), Error> {
        self.memory.insert(scope, (arg.size()?, arg.from_variable));
        Ok(())
    }

    /// Completes the request once every option is in.
    pub(super) fn finish(&mut self) -> Result<(), Error> {
        self.finish_memory()?;
        let request = &mut self.request;
        if request.cpus_per_gpu.is_some() && request.cpus_per_task.is_some() {
            return Err(Error::Fatal("--cpus-per-gpu is mutually exclusive with --cpus-per-task".into()));
        }
        if request.tasks_per_gpu.is_some() {
            let others = ["gpus-per-task", "gpus-per-socket", "ntasks-per-node", "tasks-per-node"];
            if let Some(other) = others.iter().find(|other| self.given.contains_key(*other)) {
                return Err(Error::Fatal(format!("--ntasks-per-gpu is mutually exclusive with --{other}")));
            }
        }
        if let Some(gpus) = self.gpus_per_node.take() {
            request.gres_per_node = Some(request.gres_per_node.take().into_iter().chain([gpus]).join(","));
        }
        if self.one_thread_hint {
            request.threads_per_core.get_or_insert(1);
        }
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
