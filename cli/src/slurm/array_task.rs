//! Nodes know a job by its own id, which for an array's task has to be looked up.

use muster_proto::pb::{JobFilter, JobState, JobTarget, TaskSet, query_request::Query};
use muster_slurm::options::StepTarget;

use crate::client::Client;
use crate::steps::Error;

pub(super) fn job_id(client: &Client, target: StepTarget) -> Result<u64, Error> {
    let Some(task) = target.task else { return Ok(target.job) };
    let targets = vec![JobTarget { id: target.job, tasks: Some(TaskSet::single(task)) }];
    let reply = client.query(Query::Jobs(JobFilter { targets, skip_outlooks: true, ..Default::default() }), false)?;
    match reply.jobs.into_iter().find_map(|job| job.record) {
        None => Err(Error::NoSuchJob),
        Some(record) if record.state() == JobState::Pending => Err(Error::Pending),
        Some(record) => Ok(record.id),
    }
}
