//! Reads what is in the store but not in memory: scripts, environments, steps, history and old
//! configurations.
//!
//! The store may be ahead of the caller's snapshot, so what a snapshot names may be gone.

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use muster_proto::{JobId, pb};
use muster_raft::{Order, StateView};
use muster_scheduler::history::{Pairs, Records};
use muster_scheduler::{Payload, historic_view, keys};
use prost::Message;
use tonic::Status;

pub(crate) struct Archive(pub Arc<dyn StateView>);

impl Archive {
    /// A job's script and environment.
    pub fn payload(&self, payload: &Payload) -> Result<Option<(Bytes, pb::Environment)>, Status> {
        let script = self.0.get(&keys::blob(&payload.script)).map_err(unreadable)?;
        Ok(script.zip(self.message(&keys::blob(&payload.environment))?))
    }

    pub fn job(&self, id: JobId) -> Result<Option<pb::JobView>, Status> {
        Ok(self.message(&keys::history(id))?.map(historic_view))
    }

    pub fn config(&self, version: u64) -> Result<Option<pb::ConfigVersion>, Status> {
        self.message(&keys::config(version))
    }

    /// The outcome of a request that is still remembered.
    pub fn outcome(&self, uid: u32, request_id: &[u8]) -> Result<Option<pb::Outcome>, Status> {
        let record: Option<pb::RequestRecord> = self.message(&keys::request(uid, request_id))?;
        record.map(|record| pb::Outcome::decode(record.outcome)).transpose().map_err(unreadable)
    }

    /// Oldest first, without their files and sites.
    pub fn config_history(&self) -> Result<Vec<pb::ConfigVersion>, Status> {
        let versions = self.0.scan(keys::CONFIGS).map(|record| {
            let config = pb::ConfigVersion::decode(record.map_err(unreadable)?.1).map_err(unreadable)?;
            Ok(pb::ConfigVersion { files: None, site: None, ..config })
        });
        versions.collect()
    }

    fn message<T: Message + Default>(&self, key: &[u8]) -> Result<Option<T>, Status> {
        let value = self.0.get(key).map_err(unreadable)?;
        value.map(T::decode).transpose().map_err(unreadable)
    }
}

impl Records for Archive {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        self.0.get(key)
    }

    fn range(&self, start: &[u8], end: &[u8]) -> Pairs<'_> {
        self.0.range(start, Some(end), Order::Ascending)
    }
}

/// Unavailable, since another replica's store may be sound.
pub(crate) fn unreadable(error: impl Display) -> Status {
    tracing::error!("cannot read the store: {error}");
    Status::unavailable(format!("this replica cannot read its store: {error}"))
}
