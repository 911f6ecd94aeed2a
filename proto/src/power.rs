//! What power saving does to the states of nodes and jobs.

use crate::pb::{JobRecord, JobState, NodeRecord, PowerState, PowerWish};

impl NodeRecord {
    pub fn power_state(&self) -> PowerState {
        self.power.unwrap_or_default().state()
    }

    pub fn power_wish(&self) -> PowerWish {
        self.power.unwrap_or_default().wish()
    }

    /// Whether its agent is expected to answer.
    pub fn is_on(&self) -> bool {
        self.power_state() == PowerState::On
    }
}

impl JobRecord {
    pub fn shown_state(&self) -> JobState {
        let mut shares =
            self.run.iter().filter(|run| run.is_in_prolog()).flat_map(|run| &run.placement).flat_map(|it| &it.shares);
        if self.state() == JobState::Running && shares.any(|share| share.booting && share.in_prolog) {
            return JobState::Configuring;
        }
        self.state()
    }
}
