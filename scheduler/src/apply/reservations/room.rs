//! Finding a reservation its nodes, beside the other reservations and the runs.

use std::collections::BTreeSet;

use itertools::Itertools;
use muster_proto::pb::{self, Cause, ReservationFlag};

use crate::job::Job;
use crate::reserved::{cores_of, cpus_of, meet, windows};
use crate::site::NodeIndex;
use crate::state::State;

/// Each comes round within the horizon, so it is enough to look there from the later one's start.
fn coincide(a: &pb::Reservation, b: &pb::Reservation) -> bool {
    let (mut early, late) = if a.start <= b.start { (a.clone(), b) } else { (b.clone(), a) };
    (late.start < early.end || early.advance(late.start))
        && windows(&early).any(|one| windows(late).any(|other| meet(&one, &other)))
}

fn may_overlap(reservation: &pb::Reservation) -> bool {
    reservation.has(ReservationFlag::Maint) || reservation.has(ReservationFlag::Overlap)
}

struct Survey<'a> {
    state: &'a State,
    new: &'a pb::Reservation,
    /// The others that are on at some time when it is.
    rivals: BTreeSet<u64>,
}

impl<'a> Survey<'a> {
    fn new(state: &'a State, new: &'a pb::Reservation) -> Self {
        let rivals = state.reservations.iter().filter(|other| other.id != new.id && coincide(new, other));
        Self { state, new, rivals: rivals.map(|other| other.id).collect() }
    }

    /// The node's cores that those others have which `counts`.
    fn reserved(&self, node: &pb::NodeConfig, counts: impl Fn(&pb::Reservation) -> bool) -> u32 {
        let others = self.state.reservations.on_node(&node.name);
        let others = others.filter(|(other, _)| self.rivals.contains(&other.id) && counts(other));
        others.map(|(_, cores)| if cores == 0 { cores_of(node) } else { cores }).fold(0, u32::saturating_add)
    }

    fn contested(&self, node: &pb::NodeConfig) -> u32 {
        self.reserved(node, |other| !may_overlap(self.new) && !may_overlap(other))
    }

    fn intrudes(&self, job: &Job) -> bool {
        let lasts =
            job.suspension().is_some() || job.limit_reached(self.state.time()).is_none_or(|end| end > self.new.start);
        lasts && !job.is_ending() && job.reservation != self.new.id && !self.new.has(ReservationFlag::IgnoreJobs)
    }

    /// The node's cores that runs may still have when it starts.
    fn busy(&self, node: &pb::NodeConfig) -> u32 {
        let runs = self.state.runs_on(&node.name).filter(|(job, _)| self.intrudes(job));
        // Those within another reservation's cores are counted with these.
        let all = &self.state.reservations;
        let is_counted = |id| {
            let is_exclusive = !may_overlap(self.new) && all.get(id).is_some_and(|other| !may_overlap(other));
            is_exclusive && self.rivals.contains(&id) && all.has_node(id, &node.name)
        };
        let runs = runs.filter(|(job, _)| !is_counted(all.enclosure(job.reservation)));
        let cpus = runs.filter_map(|(job, share)| job.shares().get(share)).map(|share| share.cpus);
        cpus.fold(0, u32::saturating_add).div_ceil(cpus_of(node, 1).max(1))
    }

    fn free(&self, node: &pb::NodeConfig) -> u32 {
        let reserved = self.reserved(node, |other| !may_overlap(self.new) && !other.has(ReservationFlag::Overlap));
        cores_of(node).saturating_sub(reserved).saturating_sub(self.busy(node))
    }
}

fn part(node: &pb::NodeConfig, cores: u32) -> pb::ReservedNode {
    pb::ReservedNode { name: node.name.clone(), cores: if cores == cores_of(node) { 0 } else { cores } }
}

/// The part of `total` for the one at this position, of so many.
fn even_part(total: u32, position: usize, among: usize) -> u32 {
    let among = u32::try_from(among).unwrap_or(u32::MAX).max(1);
    total / among + u32::from(position < (total % among) as usize)
}

impl State {
    pub(super) fn choose_nodes(
        &self,
        new: &mut pb::Reservation,
        request: &pb::ReservationRequest,
    ) -> Result<(), pb::Refusal> {
        if request.nodes.is_none() && request.node_count.is_none() && request.core_counts.is_empty() {
            return Ok(());
        }
        if request.core_counts.contains(&0) {
            return Err(Cause::InvalidRequest.because("a count of cores must be at least 1"));
        }
        let names = request.nodes.as_ref().map_or(&[][..], |list| &list.names);
        let is_all = matches!(names, [only] if only.eq_ignore_ascii_case("ALL"));
        if names.is_empty() && new.partition.is_empty() && (request.node_count() > 0 || !request.core_counts.is_empty())
        {
            new.partition = self.site.default_partition().map(|default| default.name.clone()).unwrap_or_default();
        }
        let members = match self.site.partition_index(&new.partition) {
            Some(partition) => self.site.nodes_of(partition).to_vec(),
            None => self.site.nodes().map(|(index, _)| index).collect_vec(),
        };
        let unknown = |name| Cause::InvalidNodeName.because(format!("there is no node named {name}"));
        let pool: Vec<NodeIndex> = if is_all {
            members
        } else if names.is_empty() {
            let own = new.nodes.iter().filter(|_| request.partition.is_none());
            own.filter_map(|node| self.site.node_index(&node.name)).chain(members).sorted().dedup().collect()
        } else {
            names.iter().unique().map(|name| self.site.node_index(name).ok_or_else(|| unknown(name))).try_collect()?
        };
        let mut pool = pool.into_iter().map(|index| self.site.node(index)).collect_vec();
        let suits = |node: &&pb::NodeConfig| new.features.iter().all(|feature| node.features.contains(feature));
        if is_all || names.is_empty() || request.node_count.is_some() {
            pool.retain(suits);
        } else if let Some(node) = pool.iter().find(|node| request.features.is_some() && !suits(node)) {
            return Err(Cause::InvalidFeature.because(format!("{} lacks one of the features", node.name)));
        }
        let is_named = !names.is_empty() && request.node_count.is_none_or(|count| count as usize == pool.len());
        new.nodes = if is_named { divide(&pool, &request.core_counts)? } else { self.pick(new, pool, request)? };
        new.nodes.sort_by_key(|node| self.site.node_index(&node.name));
        let (named, all) = (ReservationFlag::SpecNodes as i32, ReservationFlag::AllNodes as i32);
        new.flags.retain(|flag| ![named, all].contains(flag));
        let is_whole = is_all && new.partition.is_empty() && new.features.is_empty() && request.core_counts.is_empty();
        new.flags.extend(is_named.then_some(named).into_iter().chain((is_named && is_whole).then_some(all)));
        Ok(())
    }

