//! sreport's options, and the report and conditions that follow them.

use std::ffi::OsString;

use muster_proto::pb::Period;

use super::sacct::add;
use super::{Context, Error, FEDERATION, Setter, abbreviates};
use crate::getopt::{NO_SHORT as __, Opt};
use crate::manual::Manual;
use crate::output::ruled::Parting;
use crate::size::parse_digits;
use crate::time::parse_past_instant;

const REPORTS: &str =
    "cluster Utilization, cluster AccountUtilizationByUser, cluster UserUtilizationByAccount and user TopUsage";
const TOP_COUNT: usize = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Utilization,
    AccountsByUser,
    UsersByAccount,
    TopUsers,
}

/// How time is shown: in a unit, as a share of what the cluster had, or both.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TimeFormat {
    pub unit: Option<(&'static str, u32)>,
    pub percent: bool,
}

#[derive(Debug, Default)]
pub struct Sreport {
    pub help: bool,
    pub version: bool,
    pub kind: Kind,
    pub period: Period,
    pub clusters: Option<String>,
    pub stale: bool,
    pub(crate) time_format: TimeFormat,
    /// Empty without `--tres`.
    pub(crate) tres: Vec<String>,
    pub(crate) parting: Parting,
    pub(crate) no_header: bool,
    pub(crate) format: Vec<String>,
    pub(crate) accounts: Vec<String>,
    pub(crate) users: Vec<String>,
    pub(crate) tree: bool,
    pub(crate) group: bool,
    pub(crate) top_count: usize,
    time_word: Option<String>,
    start: Option<String>,
    end: Option<String>,
}

#[rustfmt::skip]
static OPTIONS: &[Opt<Setter<Sreport>>] = &[
    Opt::flag('a', "all_clusters", Ok(|_, _| {}), "no effect: there is one cluster"),
    Opt::value('M', "cluster", "LIST", Ok(|s, names| s.clusters = Some(names)), "report only if this cluster is named"),
    Opt::flag(__, "federation", Err(FEDERATION), ""),
    Opt::flag('h', "help", Ok(|s, _| s.help = true), "print this help"),
    Opt::flag(__, "local", Ok(|_, _| {}), "no effect: there is one cluster"),
    Opt::flag('n', "noheader", Ok(|s, _| s.no_header = true), "print no header"),
    Opt::flag('p', "parsable", Ok(|s, _| s.parting = Parting::BarAfter), "put | after each field"),
    Opt::flag('P', "parsable2", Ok(|s, _| s.parting = Parting::BarBetween), "put | between fields"),
    Opt::flag('Q', "quiet", Ok(|_, _| {}), "no effect: there are no warnings"),
    Opt::flag(__, "stale", Ok(|s, _| s.stale = true), "show what a replica has, even without a quorum"),
    Opt::value('t', "time", "FORMAT", Ok(|s, word| s.time_word = Some(word)), "Seconds, Minutes, Hours, Percent, SecPer, MinPer or HourPer"),
    Opt::value('T', "tres", "LIST", Ok(|s, names| { s.tres.clear(); add(&mut s.tres, &names) }), "report these TRES, or ALL, in place of cpu"),
    Opt::flag(__, "usage", Ok(|s, _| s.help = true), ""),
    Opt::flag('v', "verbose", Err("there is nothing more to report"), ""),
    Opt::flag('V', "version", Ok(|s, _| s.version = true), "print the version"),
];

const VARIABLES: &[(&str, &str)] = &[("SREPORT_CLUSTER", "cluster"), ("SREPORT_TRES", "tres")];

pub fn manual() -> Manual {
    let summary = "Sums up usage over a period, which by default is yesterday.";
    let reports =
        REPORTS.replace(" and ", ", ").split(", ").map(|report| format!("  {report}")).collect::<Vec<_>>().join("\n");
    Manual::new("sreport", "REPORT [CONDITION...]", summary, OPTIONS)
        .with_variables(VARIABLES)
        .with_section("Reports", reports)
        .with_section("Conditions", "  Start=TIME End=TIME Format=LIST Accounts=LIST Users=LIST Tree Group TopCount=N")
}

pub fn help() -> String {
    manual().help()
}

pub fn parse(args: &[OsString], context: Context) -> Result<Sreport, Error> {
    let (mut sreport, words): (Sreport, _) = context.read(OPTIONS, VARIABLES, args)?;
    sreport.help |= words.first().is_some_and(|word| abbreviates(word, "help", 2));
    sreport.version |= words.first().is_some_and(|word| abbreviates(word, "version", 4));
    if sreport.help || sreport.version {
        return Ok(sreport);
    }
    (sreport.kind, sreport.top_count) = (kind(&words)?, TOP_COUNT);
    sreport.time_format = time_format(sreport.time_word.as_deref().unwrap_or("minutes"))?;
    words.iter().skip(2).try_for_each(|word| sreport.read_condition(word))?;
    sreport.period = sreport.read_period(context)?;
    Ok(sreport)
}

