//! Whose store this is, in which format, and to which cluster it belongs.
//!
//! A new store draws a random member id, and memberships and calls name members by id. So a replica
//! that lost its disk is someone else, whatever its name and address: no call to its old self
//! reaches it, and nobody counts its vote. It belongs to no cluster until one calls it by its id.

use std::io;

use parking_lot::Mutex;
use rand::RngExt;
use tonic::metadata::AsciiMetadataValue;

use crate::codec::{get_meta, invalid, put_meta};
use crate::error::StartError;
use crate::failure::Failure;
use crate::runtime::ThreadGenerator;
use crate::store::{FORMAT_VERSION, ReadView, Space, Store, Write, synced};
use crate::types::MemberId;
use crate::wire;

/// Holds four big-endian bytes, in every format that there will ever be.
const FORMAT_KEY: &[u8] = b"format";
const IDENTITY_KEY: &[u8] = b"identity";
/// Present from the first write of a restore to its last.
pub(crate) const RESTORING_KEY: &[u8] = b"restoring";

pub(crate) const RECIPIENT_HEADER: &str = "muster-recipient";

/// The id of the member that founded or restored the cluster.
pub(crate) type ClusterId = u64;

#[derive(Default)]
pub(crate) struct Identity {
    pub member: MemberId,
    pub name: String,
    cluster: Mutex<Option<ClusterId>>,
}

impl Identity {
    pub(crate) fn draw(name: &str) -> Self {
        Self { member: ThreadGenerator.random(), name: name.to_owned(), cluster: Mutex::default() }
    }

    /// None for a new store.
    pub(crate) fn stored(store: &dyn ReadView) -> Result<Option<Self>, StartError> {
        let format = store.get(Space::Meta, FORMAT_KEY)?;
        if let Some(format) = &format {
            let found = u32::from_be_bytes(format[..].try_into().map_err(invalid)?);
            if found > FORMAT_VERSION {
                return Err(StartError::NewerFormat { found });
            }
        }
        match (format, get_meta(store, IDENTITY_KEY)?) {
            (None, None) => Ok(None),
            (Some(_), Some(wire::Identity { cluster, member, name })) => {
                Ok(Some(Self { member, name, cluster: Mutex::new(cluster) }))
            }
            _ => Err(invalid("it does not say whose it is, or in which format").into()),
        }
    }

    /// The identity under which `name` may run on this store.
    pub(crate) async fn establish(store: &dyn Store, name: &str) -> Result<Self, StartError> {
        if store.get(Space::Meta, RESTORING_KEY)?.is_some() {
            return Err(StartError::UnfinishedRestore);
        }
        let Some(identity) = Self::stored(store)? else {
            let identity = Self::draw(name);
            store.write(identity.writes(None))?;
            synced(store).await?;
            return Ok(identity);
        };
        if identity.name != name {
            return Err(StartError::ForeignStore { owner: identity.name, name: name.to_owned() });
        }
        Failure::remembered(store)?.map_or(Ok(identity), |failure| Err(failure.into()))
    }

    /// What stores this identity, as one of `cluster`.
    pub(crate) fn writes(&self, cluster: Option<ClusterId>) -> Vec<Write> {
        vec![
            Write::Put(Space::Meta, FORMAT_KEY.to_vec(), FORMAT_VERSION.to_be_bytes().to_vec().into()),
            put_meta(IDENTITY_KEY, &wire::Identity { cluster, member: self.member, name: self.name.clone() }),
        ]
    }

    pub(crate) fn cluster(&self) -> Option<ClusterId> {
        *self.cluster.lock()
    }

    /// Joins `cluster` unless it belongs to one, and says whether it now belongs to this one. Needs
    /// no sync, since any vote or entry is written later.
    pub(crate) fn join(&self, store: &dyn Store, cluster: ClusterId) -> io::Result<bool> {
        let mut own = self.cluster.lock();
        if own.is_none() {
            store.write(self.writes(Some(cluster)))?;
        }
        Ok(*own.get_or_insert(cluster) == cluster)
    }

    /// Names a member of this cluster in a call.
    pub(crate) fn recipient(&self, member: MemberId) -> AsciiMetadataValue {
        format!("{}/{member}", self.cluster().unwrap_or_default()).try_into().expect("digits are printable ASCII")
    }

    /// The cluster from which a call comes, if it is meant for this replica.
    pub(crate) fn caller(&self, recipient: &AsciiMetadataValue) -> Option<ClusterId> {
        let (cluster, member) = recipient.to_str().ok()?.split_once('/')?;
        cluster.parse().ok().filter(|_| member.parse() == Ok(self.member))
    }
}
