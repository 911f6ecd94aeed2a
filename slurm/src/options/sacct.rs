//! sacct's options, and the runs that they pick.

use std::ffi::OsString;
use std::ops::RangeInclusive;

use itertools::Itertools;
use muster_proto::pb::{HistoryFilter, JobState, JobTarget, Period, TaskSet};
use muster_proto::{Timestamp, step};

use super::{Context, Error, FEDERATION, Setter, StepTarget, UidOf, abbreviates, values};
use crate::getopt::{NO_SHORT as __, Opt};
use crate::manual::Manual;
use crate::output::queue::parse_states;
use crate::output::ruled::{Parting, Ruled};
use crate::output::text::Style;
use crate::sacct::fields::{self, Cell};
use crate::sacct::run::State;
use crate::sacct::selection::Selection;
use crate::sacct::{UNIT_LETTERS, Units, field_names};
use crate::size::{parse_count, parse_digits};
use crate::time::{parse_limit, parse_past_instant};

/// The id of Slurm's `extern` step, which no job has here.
const EXTERN: u32 = step::BATCH + 1;
/// A window that ends now lasts so many seconds longer, to find the latest job even if this host's clock is behind.
const CLOCK_SLACK: Timestamp = 10;
const NO_PAYLOADS: &str = "history keeps no script or environment; see `scontrol write batch_script`";
const NO_COMPLETIONS: &str = "sacct reads only the history, which has all that JobCompLoc has";

pub type GidOf = fn(&str) -> Option<u32>;

#[derive(Debug, Default)]
pub struct Sacct {
    /// What to print in place of a listing.
    pub text: Option<String>,
    pub version: bool,
    /// What to ask for, unless no run can match.
    pub filter: Option<HistoryFilter>,
    pub clusters: Option<String>,
    pub stale: bool,
    pub verbose: bool,
    pub(crate) selection: Selection,
    pub(crate) table: Ruled<Cell>,
    pub(crate) no_header: bool,
    pub(crate) json: bool,
    pub(crate) units: Units,
    pub(crate) truncation: Option<Period>,
}

/// The options as they were written. Those that take lists add up.
#[derive(Default)]
struct Given {
    sacct: Sacct,
    filter: HistoryFilter,
    all_users: bool,
    users: Vec<String>,
    groups: Vec<String>,
    jobs: Vec<String>,
    states: Vec<String>,
    associations: Vec<String>,
    flags: Vec<String>,
    formats: Vec<String>,
    nodes: Option<String>,
    node_count: Option<String>,
    cpu_count: Option<String>,
    least_limit: Option<String>,
    most_limit: Option<String>,
    start: Option<String>,
    end: Option<String>,
    units: Option<String>,
    whole_jobs: Option<String>,
    brief: bool,
    long: bool,
    truncate: bool,
}

