//! Usage. A meter is brought up to date whenever its rate changes, so each second of each run is counted once, whoever
//! leads, and no job needs to remember what it has been charged.

use std::collections::BTreeMap;

use muster_proto::{Seconds, Timestamp, pb};

/// Decay factors are fractions of this.
const ONE: u128 = 1 << 62;

/// In millionths: of seconds in a meter, and of seconds a second in a rate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Amounts {
    pub raw: u128,
    pub wall: u128,
    /// None is 0.
    pub tres: BTreeMap<String, u128>,
}

impl Amounts {
    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }

    pub fn of(&self, tres: &str) -> u128 {
        self.tres.get(tres).copied().unwrap_or(0)
    }

    /// Changes each amount by the same one of `other`.
    pub fn combine(&mut self, other: &Self, how: impl Fn(u128, u128) -> u128) {
        (self.raw, self.wall) = (how(self.raw, other.raw), how(self.wall, other.wall));
        for (name, &amount) in &other.tres {
            match self.tres.get_mut(name) {
                Some(own) => *own = how(*own, amount),
                None => drop(self.tres.insert(name.clone(), how(0, amount))),
            }
        }
        self.tres.retain(|_, amount| *amount > 0);
    }

    pub fn decay(&mut self, factor: u128) {
        self.combine(&self.clone(), |amount, _| amount / ONE * factor + amount % ONE * factor / ONE);
    }
}

/// What is left of usage after that long. Slurm takes ln 2 to be 0.693, and so does this.
pub fn decay_factor(half_life: Seconds, mut seconds: u64) -> u128 {
    let mut step = ONE - (ONE * 693).checked_div(1000 * u128::from(half_life)).unwrap_or(0);
    let mut factor = ONE;
    while seconds > 0 {
        if seconds % 2 == 1 {
            factor = factor * step / ONE;
        }
        (step, seconds) = (step * step / ONE, seconds / 2);
    }
    factor
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Meter {
    pub charged_until: Timestamp,
    pub used: Amounts,
    /// `used.raw` at the latest `PriorityCalcPeriod`.
    pub ranked: u128,
}

impl Meter {
    pub fn run(&mut self, rate: &Amounts, until: Timestamp) {
        let seconds = u128::try_from(until - self.charged_until).unwrap_or(0);
        self.used.combine(rate, |used, rate| used.saturating_add(rate.saturating_mul(seconds)));
        self.charged_until = self.charged_until.max(until);
    }
}

impl From<&Meter> for pb::UsageRecord {
    fn from(Meter { charged_until, used, ranked }: &Meter) -> Self {
        Self {
            charged_until: *charged_until,
            raw: Some(used.raw.into()),
            wall: Some(used.wall.into()),
            tres: used.tres.iter().map(|(name, &amount)| (name.clone(), amount.into())).collect(),
            ranked: Some((*ranked).into()),
        }
    }
}

impl From<pb::UsageRecord> for Meter {
    fn from(record: pb::UsageRecord) -> Self {
        let number = |quantity: Option<pb::Quantity>| quantity.map_or(0, u128::from);
        let tres = record.tres.into_iter().map(|(name, amount)| (name, amount.into())).collect();
        Self {
            charged_until: record.charged_until,
            used: Amounts { raw: number(record.raw), wall: number(record.wall), tres },
            ranked: number(record.ranked),
        }
    }
}
