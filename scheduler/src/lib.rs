//! Muster's replicated state, the function that changes it, and the planner.
//!
//! Everything here is pure: no clock, file, thread, randomness or hash-map order. [`Machine::apply`]
//! runs on every replica, so it uses integers only and no input may make it panic. The [`Planner`]
//! runs on the leader alone, and its decisions come back through the log to be checked again.

mod accounts;
mod actor;
mod apply;
mod demand;
mod event;
mod fit;
pub mod history;
mod index;
mod job;
pub mod keys;
mod machine;
mod mail_types;
mod occupancy;
mod planner;
mod priority;
mod query;
mod refound;
mod reserved;
mod restore;
mod shape;
mod site;
mod state;
mod tokens;

pub use accounts::{Directory, Patron, Ranking};
pub use actor::Actor;
pub use apply::FEATURE_LEVEL;
pub use event::{Event, JobEvent};
pub use job::Job;
pub use machine::Machine;
pub use planner::{Forecast, Plan, Planner};
pub use query::{Looks, Payload, PowerPace, Selection, Steps, historic_end, historic_view};
pub use refound::Refounding;
pub use reserved::Reservations;
pub use restore::{RestoreError, Restorer};
pub use site::Site;
pub use state::{State, reboot_issued};
pub use tokens::Tokens;