#[rustfmt::skip]
static OPTIONS: &[Opt<Setter<Given>>] = &[
    Opt::value('A', "accounts", "LIST", Ok(|g, names| add(&mut g.filter.accounts, &names.to_lowercase())), "only jobs of these accounts"),
    Opt::flag('L', "allclusters", Ok(|_, _| {}), "no effect: there is one cluster"),
    Opt::flag('X', "allocations", Ok(|g, _| g.sacct.selection.no_steps = true), "show no steps"),
    Opt::flag('a', "allusers", Ok(|g, _| (g.all_users, g.users) = (true, Vec::new())), "show every user's jobs"),
    Opt::value('x', "associations", "LIST", Ok(|g, ids| add(&mut g.associations, &ids)), "only jobs of these associations, by id"),
    Opt::flag('B', "batch-script", Err(NO_PAYLOADS), ""),
    Opt::flag('b', "brief", Ok(|g, _| g.brief = true), "show JobID, State and ExitCode"),
    Opt::value('M', "clusters", "LIST", Ok(|g, names| g.sacct.clusters = Some(names)), "list only if this cluster is named"),
    Opt::flag('c', "completion", Err(NO_COMPLETIONS), ""),
    Opt::value('C', "constraints", "LIST", Ok(|g, names| add(&mut g.sacct.selection.constraints, &names)), "only jobs whose constraint names all of these"),
    Opt::value(__, "delimiter", "TEXT", Ok(|g, text| g.sacct.table.bar = text), "what -p and -P put in place of |"),
    Opt::flag('D', "duplicates", Ok(|g, _| g.filter.every_run = true), "show every run of a requeued job"),
    Opt::value('E', "endtime", "TIME", Ok(|g, time| g.end = Some(time)), "the end of the time window"),
    Opt::flag(__, "env-vars", Err(NO_PAYLOADS), ""),
    Opt::flag(__, "federation", Err(FEDERATION), ""),
    Opt::value(__, "fields", "LIST", Ok(|g, list| g.formats.push(list)), ""),
    Opt::value('f', "file", "FILE", Err(NO_COMPLETIONS), ""),
    Opt::value('F', "flags", "LIST", Ok(|g, names| add(&mut g.flags, &names)), "only jobs started by SchedMain or SchedBackfill"),
    Opt::value('o', "format", "LIST", Ok(|g, list| g.formats.push(list)), "show these fields, each as NAME[%WIDTH], or ALL"),
    Opt::value(__, "gid", "LIST", Ok(|g, names| add(&mut g.groups, &names)), ""),
    Opt::value('g', "group", "LIST", Ok(|g, names| add(&mut g.groups, &names)), "only these groups' jobs"),
    Opt::flag('h', "help", Ok(|g, _| g.sacct.text = Some(help())), "print this help"),
    Opt::flag('e', "helpformat", Ok(|g, _| g.sacct.text = Some(field_names())), "list the fields"),
    Opt::value('j', "jobs", "JOB[.STEP],...", Ok(|g, ids| add(&mut g.jobs, &ids)), "only these jobs or steps"),
    Opt::flag(__, "json", Ok(|g, _| g.sacct.json = true), "print JSON, whatever the options for the format say"),
    Opt::flag(__, "local", Ok(|_, _| {}), "no effect: there is one cluster"),
    Opt::flag('l', "long", Ok(|g, _| g.long = true), "show the fields of usage too"),
    Opt::value(__, "name", "LIST", Ok(|g, names| g.filter.names.extend(names.split(',').map_into())), "only jobs of these names"),
    Opt::value('I', "ncpus", "MIN[-MAX]", Ok(|g, range| g.cpu_count = Some(range)), "only jobs that ran on so many CPUs"),
    Opt::value('i', "nnodes", "MIN[-MAX]", Ok(|g, range| g.node_count = Some(range)), "only jobs that ran on so many nodes"),
    Opt::flag(__, "noconvert", Ok(|g, _| g.sacct.units = Units::Unconverted), "give usage in bytes, and memory in MiB"),
    Opt::value('N', "nodelist", "NODES", Ok(|g, nodes| g.nodes = Some(nodes)), "only jobs and steps that ran on any of these"),
    Opt::flag('n', "noheader", Ok(|g, _| g.sacct.no_header = true), "print no header"),
    Opt::flag('p', "parsable", Ok(|g, _| g.sacct.table.parting = Parting::BarAfter), "put | after each field"),
    Opt::flag('P', "parsable2", Ok(|g, _| g.sacct.table.parting = Parting::BarBetween), "put | between fields"),
    Opt::value('r', "partition", "LIST", Ok(|g, names| add(&mut g.filter.partitions, &names)), "only jobs in these partitions"),
    Opt::value('q', "qos", "LIST", Ok(|g, names| add(&mut g.filter.qos, &names.to_lowercase())), "only jobs with these QOS"),
    Opt::value('R', "reason", "LIST", Ok(|g, names| add(&mut g.sacct.selection.reasons, &names)), "only jobs with these reasons"),
    Opt::flag(__, "stale", Ok(|g, _| g.sacct.stale = true), "show what a replica has, even without a quorum"),
    Opt::value('S', "starttime", "TIME", Ok(|g, time| g.start = Some(time)), "the start of the time window"),
    Opt::value('s', "state", "LIST", Ok(|g, names| add(&mut g.states, &names)), "only jobs in these states during the window"),
    Opt::value('K', "timelimit-max", "TIME", Ok(|g, time| g.most_limit = Some(time)), "only jobs with at most this limit"),
    Opt::value('k', "timelimit-min", "TIME", Ok(|g, time| g.least_limit = Some(time)), "only jobs with this limit, or with -K at least it"),
    Opt::flag('T', "truncate", Ok(|g, _| g.truncate = true), "cut start and end times to the window"),
    Opt::value(__, "uid", "LIST", Ok(add_users), ""),
    Opt::value(__, "units", "K|M|G|T|P", Ok(|g, unit| g.units = Some(unit)), "give sizes in this unit"),
    Opt::flag(__, "usage", Ok(|g, _| g.sacct.text = Some(help())), ""),
    Opt::flag(__, "use-local-uid", Err("a job's UID is that under which it ran"), ""),
    Opt::value('u', "user", "LIST", Ok(add_users), "only these users' jobs"),
    Opt::flag('v', "verbose", Ok(|g, _| g.sacct.verbose = true), "tell the time window"),
    Opt::flag('V', "version", Ok(|g, _| g.sacct.version = true), "print the version"),
    Opt::value('W', "wckeys", "LIST", Ok(|g, names| add(&mut g.sacct.selection.wckeys, &names)), "only jobs with these WCKeys"),
    Opt::optional(__, "whole-hetjob", "yes|no", Ok(|g, answer| g.whole_jobs = Some(answer)), "whether any component's id stands for all of its job"),
    Opt::flag(__, "yaml", Err("use --json, which a YAML parser reads too"), ""),
];

