//! sacct's fields. Those of usage are sstat's, as far as a step's summary tells them.

use itertools::Itertools;
use muster_proto::pb::{self, JobState};
use muster_proto::{Seconds, Timestamp, UNLIMITED, step};

use self::Cell::{Any, Job, Unknown};
use super::run::{Run, Span, Step};
use crate::hostlist;
use crate::options::Error;
use crate::output::ruled::{self, Column, Field, Value};
use crate::output::text::long_duration;
use crate::sstat::fields::{self as sstat, Measure, Part, Statistic};

pub(crate) const DEFAULT: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
pub(crate) const BRIEF: &str = "JobID,State,ExitCode";
pub(crate) const LONG: &str = "JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,\
    MaxRSS,MaxRSSNode,MaxRSSTask,AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,\
    AveCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,ReqMem,\
    ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,\
    MaxDiskWriteTask,AveDiskWrite,ReqTRES,AllocTRES,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,\
    TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutMax,\
    TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutAve,TRESUsageOutTot";
/// A job's own row needs its steps for these.
pub(crate) const FROM_STEPS: [&str; 4] = ["DerivedExitCode", "SystemCPU", "TotalCPU", "UserCPU"];
pub(crate) const INSTANTS: [&str; 4] = ["Eligible", "End", "Start", "Submit"];

/// A run's own line, or that of one of its steps.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    pub run: &'a Run<'a>,
    pub step: Option<&'a Step<'a>>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Cell {
    Any(for<'a> fn(Row<'a>) -> Value<'a>),
    /// Empty for a step.
    Job(for<'a> fn(&'a Run<'a>) -> Value<'a>),
    /// Empty for a job.
    Usage(sstat::Cell),
    Unknown,
}

#[rustfmt::skip]
const OWN: &[Field<Cell>] = &[
    ("Account", 10, Any(|row| Value::written(row.run.job.request().account()))),
    ("AdminComment", 15, Job(|run| Value::written(run.job.request().admin_comment()))),
    ("AllocCPUS", 10, Any(|row| Value::figure(row.cpus()))),
    ("AllocNodes", 10, Any(|row| Value::figure(row.step.map_or(row.run.job.shares().len(), |step| step.summary.nodes.len())))),
    ("AllocTRES", 10, Any(tres)),
    ("AssocID", 7, Any(|row| id(row.run.association()))),
    ("AveCPUFreq", 10, Unknown),
    ("AveDiskRead", 14, Unknown),
    ("AveDiskWrite", 14, Unknown),
    ("BlockID", 16, Unknown),
    ("Cluster", 10, Any(|row| Value::text(&row.run.setting.cluster))),
    ("Comment", 14, Job(|run| Value::written(run.job.request().comment()))),
    ("Constraints", 19, Job(|run| Value::written(run.job.request().constraint()))),
    ("ConsumedEnergy", 14, Unknown),
    ("ConsumedEnergyRaw", 17, Unknown),
    ("Container", 19, Unknown),
    ("CPUTime", 10, Any(|row| Value::Figure(duration(row.cpu_seconds())))),
    ("CPUTimeRAW", 10, Any(|row| Value::figure(row.cpu_seconds()))),
    ("DBIndex", -10, Unknown),
    ("DerivedExitCode", 15, Job(|run| exit(Some(run.derived_exit())))),
    ("Elapsed", 10, Any(|row| Value::Figure(long_duration(row.span().elapsed)))),
    ("ElapsedRaw", 10, Any(|row| Value::figure(row.span().elapsed))),
    ("Eligible", 19, Any(|row| row.instant(row.step.map_or(row.run.job.eligible(), |step| step.span.start)))),
    ("End", 19, Any(|row| row.instant(row.span().end))),
    ("ExitCode", 8, Any(|row| exit(row.step.map_or(Some(row.run.exit()), |step| step.exit)))),
    ("Flags", 19, Job(|run| Value::text(run.flag()))),
    ("GID", 6, Job(|run| Value::figure(run.job.owner().gid))),
    ("Group", 9, Job(|run| Value::text(run.job.group()))),
    ("JobID", -12, Any(|row| row.id(row.run.job.id_text()))),
    ("JobIDRaw", -12, Any(|row| row.id(row.run.job.record.id.to_string()))),
    ("JobName", 10, Any(|row| Value::written(row.step.map_or(row.run.job.request().name(), |step| &step.summary.name)))),
    ("Layout", 9, Unknown),
    ("McsLabel", 12, Unknown),
    ("NCPUS", 10, Any(|row| Value::figure(row.cpus()))),
    ("NNodes", 8, Any(|row| Value::figure(row.node_count(row.run.job.footprint())))),
    ("NodeList", 15, Any(|row| Value::text(row.step.map_or_else(|| row.run.nodes(), |step| hostlist::compress(&step.summary.nodes))))),
    ("NTasks", 8, Any(|row| row.step.map_or(Value::EMPTY, |step| Value::figure(step.summary.tasks)))),
    ("Partition", 10, Job(|run| Value::text(run.job.partition()))),
    ("Priority", 10, Job(|run| run.priority().map_or(Value::EMPTY, Value::figure))),
    ("QOS", 10, Job(|run| Value::written(run.qos()))),
    ("QOSRAW", 6, Unknown),
    ("Reason", 22, Job(|run| Value::text(run.reason()))),
    ("ReqCPUFreq", 10, Unknown),
    ("ReqCPUFreqGov", 13, Unknown),
    ("ReqCPUFreqMax", 13, Unknown),
    ("ReqCPUFreqMin", 13, Unknown),
    ("ReqCPUS", 8, Any(|row| Value::figure(row.step.map_or(row.run.asked().cpus, |step| step.summary.cpus)))),
    ("ReqMem", 10, Job(|run| Value::text(run.setting.units.mebibytes(run.asked().total_memory)))),
    ("ReqNodes", 8, Any(|row| Value::figure(row.node_count(row.run.asked())))),
    ("ReqTRES", 10, Job(|run| Value::text(run.setting.tres(&run.asked_tres())))),
    ("Reservation", 20, Job(|run| Value::written(run.job.request().reservation()))),
    ("ReservationId", 8, Job(|run| id(run.reservation()))),
    ("Reserved", 10, Job(|run| Value::Figure(long_duration(run.waited())))),
    ("ResvCPU", 10, Job(|run| Value::Figure(duration(cpu_seconds(run.waited(), run.asked().cpus))))),
    ("ResvCPURAW", 10, Job(|run| Value::figure(cpu_seconds(run.waited(), run.asked().cpus)))),
    ("Start", 19, Any(start)),
    ("State", 10, Any(state)),
    ("Submit", 19, Any(|row| row.instant(row.step.map_or(row.run.job.record.submitted, |step| step.span.start)))),
    ("SubmitLine", 20, Job(|run| Value::written(run.job.request().submit_line()))),
    ("Suspended", 10, Any(|row| Value::Figure(long_duration(row.span().suspended)))),
    ("SystemComment", 15, Job(|run| Value::written(run.job.system_comment()))),
    ("SystemCPU", 10, Any(|row| cpu_time(row.usage().system_cpu_ms))),
    ("Timelimit", 10, Job(|run| Value::text(long_duration(run.job.time_limit())))),
    ("TimelimitRaw", 10, Job(|run| minutes(run.job.time_limit()))),
    ("TotalCPU", 10, Any(|row| cpu_time(total_ms(row.usage())))),
    ("UID", 6, Job(|run| Value::figure(run.job.owner().uid))),
    ("User", 9, Job(|run| Value::text(run.job.user()))),
    ("UserCPU", 10, Any(|row| cpu_time(row.usage().user_cpu_ms))),
    ("WCKey", 10, Job(|run| Value::written(run.job.request().wckey()))),
    ("WCKeyID", 10, Unknown),
    ("WorkDir", 20, Job(|run| Value::written(run.job.request().work_dir()))),
];

