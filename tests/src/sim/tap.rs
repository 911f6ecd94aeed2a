//! Reads what replicas write to their disks, for what only those can tell: votes, members, when a leader
//! first proposed something, and what each entry decided.
//!
//! The messages are parts of those in `raft/schema/raft.proto`, and `scheduler/src/keys.rs` has the keys.

use std::collections::BTreeMap;

use bytes::Bytes;
use muster_proto::pb;
use muster_raft::{Space, Write};
use prost::Message;

use super::ledger::{Binding, Cue, Group, Ledger, Record};

const GENERATION_BYTES: usize = 4;

#[derive(Message)]
pub struct Vote {
    #[prost(uint64, tag = 1)]
    pub term: u64,
    #[prost(uint64, tag = 2)]
    pub member: u64,
    #[prost(bool, tag = 3)]
    committed: bool,
}

#[derive(Message)]
struct Identity {
    #[prost(uint64, tag = 2)]
    member: u64,
}

#[derive(Message)]
struct LogId {
    #[prost(uint64, tag = 1)]
    term: u64,
    #[prost(uint64, tag = 2)]
    index: u64,
}

#[derive(Message)]
struct Commands {
    #[prost(bytes = "bytes", repeated, tag = 1)]
    commands: Vec<Bytes>,
}

#[derive(Message)]
struct Membership {
    #[prost(btree_map = "uint64, bytes", tag = 2)]
    members: BTreeMap<u64, Vec<u8>>,
}

#[derive(Message)]
struct Entry {
    #[prost(message, required, tag = 1)]
    id: LogId,
    #[prost(message, required, tag = 3)]
    commands: Commands,
    #[prost(message, tag = 4)]
    membership: Option<Membership>,
}

#[derive(Message)]
struct Applied {
    #[prost(message, required, tag = 1)]
    last: LogId,
}

fn decode<M: Message + Default>(bytes: &Bytes) -> M {
    M::decode(bytes.clone()).expect("a replica writes what its schema says")
}

/// A vote for a candidate. A committed one only takes note of who won.
pub fn vote(write: &Write) -> Option<Vote> {
    let Write::Put(Space::Meta, key, value) = write else { return None };
    (key == b"vote").then(|| decode::<Vote>(value)).filter(|vote| !vote.committed && vote.term > 0)
}

pub fn tell(replica: &str, batch: &[Write], ledger: &mut Ledger) {
    for write in batch {
        match write {
            Write::Put(Space::Meta, key, value) => match &key[..] {
                b"purged" => ledger.purged(replica, decode::<LogId>(value).index),
                b"identity" => ledger.identified(replica, decode::<Identity>(value).member),
                b"generation" => ledger.note_count("snapshots installed", replica),
                b"applied" => {
                    let LogId { term, index } = decode::<Applied>(value).last;
                    if index > ledger.decided.index {
                        ledger.applied(term, index, batch.iter().filter_map(record).collect());
                    }
                }
                _ => {}
            },
            Write::Put(Space::Log, _, value) => {
                let Entry { id, commands, membership } = decode(value);
                if let Some(membership) = membership {
                    ledger.seated(replica, membership.members.into_keys());
                }
                ledger.logged(id.term, id.index, commands.commands.iter().map(decode));
            }
            _ => {}
        }
    }
    // An entry's writes end with how far they have come.
    if let Some(Write::Put(Space::State, ..)) = batch.last() {
        ledger.cue(Cue::Snapshot, replica);
    }
}

fn number(bytes: &[u8]) -> Option<u64> {
    bytes.try_into().ok().map(u64::from_be_bytes)
}

fn record(write: &Write) -> Option<Record> {
    let (key, value) = match write {
        Write::Put(Space::State, key, value) => (key, Some(value)),
        Write::Delete(Space::State, key) => (key, None),
        _ => return None,
    };
    match &key[GENERATION_BYTES..] {
        b"lp" => Some(Record::Pause(value.is_some())),
        b"ls" => Some(Record::Site(decode::<pb::SiteRecord>(value?).config?.site?.into())),
        [b'l', b'n', name @ ..] => Some(Record::Node(String::from_utf8_lossy(name).into(), value.map(decode))),
        [b'l', b'j', ..] => {
            let job: pb::StoredJob = decode(value?);
            let pb::JobSpec { owner, request, association, reservation, .. } = decode(&job.spec);
            Some(Record::Job(request?.name?, Binding { uid: owner?.uid, association, reservation }, job.record?.into()))
        }
        b"lc" => Some(Record::Cluster(decode(value?))),
        [b'l', b'b', id @ ..] => Some(Record::Reservation(number(id)?, value.map(decode))),
        [b'l', b'u', b's', id @ ..] => Some(Record::Usage(Group::Association(number(id)?), value.map(decode))),
        [b'l', b'u', b'q', name @ ..] => {
            Some(Record::Usage(Group::Qos(String::from_utf8_lossy(name).into()), value.map(decode)))
        }
        [b'h', place @ ..] => {
            let Some(job) = value.map(decode::<pb::StoredJob>) else { return Some(Record::Expired(place.into())) };
            let (name, is_requeued) = (decode::<pb::JobSpec>(&job.spec).request?.name?, number(place).is_none());
            Some(Record::Filed { key: place.into(), name, record: job.record?.into(), is_requeued })
        }
        [b't', ..] => Some(Record::Transaction(decode(value?))),
        _ => None,
    }
}
