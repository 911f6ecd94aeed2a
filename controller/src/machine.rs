//! The scheduler's `Machine` as Raft drives it: bytes in, and a snapshot, wake-ups and log lines out.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use muster_proto::pb::{self, Cause, command::Kind};
use muster_proto::{ReadError, decode_whole};
use muster_raft::{BoxError, StateMachine, StateView};
use muster_scheduler::{Machine, Restorer, keys};
use prost::Message;

use crate::chronicle::Chronicle;
use crate::feed::{Feed, Snapshot};
use crate::journal;
use crate::link::Hub;
use crate::metrics::Meters;

/// Those who are told of each log entry.
#[derive(Default)]
pub(crate) struct Readers {
    pub feed: Arc<Feed>,
    pub hub: Arc<Hub>,
    pub chronicle: Arc<Chronicle>,
    pub meters: Arc<Meters>,
}

pub(crate) struct Replicated {
    machine: Machine,
    readers: Readers,
    /// Why the log cannot be applied further.
    failure: Arc<OnceLock<String>>,
    /// The highest that this replica supports.
    feature_level: u32,
}

impl Replicated {
    pub fn new(readers: Readers, failure: Arc<OnceLock<String>>, feature_level: u32) -> Self {
        Self { machine: Machine::default(), readers, failure, feature_level }
    }

    /// Raft takes the panic as a failure, and stores nothing of the entry.
    fn stop(&self, cause: String) -> ! {
        panic!("{}", self.failure.get_or_init(|| cause))
    }

    fn snapshot(&self, index: u64) -> Snapshot {
        Snapshot { index, state: self.machine.state().clone() }
    }

    /// Whether the command went through the submit policy of a configuration that is not in force.
    fn is_outdated(&self, command: &pb::Command) -> bool {
        let current = self.machine.state().site().version().version;
        matches!(&command.kind, Some(Kind::User(user)) if ![0, current].contains(&user.assumed_config_version))
    }
}

/// Fails on a field from a newer release too, which protobuf would pass over.
pub(crate) fn decode(bytes: impl bytes::Buf) -> Result<pb::Command, ReadError> {
    let command = decode_whole::<pb::Command>(bytes)?;
    match command.kind {
        None | Some(Kind::User(pb::UserCommand { kind: None, .. })) => Err(ReadError::Newer),
        Some(_) => Ok(command),
    }
}

fn check_level(level: u32, supported: u32) -> Result<(), String> {
    if level > supported {
        return Err(format!(
            "the cluster is at feature level {level}, and this program supports up to {supported}: run a newer release"
        ));
    }
    Ok(())
}

pub(crate) fn load(stored: &dyn StateView, feature_level: u32) -> Result<Machine, BoxError> {
    let mut restorer = Restorer::default();
    // First, since a higher level may have brought records of new kinds.
    if let Some(cluster) = stored.get(keys::CLUSTER)? {
        check_level(pb::ClusterRecord::decode(cluster)?.feature_level, feature_level)?;
    }
    for record in stored.scan(keys::LIVE) {
        let (key, value) = record?;
        restorer.add(&key, &value)?;
    }
    Ok(restorer.finish()?)
}

impl StateMachine for Replicated {
    fn load(&mut self, index: u64, stored: &dyn StateView) -> Result<(), BoxError> {
        self.machine = load(stored, self.feature_level)?;
        self.readers.chronicle.begin_at(index, self.machine.state());
        self.readers.feed.publish(self.snapshot(index), None);
        self.readers.hub.wake_all();
        tracing::info!(index, "loaded the stored state");
        Ok(())
    }

    fn apply(&mut self, index: u64, command: &[u8]) -> Bytes {
        // To skip it would be to disagree with the replicas that can read it.
        let command = decode(command).unwrap_or_else(|cause| {
            self.stop(format!("log entry {index} is damaged or from a newer release: {cause}"))
        });
        if let Some(Kind::Members(members)) = &command.kind {
            check_level(members.feature_level, self.feature_level).unwrap_or_else(|cause| self.stop(cause));
        }
        let outcome = if self.is_outdated(&command) {
            pb::Refusal::from(Cause::Conflict).into()
        } else {
            self.machine.apply(command)
        };
        outcome.encode_to_vec().into()
    }

    fn take_writes(&mut self) -> Vec<(Vec<u8>, Option<Bytes>)> {
        self.machine.take_writes()
    }

    fn applied(&mut self, index: u64) {
        let events = self.machine.take_events();
        let Readers { feed, hub, chronicle, meters } = &self.readers;
        let (before, after) = (&feed.latest().state, self.machine.state());
        feed.publish(self.snapshot(index), Some(&events));
        hub.wake(&events);
        chronicle.record(index, before, after, &events);
        meters.count(before, after, &events);
        journal::record(before, after, &events);
    }
}
