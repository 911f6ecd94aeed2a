//! Finding a run, and opening connections to its nodes under the local agent's word.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use muster_proto::net::direct::{self, Contact, DialError, Dialled, Key, Line, VOUCHER_LIFE};
use muster_proto::pb::node_call::Kind as Call;
use muster_proto::pb::node_notice::Kind as Notice;
use muster_proto::pb::{self, AllocationWait, JobState, query_request::Query};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::runtime::Runtime;
use tokio::time::{sleep, timeout};

use super::Error;
use crate::client::{self, Client};

/// That of a command that starts steps: enough for an agent to restart, here or on a node.
pub const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(100);
const CONCURRENT_DIALS: usize = 256;

pub struct NodeLine {
    pub node: String,
    pub line: Line<pb::NodeCall, pb::NodeNotice>,
    /// This end.
    pub local: SocketAddr,
}

impl NodeLine {
    pub async fn send(&mut self, call: Call) -> Result<(), Error> {
        self.line.sender.send(call).await.map_err(|error| self.lost(&error))
    }

    /// A refusal is an error, and so is the job's end.
    pub async fn receive(&mut self) -> Result<Notice, Error> {
        loop {
            match self.line.receiver.receive().await.map_err(|error| self.lost(&error))?.kind {
                Some(Notice::Refusal(cause)) => return Err(Error::Refused(cause)),
                Some(Notice::JobEnding(_)) => return Err(Error::Ended(String::new())),
                Some(notice) => return Ok(notice),
                None => {}
            }
        }
    }

    pub async fn ask(&mut self, call: Call) -> Result<Notice, Error> {
        self.send(call).await?;
        self.receive().await
    }

    fn lost(&self, error: &io::Error) -> Error {
        Error::Unreachable { node: self.node.clone(), cause: error.to_string() }
    }

    pub fn unexpected(&self) -> Error {
        Error::Unreachable { node: self.node.clone(), cause: "its answer makes no sense".into() }
    }
}

/// Where a job can be reached, if it is running.
pub fn contact(allocation: &pb::Allocation) -> Result<Contact, Error> {
    let record = allocation.job.as_ref().and_then(|job| job.record.as_ref()).ok_or(Error::NoSuchJob)?;
    let ports = allocation.steps.as_ref().and_then(|steps| steps.ports);
    match (record.state(), allocation.job.as_ref().and_then(|job| Contact::of(job, &allocation.address, ports))) {
        (JobState::Pending, _) => Err(Error::Pending),
        (JobState::Running | JobState::Suspended, Some(contact)) => Ok(contact),
        _ => Err(Error::Ended(record.ending.as_ref().map(|ending| ending.detail.clone()).unwrap_or_default())),
    }
}

/// A job counts as pending until its prologs have passed. With `waits`, they are waited for.
fn locate(client: &Client, job: u64, waits: bool) -> Result<Contact, Error> {
    let mut wait = AllocationWait::None;
    loop {
        let allocation = ask(client, pb::AllocationQuery { job, wait: wait.into() })?;
        match contact(&allocation)? {
            contact if allocation.ready => return Ok(contact),
            _ if waits => wait = AllocationWait::Ready,
            _ => return Err(Error::Pending),
        }
    }
}

/// Asks no replica if the caller is in that job.
fn find(client: &Client, job: u64, patience: Duration) -> Result<Contact, Error> {
    let given =
        std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(|name| name.starts_with(Contact::VARIABLE)));
    let own = given.filter_map(|(_, text)| Contact::parse(text.to_str()?)).find(|contact| contact.run.job == job);
    own.map_or_else(|| locate(client, job, patience >= PATIENCE), Ok)
}

fn ask(client: &Client, query: pb::AllocationQuery) -> Result<pb::Allocation, Error> {
    match client.query(Query::Allocation(query), false)? {
        pb::QueryReply { allocation: Some(allocation), .. } => Ok(allocation),
        pb::QueryReply { refusal: Some(refusal), .. } if refusal.cause() != pb::Cause::InvalidJobId => {
            Err(Error::Refused(crate::slurm::refusal_text(&refusal)))
        }
        _ => Err(Error::NoSuchJob),
    }
}

pub struct Access<'a> {
    client: &'a Client,
    /// Its connections work only within this.
    pub runtime: Runtime,
    pub contact: Contact,
    /// For an agent to come back, here or on a node, or to hear of the run.
    patience: Duration,
    key: Key,
    credential: Option<(pb::Credential, Instant)>,
}

impl<'a> Access<'a> {
    pub fn new(client: &'a Client, contact: Contact, patience: Duration) -> Result<Self, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
        Ok(Self { client, runtime, contact, patience, key: Key::generate(), credential: None })
    }

