//! Reading the state: what commands and agents are shown.

mod accounts;
mod assignment;
mod brake;
mod brief;
mod jobs;
mod listed;
mod nodes;
mod power;
mod select;
mod steps;
pub(crate) mod targets;

pub use brief::Looks;
pub use jobs::{Payload, historic_end, historic_view};
pub use power::PowerPace;
pub use select::Selection;
pub use steps::Steps;
