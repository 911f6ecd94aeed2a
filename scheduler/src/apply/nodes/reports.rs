//! What a node says of its runs.

use std::sync::Arc;

use muster_proto::pb::{self, EndCause, run_report::Kind};

use super::service::drain_for_fault;
use crate::apply::text::clip;
use crate::job::Job;
use crate::machine::Machine;

impl Machine {
    /// Agents repeat reports, and a requeued job has a new run id, so one that matches nothing is routine.
    pub(super) fn take_report(&mut self, node: &str, report: pb::RunReport) {
        let Some(run) = report.run.filter(|&run| self.state.job_of_run(run).is_some()) else { return };
        let id = run.job_id();
        let Some(share) = self.state.share_on(node, id) else { return };
        if self.state.job(id).is_some_and(|job| job.shares()[share].booting) {
            return;
        }
        match report.kind {
            Some(Kind::Done(mut done)) => {
                done.detail = clip(&done.detail);
                let exited = share == 0 && done.cause() == EndCause::Exited;
                fault(&done).into_iter().for_each(|reason| self.blame(node, &reason));
                self.store_steps(run, share, node, std::mem::take(&mut done.steps));
                let leave = |this: &mut Self| {
                    this.end_on_node(id, share, node, done);
                    this.free_share(id, share, node);
                };
                // A requeue looks at the limits. A job that ends by itself passes through three states at once.
                let is_plain = |job: &Arc<Job>| job.record.ending.is_none() && !job.is_component();
                if exited && self.state.job(id).is_some_and(is_plain) {
                    self.restake_once(id, leave)
                } else {
                    leave(self)
                }
            }
            Some(Kind::Suspended(sequence)) => self.confirm_suspension(id, share, sequence),
            Some(Kind::Ready(_)) => self.pass_node_prolog(id, share),
            Some(Kind::Stuck(reason)) if reason.trim().is_empty() => self.blame(node, "Kill task failed"),
            Some(Kind::Stuck(reason)) => self.blame(node, &reason),
            Some(Kind::Ending(done)) if share == 0 && done.is_jobs_own() => {
                self.end_on_node(id, share, node, pb::RunDone { detail: clip(&done.detail), ..done });
            }
            Some(Kind::Ending(_)) | None => {}
        }
    }

    fn blame(&mut self, node: &str, reason: &str) {
        let now = self.now();
        self.edit_node(node, |node| drain_for_fault(node, clip(reason), now));
    }
}

/// Why the node should take no more jobs, if it should not.
fn fault(done: &pb::RunDone) -> Option<String> {
    let with_detail = |what: &str| Some(format!("{what}: {}", done.detail).trim_end_matches(": ").to_owned());
    match done.cause() {
        EndCause::NodeCannotLaunch => with_detail("Cannot launch jobs"),
        EndCause::PrologFailed => with_detail("Prolog error"),
        _ => Some(done.drain_reason.clone()).filter(|reason| !reason.is_empty()),
    }
}
