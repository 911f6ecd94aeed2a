//! A command that requeues the job in which it runs. The job's processes then get SIGTERM, which may come before
//! the answer does, and callers such as submitit give the job up if the command does not exit with 0.

use muster_proto::pb::{JobChange, change_request::Change, job_change::Action};
use nix::sys::signal::{SigSet, Signal};

/// Lets the command live until its answer, or the job's SIGKILL.
pub fn outlast_requeue(change: &Change) {
    let Change::Jobs(JobChange { targets, action: Some(Action::Requeue(_)) }) = change else { return };
    let own =
        ["SLURM_JOB_ID", "SLURM_ARRAY_JOB_ID", "SLURM_HET_JOB_ID"].map(|name| std::env::var(name).ok()?.parse().ok());
    if targets.iter().any(|target| own.contains(&Some(target.id))) {
        SigSet::from(Signal::SIGTERM).thread_block().expect("SIGTERM can be blocked");
    }
}
