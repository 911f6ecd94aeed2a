//! srun's options, from its command line and from the variables of the job that it runs in.

mod parts;
mod sizes;
mod step;
pub(super) mod table;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::path::Path;

use muster_proto::Seconds;
use muster_proto::pb::{JobKind, Mpi, StepLaunch, StepRequest};

use self::table::{FOR_JOB, FOR_SIZE, FOR_STEP, JOB_ONLY, OPTIONS};
pub use self::table::{help, manual};
use super::table::{Action, apply, base_name, components};
use super::{Context, Error, JobOptions};
use crate::getopt::Given;
use crate::size::parse_digits;

#[derive(Debug, Default)]
pub struct Srun {
    /// With the request for an allocation of its own.
    pub job: JobOptions,
    /// The job to run in, if it is to make none.
    pub job_id: Option<u64>,
    pub step: StepRequest,
    /// Only what options decide.
    pub launch: StepLaunch,
    pub command: Vec<OsString>,
    /// The command's first word is a file for [`crate::multi_prog`].
    pub multi_prog: bool,
    /// These three are for [`crate::file_pattern::destination`].
    pub input: Option<String>,
    pub output: Option<String>,
    pub error: Option<String>,
    pub pty: bool,
    pub mpi: Option<Mpi>,
    pub lists_mpi: bool,
    pub kill_on_bad_exit: Option<bool>,
    /// How long the other tasks may outlast the first to end. 0 is for ever.
    pub wait: Option<Seconds>,
    /// How long to wait for resources.
    pub immediate: Option<Seconds>,
    pub quit_on_interrupt: bool,
    pub disable_status: bool,
    pub preserve_env: bool,
    pub prolog: Option<String>,
    pub epilog: Option<String>,
    /// The component of a heterogeneous job that it is for.
    pub group: u32,
    /// From `--het-group`. Empty without it.
    pub groups: Vec<u32>,
    /// In place of srun's own, where those describe a heterogeneous job.
    pub variables: Option<Vec<(OsString, OsString)>>,
    /// With a step's first part: the others, in order of `group`.
    pub others: Vec<Srun>,
    whole: bool,
}

impl AsMut<JobOptions> for Srun {
    fn as_mut(&mut self) -> &mut JobOptions {
        &mut self.job
    }
}

pub fn parse(args: &[OsString], context: Context) -> Result<Srun, Error> {
    let pieces = components::split(&OPTIONS, args, parts::separator)?;
    let mut all = Vec::new();
    for (position, options) in components::settle(&pieces).iter().enumerate() {
        // The command line is read twice, since it says which job's variables count.
        let mut own = Srun::default();
        apply(&mut own, options, false, context)?;
        if own.job.help || own.job.version || own.lists_mpi {
            return Ok(own);
        }
        // A part without a command has the next one's.
        let command = pieces[position..].iter().map(|piece| &piece.operands).find(|command| !command.is_empty());
        for group in if own.groups.is_empty() { vec![position as u32] } else { own.groups } {
            components::check_count(all.len() + 1)?;
            let blank =
                Srun { job_id: own.job_id, group, command: command.cloned().unwrap_or_default(), ..Default::default() };
            all.push(part(blank, options, context)?);
        }
    }
    parts::join(all)
}

fn part(mut srun: Srun, options: &[Given<Action<Srun>>], context: Context) -> Result<Srun, Error> {
    let surrounding = surrounding_job(context)?;
    let job_id = srun.job_id.or(surrounding);
    let is_in_components = job_id.is_some() && job_id == surrounding && context.variable("SLURM_HET_SIZE").is_some();
    let variables = is_in_components.then(|| context.variables_of_component(srun.group));
    let context = Context { variables: variables.as_deref().unwrap_or(context.variables), ..context };
    srun.job_id = job_id;
    srun.job.request.set_kind(JobKind::Interactive);
    apply(&mut srun, &inherited(context, job_id, surrounding), true, context)?;
    apply(&mut srun, options, false, context)?;
    srun.finish(context)?;
    Ok(Srun { variables, ..srun })
}

fn surrounding_job(context: Context) -> Result<Option<u64>, Error> {
    let text = context.variable("SLURM_JOB_ID").or(context.variable("SLURM_JOBID"));
    let invalid = |text| Error::Failed(format!("Invalid numeric value \"{text}\" for --jobid."));
    text.map(|text| parse_digits(&text).ok_or_else(|| invalid(text))).transpose()
}

fn inherited(context: Context, job: Option<u64>, surrounding: Option<u64>) -> Vec<Given<'static, Action<Srun>>> {
    let mut names = FOR_STEP.to_vec();
    names.extend(if job.is_none() { FOR_JOB } else { &[("SLURM_STEP_GRES", "gres")] });
    if surrounding.is_none() || surrounding == job {
        names.extend(FOR_SIZE);
    }
    // A step tells its tasks how it laid them out, which says nothing about the next step.
    let in_step = context.variable("SLURM_STEP_ID").is_some();
    let bound = context.variable("SLURM_CPU_BIND_LIST");
    let is_stale = |given: &Given<Action<Srun>>| match given.opt.long {
        "cpu-bind" => bound.as_ref().is_some_and(|list| given.text().ends_with(list)),
        "distribution" => in_step && ["arbitrary", "hostfile"].contains(&&*given.text()),
        _ => false,
    };
    let mut options = context.options(&OPTIONS, &names);
    options.retain(|given| !is_stale(given) && given.value.as_ref().is_none_or(|value| !value.is_empty()));
    options
}

impl Srun {
    fn finish(&mut self, context: Context) -> Result<(), Error> {
        self.check()?;
        if self.job_id.is_some() && !self.job.test_only {
            for option in JOB_ONLY.split(' ') {
                if self.job.is_explicit(option) {
                    self.job.ignore(option, "the step runs in a job that already exists");
                }
            }
        }
        let name = self.command.first().map_or("srun".into(), |program| base_name(Path::new(program)));
        let name = self.job.request.name.get_or_insert(name).clone();
        self.step.name = if self.step.interactive { "interactive".into() } else { name };
        self.launch.name = self.step.name.clone();
        self.launch.unbuffered |= self.pty;
        self.immediate = self.immediate.filter(|&seconds| seconds > 0);
        self.reconcile_sizes(context)?;
        self.job.finish()?;
        self.fill_step()?;
        self.fill_launch();
        Ok(())
    }

    fn check(&self) -> Result<(), Error> {
        let both = |a, b| self.job.is_explicit(a) && self.job.is_explicit(b);
        let fault = if both("exact", "whole") {
            "--exact and --whole are mutually exclusive."
        } else if both("exclusive", "overlap") {
            "--exclusive and --overlap are mutually exclusive"
        } else if both("relative", "nodelist") || both("relative", "exclude") {
            "-r,--relative not allowed with -w,--nodelist or -x,--exclude."
        } else if self.pty && ["input", "output", "error"].iter().any(|option| self.job.is_explicit(option)) {
            "--input, --output and --error cannot be used with --pty"
        } else if self.command.is_empty() && !self.job.test_only {
            return Err(Error::Fatal("No command given to execute.".into()));
        } else if self.step.relative.is_some() && self.job_id.is_none() {
            return Err(Error::Fatal("--relative option invalid for job allocation request".into()));
        } else {
            return Ok(());
        };
        Err(Error::Failed(fault.into()))
    }
}
