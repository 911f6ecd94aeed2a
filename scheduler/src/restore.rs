//! Rebuilding a machine from the store's live records.

use std::sync::Arc;

use bytes::Bytes;
use muster_proto::{JobId, pb};
use prost::Message;

use crate::index::Indexes;
use crate::job::Job;
use crate::keys;
use crate::machine::Machine;
use crate::site::Site;
use crate::state::State;

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error("the store has a damaged record: {0}")]
    Damaged(#[from] prost::DecodeError),
    #[error("the store has a record of an unknown kind, under the key {}", .0.escape_ascii())]
    UnknownKey(Vec<u8>),
}

/// Takes the records under [`keys::LIVE`], in any order.
#[derive(Debug, Default)]
pub struct Restorer {
    machine: Machine,
    /// Kept encoded until the site, which their shapes depend on, has been read.
    jobs: Vec<Bytes>,
    reservations: Vec<Arc<pb::Reservation>>,
}

impl Restorer {
    pub fn add(&mut self, key: &[u8], value: &[u8]) -> Result<(), RestoreError> {
        let unknown = || RestoreError::UnknownKey(key.to_vec());
        let state = &mut self.machine.state;
        match key.split_at_checked(keys::CLUSTER.len()).ok_or_else(unknown)? {
            (keys::CLUSTER, _) => state.cluster = Message::decode(value)?,
            (keys::SITE, _) => {
                let site = pb::SiteRecord::decode(value)?;
                state.site = Arc::new(Site::new(site.revision, site.config.unwrap_or_default()));
            }
            (keys::PAUSE, _) => state.pause = Some(Message::decode(value)?),
            (keys::REVOCATIONS, _) => {
                let pb::Revocation { role, name, issued_until } = Message::decode(value)?;
                state.revocations.insert((role, name), issued_until);
            }
            (keys::NODES, _) => {
                let node = pb::NodeRecord::decode(value)?;
                state.nodes.insert(node.name.as_str().into(), Arc::new(node));
            }
            (keys::LASTING_OUTAGES, _) => {
                let event = pb::NodeEvent::decode(value)?;
                state.outages.insert(event.node.as_str().into(), Arc::new(event));
            }
            (keys::LICENSES, _) => {
                let license = pb::LicenseCount::decode(value)?;
                state.license_overrides.insert(license.name, license.count);
            }
            (keys::ARRAYS, _) => {
                let array = pb::ArrayRecord::decode(value)?;
                state.arrays.insert(JobId(array.id), array);
            }
            (keys::MAILS, number) => {
                let number = u64::from_be_bytes(number.try_into().map_err(|_| unknown())?);
                state.outbox.add(number, &Message::decode(value)?);
            }
            (keys::DIRECTORY, _) => state.directory.put(pb::AccountingRecord::decode(value)?.kind.ok_or_else(unknown)?),
            (keys::USAGE, rest) => {
                state
                    .meters
                    .insert(keys::holder(rest).ok_or_else(unknown)?, Arc::new(pb::UsageRecord::decode(value)?.into()));
            }
            (keys::TOKENS, _) => state.tokens.insert(Message::decode(value)?),
            (keys::RESERVATIONS, _) => self.reservations.push(Arc::new(Message::decode(value)?)),
            (keys::JOBS, _) => self.jobs.push(Bytes::copy_from_slice(value)),
            (keys::REQUESTS, id) => {
                self.machine.requests.restore(id.try_into().map_err(|_| unknown())?, Message::decode(value)?);
            }
            _ => return Err(unknown()),
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Machine, RestoreError> {
        let mut machine = self.machine;
        machine.stored_cluster = machine.state.cluster;
        for stored in self.jobs {
            let stored = pb::StoredJob::decode(stored)?;
            let spec = pb::JobSpec::decode(stored.spec.clone())?;
            let shape = machine.shapes.of(&spec, &machine.state.site).ok();
            // A copy, so that the record around it is freed.
            let encoded = Bytes::copy_from_slice(&stored.spec);
            let job = Job::with_encoding(stored.record.unwrap_or_default(), &spec, encoded, shape);
            machine.blobs.hold(&spec);
            machine.dependents.watch(&job);
            machine.state.jobs.insert(job.id(), Arc::new(job));
        }
        machine.state.reservations = Arc::new(self.reservations.into_iter().collect());
        machine.state.index = machine.state.rebuilt_indexes();
        machine.state.tallies = machine.state.recounted();
        Ok(machine)
    }
}

impl State {
    fn rebuilt_indexes(&self) -> Indexes {
        let mut index = Indexes::of(self.jobs().map(Arc::as_ref));
        self.nodes().for_each(|node| index.list_node(node, true));
        index
    }

    /// Whether a replica with this state and one with the other hold the same records and have drawn
    /// the same conclusions from them. It walks everything, so it is for tests and audits.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let essence = |job: &Arc<Job>| (job.stored(), job.shape.as_ref().map(|shape| shape.demand().clone()));
        self.cluster == other.cluster
            && (self.site.revision(), self.site.version()) == (other.site.revision(), other.site.version())
            && self.jobs().map(essence).eq(other.jobs().map(essence))
            && self.arrays == other.arrays
            && (&self.nodes, &self.outages) == (&other.nodes, &other.outages)
            && self.license_overrides == other.license_overrides
            && (&self.pause, &self.revocations) == (&other.pause, &other.revocations)
            && (&self.outbox, &self.tokens) == (&other.outbox, &other.tokens)
            && (&self.directory, &self.meters, &self.reservations)
                == (&other.directory, &other.meters, &other.reservations)
            && (&self.index, &self.tallies) == (&other.index, &other.tallies)
    }
}
