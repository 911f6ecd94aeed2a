//! What `sstat` prints: a row for each step, in the layout of Slurm's accounting commands.

pub(crate) mod fields;
#[cfg(test)]
mod tests;

use muster_proto::pb::TaskUsage;

use self::fields::{Cell, FIELDS};
use crate::output::ruled::{self, Ruled, Value};

pub(crate) const DEFAULT_FIELDS: &str = "JobID,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,MaxRSSNode,\
    MaxRSSTask,AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,NTasks,\
    AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,MaxDiskReadTask,\
    AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,TRESUsageInAve,TRESUsageInMax,\
    TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,TRESUsageInMinTask,TRESUsageInTot,\
    TRESUsageOutAve,TRESUsageOutMax,TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutMin,TRESUsageOutMinNode,\
    TRESUsageOutMinTask,TRESUsageOutTot";
pub(crate) const PID_FIELDS: &str = "JobID,Nodelist,Pids";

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

#[derive(Debug, Default)]
pub struct Table {
    pub(crate) layout: Ruled<Cell>,
    pub(crate) in_bytes: bool,
}

/// What `--helpformat` prints.
pub fn field_names() -> String {
    ruled::field_names(FIELDS, 19)
}

impl Table {
    pub fn header(&self) -> String {
        self.layout.header()
    }

    pub fn row(&self, row: &Row) -> String {
        let mut line = String::new();
        self.layout.push_row(&mut line, |column| Value::text(column.cell.text(row, self.in_bytes)));
        line
    }
}
