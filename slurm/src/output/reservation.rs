//! Reservations, as `scontrol show` and `sinfo -T` print them.

use itertools::Itertools;
use muster_proto::pb::{self, Repetition, ReservationFlag};

use super::show::Record;
use super::text::{Style, clean, elapsed, long_duration, or_null};
use crate::hostlist;

pub const NONE: &str = "No reservations in the system\n";

fn state(reservation: &pb::Reservation, style: &Style) -> &'static str {
    if (reservation.start..reservation.end).contains(&style.now) { "ACTIVE" } else { "INACTIVE" }
}

pub(super) fn nodes(reservation: &pb::Reservation) -> String {
    or_null(hostlist::compress(reservation.nodes.iter().map(|node| &node.name)))
}

pub(super) fn licenses(reservation: &pb::Reservation) -> String {
    reservation.licenses.iter().map(|license| format!("{}:{}", license.name, license.count)).join(",")
}

pub(super) fn tres(view: &pb::ReservationView) -> String {
    let cpus = (view.cpus > 0).then(|| format!("cpu={}", view.cpus));
    let licenses = view.reservation.iter().flat_map(|reservation| &reservation.licenses);
    cpus.into_iter().chain(licenses.map(|license| format!("license/{}={}", license.name, license.count))).join(",")
}

/// The start, the end and the duration.
fn times(&pb::Reservation { start, end, .. }: &pb::Reservation, style: &Style) -> [String; 3] {
    [style.instant(start, "Unknown"), style.instant(end, "Unknown"), long_duration(elapsed(start, end))]
}

/// In Slurm's order.
pub fn flags(reservation: &pb::Reservation) -> String {
    use ReservationFlag::{AllNodes, AnyNodes, Flex, IgnoreJobs, Maint, Overlap, SpecNodes};
    let names = |flags: &'static [ReservationFlag]| {
        let set = flags.iter().filter(|&&flag| reservation.has(flag));
        set.map(|flag| flag.as_str_name().trim_start_matches("RESERVATION_FLAG_"))
    };
    let repetition = Some(reservation.repetition()).filter(|&repetition| repetition != Repetition::None);
    names(&[Maint, Flex, Overlap, IgnoreJobs])
        .chain(repetition.map(|repetition| repetition.as_str_name().trim_start_matches("REPETITION_")))
        .chain(names(&[SpecNodes, AllNodes, AnyNodes]))
        .join(",")
}

/// Muster reserves a number of cores rather than certain ones, so there are no `CoreIDs`.
#[rustfmt::skip]
pub fn record(view: &pb::ReservationView, style: &Style) -> Record {
    let Some(reservation) = &view.reservation else { return Record::default() };
    let pb::Reservation { name, users, accounts, partition, features, .. } = reservation;
    let [start, end, duration] = times(reservation, style);
    let mut lines = vec![
        format!("ReservationName={name} StartTime={start} EndTime={end} Duration={duration}"),
        format!("Nodes={} NodeCnt={} CoreCnt={} Features={} PartitionName={} Flags={}",
            nodes(reservation), reservation.nodes.len(), view.cores, or_null(features.join("&")), or_null(partition), flags(reservation)),
    ];
    let parts = reservation.nodes.iter().filter(|node| node.cores > 0);
    lines.extend(parts.map(|node| format!("  NodeName={} CoreCnt={}", node.name, node.cores)));
    lines.extend([
        format!("TRES={}", or_null(tres(view))),
        format!("Users={} Groups=(null) Accounts={} Licenses={} State={} BurstBuffer=(null) Watts=n/a",
            or_null(users.join(",")), or_null(accounts.join(",")), or_null(licenses(reservation)), state(reservation, style)),
        "MaxStartDelay=(null)".to_owned(),
    ]);
    lines.into()
}

/// As in Slurm, the names' column widens only under a header.
pub fn table(views: &[pb::ReservationView], header: bool, style: &Style) -> String {
    if views.is_empty() {
        return NONE.into();
    }
    let all = || views.iter().filter_map(|view| view.reservation.as_ref());
    let width = all().filter(|_| header).map(|each| each.name.chars().count()).fold("RESV_NAME".len(), usize::max);
    let line = |[name, state, start, end, duration, nodes]: [&str; 6]| {
        format!("{:width$}  {state:>8}  {start:>19}  {end:>19}  {duration:>11}  {nodes}\n", clean(name))
    };
    let rows = all().map(|each| {
        let [start, end, duration] = times(each, style);
        line([&each.name, state(each, style), &start, &end, &duration, &nodes(each)])
    });
    let header = header.then(|| line(["RESV_NAME", "STATE", "START_TIME", "END_TIME", "DURATION", "NODELIST"]));
    header.into_iter().chain(rows).collect()
}
