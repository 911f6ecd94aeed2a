//! seff's options.

use std::ffi::OsString;

use super::{Context, Error, Setter, StepTarget};
use crate::getopt::{NO_SHORT as __, Opt};
use crate::manual::Manual;

#[derive(Debug, Default)]
pub struct Seff {
    pub job: StepTarget,
    pub clusters: Option<String>,
    pub stale: bool,
    pub help: bool,
    pub version: bool,
}

#[rustfmt::skip]
static OPTIONS: &[Opt<Setter<Seff>>] = &[
    Opt::value('M', "clusters", "LIST", Ok(|seff, names| seff.clusters = Some(names)), "act only if this cluster is named"),
    Opt::flag('d', "debug", Err("`sacct --json` gives the figures behind the report"), ""),
    Opt::flag('h', "help", Ok(|seff, _| seff.help = true), "print this help"),
    Opt::flag(__, "stale", Ok(|seff, _| seff.stale = true), "show what a replica has, even without a quorum"),
    Opt::flag('v', "version", Ok(|seff, _| seff.version = true), "print the version"),
];

pub fn parse(args: &[OsString], context: Context) -> Result<Seff, Error> {
    let (seff, operands): (Seff, _) = context.read(OPTIONS, &[], args)?;
    match &operands[..] {
        _ if seff.help || seff.version => Ok(seff),
        [word] => match StepTarget::parse(word) {
            Some(job) if job.step.is_none() => Ok(Seff { job, ..seff }),
            _ => Err(Error::Failed(format!("Invalid job id: {word}"))),
        },
        _ => Err(Error::Plain(help().trim_end().to_owned())),
    }
}

pub fn manual() -> Manual {
    Manual::new("seff", "JOB", "Shows how well a job used its CPUs and memory.", OPTIONS)
}

pub fn help() -> String {
    manual().help()
}
