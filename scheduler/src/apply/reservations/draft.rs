//! A reservation as a request would leave it.

use std::collections::BTreeSet;

use itertools::Itertools;
use muster_proto::pb::{self, Cause, Repetition, ReservationFlag};
use muster_proto::{Timestamp, UNLIMITED, limits};

use crate::apply::LAST_TIME;
use crate::state::State;

const DAY: i64 = 24 * 3600;
/// As in Slurm, an unlimited reservation lasts a year.
const YEAR: i64 = 365 * DAY;

fn invalid(why: impl Into<String>) -> pb::Refusal {
    Cause::InvalidReservation.because(why)
}

fn change_names(list: &mut Vec<String>, change: Option<&pb::NamesChange>, what: &str) -> Result<(), pb::Refusal> {
    let Some(change) = change else { return Ok(()) };
    if list.len() + change.add.len() + change.remove.len() + change.replace.as_ref().map_or(0, |all| all.names.len())
        > 10 * limits::LIST_ITEMS
    {
        return Err(invalid(format!("a reservation may list at most {} {what}", 10 * limits::LIST_ITEMS)));
    }
    let old = change.replace.as_ref().map_or(&*list, |all| &all.names);
    let denies = old.first().map_or(change.add.is_empty(), |name| name.starts_with('-'));
    let (added, removed): (Vec<String>, BTreeSet<String>) = if denies {
        let denial = |name: &String| format!("-{name}");
        (change.remove.iter().map(denial).collect(), change.add.iter().map(denial).collect())
    } else {
        (change.add.clone(), change.remove.iter().cloned().collect())
    };
    let is_kept = |name: &&String| !name.trim_start_matches('-').is_empty() && !removed.contains(*name);
    *list = old.iter().chain(&added).filter(is_kept).unique().cloned().collect();
    if !list.iter().map(|name| name.starts_with('-')).all_equal() {
        return Err(invalid(format!("its {what} must be all allowed or all denied")));
    }
    Ok(())
}

fn set_times(new: &mut pb::Reservation, request: &pb::ReservationRequest, now: Timestamp) -> Result<(), pb::Refusal> {
    let bad = |why: &str| Err(Cause::InvalidTime.because(why));
    let old = new.start..new.end;
    if old.is_empty() && (request.start.is_none() || (request.end.is_none() && request.duration.is_none())) {
        return bad("a reservation needs a StartTime, and an EndTime or a Duration");
    }
    new.repetition = request.repetition.unwrap_or(new.repetition);
    let repeats = new.repetition() != Repetition::None;
    // The start of one that repeats gives the time of day and the day of the week, however long ago it is.
    let earliest = if repeats && request.start.is_some() { 0 } else { now };
    new.start = request.start.map_or(new.start, |start| start.min(LAST_TIME).max(earliest));
    let duration = request.duration.map(|seconds| if seconds == UNLIMITED { YEAR } else { seconds.into() });
    let end = request.end.unwrap_or(new.start + duration.unwrap_or(old.end - old.start));
    new.end = end.saturating_add(request.duration_change());
    // `EndTime=now` is past by the time that it arrives.
    if old.contains(&now) && request.start.is_none() && new.end >= new.start {
        new.end = new.end.max(now + 1);
    }
    if new.end <= new.start.max(earliest) || new.end > LAST_TIME {
        return bad("it must end after it starts, in the future, and before the year 10000");
    }
    let period = match new.repetition() {
        Repetition::None => i64::MAX,
        Repetition::Weekly => 7 * DAY,
        Repetition::Daily | Repetition::Weekday | Repetition::Weekend => DAY,
    };
    // An occurrence is an hour longer when the clocks go back.
    if new.end - new.start > period && (old != (new.start..new.end) || request.repetition.is_some()) {
        return bad("it must end before it repeats");
    }
    let offsets = &request.offsets;
    if offsets.len() > limits::LIST_ITEMS
        || !offsets.is_sorted_by_key(|offset| offset.from)
        || offsets.iter().any(|offset| i64::from(offset.seconds).abs() >= DAY)
    {
        return bad("its time zone is malformed");
    }
    // Only new times are in the caller's zone, which may not be the one that it was made in.
    let starts_to_repeat = new.offsets.is_empty() && repeats;
    if !repeats {
        new.offsets.clear();
    } else if starts_to_repeat || (request.start.is_some() && !offsets.is_empty()) {
        new.offsets.clone_from(offsets);
    }
    // The occurrence on record may be one that a change of the clocks has moved, lengthened or shortened.
    let length = duration.unwrap_or(new.local_end - new.local_start);
    if starts_to_repeat || request.start.is_some() {
        new.local_start = new.local(new.start);
    }
    new.local_end = match request.end {
        None => new.local_start + (length + request.duration_change()).max(1),
        Some(_) if repeats && old.contains(&now) && new.end == now + 1 => new.local_start + length,
        Some(_) => new.local(new.end),
    };
    if new.end <= now {
        new.advance(now);
    }
    Ok(())
}

