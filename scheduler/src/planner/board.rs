//! One pass's picture of the future: the runs, and whatever the pass has booked so far.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_proto::pb::{self, PreemptMode};
use muster_proto::{JobId, Seconds, Timestamp};

use super::licenses::{License, LicenseLoad, LicensePart};
use super::nodes::{NodeLoad, NodePart, Nodes};
use super::tenure::{Tenure, needed_from, stay_from};
use super::timeline::{ALREADY, Kind, Stay, Timeline, Window, set_aside};
use crate::fit::{Portion, Room, Terms};
use crate::job::Job;
use crate::occupancy::Booking;
use crate::reserved::Access;
use crate::site::{NodeIndex, PartitionIndex, Site};
use crate::state::State;

pub type LicenseCounts = [(String, u64)];

/// Where and when a job could run.
#[derive(Clone, Debug)]
pub struct Spot {
    pub partition: PartitionIndex,
    pub start: Timestamp,
    pub limit: Seconds,
    pub access: Access,
    pub portions: Vec<Portion>,
    pub licenses: Vec<(String, u64)>,
}

impl Spot {
    /// What a committed placement books, if the site still has all that it names.
    pub fn of(placement: &pb::Placement, job: &Job, state: &State, start: Timestamp) -> Option<Self> {
        let (site, uid) = (state.site(), job.uid);
        let portion = |share: &pb::Share| {
            let node = site.node_index(&share.node)?;
            let booking = Booking::new(site.node(node), uid, placement, share);
            (booking.gres.len() == share.gres.len()).then_some(Portion { node, tasks: share.tasks, booking })
        };
        Some(Self {
            partition: site.partition_index(&placement.partition)?,
            start,
            limit: placement.time_limit,
            access: state.reservations().access(job.reservation),
            portions: placement.shares.iter().filter(|share| !share.done).map(portion).collect::<Option<_>>()?,
            licenses: placement.licenses.iter().map(|license| (license.name.clone(), license.count)).collect(),
        })
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeIndex> + '_ {
        self.portions.iter().map(|portion| portion.node)
    }

    pub fn placement(&self, site: &Site) -> pb::Placement {
        let share = |Portion { node, tasks, booking }: &Portion| {
            let node = site.node(*node);
            let gres = booking.gres.iter().map(|&(at, count)| pb::GresShare {
                name: node.gres[at].name.clone(),
                model: node.gres[at].model.clone(),
                count,
                devices: Vec::new(),
            });
            let Booking { cpus, memory, .. } = *booking;
            pb::Share {
                node: node.name.clone(),
                tasks: *tasks,
                cpus,
                memory,
                gres: gres.collect(),
                ..Default::default()
            }
        };
        let booking = self.portions.first().map(|portion| &portion.booking);
        pb::Placement {
            partition: site.partition(self.partition).name.clone(),
            time_limit: self.limit,
            shares: self.portions.iter().map(share).collect(),
            licenses: self
                .licenses
                .iter()
                .map(|(name, count)| pb::LicenseCount { name: name.clone(), count: *count })
                .collect(),
            cpu_ways: booking.map_or(1, |booking| booking.ways),
            exclusive_user: booking.is_some_and(|booking| booking.exclusive_user),
            ..Default::default()
        }
    }
}

pub struct Board<'a> {
    pub state: &'a State,
    pub site: &'a Arc<Site>,
    pub now: Timestamp,
    pub nodes: Nodes,
    /// Only those that the pass has had to look at.
    licenses: BTreeMap<String, License>,
}

impl<'a> Board<'a> {
    pub fn new(state: &'a State, nodes: Nodes, now: Timestamp) -> Self {
        Self { state, site: state.site(), now, nodes, licenses: BTreeMap::new() }
    }

    /// Comes before any question about these licenses.
    pub fn read_licenses(&mut self, licenses: &LicenseCounts) {
        for (name, _) in licenses {
            self.license_mut(name);
        }
    }

    fn license_mut(&mut self, name: &str) -> &mut Timeline<LicenseLoad> {
        let read = || {
            let stays = self.state.license_holders(name).map(|job| {
                let held = job.held_licenses().iter().filter(|held| held.name == name);
                Tenure::of_licenses(job, self.site, self.now)
                    .stay(job, LicensePart::new(held.map(|held| held.count).sum(), job.reservation))
            });
            let stays = stays.chain(set_aside(self.state.reservations().license_holds(name), self.now));
            License { total: self.state.license_total(name).unwrap_or(0), timeline: Timeline::new(stays.collect()) }
        };
        &mut self.licenses.entry(name.to_owned()).or_insert_with(read).timeline
    }

    pub fn license(&self, name: &str) -> &License {
        &self.licenses[name]
    }

    /// None if the pass has booked nothing of it.
    pub fn license_if_read(&self, name: &str) -> Option<&License> {
        self.licenses.get(name)
    }

    pub fn has_licenses(&self, licenses: &LicenseCounts, window: &Window, access: Access) -> bool {
        licenses.iter().all(|(name, count)| {
            let license = self.license(name);
            license.timeline.peaks(window).all(|(_, load)| license.has(*count, load, access))
        })
    }

