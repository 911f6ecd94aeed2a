//! One part of a step, and how it is placed in its job. Most steps have only one.

use std::time::Duration;

use muster_proto::pb::node_call::Kind as Call;
use muster_proto::pb::node_notice::Kind as Notice;
use muster_proto::pb::{self, JobOutline, StepPlan, StepRequest};
use muster_slurm::options::Error;
use muster_slurm::options::srun::Srun;
use tokio::time::{Instant, timeout_at};

use super::{PROGRAM, failed};
use crate::slurm::submission::tell;
use crate::steps::{self, Access, Conduct, NodeLine};

pub struct Part {
    pub srun: Srun,
    /// What `--export` chose.
    pub exported: pb::Environment,
    /// Of its job, or of its component.
    pub outline: JobOutline,
}

impl Part {
    pub fn job(&self) -> pb::JobView {
        self.outline.job.clone().unwrap_or_default()
    }

    pub fn job_id(&self) -> u64 {
        self.outline.job.as_ref().and_then(|job| job.record.as_ref()).map_or(0, |record| record.id)
    }

    fn shares(&self) -> &[pb::Share] {
        let run = self.outline.job.as_ref().and_then(|job| job.record.as_ref()?.run.as_ref()?.placement.as_ref());
        run.map_or(&[], |placement| &placement.shares)
    }

    fn job_request(&self) -> pb::JobRequest {
        self.outline.job.as_ref().and_then(|job| job.spec.as_ref()?.request.clone()).unwrap_or_default()
    }

    /// A step that made its job takes all of it, as the submit policy may have changed it.
    fn request(&self) -> StepRequest {
        let (host, time_limit) = (crate::slurm::short_hostname(), self.srun.launch.time_limit);
        let origin = Some(muster_proto::pb::StepOrigin { host, pid: std::process::id(), time_limit });
        let step = StepRequest { origin, ..self.srun.step.clone() };
        if self.srun.job_id.is_some() {
            return step;
        }
        let job = self.job_request();
        let is_counted =
            job.tasks.or(job.tasks_per_node).or(job.tasks_per_gpu).is_some() || job.gres_per_task.is_some();
        let tasks = self.shares().iter().map(|share| if is_counted { share.tasks } else { 1 }).sum();
        StepRequest {
            tasks: Some(job.tasks.unwrap_or(tasks)),
            tasks_per_node: None,
            cpus_per_task: job.cpus_per_task,
            ..step
        }
    }

    /// It keeps off the nodes of the parts before it, whose plans these are.
    pub fn place(&self, access: &Access, first: &mut NodeLine, earlier: &[StepPlan]) -> Result<StepPlan, Error> {
        let (id, mut request, nodes) = (access.contact.run.job, self.request(), self.shares().len());
        let is_own = |node: &&String| self.shares().iter().any(|share| share.node == **node);
        let taken = earlier.iter().flat_map(|plan| &plan.shares).map(|share| &share.node).filter(is_own);
        let hint =
            if taken.clone().next().is_some() { "\nthe parts of a step share no node; give each a -N" } else { "" };
        request.excluded_nodes.extend(taken.cloned());
        request.first_rank = earlier.iter().map(StepPlan::tasks).sum();
        if let Some(asked) = request.min_nodes.filter(|&asked| asked as usize > nodes && !request.nodes_are_inherited) {
            return Err(failed(format!("Only allocated {nodes} nodes asked for {asked}")));
        }
        let placing = async {
            let mut answer = first.ask(Call::Place(request)).await?;
            if let Notice::Busy(_) = answer {
                let busy = || steps::Error::Refused("Requested nodes are busy".into());
                answer = match self.srun.immediate {
                    Some(seconds) => timeout_at(Instant::now() + Duration::from_secs(seconds.into()), first.receive())
                        .await
                        .map_err(|_| busy())??,
                    None => {
                        tell(
                            PROGRAM,
                            &self.srun.job,
                            [format!("Job {id} step creation temporarily disabled, retrying ({})", busy())],
                        );
                        let answer = first.receive().await?;
                        tell(PROGRAM, &self.srun.job, [format!("Step created for job {id}")]);
                        answer
                    }
                };
            }
            if let Notice::Plan(plan) = answer { Ok(plan) } else { Err(first.unexpected()) }
        };
        let plan = access.runtime.block_on(placing);
        plan.map_err(|error| failed(format!("Unable to create step for job {id}: {error}{hint}")))
    }

    pub fn conduct(&self, has_terminal: bool, has_parts: bool) -> Conduct {
        let (srun, config) = (&self.srun, self.outline.steps.clone().unwrap_or_default());
        Conduct {
            program: PROGRAM,
            quiet: srun.job.quiet,
            has_terminal,
            has_parts,
            kill_on_bad_exit: srun.kill_on_bad_exit.unwrap_or(config.kill_on_bad_exit),
            survives_node_loss: srun.job.request.survives_node_loss(),
            quit_on_interrupt: srun.quit_on_interrupt,
            disable_status: srun.disable_status,
            wait: srun.wait.unwrap_or(config.wait_time),
            kill_wait: self.outline.kill_wait,
            ..Conduct::default()
        }
    }
}
