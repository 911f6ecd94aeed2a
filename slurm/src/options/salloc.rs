//! salloc's options, from its command line and `SALLOC_*` variables.

use std::ffi::OsString;

use muster_proto::Seconds;
use muster_proto::pb::JobKind;

pub(super) use super::table::salloc::{OPTIONS, VARIABLES};
pub use super::table::salloc::{help, manual};
use super::table::{Action, apply, components};
use super::{Context, Error, JobOptions};
use crate::getopt::Given;

#[derive(Debug, Default)]
pub struct Salloc {
    pub job: JobOptions,
    /// Empty for the user's shell.
    pub command: Vec<OsString>,
    /// How long to wait for the job to start.
    pub immediate: Option<Seconds>,
    /// The signal for the command when the job ends.
    pub kill_command: Option<i32>,
    pub bell: bool,
}

impl AsMut<JobOptions> for Salloc {
    fn as_mut(&mut self) -> &mut JobOptions {
        &mut self.job
    }
}

pub fn parse(args: &[OsString], context: Context) -> Result<Salloc, Error> {
    let mut pieces = components::split(&OPTIONS, args, components::leading_colon)?;
    let all = components::settle(&pieces).into_iter().map(|options| component(&options, context));
    let mut all = all.collect::<Result<Vec<_>, _>>()?;
    let mut salloc = all.remove(0);
    salloc.job.lead(all.into_iter().map(|other| other.job).collect());
    salloc.command = pieces.pop().map(|last| last.operands).unwrap_or_default();
    Ok(salloc)
}

fn component(options: &[Given<Action<Salloc>>], context: Context) -> Result<Salloc, Error> {
    let mut salloc = Salloc::default();
    salloc.job.request.set_kind(JobKind::Interactive);
    apply(&mut salloc, &context.options(&OPTIONS, VARIABLES), true, context)?;
    apply(&mut salloc, options, false, context)?;
    salloc.immediate = salloc.immediate.filter(|&seconds| seconds > 0);
    let job = &mut salloc.job;
    job.finish()?;
    job.pass_to_steps(context);
    let name = if job.request.kind() == JobKind::Detached { "no-shell" } else { "interactive" };
    job.request.name.get_or_insert_with(|| name.into());
    Ok(salloc)
}
