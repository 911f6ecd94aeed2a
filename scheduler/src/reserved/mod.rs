//! Reservations: what they set aside, and who may have it.

mod checks;
mod holds;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use muster_proto::Timestamp;
use muster_proto::pb::{self, ReservationFlag};

pub use self::holds::{Access, Hold, Holds};
use crate::fit::Terms;

/// How far past the next occurrence the later ones are planned around. Every repetition has come round by then.
const HORIZON: i64 = 8 * 24 * 3600;

type Window = Range<Timestamp>;

/// Made afresh for each change, which is rare.
#[derive(Debug, Default, PartialEq)]
pub struct Reservations {
    /// Each with its occurrences up to the horizon.
    all: BTreeMap<u64, (Arc<pb::Reservation>, Vec<Window>)>,
    ids: BTreeMap<String, u64>,
    /// By node, and then by reservation: the cores, or 0 for all.
    cores: BTreeMap<String, BTreeMap<u64, u32>>,
    /// Those that have only part of some node.
    partial: BTreeSet<u64>,
    starts: BTreeSet<Timestamp>,
    first_end: Option<Timestamp>,
}

/// The occurrences that are planned around.
pub fn windows(reservation: &pb::Reservation) -> impl Iterator<Item = Window> + '_ {
    reservation.occurrences().take_while(|occurrence| occurrence.start <= reservation.start + HORIZON)
}

pub fn meet(a: &Window, b: &Window) -> bool {
    a.start < b.end && b.start < a.end
}

/// The CPUs of so many of the node's cores, or of all for 0.
pub fn cpus_of(node: &pb::NodeConfig, cores: u32) -> u32 {
    if cores == 0 { node.cpus } else { cores.saturating_mul(node.cpus / cores_of(node)).min(node.cpus) }
}

pub fn cores_of(node: &pb::NodeConfig) -> u32 {
    node.sockets.saturating_mul(node.cores_per_socket).clamp(1, node.cpus.max(1))
}

impl FromIterator<Arc<pb::Reservation>> for Reservations {
    fn from_iter<I: IntoIterator<Item = Arc<pb::Reservation>>>(reservations: I) -> Self {
        let mut this = Self::default();
        for each in reservations {
            this.ids.insert(each.name.clone(), each.id);
            for node in &each.nodes {
                this.cores.entry(node.name.clone()).or_default().insert(each.id, node.cores);
            }
            this.partial.extend(each.nodes.iter().any(|node| node.cores > 0).then_some(each.id));
            this.starts.insert(each.start);
            this.first_end = this.first_end.into_iter().chain([each.end]).min();
            this.all.insert(each.id, (each.clone(), windows(&each).collect()));
        }
        this
    }
}

impl Reservations {
    /// In order of id.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<pb::Reservation>> {
        self.all.values().map(|(reservation, _)| reservation)
    }

    pub fn get(&self, id: u64) -> Option<&pb::Reservation> {
        self.all.get(&id).map(|(reservation, _)| reservation.as_ref())
    }

    pub fn named(&self, name: &str) -> Option<&pb::Reservation> {
        self.get(*self.ids.get(name)?)
    }

    /// Each with the cores that it has there, or 0 for all.
    pub fn on_node(&self, node: &str) -> impl Iterator<Item = (&pb::Reservation, u32)> + use<'_> {
        self.cores.get(node).into_iter().flatten().filter_map(|(&id, &cores)| Some((self.get(id)?, cores)))
    }

    pub fn next_start(&self, after: Timestamp) -> Option<Timestamp> {
        self.starts.range(after + 1..).next().copied()
    }

    pub fn first_end(&self) -> Option<Timestamp> {
        self.first_end
    }

    pub fn access(&self, id: u64) -> Access {
        self.get(id).map(Access::to).unwrap_or_default()
    }

    /// The terms for a job of that reservation. Jobs in reserved cores share none, so that their counts add up.
    pub(crate) fn adapt(&self, terms: Terms, id: u64) -> Terms {
        Terms { access: self.access(id), ways: if self.partial.contains(&id) { 1 } else { terms.ways }, ..terms }
    }

    /// The reservation whose times such a job must keep to.
    pub fn confining(&self, id: u64) -> Option<&pb::Reservation> {
        self.get(id).filter(|reservation| !reservation.has(ReservationFlag::Flex))
    }

    /// The reservation whose nodes such a job must keep to, or 0.
    pub fn enclosure(&self, id: u64) -> u64 {
        self.access(id).enclosure()
    }

    pub fn has_node(&self, id: u64, node: &str) -> bool {
        self.cores.get(node).is_some_and(|cores| cores.contains_key(&id))
    }

    pub fn lets_onto(&self, id: u64, node: &str) -> bool {
        self.enclosure(id) == 0 || self.has_node(id, node)
    }

    /// The reservation out of whose count such a job has the license, or 0.
    pub fn license_source(&self, id: u64, name: &str) -> u64 {
        self.get(id).filter(|own| own.licenses.iter().any(|license| license.name == name)).map_or(0, |own| own.id)
    }

    fn each_time(&self, hold: Hold) -> impl Iterator<Item = (Window, Hold)> + '_ {
        self.all.get(&hold.reservation).into_iter().flat_map(|(_, all)| all).map(move |window| (window.clone(), hold))
    }

    pub fn node_holds<'a>(&'a self, node: &'a pb::NodeConfig) -> impl Iterator<Item = (Window, Hold)> + 'a {
        self.on_node(&node.name).flat_map(|(reservation, cores)| {
            self.each_time(Hold::of_cpus(reservation, (cores > 0).then(|| cpus_of(node, cores))))
        })
    }

    pub fn license_holds<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (Window, Hold)> + 'a {
        self.iter().flat_map(move |reservation| {
            let held = reservation.licenses.iter().filter(move |license| license.name == name);
            held.flat_map(|license| self.each_time(Hold::of_licenses(reservation, license.count)))
        })
    }
}
