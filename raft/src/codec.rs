//! Converts between openraft's types and our schema, so that an upgrade of openraft changes nothing
//! on the wire or on disk.

use std::io;

use bytes::Bytes;
use openraft::EntryPayload;
use openraft::raft::{
    AppendEntriesRequest, StreamAppendError, StreamAppendResult, TransferLeaderRequest, VoteRequest, VoteResponse,
};
use prost::Message;

use crate::machine::{Digest, hash_write};
use crate::state::Applied;
use crate::store::{ReadView, Space, Write};
use crate::types::{Entry, LogId, Membership, StoredMembership, Types, Vote, log_id};
use crate::wire::{self, append_response, entry::Payload};

/// A value with a counterpart in the schema.
pub(crate) trait Codec: Sized {
    type Wire;

    fn to_wire(&self) -> Self::Wire;

    fn from_wire(wire: Self::Wire) -> io::Result<Self>;
}

pub(crate) fn encode<T: Codec<Wire: Message>>(value: &T) -> Bytes {
    value.to_wire().encode_to_vec().into()
}

pub(crate) fn decode<T: Codec<Wire: Message + Default>>(bytes: Bytes) -> io::Result<T> {
    T::from_wire(T::Wire::decode(bytes)?)
}

fn checksum(hasher: &blake3::Hasher) -> u64 {
    u64::from_be_bytes(*hasher.finalize().as_bytes().first_chunk().expect("a hash is longer"))
}

fn checksum_of(bytes: &[u8]) -> u64 {
    checksum(blake3::Hasher::new().update(bytes))
}

/// The checksum as the fixed64 field 15, which no stored message has.
fn trailer(value: &[u8]) -> [u8; 9] {
    let mut field = [(15 << 3) | 1; 9];
    field[1..].copy_from_slice(&checksum_of(value).to_le_bytes());
    field
}

pub(crate) fn put_meta<T: Codec<Wire: Message>>(key: &[u8], value: &T) -> Write {
    let value = encode(value);
    Write::Put(Space::Meta, key.to_vec(), [&value[..], &trailer(&value)].concat().into())
}

pub(crate) fn get_meta<T: Codec<Wire: Message + Default>>(store: &dyn ReadView, key: &[u8]) -> io::Result<Option<T>> {
    let Some(stored) = store.get(Space::Meta, key)? else {
        return Ok(None);
    };
    match stored.split_last_chunk() {
        Some((value, found)) if trailer(value) == *found => decode(stored.slice_ref(value)).map(Some),
        _ => Err(invalid(format!("its record \"{}\" does not match its checksum", key.escape_ascii()))),
    }
}

impl wire::Commands {
    pub(crate) fn sealed(commands: Vec<Bytes>) -> Self {
        Self { checksum: Self::checksum_of(&commands), commands }
    }

    fn checksum_of(commands: &[Bytes]) -> u64 {
        let mut hasher = blake3::Hasher::new();
        commands.iter().for_each(|command| hash_write(&mut hasher, command, None));
        checksum(&hasher)
    }
}

fn entry_checksum(id: Option<wire::LogId>, payload: &Payload) -> u64 {
    let payload = match payload {
        Payload::Commands(batch) => {
            Payload::Commands(wire::Commands { commands: Vec::new(), checksum: batch.checksum })
        }
        other => other.clone(),
    };
    checksum_of(&wire::Entry { id, payload: Some(payload), checksum: 0 }.encode_to_vec())
}

pub(crate) fn invalid(what: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.to_string())
}

pub(crate) fn required<T: Codec>(field: Option<T::Wire>) -> io::Result<T> {
    T::from_wire(field.ok_or_else(|| invalid("a required field is missing"))?)
}

impl<T: Codec> Codec for Option<T> {
    type Wire = Option<T::Wire>;

    fn to_wire(&self) -> Self::Wire {
        self.as_ref().map(T::to_wire)
    }

    fn from_wire(wire: Self::Wire) -> io::Result<Self> {
        wire.map(T::from_wire).transpose()
    }
}

