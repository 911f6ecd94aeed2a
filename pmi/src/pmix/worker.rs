//! The thread that carries libpmix's fences and requests for data to the other nodes, and their answers back.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, mpsc};

use super::library::Library;
use super::upcalls::{self, DataReply, Work};
use super::{ffi, process};
use crate::exchange::message::{Answer, Fence, Fetch, Message};
use crate::exchange::{Exchange, MAX_DATA};
use crate::{Event, Layout};

pub struct Worker<Events> {
    layout: Arc<Layout>,
    library: Library,
    events: Events,
    exchange: Exchange,
    /// The fences that this node is in, by their members, oldest first.
    fences: BTreeMap<Vec<u32>, VecDeque<DataReply>>,
    fetches: BTreeMap<u64, DataReply>,
    next_ticket: u64,
}

impl<Events: Fn(Event)> Worker<Events> {
    pub fn new(layout: Arc<Layout>, library: Library, events: Events) -> Self {
        let exchange = Exchange::new(layout.clone());
        Worker { layout, library, events, exchange, fences: BTreeMap::new(), fetches: BTreeMap::new(), next_ticket: 0 }
    }

    pub fn run(mut self, inbox: mpsc::Receiver<Work>) {
        for work in inbox {
            match work {
                Work::Fence { ranks, data, failed, reply } => self.enter_fence(ranks, data, failed, reply),
                Work::Fetch { rank, reply } => self.fetch(rank, reply),
                Work::Found { node, ticket, data } => {
                    let data = data.and_then(|data| (data.len() <= MAX_DATA).then_some(data).ok_or("too large".into()));
                    self.exchange.send([node], Message::Fetched(Answer::new(ticket, data)));
                }
                Work::Abort { rank, code, message, reply } => {
                    (self.events)(Event::Abort { rank, code, message });
                    reply.succeed();
                }
                Work::Deliver { from, body } => self.exchange.deliver(from, &body),
                Work::Stop => return,
            }
            // Events go first: tasks that leave their last fence end at once, and the step on this node with them.
            self.exchange.take_events().into_iter().for_each(&self.events);
            while let Some((from, message)) = self.exchange.next_arrival() {
                self.handle(from, message);
            }
        }
    }

    fn enter_fence(&mut self, mut ranks: Vec<u32>, data: Vec<u8>, failed: bool, reply: DataReply) {
        if ranks.iter().any(|&rank| rank >= self.layout.size()) {
            return reply.finish(ffi::ERR_BAD_PARAM, Vec::new());
        }
        ranks.sort_unstable();
        ranks.dedup();
        self.fences.entry(ranks.clone()).or_default().push_back(reply);
        self.exchange.enter(Fence { ranks, data, failure: failed.then(|| "a member has ended".into()) });
    }

    fn fetch(&mut self, rank: u32, reply: DataReply) {
        // Every node was told all there is about the step as a whole, so only real ranks are worth asking for.
        let Some(node) = self.layout.node_of(rank) else { return reply.finish(ffi::ERR_NOT_FOUND, Vec::new()) };
        self.next_ticket += 1;
        self.fetches.insert(self.next_ticket, reply);
        self.exchange.send([node], Message::Fetch(Fetch { ticket: self.next_ticket, rank }));
    }

    fn handle(&mut self, from: u32, message: Message) {
        match message {
            Message::Released(fence) => {
                let Some(mut replies) = self.fences.remove(&fence.ranks) else { return };
                if let Some(reply) = replies.pop_front() {
                    reply.finish(fence.failure.map_or(ffi::SUCCESS, |_| ffi::ERROR), fence.data);
                }
                if !replies.is_empty() {
                    self.fences.insert(fence.ranks, replies);
                }
            }
            Message::Fetch(Fetch { ticket, rank }) => {
                upcalls::fetch_for(&self.library, from, ticket, &process(&self.layout, rank));
            }
            Message::Fetched(answer) => {
                if let Some(reply) = self.fetches.remove(&answer.ticket) {
                    reply.finish(answer.failure.map_or(ffi::SUCCESS, |_| ffi::ERR_NOT_FOUND), answer.data);
                }
            }
            Message::Entered(_) | Message::NameRequest(_) | Message::NameAnswer(_) => {}
        }
    }
}
