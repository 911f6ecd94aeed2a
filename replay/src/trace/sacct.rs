//! The output of `sacct --parsable2`, with its header. A job asks for what it was given.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;
use jiff::tz::TimeZone;
use muster_proto::pb::{self, MemoryScope};
use muster_proto::{Seconds, Timestamp, UNLIMITED};
use muster_slurm::size::{parse_count, parse_digits};
use muster_slurm::time::parse_duration;

use super::{Job, Names, Trace, Unusable};

const IDS: &[&str] = &["JobIDRaw", "JobID"];
const ARRIVALS: &[&str] = &["Eligible", "Submit"];
const TRES: &[&str] = &["AllocTRES", "ReqTRES"];
const CPUS: &[&str] = &["AllocCPUS", "NCPUS", "ReqCPUS"];
const NODES: &[&str] = &["AllocNodes", "NNodes", "ReqNodes"];

/// What sacct writes for no value.
const BLANKS: [&str; 7] = ["", "Unknown", "None", "None assigned", "INVALID", "Partition_Limit", "0?"];
const UNFINISHED: [&str; 5] = ["PENDING", "RUNNING", "SUSPENDED", "REQUEUED", "RESIZING"];
/// Measurements that pass for GRES.
const GAUGES: [&str; 2] = ["gpumem", "gpuutil"];

pub struct Table {
    header: Vec<String>,
    zone: TimeZone,
    /// Listings of adjoining periods both have the jobs that span the boundary.
    seen: HashSet<(Box<str>, Timestamp)>,
}

/// `--parsable` ends each line with one more `|`, in the header too.
fn cells(line: &str) -> Vec<&str> {
    line.split('|').map(str::trim).collect()
}

impl Table {
    pub fn new(header: &str, zone: TimeZone) -> Result<Self, String> {
        let table = Self { header: cells(header).into_iter().map(Into::into).collect(), zone, seen: HashSet::new() };
        let has = |names: &[&str]| names.iter().any(|name| table.position(name).is_some());
        let needs = [
            (has(ARRIVALS), "Submit"),
            (has(&["Elapsed", "ElapsedRaw"]) || (has(&["Start"]) && has(&["End"])), "Elapsed"),
            (has(TRES) || has(CPUS), "AllocTRES"),
        ];
        match needs.iter().filter(|(is_met, _)| !is_met).map(|(_, name)| name).join(", ") {
            missing if missing.is_empty() => Ok(table),
            missing => Err(format!(
                "sacct's header is missing, or lacks {missing}; use `sacct -aXP --format={}`",
                Trace::SACCT_FIELDS
            )),
        }
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.header.iter().position(|known| known.eq_ignore_ascii_case(name))
    }

    pub fn job(&mut self, line: &str, names: &mut Names) -> Result<Job, Unusable> {
        let row = Row { table: self, cells: cells(line) };
        if row.cells.len() != self.header.len() {
            return Err(Unusable::width(row.cells.len(), self.header.len()));
        }
        if row.cells.iter().zip(&self.header).all(|(cell, name)| cell.eq_ignore_ascii_case(name)) {
            return Err("the row repeats the header".into());
        }
        let (id, job) = (Box::<str>::from(row.text(IDS)), row.job(names)?);
        if !id.is_empty() && !self.seen.insert((id, job.arrival)) {
            return Err("the row repeats an earlier job".into());
        }
        Ok(job)
    }
}

struct Row<'a> {
    table: &'a Table,
    cells: Vec<&'a str>,
}