macro_rules! stored_as_they_are {
    ($($plain:ty),*) => {$(
        impl Codec for $plain {
            type Wire = Self;

            fn to_wire(&self) -> Self {
                Clone::clone(self)
            }

            fn from_wire(wire: Self) -> io::Result<Self> {
                Ok(wire)
            }
        }
    )*};
}

stored_as_they_are!(u32, u64, wire::Growth, wire::Identity, wire::Marks, wire::Retirement);

impl Codec for LogId {
    type Wire = wire::LogId;

    fn to_wire(&self) -> Self::Wire {
        wire::LogId { term: self.leader_id.term, index: self.index }
    }

    fn from_wire(wire: Self::Wire) -> io::Result<Self> {
        Ok(log_id(wire.term, wire.index))
    }
}

impl Codec for Vote {
    type Wire = wire::Vote;

    fn to_wire(&self) -> Self::Wire {
        wire::Vote { term: self.leader_id.term, member: self.leader_id.voted_for, committed: self.committed }
    }

    fn from_wire(wire: Self::Wire) -> io::Result<Self> {
        Ok(Self { committed: wire.committed, ..Self::new(wire.term, wire.member) })
    }
}

impl Codec for Membership {
    type Wire = wire::Membership;

    fn to_wire(&self) -> Self::Wire {
        let voters = self.get_joint_config().iter().map(|set| wire::Voters { members: set.iter().copied().collect() });
        let members = self.nodes().map(|(&id, seat)| (id, seat.clone()));
        wire::Membership { voters: voters.collect(), members: members.collect() }
    }

    fn from_wire(wire: Self::Wire) -> io::Result<Self> {
        let voters = wire.voters.into_iter();
        let voters = voters.map(|set| set.members.into_iter().collect());
        if wire.members.is_empty() {
            return Ok(Self::default());
        }
        Self::new(voters.collect(), wire.members).map_err(invalid)
    }
}

impl Codec for Entry {
    type Wire = wire::Entry;

    fn to_wire(&self) -> Self::Wire {
        let payload = match &self.payload {
            EntryPayload::Blank => Payload::Blank(wire::Empty {}),
            EntryPayload::Normal(commands) => Payload::Commands(commands.clone()),
            EntryPayload::Membership(membership) => Payload::Membership(membership.to_wire()),
        };
        let id = Some(self.log_id.to_wire());
        wire::Entry { id, checksum: entry_checksum(id, &payload), payload: Some(payload) }
    }

    /// Checks the entry, so that nothing damaged is applied, stored or sent on.
    fn from_wire(wire: Self::Wire) -> io::Result<Self> {
        let log_id: LogId = required(wire.id)?;
        let intact = |payload: &Payload| entry_checksum(wire.id, payload) == wire.checksum;
        let payload = match wire.payload.filter(intact) {
            Some(Payload::Blank(_)) => EntryPayload::Blank,
            Some(Payload::Commands(batch)) if wire::Commands::checksum_of(&batch.commands) == batch.checksum => {
                EntryPayload::Normal(batch)
            }
            Some(Payload::Membership(membership)) => EntryPayload::Membership(Codec::from_wire(membership)?),
            _ => return Err(invalid(format!("log entry {} does not match its checksum", log_id.index))),
        };
        Ok(Self { log_id, payload })
    }
}

impl Codec for Applied {
    type Wire = wire::Applied;

    fn to_wire(&self) -> Self::Wire {
        wire::Applied {
            last: self.last.to_wire(),
            membership_id: self.membership.log_id().to_wire(),
            membership: Some(self.membership.membership().to_wire()),
            digest: Bytes::copy_from_slice(&self.digest.0),
            contents: Bytes::copy_from_slice(&self.contents.to_be_bytes()),
            removed: self.removed.clone(),
        }
    }

