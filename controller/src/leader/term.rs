//! One term of leadership, as requests see it: it commits commands, hears of nodes, and answers
//! what only the leader knows.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use muster_proto::pb::{self, command::Kind};
use muster_proto::{JobId, ReadError, Timestamp};
use muster_scheduler::Forecast;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout};
use tonic::Status;

use super::liveness::Liveness;
use super::tally::Tally;
use crate::blocking::in_bulk;
use crate::context::Context;
use crate::machine;

/// How long an answer waits for the planner to see what the asker has seen. A client asks another
/// replica after a second.
const PLANNER_PATIENCE: Duration = Duration::from_millis(500);
const WAITING_TRIALS: usize = 64;

pub(super) type Trial = (pb::UserCommand, oneshot::Sender<Result<pb::Trial, pb::Refusal>>);
/// Shared, so that it outlives a planner that fails.
pub(super) type Trials = Arc<tokio::sync::Mutex<mpsc::Receiver<Trial>>>;

/// A forecast, and the log index up to which it holds.
type Latest = watch::Sender<Option<(u64, Arc<Forecast>)>>;

pub(crate) struct Term {
    pub(super) liveness: Mutex<Liveness>,
    pub(super) forecast: Latest,
    /// Of the latest pass that was not cut short.
    pub(super) whole_forecast: Latest,
    pub(super) tally: Mutex<Tally>,
    trials: mpsc::Sender<Trial>,
}

fn no_plan() -> Status {
    Status::unavailable("the leader has no plan yet")
}

impl Term {
    pub(super) fn new() -> (Arc<Self>, Trials) {
        let (trials, waiting) = mpsc::channel(WAITING_TRIALS);
        let liveness = Mutex::new(Liveness::new(Instant::now()));
        let (forecast, whole_forecast) = Default::default();
        let term = Self { liveness, forecast, whole_forecast, tally: Mutex::default(), trials };
        (Arc::new(term), Arc::new(waiting.into()))
    }

    /// Waits until a command of the leader's own is committed and applied here.
    pub async fn commit(&self, context: &Context, kind: Kind) -> Result<pb::Proposed, Status> {
        let command = pb::Command { time: 0, kind: Some(kind) }.encode_to_vec().into();
        self.commit_for(context, &context.own.name, &command).await
    }

    /// Likewise for one that the replica `sender` has prepared and encoded, without a time.
    pub async fn commit_for(&self, context: &Context, sender: &str, command: &Bytes) -> Result<pb::Proposed, Status> {
        self.check(sender, command)?;
        // Joined encodings merge.
        let time = pb::Command { time: context.clock.now(), kind: None }.encode_to_vec();
        let stamped = [&time[..], command].concat().into();
        let began = Instant::now();
        let committed = context.replica.propose(stamped).await.map_err(|error| match error {
            muster_raft::Error::TooLarge { .. } => Status::invalid_argument(error.to_string()),
            _ => Status::unavailable(error.to_string()),
        })?;
        context.meters.commits.observe(began.elapsed().as_secs_f64());
        let outcome = pb::Outcome::decode(committed.outcome).map_err(|error| Status::internal(error.to_string()))?;
        Ok(pb::Proposed { index: committed.index, outcome: Some(outcome) })
    }

    /// A command that encodes but does not decode, by its depth for instance, would stop every replica.
    fn check(&self, sender: &str, command: &Bytes) -> Result<(), Status> {
        let unfit = |cause: &dyn Display| Status::invalid_argument(format!("the change cannot be logged: {cause}"));
        match machine::decode(command.clone()) {
            Err(ReadError::Malformed(cause)) => Err(unfit(&cause)),
            Err(newer) => Err(newer.into()),
            Ok(pb::Command { time: 0, kind }) => {
                // Its heartbeat comes later, and until then the node would still be overdue.
                if let Some(Kind::News(pb::NodeNews { node, report: Some(_), .. })) = kind {
                    self.liveness.lock().attached(sender, &node, Instant::now());
                }
                Ok(())
            }
            Ok(_) => Err(unfit(&"it has a time of its own")),
        }
    }

    pub fn hear(&self, sender: &str, nodes: pb::HeardNodes) {
        self.liveness.lock().hear(sender, nodes, Instant::now());
    }

    pub async fn answer(&self, question: pb::LeaderQuestion) -> Result<pb::LeaderAnswer, Status> {
        let mut answer = pb::LeaderAnswer::default();
        if question.whole_pass {
            if let Some(forecast) = caught_up(&self.whole_forecast, question.index).await {
                answer.outlooks = question.outlooks.iter().map(|&id| forecast.outlook(JobId(id))).collect();
            }
        } else if !question.outlooks.is_empty() || !question.explanations.is_empty() {
            let forecast = self.forecast_at(question.index).await?;
            let outlook = if question.brief { Forecast::brief_outlook } else { Forecast::outlook };
            let ids = question.outlooks.iter();
            answer.outlooks = in_bulk(ids.len(), || ids.map(|&id| outlook(&forecast, JobId(id))).collect()).await;
            // Each looks at the whole queue.
            let (ids, size) =
                (question.explanations.iter(), question.explanations.len() * forecast.effort().queued as usize);
            answer.explanations = in_bulk(size, || ids.map(|&id| forecast.explain(JobId(id))).collect()).await;
        }
        if question.planned {
            answer.planned = self.forecast_at(question.index).await?.planned().map(|id| id.0).collect();
        }
        if let Some(command) = question.trial {
            self.forecast_at(question.index).await?;
            let (reply, replied) = oneshot::channel();
            self.trials.send((command, reply)).await.map_err(|_| no_plan())?;
            match replied.await.map_err(|_| no_plan())? {
                Ok(trial) => answer.trial = Some(trial),
                Err(refusal) => answer.refusal = Some(refusal),
            }
        }
        let liveness = self.liveness.lock();
        answer.loads = question.loads.iter().map(|node| liveness.load(node)).collect();
        Ok(answer)
    }

    /// That of the planner's latest pass.
    pub fn effort(&self) -> Option<pb::PassEffort> {
        self.forecast.borrow().as_ref().map(|(_, forecast)| forecast.effort())
    }

    pub async fn scheduling(&self, now: Timestamp, question: pb::TallyQuestion) -> pb::Scheduling {
        caught_up(&self.forecast, question.index).await;
        let mut tally = self.tally.lock();
        if question.reset {
            tally.reset(now);
        }
        *tally.at(now)
    }

    /// A forecast that has seen `index` or, if the planner is slow, the latest.
    async fn forecast_at(&self, index: u64) -> Result<Arc<Forecast>, Status> {
        let latest = || self.forecast.borrow().as_ref().map(|(_, forecast)| forecast.clone());
        caught_up(&self.forecast, index).await.or_else(latest).ok_or_else(no_plan)
    }
}

async fn caught_up(latest: &Latest, index: u64) -> Option<Arc<Forecast>> {
    let mut latest = latest.subscribe();
    let waited = latest.wait_for(|latest| latest.as_ref().is_some_and(|(seen, _)| *seen >= index));
    let found = timeout(PLANNER_PATIENCE, waited).await.ok()?.ok()?;
    found.as_ref().map(|(_, forecast)| forecast.clone())
}