    pub fn next_license_change(&self, licenses: &LicenseCounts, after: Timestamp) -> Option<Timestamp> {
        licenses.iter().filter_map(|(name, _)| self.license(name).timeline.next_change(after)).min()
    }

    pub fn book(&mut self, job: JobId, spot: &Spot) {
        self.add(job, spot, Kind::Planned, &stay_from(spot.start, spot.limit));
    }

    /// Holds the spot from now on, so that nobody takes what the first of its victims frees.
    pub fn claim(&mut self, job: JobId, spot: &Spot) {
        self.add(job, spot, Kind::Claimed, &(ALREADY..stay_from(spot.start, spot.limit).end));
    }

    /// Takes the spot's licenses from its start on, with no end, and returns what to [`release`](Self::release).
    pub fn hold_licenses(&mut self, job: JobId, spot: &Spot) -> Spot {
        let held = Spot { portions: Vec::new(), licenses: spot.licenses.clone(), ..*spot };
        self.add(job, &held, Kind::Planned, &(spot.start..Timestamp::MAX));
        held
    }

    fn add(&mut self, job: JobId, spot: &Spot, kind: Kind, window: &Window) {
        for Portion { node, booking, .. } in &spot.portions {
            let part = NodePart::new(booking.clone(), Some(spot.partition), spot.access.reservation, self.site);
            self.nodes.change(*node, self.now, |line| line.add(Stay { job, kind, window: window.clone(), part }));
        }
        for (name, count) in &spot.licenses {
            self.license_mut(name).add(Stay {
                job,
                kind,
                window: window.clone(),
                part: LicensePart::new(*count, spot.access.reservation),
            });
        }
    }

    /// Undoes [`book`](Self::book).
    pub fn release(&mut self, job: JobId, spot: &Spot) {
        fn remove<P>(stays: &mut Vec<Stay<P>>, job: JobId, start: Timestamp) {
            stays.iter().rposition(|stay| stay.job == job && stay.window.start == start).map(|at| stays.remove(at));
        }
        for node in spot.nodes() {
            self.nodes.change(node, self.now, |line| line.edit(|stays| remove(stays, job, spot.start)));
        }
        for (name, _) in &spot.licenses {
            self.license_mut(name).edit(|stays| remove(stays, job, spot.start));
        }
    }

    /// Changes the stays that a job's run has on its nodes.
    fn edit_run(&mut self, job: &Job, edit: impl Fn(&mut Stay<NodePart>)) {
        for node in
            job.shares().iter().filter(|share| !share.done).filter_map(|share| self.site.node_index(&share.node))
        {
            let edit_own = |stays: &mut Vec<Stay<_>>| stays.iter_mut().filter(|s| s.job == job.id()).for_each(&edit);
            self.nodes.change(node, self.now, |line| line.edit(edit_own));
        }
    }

    fn set_license_tenure(&mut self, job: &Job, tenure: Tenure) {
        for license in job.held_licenses() {
            self.license_mut(&license.name).edit(|stays| {
                stays.iter_mut().filter(|stay| stay.job == job.id()).for_each(|stay| tenure.revise(stay));
            });
        }
    }

    pub fn set_tenure(&mut self, job: &Job, tenure: Tenure) {
        self.edit_run(job, |stay| tenure.revise(stay));
        self.set_license_tenure(job, tenure);
    }

    /// Shows what `apply` will do to the victim. Returns when it will have made way at the latest.
    pub fn evict(&mut self, victim: &Job, mode: PreemptMode) -> Timestamp {
        let (site, now) = (self.site, self.now);
        if mode != PreemptMode::Suspend {
            let tenure = Tenure::leaving(now + i64::from(self.state.grace_time(victim)), site, now);
            self.set_tenure(victim, tenure);
            return tenure.until;
        }
        let kept = Tenure::suspended(now, now);
        self.edit_run(victim, |stay| {
            stay.part.booking.cpus = 0;
            kept.revise(stay);
        });
        let releases = site.preemption.suspend_releases_licenses;
        self.set_license_tenure(victim, if releases { Tenure::leaving(now, site, now) } else { kept });
        now
    }

    /// Lengthens a spot that was found for a job's minimum time, by whole minutes, as far as it fits.
    pub fn stretch(&self, spot: &mut Spot, terms: &Terms) {
        if spot.limit == terms.time_limit {
            return;
        }
        let rest = stay_from(spot.start, spot.limit).end..needed_from(spot.start, terms.time_limit).end;
        let on_nodes = spot.portions.iter().map(|Portion { node: index, booking, .. }| {
            let node = self.site.node(*index);
            self.nodes.timeline(*index).fits_until(&rest, |load: &NodeLoad| {
                let mut room = Room::whole(node);
                load.narrow(&mut room, node, terms, booking.uid) && room.holds(booking)
            })
        });
        let of_licenses = spot.licenses.iter().map(|(name, count)| {
            let license = self.license(name);
            license.timeline.fits_until(&rest, |load| license.has(*count, load, spot.access))
        });
        spot.limit = match on_nodes.chain(of_licenses).min().filter(|&end| end < rest.end) {
            Some(end) => Seconds::try_from((end - spot.start) / 60 * 60).map_or(spot.limit, |l| l.max(spot.limit)),
            None => terms.time_limit,
        };
    }
}