    pub fn to_job(client: &'a Client, job: u64, patience: Duration) -> Result<Self, Error> {
        Self::new(client, find(client, job, patience)?, patience)
    }

    /// Further connections go to this job's nodes. Those that are open stay.
    pub fn turn_to(&mut self, job: u64) -> Result<(), Error> {
        if job != self.contact.run.job {
            (self.contact, self.credential) = (find(self.client, job, self.patience)?, None);
        }
        Ok(())
    }

    /// The allocations of all the components, if this one is a heterogeneous job's.
    pub fn components(&self, allocation: &pb::Allocation) -> Result<Vec<pb::Allocation>, Error> {
        let record = allocation.job.as_ref().and_then(|job| job.record.as_ref()).filter(|job| job.component.is_some());
        let ids = record.into_iter().flat_map(pb::JobRecord::component_ids);
        ids.map(|job| ask(self.client, pb::AllocationQuery { job, wait: AllocationWait::None.into() })).collect()
    }

    fn credential(&mut self) -> Result<pb::Credential, Error> {
        // A fifth of its life, since the node's clock may be ahead.
        if let Some((credential, _)) = self.credential.as_ref().filter(|(_, since)| since.elapsed() < VOUCHER_LIFE / 5)
        {
            return Ok(credential.clone());
        }
        let started = Instant::now();
        let request = pb::CredentialRequest { run: Some(self.contact.run), public_key: self.key.public.clone() };
        let reply = loop {
            match self.client.query(Query::Credential(request.clone()), false) {
                Err(client::Error::NoAgent { .. }) if started.elapsed() < self.patience => std::thread::sleep(PAUSE),
                reply => break reply?,
            }
        };
        Ok(self.credential.insert((reply.credential.unwrap_or_default(), Instant::now())).0.clone())
    }

    /// The job's first node, which places its steps.
    pub fn first_node(&mut self) -> Result<NodeLine, Error> {
        let started = Instant::now();
        loop {
            let credential = self.credential()?;
            match self.runtime.block_on(self.dial(self.contact.clone(), &credential, false)) {
                // Either the node has yet to hear of the run, or the run is over.
                Err(Error::Pending) if started.elapsed() < self.patience => {
                    let contact = locate(self.client, self.contact.run.job, false)?;
                    self.credential.take_if(|_| contact.run != self.contact.run);
                    self.contact = contact;
                    std::thread::sleep(PAUSE);
                }
                Err(Error::Pending) => return Err(unreachable(&self.contact, &DialError::NoRun)),
                result => return result,
            }
        }
    }

    /// One connection for each pair of a node and its address, in order.
    pub fn nodes<'n>(
        &mut self,
        nodes: impl IntoIterator<Item = (&'n String, &'n String)>,
    ) -> Result<Vec<NodeLine>, Error> {
        let contact = |(node, address): (&String, &String)| Contact {
            node: node.clone(),
            address: address.clone(),
            ..self.contact.clone()
        };
        let contacts: Vec<Contact> = nodes.into_iter().map(contact).collect();
        if contacts.is_empty() {
            return Ok(Vec::new());
        }
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).map_err(io::Error::from)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most).map_err(io::Error::from)?;
        let credential = self.credential()?;
        let dials = stream::iter(contacts).map(|contact| self.dial(contact, &credential, true));
        self.runtime.block_on(dials.buffered(CONCURRENT_DIALS).try_collect())
    }

    /// Unless `awaits_run`, a node without the run gives `Pending`.
    async fn dial(&self, contact: Contact, credential: &pb::Credential, awaits_run: bool) -> Result<NodeLine, Error> {
        let mut failure = DialError::Unreachable(io::ErrorKind::TimedOut.into());
        let attempts = async {
            loop {
                match direct::dial(&contact, &self.key, credential).await {
                    Ok(Dialled { line, local }) => return Ok(NodeLine { node: contact.node.clone(), line, local }),
                    Err(DialError::NoRun) if !awaits_run => return Err(Error::Pending),
                    Err(error @ DialError::Refused(_)) => return Err(unreachable(&contact, &error)),
                    Err(error) => failure = error,
                }
                sleep(PAUSE).await;
            }
        };
        timeout(self.patience, attempts).await.unwrap_or_else(|_| Err(unreachable(&contact, &failure)))
    }
}

fn unreachable(contact: &Contact, cause: &DialError) -> Error {
    Error::Unreachable { node: format!("{} at {}", contact.node, contact.address), cause: cause.to_string() }
}
