//! The keys that find records by time, by user and time, and by array.
//!
//! A listing is in order of id, and asks for the runs that touch a period, however long they were. So a run is filed
//! at the lowest *level* whose buckets are as long as it was, in the *bucket* of its end, and there in order of id.
//! A period then needs few buckets of each level, and merging those gives the order.

use bytes::Bytes;
use muster_proto::{JobId, Timestamp, pb};
use prost::Message;

use super::{Course, Window};
use crate::keys;

/// In place of a run's number, for the record that a job leaves the queue with.
pub(super) const LAST: u32 = 0;
/// The highest level's buckets are longer than all time.
pub(super) const LEVELS: u8 = 7;
/// In place of a task, for a record of several. Slurm lists it after the array's others too.
pub(super) const MANY_TASKS: u32 = u32::MAX;

/// A job's place in a listing: an array's tasks come together, under its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    origin: u64,
    task: u32,
    pub id: JobId,
}

impl Place {
    pub fn of(record: &pb::JobRecord) -> Self {
        let origin = if record.array_id == 0 { record.id } else { record.array_id };
        let task = record.tasks.as_ref().map_or(0, |tasks| tasks.only().unwrap_or(MANY_TASKS));
        Self { origin, task, id: JobId(record.id) }
    }

    /// None outside a heterogeneous job.
    pub fn of_components(record: &pb::JobRecord) -> impl Iterator<Item = Self> + use<> {
        let ids = record.component.map(|_| record.component_ids());
        ids.into_iter().flatten().map(|id| Self { origin: id, task: 0, id: JobId(id) })
    }

    pub fn key(self, prefix: &[u8], run: u32) -> Vec<u8> {
        [prefix, &self.origin.to_be_bytes(), &self.task.to_be_bytes(), &self.id.0.to_be_bytes(), &run.to_be_bytes()]
            .concat()
    }

    /// Splits any index's key into its prefix, the place and the run.
    pub fn parse(key: &[u8]) -> Option<(&[u8], Self, u32)> {
        let (rest, run) = key.split_last_chunk()?;
        let (rest, id) = rest.split_last_chunk()?;
        let (rest, task) = rest.split_last_chunk()?;
        let (prefix, origin) = rest.split_last_chunk()?;
        let (origin, task) = (u64::from_be_bytes(*origin), u32::from_be_bytes(*task));
        Some((prefix, Self { origin, task, id: JobId(u64::from_be_bytes(*id)) }, u32::from_be_bytes(*run)))
    }
}

pub(super) fn run_number(record: &pb::JobRecord, requeued: bool) -> u32 {
    if requeued { record.runs } else { LAST }
}

/// In seconds: 18 hours, then 12 days, then half a year, and so on.
fn width(level: u8) -> Timestamp {
    1 << (16 + 4 * level)
}

/// Whose runs an index has: one user's, or everybody's.
pub(super) fn scope(uid: Option<u32>) -> Vec<u8> {
    uid.map_or_else(|| keys::BY_TIME.to_vec(), |uid| keys::named(keys::BY_USER, uid.to_be_bytes()))
}

/// The prefix of the level's runs that ended near that time.
pub(super) fn bucket(scope: &[u8], level: u8, time: Timestamp) -> Vec<u8> {
    let number = u32::try_from(time.max(0) / width(level)).unwrap_or(u32::MAX);
    [scope, &[level], &number.to_be_bytes()].concat()
}

/// The range of keys that has all of the level's runs that touch the window.
pub(super) fn buckets(scope: &[u8], level: u8, window: Window) -> (Vec<u8>, Vec<u8>) {
    let last = bucket(scope, level, window.until.saturating_add(width(level)));
    (bucket(scope, level, window.from), keys::after(&last))
}

pub(super) fn array_task(array: u64, task: u32) -> Vec<u8> {
    keys::named(&keys::numbered(keys::BY_ARRAY, array), task.to_be_bytes())
}

/// Each has the time from the submission to the end, which spares most runs outside a period from being read.
pub(super) fn entries(record: &pb::JobRecord, uid: u32, run: u32) -> Vec<(Vec<u8>, Bytes)> {
    let until = Course::of(record, run != LAST).stopped.unwrap_or(record.submitted);
    let span = pb::Period { from: record.submitted.min(until), until };
    let level = (0..LEVELS).find(|&level| span.until - span.from <= width(level)).unwrap_or(LEVELS - 1);
    let timed = [None, Some(uid)].map(|uid| bucket(&scope(uid), level, until));
    let array = (record.array_id != 0).then(|| keys::BY_ARRAY.to_vec());
    let (place, span) = (Place::of(record), Bytes::from(span.encode_to_vec()));
    timed.into_iter().chain(array).map(|prefix| (place.key(&prefix, run), span.clone())).collect()
}
