//! What each node of a run needs to start it. Only the first is told of all the others, and what the
//! others have in common is worked out once, so a run costs in proportion to its nodes.

use std::collections::VecDeque;
use std::sync::Arc;

use muster_proto::net::host_port;
use muster_proto::{JobId, pb};
use muster_scheduler::{Job, State};
use muster_slurm::hostlist;
use parking_lot::Mutex;
use tonic::Status;

use crate::context::Context;

const RUNS_REMEMBERED: usize = 64;
/// A narrower run is cheap to describe again, and must not push a wide one out.
const WIDE: usize = 16;

/// A job, and its revision.
type Version = (JobId, u32);

/// For the latest wide runs: the launch of a node other than the first, without that node's part.
#[derive(Default)]
pub(crate) struct Launches(Mutex<VecDeque<(Version, Arc<pb::Launch>)>>);

pub(crate) fn step_address(state: &State, node: &str) -> String {
    let (host, port) = state.step_address(node);
    host_port(host, port)
}

impl Launches {
    /// None if the store is past the job already.
    pub(super) fn build(
        &self,
        context: &Context,
        state: &State,
        id: JobId,
        node: &str,
    ) -> Result<Option<pb::Launch>, Status> {
        let Some((job, position)) = state.job(id).zip(state.share_on(node, id)) else { return Ok(None) };
        if position == 0 {
            return first(context, state, job);
        }
        let mut launch = Arc::unwrap_or_clone(self.common(state, job));
        shares(&mut launch).into_iter().for_each(|shares| shares.push(job.shares()[position].clone()));
        launch.position = position as u32;
        launch.addresses = vec![step_address(state, &job.shares()[0].node)];
        Ok(Some(launch))
    }

    fn common(&self, state: &State, job: &Job) -> Arc<pb::Launch> {
        let work_out = || {
            let mut launch = outline(state, job);
            shares(&mut launch).map(std::mem::take);
            Arc::new(launch)
        };
        if job.shares().len() < WIDE {
            return work_out();
        }
        let (mut known, version) = (self.0.lock(), (job.id(), job.record.revision));
        if let Some((_, launch)) = known.iter().find(|(other, _)| *other == version) {
            return launch.clone();
        }
        let launch = work_out();
        known.truncate(RUNS_REMEMBERED - 1);
        known.push_front((version, launch.clone()));
        launch
    }
}

fn outline(state: &State, job: &Job) -> pb::Launch {
    let nodes = hostlist::compress(job.shares().iter().map(|share| &share.node));
    let all = components(state, job).flat_map(|each| each.shares()).map(|share| &share.node);
    pb::Launch { job: state.job_view(job.id()), nodes, component_nodes: hostlist::compress(all), ..Default::default() }
}

/// None for an ordinary job.
fn components<'a>(state: &'a State, job: &'a Job) -> impl Iterator<Item = &'a Arc<Job>> + Clone {
    state.components(job).filter(|each| each.is_component())
}

fn shares(launch: &mut pb::Launch) -> Option<&mut Vec<pb::Share>> {
    Some(&mut launch.job.as_mut()?.record.as_mut()?.run.as_mut()?.placement.as_mut()?.shares)
}

fn first(context: &Context, state: &State, job: &Job) -> Result<Option<pb::Launch>, Status> {
    let Some(payload) = state.launch_payload(job.id()) else { return Ok(None) };
    let described = components(state, job).filter(|_| job.record.is_leader());
    let address = |each: &Arc<Job>| each.shares().first().map(|first| step_address(state, &first.node));
    Ok(context.archive().payload(&payload)?.map(|(script, environment)| pb::Launch {
        script,
        environment: Some(environment),
        addresses: job.shares().iter().map(|share| step_address(state, &share.node)).collect(),
        components: described.clone().filter_map(|each| state.job_view(each.id())).collect(),
        component_addresses: described.map(|each| address(each).unwrap_or_default()).collect(),
        ..outline(state, job)
    }))
}