impl State {
    /// `old` has only an id and a name if it is new.
    pub(super) fn draft(
        &self,
        old: &pb::Reservation,
        request: &pb::ReservationRequest,
    ) -> Result<pb::Reservation, pb::Refusal> {
        let mut new = old.clone();
        set_times(&mut new, request, self.time())?;
        let is_callers =
            |flag: &&i32| (ReservationFlag::Maint as i32..=ReservationFlag::AnyNodes as i32).contains(flag);
        new.flags.extend(request.set_flags.iter().filter(is_callers));
        new.flags.retain(|flag| !request.clear_flags.contains(flag));
        change_names(&mut new.users, request.users.as_ref(), "users")?;
        change_names(&mut new.accounts, request.accounts.as_ref(), "accounts")?;
        new.accounts.iter_mut().for_each(|account| *account = account.to_lowercase());
        if new.users.is_empty() && new.accounts.is_empty() {
            return Err(invalid("a reservation needs Users or Accounts"));
        }
        let is_checked = request.accounts.is_some() && self.site.accounting.enforce_associations;
        let is_unknown = |name: &&String| is_checked && self.directory.account(name.trim_start_matches('-')).is_none();
        if let Some(name) = new.accounts.iter().find(is_unknown) {
            return Err(Cause::InvalidAccount.because(format!("there is no account {name}")));
        }
        if let Some(partition) = &request.partition {
            if !partition.is_empty() && self.site.partition_index(partition).is_none() {
                return Err(Cause::InvalidPartition.because(format!("invalid partition specified: {partition}")));
            }
            new.partition.clone_from(partition);
        }
        if let Some(features) = &request.features {
            if let Some(name) = features.names.iter().find(|name| !self.site.has_feature(name)) {
                return Err(Cause::InvalidFeature.because(format!("no node has the feature {name}")));
            }
            if request.nodes.is_none() && request.node_count.is_none() && request.core_counts.is_empty() {
                return Err(invalid("Features only chooses nodes, and so needs Nodes, NodeCnt or CoreCnt"));
            }
            new.features = features.names.iter().unique().cloned().collect();
        }
        if let Some(list) = &request.licenses {
            let sorted =
                list.licenses.iter().filter(|each| each.count > 0).cloned().sorted_by(|a, b| a.name.cmp(&b.name));
            let sum = |a: pb::LicenseCount, b: pb::LicenseCount| match a.name == b.name {
                true => Ok(pb::LicenseCount { count: a.count.saturating_add(b.count), ..a }),
                false => Err((a, b)),
            };
            new.licenses = sorted.coalesce(sum).collect();
        }
        self.choose_nodes(&mut new, request)?;
        new.flags.sort_unstable();
        new.flags.dedup();
        if new.nodes.is_empty() && new.licenses.is_empty() {
            return Err(invalid("a reservation needs Nodes, NodeCnt, CoreCnt or Licenses"));
        }
        // Jobs and other reservations may have come since, and must not stand in the way of a change of users.
        let takes =
            |each: &pb::Reservation| (each.start, each.end, each.repetition, each.nodes.clone(), each.licenses.clone());
        if takes(old) != takes(&new) || !request.clear_flags.is_empty() {
            self.check_room(&new, old)?;
        }
        Ok(new)
    }
}
