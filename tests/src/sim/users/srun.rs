//! An srun or salloc that has made an allocation: it waits for it, holds it, and lets it go or dies.

use std::time::Duration;

use muster_proto::pb::query_request::Query;
use muster_proto::pb::{self, AllocationWait, RunId};
use tokio::time::{sleep, timeout};

use super::client::Client;
use crate::sim::ledger::{Check, PartId};
use crate::sim::site::STEP_PORT;

const RETRY: Duration = Duration::from_millis(50);
/// Calls to a node that does not have the run yet, before asking the replicas what has become of it.
const KNOCKS: u32 = 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Releases,
    /// After this long, unless it has the allocation by then.
    DiesWaiting(Duration),
    DiesHolding,
}

impl Client {
    pub async fn see_allocation_through(mut self, name: String, job: u64, fate: Fate) {
        self.is_impatient = false;
        let patience = if let Fate::DiesWaiting(patience) = fate { patience } else { Duration::from_secs(3600) };
        let Ok(held) = timeout(patience, self.take_hold(&name, job)).await else {
            return self.ledger.lock().holder_died(&name, "while they waited");
        };
        let Some(PartId { run, node }) = held else { return };
        let wish = self.ledger.lock().job(&name).wish.clone();
        sleep(wish.work).await;
        self.machines[&node].lock().reach(run, |work, around| {
            if fate == Fate::DiesHolding {
                around.ledger.holder_died(&name, "while they held");
                work.abandon(around);
            } else {
                around.ledger.note_count("allocations released", run);
                let exit = Some(pb::Exit { code: wish.exit_code, signal: 0 });
                work.release(pb::Release { exit, out_of_memory: wish.is_hog }, around.ledger);
            }
        });
    }

    /// None if the job ends first.
    async fn take_hold(&mut self, name: &str, job: u64) -> Option<PartId> {
        loop {
            let query = Query::Allocation(pb::AllocationQuery { job, wait: AllocationWait::Ready.into() });
            if let Some(reply) = self.query(query).await {
                let pb::Allocation { job, address, ready, .. } = reply.allocation?;
                let record = job?.record.filter(|record| !record.state().is_finished())?;
                if let Some(run) = record.run.and_then(|run| run.id).filter(|_| ready) {
                    let first = self.first_node(name, run, &address)?;
                    if self.knock(&first).await {
                        return Some(first);
                    }
                }
            }
            sleep(RETRY).await;
        }
    }

    /// Checks what the replicas have said of a run that they call ready.
    fn first_node(&self, name: &str, run: RunId, address: &str) -> Option<PartId> {
        let mut ledger = self.ledger.lock();
        ledger.check_prologs(name, run, format_args!("run {run} is called ready"));
        let node = ledger.decided.placed.get(&run).map(|(_, placement)| placement.shares[0].node.clone());
        let node = node.filter(|node| address == format!("{node}:{STEP_PORT}"));
        if node.is_none() {
            ledger.fail(Check::Allocation, format!("run {run} is said to be at {address:?}"));
        }
        Some(PartId { run, node: node? })
    }

    async fn knock(&self, first: &PartId) -> bool {
        for _ in 0..KNOCKS {
            if self.machines[&first.node].lock().reach(first.run, |work, _| work.hold()) == Some(true) {
                return true;
            }
            sleep(RETRY).await;
        }
        false
    }
}
