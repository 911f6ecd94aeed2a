//! sstat's fields, most of which are a statistic of one measure over a step's tasks.

use itertools::Itertools;
use muster_proto::pb::TaskUsage;
use muster_proto::step;

use self::Measure::{Cpu, Pages, Read, Resident, Virtual, Written};
use self::Part::{Amount, Node, Rank};
use self::Statistic::{Average, Least, Most, Total};
use super::{Row, Task};
use crate::hostlist;
use crate::output::ruled::Field;
use crate::output::text::long_duration;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Cell {
    Id,
    Nodes,
    Pids,
    Tasks,
    One(Measure, Statistic),
    /// As `NAME=VALUE,...`.
    Several(&'static [(&'static str, Measure)], Statistic),
    /// What Slurm prints at a site that does not gather it.
    Unmeasured(&'static str),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Measure {
    Cpu,
    Pages,
    Read,
    Written,
    Resident,
    Virtual,
}

/// The extremes are of each task's peak, and the others of what it has now.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Statistic {
    Average,
    Total,
    Most(Part),
    Least(Part),
}

/// What to show of the task that holds an extreme.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Part {
    Amount,
    Node,
    Rank,
}

const IN: &[(&str, Measure)] =
    &[("cpu", Cpu), ("fs/disk", Read), ("mem", Resident), ("pages", Pages), ("vmem", Virtual)];
const OUT: &[(&str, Measure)] = &[("fs/disk", Written)];

/// Names and widths, in the order in which an abbreviation is looked up.
pub(crate) const FIELDS: &[Field<Cell>] = &[
    ("AveCPU", 10, Cell::One(Cpu, Average)),
    ("AveCPUFreq", 10, Cell::Unmeasured("0")),
    ("AveDiskRead", 12, Cell::One(Read, Average)),
    ("AveDiskWrite", 12, Cell::One(Written, Average)),
    ("AvePages", 10, Cell::One(Pages, Average)),
    ("AveRSS", 10, Cell::One(Resident, Average)),
    ("AveVMSize", 10, Cell::One(Virtual, Average)),
    ("ConsumedEnergy", 14, Cell::Unmeasured("0")),
    ("ConsumedEnergyRaw", 17, Cell::Unmeasured("0")),
    ("JobID", -12, Cell::Id),
    ("MaxDiskRead", 12, Cell::One(Read, Most(Amount))),
    ("MaxDiskReadNode", 15, Cell::One(Read, Most(Node))),
    ("MaxDiskReadTask", 15, Cell::One(Read, Most(Rank))),
    ("MaxDiskWrite", 12, Cell::One(Written, Most(Amount))),
    ("MaxDiskWriteNode", 16, Cell::One(Written, Most(Node))),
    ("MaxDiskWriteTask", 16, Cell::One(Written, Most(Rank))),
    ("MaxPages", 8, Cell::One(Pages, Most(Amount))),
    ("MaxPagesNode", 12, Cell::One(Pages, Most(Node))),
    ("MaxPagesTask", 14, Cell::One(Pages, Most(Rank))),
    ("MaxRSS", 10, Cell::One(Resident, Most(Amount))),
    ("MaxRSSNode", 10, Cell::One(Resident, Most(Node))),
    ("MaxRSSTask", 10, Cell::One(Resident, Most(Rank))),
    ("MaxVMSize", 10, Cell::One(Virtual, Most(Amount))),
    ("MaxVMSizeNode", 14, Cell::One(Virtual, Most(Node))),
    ("MaxVMSizeTask", 14, Cell::One(Virtual, Most(Rank))),
    ("MinCPU", 10, Cell::One(Cpu, Least(Amount))),
    ("MinCPUNode", 10, Cell::One(Cpu, Least(Node))),
    ("MinCPUTask", 10, Cell::One(Cpu, Least(Rank))),
    ("Nodelist", 20, Cell::Nodes),
    ("NTasks", 8, Cell::Tasks),
    ("Pids", 20, Cell::Pids),
    ("ReqCPUFreq", 10, Cell::Unmeasured("Unknown")),
    ("ReqCPUFreqMin", 13, Cell::Unmeasured("Unknown")),
    ("ReqCPUFreqMax", 13, Cell::Unmeasured("Unknown")),
    ("ReqCPUFreqGov", 13, Cell::Unmeasured("Unknown")),
    ("TRESUsageInAve", 14, Cell::Several(IN, Average)),
    ("TRESUsageInMax", 14, Cell::Several(IN, Most(Amount))),
    ("TRESUsageInMaxNode", 18, Cell::Several(IN, Most(Node))),
    ("TRESUsageInMaxTask", 18, Cell::Several(IN, Most(Rank))),
    ("TRESUsageInMin", 14, Cell::Several(IN, Least(Amount))),
    ("TRESUsageInMinNode", 18, Cell::Several(IN, Least(Node))),
    ("TRESUsageInMinTask", 18, Cell::Several(IN, Least(Rank))),
    ("TRESUsageInTot", 14, Cell::Several(IN, Total)),
    ("TRESUsageOutAve", 15, Cell::Several(OUT, Average)),
    ("TRESUsageOutMax", 15, Cell::Several(OUT, Most(Amount))),
    ("TRESUsageOutMaxNode", 19, Cell::Several(OUT, Most(Node))),
    ("TRESUsageOutMaxTask", 19, Cell::Several(OUT, Most(Rank))),
    ("TRESUsageOutMin", 15, Cell::Several(OUT, Least(Amount))),
    ("TRESUsageOutMinNode", 19, Cell::Several(OUT, Least(Node))),
    ("TRESUsageOutMinTask", 19, Cell::Several(OUT, Least(Rank))),
    ("TRESUsageOutTot", 15, Cell::Several(OUT, Total)),
];