    fn from_wire(wire: Self::Wire) -> io::Result<Self> {
        Ok(Self {
            last: Codec::from_wire(wire.last)?,
            membership: StoredMembership::new(Codec::from_wire(wire.membership_id)?, required(wire.membership)?),
            digest: Digest(wire.digest[..].try_into().map_err(invalid)?),
            contents: u128::from_be_bytes(wire.contents[..].try_into().map_err(invalid)?),
            removed: wire.removed,
        })
    }
}

impl Codec for AppendEntriesRequest<Types> {
    type Wire = wire::AppendRequest;

    fn to_wire(&self) -> Self::Wire {
        wire::AppendRequest {
            vote: Some(self.vote.to_wire()),
            previous: self.prev_log_id.to_wire(),
            entries: self.entries.iter().map(Codec::to_wire).collect(),
            committed: self.leader_commit.to_wire(),
            ..Default::default()
        }
    }

    fn from_wire(wire: Self::Wire) -> io::Result<Self> {
        let entries = wire.entries.into_iter().map(Codec::from_wire);
        Ok(Self {
            vote: required(wire.vote)?,
            prev_log_id: Codec::from_wire(wire.previous)?,
            entries: entries.collect::<io::Result<_>>()?,
            leader_commit: Codec::from_wire(wire.committed)?,
        })
    }
}

impl Codec for StreamAppendResult<Types> {
    type Wire = wire::AppendResponse;

    fn to_wire(&self) -> Self::Wire {
        use append_response::Result::{Accepted, Conflict, HigherVote};
        let result = match self {
            Ok(last) => Accepted(append_response::Accepted { last: last.to_wire() }),
            Err(StreamAppendError::Conflict(id)) => Conflict(id.to_wire()),
            Err(StreamAppendError::HigherVote(vote)) => HigherVote(vote.to_wire()),
        };
        wire::AppendResponse { result: Some(result) }
    }

    fn from_wire(wire: Self::Wire) -> io::Result<Self> {
        use append_response::Result::{Accepted, Conflict, HigherVote};
        Ok(match wire.result {
            Some(Accepted(accepted)) => Ok(Codec::from_wire(accepted.last)?),
            Some(Conflict(id)) => Err(StreamAppendError::Conflict(Codec::from_wire(id)?)),
            Some(HigherVote(vote)) => Err(StreamAppendError::HigherVote(Codec::from_wire(vote)?)),
            None => return Err(invalid("an append result is of an unknown kind")),
        })
    }
}

impl Codec for VoteRequest<Types> {
    type Wire = wire::VoteRequest;

    fn to_wire(&self) -> Self::Wire {
        wire::VoteRequest {
            vote: Some(self.vote.to_wire()),
            last: self.last_log_id.to_wire(),
            leadership_transfer: self.leadership_transfer,
            marks: None,
        }
    }

    fn from_wire(wire: Self::Wire) -> io::Result<Self> {
        Ok(Self {
            vote: required(wire.vote)?,
            last_log_id: Codec::from_wire(wire.last)?,
            leadership_transfer: wire.leadership_transfer,
        })
    }
}

impl Codec for VoteResponse<Types> {
    type Wire = wire::VoteResponse;

    fn to_wire(&self) -> Self::Wire {
        wire::VoteResponse {
            vote: Some(self.vote.to_wire()),
            last: self.last_log_id.to_wire(),
            granted: self.vote_granted,
            marks: None,
        }
    }

    fn from_wire(wire: Self::Wire) -> io::Result<Self> {
        Ok(Self { vote: required(wire.vote)?, last_log_id: Codec::from_wire(wire.last)?, vote_granted: wire.granted })
    }
}

impl Codec for TransferLeaderRequest<Types> {
    type Wire = wire::TransferRequest;

    fn to_wire(&self) -> Self::Wire {
        wire::TransferRequest {
            vote: Some(self.from_leader().to_wire()),
            successor: *self.to_node_id(),
            last: self.last_log_id().map(Codec::to_wire),
        }
    }

    fn from_wire(wire: Self::Wire) -> io::Result<Self> {
        let last = Codec::from_wire(wire.last)?;
        Ok(Self::new(required(wire.vote)?, wire.successor, last))
    }
}
