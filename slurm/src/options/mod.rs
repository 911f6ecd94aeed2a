//! What the commands are asked to do, read from their command lines, variables and scripts. The
//! commands themselves only do the I/O.

mod error;
pub mod export;
mod foreign;
mod job;
mod layout;
mod listing;
pub mod node_file;
pub mod sacct;
pub mod sacctmgr;
pub mod salloc;
pub mod sattach;
pub mod sbatch;
pub mod sbcast;
pub mod scancel;
pub mod scontrol;
pub mod script;
pub mod sdiag;
pub mod seff;
pub mod sinfo;
pub mod sprio;
pub mod squeue;
pub mod sreport;
pub mod srun;
pub mod sshare;
pub mod sstat;
mod step_target;
mod table;
#[cfg(test)]
pub(crate) mod tests;
mod update;
mod values;

use std::ffi::OsString;

pub use error::Error;
pub use job::JobOptions;
pub use listing::Listing;
pub use step_target::StepTarget;
pub use values::parse_signal;

use crate::getopt::{self, Given, Opt, Order, Value};

const FEDERATION: &str = "Muster has no federations";

/// Looks up a user, or the caller for `None`.
pub type UidOf = fn(Option<&str>) -> Option<u32>;

/// What an option does with its value, or why it is refused.
type Setter<T> = Result<fn(&mut T, String), &'static str>;

/// What options are read against.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub variables: &'a [(OsString, OsString)],
    /// Called only if an option names an instant, since finding the time zone is slow.
    pub now: fn() -> jiff::ZonedDateTime,
}

impl Context<'_> {
    fn variable(&self, name: &str) -> Option<String> {
        let (_, value) = self.variables.iter().find(|(known, value)| known == name && !value.is_empty())?;
        Some(value.to_string_lossy().into_owned())
    }

    /// Applies the options of the variables and then those of `args`, and returns the operands too.
    fn read<T: Default>(
        &self,
        table: &[Opt<Setter<T>>],
        variables: &[(&str, &str)],
        args: &[OsString],
    ) -> Result<(T, Vec<String>), Error> {
        let parsed = getopt::parse(table, args, Order::Anywhere)?;
        let mut options = T::default();
        for given in self.options(table, variables).iter().chain(&parsed.options) {
            let set = given.opt.action.map_err(|reason| Error::unsupported(given.opt.long, reason))?;
            set(&mut options, given.text().into_owned());
        }
        Ok((options, parsed.operands.iter().map(|word| word.to_string_lossy().into_owned()).collect()))
    }

    /// The options that variables stand for. `names` pairs each variable with a long option.
    fn options<'t, T>(&self, table: &'t [Opt<T>], names: &[(&str, &str)]) -> Vec<Given<'t, T>> {
        let given = |&(variable, long): &(&str, &str)| {
            let (_, value) = self.variables.iter().find(|(name, _)| name == variable)?;
            let opt = table.iter().find(|opt| opt.long == long)?;
            let is = |words: &[&str]| words.iter().any(|word| value.eq_ignore_ascii_case(word));
            let value = match opt.value {
                Value::None if is(&["0", "no", "false", "f"]) => return None,
                Value::None if value.is_empty() => None,
                Value::Optional(_) if is(&["", "1", "yes"]) => None,
                _ => Some(value.clone()),
            };
            Some(Given { opt, value })
        };
        names.iter().filter_map(given).collect()
    }
}

/// Whether `word` is `keyword`, or its first `shortest` letters or more, in any case.
pub(crate) fn abbreviates(word: &str, keyword: &str, shortest: usize) -> bool {
    word.len() >= shortest && keyword.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
}
