//! The summaries of a job's steps are those that its nodes gave.

use std::collections::BTreeMap;

use muster_proto::pb::{self, RunId};
use muster_proto::step;

use super::{Check, Ledger, PartId};

#[derive(Default)]
pub struct Steps(BTreeMap<RunId, Vec<Piece>>);

/// What one step did on one node.
struct Piece {
    step: u32,
    node: String,
    cpu_ms: u64,
    /// The cluster has taken the node's word that it is done with the run.
    is_heard: bool,
    /// It may have come after the backup that was restored.
    may_be_lost: bool,
}

fn cpu_ms(summary: &pb::StepSummary) -> u64 {
    summary.usage.unwrap_or_default().user_cpu_ms
}

impl Steps {
    pub(super) fn ran(&mut self, id: &PartId, steps: &[pb::StepSummary]) {
        let piece = |it: &pb::StepSummary| Piece {
            step: it.id,
            node: id.node.clone(),
            cpu_ms: cpu_ms(it),
            is_heard: false,
            may_be_lost: false,
        };
        self.0.entry(id.run).or_default().extend(steps.iter().map(piece));
    }

    pub(super) fn heard(&mut self, id: &PartId) {
        self.0.get_mut(&id.run).into_iter().flatten().for_each(|piece| piece.is_heard |= piece.node == id.node);
    }

    pub(super) fn lose_their_cluster(&mut self) {
        self.0.values_mut().flatten().for_each(|piece| piece.may_be_lost = piece.is_heard);
    }

    fn fault_in(&self, run: RunId, found: &[pb::StepSummary]) -> Option<String> {
        let pieces = || self.0.get(&run).into_iter().flatten();
        let is_in =
            |piece: &Piece, summary: &pb::StepSummary| summary.id == piece.step && summary.nodes.contains(&piece.node);
        if let Some(lost) =
            pieces().find(|piece| piece.is_heard && !piece.may_be_lost && !found.iter().any(|it| is_in(piece, it)))
        {
            return Some(format!("step {} lacks its part on {}", step::Name(lost.step), lost.node));
        }
        let is_made_up = |summary: &&pb::StepSummary| {
            let own = || pieces().filter(|piece| is_in(piece, summary));
            (own().count(), own().map(|piece| piece.cpu_ms).sum()) != (summary.nodes.len(), cpu_ms(summary))
        };
        found.iter().find(is_made_up).map(|summary| format!("this is not what ran: {summary:?}"))
    }
}

impl Ledger {
    /// `found` is the answer to a query, after the job has finished with `run`.
    pub fn check_steps(&mut self, run: RunId, found: &[pb::StepSummary]) {
        if let Some(fault) = self.steps.fault_in(run, found).filter(|_| !self.history.has_lost_run(run)) {
            self.fail(Check::Steps, format!("in run {run}, {fault}"));
        }
        for summary in found {
            self.count(if summary.nodes.len() > 1 { "steps found on several nodes" } else { "steps found" });
        }
    }
}
