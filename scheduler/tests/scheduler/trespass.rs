//! No run has what is reserved for others. This is worked out from the records alone, without the scheduler's holds.

use std::ops::Range;

use itertools::Itertools;
use muster_proto::pb::ReservationFlag::{AnyNodes, Flex, IgnoreJobs, Maint, Overlap};
use muster_proto::pb::{self, JobState};
use muster_proto::{Timestamp, UNLIMITED};
use muster_scheduler::{Job, State};

/// Enough of a run without a limit to meet every repetition.
const FORTNIGHT: i64 = 14 * 24 * 3600;

fn runs(state: &State) -> impl Iterator<Item = &Job> {
    state.jobs().map(|job| &**job).filter(|job| job.state() == JobState::Running && !job.is_ending())
}

fn rest_of(job: &Job, now: Timestamp) -> Range<Timestamp> {
    now..job.limit_reached(now).unwrap_or(Timestamp::MAX).min(now + FORTNIGHT)
}

/// The window's start, and each start of a reservation within it.
fn moments(state: &State, window: Range<Timestamp>) -> Vec<Timestamp> {
    let starts = state
        .reservations()
        .iter()
        .flat_map(|each| each.occurrences().map(|on| on.start).take_while(|&start| start < window.end).collect_vec());
    starts.chain([window.start]).filter(|time| window.contains(time)).sorted().dedup().collect()
}

fn is_barred(state: &State, job: &Job, from: &pb::Reservation) -> bool {
    let passes = |own: &pb::Reservation| own.id == from.id || own.has(Maint) || (own.has(Overlap) && !from.has(Maint));
    !state.reservations().get(job.reservation).is_some_and(passes)
}

fn cpus_in(state: &State, reservation: &pb::Reservation, node: &str) -> u32 {
    let config = state.site().node_named(node).unwrap();
    let part = reservation.nodes.iter().find(|part| part.name == node);
    part.map_or(0, |part| if part.cores == 0 { config.cpus } else { part.cores * config.threads_per_core })
}

fn cpus_on<'a>(jobs: impl Iterator<Item = &'a Job>, node: &str) -> f64 {
    let shares =
        jobs.flat_map(|job| job.shares().iter().map(|share| (share, job.placement().unwrap().cpu_ways.max(1))));
    let here = shares.filter(|(share, _)| share.node == node && !share.done);
    here.map(|(share, ways)| f64::from(share.cpus) / f64::from(ways)).sum()
}

fn count_of(licenses: &[pb::LicenseCount], name: &str) -> u64 {
    licenses.iter().filter(|license| license.name == name).map(|license| license.count).sum()
}

/// The runs that are barred from all of `reservations` fit beside them at that time.
fn leave_room(state: &State, reservations: &[&pb::Reservation], node: &str, now: Timestamp, time: Timestamp) {
    let reserved: u32 = reservations.iter().map(|each| cpus_in(state, each, node)).sum();
    // A run whose own reservation is gone may have had leave from that.
    let is_orphan = |job: &Job| job.reservation != 0 && state.reservations().get(job.reservation).is_none();
    let outsiders = runs(state).filter(|job| rest_of(job, now).contains(&time) && !is_orphan(job));
    let used = cpus_on(outsiders.filter(|job| reservations.iter().all(|each| is_barred(state, job, each))), node);
    let spare = state.site().node_named(node).unwrap().cpus.saturating_sub(reserved);
    let names = reservations.iter().map(|each| &each.name).join(",");
    assert!(reserved == 0 || used <= f64::from(spare) + 1e-9, "others have {used} CPUs of {node} in {names} at {time}");
}

/// At rest. Only `IGNORE_JOBS` lets a reservation begin under other jobs.
pub fn by_no_run(state: &State, now: Timestamp) {
    for reservation in state.reservations().iter().filter(|each| !each.has(IgnoreJobs) && each.is_on(now)) {
        let nodes = reservation.nodes.iter().filter(|node| state.site().node_named(&node.name).is_some());
        nodes.for_each(|node| leave_room(state, &[reservation], &node.name, now, now));
    }
}

/// Of the runs that have just started or resumed, for all of their time.
pub fn by_no_newcomer(before: &State, after: &State) {
    let now = after.time();
    for job in runs(after).filter(|_| after.reservations().iter().len() > 0) {
        match before.job_of_run(job.run_id().unwrap()) {
            None => keeps_to_its_own(after, job),
            Some(old) if old.state() == JobState::Suspended => {}
            Some(_) => continue,
        }
        let is_new = before.job_of_run(job.run_id().unwrap()).is_none();
        for time in moments(after, rest_of(job, now)) {
            let on = || after.reservations().iter().map(|each| &**each).filter(|each| each.is_on(time));
            for share in job.shares().iter().filter(|share| !share.done) {
                let here = || after.reservations().on_node(&share.node);
                if is_new || !here().any(|(each, _)| each.has(IgnoreJobs)) {
                    let others =
                        on().filter(|each| is_barred(after, job, each) && cpus_in(after, each, &share.node) > 0);
                    leave_room(after, &others.collect_vec(), &share.node, now, time);
                }
            }
            for name in job.held_licenses().iter().filter(|_| is_new).map(|license| &license.name) {
                let others =
                    on().filter(|each| each.id != job.reservation && count_of(&each.licenses, name) > 0).collect_vec();
                let outsiders = runs(after).filter(|other| rest_of(other, now).contains(&time));
                let outsiders = outsiders.filter(|other| others.iter().all(|each| each.id != other.reservation));
                let used: u64 = outsiders.map(|other| count_of(other.held_licenses(), name)).sum();
                let reserved: u64 = others.iter().map(|each| count_of(&each.licenses, name)).sum();
                assert!(used + reserved <= after.license_total(name).unwrap(), "job {} has reserved {name}", job.id());
            }
        }
    }
}

fn keeps_to_its_own(state: &State, job: &Job) {
    let (id, now) = (job.id(), state.time());
    if job.reservation == 0 {
        return;
    }
    let own = state.reservations().get(job.reservation).unwrap_or_else(|| panic!("job {id} is in no reservation"));
    if own.has(Flex) {
        return;
    }
    assert!(own.is_on(now), "job {id} started outside {}", own.name);
    let over_run = state.site().accounting.reservation_over_run;
    let closing = own.occurrence_at(now).unwrap().end + i64::from(over_run);
    assert!(over_run == UNLIMITED || job.limit_reached(now).is_some_and(|end| end <= closing), "job {id} outlasts it");
    let fellows = || runs(state).filter(|other| other.reservation == own.id);
    for share in job.shares().iter().filter(|_| !own.nodes.is_empty() && !own.has(AnyNodes)) {
        let (used, has) = (cpus_on(fellows(), &share.node), cpus_in(state, own, &share.node));
        assert!(used <= f64::from(has) + 1e-9, "{} has {has} CPUs of {}, and its jobs {used}", own.name, share.node);
    }
    for license in own.licenses.iter().filter(|license| count_of(job.held_licenses(), &license.name) > 0) {
        let used: u64 = fellows().map(|other| count_of(other.held_licenses(), &license.name)).sum();
        assert!(used <= license.count, "the jobs of {} have {used} of {}", own.name, license.name);
    }
}
