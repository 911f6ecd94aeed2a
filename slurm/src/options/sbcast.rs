//! sbcast's options.

use std::ffi::OsString;
use std::path::PathBuf;

use super::{Context, Error, StepTarget};
use crate::getopt::{self, NO_SHORT as __, Opt, Order};
use crate::manual::{Effect, HasEffect, Manual};

const NO_LIBRARIES: &str = "sbcast copies only the file that it is given";

#[derive(Clone, Copy)]
enum Key {
    Clusters,
    Force,
    Help,
    Job,
    Libraries,
    Preserve,
    /// Changes only how Slurm moves the bytes.
    Tuning,
    Verbose,
    Version,
}

#[rustfmt::skip]
static OPTIONS: &[Opt<Key>] = &[
    Opt::value('M', "clusters", "LIST", Key::Clusters, "act only if this cluster is named"),
    Opt::optional('C', "compress", "LIBRARY", Key::Tuning, ""),
    Opt::value(__, "exclude", "PATHS", Key::Tuning, ""),
    Opt::value('F', "fanout", "N", Key::Tuning, ""),
    Opt::flag('f', "force", Key::Force, "replace a file that exists"),
    Opt::flag(__, "help", Key::Help, "print this help"),
    Opt::value('j', "jobid", "JOB[.STEP]", Key::Job, "copy to this job's or step's nodes"),
    Opt::flag('p', "preserve", Key::Preserve, "keep the file's times, as well as its mode"),
    Opt::optional(__, "send-libs", "yes|no", Key::Libraries, ""),
    Opt::value('s', "size", "SIZE", Key::Tuning, ""),
    Opt::value('t', "timeout", "SECONDS", Key::Tuning, ""),
    Opt::flag(__, "usage", Key::Help, ""),
    Opt::flag('v', "verbose", Key::Verbose, "say what was copied where"),
    Opt::flag('V', "version", Key::Version, "print the version"),
];

const VARIABLES: &[(&str, &str)] = &[
    ("SBCAST_FORCE", "force"),
    ("SBCAST_PRESERVE", "preserve"),
    ("SBCAST_SEND_LIBS", "send-libs"),
    ("SLURM_JOB_ID", "jobid"),
];

#[derive(Debug, Default)]
pub struct Sbcast {
    pub target: StepTarget,
    pub source: PathBuf,
    pub destination: PathBuf,
    pub clusters: Option<String>,
    pub force: bool,
    pub preserve: bool,
    pub verbose: bool,
    pub help: bool,
    pub version: bool,
}

pub fn parse(args: &[OsString], context: Context) -> Result<Sbcast, Error> {
    let parsed = getopt::parse(OPTIONS, args, Order::Anywhere)?;
    let (mut sbcast, mut job, mut sends_libraries) = (Sbcast::default(), None, false);
    for given in context.options(OPTIONS, VARIABLES).iter().chain(&parsed.options) {
        match given.opt.action {
            Key::Clusters => sbcast.clusters = Some(given.text().into_owned()),
            Key::Force => sbcast.force = true,
            Key::Help => sbcast.help = true,
            Key::Job => job = Some(given.text().into_owned()),
            Key::Libraries => sends_libraries = !given.text().starts_with(['n', 'N', '0']),
            Key::Preserve => sbcast.preserve = true,
            Key::Tuning => {}
            Key::Verbose => sbcast.verbose = true,
            Key::Version => sbcast.version = true,
        }
    }
    if sbcast.help || sbcast.version {
        return Ok(sbcast);
    }
    if sends_libraries {
        return Err(Error::unsupported("send-libs", NO_LIBRARIES));
    }
    let [source, destination] = &parsed.operands[..] else {
        let count = parsed.operands.len();
        let fault = format!("Need two file names, have {count} names\nTry \"sbcast --help\" for more information");
        return Err(Error::Plain(fault));
    };
    let no_job = "Need a job id to run this command.  Run from within a Slurm job or use the --jobid option.";
    let job = job.ok_or_else(|| Error::Failed(no_job.into()))?;
    let target = StepTarget::parse(&job).ok_or_else(|| Error::Fatal(format!("Bad job/step specified: {job}")))?;
    Ok(Sbcast { target, source: source.into(), destination: destination.into(), ..sbcast })
}

impl HasEffect for Key {
    fn effect(&self) -> Effect {
        match self {
            Self::Libraries => Effect::Refused(NO_LIBRARIES),
            Self::Tuning => Effect::Ignored("it changes only how Slurm moves the bytes"),
            _ => Effect::Works,
        }
    }
}

pub fn manual() -> Manual {
    Manual::new("sbcast", "SOURCE DESTINATION", "Copies a file to each node of a job.", OPTIONS)
        .with_variables(VARIABLES)
}

pub fn help() -> String {
    manual().help()
}
