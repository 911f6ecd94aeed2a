//! Each run that a machine started, and whether it had the right to.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use muster_proto::pb::{self, EndCause, RunId};

use super::{Check, Ledger, Wish};
use crate::sim::site::Partition;
use crate::sim::standin::clock::{EPOCH, now};

/// How far the cluster's time may be ahead of the truth, while a quorum of clocks is right.
const CLOCK_SLACK: Duration = Duration::from_millis(500);

pub struct Run {
    pub job: String,
    task: Option<u32>,
    /// The script runs on the first.
    pub(super) shares: Vec<pb::Share>,
    /// No earlier than this was it placed.
    pub(super) placed: Duration,
    pub(super) frozen: bool,
    /// Once it has ended, whether it did all its work.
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
    /// Something has started or resumed since the bookings were added up.
    pub(super) have_grown: bool,
    /// Of the nodes that have rebooted or lost their spool.
    incarnations: BTreeMap<String, String>,
    /// The jobs of runs that were recorded, and whose agent died before it started them.
    unspawned: BTreeSet<u64>,
}

impl Runs {
    pub fn live(&self) -> impl Iterator<Item = (&RunId, &Run)> {
        self.all.iter().filter(|(_, run)| run.completed.is_none())
    }

    pub fn of<'a>(&'a self, job: &'a str) -> impl Iterator<Item = &'a Run> {
        self.all.values().filter(move |run| run.job == job)
    }

    fn has_completed(&self, job: &str, task: Option<u32>) -> bool {
        self.of(job).any(|run| run.task == task && run.completed == Some(true))
    }
}

impl Ledger {
    pub fn check_time(&mut self, unix_seconds: i64) {
        if unix_seconds > (EPOCH + now() + CLOCK_SLACK).as_secs() as i64 {
            self.fail(Check::Time, format!("the cluster's time is {unix_seconds}"));
        }
    }

    pub fn spawned(&mut self, node: &str, id: RunId, launch: &pb::Launch) {
        if self.runs.all.get_mut(&id).is_some_and(|run| std::mem::take(&mut run.unbidden)) {
            return;
        }
        let view = launch.job.clone().unwrap_or_default();
        let job = view.spec.and_then(|spec| spec.request?.name).unwrap_or_default();
        let record = view.record.unwrap_or_default();
        let task = record.tasks.as_ref().and_then(pb::TaskSet::only);
        let run = record.run.clone().unwrap_or_default();
        let shares = run.placement.unwrap_or_default().shares;
        if shares.first().is_none_or(|share| share.node != node) {
            return self.fail(Check::StartsOnce, format!("{node} starts run {id}, which is another node's"));
        }
        self.seen(&job, task, id.job);
        if id.number > 1 {
            self.check_rerun(&job, id, &record);
        }
        let placed = Duration::from_secs(run.started as u64).saturating_sub(EPOCH + CLOCK_SLACK);
        self.start(id, Run { job, task, shares, placed, frozen: false, completed: None, unbidden: false });
    }

    /// A node starts a plain job's first run without its agent, whose order will then find it there.
    pub fn spawned_unbidden(&mut self, job: u64, placement: &pb::Placement) {
        let id = RunId { epoch: 0, job, number: 1 };
        let name = self
            .jobs
            .names
            .get(&job)
            .filter(|name| matches!(self.jobs.by_name[*name].wish, Wish { array: None, gpus: 0, .. }));
        if let Some(job) = name.cloned().filter(|_| self.runs.all.get(&id).is_none_or(|run| run.unbidden)) {
            let shares = placement.shares.clone();
            self.start(
                id,
                Run { job, task: None, shares, placed: now(), frozen: false, completed: None, unbidden: true },
            );
        }
    }

    /// A script on a real node says that it has started.
    pub fn script_started(&mut self, job: &str, task: Option<u32>, id: RunId, node: &str) {
        self.seen(job, task, id.job);
        let shares = vec![pb::Share { node: node.to_owned(), ..Default::default() }];
        self.start(
            id,
            Run { job: job.to_owned(), task, shares, placed: now(), frozen: false, completed: None, unbidden: false },
        );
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
        self.runs.have_grown = true;
        if self.runs.all.insert(id, run).is_some() {
            self.fail(Check::StartsOnce, format!("run {id} started twice"));
        }
    }

    /// An agent's report of the run has reached the log.
    pub(super) fn reported(&mut self, id: RunId) {
        if self.runs.all.contains_key(&RunId { number: id.number + 1, ..id }) {
            self.note_count("late exits reported", id);
        }
    }

