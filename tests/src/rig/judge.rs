//! Plays a record to the simulation's ledger.
//!
//! The ledger hears of no node that is declared down, so a script counts against its licenses for as
//! long as it really runs, as `NodeLossPolicy=fence` promises.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use muster_proto::pb::RunId;
use muster_raft::Digest;
use rand::SeedableRng;

use super::record::Event;
use crate::sim::ledger::{Check, Ledger, QueueCall, QueueReply, Ticket};
use crate::sim::set_now;
use crate::sim::site::Site;

/// The first failure of each check, and how often things happened.
pub struct Verdict {
    pub failures: BTreeMap<Check, String>,
    pub counts: BTreeMap<String, u64>,
}

struct Replay {
    ledger: Ledger,
    /// Calls in flight: reads and writes by their client, and changes of the queue by their job.
    of_clients: BTreeMap<usize, Ticket>,
    of_jobs: BTreeMap<String, Ticket>,
    harmed: BTreeSet<&'static str>,
}

pub fn judge(events: &[(Duration, Event)]) -> Verdict {
    let run_of = |(place, (_, event)): (usize, &(_, Event))| match event {
        Event::Script { run, .. } => Some((*run, place)),
        _ => None,
    };
    let last_lines: BTreeMap<RunId, usize> = events.iter().enumerate().filter_map(run_of).collect();
    // Of a site, these checks use only the constants.
    let ledger = Ledger::new(Arc::new(Site::new(&mut SeedableRng::seed_from_u64(0))), false);
    let mut replay = Replay { ledger, of_clients: BTreeMap::new(), of_jobs: BTreeMap::new(), harmed: BTreeSet::new() };
    for (place, (time, event)) in events.iter().enumerate() {
        set_now(*time);
        replay.play(event.clone());
        replay.ledger.end_tick(true);
        if let Event::Script { verb, run, .. } = event
            && last_lines[run] == place
        {
            replay.ledger.ended(*run, verb == "completes");
        }
    }
    replay.ledger.audit(true);
    Verdict { failures: replay.ledger.failures, counts: replay.ledger.counts }
}

impl Replay {
    fn play(&mut self, event: Event) {
        let ledger = &mut self.ledger;
        match event {
            Event::Submitting(name, wish) => {
                ledger.submitting(&name, wish);
                self.change_queue(&name, QueueCall::Submit);
            }
            Event::Acknowledged(name, id) => {
                ledger.acknowledged(&name, id);
                self.queue_changed(&name);
            }
            Event::Cancelling(name) => {
                ledger.job(&name).cancel_sent = true;
                self.change_queue(&name, QueueCall::Cancel);
            }
            Event::Cancelled(name) => self.queue_changed(&name),
            Event::Accessing(client, access) => {
                self.of_clients.insert(client, ledger.histories.comment.call(access));
            }
            Event::Accessed(client, value) => ledger.histories.comment.answer(self.of_clients[&client], value),
            Event::Listing(client) => {
                self.of_clients.insert(client, ledger.histories.queue.call(QueueCall::List));
            }
            Event::Listed(client, names) => {
                ledger.histories.queue.answer(self.of_clients[&client], QueueReply::Waiting(names));
            }
            Event::Refused(message) => ledger.fail(Check::Accepted, message),
            Event::Script { verb, job, task, run, node } if verb == "starts" => {
                ledger.script_started(&job, task, run, &node);
                self.check_rerun(run);
            }
            Event::Script { .. } => {}
            Event::Replica { name, leads, applied, digest } => {
                ledger.replica_at(&name, leads, (applied, Digest(*blake3::Hash::from_hex(digest).unwrap().as_bytes())));
            }
            Event::Harmed(node) => drop(self.harmed.insert(node)),
            Event::Remaining(jobs) => self.check_remaining(&jobs),
        }
    }

    /// The queue is that of the held jobs.
    fn change_queue(&mut self, name: &str, call: fn(String) -> QueueCall) {
        if self.ledger.job(name).wish.held {
            self.of_jobs.insert(name.to_owned(), self.ledger.histories.queue.call(call(name.to_owned())));
        }
    }

    fn queue_changed(&mut self, name: &str) {
        if let Some(ticket) = self.of_jobs.remove(name) {
            self.ledger.histories.queue.answer(ticket, QueueReply::Done);
        }
    }

    /// Nothing in the workload requeues a job but the loss of its node.
    fn check_rerun(&mut self, id: RunId) {
        let cause = match self.ledger.runs.all.get(&RunId { number: id.number - 1, ..id }) {
            Some(previous) if previous.completed.is_none() => "the run before it is alive",
            Some(previous) if !self.harmed.contains(previous.node()) => "nothing happened to the node before",
            None if id.number > 1 && self.harmed.is_empty() => "nothing happened to any node",
            _ => return,
        };
        self.ledger.fail(Check::Rerun, format!("run {id} starts, though {cause}"));
    }

    fn check_remaining(&mut self, jobs: &[(String, u64, String)]) {
        let ledger = &mut self.ledger;
        for (name, id, state) in jobs {
            ledger.seen(name, None, *id);
            if state != "COMPLETED" && !ledger.job(name).cancel_sent {
                ledger.fail(Check::Progress, format!("{name} is {state}"));
            }
        }
        let mut acknowledged = ledger.jobs.by_name.iter().filter_map(|(name, job)| Some((name, job.id?)));
        if let Some((name, id)) =
            acknowledged.find(|(name, id)| !jobs.iter().any(|job| (&job.0, job.1) == (*name, *id)))
        {
            ledger.fail(Check::Kept, format!("{name} was acknowledged as job {id}, and is gone"));
        }
    }
}
