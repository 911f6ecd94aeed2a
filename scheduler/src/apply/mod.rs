//! The one way that the state changes. A refusal is an ordinary outcome and changes nothing, so each
//! command checks everything before its first edit.

mod accounts;
mod admission;
mod adoption;
pub(crate) mod blobs;
mod cluster;
mod components;
mod configure;
mod control;
mod decisions;
pub(crate) mod dependency;
mod directory;
mod dynamic;
mod ending;
mod history;
pub(crate) mod mail;
mod members;
mod nodes;
mod patronage;
mod preemption;
mod programs;
pub(crate) mod requests;
mod reservations;
pub(crate) mod shapes;
mod steps;
mod submit;
mod suspension;
mod text;
mod timers;
mod tokens;
mod update;
mod usage;

use muster_proto::pb::{self, Cause, command, user_command};
use muster_proto::{JobId, Timestamp, limits};

pub use self::members::FEATURE_LEVEL;
pub(crate) use self::preemption::CLAIM_PATIENCE;
use crate::machine::Machine;
use crate::state::State;

/// The end of the year 9999. Times stay below it, so that sums of them cannot overflow.
const LAST_TIME: Timestamp = 253_402_300_799;

impl Machine {
    pub fn apply(&mut self, command: pb::Command) -> pb::Outcome {
        self.advance_clock(command.time.min(LAST_TIME));
        let (mut outcome, first_event) = (pb::Outcome::default(), self.events.len());
        match command.kind {
            Some(command::Kind::User(command)) => outcome = self.apply_once(command),
            Some(command::Kind::Bootstrap(first)) if !self.state.is_configured() => {
                outcome = self.configure("first start", first).unwrap_or_else(Into::into);
                if self.state.is_configured() {
                    self.found();
                }
            }
            Some(command::Kind::News(news)) => outcome = self.hear(news).err().map(Into::into).unwrap_or_default(),
            Some(command::Kind::Liveness(verdict)) => self.judge_nodes(&verdict),
            Some(command::Kind::Decisions(decisions)) => self.decide(decisions),
            Some(command::Kind::Tick(_)) => self.tick(),
            Some(command::Kind::Members(members)) => self.set_members(members),
            Some(command::Kind::Programs(results)) => self.take_program_results(results),
            Some(command::Kind::History(progress)) => self.take_history_progress(progress),
            Some(command::Kind::Registration(registration)) => {
                outcome = self.register_dynamic(registration).err().map(Into::into).unwrap_or_default();
            }
            Some(command::Kind::Power(orders)) => self.take_power_orders(orders),
            Some(command::Kind::Bootstrap(_)) | None => {}
        }
        self.release_unbooted(first_event);
        self.tell_dependents();
        self.issue_reboots(first_event);
        outcome
    }

    fn advance_clock(&mut self, time: Timestamp) {
        let cluster = &mut self.state.cluster;
        if time > cluster.time {
            cluster.request_clock += (time - cluster.time).min(requests::LONGEST_STEP);
            cluster.time = time;
        }
        self.requests.expire(cluster.request_clock, &mut self.writes);
    }

    /// Gives a repeated request its first outcome.
    fn apply_once(&mut self, mut command: pb::UserCommand) -> pb::Outcome {
        let uid = command.caller.as_ref().and_then(|caller| caller.user.as_ref()).map_or(0, |user| user.uid);
        let Some(key) = requests::key(uid, &command.request_id) else {
            return Cause::InvalidRequest.because(format!("a request id is {} bytes", limits::REQUEST_ID_BYTES)).into();
        };
        if let Some(first) = self.requests.outcome(&key) {
            return first;
        }
        if self.state.is_overdue(command.sent_at) {
            return Cause::Conflict.because("the request was held up for too long").into();
        }
        let (notes, fingerprint) = (std::mem::take(&mut command.notes), command.fingerprint);
        let mut outcome = self.apply_for_user(command).unwrap_or_else(Into::into);
        outcome.notes.splice(0..0, notes);
        outcome.fingerprint = fingerprint;
        if outcome.refusal.as_ref().is_none_or(|refusal| refusal.cause() != Cause::Conflict) {
            self.requests.remember(key, &outcome, self.state.cluster.request_clock, &mut self.writes);
        }
        outcome
    }

    fn apply_for_user(&mut self, command: pb::UserCommand) -> Result<pb::Outcome, pb::Refusal> {
        if !self.state.is_configured() {
            return Err(Cause::Conflict.because("the cluster has no configuration yet"));
        }
        let actor = self.state.authorize(&command.caller.unwrap_or_default())?;
        let done = |()| pb::Outcome::default();
        match command.kind {
            Some(user_command::Kind::Submit(submit)) => {
                Ok(pb::Outcome { job_id: self.submit(&actor, submit)?.0, ..Default::default() })
            }
            Some(user_command::Kind::Jobs(change)) => self.change_jobs(&actor, change),
            Some(user_command::Kind::Nodes(change)) => self.change_nodes(&actor, &change).map(done),
            Some(user_command::Kind::Partition(change)) => self.set_partition(&actor, change).map(done),
            Some(user_command::Kind::License(license)) => self.set_license(&actor, license).map(done),
            Some(user_command::Kind::Configure(next)) => {
                actor.require_admin("change the configuration")?;
                self.configure(&actor.user.name, next)
            }
            Some(user_command::Kind::Cluster(change)) => self.change_cluster(&actor, change).map(done),
            Some(user_command::Kind::Reservation(change)) => self.change_reservation(&actor, change),
            Some(user_command::Kind::Accounts(change)) => self.change_accounts(&actor, change).map(done),
            Some(user_command::Kind::Token(change)) => self.change_tokens(&actor, change).map(done),
            Some(user_command::Kind::Refused(refusal)) => Err(refusal),
            None => Err(Cause::InvalidRequest.because("the request asks for nothing")),
        }
    }
}

impl State {
    /// The state as it would be after this submission, and the job's id.
    pub fn with_trial(&self, command: pb::UserCommand) -> Result<(Self, JobId), pb::Refusal> {
        if !matches!(command.kind, Some(user_command::Kind::Submit(_))) {
            return Err(Cause::InvalidRequest.because("only a submission can be tried"));
        }
        let mut machine = Machine { state: self.clone(), ..Machine::default() };
        let outcome = machine.apply_for_user(command)?;
        Ok((machine.state, JobId(outcome.job_id)))
    }
}
