//! sattach's options, and what `--layout` prints.

use std::ffi::OsString;

use muster_proto::pb::StepPlan;
use muster_proto::step;

use super::{Error, StepTarget};
use crate::getopt::{self, NO_SHORT as __, Opt, Order};
use crate::hostlist;
use crate::manual::{HasEffect, Manual};
use crate::size::parse_digits;

const USAGE: &str = "Usage: sattach [options] <jobid.stepid>";

#[derive(Clone, Copy)]
enum Key {
    Clusters,
    Flag(fn(&mut Sattach) -> &mut bool),
    Filter(fn(&mut Sattach) -> &mut Option<u32>),
}

#[rustfmt::skip]
static OPTIONS: &[Opt<Key>] = &[
    Opt::value('M', "clusters", "LIST", Key::Clusters, "act only if this cluster is named"),
    Opt::value(__, "error-filter", "RANK", Key::Filter(|o| &mut o.error_filter), "show only this task's standard error"),
    Opt::flag('h', "help", Key::Flag(|o| &mut o.help), "print this help"),
    Opt::value(__, "input-filter", "RANK", Key::Filter(|o| &mut o.input_filter), "send input only to this task's node"),
    Opt::flag('l', "label", Key::Flag(|o| &mut o.label), "put the rank before each line of output"),
    Opt::flag(__, "layout", Key::Flag(|o| &mut o.layout), "print where the tasks are, and do not attach"),
    Opt::value(__, "output-filter", "RANK", Key::Filter(|o| &mut o.output_filter), "show only this task's standard output"),
    Opt::flag(__, "pty", Key::Flag(|o| &mut o.pty), "share the terminal of a step that srun --pty started"),
    Opt::flag('Q', "quiet", Key::Flag(|o| &mut o.quiet), "print only errors"),
    Opt::flag('u', "usage", Key::Flag(|o| &mut o.help), ""),
    Opt::flag('v', "verbose", Key::Flag(|o| &mut o.verbose), "name the step before attaching"),
    Opt::flag('V', "version", Key::Flag(|o| &mut o.version), "print the version"),
];

#[derive(Debug, Default)]
pub struct Sattach {
    /// Always names a step.
    pub target: StepTarget,
    pub clusters: Option<String>,
    pub input_filter: Option<u32>,
    pub output_filter: Option<u32>,
    pub error_filter: Option<u32>,
    pub label: bool,
    pub layout: bool,
    pub pty: bool,
    pub quiet: bool,
    pub verbose: bool,
    pub help: bool,
    pub version: bool,
}

pub fn parse(args: &[OsString]) -> Result<Sattach, Error> {
    let parsed = getopt::parse(OPTIONS, args, Order::Anywhere)?;
    let mut sattach = Sattach::default();
    for given in &parsed.options {
        let text = given.text();
        let invalid = || Error::Failed(format!("Invalid numeric value \"{text}\" for --{}.", given.opt.long));
        match given.opt.action {
            Key::Clusters => sattach.clusters = Some(text.to_string()),
            Key::Flag(field) => *field(&mut sattach) = true,
            Key::Filter(field) if text == "-" => *field(&mut sattach) = None,
            Key::Filter(field) => *field(&mut sattach) = Some(parse_digits(&text).ok_or_else(invalid)?),
        }
    }
    if sattach.help || sattach.version {
        return Ok(sattach);
    }
    let misused = |fault| Error::Plain(format!("sattach: error: {fault}\n{USAGE}"));
    let target = match &parsed.operands[..] {
        [] => None,
        [word] => word.to_str().and_then(StepTarget::parse).filter(|target| target.step.is_some()),
        _ => return Err(misused("too many parameters")),
    };
    sattach.target = target.ok_or_else(|| misused("Failed to parse stepid from command line options"))?;
    Ok(sattach)
}

impl Sattach {
    pub fn check_against(&self, plan: &StepPlan) -> Result<(), Error> {
        if plan.id == step::BATCH {
            return Err(Error::Failed(
                "A batch script cannot be attached to: its output goes to the job's files".into(),
            ));
        }
        let mut filters = [self.input_filter, self.output_filter, self.error_filter].into_iter().flatten();
        match filters.find(|rank| !plan.shares.iter().any(|share| share.ranks.contains(rank))) {
            Some(rank) => Err(Error::Failed(format!("Step {} has no task {rank}", self.target))),
            None => Ok(()),
        }
    }
}

pub fn layout(plan: &StepPlan) -> String {
    let tasks = plan.tasks();
    let nodes = hostlist::compress(plan.shares.iter().map(|share| &share.node));
    let mut text = format!("Job step layout:\n\t{tasks} tasks, {} nodes ({nodes})\n\n", plan.shares.len());
    for (position, share) in plan.shares.iter().enumerate() {
        text += &format!("\tNode {position} ({}), {} task(s): ", share.node, share.ranks.len());
        text.extend(share.ranks.iter().map(|rank| format!("{rank} ")));
        text.push('\n');
    }
    text
}

impl HasEffect for Key {}

pub fn manual() -> Manual {
    Manual::new("sattach", "JOB.STEP", "Joins the input and output of a running step.", OPTIONS)
}

pub fn help() -> String {
    manual().help()
}
