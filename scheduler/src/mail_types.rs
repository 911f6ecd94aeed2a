//! The events that a job's owner wants mail about.

use muster_proto::pb::{self, MailKind};
use muster_proto::{Timestamp, UNLIMITED};

const ALL: [MailKind; 5] = [MailKind::Begin, MailKind::End, MailKind::Fail, MailKind::Requeue, MailKind::InvalidDepend];
const WARNINGS: [(u32, MailKind); 3] =
    [(50, MailKind::TimeLimit50), (80, MailKind::TimeLimit80), (90, MailKind::TimeLimit90)];
const ARRAY_TASKS: u16 = 1 << 15;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct MailTypes(u16);

pub(crate) fn bit(kind: MailKind) -> u16 {
    1 << kind as u16
}

impl MailTypes {
    /// From `--mail-type`'s list. Other names, such as NONE, add nothing.
    pub fn of(list: &str) -> Self {
        let bits = |name: &str| match name.to_ascii_uppercase().as_str() {
            "ALL" => ALL.into_iter().map(bit).sum(),
            "ARRAY_TASKS" => ARRAY_TASKS,
            name => MailKind::from_str_name(&format!("MAIL_KIND_{name}")).map_or(0, bit),
        };
        Self(list.split_terminator(',').map(bits).fold(0, |all, bits| all | bits))
    }

    pub fn has(self, kind: MailKind) -> bool {
        self.0 & bit(kind) != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 & !ARRAY_TASKS == 0
    }

    pub fn is_for_each_task(self) -> bool {
        self.0 & ARRAY_TASKS != 0
    }

    /// When a run that goes on without a break is next due a warning of its time limit, and which.
    pub fn next_warning(self, run: &pb::Run) -> Option<(Timestamp, u32, MailKind)> {
        let &(percent, kind) =
            WARNINGS.iter().find(|&&(percent, kind)| percent > run.percent_mailed && self.has(kind))?;
        let limit = run.placement.as_ref()?.time_limit;
        let due = run.started + i64::from(run.time_suspended) + i64::from(limit) * i64::from(percent) / 100;
        (limit != UNLIMITED && !run.is_waiting()).then_some((due, percent, kind))
    }
}
