//! What commands were told and what job scripts did, in the order in which it happened.
//!
//! The order needs no clock. Scripts append to one file, and whatever they have written goes on the
//! record before any other event does.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use muster_proto::pb::RunId;
use parking_lot::Mutex;

use crate::sim::ledger::{Access, Wish};

/// Its argument is how many tenths of a second its first run works. It keeps saying that it is alive,
/// since it cannot say that it was killed.
pub const JOB_SCRIPT: &str = r#"#!/bin/bash
note() {
    echo "$1 $SLURM_JOB_NAME ${SLURM_ARRAY_TASK_ID:--} $SLURM_JOB_ID ${SLURM_RESTART_COUNT:-0} $SLURMD_NODENAME" >>journal
}
trap 'note lingers; sleep 0.1; note lingers; exit 1' TERM
note starts
for ((left = SLURM_RESTART_COUNT ? 1 : $1; left > 0; left--)); do
    sleep 0.1
    note works
done
note completes
"#;

/// A call that is never answered has an unknown outcome. Jobs go by their names, which are unique.
#[derive(Clone)]
pub enum Event {
    Submitting(String, Wish),
    Acknowledged(String, u64),
    Cancelling(String),
    Cancelled(String),
    /// A client, by its number, reads or writes the comment.
    Accessing(usize, Access),
    Accessed(usize, Option<u64>),
    /// A client lists the held jobs.
    Listing(usize),
    Listed(usize, Vec<String>),
    /// A command failed although the cluster answered.
    Refused(String),
    /// A line from a job's script.
    Script {
        verb: String,
        job: String,
        task: Option<u32>,
        run: RunId,
        node: String,
    },
    Replica {
        name: String,
        leads: Option<u64>,
        applied: u64,
        digest: String,
    },
    /// From now on, the cluster may give up the runs of this node.
    Harmed(&'static str),
    /// The name, id and state of every job in the end. An array's tasks have its id.
    Remaining(Vec<(String, u64, String)>),
}

impl Event {
    fn from_journal(line: &str) -> Option<Self> {
        let [verb, job, task, id, restarts, node] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let run = RunId { epoch: 0, job: id.parse().ok()?, number: restarts.parse::<u32>().ok()? + 1 };
        Some(Self::Script { verb: verb.into(), job: job.into(), task: task.parse().ok(), run, node: node.into() })
    }
}

pub struct Record(Mutex<Pages>);

struct Pages {
    began: Instant,
    events: Vec<(Duration, Event)>,
    journal: File,
    /// Read from the journal, and not yet a whole line.
    unread: String,
}

impl Pages {
    fn read_journal(&mut self) {
        self.journal.read_to_string(&mut self.unread).unwrap();
        let whole = self.unread.rfind('\n').map_or(0, |last| last + 1);
        for line in self.unread.drain(..whole).as_str().lines() {
            let event = Event::from_journal(line).unwrap_or_else(|| panic!("a script wrote {line:?}"));
            self.events.push((self.began.elapsed(), event));
        }
    }
}

impl Record {
    /// For scripts that run in `dir`.
    pub(super) fn new(dir: &Path) -> Self {
        let journal = File::create_new(dir.join("journal")).unwrap();
        Self(Mutex::new(Pages { began: Instant::now(), events: Vec::new(), journal, unread: String::new() }))
    }

    pub fn push(&self, event: Event) {
        let mut pages = self.0.lock();
        pages.read_journal();
        let time = pages.began.elapsed();
        pages.events.push((time, event));
    }

    /// The times are only for messages.
    pub fn events(&self) -> Vec<(Duration, Event)> {
        let mut pages = self.0.lock();
        pages.read_journal();
        pages.events.clone()
    }

    /// The node on which a run of the job has started, if it has. The first is number 1.
    pub fn node_of(&self, name: &str, number: u32) -> Option<String> {
        self.events().into_iter().find_map(|(_, event)| match event {
            Event::Script { job, run, node, .. } if job == name && run.number == number => Some(node),
            _ => None,
        })
    }

    /// How many changes have been acknowledged.
    pub(super) fn changes(&self) -> usize {
        let is_change = |(_, event): &&(_, Event)| matches!(event, Event::Acknowledged(..) | Event::Cancelled(_));
        self.0.lock().events.iter().filter(is_change).count()
    }
}
