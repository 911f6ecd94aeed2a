//! sbatch's three sources of options. The command line overrides variables, and they the script.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub(super) use super::table::sbatch::{OPTIONS, VARIABLES};
pub use super::table::sbatch::{help, manual};
use super::table::{Action, apply, base_name, heterogeneous};
use super::{Context, Error, JobOptions, script};
use crate::getopt::{self, Order, Parsed};

pub struct CommandLine<'a> {
    parsed: Parsed<'static, Action<JobOptions>>,
    context: Context<'a>,
    /// Its own options alone, which say whether there is a script to read.
    pub options: JobOptions,
}

impl<'a> CommandLine<'a> {
    pub fn parse(args: &[OsString], context: Context<'a>) -> Result<Self, Error> {
        let parsed = getopt::parse(&OPTIONS, args, Order::BeforeOperands)?;
        let mut options = JobOptions::default();
        apply(&mut options, &parsed.options, false, context)?;
        match parsed.operands.first() {
            Some(first) if first == ":" => Err(heterogeneous()),
            Some(_) if options.wrap.is_some() => {
                Err(Error::Failed("Script arguments not permitted with --wrap option".into()))
            }
            _ => Ok(Self { parsed, context, options }),
        }
    }

    pub fn script_path(&self) -> Option<&Path> {
        self.parsed.operands.first().map(Path::new)
    }

    /// The options from all three sources, with the job's name and arguments.
    pub fn with_script(&self, script: &[u8]) -> Result<JobOptions, Error> {
        let mut options = JobOptions::default();
        let name = self.script_path().map_or("stdin".into(), Path::to_string_lossy);
        let wrapped = self.options.wrap.is_some();
        let header = script::header(if wrapped { b"" } else { script }, &name)?;
        let directives = getopt::parse(&OPTIONS, &header.words, Order::BeforeOperands)?;
        if let Some(word) = directives.operands.first() {
            return Err(match ["hetjob", "packjob"].iter().any(|separator| word.eq_ignore_ascii_case(separator)) {
                true => heterogeneous(),
                false => Error::Invalid(format!("Invalid directive found in batch script: {}", word.display())),
            });
        }
        apply(&mut options, &directives.options, false, self.context)?;
        if options.wrap.is_some() {
            options.warnings.push("--wrap has no effect in a script".into());
        }
        apply(&mut options, &self.context.options(&OPTIONS, VARIABLES), true, self.context)?;
        apply(&mut options, &self.parsed.options, false, self.context)?;
        options.finish()?;
        options.pass_to_steps(self.context);
        if header.has_old_prefix {
            options.warnings.push("#SLURM is an old spelling of #SBATCH".into());
        }
        if header.has_foreign_lines && !options.ignore_pbs {
            options.warnings.push("#PBS and #BSUB lines are not read".into());
        }

        let unnamed = || if wrapped { "wrap" } else { "sbatch" }.to_owned();
        options.request.name.get_or_insert_with(|| self.script_path().map_or_else(unnamed, base_name));
        options.request.arguments =
            self.parsed.operands.iter().skip(1).map(|arg| arg.as_bytes().to_vec().into()).collect();
        Ok(options)
    }
}
