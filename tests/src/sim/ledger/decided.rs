//! What the cluster has committed, as the first replica to apply each entry stored it, and whether it
//! had the right to.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use muster_proto::pb::{self, DownCause, PartitionState, RunId};

use super::{Check, Ledger};
use crate::sim::site::BRAKE_MIN_NODES;
use crate::sim::standin::clock::now;

/// A brake that holds for this long has been seen by any leader that does not start afresh.
const NOTICED: Duration = Duration::from_millis(2500);
/// A leader notes the brake once in each of its rounds.
const ROUND_SLACK: Duration = Duration::from_millis(500);

/// A record that an entry wrote.
pub enum Record {
    Pause(bool),
    Site(Box<pb::SiteConfig>),
    Node(String, Option<Box<pb::NodeRecord>>),
    /// With its name.
    Job(String, Box<pb::JobRecord>),
}

#[derive(Default)]
pub struct Decided {
    pub index: u64,
    is_paused: bool,
    /// From a pause's acknowledgement until someone asks to resume.
    pub pause_is_promised: bool,
    closed_partitions: BTreeSet<String>,
    pub nodes: BTreeMap<String, pb::NodeRecord>,
    /// When each run was committed, and where.
    pub placed: BTreeMap<RunId, (Duration, pb::Placement)>,
    brake_holds_since: Option<Duration>,
    brake_last_held: Option<Duration>,
}

impl Decided {
    /// What keeps jobs from starting.
    fn bars(&self) -> BTreeSet<String> {
        let out = self.nodes.values().filter(|node| node.drain || node.silent || node.down() != DownCause::NotDown);
        let paused = self.is_paused.then(String::new);
        out.map(|node| node.name.clone()).chain(self.closed_partitions.iter().cloned()).chain(paused).collect()
    }

    fn unresponsive(&self) -> BTreeSet<String> {
        self.nodes.values().filter(|node| node.down() == DownCause::NotResponding).map(|it| it.name.clone()).collect()
    }

    /// Whether over half of the nodes are silent, however the drained ones count.
    fn is_mass_failure(&self, just_down: &BTreeSet<String>) -> bool {
        let is_up = |node: &&pb::NodeRecord| node.down() == DownCause::NotDown || just_down.contains(&node.name);
        let in_service = || self.nodes.values().filter(|node| node.report.is_some()).filter(is_up);
        let silent = in_service().filter(|node| node.silent && !node.drain).count();
        silent >= BRAKE_MIN_NODES && 2 * silent > in_service().count()
    }
}

impl Ledger {
    /// An entry may hold many commands, so only what is so both before and after it is held against it.
    pub fn applied(&mut self, term: u64, index: u64, records: Vec<Record>) {
        self.decided.index = index;
        self.committed(term, index);
        let (bars, unresponsive) = (self.decided.bars(), self.decided.unresponsive());
        let mut jobs = Vec::new();
        for record in records {
            let decided = &mut self.decided;
            match record {
                Record::Pause(is_paused) => decided.is_paused = is_paused,
                Record::Site(site) => {
                    let closed = site.partitions.into_iter().filter(|it| it.state() == PartitionState::Down);
                    decided.closed_partitions = closed.map(|partition| partition.name).collect();
                }
                Record::Node(name, Some(node)) => drop(decided.nodes.insert(name, *node)),
                Record::Node(name, None) => drop(decided.nodes.remove(&name)),
                Record::Job(name, job) => jobs.push((name, job)),
            }
        }
        self.check_brake(&(&self.decided.unresponsive() - &unresponsive));
        let bars = &bars & &self.decided.bars();
        for (name, job) in jobs {
            if let Some(pb::Run { id: Some(id), placement: Some(placement), .. }) = job.run.as_deref()
                && !self.decided.placed.contains_key(id)
            {
                self.check_bars(*id, placement, &bars);
                self.decided.placed.insert(*id, (now(), placement.clone()));
            }
            if job.state().is_finished() {
                self.check_outcome(&name, &job);
            }
        }
    }

    fn check_bars(&mut self, id: RunId, placement: &pb::Placement, bars: &BTreeSet<String>) {
        let mut places = placement.shares.iter().map(|share| &share.node).chain([&placement.partition]);
        if self.decided.pause_is_promised || bars.contains("") {
            self.fail(Check::Barred, format!("run {id} is placed while the scheduling is paused"));
        } else if let Some(place) = places.find(|place| bars.contains(*place)) {
            self.fail(Check::Barred, format!("run {id} is placed in {place}, which takes no jobs"));
        }
    }

    fn check_brake(&mut self, just_down: &BTreeSet<String>) {
        let decided = &mut self.decided;
        let holds = self.site.has_brake && decided.is_mass_failure(just_down);
        let held = decided.brake_holds_since;
        if held.is_some_and(|since| now() - since >= NOTICED) {
            decided.brake_last_held = Some(now());
        }
        decided.brake_holds_since = holds.then(|| held.unwrap_or(now()));
        let is_recent = decided.brake_last_held.is_some_and(|at| now() + ROUND_SLACK < at + self.site.slurmd_timeout);
        if !just_down.is_empty() && (is_recent || (holds && held.is_some())) {
            self.fail(Check::Brake, format!("{just_down:?} went down in or just after a mass failure"));
        }
        if holds && held.is_none() {
            self.note_count("mass failures", "the brake should hold");
        }
    }
}
