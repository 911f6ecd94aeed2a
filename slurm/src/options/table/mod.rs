//! The options of the three commands that make jobs, and what Muster does with each.

pub(super) mod components;
mod later;
pub(super) mod salloc;
pub(super) mod sbatch;
mod shared;

use std::ffi::OsStr;
use std::path::Path;

use itertools::Itertools;

use super::values::Arg;
use super::{Context, Error, JobOptions};
use crate::getopt::{Given, NO_SHORT, Opt, Value};
use crate::manual::{Effect, HasEffect};

pub(super) type Setter<T> = fn(&mut T, &Arg) -> Result<(), Error>;

/// `T` is what a command makes of its options, of which the job's are a part.
pub(super) enum Action<T> {
    Job(Setter<JobOptions>),
    Own(Setter<T>),
    /// The setter ignores or refuses the values that this names.
    Partly(&'static str, Setter<JobOptions>),
    /// Accepted with a warning that gives this reason. The setter checks the value.
    Ignored(&'static str, Setter<JobOptions>),
    Refused(&'static str),
}

/// Sets a field of the request to a constant, or to what a method of [`Arg`] reads.
macro_rules! set {
    ($field:ident = $value:expr) => {
        Action::Job(|options, _| {
            options.request.$field = Some($value.into());
            Ok(())
        })
    };
    ($field:ident, $read:ident) => {
        Action::Job(|options, arg| {
            options.request.$field = Some(arg.$read()?.into());
            Ok(())
        })
    };
}

/// Sets a field of [`JobOptions`] or of the command's own options: to `true`, or to a value.
macro_rules! keep {
    ($part:ident, $($field:ident).+) => {
        keep!($part, $($field).+, |_arg| true)
    };
    ($part:ident, $($field:ident).+, |$arg:ident| $value:expr) => {
        Action::$part(|options, $arg| {
            options.$($field).+ = $value;
            Ok(())
        })
    };
}

pub(super) use {keep, set};

pub(super) const fn ignored<T>(reason: &'static str) -> Action<T> {
    Action::Ignored(reason, |_, _| Ok(()))
}

pub(super) const NO_X11: &str = "Muster does not forward X11";
pub(super) const NO_PORTS: &str = "Muster reserves no ports";
const CONTAINERS: &str = "Muster does not start containers";

/// The row that sbatch and salloc both have.
fn wait_all_nodes<T>() -> Opt<Action<T>> {
    let set: Setter<JobOptions> = |options, arg| {
        match arg.number::<u32>()? {
            0 => options.ignore(arg.option, "a job starts when all of its nodes are ready"),
            1 => {}
            _ => return Err(arg.invalid()),
        }
        Ok(())
    };
    let help = "1: start when all nodes are ready, as always";
    Opt::value(NO_SHORT, "wait-all-nodes", "0|1", Action::Partly("0 has no effect", set), help)
}

/// The shared options and a command's own, in the order of `--help`.
pub(super) fn with<T>(own: Vec<Opt<Action<T>>>) -> Vec<Opt<Action<T>>> {
    shared::options().into_iter().chain(later::options()).chain(own).sorted_by_key(|opt| opt.long).collect()
}

/// Later options override earlier ones.
pub(super) fn apply<T: AsMut<JobOptions>>(
    target: &mut T,
    options: &[Given<Action<T>>],
    from_variable: bool,
    context: Context,
) -> Result<(), Error> {
    for given in options {
        let mut arg = Arg { option: given.opt.long, value: given.value.as_deref(), from_variable, context };
        if given.opt.value == Value::None && !arg.value.take().is_none_or(turns_on) {
            continue;
        }
        target.as_mut().note(&arg);
        match given.opt.action {
            Action::Job(set) | Action::Partly(_, set) => set(target.as_mut(), &arg)?,
            Action::Own(set) => set(target, &arg)?,
            Action::Ignored(reason, check) => {
                check(target.as_mut(), &arg)?;
                target.as_mut().ignore(arg.option, reason);
            }
            Action::Refused(reason) => return Err(Error::unsupported(arg.option, reason)),
        }
    }
    Ok(())
}

/// Whether a variable with this value gives a flag.
fn turns_on(value: &OsStr) -> bool {
    value.eq_ignore_ascii_case("yes") || value.to_string_lossy().parse::<i64>().is_ok_and(|number| number != 0)
}

/// Whether one of these variables takes the flag back.
pub(super) fn turns_off<T>(context: Context, names: &[(&str, &str)], opt: &Opt<T>) -> bool {
    let is_off = |variable: &str| {
        context.variables.iter().any(|(name, value)| name == variable && !value.is_empty() && !turns_on(value))
    };
    opt.value == Value::None && names.iter().any(|&(variable, long)| long == opt.long && is_off(variable))
}

impl<T> HasEffect for Action<T> {
    fn effect(&self) -> Effect {
        match *self {
            Self::Job(_) | Self::Own(_) => Effect::Works,
            Self::Partly(exception, _) => Effect::Partly(exception),
            Self::Ignored(reason, _) => Effect::Ignored(reason),
            Self::Refused(reason) => Effect::Refused(reason),
        }
    }
}

/// What a job or step is called after its command or script.
pub(super) fn base_name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}