pub(super) fn add(list: &mut Vec<String>, items: &str) {
    list.extend(items.split(',').map(str::trim).filter(|item| !item.is_empty()).map_into());
}

fn add_users(given: &mut Given, names: String) {
    if names == "-1" {
        (given.all_users, given.users) = (true, Vec::new());
    } else {
        add(&mut given.users, &names);
    }
}

pub fn manual() -> Manual {
    Manual::new("sacct", "", "Shows jobs and their steps, past and present.", OPTIONS)
}

fn help() -> String {
    manual().help()
}

pub fn parse(args: &[OsString], context: Context, uid_of: UidOf, gid_of: GidOf) -> Result<Sacct, Error> {
    let (mut given, operands): (Given, _) = context.read(OPTIONS, &[], args)?;
    if given.sacct.text.is_some() || given.sacct.version {
        return Ok(given.sacct);
    }
    if !operands.is_empty() {
        return Err(Error::Failed(format!("Unknown arguments:\n {}", operands.join("\n "))));
    }
    given.read_jobs()?;
    given.read_owners(uid_of, gid_of)?;
    given.read_sizes()?;
    given.read_format(context)?;
    let states: Vec<_> = given.states.iter().map(|name| state(name)).flatten_ok().try_collect()?;
    let period = given.period(context)?;
    let Given { mut sacct, mut filter, .. } = given;
    for &state in &states {
        match state {
            State::Job(state) => filter.states.push(state.into()),
            State::Requeued => filter.requeued = true,
        }
    }
    let can_match = states.is_empty() == given.states.is_empty();
    if given.start.is_none() && given.jobs.is_empty() {
        sacct.selection.present_states = states;
    }
    sacct.truncation = period.filter(|_| given.truncate);
    filter.with_steps = !sacct.selection.no_steps || sacct.json || sacct.shows_any(&fields::FROM_STEPS);
    sacct.filter = can_match.then_some(HistoryFilter { period, ..filter });
    Ok(sacct)
}

impl Sacct {
    /// Whether the listing needs the time zone, which is slow to find.
    pub fn shows_instants(&self) -> bool {
        self.shows_any(&fields::INSTANTS)
    }

