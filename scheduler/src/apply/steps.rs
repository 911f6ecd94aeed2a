//! Steps' summaries. They go to the store alone, and stay there as the job's history does.

use muster_proto::limits::STEPS_KEPT;
use muster_proto::pb;

use super::text::clip;
use crate::keys;
use crate::machine::{Machine, put};

impl Machine {
    pub(super) fn store_steps(&mut self, run: pb::RunId, share: usize, node: &str, mut steps: Vec<pb::StepSummary>) {
        if steps.is_empty() {
            return;
        }
        // The latest are kept, and the script's, whose id is above them all.
        steps.sort_by_key(|step| step.id);
        steps.dedup_by_key(|step| step.id);
        steps.drain(..steps.len().saturating_sub(STEPS_KEPT));
        for step in &mut steps {
            (step.name, step.nodes) = (clip(&step.name), Vec::new());
        }
        let key = keys::node_steps(run.job_id(), run.number, share);
        put(&mut self.writes, key, &pb::NodeSteps { node: node.to_owned(), steps });
    }
}
