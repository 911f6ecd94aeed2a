//! What each run has on each of its nodes: a supervisor, and for a while the job's processes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use muster_proto::pb::{self, EndCause, RunId};

use super::{Check, Ledger, Wish};
use crate::sim::site::{FIXED_LICENSE, NodeLoss, RECOVERY, SHORTENED_LIMIT, VARIED_LICENSE};
use crate::sim::standin::clock::now;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartId {
    pub run: RunId,
    pub node: String,
}

impl fmt::Display for PartId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.run, self.node)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    Running,
    /// It has been told to give up its CPUs, and may still use its licenses.
    Stopping,
    Frozen,
}

#[derive(Default)]
pub struct Part {
    pub job: String,
    pub(super) task: Option<u32>,
    pub(super) is_first: bool,
    pub(super) devices: Vec<u32>,
    pub(super) license: Option<(&'static str, u64)>,
    pub(super) placed: Duration,
    /// Of the job's own processes, while it has any here.
    pub(super) activity: Option<Activity>,
    /// They have had SIGKILL, which may be slow to take effect.
    pub(super) is_killed: bool,
}

#[derive(Default)]
pub struct Parts {
    /// From the supervisor's start to the epilog's end.
    pub live: BTreeMap<PartId, Part>,
    pub(super) spawned: BTreeSet<PartId>,
    /// What has really happened that may end a run.
    mishaps: BTreeSet<(PartId, EndCause)>,
    /// Something has started or resumed since the bookings were added up.
    pub(super) have_grown: bool,
    /// Of the nodes that have rebooted or lost their spool.
    pub(super) incarnations: BTreeMap<String, String>,
}

impl Parts {
    pub fn has_license(&self, id: &PartId) -> bool {
        self.live.get(id).is_some_and(|part| part.license.is_some())
    }

    pub fn at_work(&self) -> impl Iterator<Item = (&PartId, &Part)> {
        self.live.iter().filter(|(_, part)| part.activity.is_some())
    }

    /// With the node of each.
    pub(super) fn mishaps_of(&self, run: RunId) -> impl Iterator<Item = (&str, EndCause)> {
        let from = (PartId { run, node: String::new() }, EndCause::Exited);
        self.mishaps.range(from..).take_while(move |(id, _)| id.run == run).map(|(id, cause)| (&*id.node, *cause))
    }

