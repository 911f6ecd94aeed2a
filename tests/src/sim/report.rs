//! What to run, and what came of it.

use std::collections::BTreeMap;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::{Check, Flaw, Scenario};

/// All that decides a run.
#[derive(Clone, Copy, Debug, Default, clap::Args, Serialize, Deserialize)]
pub struct Trial {
    pub seed: u64,
    /// Play a directed scenario in place of random work and faults
    #[arg(long)]
    pub scenario: Option<Scenario>,
    /// Plant a bug, which a check should then catch
    #[arg(long)]
    pub flaw: Option<Flaw>,
    /// Leave out power saving, nodes that join, tokens and watchers, whatever the seed
    #[arg(long)]
    pub plain: bool,
}

impl From<u64> for Trial {
    fn from(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }
}

impl Trial {
    /// For `simulate run`.
    pub fn arguments(&self) -> Vec<String> {
        fn option(name: &str, value: Option<impl ValueEnum>) -> Option<String> {
            Some(format!("--{name}={}", value?.to_possible_value()?.get_name()))
        }
        let plain = self.plain.then(|| "--plain".into());
        [Some(self.seed.to_string()), option("scenario", self.scenario), option("flaw", self.flaw), plain]
            .into_iter()
            .flatten()
            .collect()
    }

    pub fn replay(&self) -> String {
        format!("make replay SEED='{}'", self.arguments().join(" "))
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub trial: Trial,
    pub simulated_seconds: f64,
    pub wall_seconds: f64,
    /// A hash of the timeline and of every state that a replica was seen in.
    pub trace: String,
    pub failures: BTreeMap<Check, String>,
    pub counts: BTreeMap<String, u64>,
    /// Only of a run that failed.
    pub timeline: Vec<String>,
}

impl Report {
    pub fn passed(&self) -> bool {
        self.failures.is_empty()
    }

    /// A line for each failed check, and one that replays the run.
    pub fn verdict(&self) -> String {
        let seed = self.trial.seed;
        let failures = self.failures.iter().map(|(check, cause)| format!("seed {seed} failed {check:?}: {cause}\n"));
        failures.chain([format!("replay: {}\n", self.trial.replay())]).collect()
    }
}
