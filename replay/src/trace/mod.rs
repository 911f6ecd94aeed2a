//! A workload: when each job came, what it asked for, and how long it ran.

mod sacct;
mod swf;

use std::collections::HashSet;
use std::io::{self, BufRead, Read};
use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use jiff::tz::TimeZone;
use muster_proto::{Seconds, Timestamp, pb};

use crate::omissions::Omissions;

const LINE_BYTES: u64 = 1 << 20;
const MOST_JOBS: usize = 20_000_000;
/// Longer than any machine lasts, so a wider trace has a wrong date in it.
const MOST_YEARS: i64 = 30;

#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("line {0}: {1}")]
    AtLine(u64, String),
    #[error("it has no job that can be replayed{}", .0.iter().map(|each| format!("\n  {} left out: {each}", each.count)).join(""))]
    Empty(Omissions),
}

/// A name that is empty was not recorded.
#[derive(Clone, Debug, Default)]
pub(crate) struct Job {
    pub line: u64,
    /// Orders the jobs of one second.
    pub number: u64,
    pub arrival: Timestamp,
    pub run_time: Seconds,
    pub limit: Option<Seconds>,
    pub cpus: u32,
    pub nodes: Option<u32>,
    pub memory: Option<pb::MemoryAmount>,
    pub user: Arc<str>,
    pub account: Arc<str>,
    pub qos: Arc<str>,
    pub partition: Arc<str>,
    /// For the whole job, in Slurm's syntax.
    pub gres: Arc<str>,
    pub licenses: Arc<str>,
}

/// Why a row is of no use.
struct Unusable {
    cause: &'static str,
    detail: String,
}

impl Unusable {
    fn value(column: &str, text: &str) -> Self {
        Self { cause: "a value cannot be read", detail: format!("{column} is {text:?}") }
    }

    fn width(found: usize, expected: usize) -> Self {
        Self { cause: "the row has too few or too many fields", detail: format!("{found}, not {expected}") }
    }
}

impl From<&'static str> for Unusable {
    fn from(cause: &'static str) -> Self {
        Self { cause, detail: String::new() }
    }
}

/// One copy of each name, for millions of jobs.
#[derive(Default)]
struct Names(HashSet<Arc<str>>);

impl Names {
    fn share(&mut self, name: &str) -> Arc<str> {
        self.0.get(name).cloned().unwrap_or_else(|| {
            let name = Arc::<str>::from(name);
            self.0.insert(name.clone());
            name
        })
    }
}

enum Format {
    Swf,
    Sacct(sacct::Table),
}

impl Format {
    /// From the first line that is no comment.
    fn of(line: &str, zone: &TimeZone) -> Result<Self, String> {
        if line.contains('|') {
            sacct::Table::new(line, zone.clone()).map(Self::Sacct)
        } else if swf::could_be_row(line) {
            Ok(Self::Swf)
        } else {
            Err("this is neither a row of the Standard Workload Format (18 numbers between blanks) nor the header of \
                 `sacct --parsable2` (names between `|`)"
                .into())
        }
    }
}

#[derive(Debug, Default)]
pub struct Trace {
    /// In order of arrival; at least one.
    pub(crate) jobs: Vec<Job>,
    pub unused_rows: Omissions,
}

impl Trace {
    /// What `sacct --format` should list.
    pub const SACCT_FIELDS: &str =
        "JobIDRaw,User,Account,QOS,Partition,Submit,Eligible,Start,Elapsed,Timelimit,State,AllocTRES";

    /// `zone` is that of the dates in sacct's output.
    pub fn read(mut input: impl BufRead, zone: &TimeZone) -> Result<Self, TraceError> {
        let (mut trace, mut names, mut bytes) = (Self::default(), Names::default(), Vec::new());
        let (mut format, mut origin) = (None, swf::UNKNOWN_ORIGIN);
        for number in 1.. {
            let fault = |cause| TraceError::AtLine(number, cause);
            bytes.clear();
            match input.by_ref().take(LINE_BYTES + 1).read_until(b'\n', &mut bytes)? as u64 {
                0 => break,
                length if length > LINE_BYTES => return Err(fault("it is over the limit of 1 MiB".into())),
                _ => {}
            }
            let text = String::from_utf8_lossy(&bytes);
            let line = text.trim_start_matches('\u{feff}').trim();
            if line.contains('\r') {
                return Err(fault("its lines end in a bare carriage return; save it with line feeds".into()));
            }
            if line.trim_matches('|').is_empty() || line.starts_with([';', '#']) {
                origin = swf::origin(line).unwrap_or(origin);
                continue;
            }
            if format.is_none() && matches!(format.insert(Format::of(line, zone).map_err(fault)?), Format::Sacct(_)) {
                continue;
            }
            let row = match &mut format {
                Some(Format::Sacct(table)) => table.job(line, &mut names),
                _ => swf::job(line, origin, &mut names),
            };
            match row {
                Ok(_) if trace.jobs.len() == MOST_JOBS => {
                    return Err(fault(format!("a trace may have at most {MOST_JOBS} jobs")));
                }
                Ok(job) => trace.jobs.push(Job { line: number, ..job }),
                Err(Unusable { cause, detail }) => trace.unused_rows.add(cause, number, &detail),
            }
        }
        trace.jobs.sort_by_key(|job| (job.arrival, job.number));
        match trace.jobs.first().zip(trace.jobs.last()) {
            None => Err(TraceError::Empty(trace.unused_rows)),
            Some((first, last)) if last.arrival - first.arrival > MOST_YEARS * 365 * 86_400 => Err(TraceError::AtLine(
                last.line,
                format!("this job comes more than {MOST_YEARS} years after that of line {}", first.line),
            )),
            Some(_) => Ok(trace),
        }
    }

    /// Leaves out the jobs that arrived at other times. A listing of a period has some from long before it, which would
    /// make the cluster look idle.
    pub fn within(mut self, period: Range<Timestamp>) -> Result<Self, TraceError> {
        for job in self.jobs.extract_if(.., |job| !period.contains(&job.arrival)) {
            self.unused_rows.add("the job arrived outside the period", job.line, "");
        }
        if self.jobs.is_empty() { Err(TraceError::Empty(self.unused_rows)) } else { Ok(self) }
    }

    pub fn job_count(&self) -> usize {
        self.jobs.len()
    }
}
