//! What each command says of itself. Its `--help`, its manual page and its completions all come from the
//! table that it parses with, so none of them can drift.

#[cfg(test)]
mod compatibility;

use std::fmt::Write;

use itertools::Itertools;

use crate::getopt::{self, Opt};
use crate::options::{
    sacct, sacctmgr, salloc, sattach, sbatch, sbcast, scancel, scontrol, sdiag, seff, sinfo, sprio, squeue, sreport,
    srun, sshare, sstat,
};

/// What Muster does with an option.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Works,
    /// Except for what this says.
    Partly(&'static str),
    /// These two give the reason.
    Ignored(&'static str),
    Refused(&'static str),
}

/// The action of a table's rows.
pub trait HasEffect {
    fn effect(&self) -> Effect {
        Effect::Works
    }
}

impl<T> HasEffect for Result<T, &'static str> {
    fn effect(&self) -> Effect {
        match *self {
            Ok(_) => Effect::Works,
            Err(reason) => Effect::Refused(reason),
        }
    }
}

pub struct Manual {
    pub name: &'static str,
    /// What follows the options, such as `[SCRIPT [ARGUMENT...]]`.
    pub operands: &'static str,
    pub summary: &'static str,
    pub options: Vec<Opt<Effect>>,
    /// Each variable, and the long option that it stands for.
    pub variables: Vec<(&'static str, &'static str)>,
    /// Each title, and lines that are laid out already.
    pub sections: Vec<(&'static str, String)>,
}

/// Every Slurm command's.
pub fn all() -> Vec<Manual> {
    vec![
        sacct::manual(),
        sacctmgr::manual(),
        salloc::manual(),
        sattach::manual(),
        sbatch::manual(),
        sbcast::manual(),
        scancel::manual(),
        scontrol::manual(),
        sdiag::manual(),
        seff::manual(),
        sinfo::manual(),
        sprio::manual(),
        squeue::manual(),
        sreport::manual(),
        srun::manual(),
        sshare::manual(),
        sstat::manual(),
    ]
}

impl Manual {
    pub fn new<T: HasEffect>(
        name: &'static str,
        operands: &'static str,
        summary: &'static str,
        table: &[Opt<T>],
    ) -> Self {
        let options = table.iter().map(|opt| opt.with_action(opt.action.effect())).collect();
        Self { name, operands, summary, options, variables: Vec::new(), sections: Vec::new() }
    }

    pub fn with_variables(mut self, variables: &[(&'static str, &'static str)]) -> Self {
        self.variables.extend_from_slice(variables);
        self
    }

    pub fn with_section(mut self, title: &'static str, lines: impl Into<String>) -> Self {
        self.sections.push((title, lines.into()));
        self
    }

    /// What follows the command's name.
    pub fn usage(&self) -> String {
        format!("[OPTION...] {}", self.operands).trim_end().to_owned()
    }

    /// Those that `--help` describes, and that are worth completing.
    pub fn offered(&self) -> impl Iterator<Item = &Opt<Effect>> {
        self.options.iter().filter(|opt| !opt.help.is_empty() && !matches!(opt.action, Effect::Refused(_)))
    }

    /// The text of `--help`.
    pub fn help(&self) -> String {
        let names = |wanted: fn(Effect) -> bool| {
            let names = self.options.iter().filter(|opt| wanted(opt.action)).map(|opt| format!("--{}", opt.long));
            names.chunks(5).into_iter().map(|mut line| format!("  {}\n", line.join(" "))).collect::<String>()
        };
        let lacking = [
            ("Accepted without effect", names(|effect| matches!(effect, Effect::Ignored(_)))),
            ("Not supported", names(|effect| matches!(effect, Effect::Refused(_)))),
        ];
        let (usage, options) = (self.usage(), getopt::help(self.offered()));
        let mut text = format!("Usage: {} {usage}\n{}\n\n{options}", self.name, self.summary);
        for (title, lines) in self.sections.iter().chain(&lacking).filter(|(_, lines)| !lines.is_empty()) {
            writeln!(text, "\n{title}:\n{}", lines.trim_end()).expect("a String takes any text");
        }
        text
    }
}