fn kind(words: &[String]) -> Result<Kind, Error> {
    let lacking = |what: String| Error::Failed(format!("{what} is not supported\nThe reports are {REPORTS}"));
    let Some(subject) = words.first() else { return Err(lacking("The interactive mode".into())) };
    let is_about = |keyword, shortest| abbreviates(subject, keyword, shortest);
    if !(is_about("cluster", 2) || is_about("user", 1) || is_about("job", 1) || is_about("reservation", 2)) {
        return Err(Error::Plain(format!("invalid keyword: {subject}")));
    }
    let report = words.get(1).ok_or_else(|| Error::Plain(format!("too few arguments for keyword:{subject}")))?;
    let known = [
        ("cluster", "AccountUtilizationByUser", 1, Kind::AccountsByUser),
        ("cluster", "UserUtilizationByAccount", 18, Kind::UsersByAccount),
        ("cluster", "UA", 2, Kind::UsersByAccount),
        ("cluster", "Utilization", 2, Kind::Utilization),
        ("user", "TopUsage", 1, Kind::TopUsers),
    ];
    let found = known
        .into_iter()
        .find(|&(keyword, name, shortest, _)| is_about(keyword, 1) && abbreviates(report, name, shortest));
    let by_wckey = ["UserUtilizationByWckey", "WCKeyUtilizationByUser", "UW", "WU"];
    match found {
        Some((.., kind)) => Ok(kind),
        None if is_about("job", 1)
            || is_about("reservation", 2)
            || by_wckey.iter().any(|name| abbreviates(report, name, 2)) =>
        {
            Err(lacking(format!("The report `{subject} {report}`")))
        }
        None => Err(Error::Plain(format!("Not valid report {report}\nThe reports are {REPORTS}"))),
    }
}

fn time_format(word: &str) -> Result<TimeFormat, Error> {
    let units = [("Seconds", "SecPer", 1), ("Minutes", "MinPer", 60), ("Hours", "HourPer", 3600)];
    for (name, with_percent, seconds) in units {
        let percent = word.eq_ignore_ascii_case(with_percent);
        if percent || abbreviates(word, name, 1) {
            return Ok(TimeFormat { unit: Some((name, seconds)), percent });
        }
    }
    let percent = abbreviates(word, "Percent", 1).then_some(TimeFormat { unit: None, percent: true });
    percent.ok_or_else(|| Error::Plain(format!("unknown time format {word}")))
}

impl Sreport {
    fn read_condition(&mut self, word: &str) -> Result<(), Error> {
        let (key, value) = word.split_once('=').map_or((word, None), |(key, value)| (key, Some(value)));
        let is = |keyword, shortest| abbreviates(key.trim(), keyword, shortest);
        let (by_user, is_top) = (self.kind != Kind::Utilization, self.kind == Kind::TopUsers);
        match value {
            None if is("all_clusters", 3) => {}
            None if is("tree", 4) && self.kind == Kind::AccountsByUser => self.tree = true,
            None if is("group", 1) && is_top => self.group = true,
            Some(time) if is("start", 1) => self.start = Some(time.to_owned()),
            Some(time) if is("end", 1) => self.end = Some(time.to_owned()),
            Some(list) if is("format", 1) => add(&mut self.format, list),
            Some(list) if is("clusters", 1) => self.clusters = Some(list.to_owned()),
            Some(list) if is("accounts", 1) && by_user => add(&mut self.accounts, &list.to_lowercase()),
            Some(list) if is("users", 1) && by_user => add(&mut self.users, list),
            Some(count) if is("topcount", 1) && is_top => {
                let invalid = || Error::Failed(format!("Invalid TopCount: {count}"));
                self.top_count = parse_digits(count).ok_or_else(invalid)?;
            }
            _ => return Err(Error::Plain(format!(" Unknown condition: {word}"))),
        }
        Ok(())
    }

    fn read_period(&self, context: Context) -> Result<Period, Error> {
        let clock = (context.now)();
        let read = |text: &str| parse_past_instant(text, &clock).map_err(|error| Error::Plain(error.to_string()));
        let today = read("today")?;
        let yesterday = clock.yesterday().and_then(|then| then.start_of_day());
        let from = match &self.start {
            Some(text) => read(text)?,
            None => yesterday.map_or(0, |then| then.timestamp().as_second()),
        };
        let until = match &self.end {
            Some(text) => read(text)?,
            None if from < today => today,
            None => clock.timestamp().as_second(),
        };
        let period = Period { from: from.max(1), until };
        if period.from >= period.until {
            return Err(Error::Failed("The period is empty: Start, by default yesterday, must be before End".into()));
        }
        Ok(period)
    }
}
