//! One license's timeline.

use super::timeline::{Load, Timeline};
use crate::reserved::{Access, Hold, Holds};

/// What a job has, or else what a reservation sets aside.
#[derive(Clone, Debug, Default)]
pub struct LicensePart {
    pub count: u64,
    /// The job's.
    pub reservation: u64,
    hold: Option<Hold>,
}

impl LicensePart {
    pub fn new(count: u64, reservation: u64) -> Self {
        Self { count, reservation, hold: None }
    }
}

impl From<Hold> for LicensePart {
    fn from(hold: Hold) -> Self {
        Self { hold: Some(hold), ..Self::default() }
    }
}

#[derive(Clone, Default)]
pub struct LicenseLoad {
    pub used: u64,
    holds: Holds,
}

impl Load for LicenseLoad {
    type Part = LicensePart;

    fn add(&mut self, part: &LicensePart) {
        self.used = self.used.saturating_add(part.count);
        self.holds.take(part.reservation, part.count);
        part.hold.inspect(|&hold| self.holds.add(hold));
    }
}

pub struct License {
    pub total: u64,
    pub timeline: Timeline<LicenseLoad>,
}

impl License {
    /// For such a job, beside that load. It is negative where more are in use than there are.
    pub fn left(&self, load: &LicenseLoad, access: Access) -> i128 {
        load.holds.leave(i128::from(self.total) - i128::from(load.used), access)
    }

    pub fn has(&self, count: u64, beside: &LicenseLoad, access: Access) -> bool {
        i128::from(count) <= self.left(beside, access)
    }
}
