//! The client of all replicas together, which turns a failover into a short pause.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep_until};
use tonic::transport::Channel;
use tonic::{Code, Response, Status};

use super::admission::{Pushback, on_behalf};
use super::{CertificateProblem, Identity, Network, Seen, channel, client, describe, host_port, is_transient};
use crate::limits::RETRY_SECONDS;
use crate::pb;

/// A frozen replica resets no connection, so after this long another one is asked as well.
const HEDGE_AFTER: Duration = Duration::from_secs(1);
const QUERY_PATIENCE: Duration = Duration::from_secs(10);
/// How long a replica holds back its answer to an `end` query.
const END_WAIT: Duration = Duration::from_secs(10);
const SHORTEST_BACKOFF: Duration = Duration::from_millis(10);
const LONGEST_BACKOFF: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReplicaAddress {
    /// The name in its certificate.
    pub name: String,
    /// `host:port`.
    pub address: String,
}

impl From<&pb::ControllerConfig> for ReplicaAddress {
    fn from(config: &pb::ControllerConfig) -> Self {
        Self { name: config.name.clone(), address: host_port(&config.host, config.port) }
    }
}

/// The pieces of a query's answer.
pub type Pieces = BoxStream<'static, Result<pb::QueryReply, Status>>;

/// Clones share their connections.
#[derive(Clone)]
pub struct Replicas {
    network: Arc<dyn Network>,
    identity: Identity,
    shared: Arc<Mutex<Shared>>,
}

struct Shared {
    channels: BTreeMap<ReplicaAddress, Channel>,
    /// Where a call starts: the replica that answered last.
    preferred: Option<ReplicaAddress>,
    /// When each replica last showed that it is neither frozen nor cut off.
    served: BTreeMap<ReplicaAddress, Instant>,
    seen: Seen,
    random: StdRng,
}

struct Patience {
    hedge_after: Duration,
    give_up_after: Duration,
    /// Whether only a replica in touch with a quorum can answer.
    needs_quorum: bool,
}

impl Replicas {
    /// `seed` picks the first replica to try and the jitter. Needs a tokio runtime.
    pub fn new(
        network: Arc<dyn Network>,
        identity: &Identity,
        replicas: impl IntoIterator<Item = ReplicaAddress>,
        seed: u64,
    ) -> Self {
        let random = StdRng::seed_from_u64(seed);
        let (channels, preferred, served, seen) = Default::default();
        let shared = Shared { channels, preferred, served, seen, random };
        let this = Self { network, identity: identity.clone(), shared: Arc::new(Mutex::new(shared)) };
        this.replace(replicas);
        this
    }

    /// Changes the list, for calls in progress too. Replicas that stay keep their connections.
    pub fn replace(&self, replicas: impl IntoIterator<Item = ReplicaAddress>) {
        let shared = &mut *self.shared.lock();
        let replicas: BTreeSet<_> = replicas.into_iter().collect();
        shared.channels.retain(|replica, _| replicas.contains(replica));
        shared.served.retain(|replica, _| replicas.contains(replica));
        if !shared.preferred.as_ref().is_some_and(|preferred| replicas.contains(preferred)) {
            let index = shared.random.random_range(0..replicas.len().max(1));
            shared.preferred = replicas.iter().nth(index).cloned();
        }
        for replica in replicas {
            shared.channels.entry(replica).or_insert_with_key(|replica| {
                channel(self.network.clone(), &self.identity, &replica.address, &replica.name)
            });
        }
    }

    /// Every replica with its channel, for other services on the same connections. The one that
    /// answered last comes first.
    pub fn channels(&self) -> Vec<(ReplicaAddress, Channel)> {
        let shared = self.shared.lock();
        let mut channels: Vec<_> = shared.channels.clone().into_iter().collect();
        let first = channels.iter().position(|(replica, _)| Some(replica) == shared.preferred.as_ref());
        channels.rotate_left(first.unwrap_or(0));
        channels
    }

    /// The furthest that the cluster is known to have come. Every call states it.
    pub fn seen(&self) -> Seen {
        self.shared.lock().seen
    }

    pub fn note(&self, seen: Seen) {
        let known = &mut self.shared.lock().seen;
        *known = seen.max(*known);
    }