/// In order of name, which is that in which an abbreviation is looked up.
pub(crate) fn all() -> Vec<Field<Cell>> {
    let usage = sstat::FIELDS.iter().filter(|(_, _, cell)| cell.is_usage());
    let usage = usage.map(|&(name, width, cell)| (name, width, Cell::Usage(cell)));
    let mut fields = OWN.iter().copied().chain(usage).collect_vec();
    fields.sort_by_cached_key(|(name, ..)| name.to_ascii_lowercase());
    fields.dedup_by_key(|(name, ..)| *name);
    fields
}

pub(crate) fn columns(list: &str) -> Result<Vec<Column<Cell>>, Error> {
    let fields = all();
    let spell_out = |item: &str| match item.split('%').next().unwrap_or_default().trim().to_ascii_lowercase().as_str() {
        "a" | "al" | "all" => Ok(fields.iter().map(|(name, ..)| name).join(",")),
        "allocgres" => Err(Error::Fatal("AllocGRES is gone from Slurm 22.05; ask for AllocTRES".into())),
        "reqgres" => Err(Error::Fatal("ReqGRES is gone from Slurm 22.05; ask for ReqTRES".into())),
        _ => Ok(item.to_owned()),
    };
    let items: Vec<String> = list.split(',').map(spell_out).try_collect()?;
    ruled::columns(&fields, &items.join(","))
}

impl Cell {
    pub fn value(self, row: Row<'_>) -> Value<'_> {
        match (self, row.step) {
            (Any(value), _) => value(row),
            (Job(value), None) => value(row.run),
            (Self::Usage(cell), Some(step)) => {
                Value::text(cell.usage(|measure, statistic| figure(row.run, &step.summary, measure, statistic)))
            }
            _ => Value::EMPTY,
        }
    }
}

impl<'a> Row<'a> {
    fn span(self) -> Span {
        self.step.map_or(self.run.span, |step| step.span)
    }

