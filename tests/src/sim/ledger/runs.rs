//! Each run that a machine started, and whether it had the right to.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use muster_proto::pb::{self, RunId};

use super::{Check, Ledger, Wish};
use crate::sim::site::{FIXED_LICENSE, NodeLoss, RECOVERY, SHORTENED_LIMIT, VARIED_LICENSE};
use crate::sim::standin::clock::{EPOCH, now};

/// How far the cluster's time may be ahead of the truth, while a quorum of clocks is right.
const CLOCK_SLACK: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Activity {
    #[default]
    Running,
    /// It has been told to give up its CPUs, and may still use its licenses.
    Stopping,
    Frozen,
}

#[derive(Default)]
pub struct Run {
    pub job: String,
    task: Option<u32>,
    /// The script runs on the first.
    pub(super) shares: Vec<pb::Share>,
    pub(super) license: Option<(&'static str, u64)>,
    pub(super) placed: Duration,
    pub(super) activity: Activity,
    pub(super) timed_out: bool,
    /// It has had SIGKILL, which may be slow to take effect.
    pub(super) is_killed: bool,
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
    pub(super) incarnations: BTreeMap<String, String>,
    /// Their leases ran out, or their agents died between recording and starting them.
    pub(super) lost: BTreeSet<RunId>,
}

impl Runs {
    pub fn live(&self) -> impl Iterator<Item = (&RunId, &Run)> {
        self.all.iter().filter(|(_, run)| run.completed.is_none())
    }

    pub fn of<'a>(&'a self, job: &'a str) -> impl Iterator<Item = &'a Run> {
        self.all.values().filter(move |run| run.job == job)
    }

    pub fn has_license(&self, id: RunId) -> bool {
        self.all.get(&id).is_some_and(|run| run.license.is_some())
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

    pub fn spawned(&mut self, node: &str, id: RunId, launch: &pb::Launch) {
        if self.runs.all.get_mut(&id).is_some_and(|run| std::mem::take(&mut run.unbidden)) {
            return;
        }
        let view = launch.job.clone().unwrap_or_default();
        let job = view.spec.and_then(|spec| spec.request?.name).unwrap_or_default();
        let record = view.record.unwrap_or_default();
        let task = record.tasks.as_ref().and_then(pb::TaskSet::only);
        let Some((placed, placement)) =
            self.decided.placed.get(&id).filter(|(_, it)| it.shares[0].node == node).cloned()
        else {
            return self.fail(Check::StartsOnce, format!("{node} starts run {id}, which was not committed for it"));
        };
        self.seen(&job, task, id.job);
        if id.number > 1 {
            self.check_rerun(&job, id, &record.previous_ending.unwrap_or_default());
        }
        let is_twin =
            |&(other, run): &(&RunId, &Run)| other.job == id.job && *other != id && self.is_booked(*other, run);
        let twin = self.runs.live().find(is_twin).map(|(other, _)| *other);
        let license = self.granted(&job, &placement);
        let run = Run { job, task, shares: placement.shares, license, placed, ..Run::default() };
        // Without fencing, a node may be given up while an order is on its way. It must not act on an old one.
        let has_crossed = !self.is_booked(id, &run) && now() - placed < 2 * self.site.slurmd_timeout;
        if let Some(other) = twin.filter(|_| !has_crossed) {
            self.fail(Check::Overlap, format!("run {id} starts while run {other} is alive"));
        }
        self.start(id, run);
    }

    /// The license that a job will use: of alternatives, the one that it is told.
    fn granted(&mut self, job: &str, placement: &pb::Placement) -> Option<(&'static str, u64)> {
        let Wish { license, takes_either_license, .. } = self.job(job).wish;
        let told = |name: &&str| placement.licenses.first().is_some_and(|license| license.name == *name);
        let (first, count) = license?;
        let name = [FIXED_LICENSE, VARIED_LICENSE].into_iter().find(told).filter(|_| takes_either_license);
        if name.is_some_and(|name| name != first) {
            self.count("runs with their second choice of license");
        }
        Some((name.unwrap_or(first), count))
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
        let shares = vec![pb::Share { node: node.to_owned(), ..Default::default() }];
        let license = self.job(job).wish.license;
        self.start(id, Run { job: job.to_owned(), task, shares, license, placed: now(), ..Run::default() });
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

    /// Whether the job may have ended without completing, and left the queue. As in Slurm, a dependency on
    /// a job that has left is met.
    fn may_be_gone(&self, name: &str) -> bool {
        !self.is_owed(name) && !self.runs.live().any(|(&id, run)| run.job == name && self.is_booked(id, run))
    }

    /// An agent's report of the run has reached the log.
    pub(super) fn reported(&mut self, id: RunId) {
        if self.runs.all.contains_key(&RunId { number: id.number + 1, ..id }) {
            self.note_count("late exits reported", id);
        }
    }

    pub fn never_spawned(&mut self, id: RunId) {
        self.note_count("runs lost between record and spawn", id);
        self.runs.lost.insert(id);
    }

    pub fn lease_ran_out(&mut self, id: RunId) {
        self.note_count("leases that ran out", id);
        self.runs.lost.insert(id);
        // Its node may be gone from the configuration, or the run from its spool.
        let is_given_up = self.runs.all.get(&id).is_some_and(|run| self.is_given_up(id, run.node()));
        if self.site.node_loss == NodeLoss::Requeue || (!is_given_up && now() - self.last_harm > RECOVERY) {
            self.fail(Check::Patience, format!("the lease of run {id} ran out for no reason"));
        }
    }

    pub fn reincarnated(&mut self, node: &str, incarnation: String) {
        self.runs.incarnations.insert(node.to_owned(), incarnation);
    }

    pub fn is_now(&mut self, id: RunId, activity: Activity) {
        let what = match activity {
            Activity::Running => "runs resumed",
            Activity::Stopping => "runs told to suspend",
            Activity::Frozen => "runs suspended",
        };
        self.note_count(what, id);
        self.runs.all.entry(id).and_modify(|run| run.activity = activity);
        self.runs.have_grown |= activity == Activity::Running;
    }

    /// The run's supervisor has been given a time limit.
    pub fn limited(&mut self, id: RunId, seconds: u32) {
        let Some(job) = self.runs.all.get(&id).map(|run| &self.jobs.by_name[&run.job]) else { return };
        if seconds != job.wish.time_limit && !(job.update_sent && seconds == SHORTENED_LIMIT) {
            self.fail(Check::Outcome, format!("run {id} gets a time limit of {seconds} s, which nobody asked for"));
        }
    }

    pub fn timed_out(&mut self, id: RunId) {
        self.note_count("time limits reached", id);
        self.runs.all.entry(id).and_modify(|run| run.timed_out = true);
    }

    pub fn killed(&mut self, id: RunId) {
        self.runs.all.entry(id).and_modify(|run| run.is_killed = true);
    }

    pub fn told_to_stop(&mut self, id: RunId, ending: &pb::Ending) {
        let fate = if ending.requeue { "and requeued" } else { "for good" };
        self.note_count(&format!("runs stopped {fate}, {:?}", ending.cause()), id);
    }

    pub fn ended(&mut self, id: RunId, completed: bool) {
        self.note(format_args!("run {id} {}", if completed { "completes" } else { "dies" }));
        self.runs.all.entry(id).and_modify(|run| run.completed = Some(completed));
    }
}