    /// Repeats a change under its request id until a replica answers. After `UNAVAILABLE` the change
    /// may or may not have happened. A [`Pushback`] is returned, for the command to wait it out.
    pub async fn change(&self, request: pb::ChangeRequest) -> Result<pb::Outcome, Status> {
        let give_up_after = Duration::from_secs(RETRY_SECONDS);
        self.call(Patience { hedge_after: HEDGE_AFTER, give_up_after, needs_quorum: true }, |channel, seen| {
            let request = seen.stamp(on_behalf(request.caller.as_ref(), request.clone()));
            async move { client(channel).change(request).await }
        })
        .await
    }

    /// Repeats a query until a replica sends the first piece of an answer. A later failure is the
    /// stream's last item, since another replica's pieces would not fit the first's.
    pub async fn query(&self, request: pb::QueryRequest) -> Result<Pieces, Status> {
        let wait = match request.query {
            Some(pb::query_request::Query::End(_)) => END_WAIT,
            Some(pb::query_request::Query::Allocation(query)) if query.wait() == pb::AllocationWait::Ready => END_WAIT,
            _ => Duration::ZERO,
        };
        let needs_quorum =
            !request.stale && wait.is_zero() && !matches!(request.query, Some(pb::query_request::Query::Status(_)));
        let patience = Patience { hedge_after: wait + HEDGE_AFTER, give_up_after: wait + QUERY_PATIENCE, needs_quorum };
        self.call(patience, |channel, seen| {
            let request = seen.stamp(on_behalf(request.caller.as_ref(), request.clone()));
            async move {
                let mut answer = client(channel).query(request).await?;
                let first = stream::iter(answer.get_mut().message().await?.map(Ok));
                Ok(answer.map(|rest| first.chain(rest.map(|piece| piece.map_err(unavailable_if_transient))).boxed()))
            }
        })
        .await
    }

    /// Goes round the replicas, with at most one attempt in flight on each. The first answer wins.
    ///
    /// Asking a second replica would only add to an overload, so a busy replica is waited for, and
    /// its pushback is not taken elsewhere.
    async fn call<T, F>(&self, patience: Patience, attempt: impl Fn(Channel, Seen) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let started = Instant::now();
        let mut next_attempt = started;
        let mut attempts = Attempts::default();
        let mut in_flight = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                Some((replica, result)) = in_flight.next() => match self.open(result) {
                    Err(status) if is_transient(&status) || is_turned_away(&status) => {
                        attempts.failed(replica, &status);
                        if attempts.are_all_refused(self.shared.lock().channels.keys()) {
                            let code = if is_turned_away(&status) { status.code() } else { Code::Unauthenticated };
                            return Err(attempts.summary(code));
                        }
                        next_attempt = next_attempt.min(Instant::now() + self.backoff(started.elapsed()));
                    }
                    Err(status) if let Some(pushback) = Pushback::from_status(&status) => {
                        if in_flight.is_empty() {
                            return Err(Pushback { in_doubt: attempts.may_have_arrived, ..pushback }.into());
                        }
                        attempts.failed(replica, &status);
                        next_attempt = next_attempt.max(Instant::now() + pushback.pause);
                    }
                    answer => {
                        let mut shared = self.shared.lock();
                        if patience.needs_quorum && answer.is_ok() {
                            shared.served.insert(replica.clone(), Instant::now());
                        }
                        shared.preferred = Some(replica);
                        return answer;
                    }
                },
                () = sleep_until(started + patience.give_up_after) => {
                    return Err(attempts.pushback().map_or_else(|| attempts.summary(Code::Unavailable), Status::from));
                }
                // A timer would round even the first attempt up to the next millisecond.
                () = async { if next_attempt > started { sleep_until(next_attempt).await } } => {
                    let trusted_until = self.last_served(attempts.awaited()).map(|served| served + HEDGE_AFTER);
                    if let Some(later) = trusted_until.filter(|&until| until > Instant::now()) {
                        next_attempt = later;
                        continue;
                    }
                    // In this order, so that a process that was frozen cannot pass an old change off as new.
                    let seen = self.seen();
                    if started.elapsed() < patience.give_up_after
                        && let Some((replica, channel)) = attempts.begin(self.channels())
                    {
                        in_flight.push(attempt(channel, seen).map(|result| (replica, result)));
                    }
                    next_attempt = Instant::now() + patience.hedge_after;
                }
            }
        }
    }

    fn open<T>(&self, answer: Result<Response<T>, Status>) -> Result<T, Status> {
        let headers = answer.as_ref().map_or_else(Status::metadata, Response::metadata);
        self.note(Seen::read(headers).unwrap_or_default());
        answer.map(Response::into_inner)
    }

    fn last_served<'a>(&self, replicas: impl Iterator<Item = &'a ReplicaAddress>) -> Option<Instant> {
        let shared = self.shared.lock();
        replicas.filter_map(|replica| shared.served.get(replica).copied()).max()
    }

    /// A small share of the time waited so far, so it adds little to a failover and still spares
    /// the replicas during an outage.
    fn backoff(&self, waited: Duration) -> Duration {
        let longest = (waited / 20).clamp(SHORTEST_BACKOFF, LONGEST_BACKOFF);
        self.shared.lock().random.random_range(longest / 2..=longest)
    }
}