    pub(super) fn note_mishap(&mut self, id: PartId, cause: EndCause) {
        self.mishaps.insert((id, cause));
    }
}

impl Ledger {
    /// A supervisor starts.
    pub fn spawned(&mut self, id: &PartId, launch: &pb::Launch) {
        self.note_count("supervisors", id);
        let view = launch.job.clone().unwrap_or_default();
        let job = view.spec.and_then(|spec| spec.request?.name).unwrap_or_default();
        let record = view.record.unwrap_or_default();
        let task = record.tasks.as_ref().and_then(pb::TaskSet::only);
        let (placed, placement) = self.decided.placed.get(&id.run).cloned().unwrap_or_default();
        let Some(position) = placement.shares.iter().position(|share| share.node == id.node) else {
            return self.fail(Check::StartsOnce, format!("run {id} starts, and was not committed for that node"));
        };
        if !self.parts.spawned.insert(id.clone()) {
            self.fail(Check::StartsOnce, format!("run {id} started twice"));
        }
        if placement.shares[position].booting {
            self.fail(Check::Power, format!("run {id} starts, though its node has not registered"));
        }
        self.seen(&job, task, id.run.job);
        if id.run.number > 1 && position == 0 {
            self.check_rerun(&job, id.run, &record.previous_ending.unwrap_or_default());
        }
        let devices = placement.shares[position].gres.iter().flat_map(|gres| gres.devices.clone()).collect();
        let license = self.granted(&job, &placement);
        let part = Part { job, task, is_first: position == 0, devices, license, placed, ..Part::default() };
        self.parts.live.insert(id.clone(), part);
        self.parts.have_grown = true;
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

    /// The script starts, or steps do.
    pub fn work_started(&mut self, id: &PartId) {
        let Some(part) = self.parts.live.get_mut(id) else { return };
        (part.activity, self.parts.have_grown) = (Some(Activity::Running), true);
        let (job, task, is_first) = (part.job.clone(), part.task, part.is_first);
        self.check_prologs(&job, id.run, format_args!("run {id} starts its work"));
        self.check_overlap(id);
        if is_first {
            self.run_started(id.run, job, task);
        } else {
            self.note_count("steps on later nodes", id);
        }
    }

    fn check_overlap(&mut self, id: &PartId) {
        let is_twin = |other: &&PartId| other.run.job == id.run.job && other.run != id.run && self.is_booked(other);
        let twin = self.parts.at_work().map(|(other, _)| other).find(is_twin);
        // Without fencing, a node may be given up while an order is on its way. It must not act on an old one.
        let is_fresh = |ordered: &Duration| now() - *ordered < 2 * self.site.slurmd_timeout;
        let has_crossed = !self.is_booked(id) && self.decided.cleared.get(&id.run).is_some_and(is_fresh);
        if let Some(other) = twin.filter(|_| !has_crossed) {
            self.fail(Check::Overlap, format!("run {id} starts while run {other} is alive"));
        }
    }

    /// Something has happened there that ends the run for this cause, or at least the node's part in it.
    pub fn befell(&mut self, id: &PartId, cause: EndCause) {
        self.note_count(&format!("mishaps: {cause:?}"), id);
        self.parts.note_mishap(id.clone(), cause);
        if cause == EndCause::PrologFailed {
            self.drains.owe(id);
        }
    }

    pub fn never_spawned(&mut self, id: &PartId) {
        self.note_count("runs lost between record and spawn", id);
        self.parts.note_mishap(id.clone(), EndCause::NodeFailure);
    }

    pub fn lease_ran_out(&mut self, id: &PartId) {
        self.note_count("leases that ran out", id);
        self.parts.note_mishap(id.clone(), EndCause::NodeFailure);
        // Its node may be gone from the configuration, or the run from its spool.
        let is_given_up = self.is_given_up(id.run, &id.node);
        if self.site.node_loss == NodeLoss::Requeue || (!is_given_up && now() - self.last_harm > RECOVERY) {
            self.fail(Check::Patience, format!("the lease of run {id} ran out for no reason"));
        }
    }

    pub fn reincarnated(&mut self, node: &str, incarnation: String) {
        self.parts.incarnations.insert(node.to_owned(), incarnation);
    }

    pub fn is_now(&mut self, id: &PartId, activity: Activity) {
        let Some(part) = self.parts.live.get_mut(id) else { return };
        part.activity = Some(activity);
        let what = match activity {
            Activity::Running => "runs resumed",
            Activity::Stopping => "runs told to suspend",
            Activity::Frozen if part.is_first => "runs suspended",
            Activity::Frozen => "runs suspended on later nodes",
        };
        self.note_count(what, id);
        self.parts.have_grown |= activity == Activity::Running;
    }

    /// The supervisor has been given a time limit.
    pub fn limited(&mut self, id: &PartId, seconds: u32) {
        let Some(job) = self.parts.live.get(id).map(|part| &self.jobs.by_name[&part.job]) else { return };
        // The books check where a reservation cuts it.
        let is_cut = job.wish.reservation.is_some() && seconds < job.wish.time_limit;
        if seconds != job.wish.time_limit && !is_cut && !(job.update_sent && seconds == SHORTENED_LIMIT) {
            self.fail(Check::Outcome, format!("run {id} gets a time limit of {seconds} s, which nobody asked for"));
        }
    }

    pub fn killed(&mut self, id: &PartId) {
        self.parts.live.get_mut(id).into_iter().for_each(|part| part.is_killed = true);
    }

    pub fn told_to_stop(&mut self, id: &PartId, ending: &pb::Ending) {
        let fate = if ending.requeue { "and requeued" } else { "for good" };
        self.note_count(&format!("runs stopped {fate}, {:?}", ending.cause()), id);
    }

    pub fn work_ended(&mut self, id: &PartId, completed: bool, steps: &[pb::StepSummary]) {
        let Some(part) = self.parts.live.get_mut(id) else { return };
        let is_first = part.is_first;
        if part.activity.take().is_some() {
            self.note(format_args!("run {id} {}", if completed { "completes" } else { "dies" }));
            self.runs
                .all
                .get_mut(&id.run)
                .filter(|_| is_first)
                .into_iter()
                .for_each(|it| it.completed = Some(completed));
            self.steps.ran(id, steps);
        }
    }

    /// Nothing of the run is left on the node.
    pub fn left(&mut self, id: &PartId) {
        self.work_ended(id, false, &[]);
        self.note(format_args!("run {id} is gone"));
        self.parts.live.remove(id);
    }

    /// One that the cluster has not given up.
    pub(super) fn known_run_on(&self, node: &str) -> Option<PartId> {
        self.parts.live.keys().find(|id| id.node == node && !self.is_given_up(id.run, node)).cloned()
    }

    /// The cluster has freed the run's share of the node.
    pub(super) fn share_freed(&mut self, id: &PartId) {
        if self.is_given_up(id.run, &id.node) {
            return;
        }
        if self.parts.live.contains_key(id) {
            self.fail(Check::Node, format!("the share of run {id} is freed before the run has left"));
        }
        self.drains.heard(id);
        self.steps.heard(id);
    }
}
