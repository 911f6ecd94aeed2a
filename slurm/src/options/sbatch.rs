//! sbatch's three sources of options. The command line overrides variables, and they the script.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub(super) use super::table::sbatch::{OPTIONS, VARIABLES};
pub use super::table::sbatch::{help, manual};
use super::table::{Action, apply, base_name, components, turns_off};
use super::{Context, Error, JobOptions, script};
use crate::getopt::{Given, Parsed};

type Piece = Parsed<'static, Action<JobOptions>>;

pub struct CommandLine<'a> {
    /// One for each component that it names. The last has the operands.
    pieces: Vec<Piece>,
    context: Context<'a>,
    /// Its own options alone, which say whether there is a script to read.
    pub options: JobOptions,
}

impl<'a> CommandLine<'a> {
    pub fn parse(args: &[OsString], context: Context<'a>) -> Result<Self, Error> {
        let pieces = components::split(&OPTIONS, args, components::leading_colon)?;
        let mut options = JobOptions::default();
        pieces.iter().try_for_each(|piece| apply(&mut options, &piece.options, false, context))?;
        let line = Self { pieces, context, options };
        if line.options.wrap.is_some() && !line.operands().is_empty() {
            return Err(Error::Failed("Script arguments not permitted with --wrap option".into()));
        }
        Ok(line)
    }

    fn operands(&self) -> &[OsString] {
        self.pieces.last().map_or(&[], |piece| &piece.operands)
    }

    pub fn script_path(&self) -> Option<&Path> {
        self.operands().first().map(Path::new)
    }

    /// The options from all three sources, with the job's name and arguments.
    pub fn with_script(&self, script: &[u8]) -> Result<JobOptions, Error> {
        let name = self.script_path().map_or("stdin".into(), Path::to_string_lossy);
        let script = if self.options.wrap.is_some() { b"" } else { script };
        let mut header = script::header(script, &name)?;
        let foreign = script::foreign_header(if self.ignores_pbs(&header.words)? { b"" } else { script }, &name)?;
        // As in Slurm, they override the script's own.
        header.words.extend(foreign.options.iter().map(OsString::from));
        let directives = directives(&header.words)?;
        let (mut all, mut carried) = (Vec::new(), Vec::new());
        for offset in 0..directives.len().max(self.pieces.len()) {
            // As in Slurm, the command line's last piece is also for the script's further components.
            let line = &self.pieces[offset.min(self.pieces.len() - 1)].options;
            let written = directives.get(offset).map_or(&[][..], |piece| &piece.options);
            let inherited = components::carried(&carried, written.iter().chain(line));
            carried = components::carried(inherited.iter().chain(written).chain(line), []);
            let for_all = if offset == 0 { components::for_all(&directives[1..]) } else { Vec::new() };
            all.push(self.component([&inherited, written, &for_all], line)?);
        }
        let mut options = all.remove(0);
        apply(&mut options, &components::for_all(&self.pieces[1..]), false, self.context)?;
        options.lead(all);
        if header.has_old_prefix {
            let complaint = "Change from #SLURM to #SBATCH in your script and verify the options are valid in sbatch";
            options.complaint = Some(complaint);
        }
        if !foreign.ignored.is_empty() {
            options.warnings.push(format!("these #PBS options have no effect: {}", foreign.ignored.join(", ")));
        }
        options.request.arguments = self.operands().iter().skip(1).map(|arg| arg.as_bytes().to_vec().into()).collect();
        Ok(options)
    }

    fn ignores_pbs(&self, words: &[OsString]) -> Result<bool, Error> {
        let (written, inherited) = (directives(words)?, self.context.options(&OPTIONS, VARIABLES));
        let mut given = written.iter().flat_map(|piece| &piece.options).chain(&inherited);
        Ok(self.options.ignore_pbs || given.any(|given| given.opt.long == "ignore-pbs"))
    }

    /// `weaker` are the options that variables override.
    fn component(
        &self,
        weaker: [&[Given<Action<JobOptions>>]; 3],
        line: &[Given<Action<JobOptions>>],
    ) -> Result<JobOptions, Error> {
        let mut options = JobOptions::default();
        for given in weaker.into_iter().flatten().filter(|given| !turns_off(self.context, VARIABLES, given.opt)) {
            apply(&mut options, std::slice::from_ref(given), false, self.context)?;
        }
        if options.wrap.is_some() {
            options.warnings.push("--wrap has no effect in a script".into());
        }
        apply(&mut options, &self.context.options(&OPTIONS, VARIABLES), true, self.context)?;
        apply(&mut options, line, false, self.context)?;
        options.finish()?;
        options.pass_to_steps(self.context);
        let unnamed = || if self.options.wrap.is_some() { "wrap" } else { "sbatch" }.to_owned();
        options.request.name.get_or_insert_with(|| self.script_path().map_or_else(unnamed, base_name));
        Ok(options)
    }
}

/// Those of each component.
fn directives(words: &[OsString]) -> Result<Vec<Piece>, Error> {
    let is_separator = |word: &&OsString| ["hetjob", "packjob"].iter().any(|name| word.eq_ignore_ascii_case(name));
    let pieces = components::split(&OPTIONS, words, |operands| operands.first().filter(is_separator).map(|_| 0))?;
    match pieces.last().and_then(|piece| piece.operands.first()) {
        None => Ok(pieces),
        Some(word) => {
            let hint =
                if word == ":" { "\nin a script, a line `#SBATCH hetjob` begins the next component" } else { "" };
            Err(Error::Invalid(format!("Invalid directive found in batch script: {}{hint}", word.display())))
        }
    }
}