    /// What `--verbose` tells.
    pub fn window(&self, style: &Style) -> String {
        let Period { from, until } = self.filter.as_ref().and_then(|filter| filter.period).unwrap_or_default();
        format!("Jobs in the time window from {} to {}", style.instant(from, "Epoch 0"), style.instant(until, "now"))
    }

    fn shows_any(&self, names: &[&str]) -> bool {
        self.table.columns.iter().any(|column| names.contains(&column.name))
    }
}

impl Given {
    fn read_jobs(&mut self) -> Result<(), Error> {
        self.filter.whole_jobs = match self.whole_jobs.as_deref().map(str::to_lowercase).as_deref() {
            None => None,
            Some("" | "y" | "yes") => Some(true),
            Some("n" | "no") => Some(false),
            Some(other) => {
                return Err(Error::Failed(format!(
                    "Invalid --whole-hetjob value \"{other}\". Valid values: [yes|no]."
                )));
            }
        };
        for word in &self.jobs {
            let target = match word.strip_suffix(".extern") {
                Some(job) => StepTarget::parse(job).map(|target| StepTarget { step: Some(EXTERN), ..target }),
                None => StepTarget::parse(word),
            };
            let target = target.ok_or_else(|| Error::Fatal(format!("Bad job/step specified: {word}")))?;
            let selection = &mut self.sacct.selection;
            match target.component {
                Some(offset) => selection.components.entry((target.job, offset)).or_default().push(target.step),
                None => selection.targets.entry((target.job, target.task)).or_default().push(target.step),
            }
            self.filter.targets.extend(target.component.map(|_| target.into()));
        }
        // `None` comes first, and stands for all of a job's tasks.
        let by_job = self.sacct.selection.targets.keys().chunk_by(|(job, _)| *job);
        for (id, targets) in &by_job {
            let tasks: Option<Vec<u32>> = targets.map(|&(_, task)| task).collect();
            self.filter.targets.push(JobTarget { id, tasks: tasks.map(TaskSet::from_ascending), component: None });
        }
        Ok(())
    }

    fn read_owners(&mut self, uid_of: UidOf, gid_of: GidOf) -> Result<(), Error> {
        let invalid = |kind: &str, name: &str| Error::Failed(format!("Invalid {kind} id: {name}"));
        let uids = self.users.iter().map(|name| uid_of(Some(name)).ok_or_else(|| invalid("user", name)));
        self.filter.uids = uids.try_collect()?;
        let gids = self.groups.iter().map(|name| gid_of(name).ok_or_else(|| invalid("group", name)));
        self.filter.gids = gids.try_collect()?;
        if self.users.is_empty() && !self.all_users && self.jobs.is_empty() {
            self.filter.uids.extend(uid_of(None).filter(|&uid| uid != 0));
        }
        let selection = &mut self.sacct.selection;
        let ids = self.associations.iter().map(|id| parse_digits(id).ok_or_else(|| invalid("association", id)));
        selection.associations = ids.try_collect()?;
        let flag = |name: &String| {
            let found =
                ["SchedMain", "SchedBackfill", "SchedSubmit"].into_iter().find(|flag| abbreviates(name, flag, 6));
            found.ok_or_else(|| Error::Failed(format!("Invalid job flag {name}")))
        };
        selection.flags = self.flags.iter().map(flag).try_collect()?;
        Ok(())
    }

    fn read_sizes(&mut self) -> Result<(), Error> {
        let selection = &mut self.sacct.selection;
        self.filter.nodes = self.nodes.as_deref().map(values::node_names).transpose()?.unwrap_or_default();
        selection.nodes = self.filter.nodes.iter().cloned().collect();
        selection.node_count = self.node_count.as_deref().map(|text| range(text, "node")).transpose()?;
        selection.cpu_count = self.cpu_count.as_deref().map(|text| range(text, "cpu")).transpose()?;
        let limit = |text: &Option<String>| {
            let read = |text: &str| parse_limit(text).ok_or(Error::Fatal("Invalid time limit specification".into()));
            text.as_deref().map(read).transpose()
        };
        let (least, most) = (limit(&self.least_limit)?, limit(&self.most_limit)?);
        selection.time_limit = most.or(least).map(|most| least.unwrap_or(0)..=most);
        Ok(())
    }

