//! Accounts: who a job is charged to, what that lets it do, and what has been used.
//!
//! The [`Directory`] holds the records. Each job with an association has a [`Stake`] in the [`Tallies`] of its
//! [`Holder`]s, which [`limits`] are judged against. A tally also has the rate at which its [`Meter`] runs.

pub(crate) mod billing;
mod directory;
mod extended;
mod fair_tree;
pub(crate) mod limits;
mod meter;
mod stake;
mod tally;

use std::sync::Arc;

pub use self::directory::Directory;
pub use self::fair_tree::Ranking;
pub(crate) use self::meter::{Amounts, Meter, decay_factor};
pub(crate) use self::stake::{Holder, Stake, limits_each};
pub(crate) use self::tally::{Tallies, Tally};

/// What a job runs under.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Patron {
    /// 0 for none.
    pub association: u64,
    pub qos: Arc<str>,
}