impl<'a> Row<'a> {
    /// The first of these columns that has a value, and that value.
    fn find(&self, names: &[&'static str]) -> Option<(&'static str, &'a str)> {
        let mut values = names.iter().filter_map(|&name| Some((name, self.cells[self.table.position(name)?])));
        values.find(|(_, text)| !BLANKS.iter().any(|blank| blank.eq_ignore_ascii_case(text)))
    }

    fn text(&self, names: &[&'static str]) -> &'a str {
        self.find(names).map_or("", |(_, text)| text)
    }

    fn read<T>(&self, names: &[&'static str], parse: impl Fn(&'a str) -> Option<T>) -> Result<Option<T>, Unusable> {
        self.find(names).map(|(name, text)| parse(text).ok_or_else(|| Unusable::value(name, text))).transpose()
    }

    /// In ISO 8601, or in seconds as `SLURM_TIME_FORMAT=%s` gives.
    fn instant(&self, names: &[&'static str]) -> Result<Option<Timestamp>, Unusable> {
        let local = |text: &str| self.table.zone.to_timestamp(text.parse().ok().filter(|_| text.contains(':'))?).ok();
        let dated = |text: &str| text.parse().ok().or_else(|| local(text)).map(jiff::Timestamp::as_second);
        self.read(names, |text| parse_digits::<u32>(text).map(Into::into).or_else(|| dated(text)).filter(|&at| at > 0))
    }

    fn run_time(&self) -> Result<Seconds, Unusable> {
        let (state, start) = (self.text(&["State"]).to_ascii_uppercase(), self.instant(&["Start"])?);
        if UNFINISHED.iter().any(|word| state.starts_with(word)) {
            return Err("the job had not ended, or went on in another row".into());
        }
        let elapsed = |text| parse_duration(text).filter(|&seconds| seconds != UNLIMITED);
        let seconds = match self.read(&["ElapsedRaw"], parse_digits)?.or(self.read(&["Elapsed"], elapsed)?) {
            Some(seconds) => Some(seconds),
            None => start.zip(self.instant(&["End"])?).and_then(|(start, end)| (end - start).try_into().ok()),
        };
        let suspended = self.read(&["Suspended"], elapsed)?.filter(|_| self.find(&["Elapsed", "ElapsedRaw"]).is_none());
        let never_began = state.starts_with("CANCELLED") || (start.is_none() && self.table.position("Start").is_some());
        let seconds = seconds.filter(|&seconds| seconds > 0 || !never_began).ok_or("the job never ran")?;
        Ok(seconds.saturating_sub(suspended.unwrap_or(0)))
    }

    fn job(&self, names: &mut Names) -> Result<Job, Unusable> {
        if self.text(IDS).contains('.') {
            return Err("the row is a step, which its job's row stands for".into());
        }
        let run_time = self.run_time()?;
        let tres = self.read(TRES, Tres::parse)?.unwrap_or_default();
        let count = |name, columns| match tres.counts.get(name) {
            Some(&count) => Ok(u32::try_from(count).ok()),
            None => self.read(columns, |text| parse_count(text)?.try_into().ok()),
        };
        let cpus = count("cpu", CPUS)?.filter(|&cpus| cpus > 0).ok_or("the job has no count of processors")?;
        let nodes = count("node", NODES)?.filter(|&nodes| nodes > 0);
        let memory = match tres.mebibytes {
            Some(total) => Some((total, None)),
            None => self.read(&["ReqMem"], requested_memory)?,
        };
        let memory = memory.map(|(mebibytes, per)| match (per, nodes) {
            (Some(per), _) => pb::MemoryAmount { mebibytes, per: per.into() },
            (None, Some(nodes)) => {
                pb::MemoryAmount { mebibytes: mebibytes / u64::from(nodes), per: MemoryScope::Node.into() }
            }
            (None, None) => pb::MemoryAmount { mebibytes: mebibytes / u64::from(cpus), per: MemoryScope::Cpu.into() },
        });
        let id = self.text(IDS);
        Ok(Job {
            line: 0,
            number: id.split(['_', '+']).next().and_then(parse_digits).unwrap_or(0),
            arrival: self.instant(ARRIVALS)?.ok_or("the job has no submit time")?,
            run_time,
            // `TimelimitRaw` is in minutes, as a bare number is anywhere.
            limit: self.read(&["Timelimit", "TimelimitRaw"], parse_duration)?,
            cpus,
            nodes,
            memory: memory.filter(|memory| memory.mebibytes > 0),
            user: names.share(self.text(&["User", "UID"])),
            account: names.share(&self.text(&["Account"]).to_lowercase()),
            qos: names.share(&self.text(&["QOS"]).to_lowercase()),
            partition: names.share(self.text(&["Partition"])),
            gres: names.share(&tres.gres()),
            licenses: names.share(&tres.under("license/").map(|(name, count)| format!("{name}:{count}")).join(",")),
        })
    }
}

/// sacct writes fractions such as `3.91G`.
fn mebibytes(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let bytes_in_unit = if unit.is_empty() { 1 << 20 } else { parse_count(&format!("1{unit}"))? };
    let number = number.parse::<f64>().ok().filter(|number| *number >= 0.0)?;
    Some((number * bytes_in_unit as f64 / f64::from(1 << 20)) as u64)
}

/// Before Slurm 21.08 a letter said what it was per. Since then it is the job's total.
fn requested_memory(text: &str) -> Option<(u64, Option<MemoryScope>)> {
    let scoped = [('c', MemoryScope::Cpu), ('n', MemoryScope::Node)];
    let scoped = scoped.iter().find_map(|&(letter, per)| Some((text.strip_suffix(letter)?, Some(per))));
    let (amount, per) = scoped.unwrap_or((text, None));
    Some((mebibytes(amount)?, per))
}

#[derive(Default)]
struct Tres<'a> {
    counts: BTreeMap<&'a str, u64>,
    mebibytes: Option<u64>,
}

impl<'a> Tres<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let mut tres = Self::default();
        for item in text.split(',') {
            match item.trim().split_once('=')? {
                ("mem", amount) => tres.mebibytes = Some(mebibytes(amount)?),
                (name, _) if name.strip_prefix("gres/").is_some_and(|name| GAUGES.contains(&name)) => {}
                (name, count)
                    if ["cpu", "node"].contains(&name) || name.starts_with("gres/") || name.starts_with("license/") =>
                {
                    tres.counts.insert(name, parse_count(count)?);
                }
                _ => {}
            }
        }
        Some(tres)
    }

    fn under(&self, prefix: &str) -> impl Iterator<Item = (&'a str, u64)> {
        let named = self.counts.iter().filter_map(move |(name, &count)| Some((name.strip_prefix(prefix)?, count)));
        named.filter(|(_, count)| *count > 0)
    }

    /// A typed GRES is listed under its plain name as well, so the types count only if they make up the whole.
    fn gres(&self) -> String {
        let typed = |name: &str| self.under(&format!("gres/{name}:")).map(|(_, count)| u128::from(count)).sum::<u128>();
        let is_by_type =
            |name: &str| self.under("gres/").all(|(other, all)| other != name || typed(name) >= all.into());
        let asked = self.under("gres/").filter(|(name, _)| match name.split_once(':') {
            Some((plain, _)) => is_by_type(plain),
            None => !is_by_type(name),
        });
        asked.map(|(name, count)| format!("{name}:{count}")).join(",")
    }
}
