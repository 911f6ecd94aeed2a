//! What has happened. It is in the store alone, so that a replica's memory does not grow with it.
//!
//! `apply` writes a record when a run ends in a requeue and when a job leaves the queue. Readers join those
//! records to a snapshot of the state. The store may be ahead of that snapshot, and may move on between two
//! pieces of an answer: whatever the snapshot knows of is taken from the snapshot, and nothing later is shown.

mod completions;
mod course;
mod entry;
mod expiry;
mod filter;
mod index;
mod lanes;
mod outages;
mod report;
mod search;

use std::io;

use bytes::Bytes;
use muster_proto::{JobId, Timestamp, pb};
use prost::Message;

pub use self::completions::owed_completions;
pub use self::course::Course;
pub use self::entry::writes;
pub use self::expiry::{Batch, Expired, Sweep};
pub use self::filter::Filter;
pub use self::outages::Outages;
pub use self::report::Reporter;
pub use self::search::Search;
use crate::keys;
use crate::query::{Steps, historic_view};

/// Up to here, looking each node's steps up is cheaper than a seek.
const FEW_SHARES: usize = 4;

pub type Pairs<'a> = Box<dyn Iterator<Item = io::Result<(Bytes, Bytes)>> + 'a>;

/// The store, for reading.
pub trait Records {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>>;

    /// Ascending, from `start` up to but excluding `end`.
    fn range(&self, start: &[u8], end: &[u8]) -> Pairs<'_>;

    fn scan(&self, prefix: &[u8]) -> Pairs<'_> {
        self.range(prefix, &keys::after(prefix))
    }
}

/// A period without an open end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Window {
    from: Timestamp,
    until: Timestamp,
}

impl From<pb::Period> for Window {
    fn from(pb::Period { from, until }: pb::Period) -> Self {
        Self { from: from.max(0), until: if until == 0 { Timestamp::MAX } else { until.max(0) } }
    }
}

impl Window {
    fn touches(self, from: Timestamp, until: Timestamp) -> bool {
        from <= self.until && self.from <= until
    }

    /// In seconds.
    fn overlap(self, from: Timestamp, until: Timestamp) -> u64 {
        until.min(self.until).saturating_sub(from.max(self.from)).try_into().unwrap_or(0)
    }
}

fn stored_run(value: Bytes, requeued: bool) -> io::Result<pb::RunView> {
    Ok(pb::RunView { job: Some(historic_view(Message::decode(value)?)), requeued, steps: Vec::new() })
}

fn record_of(run: &pb::RunView) -> Option<&pb::JobRecord> {
    run.job.as_ref()?.record.as_ref()
}

/// As far as the run's nodes are done with it.
pub fn steps(records: &dyn Records, id: JobId, run: u32) -> io::Result<Vec<pb::StepSummary>> {
    merged(records.scan(&keys::steps(id, run)).map(|pair| Ok(pair?.1)))
}

fn merged(parts: impl Iterator<Item = io::Result<Bytes>>) -> io::Result<Vec<pb::StepSummary>> {
    let mut steps = Steps::default();
    for part in parts {
        steps.add(Message::decode(part?)?);
    }
    Ok(steps.into_summaries())
}

fn add_steps(records: &dyn Records, view: &mut pb::RunView) -> io::Result<()> {
    let Some((record, run)) = record_of(view).and_then(|record| Some((record, record.run.as_ref()?))) else {
        return Ok(());
    };
    let (id, number) = (JobId(record.id), record.runs);
    view.steps = match run.placement.as_ref().map_or(0, |placement| placement.shares.len()) {
        shares @ ..=FEW_SHARES => {
            merged((0..shares).filter_map(|share| records.get(&keys::node_steps(id, number, share)).transpose()))?
        }
        _ => steps(records, id, number)?,
    };
    Ok(())
}
