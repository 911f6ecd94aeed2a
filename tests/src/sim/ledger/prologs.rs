//! Nothing of a job starts before all of its prologs have passed.

use std::collections::BTreeSet;
use std::fmt::Display;

use muster_proto::pb::{EndCause, RunId};

use super::{Check, Ledger, PartId};

/// Those that have really passed, each with its node. PrologSlurmctld has none.
pub type Prologs = BTreeSet<(RunId, Option<String>)>;

impl Ledger {
    pub fn prolog_passed(&mut self, run: RunId, node: Option<&str>) {
        let what = if node.is_some() { "prologs passed" } else { "controller prologs passed" };
        self.note_count(what, format_args!("{run} {}", node.unwrap_or_default()));
        self.prologs.insert((run, node.map(String::from)));
    }

    pub fn controller_prolog_failed(&mut self, run: RunId) {
        self.note_count("controller prologs that failed", run);
        self.parts.note_mishap(PartId { run, node: String::new() }, EndCause::PrologFailed);
    }

    /// The host of one that has yet to pass.
    pub(super) fn awaited_prolog(&self, job: &str, run: RunId) -> Option<String> {
        let (_, placement) = self.decided.placed.get(&run)?;
        let is_left_out = |node: &str| self.jobs.by_name[job].wish.survives_node_loss && self.is_lost_on(run, node);
        let nodes = placement.shares.iter().map(|share| &share.node).filter(|node| !is_left_out(node));
        let of_nodes = nodes.filter(|_| self.site.has_prologs).cloned().map(Some);
        let mut all = of_nodes.chain(self.site.has_controller_prologs.then_some(None));
        let node = all.find(|node| !self.prologs.contains(&(run, node.clone())))?;
        Some(node.unwrap_or_else(|| "the controller".into()))
    }

    /// `claim` is what would be too early.
    pub fn check_prologs(&mut self, job: &str, run: RunId, claim: impl Display) {
        let runs = [run].into_iter().chain(self.partner_in(job, run).map(|(_, run)| run));
        let mut shares = runs.filter_map(|run| self.decided.placed.get(&run)).flat_map(|(_, it)| &it.shares);
        if let Some(node) = shares.find(|share| share.booting).map(|share| share.node.clone()) {
            self.fail(Check::Power, format!("{claim} before {node} has come up"));
        }
        let of_partner = || self.partner_in(job, run).and_then(|(partner, run)| self.awaited_prolog(&partner, run));
        if let Some(host) = self.awaited_prolog(job, run).or_else(of_partner) {
            self.fail(Check::Prolog, format!("{claim} before the prolog of {host} has passed"));
        }
    }

    /// Whether the node has really lost the run, or the cluster may think so.
    pub(super) fn is_lost_on(&self, run: RunId, node: &str) -> bool {
        self.is_given_up(run, node) || self.parts.mishaps_of(run).any(|it| it == (node, EndCause::NodeFailure))
    }
}
