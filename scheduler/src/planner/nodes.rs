//! Every node's timeline, and each partition's nodes that have a CPU to spare, best first.
//!
//! The planner keeps one of these for the runs alone. A pass books onto a copy, which shares every
//! node that it leaves alone.

use std::sync::Arc;

use imbl::OrdSet;
use muster_proto::{Timestamp, pb};

use super::tenure::Tenure;
use super::timeline::{ALREADY, Load, Stay, Timeline, Window, set_aside};
use crate::demand::GPU;
use crate::fit::{Piece, Room, Terms};
use crate::occupancy::{Booking, Occupancy};
use crate::reserved::{Access, Hold, Holds};
use crate::site::{NodeIndex, PartitionIndex, Site};
use crate::state::State;

/// What a job has, or else what a reservation sets aside.
#[derive(Clone, Debug, Default)]
pub struct NodePart {
    pub booking: Booking,
    /// Its partition, if that has a `MaxCPUsPerNode`.
    capped: Option<PartitionIndex>,
    /// The job's.
    pub reservation: u64,
    hold: Option<Hold>,
}

impl From<Hold> for NodePart {
    fn from(hold: Hold) -> Self {
        Self { hold: Some(hold), ..Self::default() }
    }
}

impl NodePart {
    pub fn new(booking: Booking, partition: Option<PartitionIndex>, reservation: u64, site: &Site) -> Self {
        Self {
            booking,
            reservation,
            hold: None,
            capped: partition.filter(|&partition| site.partition(partition).max_cpus_per_node.is_some()),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct NodeLoad {
    pub occupancy: Occupancy,
    capped_cpus: Vec<(PartitionIndex, u32)>,
    holds: Holds,
}

impl Load for NodeLoad {
    type Part = NodePart;

    fn add(&mut self, part: &NodePart) {
        if let Some(hold) = part.hold {
            return self.holds.add(hold);
        }
        self.holds.take(part.reservation, part.booking.cpus.into());
        self.occupancy.add(&part.booking);
        let Some(partition) = part.capped else { return };
        match self.capped_cpus.iter_mut().find(|(other, _)| *other == partition) {
            Some((_, cpus)) => *cpus = cpus.saturating_add(part.booking.cpus),
            None => self.capped_cpus.push((partition, part.booking.cpus)),
        }
    }
}

impl NodeLoad {
    /// The CPUs that this load leaves for a job of that partition, which shares them so many ways.
    pub fn free_cpus(&self, node: &pb::NodeConfig, partition: PartitionIndex, cap: Option<u32>, ways: u32) -> u32 {
        let taken = self.capped_cpus.iter().find(|(other, _)| *other == partition).map_or(0, |(_, cpus)| *cpus);
        self.occupancy.free_cpus(node, ways).min(cap.map_or(u32::MAX, |cap| cap.saturating_sub(taken)))
    }

    /// The CPUs that this load and the reservations leave for such a job.
    pub fn unreserved_cpus(&self, node: &pb::NodeConfig, ways: u32, access: Access) -> u32 {
        self.holds.leave_cpus(node, &self.occupancy, ways, access)
    }

    /// Narrows the room to what this load leaves for such a job. False if it leaves nothing.
    pub fn narrow(&self, room: &mut Room, node: &pb::NodeConfig, terms: &Terms, uid: u32) -> bool {
        room.cpus = room.cpus.min(self.free_cpus(node, terms.partition, terms.max_cpus_per_node, terms.ways));
        room.cpus = room.cpus.min(self.unreserved_cpus(node, terms.ways, terms.access));
        room.memory = room.memory.min(self.occupancy.free_memory(node));
        for (position, free) in room.gres.iter_mut().enumerate() {
            *free = self.occupancy.free_gres(node, position).min(*free);
        }
        room.cpus > 0 && self.occupancy.admits(uid, terms.exclusive_user)
    }
}

pub fn free_gpus(node: &pb::NodeConfig, occupancy: &Occupancy) -> u64 {
    let gpus = node.gres.iter().enumerate().filter(|(_, gres)| gres.name == GPU);
    gpus.map(|(at, _)| occupancy.free_gres(node, at)).fold(0, u64::saturating_add)
}

/// Sorts nodes: those that are powered up first, then by weight, and then the fullest first, so that whole nodes and
/// GPUs stay free.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Preference {
    is_off: bool,
    weight: u32,
    free_gpus: u64,
    idle: bool,
    free_cpus: u32,
}

impl Preference {
    fn new(node: &pb::NodeConfig, occupancy: &Occupancy, is_off: bool) -> Self {
        Self {
            is_off,
            weight: node.weight,
            free_gpus: free_gpus(node, occupancy),
            idle: occupancy.is_empty(),
            free_cpus: occupancy.free_cpus(node, 1),
        }
    }

    /// If such a node is too full for the piece, where the next that might not be would stand.
    fn next_with_room(self, piece: Piece, terms: &Terms) -> Option<Self> {
        let cpus = if terms.ways > 1 { 0 } else { u32::try_from(piece.cpus).unwrap_or(u32::MAX) };
        if terms.least_loaded {
            // No node has this key, and those of the next weight follow it.
            (u32::MAX - self.free_cpus < cpus).then_some(Self { idle: true, ..self })
        } else if self.free_gpus < piece.gpus {
            Some(Self { is_off: self.is_off, weight: self.weight, free_gpus: piece.gpus, ..Self::default() })
        } else {
            (self.free_cpus < cpus).then_some(Self { free_cpus: cpus, ..self })
        }
    }

    fn in_partition(self, partition: PartitionIndex, site: &Site) -> Self {
        if site.partition(partition).least_loaded_nodes || site.selection.least_loaded_nodes {
            Self { is_off: self.is_off, weight: self.weight, free_cpus: u32::MAX - self.free_cpus, ..Self::default() }
        } else {
            self
        }
    }
}

#[derive(Clone)]
struct Line {
    available: bool,
    /// It would have to be powered up.
    is_off: bool,
    timeline: Timeline<NodeLoad>,
    /// None unless it is available and has a CPU to spare or to share.
    preference: Option<Preference>,
    next_change: Option<Timestamp>,
}

#[derive(Clone, Default)]
pub struct Nodes {
    site: Arc<Site>,
    lines: Vec<Arc<Line>>,
    open: Vec<OrdSet<(Preference, NodeIndex)>>,
    /// By partition, when each node's load next changes.
    changes: Vec<OrdSet<(Timestamp, NodeIndex)>>,
    /// When each node's first stay ends. Should its run outlast that, the node is read again.
    expiries: OrdSet<(Timestamp, NodeIndex)>,
}

impl Nodes {
    /// With no node available until it has been read.
    pub fn new(site: &Arc<Site>) -> Self {
        let unread = Arc::new(Line {
            available: false,
            is_off: false,
            timeline: Timeline::new(Vec::new()),
            preference: None,
            next_change: None,
        });
        Self {
            site: site.clone(),
            lines: vec![unread; site.nodes().len()],
            open: vec![OrdSet::new(); site.partitions().len()],
            changes: vec![OrdSet::new(); site.partitions().len()],
            expiries: OrdSet::new(),
        }
    }

    /// Replaces the node's timeline with the runs that the state has on it.
    pub fn read(&mut self, index: NodeIndex, state: &State, now: Timestamp) {
        let site = state.site();
        let node = site.node(index);
        let stays = state.runs_on(&node.name).filter_map(|(job, share)| {
            let partition = site.partition_index(&job.placement()?.partition);
            Some(
                Tenure::of(job, site, now)
                    .stay(job, NodePart::new(job.booking(node, share, false)?, partition, job.reservation, site)),
            )
        });
        let timeline = Timeline::new(stays.chain(set_aside(state.reservations().node_holds(node), now)).collect());
        if let Some(expiry) = self.timeline(index).next_change(ALREADY) {
            self.expiries.remove(&(expiry, index));
        }
        self.expiries.extend(timeline.next_change(ALREADY).map(|expiry| (expiry, index)));
        let line = &mut self.lines[index.0 as usize];
        let is_off = state.node(&node.name).is_some_and(|record| !record.is_on());
        *line = Arc::new(Line { available: state.is_available(&node.name), is_off, timeline, ..**line });
        self.sort(index, now);
    }

    pub fn is_off(&self, index: NodeIndex) -> bool {
        self.lines[index.0 as usize].is_off
    }

    pub fn preference_at(&self, index: NodeIndex, time: Timestamp) -> Preference {
        Preference::new(self.site.node(index), &self.timeline(index).at(time).occupancy, self.is_off(index))
    }

    pub fn expired(&self, now: Timestamp) -> impl Iterator<Item = NodeIndex> + '_ {
        self.expiries.range(..=(now, NodeIndex(u32::MAX))).map(|&(_, node)| node)
    }

    pub fn change(&mut self, index: NodeIndex, now: Timestamp, change: impl FnOnce(&mut Timeline<NodeLoad>)) {
        change(&mut Arc::make_mut(&mut self.lines[index.0 as usize]).timeline);
        self.sort(index, now);
    }

    /// Keeps every later job of this pass off the node.
    pub fn close(&mut self, index: NodeIndex, now: Timestamp) {
        if self.is_available(index) {
            Arc::make_mut(&mut self.lines[index.0 as usize]).available = false;
            self.sort(index, now);
        }
    }

    fn sort(&mut self, index: NodeIndex, now: Timestamp) {
        let (node, line) = (self.site.node(index), &mut self.lines[index.0 as usize]);
        let (before, after) = (line.next_change, line.timeline.next_change(now).filter(|_| line.available));
        if before != after {
            Arc::make_mut(line).next_change = after;
            for partition in self.site.partitions_of(index) {
                let changes = &mut self.changes[partition.0 as usize];
                before.map(|time| changes.remove(&(time, index)));
                changes.extend(after.map(|time| (time, index)));
            }
        }
        let occupancy = &line.timeline.at(now).occupancy;
        let is_open = line.available && (occupancy.free_cpus(node, 1) > 0 || occupancy.shares_cpus());
        let (before, after) = (line.preference, is_open.then(|| Preference::new(node, occupancy, line.is_off)));
        if before == after {
            return;
        }
        Arc::make_mut(line).preference = after;
        for &partition in self.site.partitions_of(index) {
            let (open, site) = (&mut self.open[partition.0 as usize], &self.site);
            if let Some(before) = before {
                open.remove(&(before.in_partition(partition, site), index));
            }
            open.extend(after.map(|after| (after.in_partition(partition, site), index)));
        }
    }

    pub fn is_available(&self, index: NodeIndex) -> bool {
        self.lines[index.0 as usize].available
    }

    pub fn timeline(&self, index: NodeIndex) -> &Timeline<NodeLoad> {
        &self.lines[index.0 as usize].timeline
    }

    pub fn stays(&self, index: NodeIndex) -> &[Stay<NodePart>] {
        self.timeline(index).stays()
    }

    pub fn open(&self, partition: PartitionIndex) -> impl Iterator<Item = NodeIndex> + '_ {
        self.open[partition.0 as usize].iter().map(|&(_, node)| node)
    }

    /// The same, but for some that could not give the piece.
    pub fn open_to<'a>(&'a self, terms: &'a Terms, piece: Piece) -> impl Iterator<Item = NodeIndex> + 'a {
        let open = &self.open[terms.partition.0 as usize];
        let mut rest = open.range::<_, (Preference, NodeIndex)>(..);
        std::iter::from_fn(move || {
            loop {
                let &(preference, node) = rest.next()?;
                let Some(next) = preference.next_with_room(piece, terms) else { return Some(node) };
                rest = open.range((next, NodeIndex(0))..);
            }
        })
    }

    /// The available nodes whose load will change, each with when it first does, in that order.
    pub fn first_changes(&self, partition: PartitionIndex) -> impl Iterator<Item = (Timestamp, NodeIndex)> + '_ {
        self.changes[partition.0 as usize].iter().copied()
    }

    /// Sets `room` to what is free throughout the window. False if such a job can have nothing.
    pub fn room(&self, index: NodeIndex, window: &Window, terms: &Terms, uid: u32, room: &mut Room) -> bool {
        let node = self.site.node(index);
        room.reset(node);
        self.timeline(index).peaks(window).all(|(_, load)| load.narrow(room, node, terms, uid))
    }
}
