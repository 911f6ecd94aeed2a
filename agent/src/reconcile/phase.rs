//! How far a run has come on this node.

use muster_proto::pb::run_report::Kind;
use muster_proto::pb::{Empty, RunDone, RunId, RunOrder};

use super::Action;
use crate::run::Control;

pub enum Phase {
    Recording,
    Recorded,
    Live(Live),
    Done(RunDone),
}

impl Phase {
    pub fn live(&mut self) -> Option<&mut Live> {
        match self {
            Self::Live(live) => Some(live),
            _ => None,
        }
    }
}

/// What has passed between this agent and a supervisor.
#[derive(Default)]
pub struct Live {
    told: Option<Box<Control>>,
    /// Its prolog has passed.
    pub is_ready: bool,
    /// The latest suspension that took effect.
    pub suspended: u32,
    pub ending: Option<RunDone>,
    pub stuck: Option<String>,
    /// On the present stream.
    pub is_stuck_reported: bool,
}

impl Live {
    pub fn tell(&mut self, id: RunId, control: Control) -> Option<Action> {
        let is_new = self.told.as_deref() != Some(&control);
        is_new.then(|| Action::Control(id, self.told.insert(Box::new(control)).clone()))
    }

    pub fn news(&self, order: &RunOrder) -> Vec<Kind> {
        let ready = (self.is_ready && order.prolog).then_some(Kind::Ready(Empty {}));
        let suspended = unconfirmed_suspension(order).filter(|&sequence| sequence == self.suspended);
        let is_unknown = order.batch && order.stop.as_ref().is_none_or(|stop| stop.grace > 0);
        let ending = self.ending.clone().filter(|done| is_unknown && done.is_jobs_own());
        ready.into_iter().chain(suspended.map(Kind::Suspended)).chain(ending.map(Kind::Ending)).collect()
    }

    pub fn take_stuck_report(&mut self) -> Option<String> {
        let reason = self.stuck.as_ref()?;
        (!std::mem::replace(&mut self.is_stuck_reported, true)).then(|| reason.clone())
    }
}

pub fn unconfirmed_suspension(order: &RunOrder) -> Option<u32> {
    (order.suspension != 0 && !order.suspension_confirmed).then_some(order.suspension)
}
