//! A recorded workload, run through the production planner and `apply` on a virtual clock.
//!
//! A [`Trace`] is read once, and [`replay`]ed under each [`Policy`]. A [`Report`] sets the [`Figures`] side by side.

mod accounts;
mod agents;
mod cluster;
mod figures;
mod omissions;
mod report;
mod run;
mod trace;

pub use figures::{Figures, Group, Preemptions, Summary};
pub use omissions::{Omission, Omissions};
pub use report::Report;
pub use run::{Policy, PolicyError, replay};
pub use trace::{Trace, TraceError};
