//! What the cluster has committed, as the first replica to apply each entry stored it, and whether it
//! had the right to.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use muster_proto::pb::{self, DownCause, PartitionState, PowerState, PowerWish, RunId};

use super::{Binding, Check, Group, Ledger, PartId};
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
    Job(String, Binding, Box<pb::JobRecord>),
    Cluster(Box<pb::ClusterRecord>),
    Reservation(u64, Option<Box<pb::Reservation>>),
    Usage(Group, Option<Box<pb::UsageRecord>>),
    Transaction(Box<pb::Transaction>),
    /// A job that has left the queue, or a run that its job was requeued after.
    Filed {
        key: Vec<u8>,
        name: String,
        record: Box<pb::JobRecord>,
        is_requeued: bool,
    },
    Expired(Vec<u8>),
}

#[derive(Default)]
pub struct Decided {
    pub index: u64,
    /// The log's.
    pub time: i64,
    is_paused: bool,
    /// From a pause's acknowledgement until someone asks to resume.
    pub pause_is_promised: bool,
    closed_partitions: BTreeSet<String>,
    pub nodes: BTreeMap<String, pb::NodeRecord>,
    /// When each run was committed, and where.
    pub placed: BTreeMap<RunId, (Duration, pb::Placement)>,
    /// When it was committed that its prologs had passed.
    pub(super) cleared: BTreeMap<RunId, Duration>,
    /// Each job's shares that are not yet freed.
    open: BTreeMap<u64, BTreeSet<PartId>>,
    brake_holds_since: Option<Duration>,
    brake_last_held: Option<Duration>,
}

impl Decided {
    /// What keeps jobs from starting.
    fn bars(&self) -> BTreeSet<String> {
        let awaits_reboot = |node: &pb::NodeRecord| node.reboot.is_some_and(|reboot| reboot.asap || reboot.issued != 0);
        let is_out = |node: &pb::NodeRecord| node.drain || node.silent || node.down() != DownCause::NotDown;
        let is_leaving = |node: &pb::NodeRecord| {
            node.power_state() == PowerState::PoweringDown || node.power_wish() == PowerWish::DownAsap
        };
        let out = self.nodes.values().filter(|node| is_out(node) || awaits_reboot(node) || is_leaving(node));
        let paused = self.is_paused.then(String::new);
        out.map(|node| node.name.clone()).chain(self.closed_partitions.iter().cloned()).chain(paused).collect()
    }

    pub fn is_on(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(pb::NodeRecord::is_on)
    }

    pub fn wants_reboot(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(|node| node.reboot.is_some())
    }

    pub(super) fn is_open(&self, run: RunId) -> bool {
        self.open.get(&run.job).is_some_and(|parts| parts.iter().any(|part| part.run == run))
    }

    fn unresponsive(&self) -> BTreeSet<String> {
        self.nodes.values().filter(|node| node.down() == DownCause::NotResponding).map(|it| it.name.clone()).collect()
    }

    /// Whether over half of the nodes are silent, however the drained ones count.
    fn is_mass_failure(&self, just_down: &BTreeSet<String>) -> bool {
        let is_up = |node: &&pb::NodeRecord| node.down() == DownCause::NotDown || just_down.contains(&node.name);
        let in_service = || self.nodes.values().filter(|node| node.report.is_some() && node.is_on()).filter(is_up);
        let silent = in_service().filter(|node| node.silent && !node.drain).count();
        silent >= BRAKE_MIN_NODES && 2 * silent > in_service().count()
    }
}

