//! sstat's options.

use std::ffi::OsString;

use itertools::Itertools;
use muster_proto::pb::StepPlan;
use muster_proto::step;

use super::{Error, StepTarget};
use crate::getopt::{self, NO_SHORT as __, Opt, Order};
use crate::manual::{HasEffect, Manual};
use crate::output::ruled::{Parting, columns};
use crate::sstat::fields::FIELDS;
use crate::sstat::{DEFAULT_FIELDS, PID_FIELDS, Table};

#[derive(Clone, Copy)]
enum Key {
    Flag(fn(&mut Sstat) -> &mut bool),
    Clusters,
    Format,
    Jobs,
    Parting(Parting),
    /// Slurm then logs its own workings.
    Verbose,
}

#[rustfmt::skip]
static OPTIONS: &[Opt<Key>] = &[
    Opt::flag('a', "allsteps", Key::Flag(|o| &mut o.all_steps), "show every step of a job, and not only the first"),
    Opt::value('M', "clusters", "LIST", Key::Clusters, "act only if this cluster is named"),
    Opt::value(__, "fields", "LIST", Key::Format, ""),
    Opt::value('o', "format", "LIST", Key::Format, "show these fields, each as NAME[%WIDTH]"),
    Opt::flag('h', "help", Key::Flag(|o| &mut o.help), "print this help"),
    Opt::flag('e', "helpformat", Key::Flag(|o| &mut o.lists_fields), "list the fields"),
    Opt::value('j', "jobs", "JOB[.STEP],...", Key::Jobs, "show these jobs or steps"),
    Opt::flag(__, "noconvert", Key::Flag(|o| &mut o.table.in_bytes), "give sizes in bytes"),
    Opt::flag('n', "noheader", Key::Flag(|o| &mut o.no_header), "print no header"),
    Opt::flag('p', "parsable", Key::Parting(Parting::BarAfter), "put | after each field"),
    Opt::flag('P', "parsable2", Key::Parting(Parting::BarBetween), "put | between fields"),
    Opt::flag('i', "pidformat", Key::Flag(|o| &mut o.by_node), "list the tasks' process ids on each node"),
    Opt::flag(__, "usage", Key::Flag(|o| &mut o.help), ""),
    Opt::flag('v', "verbose", Key::Verbose, ""),
    Opt::flag('V', "version", Key::Flag(|o| &mut o.version), "print the version"),
];

#[derive(Debug, Default)]
pub struct Sstat {
    pub targets: Vec<StepTarget>,
    pub clusters: Option<String>,
    pub table: Table,
    pub all_steps: bool,
    /// A row for each node of a step.
    pub by_node: bool,
    pub no_header: bool,
    pub lists_fields: bool,
    pub help: bool,
    pub version: bool,
}

pub fn parse(args: &[OsString]) -> Result<Sstat, Error> {
    let parsed = getopt::parse(OPTIONS, args, Order::Anywhere)?;
    let mut sstat = Sstat::default();
    let (mut jobs, mut fields) = (parsed.operands.iter().map(|word| word.to_string_lossy()).collect_vec(), Vec::new());
    for given in &parsed.options {
        match given.opt.action {
            Key::Clusters => sstat.clusters = Some(given.text().into_owned()),
            Key::Flag(field) => *field(&mut sstat) = true,
            Key::Format => fields.push(given.text()),
            Key::Jobs => jobs.push(given.text()),
            Key::Parting(parting) => sstat.table.layout.parting = parting,
            Key::Verbose => {}
        }
    }
    if sstat.help || sstat.version || sstat.lists_fields {
        return Ok(sstat);
    }
    if sstat.by_node {
        fields.insert(0, PID_FIELDS.into());
    } else if fields.is_empty() {
        fields.push(DEFAULT_FIELDS.into());
    }
    let target =
        |text: &str| StepTarget::parse(text).ok_or_else(|| Error::Fatal(format!("Bad job/step specified: {text}")));
    let words = jobs.iter().flat_map(|list| list.split(',')).map(str::trim).filter(|word| !word.is_empty());
    sstat.targets = words.unique().map(target).try_collect()?;
    if sstat.targets.is_empty() {
        return Err(Error::Failed("You didn't give me any jobs to stat.".into()));
    }
    sstat.table.layout.columns = columns(FIELDS, &fields.join(","))?;
    Ok(sstat)
}

impl Sstat {
    /// Which of a job's steps to show, in order. Of a job that has none but its script, that is the first.
    pub fn choose(&self, target: StepTarget, mut plans: Vec<StepPlan>) -> Vec<StepPlan> {
        match target.step {
            Some(id) => plans.retain(|plan| plan.id == id),
            None if self.all_steps => plans.sort_by_key(|plan| (plan.id < step::INTERACTIVE, plan.id)),
            None => return plans.into_iter().min_by_key(|plan| plan.id).into_iter().collect(),
        }
        plans
    }
}

impl HasEffect for Key {}

pub fn manual() -> Manual {
    Manual::new("sstat", "-j JOB[.STEP],...", "Shows what running steps have used.", OPTIONS)
}

pub fn help() -> String {
    manual().help()
}
