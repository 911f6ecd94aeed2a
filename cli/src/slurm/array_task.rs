//! Nodes know a job by its own id, which for an array's task or a component has to be looked up.

use muster_proto::pb::{JobFilter, JobState, query_request::Query};
use muster_slurm::options::StepTarget;

use crate::client::Client;
use crate::steps::Error;

pub(super) fn job_id(client: &Client, target: StepTarget) -> Result<u64, Error> {
    if target.task.or(target.component).is_none() {
        return Ok(target.job);
    }
    let targets = vec![target.into()];
    let reply = client.query(Query::Jobs(JobFilter { targets, skip_outlooks: true, ..Default::default() }), false)?;
    match reply.jobs.into_iter().find_map(|job| job.record) {
        None => Err(Error::NoSuchJob),
        Some(record) if record.state() == JobState::Pending => Err(Error::Pending),
        Some(record) => Ok(record.id),
    }
}
