//! Stops a cluster. It asks no replica for anything, so it works without a quorum.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use itertools::Itertools;
use nix::sys::signal::Signal;

use super::layout::{AGENT_PROGRAM, Layout, program};
use super::process::Process;
use super::{daemon, wait_until};

const GRACE: Duration = Duration::from_secs(5);
const NODES_AT_ONCE: usize = 64;

pub fn down(layout: &Layout) -> Result<()> {
    let _lock = daemon::lock(layout)?;
    // The agents go first, or they would start new runs while the old ones are ended.
    let stopped = stop_daemons(layout);
    end_runs(layout).and(stopped)
}

fn stop_daemons(layout: &Layout) -> Result<()> {
    let processes = Process::all(layout)?;
    // On SIGTERM the leader would first look for a successor.
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        for process in &processes {
            process.signal(signal);
            process.signal(Signal::SIGCONT);
        }
        wait_until(GRACE, || Ok(!processes.iter().any(Process::is_alive)))?;
    }
    for process in &processes {
        ensure!(!process.is_alive(), "{} could not be stopped", process.name);
        process.forget(layout)?;
    }
    Ok(())
}

/// Supervisors outlive their agents, so each node's are ended from its spool.
fn end_runs(layout: &Layout) -> Result<()> {
    let agent = program(AGENT_PROGRAM)?;
    let spools: Vec<_> = fs::read_dir(layout.path("spool"))?.map_ok(|entry| entry.path()).try_collect()?;
    let mut failed = Vec::new();
    for spools in spools.chunks(NODES_AT_ONCE) {
        let end = |spool| Command::new(&agent).args(["end-runs", "--spool"]).arg(spool).stdin(Stdio::null()).spawn();
        let children: Vec<_> = spools.iter().map(end).collect();
        for (spool, child) in spools.iter().zip(children) {
            if !child.and_then(|mut child| child.wait()).is_ok_and(|status| status.success()) {
                failed.push(spool.display());
            }
        }
    }
    ensure!(failed.is_empty(), "could not end the jobs in {}", failed.iter().join(", "));
    Ok(())
}
