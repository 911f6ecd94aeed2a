//! `JOB[.STEP]`, as the commands that act on steps take it.

use std::fmt;

use muster_proto::pb::{JobTarget, TaskSet};
use muster_proto::step;

use crate::size::parse_digits;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StepTarget {
    /// An array's, if there is a `task`.
    pub job: u64,
    pub task: Option<u32>,
    /// Of the heterogeneous job that `job` leads.
    pub component: Option<u32>,
    pub step: Option<u32>,
}

impl StepTarget {
    /// Reads `12`, `12.0`, `12_3.batch`, `12+1.0` and the like.
    pub fn parse(text: &str) -> Option<Self> {
        let (job, step) = match text.split_once('.') {
            Some((job, name)) => (job, Some(step::parse(name)?)),
            None => (text, None),
        };
        let (job, task, component) = match (job.split_once('_'), job.split_once('+')) {
            (Some((job, task)), _) => (job, Some(parse_digits(task)?), None),
            (_, Some((job, offset))) => (job, None, Some(parse_digits(offset)?)),
            (None, None) => (job, None, None),
        };
        Some(Self { job: parse_digits(job).filter(|&job| job > 0)?, task, component, step })
    }

    pub fn without_step(self) -> Self {
        Self { step: None, ..self }
    }
}

impl From<StepTarget> for JobTarget {
    fn from(target: StepTarget) -> Self {
        Self { id: target.job, tasks: target.task.map(TaskSet::single), component: target.component }
    }
}

impl fmt::Display for StepTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.job)?;
        self.task.iter().try_for_each(|task| write!(f, "_{task}"))?;
        self.component.iter().try_for_each(|offset| write!(f, "+{offset}"))?;
        self.step.iter().try_for_each(|&id| write!(f, ".{}", step::Name(id)))
    }
}
