//! What the commands that submit and change jobs are asked to do, read from their command lines,
//! variables and scripts. The commands themselves only do the I/O.

mod error;
pub mod export;
mod job;
pub mod sbatch;
pub mod scancel;
pub mod scontrol;
pub mod script;
pub mod table;
#[cfg(test)]
mod tests;
mod update;
mod values;

use std::ffi::OsString;

pub use error::Error;
pub use job::JobOptions;

use crate::getopt::{Given, Opt, Value};

/// What options are read against.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub variables: &'a [(OsString, OsString)],
    /// Called only if an option names an instant, since finding the time zone is slow.
    pub now: fn() -> jiff::ZonedDateTime,
}

impl Context<'_> {
    /// The options that variables stand for. `names` pairs each variable with a long option.
    fn options<'t, T>(&self, table: &'t [Opt<T>], names: &[(&str, &str)]) -> Vec<Given<'t, T>> {
        let given = |&(variable, long): &(&str, &str)| {
            let (_, value) = self.variables.iter().find(|(name, _)| name == variable)?;
            let opt = table.iter().find(|opt| opt.long == long)?;
            let is = |words: &[&str]| words.iter().any(|word| value.eq_ignore_ascii_case(word));
            let value = match opt.value {
                Value::None if is(&["0", "no", "false", "f"]) => return None,
                Value::None => None,
                Value::Optional(_) if is(&["", "1", "yes"]) => None,
                _ => Some(value.clone()),
            };
            Some(Given { opt, value })
        };
        names.iter().filter_map(given).collect()
    }
}

/// Whether `word` is `keyword`, or its first `shortest` letters or more, in any case.
fn abbreviates(word: &str, keyword: &str, shortest: usize) -> bool {
    word.len() >= shortest
        && keyword
            .get(..word.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(word))
}
