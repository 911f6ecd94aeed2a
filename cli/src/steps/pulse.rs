//! `InactiveLimit`: shows a job's first node that the command which holds the job is still running.
//!
//! The kernel keeps a stopped process's connections alive, so only the process itself can show that.
//! It does so from a thread and a connection of its own, whatever else it is waiting for.

use std::convert::Infallible;
use std::time::Duration;
use std::{io, thread};

use muster_proto::pb::{self, node_call::Kind as Call};
use nix::sys::signal::{SigSet, SigmaskHow};

use super::{Access, Error, PATIENCE, contact};
use crate::client::Client;

/// If the pulses cannot be sent, the job only goes without the limit.
pub fn start_pulse(allocation: &pb::Allocation) -> io::Result<()> {
    let limit = allocation.steps.as_ref().map_or(0, |steps| steps.inactive_limit);
    if limit == 0 {
        return Ok(());
    }
    let allocation = allocation.clone();
    // The thread inherits this mask, and so leaves every signal to the command.
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let spawned = thread::Builder::new().spawn(move || beat(&allocation, limit));
    before.thread_set_mask()?;
    spawned.map(drop)
}

fn beat(allocation: &pb::Allocation, limit: u32) -> Result<Infallible, Error> {
    let client = Client::from_env();
    let mut access = Access::new(&client, contact(allocation)?, PATIENCE)?;
    let mut first = access.first_node()?;
    let pause = limit.div_ceil(4);
    loop {
        access.runtime.block_on(first.send(Call::Pulse(limit + pause)))?;
        thread::sleep(Duration::from_secs(pause.into()));
    }
}