impl Cell {
    pub(super) fn text(self, row: &Row, in_bytes: bool) -> String {
        let tasks = row.tasks;
        match self {
            Self::Id => format!("{}.{}", row.job, step::Name(row.step)),
            Self::Nodes => hostlist::compress(tasks.iter().map(|task| &task.node).unique()),
            Self::Pids => tasks.iter().map(|task| task.usage.pid).join(","),
            Self::Tasks => tasks.len().to_string(),
            Self::One(..) | Self::Several(..) => {
                self.usage(|measure, statistic| statistic.text(measure, tasks, in_bytes))
            }
            Self::Unmeasured(text) => text.into(),
        }
    }

    pub(crate) fn is_usage(self) -> bool {
        matches!(self, Self::One(..) | Self::Several(..))
    }

    /// The text of a field of usage, without what `figure` does not know.
    pub(crate) fn usage(self, figure: impl Fn(Measure, Statistic) -> Option<String>) -> String {
        match self {
            Self::One(measure, statistic) => figure(measure, statistic).unwrap_or_default(),
            Self::Several(measures, statistic) => measures
                .iter()
                .filter_map(|&(name, measure)| Some(format!("{name}={}", figure(measure, statistic)?)))
                .join(","),
            _ => String::new(),
        }
    }
}

impl Statistic {
    /// `None` without tasks.
    fn text(self, measure: Measure, tasks: &[Task], in_bytes: bool) -> Option<String> {
        let total = || tasks.iter().map(|task| measure.current(&task.usage)).reduce(u64::saturating_add);
        let peak = |task: &&Task| measure.peak(&task.usage);
        let (task, part) = match self {
            Average => return Some(measure.text(total()? / tasks.len() as u64, in_bytes)),
            Total => return Some(measure.text(total()?, in_bytes)),
            // Of equals, the first.
            Most(part) => (tasks.iter().rev().max_by_key(peak)?, part),
            Least(part) => (tasks.iter().min_by_key(peak)?, part),
        };
        Some(match part {
            Amount => measure.text(peak(&task), in_bytes),
            Node => task.node.clone(),
            Rank => task.usage.rank.to_string(),
        })
    }
}

impl Measure {
    fn current(self, usage: &TaskUsage) -> u64 {
        match self {
            Cpu => usage.cpu_ms,
            Pages => usage.major_faults,
            Read => usage.read,
            Written => usage.written,
            Resident => usage.resident,
            Virtual => usage.virtual_size,
        }
    }

    fn peak(self, usage: &TaskUsage) -> u64 {
        match self {
            Resident => usage.peak_resident.max(usage.resident),
            Virtual => usage.peak_virtual_size.max(usage.virtual_size),
            _ => self.current(usage),
        }
    }

    fn text(self, amount: u64, in_bytes: bool) -> String {
        match self {
            Cpu => long_duration((amount / 1000).try_into().unwrap_or(u32::MAX)),
            _ if in_bytes => amount.to_string(),
            _ => exact_size(amount),
        }
    }
}

/// In the largest unit of which it is a whole number.
fn exact_size(mut amount: u64) -> String {
    let mut unit = "";
    for larger in ["K", "M", "G", "T", "P"] {
        if amount == 0 || !amount.is_multiple_of(1024) {
            break;
        }
        (amount, unit) = (amount / 1024, larger);
    }
    format!("{amount}{unit}")
}
