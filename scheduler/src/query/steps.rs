//! Makes one summary of each step from those of its nodes.

use std::collections::BTreeMap;

use muster_proto::pb::{self, EndCause};

#[derive(Default)]
pub struct Steps(BTreeMap<u32, pb::StepSummary>);

impl Steps {
    pub fn add(&mut self, part: pb::NodeSteps) {
        for step in part.steps {
            let id = step.id;
            let merged = self.0.entry(id).and_modify(|whole| merge(whole, &step)).or_insert(step);
            merged.nodes.push(part.node.clone());
        }
    }

    /// In order of id.
    pub fn into_summaries(self) -> Vec<pb::StepSummary> {
        self.0.into_values().collect()
    }
}

fn merge(whole: &mut pb::StepSummary, part: &pb::StepSummary) {
    (whole.started, whole.ended) = (whole.started.min(part.started), whole.ended.max(part.ended));
    (whole.tasks, whole.cpus) = (whole.tasks.saturating_add(part.tasks), whole.cpus.saturating_add(part.cpus));
    whole.exit = whole.exit.into_iter().chain(part.exit).max_by_key(|exit| (exit.code, exit.signal));
    if gravity(part.cause()) > gravity(whole.cause()) {
        whole.cause = part.cause;
    }
    let Some(part) = part.usage else { return };
    let usage = whole.usage.get_or_insert_default();
    usage.user_cpu_ms = usage.user_cpu_ms.saturating_add(part.user_cpu_ms);
    usage.system_cpu_ms = usage.system_cpu_ms.saturating_add(part.system_cpu_ms);
    if part.peak_memory > usage.peak_memory {
        (usage.peak_memory, usage.peak_task) = (part.peak_memory, part.peak_task);
    }
}

/// What happens on one node gets the step cancelled on the others, so that says the least.
fn gravity(cause: EndCause) -> u8 {
    match cause {
        EndCause::Exited => 0,
        EndCause::TimeLimit => 2,
        EndCause::OutOfMemory => 3,
        _ => 1,
    }
}
