//! The site's programs that the leader runs: `PrologSlurmctld`, `EpilogSlurmctld`, `MailProg` and those of power saving.

mod local;
mod mail;
mod variables;

use std::collections::BTreeMap;

use futures_util::future::BoxFuture;
use muster_proto::pb;
use muster_scheduler::State;

pub use self::local::LocalPrograms;
use self::variables::Variables;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Prolog(pb::RunId),
    Epilog(pb::RunId),
    /// With the mail's number.
    Mail(u64),
}

#[derive(Clone, Debug)]
pub struct Call {
    /// None for a program of power saving.
    pub purpose: Option<Purpose>,
    /// Paths or glob patterns, to be run in turn until one fails.
    pub programs: Vec<String>,
    pub arguments: Vec<String>,
    /// What it is told of the job.
    pub variables: BTreeMap<&'static str, String>,
}

/// The pattern for this one path, if it is set.
fn exactly(path: &str) -> Vec<String> {
    if path.is_empty() { Vec::new() } else { vec![glob::Pattern::escape(path)] }
}

impl Call {
    pub(crate) fn for_nodes(state: &State, program: &str, nodes: String) -> Self {
        let variables = [("SLURM_CLUSTER_NAME", state.site().config().cluster_name.clone())].into();
        Self { purpose: None, programs: exactly(program), arguments: vec![nodes], variables }
    }

    /// For something that is owed in `state`.
    pub(crate) fn owed(state: &State, purpose: Purpose) -> Result<Self, String> {
        let (cluster, execution) = (&state.site().config().cluster_name, &state.site().execution);
        let script = |run: pb::RunId, programs: &[String], context| {
            let job = state.job_view(run.job_id()).unwrap_or_default();
            let mut variables = Variables::of(cluster, &job);
            variables.set("SLURM_SCRIPT_CONTEXT", context);
            if matches!(purpose, Purpose::Epilog(_)) {
                variables.add_exit(&job);
            }
            Ok(Self {
                purpose: Some(purpose),
                programs: programs.to_vec(),
                arguments: Vec::new(),
                variables: variables.0,
            })
        };
        match purpose {
            Purpose::Prolog(run) => script(run, &execution.controller_prolog, "prolog_slurmctld"),
            Purpose::Epilog(run) => script(run, &execution.controller_epilog, "epilog_slurmctld"),
            Purpose::Mail(number) => {
                let mail = state.owed_mail(number).unwrap_or_default();
                let (arguments, variables) = mail::compose(&mail, cluster, &execution.mail_domain)?;
                Ok(Self {
                    purpose: Some(purpose),
                    programs: exactly(&execution.mail_program),
                    arguments,
                    variables: variables.0,
                })
            }
        }
    }
}

pub trait Programs: Send + Sync {
    /// Says what went wrong, if anything. Dropping the future ends whatever it has started.
    fn run(&self, call: Call) -> BoxFuture<'static, Result<(), String>>;
}

impl<F: Fn(Call) -> BoxFuture<'static, Result<(), String>> + Send + Sync> Programs for F {
    fn run(&self, call: Call) -> BoxFuture<'static, Result<(), String>> {
        self(call)
    }
}
