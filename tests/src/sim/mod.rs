//! A whole cluster in one thread: the production controller and agent over real gRPC and TLS on
//! turmoil's network, with stand-ins for the disks, the clocks, the supervisors and the site's programs.
//!
//! A seed picks the site, the workload and the faults, and gives the same run each time, as long as
//! its process runs no other. The `ledger` watches from outside, and judges.

mod accounting;
mod cluster;
mod command;
mod faults;
mod flaw;
mod harm;
pub(crate) mod ledger;
mod replica;
mod report;
mod scenarios;
mod schedule;
pub(crate) mod site;
mod standin;
mod sweep;
mod tap;
mod users;
mod world;

pub use self::command::main;
pub use self::faults::names as fault_names;
pub use self::flaw::Flaw;
pub use self::ledger::Check;
pub use self::report::{Report, Trial};
pub use self::scenarios::Scenario;
pub use self::standin::clock::set_now;
pub use self::sweep::{Summary, sweep};
pub use self::users::action_names;
