//! The sums of the jobs' stakes. They follow from the jobs, and are never stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use imbl::OrdMap;
use muster_proto::{JobId, Timestamp};

use super::meter::Amounts;
use super::stake::{Holder, Holding, Stake};

/// A job, and 0; or, in the planner's copy, a number for each of its tasks that is to start.
type Key = (JobId, u64);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub submitted: u64,
    runs: OrdMap<Key, Arc<Stake>>,
    /// Apart, so that a submission does not copy it.
    sums: Arc<Sums>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Sums {
    tres: BTreeMap<String, u128>,
    rate: Amounts,
}

impl Tally {
    pub fn jobs(&self) -> impl ExactSizeIterator<Item = JobId> + '_ {
        self.runs.keys().map(|(job, _)| *job)
    }

    /// A node counts once for each run that it has.
    pub fn held(&self, tres: &str) -> u128 {
        self.sums.tres.get(tres).copied().unwrap_or(0)
    }

    pub fn rate(&self) -> &Amounts {
        &self.sums.rate
    }

    pub fn holdings(&self) -> impl Iterator<Item = &Holding> {
        self.runs.values().filter_map(|stake| stake.holding.as_ref())
    }

    pub fn nodes(&self) -> BTreeSet<&str> {
        self.holdings().flat_map(|holding| &holding.nodes).map(String::as_str).collect()
    }

    /// What its runs have yet to be charged if they reach their limits, in millionths of seconds. The empty TRES is
    /// wall time.
    pub fn promised(&self, tres: &str, now: Timestamp) -> u128 {
        let each = self.holdings().map(|holding| {
            let amount = if tres.is_empty() { 1 } else { holding.tres.get(tres).copied().unwrap_or(0) };
            (u128::from(amount) * u128::from(holding.factor)).saturating_mul(holding.left_at(now).into())
        });
        each.fold(0, u128::saturating_add)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tallies {
    tallies: OrdMap<Holder, Arc<Tally>>,
    /// The stakes that have a holding, as they were counted.
    counted: OrdMap<Key, Arc<Stake>>,
}

impl Tallies {
    pub fn of(&self, holder: &Holder) -> Option<&Tally> {
        self.tallies.get(holder).map(Arc::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Holder, &Tally)> {
        self.tallies.iter().map(|(holder, tally)| (holder, tally.as_ref()))
    }

    pub fn counted(&self, job: JobId) -> Option<&Arc<Stake>> {
        self.counted.get(&(job, 0))
    }

    /// As if the job had no claim.
    pub fn without(&self, job: JobId) -> Self {
        let mut rest = self.clone();
        self.counted(job).inspect(|stake| rest.list((job, 0), stake, false));
        rest
    }

    /// Counts a start that has only been planned.
    pub fn plan(&mut self, job: JobId, stake: &Arc<Stake>) {
        self.list((job, self.counted.len() as u64 + 1), stake, true);
    }

    pub fn list(&mut self, key: Key, stake: &Arc<Stake>, present: bool) {
        let count = |sum: u128, amount: u128| if present { sum.wrapping_add(amount) } else { sum.wrapping_sub(amount) };
        let note = |runs: &mut OrdMap<Key, Arc<Stake>>| {
            if present {
                runs.insert(key, stake.clone())
            } else {
                runs.remove(&key)
            };
        };
        if stake.holding.is_some() {
            note(&mut self.counted);
        }
        for holder in &stake.holders {
            let tally = match self.tallies.get_mut(holder) {
                Some(known) => Arc::make_mut(known),
                None => Arc::make_mut(self.tallies.entry(holder.clone()).or_default()),
            };
            tally.submitted = count(tally.submitted.into(), stake.submitted.into()) as u64;
            if let Some(holding) = &stake.holding {
                note(&mut tally.runs);
                let Sums { tres, rate } = Arc::make_mut(&mut tally.sums);
                rate.combine(&holding.rate, count);
                for (name, &amount) in &holding.tres {
                    match tres.get_mut(name) {
                        Some(sum) => *sum = count(*sum, amount.into()),
                        None => drop(tres.insert(name.clone(), count(0, amount.into()))),
                    }
                }
                tres.retain(|_, sum| *sum > 0);
            }
            if tally.submitted == 0 && tally.runs.is_empty() {
                self.tallies.remove(holder);
            }
        }
    }
}
