//! Answers the PMI commands of one node's tasks. Pure: bytes come in, and replies and events go out.
//!
//! A put is visible on its own node at once. The next fence copies it to every node, so a get never waits.

use std::collections::BTreeMap;
use std::sync::Arc;

use prost::Message as _;

use super::dialect::{Request, done, found, interpret, refused};
use super::mapping::process_mapping;
use super::table::{Entries, Table};
use super::wire::Command;
use crate::exchange::message::{Answer, Fence, Message, NameRequest, NameVerb};
use crate::exchange::{Exchange, MAX_DATA};
use crate::layout::comma_list;
use crate::{Event, Layout};

/// The limit on a node's attributes, and on a step's published names.
const MAX_SMALL_TABLE: usize = 4 << 20;
/// How many node attributes and names one task's threads may wait for.
const MAX_WAITS: usize = 64;
const NAME_KEEPER: u32 = 0;

pub struct Node {
    layout: Arc<Layout>,
    exchange: Exchange,
    tasks: Vec<Task>,
    mapping: Option<String>,
    /// What was put here since the last fence.
    unshared: Table,
    shared: Table,
    node_attributes: Table,
    /// Used on `NAME_KEEPER` alone.
    names: Table,
    /// Whether this node has entered a fence that is not yet released.
    fencing: bool,
    next_ticket: u64,
}

#[derive(Default)]
struct Task {
    rank: u32,
    input: Vec<u8>,
    output: Vec<u8>,
    gone: bool,
    /// Commands that await their answers.
    fence: Option<Command>,
    attribute_waits: Vec<Command>,
    name_waits: BTreeMap<u64, (NameVerb, Command)>,
}

impl Task {
    fn reply(&mut self, reply: Command) {
        self.output.extend(reply.encode());
    }

    fn may_wait(&self) -> Result<(), String> {
        match self.attribute_waits.len() + self.name_waits.len() {
            MAX_WAITS.. => Err(format!("{MAX_WAITS} requests are waiting already")),
            _ => Ok(()),
        }
    }
}

/// A `task` is an index into this node's ranks.
impl Node {
    pub fn new(layout: Arc<Layout>) -> Node {
        Node {
            exchange: Exchange::new(layout.clone()),
            tasks: layout.local_ranks().map(|rank| Task { rank, ..Task::default() }).collect(),
            mapping: process_mapping(&layout.rank_nodes),
            unshared: Table::new(MAX_DATA),
            shared: Table::new(MAX_DATA),
            node_attributes: Table::new(MAX_SMALL_TABLE),
            names: Table::new(MAX_SMALL_TABLE),
            fencing: false,
            next_ticket: 0,
            layout,
        }
    }

    /// Takes bytes that a task wrote. What cannot be framed ends the step, since nothing after it can be.
    pub fn receive(&mut self, task: usize, bytes: &[u8]) {
        let mut input = std::mem::take(&mut self.tasks[task].input);
        input.extend_from_slice(bytes);
        let mut used = 0;
        while !self.tasks[task].gone {
            match Command::parse(&input[used..]) {
                Ok(Some((command, length))) => {
                    used += length;
                    if let Err(reason) = self.serve(task, &command) {
                        self.tasks[task].reply(refused(&command, &reason));
                    }
                    self.handle_arrivals();
                }
                Ok(None) => {
                    self.tasks[task].input = input.split_off(used);
                    return;
                }
                Err(reason) => {
                    self.exchange.abort(self.tasks[task].rank, 1, format!("bad PMI command: {reason}"));
                    self.hang_up(task);
                }
            }
        }
    }

    /// Notes that a task will send nothing more.
    pub fn hang_up(&mut self, task: usize) {
        self.tasks[task].gone = true;
        self.enter_fence_if_ready();
        self.handle_arrivals();
    }

    pub fn deliver(&mut self, from: u32, body: &[u8]) {
        self.exchange.deliver(from, body);
        self.handle_arrivals();
    }

    pub fn is_gone(&self, task: usize) -> bool {
        self.tasks[task].gone
    }

    /// The replies not yet written to a task. The caller removes what it writes.
    pub fn output(&mut self, task: usize) -> &mut Vec<u8> {
        &mut self.tasks[task].output
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        self.exchange.take_events()
    }

