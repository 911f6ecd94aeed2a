//! Faults in options, with the prefix and exit status that Slurm gives each kind.

use itertools::Itertools;

use crate::getopt;
use crate::time::InvalidInstant;

#[derive(Debug, PartialEq, Eq)]
pub enum Error {
    Usage(getopt::Error),
    /// A value that an option does not take.
    Invalid(String),
    Instant(&'static str, InvalidInstant),
    Failed(String),
    Fatal(String),
    /// An error, then a fatal one.
    FatalAfter(String, &'static str),
    /// Printed without the program's name.
    Plain(String),
}

impl From<getopt::Error> for Error {
    fn from(error: getopt::Error) -> Self {
        Self::Usage(error)
    }
}

impl Error {
    pub(super) fn unsupported(option: &str, reason: &str) -> Self {
        Self::Failed(format!("--{option} is not supported: {reason}"))
    }

    /// The lines for stderr.
    pub fn report(&self, program: &str) -> String {
        match self {
            Self::Usage(error) => error.report(program),
            Self::Invalid(text) | Self::Failed(text) => {
                text.lines().map(|line| format!("{program}: error: {line}")).join("\n")
            }
            Self::Instant(option, error) => {
                format!("{error}\n{program}: error: Invalid --{option} specification")
            }
            Self::Fatal(text) => format!("{program}: fatal: {text}"),
            Self::FatalAfter(error, fatal) => format!("{program}: error: {error}\n{program}: fatal: {fatal}"),
            Self::Plain(text) => text.clone(),
        }
    }

    /// For the commands that submit. The others always exit with 1.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Usage(_) | Self::Invalid(_) | Self::Instant(..) => 255,
            Self::Failed(_) | Self::Fatal(_) | Self::FatalAfter(..) | Self::Plain(_) => 1,
        }
    }
}