/// The replica is of another cluster or an older release, which the next one need not be.
fn is_turned_away(status: &Status) -> bool {
    status.code() == Code::FailedPrecondition
}

fn unavailable_if_transient(status: Status) -> Status {
    if is_transient(&status) { Status::unavailable(describe(&status)) } else { status }
}

/// What one call has tried.
#[derive(Default)]
struct Attempts {
    count: u64,
    by_replica: BTreeMap<ReplicaAddress, Attempt>,
    /// Whether a request may have arrived somewhere, so that its outcome is unknown.
    may_have_arrived: bool,
}

#[derive(Default)]
struct Attempt {
    number: u64,
    in_flight: bool,
    failure: Option<String>,
    /// If that was the failure.
    pushback: Option<Pushback>,
}

impl Attempts {
    /// Picks the idle replica that was tried longest ago.
    fn begin(&mut self, channels: Vec<(ReplicaAddress, Channel)>) -> Option<(ReplicaAddress, Channel)> {
        let (replica, channel) = channels
            .into_iter()
            .filter(|(replica, _)| !self.by_replica.get(replica).is_some_and(|last| last.in_flight))
            .min_by_key(|(replica, _)| self.by_replica.get(replica).map(|last| last.number))?;
        self.count += 1;
        let attempt = self.by_replica.entry(replica.clone()).or_default();
        (attempt.number, attempt.in_flight) = (self.count, true);
        Some((replica, channel))
    }

    fn awaited(&self) -> impl Iterator<Item = &ReplicaAddress> {
        self.by_replica.iter().filter(|(_, attempt)| attempt.in_flight).map(|(replica, _)| replica)
    }

    fn failed(&mut self, replica: ReplicaAddress, status: &Status) {
        self.may_have_arrived |= CertificateProblem::find(status).is_none() && !is_turned_away(status);
        let attempt = self.by_replica.entry(replica).or_default();
        (attempt.in_flight, attempt.failure) = (false, Some(describe(status)));
        attempt.pushback = Pushback::from_status(status);
    }

    /// A replica whose last word is that it is busy explains why another has not answered.
    fn pushback(&self) -> Option<Pushback> {
        self.by_replica.values().find_map(|last| last.pushback).map(|pushback| Pushback { in_doubt: true, ..pushback })
    }

    /// Whether every replica has been tried, and none can have taken the request.
    fn are_all_refused<'a>(&self, mut replicas: impl Iterator<Item = &'a ReplicaAddress>) -> bool {
        !self.may_have_arrived
            && replicas.all(|replica| self.by_replica.get(replica).is_some_and(|last| !last.in_flight))
    }

    fn summary(&self, code: Code) -> Status {
        let causes: Vec<_> = (self.by_replica.iter())
            .map(|(ReplicaAddress { name, address }, last)| {
                format!("{name} ({address}): {}", last.failure.as_deref().unwrap_or("no answer"))
            })
            .collect();
        let text = if causes.is_empty() { "no replica is configured".into() } else { causes.join("; ") };
        Status::new(code, text)
    }
}