    fn serve(&mut self, task: usize, command: &Command) -> Result<(), String> {
        let rank = self.tasks[task].rank;
        let reply = match interpret(command, &self.layout, rank)? {
            Request::Settled(reply) => Some(reply),
            Request::Unfinished => None,
            Request::Put { key, value } => self.unshared.put(key, value).map(|()| Some(done(command)))?,
            Request::Get { key } => {
                let value = self.unshared.get(key).or_else(|| self.shared.get(key)).map(<[u8]>::to_vec);
                // PMI-1 has no job attributes, and looks for them among the keys.
                Some(found(command, value.or_else(|| self.job_attribute(key)).as_deref()))
            }
            Request::GetJobAttribute { key } => Some(found(command, self.job_attribute(key).as_deref())),
            Request::Fence if self.tasks[task].fence.is_some() => return Err("already in a fence".into()),
            Request::Fence => {
                self.tasks[task].fence = Some(command.clone());
                self.enter_fence_if_ready();
                None
            }
            Request::PutNodeAttribute { key, value } => {
                self.put_node_attribute(key, value)?;
                Some(done(command))
            }
            Request::GetNodeAttribute { key, wait } => match self.node_attribute(key) {
                None if wait => {
                    self.tasks[task].may_wait()?;
                    self.tasks[task].attribute_waits.push(command.clone());
                    None
                }
                value => Some(found(command, value.as_deref())),
            },
            Request::Name { verb, name, port } => {
                self.tasks[task].may_wait()?;
                self.next_ticket += 1;
                let ticket = self.next_ticket;
                self.tasks[task].name_waits.insert(ticket, (verb, command.clone()));
                let request = NameRequest { ticket, verb: verb.into(), name: name.to_vec(), port: port.to_vec() };
                self.exchange.send([NAME_KEEPER], Message::NameRequest(request));
                None
            }
            Request::Abort { code, message } => {
                self.exchange.abort(rank, code, message);
                None
            }
        };
        if let Some(reply) = reply {
            self.tasks[task].reply(reply);
        }
        Ok(())
    }

    fn job_attribute(&self, key: &[u8]) -> Option<Vec<u8>> {
        match key {
            b"PMI_process_mapping" => self.mapping.clone().map(String::into_bytes),
            b"universeSize" => Some(self.layout.size().to_string().into_bytes()),
            _ => None,
        }
    }

    fn node_attribute(&self, key: &[u8]) -> Option<Vec<u8>> {
        match key {
            b"localRanksCount" => Some(self.tasks.len().to_string().into_bytes()),
            b"localRanks" => Some(comma_list(self.tasks.iter().map(|task| task.rank)).into_bytes()),
            _ => self.node_attributes.get(key).map(<[u8]>::to_vec),
        }
    }

    fn put_node_attribute(&mut self, key: &[u8], value: &[u8]) -> Result<(), String> {
        self.node_attributes.put(key, value)?;
        for task in &mut self.tasks {
            for wait in task.attribute_waits.extract_if(.., |wait| wait.field("key") == Some(key)) {
                task.output.extend(found(&wait, Some(value)).encode());
            }
        }
        Ok(())
    }

    /// A task that has gone can never enter. That ends the step, since MPICH would ignore a failed fence and hang.
    fn enter_fence_if_ready(&mut self) {
        if self.fencing || self.tasks.iter().all(|task| task.fence.is_none()) {
            return;
        }
        if let Some(task) = self.tasks.iter().find(|task| task.gone && task.fence.is_none()) {
            self.fencing = true;
            self.exchange.abort(task.rank, 1, "ended while other ranks wait for it in a PMI barrier".into());
        } else if self.tasks.iter().all(|task| task.fence.is_some()) {
            self.fencing = true;
            self.exchange.enter(Fence { data: self.unshared.drain().encode_to_vec(), ..Fence::default() });
        }
    }

    fn handle_arrivals(&mut self) {
        while let Some((from, message)) = self.exchange.next_arrival() {
            match message {
                Message::Released(fence) => self.leave_fence(fence),
                Message::NameRequest(request) => {
                    let answer = Answer::new(request.ticket, self.serve_name(&request));
                    self.exchange.send([from], Message::NameAnswer(answer));
                }
                Message::NameAnswer(answer) => self.pass_on_name_answer(answer),
                Message::Entered(_) | Message::Fetch(_) | Message::Fetched(_) => {}
            }
        }
    }

    fn leave_fence(&mut self, fence: Fence) {
        self.fencing = false;
        let failure = fence.failure.or_else(|| self.share(&fence.data).err());
        for task in &mut self.tasks {
            if let Some(command) = task.fence.take() {
                task.reply(failure.as_ref().map_or_else(|| done(&command), |reason| refused(&command, reason)));
            }
        }
    }

    fn share(&mut self, data: &[u8]) -> Result<(), String> {
        let entries = Entries::decode(data).map_err(|error| error.to_string())?.entries;
        entries.into_iter().try_for_each(|entry| self.shared.put(&entry.key, &entry.value))
    }

    fn serve_name(&mut self, request: &NameRequest) -> Result<Vec<u8>, String> {
        let name = request.name.as_slice();
        let port = match request.verb() {
            NameVerb::Publish if self.names.get(name).is_some() => return Err("already published".into()),
            NameVerb::Publish => Some(self.names.put(name, &request.port).map(|()| Vec::new())?),
            NameVerb::Lookup => self.names.get(name).map(<[u8]>::to_vec),
            NameVerb::Unpublish => self.names.remove(name),
        };
        port.ok_or_else(|| "not published".into())
    }

    fn pass_on_name_answer(&mut self, answer: Answer) {
        for task in &mut self.tasks {
            if let Some((verb, command)) = task.name_waits.remove(&answer.ticket) {
                task.reply(match &answer.failure {
                    Some(reason) => refused(&command, reason),
                    None if verb == NameVerb::Lookup => found(&command, Some(&answer.data)),
                    None => done(&command),
                });
            }
        }
    }
}