    pub fn never_spawned(&mut self, id: RunId) {
        self.note_count("runs lost between record and spawn", id);
        self.runs.unspawned.insert(id.job);
    }

    pub fn reincarnated(&mut self, node: &str, incarnation: String) {
        self.runs.incarnations.insert(node.to_owned(), incarnation);
    }

    pub fn freeze(&mut self, id: RunId, frozen: bool) {
        self.note_count(if frozen { "runs suspended" } else { "runs resumed" }, id);
        self.runs.all.entry(id).and_modify(|run| run.frozen = frozen);
        self.runs.have_grown |= !frozen;
    }

    /// Returns whether the run has a license.
    pub fn told_to_stop(&mut self, id: RunId, ending: &pb::Ending) -> bool {
        let fate = if ending.requeue { "and requeued" } else { "for good" };
        self.note_count(&format!("runs stopped {fate}, {:?}", ending.cause()), id);
        self.runs.all.get(&id).is_some_and(|run| self.jobs.by_name[&run.job].wish.license.is_some())
    }

    pub fn ended(&mut self, id: RunId, completed: bool) {
        self.note(format_args!("run {id} {}", if completed { "completes" } else { "dies" }));
        self.runs.all.entry(id).and_modify(|run| run.completed = Some(completed));
    }

    /// Whether the cluster may have written off this share of a run, without word from its node.
    pub(super) fn is_given_up(&self, run: &Run, share: &pb::Share) -> bool {
        self.runs.incarnations.get(&share.node).is_some_and(|current| *current != share.incarnation)
            || self.replicas.verdicts.get(&share.node).is_some_and(|&at| at >= run.placed)
    }

    fn was_ever_lost(&self, node: &str) -> bool {
        self.runs.incarnations.contains_key(node) || self.replicas.verdicts.contains_key(node)
    }

    /// The replicas say why they requeued the job, and that must really have happened.
    fn check_rerun(&mut self, name: &str, id: RunId, record: &pb::JobRecord) {
        let previous = self.runs.all.get(&RunId { number: id.number - 1, ..id });
        let (job, ending) = (&self.jobs.by_name[name], record.previous_ending.clone().unwrap_or_default());
        let happened = match (ending.cause(), previous) {
            (EndCause::Requeued, _) => job.requeues_sent > 0,
            (EndCause::Preempted, _) => job.wish.partition == Partition::Requeued,
            (EndCause::NodeFailure, Some(run)) => {
                run.shares.iter().any(|share| share.node == ending.node && self.is_given_up(run, share))
            }
            (EndCause::NodeFailure, None) => self.runs.unspawned.contains(&id.job) || self.was_ever_lost(&ending.node),
            _ => false,
        };
        if !(happened && job.wish.may_requeue) {
            self.fail(Check::Rerun, format!("{name} runs again as {id}, after {:?} {}", ending.cause(), ending.node));
        }
        self.count(&format!("reruns after {:?}", ending.cause()));
    }

    /// Whether nothing was allowed to keep the job from completing.
    fn is_owed(&self, name: &str) -> bool {
        let job = &self.jobs.by_name[name];
        let any_loss = !self.runs.unspawned.is_empty() || self.site.nodes.iter().any(|node| self.was_ever_lost(node));
        job.id.is_some()
            && !job.cancel_sent
            && job.wish.partition != Partition::Cancelled
            && (job.wish.may_requeue || (job.wish.partition != Partition::Requeued && !any_loss))
            && job.wish.after.as_ref().is_none_or(|first| self.is_owed(first))
    }

    /// Whether the job may have ended without completing, and left the queue. As in Slurm, a dependency on
    /// a job that has left is met.
    fn may_be_gone(&self, name: &str) -> bool {
        !self.is_owed(name) && self.runs.of(name).all(|run| run.completed.is_some() || !self.is_booked(run))
    }

    pub(super) fn check_work_done(&mut self) {
        let undone = self.jobs.by_name.iter().find(|(name, job)| {
            let tasks = job.wish.array.map_or(vec![None], |(size, _)| (0..size).map(Some).collect());
            self.is_owed(name) && !tasks.into_iter().all(|task| self.runs.has_completed(name, task))
        });
        if let Some((name, _)) = undone {
            self.fail(Check::Kept, format!("{name} was acknowledged and never completed"));
        }
    }
}