impl Ledger {
    /// An entry may hold many commands, so only what is so both before and after it is held against it.
    pub fn applied(&mut self, term: u64, index: u64, records: Vec<Record>) {
        self.decided.index = index;
        let returned = self.committed(term, index);
        self.keep_books(&self.replicas.heading(term, index), &records);
        let (bars, unresponsive) = (self.decided.bars(), self.decided.unresponsive());
        let mut jobs = Vec::new();
        for record in records {
            if let Record::Node(name, node) = &record {
                self.follow_reboot(name, node.as_deref(), returned.contains(name));
                self.follow_power(name, node.as_deref(), returned.contains(name));
            }
            if self.site.has_joiner {
                self.follow_joiner(&record);
            }
            let decided = &mut self.decided;
            match record {
                Record::Cluster(cluster) => decided.time = cluster.time,
                Record::Pause(is_paused) => decided.is_paused = is_paused,
                Record::Site(site) => {
                    let closed = site.partitions.into_iter().filter(|it| it.state() == PartitionState::Down);
                    decided.closed_partitions = closed.map(|partition| partition.name).collect();
                }
                Record::Node(name, Some(node)) => drop(decided.nodes.insert(name, *node)),
                Record::Node(name, None) => drop(decided.nodes.remove(&name)),
                Record::Job(name, _, job) => jobs.push((name, job)),
                Record::Filed { key, name, record, is_requeued } => self.filed(key, &name, &record, is_requeued),
                Record::Expired(key) => self.expired(&key),
                _ => {}
            }
        }
        let mut just_down = &self.decided.unresponsive() - &unresponsive;
        // The brake is not for a node that never came up.
        just_down.retain(|node| !self.power.has_just_failed(node));
        self.check_brake(&just_down);
        let bars = &bars & &self.decided.bars();
        self.check_components(&jobs);
        for (name, job) in jobs {
            let open = job.run.as_deref().and_then(|run| self.follow_run(&name, run, &bars)).unwrap_or_default();
            let were_open = self.decided.open.insert(job.id, open.clone()).unwrap_or_default();
            were_open.difference(&open).for_each(|part| self.share_freed(part));
            let cleared = job.run.as_ref().filter(|run| !run.is_waiting()).and_then(|run| run.id);
            let begun = cleared.filter(|run| !self.decided.cleared.contains_key(run));
            self.decided.cleared.extend(begun.map(|run| (run, now())));
            self.events.owe(index, &job);
            self.owe_mail(&name, &job, begun.is_some());
            if job.state().is_finished() {
                self.check_outcome(&name, &job);
            }
        }
        self.check_drains(&returned);
    }

    /// Gives the shares that it still has.
    fn follow_run(&mut self, name: &str, run: &pb::Run, bars: &BTreeSet<String>) -> Option<BTreeSet<PartId>> {
        let (id, placement) = run.id.zip(run.placement.as_ref())?;
        if !self.decided.placed.contains_key(&id) {
            self.check_bars(id, placement, bars);
            self.check_row(name, placement);
            self.check_only_run(name, id);
            if placement.shares.iter().any(|share| share.booting) {
                self.note_count("runs placed on nodes that were off", id);
            }
            self.decided.placed.insert(id, (now(), placement.clone()));
        }
        let known = self.decided.placed.get_mut(&id).into_iter().flat_map(|(_, known)| &mut known.shares);
        for (known, share) in known.zip(&placement.shares).filter(|(known, _)| known.booting) {
            (known.booting, known.incarnation) = (share.booting, share.incarnation.clone());
        }
        let open = placement.shares.iter().filter(|share| !share.done);
        Some(open.map(|share| PartId { run: id, node: share.node.clone() }).collect())
    }

    fn check_bars(&mut self, id: RunId, placement: &pb::Placement, bars: &BTreeSet<String>) {
        let mut places = placement.shares.iter().map(|share| &share.node).chain([&placement.partition]);
        if self.decided.pause_is_promised || bars.contains("") {
            self.fail(Check::Barred, format!("run {id} is placed while the scheduling is paused"));
        } else if let Some(place) = places.find(|place| bars.contains(*place)) {
            self.fail(Check::Barred, format!("run {id} is placed in {place}, which takes no jobs"));
        }
    }

    fn check_row(&mut self, name: &str, placement: &pb::Placement) {
        let nodes: BTreeSet<_> = placement.shares.iter().map(|share| &share.node).collect();
        let in_row =
            self.site.nodes.iter().skip_while(|node| !nodes.contains(node)).take_while(|node| nodes.contains(node));
        if in_row.count() < nodes.len() && self.job(name).wish.is_contiguous {
            self.fail(Check::Barred, format!("{name} is placed on {nodes:?}, which are not in a row"));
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
