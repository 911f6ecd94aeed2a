//! Each run whose first node really began its work, and whether it had the right to.

use std::collections::BTreeMap;
use std::time::Duration;

use muster_proto::pb::{self, RunId};

use super::parts::Part;
use super::{Activity, Check, Ledger, PartId, Wish};
use crate::sim::standin::clock::{EPOCH, now};

/// How far the cluster's time may be ahead of the truth, while a quorum of clocks is right.
const CLOCK_SLACK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Run {
    pub job: String,
    task: Option<u32>,
    /// The script runs on the first.
    pub(super) shares: Vec<pb::Share>,
    /// Once the script has ended or the holder has gone, whether it did all its work.
    pub completed: Option<bool>,
    /// No agent has asked for it yet.
    unbidden: bool,
}

impl Run {
    pub fn node(&self) -> &str {
        &self.shares[0].node
    }
}

#[derive(Default)]
pub struct Runs {
    pub all: BTreeMap<RunId, Run>,
}

impl Runs {
    pub fn live(&self) -> impl Iterator<Item = (&RunId, &Run)> {
        self.all.iter().filter(|(_, run)| run.completed.is_none())
    }

    pub fn of<'a>(&'a self, job: &'a str) -> impl Iterator<Item = &'a Run> {
        self.all.values().filter(move |run| run.job == job)
    }

    pub(super) fn has_completed(&self, job: &str, task: Option<u32>) -> bool {
        self.of(job).any(|run| run.task == task && run.completed == Some(true))
    }
}

impl Ledger {
    pub fn check_time(&mut self, unix_seconds: i64) {
        if unix_seconds > (EPOCH + now() + CLOCK_SLACK).as_secs() as i64 {
            self.fail(Check::Time, format!("the cluster's time is {unix_seconds}"));
        }
    }

    pub(super) fn run_started(&mut self, id: RunId, job: String, task: Option<u32>) {
        if !self.runs.all.get_mut(&id).is_some_and(|run| std::mem::take(&mut run.unbidden)) {
            let shares = self.decided.placed[&id].1.shares.clone();
            self.start(id, Run { job, task, shares, ..Run::default() });
        }
    }

    /// A node starts a plain job's first run without its agent, whose order will then find it there.
    pub fn spawned_unbidden(&mut self, job: u64, placement: &pb::Placement) {
        let id = RunId { epoch: self.replicas.first_epoch, job, number: 1 };
        let name = self
            .jobs
            .names
            .get(&job)
            .filter(|name| matches!(self.jobs.by_name[*name].wish, Wish { array: None, gpus: 0, .. }));
        if let Some(job) = name.cloned().filter(|_| self.runs.all.get(&id).is_none_or(|run| run.unbidden)) {
            self.start(id, Run { job, shares: placement.shares.clone(), unbidden: true, ..Run::default() });
        }
    }

    /// A script on a real node says that it has started.
    pub fn script_started(&mut self, job: &str, task: Option<u32>, id: RunId, node: &str) {
        self.seen(job, task, id.job);
        let (license, activity) = (self.job(job).wish.license, Some(Activity::Running));
        let part = Part { job: job.to_owned(), is_first: true, license, activity, placed: now(), ..Part::default() };
        self.parts.live.insert(PartId { run: id, node: node.to_owned() }, part);
        let shares = vec![pb::Share { node: node.to_owned(), ..Default::default() }];
        self.start(id, Run { job: job.to_owned(), task, shares, ..Run::default() });
    }

    /// A script on a real node has written its last line.
    pub fn ended(&mut self, id: RunId, completed: bool) {
        let parts: Vec<_> = self.parts.live.keys().filter(|part| part.run == id).cloned().collect();
        for part in parts {
            self.work_ended(&part, completed, &[]);
            self.left(&part);
        }
    }

    fn start(&mut self, id: RunId, run: Run) {
        let nodes: Vec<_> = run.shares.iter().map(|share| share.node.as_str()).collect();
        self.note_count("runs", format_args!("{id} of {} starts on {}", run.job, nodes.join(",")));
        let wish = self.job(&run.job).wish.clone();
        let kinds = [
            (wish.nodes > 1, "runs on several nodes"),
            (wish.gpus > 0, "runs with GPUs"),
            (wish.license.is_some(), "runs with licenses"),
            (wish.array.is_some(), "runs of array tasks"),
            (wish.after.is_some(), "runs after a dependency"),
            (wish.kind == pb::JobKind::Interactive, "interactive runs"),
            (wish.kind == pb::JobKind::Detached, "detached runs"),
        ];
        kinds.into_iter().filter(|(is, _)| *is).for_each(|(_, kind)| self.count(kind));
        if wish.held {
            self.fail(Check::Order, format!("{} started while it was held", run.job));
        }
        if let Some(first) =
            wish.after.filter(|first| !self.runs.has_completed(first, None) && !self.may_be_gone(first))
        {
            self.fail(Check::Order, format!("{} started before {first} had completed", run.job));
        }
        self.parts.have_grown = true;
        if self.runs.all.insert(id, run).is_some() {
            self.fail(Check::StartsOnce, format!("run {id} started twice"));
        }
    }

    /// Whether the job may have ended without completing, and left the queue. As in Slurm, a dependency on
    /// a job that has left is met.
    fn may_be_gone(&self, name: &str) -> bool {
        !self.is_owed(name) && !self.parts.at_work().any(|(id, part)| part.job == name && self.is_booked(id))
    }

    /// An agent's report of the run has reached the log.
    pub(super) fn reported(&mut self, id: RunId) {
        if self.runs.all.contains_key(&RunId { number: id.number + 1, ..id }) {
            self.note_count("late exits reported", id);
        }
    }
}
