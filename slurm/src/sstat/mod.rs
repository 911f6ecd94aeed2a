//! What `sstat` prints: a row for each step, in the layout of Slurm's accounting commands.

mod fields;
#[cfg(test)]
mod tests;

use itertools::Itertools;
use muster_proto::pb::TaskUsage;

use self::fields::{Cell, FIELDS};
use crate::options::Error;

pub(crate) const DEFAULT_FIELDS: &str = "JobID,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,MaxRSSNode,\
    MaxRSSTask,AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,NTasks,\
    AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,MaxDiskReadTask,\
    AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,TRESUsageInAve,TRESUsageInMax,\
    TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,TRESUsageInMinTask,TRESUsageInTot,\
    TRESUsageOutAve,TRESUsageOutMax,TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutMin,TRESUsageOutMinNode,\
    TRESUsageOutMinTask,TRESUsageOutTot";
pub(crate) const PID_FIELDS: &str = "JobID,Nodelist,Pids";
const MAX_WIDTH: u32 = 4096;

/// A step's tasks, or those of them that one node has.
#[derive(Debug)]
pub struct Row<'a> {
    pub job: u64,
    pub step: u32,
    pub tasks: &'a [Task],
}

#[derive(Debug)]
pub struct Task {
    pub node: String,
    pub usage: TaskUsage,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Parting {
    /// Fixed widths, with a blank after each field.
    #[default]
    Padded,
    BarAfter,
    BarBetween,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Column {
    name: &'static str,
    /// Negative to align left, and 0 for as wide as it takes.
    width: i32,
    cell: Cell,
}

#[derive(Debug, Default)]
pub struct Table {
    pub(crate) columns: Vec<Column>,
    pub(crate) parting: Parting,
    pub(crate) in_bytes: bool,
}

/// Reads `NAME[%WIDTH],...`, where a name may be cut short and in any case.
pub(crate) fn columns(list: &str) -> Result<Vec<Column>, Error> {
    let column = |item: &str| {
        let (name, width) = item.split_once('%').map_or((item, None), |(name, width)| (name, Some(width)));
        let starts = |known: &str| known.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name));
        let &(name, usual, cell) = FIELDS.iter().find(|(known, ..)| !name.is_empty() && starts(known))?;
        let width = width.map_or(Ok(usual), str::parse).ok().filter(|width: &i32| width.unsigned_abs() <= MAX_WIDTH)?;
        Some(Column { name, width, cell })
    };
    let items = list.split(',').map(str::trim).filter(|item| !item.is_empty());
    items
        .map(|item| column(item).ok_or_else(|| Error::Failed(format!("Invalid field requested: \"{item}\""))))
        .collect()
}

/// What `--helpformat` prints.
pub fn field_names() -> String {
    FIELDS.chunks(4).map(|line| line.iter().map(|(name, ..)| format!("{name:<19}")).join(" ") + "\n").collect()
}

impl Table {
    pub fn header(&self) -> String {
        let Parting::Padded = self.parting else {
            return self.line(|column| column.name.into());
        };
        let width =
            |column: &Column| if column.width == 0 { column.name.len() } else { column.width.unsigned_abs() as usize };
        let names = self.line(|column| column.name.chars().take(width(column)).collect());
        names + &self.line(|column| "-".repeat(width(column)))
    }

    pub fn row(&self, row: &Row) -> String {
        self.line(|column| column.cell.text(row, self.in_bytes))
    }

    fn line(&self, text: impl Fn(&Column) -> String) -> String {
        let columns = self.columns.iter();
        let line: String = match self.parting {
            Parting::Padded => columns.map(|column| fit(text(column), column.width) + " ").collect(),
            Parting::BarAfter => columns.map(|column| text(column) + "|").collect(),
            Parting::BarBetween => columns.map(text).join("|"),
        };
        line + "\n"
    }
}

/// What is too long ends in `+`.
fn fit(text: String, width: i32) -> String {
    match width.unsigned_abs() as usize {
        0 => text,
        room if text.chars().count() > room => text.chars().take(room - 1).chain(['+']).collect(),
        room if width < 0 => format!("{text:<room$}"),
        room => format!("{text:>room$}"),
    }
}