    fn read_format(&mut self, context: Context) -> Result<(), Error> {
        if self.long && !self.formats.is_empty() {
            return Err(Error::Fatal("Options -o(--format) and -l(--long) are mutually exclusive.".into()));
        }
        let added = [(self.brief, fields::BRIEF), (self.long, fields::LONG)];
        self.formats.extend(added.into_iter().filter(|(is_asked, _)| *is_asked).map(|(_, list)| list.to_owned()));
        let usual = || context.variable("SACCT_FORMAT").unwrap_or_else(|| fields::DEFAULT.to_owned());
        let list = if self.formats.is_empty() { usual() } else { self.formats.join(",") };
        self.sacct.table.columns = fields::columns(&list)?;
        if self.sacct.table.columns.is_empty() {
            return Err(Error::Failed(format!("Invalid field requested: \"{list}\"")));
        }
        if let Some(unit) = &self.units {
            let is_named = |letter: &&str| !letter.is_empty() && unit.to_ascii_uppercase().starts_with(letter);
            let invalid = || format!("Invalid unit type '{unit}'. Possible options are 'KMGTP'");
            let power = UNIT_LETTERS.iter().position(is_named);
            self.sacct.units = Units::Fixed(power.ok_or_else(|| Error::FatalAfter(invalid(), "Invalid unit type"))?);
        }
        Ok(())
    }

    /// Slurm's defaults depend on whether jobs and states are named.
    fn period(&self, context: Context) -> Result<Option<Period>, Error> {
        let (by_job, by_state) = (!self.jobs.is_empty(), !self.states.is_empty());
        if by_job && !by_state && self.start.is_none() && self.end.is_none() {
            return Ok(self.truncate.then(Period::default));
        }
        let clock = (context.now)();
        let now = clock.timestamp().as_second();
        let read = |text: &str| parse_past_instant(text, &clock).map_err(|error| Error::Plain(error.to_string()));
        let from: Timestamp = match &self.start {
            Some(text) => read(text)?.max(0),
            None if by_job => 0,
            None if by_state => now,
            None => read("today")?,
        };
        let until = match &self.end {
            Some(text) => read(text)?.max(1),
            None if by_state && self.start.is_some() => from,
            None => now,
        };
        if from > until {
            let style = Style::new(now, clock.time_zone().clone());
            let (from, until) = (style.instant(from, "None"), style.instant(until, "None"));
            return Err(Error::Failed(format!("Start time ({from}) requested is after end time ({until}).")));
        }
        Ok(Some(Period { from, until: if until == now { now + CLOCK_SLACK } else { until } }))
    }
}

/// `None` for one of Slurm's that no job here is ever in.
fn state(name: &str) -> Result<Option<State>, Error> {
    if ["RQ", "REQUEUED"].iter().any(|known| known.eq_ignore_ascii_case(name)) {
        return Ok(Some(State::Requeued));
    }
    match parse_states(name).as_deref() {
        Ok([JobState::Completing]) => Err(Error::Fatal(format!("job state {name} is not supported / accounted"))),
        Ok([]) => Ok(None),
        Ok([state]) => Ok(Some(State::Job(*state))),
        _ => Err(Error::Fatal(format!("unrecognized job state value '{name}'"))),
    }
}

fn range(text: &str, what: &str) -> Result<RangeInclusive<u64>, Error> {
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    let range = parse_count(least.trim()).zip(parse_count(most.trim())).map(|(least, most)| least..=most);
    let invalid = || Error::Failed(format!("Invalid numeric value \"{text}\" for requested {what} range."));
    range.filter(|range| !range.is_empty()).ok_or_else(invalid)
}
