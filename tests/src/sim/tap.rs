//! Reads what replicas write to their disks, for the little that only their logs can tell: votes, and
//! when a leader first proposed to start a job or to give up on a node.
//!
//! The messages are parts of those in `raft/schema/raft.proto`.

use bytes::Bytes;
use muster_proto::pb;
use muster_raft::{Space, Write};
use prost::Message;

use super::ledger::SharedLedger;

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
struct Entry {
    #[prost(message, required, tag = 1)]
    id: LogId,
    #[prost(message, required, tag = 3)]
    commands: Commands,
}

/// A vote for a candidate. A committed one only takes note of who won.
pub fn vote(write: &Write) -> Option<Vote> {
    let Write::Put(Space::Meta, key, value) = write else { return None };
    let vote = (key == b"vote").then(|| Vote::decode(value.clone()).expect("a vote"));
    vote.filter(|vote| !vote.committed && vote.term > 0)
}

pub fn tell(replica: &str, write: &Write, ledger: &SharedLedger) {
    match write {
        Write::Put(Space::Meta, key, value) if key == b"purged" => {
            ledger.lock().purged(replica, LogId::decode(value.clone()).expect("a log id").index);
        }
        Write::Put(Space::Meta, key, _) if key == b"generation" => {
            ledger.lock().note_count("snapshots installed", replica)
        }
        Write::Put(Space::Log, _, value) => {
            let Entry { id, commands } = Entry::decode(value.clone()).expect("a log entry");
            let commands = commands.commands.into_iter().map(|bytes| pb::Command::decode(bytes).expect("a command"));
            ledger.lock().logged(id.term, id.index, commands);
        }
        _ => {}
    }
}
