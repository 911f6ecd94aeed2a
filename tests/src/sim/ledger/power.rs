//! SuspendProgram begins only for a node without runs, and each step of power saving has its program and its timeout.

use std::collections::BTreeMap;
use std::time::Duration;

use muster_proto::pb::{self, DownCause, PowerState, RunId};

use super::{Check, Cue, Ledger};
use crate::sim::site::{PowerProgram, RESUME_TIMEOUT, SUSPEND_TIMEOUT};
use crate::sim::standin::clock::now;

/// How far the cluster's time may move against the truth, as one right clock takes over from another.
pub(super) const CLOCK_SLACK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Power {
    steps: BTreeMap<String, Step>,
    /// When something was last committed that ends the wait for each node to come up.
    pub(super) unbootable: BTreeMap<String, Duration>,
}

struct Step {
    record: pb::NodePower,
    /// When it was committed.
    since: Duration,
    program_began: Option<Duration>,
}

impl Power {
    pub(super) fn has_just_failed(&self, node: &str) -> bool {
        self.steps.get(node).is_some_and(|step| step.since == now() && step.record.state() == PowerState::Off)
    }
}

impl Ledger {
    pub fn power_program_begins(&mut self, program: PowerProgram, node: &str) {
        self.note_count(&format!("runs of {program:?}Program"), node);
        self.cue(Cue::Program, "");
        let state = match program {
            PowerProgram::Suspend => PowerState::PoweringDown,
            PowerProgram::Resume => PowerState::PoweringUp,
            PowerProgram::ResumeFail => PowerState::Off,
        };
        if let Some(step) = self.power.steps.get_mut(node).filter(|step| step.record.state() == state) {
            step.program_began.get_or_insert(now());
        }
        if let Some(id) = self.known_run_on(node).filter(|_| program == PowerProgram::Suspend) {
            self.fail(Check::Power, format!("SuspendProgram begins under run {id}"));
        }
    }

    /// None removes the node from the configuration.
    pub(super) fn follow_power(&mut self, name: &str, node: Option<&pb::NodeRecord>, is_returned: bool) {
        let Some((node, record)) = node.and_then(|node| Some((node, node.power?))) else {
            self.power.steps.remove(name);
            return;
        };
        let is_same = |step: &Step| (step.record.sequence, step.record.state) == (record.sequence, record.state);
        if self.power.steps.get(name).is_some_and(is_same) {
            return;
        }
        self.note(format_args!("{name} is {:?}", record.state()));
        let before = self.power.steps.insert(name.to_owned(), Step { record, since: now(), program_began: None });
        let Some(before) = before.filter(|before| before.record.sequence + 1 == record.sequence) else { return };
        let is_within = |since: Duration, timeout| now() + CLOCK_SLACK < since + timeout;
        let fault = match (before.record.state(), record.state()) {
            (PowerState::PoweringDown, PowerState::Off) => {
                self.count("nodes powered down");
                let is_early = before.program_began.is_none_or(|began| is_within(began, SUSPEND_TIMEOUT));
                is_early.then_some("counts as off before SuspendProgram has had its time")
            }
            (PowerState::PoweringUp, PowerState::Off) => {
                self.count("nodes that did not come up");
                let is_in_service = node.down() == DownCause::NotDown && !is_returned;
                (is_within(before.since, RESUME_TIMEOUT).then_some("is given up on before its ResumeTimeout"))
                    .or(before.program_began.is_none().then_some("is given up on, and ResumeProgram never ran"))
                    .or(is_in_service.then_some("never came up, and is not down"))
            }
            (PowerState::PoweringUp, PowerState::On) => return self.count("nodes powered up"),
            _ => None,
        };
        fault.into_iter().for_each(|fault| self.fail(Check::Power, format!("{name} {fault}")));
    }

    pub(super) fn check_power_moves_on(&mut self) {
        let is_passing = |step: &Step| matches!(step.record.state(), PowerState::PoweringDown | PowerState::PoweringUp);
        if let Some((node, step)) = self.power.steps.iter().find(|(_, it)| is_passing(it) && self.is_overdue(it.since))
        {
            self.fail(Check::Power, format!("{node} has long been {:?}", step.record.state()));
        }
    }

    /// Whether the run waited for the node in vain. None is a run that one entry both placed and ended.
    pub(super) fn has_failed_to_boot(&self, id: Option<RunId>, node: &str) -> bool {
        let Some(&failed) = self.power.unbootable.get(node).filter(|_| self.site.power.is_some()) else { return false };
        id.and_then(|id| self.decided.placed.get(&id)).is_none_or(|(placed, placement)| {
            failed >= *placed && placement.shares.iter().any(|share| share.node == node && share.booting)
        })
    }
}
