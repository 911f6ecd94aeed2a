//! Whose store this is and in which format, and the founding of a cluster on a new one.
//!
//! Each founder writes the same first log entry by itself, so none has to start first.

use std::collections::BTreeMap;

use openraft::EntryPayload;
use prost::Message;
use tonic::metadata::AsciiMetadataValue;

use crate::codec::invalid;
use crate::error::StartError;
use crate::log::put_entry;
use crate::settings::Member;
use crate::store::{FORMAT_VERSION, Space, Store, Write, synced};
use crate::types::{Entry, MemberId, Membership, log_id};
use crate::wire::Identity;

/// Holds four big-endian bytes, in every format that there will ever be.
const FORMAT_KEY: &[u8] = b"format";
const IDENTITY_KEY: &[u8] = b"identity";

pub(crate) const RECIPIENT_HEADER: &str = "muster-recipient";

impl Identity {
    pub(crate) async fn establish(
        store: &dyn Store,
        name: &str,
        founders: &[Member],
    ) -> Result<Self, StartError> {
        let Some(format) = store.get(Space::Meta, FORMAT_KEY)? else {
            return Self::found(store, name, founders).await;
        };
        let found = u32::from_be_bytes(format[..].try_into().map_err(invalid)?);
        if found > FORMAT_VERSION {
            return Err(StartError::NewerFormat { found });
        }
        let stored = store.get(Space::Meta, IDENTITY_KEY)?;
        let stored = stored.ok_or_else(|| invalid("it does not say whose it is"))?;
        let identity = Self::decode(stored).map_err(invalid)?;
        if identity.name != name {
            return Err(StartError::ForeignStore {
                owner: identity.name,
                name: name.to_owned(),
            });
        }
        Ok(identity)
    }

    async fn found(store: &dyn Store, name: &str, founders: &[Member]) -> Result<Self, StartError> {
        // Ids follow the names' order, so that replicas may list each other in any order.
        let mut by_name = BTreeMap::new();
        for founder in founders {
            if by_name.insert(&founder.name, founder.clone()).is_some() {
                return Err(StartError::DuplicateMember(founder.name.clone()));
            }
        }
        let members: BTreeMap<MemberId, Member> = (1..).zip(by_name.into_values()).collect();
        let own = members.iter().find(|(_, member)| member.name == name);
        let (&member, _) = own.ok_or_else(|| StartError::NotAMember(name.to_owned()))?;

        let mut names = blake3::Hasher::new();
        for member in members.values() {
            names.update(member.name.as_bytes()).update(&[0]);
        }
        let identity = Self {
            cluster: names.finalize().to_hex()[..16].to_owned(),
            member,
            name: name.to_owned(),
        };
        let voters = vec![members.keys().copied().collect()];
        let first = Entry {
            log_id: log_id(0, 0),
            payload: EntryPayload::Membership(Membership::new(voters, members).map_err(invalid)?),
        };
        let put = |key: &[u8], value: Vec<u8>| Write::Put(Space::Meta, key.to_vec(), value.into());
        store.write(vec![
            put(FORMAT_KEY, FORMAT_VERSION.to_be_bytes().to_vec()),
            put(IDENTITY_KEY, identity.encode_to_vec()),
            put_entry(&first),
        ])?;
        synced(store).await?;
        Ok(identity)
    }

    /// Names a member of this cluster in a call. A wrong address, or founders who disagree on who
    /// the founders are, could otherwise have one replica counted as another.
    pub(crate) fn recipient(&self, member: MemberId) -> AsciiMetadataValue {
        format!("{}/{member}", self.cluster.escape_default())
            .try_into()
            .expect("escaped text is printable ASCII")
    }
}
