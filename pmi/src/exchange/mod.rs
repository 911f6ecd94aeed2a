//! Messages and fences between the nodes of a step. Pure: the caller moves the bytes.
//!
//! A fence is gathered at the lowest node that takes part, which answers the others with one `Send`. So a node
//! sends its data once and receives the whole once, however many nodes there are.

pub mod message;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use anyhow::{Context, ensure};
use prost::Message as _;

use crate::{Event, Layout};
use message::{Envelope, Fence, Message};

/// The most data that one fence collects or one answer holds.
pub const MAX_DATA: usize = 256 << 20;
/// Leaves room for a fence's list of members.
const MAX_MESSAGE: usize = MAX_DATA + (64 << 20);
/// Far below the 8 MiB allowed, so that the step's output is not held up behind one body.
const MAX_PIECE: usize = 1 << 20;

/// The first byte of a body says whether the message goes on in the sender's next body.
const LAST_PIECE: u8 = 0;
const MORE_PIECES: u8 = 1;

pub struct Exchange {
    layout: Arc<Layout>,
    /// The pieces so far of each sender's unfinished message.
    unfinished: BTreeMap<u32, Vec<u8>>,
    /// The fences gathered here, by their members.
    gatherings: BTreeMap<Vec<u32>, Gathering>,
    arrivals: VecDeque<(u32, Message)>,
    events: Vec<Event>,
}

struct Gathering {
    nodes: BTreeSet<u32>,
    /// A queue for each node that has entered, since non-blocking fences let a node run ahead.
    entered: BTreeMap<u32, VecDeque<Fence>>,
}

impl Exchange {
    pub fn new(layout: Arc<Layout>) -> Exchange {
        Exchange {
            layout,
            unfinished: BTreeMap::new(),
            gatherings: BTreeMap::new(),
            arrivals: VecDeque::new(),
            events: Vec::new(),
        }
    }

    /// Enters a fence for this node. Fences with the same members are `Released` in the order entered.
    pub fn enter(&mut self, mut fence: Fence) {
        if fence.data.len() > MAX_DATA {
            fence = Fence { ranks: fence.ranks, data: Vec::new(), failure: Some(too_much_data()) };
        }
        let gatherer = self.nodes_of(&fence.ranks).first().copied().unwrap_or(self.layout.this_node);
        self.send([gatherer], Message::Entered(fence));
    }

    /// Sends to any nodes, this one included.
    pub fn send(&mut self, to: impl IntoIterator<Item = u32>, message: Message) {
        let this_node = self.layout.this_node;
        let (here, others): (Vec<u32>, Vec<u32>) = to.into_iter().partition(|&node| node == this_node);
        if !others.is_empty() {
            let mut encoded = Vec::with_capacity(message.encoded_len());
            message.encode(&mut encoded);
            let mut pieces = encoded.chunks(MAX_PIECE).peekable();
            while let Some(piece) = pieces.next() {
                let marker = if pieces.peek().is_some() { MORE_PIECES } else { LAST_PIECE };
                self.events.push(Event::Send { to: others.clone(), body: [&[marker], piece].concat() });
            }
        }
        if !here.is_empty() {
            self.accept(this_node, message);
        }
    }

    /// Takes a body from another node. A bad one ends the step, which would otherwise wait for ever.
    pub fn deliver(&mut self, from: u32, body: &[u8]) {
        match self.reassemble(from, body) {
            Ok(Some(message)) => self.accept(from, message),
            Ok(None) => {}
            Err(error) => {
                let rank = self.layout.local_ranks().next().unwrap_or(0);
                self.abort(rank, 1, format!("bad PMI message from node {from}: {error:#}"));
            }
        }
    }

    pub fn abort(&mut self, rank: u32, code: i32, message: String) {
        self.events.push(Event::Abort { rank, code, message });
    }

    /// The next message for this node's server, with its sender. Never `Entered`.
    pub fn next_arrival(&mut self) -> Option<(u32, Message)> {
        self.arrivals.pop_front()
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    fn reassemble(&mut self, from: u32, body: &[u8]) -> anyhow::Result<Option<Message>> {
        ensure!((from as usize) < self.layout.nodes.len(), "the step has no such node");
        let mut encoded = self.unfinished.remove(&from).unwrap_or_default();
        let (&marker, piece) = body.split_first().context("it is empty")?;
        ensure!(encoded.len() + piece.len() <= MAX_MESSAGE, "it is over {} MiB", MAX_MESSAGE >> 20);
        encoded.extend_from_slice(piece);
        if marker == MORE_PIECES {
            self.unfinished.insert(from, encoded);
            return Ok(None);
        }
        Envelope::decode(encoded.as_slice())?.message.context("its kind is unknown").map(Some)
    }

    fn accept(&mut self, from: u32, message: Message) {
        match message {
            Message::Entered(fence) => self.gather(from, fence),
            other => self.arrivals.push_back((from, other)),
        }
    }

    fn gather(&mut self, from: u32, mut fence: Fence) {
        let ranks = std::mem::take(&mut fence.ranks);
        let mut gathering = self
            .gatherings
            .remove(&ranks)
            .unwrap_or_else(|| Gathering { nodes: self.nodes_of(&ranks), entered: BTreeMap::new() });
        gathering.entered.entry(from).or_default().push_back(fence);
        if gathering.entered.len() == gathering.nodes.len() {
            let parts: Vec<Fence> = gathering.entered.values_mut().filter_map(VecDeque::pop_front).collect();
            gathering.entered.retain(|_, queue| !queue.is_empty());
            self.send(gathering.nodes.iter().copied(), Message::Released(join(ranks.clone(), parts)));
        }
        if !gathering.entered.is_empty() {
            self.gatherings.insert(ranks, gathering);
        }
    }

    fn nodes_of(&self, ranks: &[u32]) -> BTreeSet<u32> {
        match ranks {
            [] => (0..self.layout.nodes.len() as u32).collect(),
            _ => ranks.iter().filter_map(|&rank| self.layout.node_of(rank)).collect(),
        }
    }
}

fn join(ranks: Vec<u32>, parts: Vec<Fence>) -> Fence {
    let size: usize = parts.iter().map(|part| part.data.len()).sum();
    let failure = parts.iter().find_map(|part| part.failure.clone()).or_else(|| (size > MAX_DATA).then(too_much_data));
    let data = match failure {
        Some(_) => Vec::new(),
        None => parts.into_iter().map(|part| part.data).collect::<Vec<_>>().concat(),
    };
    Fence { ranks, data, failure }
}

fn too_much_data() -> String {
    format!("a fence collects at most {} MiB", MAX_DATA >> 20)
}

#[cfg(test)]
mod tests;
