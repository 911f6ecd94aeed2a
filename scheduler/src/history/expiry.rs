//! Finds what is older than the site keeps, in batches that each fit one log entry.

use std::collections::VecDeque;
use std::io;

use bytes::Bytes;
use muster_proto::{Seconds, Timestamp, pb};
use prost::Message;

use super::index::{self, LAST, Place};
use super::lanes::damaged;
use super::{Records, add_steps, entry, stored_run};
use crate::keys;

/// A batch ends with the record that reaches one of these.
const BATCH_KEYS: usize = 2000;
const BATCH_BYTES: usize = 4 << 20;
const BATCH_LOOKS: usize = 20_000;

#[derive(Debug, PartialEq)]
pub enum Expired {
    /// With its steps.
    Run(Box<pb::RunView>),
    Outage(Box<pb::NodeEvent>),
    Transaction(Box<pb::Transaction>),
}

#[derive(Debug, Default)]
pub struct Batch {
    /// All of one kind.
    pub records: Vec<Expired>,
    /// Theirs, with those of their steps and their indexes.
    pub keys: Vec<Bytes>,
    bytes: usize,
}

#[derive(Clone, Copy)]
enum Kind {
    /// That ended before this time.
    Runs(Timestamp),
    Outages,
    Transactions,
}

/// One pass through history. It goes on behind what it has given out, whether or not that has been deleted.
pub struct Sweep(VecDeque<(Kind, Vec<u8>, Vec<u8>)>);

impl Sweep {
    pub fn new(config: &pb::AccountingConfig, now: Timestamp) -> Self {
        let cutoff = |keep: Seconds| (keep > 0).then(|| now - i64::from(keep));
        let runs = cutoff(config.keep_jobs).into_iter().flat_map(|cutoff| {
            let bucket = |level, time| index::bucket(keys::BY_TIME, level, time);
            (0..index::LEVELS)
                .map(move |level| (Kind::Runs(cutoff), bucket(level, 0), keys::after(&bucket(level, cutoff))))
        });
        let outages = cutoff(config.keep_events).map(|end| (Kind::Outages, keys::outage(0, 0), keys::outage(end, 0)));
        let transactions = cutoff(config.keep_transactions)
            .map(|end| (Kind::Transactions, keys::transaction(0, 0), keys::transaction(end, 0)));
        Self(runs.chain(outages).chain(transactions).collect())
    }

    /// None at the end. A batch may be empty before that.
    pub fn next_batch(&mut self, records: &dyn Records) -> io::Result<Option<Batch>> {
        let Some((kind, start, end)) = self.0.pop_front() else { return Ok(None) };
        let mut batch = Batch::default();
        for (looks, pair) in records.range(&start, &end).enumerate() {
            let (key, value) = pair?;
            if looks == BATCH_LOOKS || batch.keys.len() >= BATCH_KEYS || batch.bytes >= BATCH_BYTES {
                self.0.push_front((kind, key.to_vec(), end));
                break;
            }
            let bytes = value.len();
            match kind {
                Kind::Runs(cutoff) if pb::Period::decode(value.clone())?.until >= cutoff => continue,
                Kind::Runs(_) => batch.add_run(records, &key)?,
                Kind::Outages => batch.records.push(Expired::Outage(Box::new(Message::decode(value)?))),
                Kind::Transactions => batch.records.push(Expired::Transaction(Box::new(Message::decode(value)?))),
            }
            batch.bytes += bytes;
            batch.keys.push(key);
        }
        Ok(Some(batch))
    }
}

impl Batch {
    fn add_run(&mut self, records: &dyn Records, found_by: &[u8]) -> io::Result<()> {
        let (_, Place { id, .. }, number) = Place::parse(found_by).ok_or_else(|| damaged(found_by))?;
        let key = entry::key(id, number);
        let Some(value) = records.get(&key)? else { return Ok(()) };
        let mut run = stored_run(value, number != LAST)?;
        add_steps(records, &mut run)?;
        self.keys.push(key.into());
        if let Some(pb::JobView { record: Some(record), spec: Some(spec), .. }) = &run.job {
            let entries = index::entries(record, spec.owner.as_ref().map_or(0, |owner| owner.uid), number);
            self.keys.extend(entries.into_iter().map(|(key, _)| Bytes::from(key)).filter(|key| key != found_by));
            let shares = record.run.iter().flat_map(|run| &run.placement).flat_map(|all| 0..all.shares.len());
            self.keys.extend(shares.map(|share| Bytes::from(keys::node_steps(id, record.runs, share))));
        }
        self.bytes += run.encoded_len();
        self.records.push(Expired::Run(Box::new(run)));
        Ok(())
    }
}