    /// Those that it has already come first, and then the idle ones.
    fn pick(
        &self,
        new: &pb::Reservation,
        mut pool: Vec<&pb::NodeConfig>,
        request: &pb::ReservationRequest,
    ) -> Result<Vec<pb::ReservedNode>, pb::Refusal> {
        let survey = Survey::new(self, new);
        let own: BTreeSet<&String> = new.nodes.iter().map(|node| &node.name).collect();
        pool.retain(|node| self.is_available(&node.name));
        pool.sort_by_cached_key(|node| (!own.contains(&node.name), self.runs_on(&node.name).count(), node.weight));
        let mut picked = Vec::new();
        let lacks = match (request.node_count, &request.core_counts[..]) {
            (None, &[mut left]) => {
                for node in pool {
                    let cores = survey.free(node).min(left);
                    picked.extend((cores > 0).then(|| part(node, cores)));
                    left -= cores;
                }
                left > 0
            }
            (count, cores) => {
                let count = count.map_or(cores.len(), |count| count as usize);
                if cores.len() > 1 && cores.len() != count || matches!(cores, &[total] if (total as usize) < count) {
                    return Err(Cause::InvalidRequest.because("CoreCnt must give each of the nodes a core or more"));
                }
                for node in pool {
                    let wanted = match cores {
                        _ if picked.len() == count => break,
                        [] => cores_of(node),
                        &[total] => even_part(total, picked.len(), count),
                        each => each[picked.len()],
                    };
                    picked.extend((wanted <= survey.free(node)).then(|| part(node, wanted)));
                }
                picked.len() < count
            }
        };
        if lacks {
            return Err(
                Cause::NodesBusy.because("too few suitable nodes are in service, unreserved and free by its start")
            );
        }
        Ok(picked)
    }

    /// What `old` has already is not checked against the runs.
    pub(super) fn check_room(&self, new: &pb::Reservation, old: &pb::Reservation) -> Result<(), pb::Refusal> {
        let survey = Survey::new(self, new);
        let had: BTreeSet<_> =
            old.nodes.iter().filter(|_| old.start <= new.start).map(|n| (&n.name, n.cores)).collect();
        let nodes = new.nodes.iter().filter_map(|own| Some((self.site.node_named(&own.name)?, own.cores)));
        let spare = |node: &pb::NodeConfig, cores| if cores == 0 { 0 } else { cores_of(node).saturating_sub(cores) };
        if let Some((node, _)) = nodes.clone().find(|&(node, cores)| survey.contested(node) > spare(node, cores)) {
            return Err(Cause::ReservationOverlap.because(format!("another reservation has {} then", node.name)));
        }
        for (node, cores) in nodes.filter(|(node, cores)| !had.contains(&(&node.name, *cores))) {
            if survey.contested(node).saturating_add(survey.busy(node)) > spare(node, cores) {
                let why = format!("a job may still run on {} then; Flags=IGNORE_JOBS lets it finish", node.name);
                return Err(Cause::NodesBusy.because(why));
            }
        }
        for pb::LicenseCount { name, count } in &new.licenses {
            let unknown = || Cause::InvalidLicense.because(format!("there is no license named {name}"));
            let total = self.license_total(name).ok_or_else(unknown)?;
            let rivals = survey.rivals.iter().filter_map(|&id| self.reservations.get(id));
            let theirs = rivals.flat_map(|other| &other.licenses).filter(|license| license.name == *name);
            let left = theirs.fold(total, |left, license| left.saturating_sub(license.count));
            if *count > left {
                return Err(Cause::InvalidLicense.because(format!("only {left} {name} licenses are unreserved then")));
            }
        }
        Ok(())
    }
}

/// `cores` has nothing for whole nodes, a total, or a count for each.
fn divide(nodes: &[&pb::NodeConfig], cores: &[u32]) -> Result<Vec<pb::ReservedNode>, pb::Refusal> {
    let divided = nodes.iter().enumerate().map(|(position, node)| {
        let wanted = match cores {
            [] => cores_of(node),
            &[total] => even_part(total, position, nodes.len()),
            each if each.len() == nodes.len() => each[position],
            _ => return Err(Cause::InvalidRequest.because("CoreCnt must be one total, or a count for each node")),
        };
        if !(1..=cores_of(node)).contains(&wanted) {
            let why = format!("{} has {} cores, and would give {wanted}", node.name, cores_of(node));
            return Err(Cause::NodeConfigUnavailable.because(why));
        }
        Ok(part(node, wanted))
    });
    divided.collect()
}