    fn cpus(self) -> u32 {
        self.step.map_or(self.run.job.footprint().cpus, |step| step.summary.cpus)
    }

    fn cpu_seconds(self) -> u64 {
        cpu_seconds(self.span().elapsed, self.cpus())
    }

    fn node_count(self, of_job: &pb::Footprint) -> usize {
        self.step.map_or(of_job.nodes as usize, |step| step.summary.nodes.len())
    }

    fn usage(self) -> pb::Usage {
        self.step.map_or_else(|| self.run.usage(), |step| step.summary.usage.unwrap_or_default())
    }

    fn id(self, job: String) -> Value<'a> {
        match self.step {
            Some(step) => Value::text(format!("{job}.{}", step::Name(step.summary.id))),
            None => Value::text(job),
        }
    }

    fn instant(self, at: Timestamp) -> Value<'a> {
        Value::Instant(self.run.setting.style.instant(at, "Unknown"))
    }
}

fn start(row: Row<'_>) -> Value<'_> {
    match row.span().start {
        0 if row.run.job.state() != JobState::Pending => Value::text("None"),
        start => row.instant(start),
    }
}

fn state(row: Row<'_>) -> Value<'_> {
    match (row.step, row.run.cancelled_by()) {
        (Some(step), _) => Value::text(step.state.name()),
        (None, Some(user)) => Value::text(format!("CANCELLED by {}", user.uid)),
        (None, None) => Value::text(row.run.state.name()),
    }
}

fn tres(row: Row<'_>) -> Value<'_> {
    let amounts = row.step.map_or_else(|| row.run.tres(), |step| row.run.step_tres(&step.summary));
    Value::text(row.run.setting.tres(&amounts))
}

fn id<'a>(id: u64) -> Value<'a> {
    if id == 0 { Value::EMPTY } else { Value::figure(id) }
}

fn exit<'a>(exit: Option<pb::Exit>) -> Value<'a> {
    exit.map_or(Value::EMPTY, |exit| Value::text(format!("{}:{}", exit.code, exit.signal)))
}

fn minutes<'a>(limit: Seconds) -> Value<'a> {
    if limit == UNLIMITED { Value::text("UNLIMITED") } else { Value::figure(limit.div_ceil(60)) }
}

pub(crate) fn cpu_seconds(seconds: Seconds, cpus: u32) -> u64 {
    u64::from(seconds) * u64::from(cpus)
}

pub(crate) fn total_ms(usage: pb::Usage) -> u64 {
    usage.user_cpu_ms.saturating_add(usage.system_cpu_ms)
}

/// As [`long_duration`], for a sum over CPUs, which may be too large for that.
pub(crate) fn duration(seconds: u64) -> String {
    let clock = long_duration((seconds % 86_400) as Seconds);
    if seconds < 86_400 { clock } else { format!("{}-{clock}", seconds / 86_400) }
}

/// Under an hour, with its milliseconds.
fn cpu_time<'a>(ms: u64) -> Value<'a> {
    Value::text(match ms {
        1..3_600_000 => format!("{:02}:{:02}.{:03}", ms / 60_000, ms / 1000 % 60, ms % 1000),
        _ => duration(ms / 1000),
    })
}

/// In milliseconds or bytes. A summary has the tasks' total CPU time and their highest peak of memory, which for one
/// task are every statistic.
pub(crate) fn amount(summary: &pb::StepSummary, measure: Measure, statistic: Statistic) -> Option<u64> {
    let usage = summary.usage?;
    match (measure, statistic) {
        (Measure::Cpu, Statistic::Average) => total_ms(usage).checked_div(summary.tasks.into()),
        (Measure::Cpu, Statistic::Total) => Some(total_ms(usage)),
        (Measure::Resident, Statistic::Most(_)) => Some(usage.peak_memory),
        (Measure::Cpu, _) if summary.tasks == 1 => Some(total_ms(usage)),
        (Measure::Resident, _) if summary.tasks == 1 => Some(usage.peak_memory),
        _ => None,
    }
}

fn figure(run: &Run, summary: &pb::StepSummary, measure: Measure, statistic: Statistic) -> Option<String> {
    let amount = amount(summary, measure, statistic)?;
    let part = match statistic {
        Statistic::Most(part) | Statistic::Least(part) => part,
        Statistic::Average | Statistic::Total => Part::Amount,
    };
    match (part, measure) {
        (Part::Amount, Measure::Cpu) => Some(duration(amount / 1000)),
        (Part::Amount, _) => Some(run.setting.units.bytes(amount)),
        (Part::Node, _) => summary.nodes.iter().exactly_one().ok().cloned(),
        (Part::Rank, _) => Some(summary.usage?.peak_task.to_string()),
    }
}
