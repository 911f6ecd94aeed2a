//! A new job.

use bytes::Bytes;
use muster_proto::pb::{self, Cause};
use muster_proto::{JobId, limits};
use prost::Message;

use super::admission::{check_request, check_size};
use super::components;
use super::dependency::lasting;
use crate::actor::Actor;
use crate::job::Job;
use crate::machine::Machine;

impl Machine {
    pub(super) fn submit(&mut self, actor: &Actor, submit: pb::Submit) -> Result<JobId, pb::Refusal> {
        actor.require_submitter()?;
        let pb::Submission { request, script, environment } = submit.submission.unwrap_or_default();
        let (request, environment) = (request.unwrap_or_default(), environment.unwrap_or_default());
        check_size("the request", request.encoded_len(), limits::REQUEST_BYTES)?;
        check_size("the script", script.len(), limits::SCRIPT_BYTES)?;
        check_size("the environment", environment.size(), limits::ENVIRONMENT_BYTES)?;

        let (first, payload) = (self.state.cluster.next_job_id, [script, environment.encode_to_vec().into()]);
        let mut parts = components::split(request, submit.parsed.unwrap_or_default())?;
        let count = parts.len() as u32;
        if let Some((request, parsed)) = parts.pop_if(|_| count == 1) {
            self.enqueue(actor, request, parsed, payload, None)?;
        } else {
            self.all_or_none(|this| {
                for (offset, (request, parsed)) in (0..).zip(parts.iter().cloned()) {
                    let payload = if offset == 0 { payload.clone() } else { Default::default() };
                    this.enqueue(actor, request, parsed, payload, Some(pb::Component { offset, count }))?;
                }
                this.state.job(JobId(first)).map_or(Ok(()), |leader| this.state.check_together(leader))
            })?;
        }
        (first..first + u64::from(count)).for_each(|id| self.settle_new_dependencies(JobId(id)));
        Ok(JobId(first))
    }

    /// Adds one record under the next id.
    fn enqueue(
        &mut self,
        actor: &Actor,
        request: pb::JobRequest,
        mut parsed: pb::ParsedRequest,
        [script, environment]: [Bytes; 2],
        component: Option<pb::Component>,
    ) -> Result<(), pb::Refusal> {
        check_request(actor, &request)?;
        if (1..self.now()).contains(&request.deadline()) {
            return Err(Cause::InvalidTimeLimit.because("the deadline has passed"));
        }
        let array = parsed.array.take().filter(|array| *array != pb::ArrayRequest::default());
        if array.is_some() && component.is_some() {
            return Err(Cause::InvalidArray.because("a heterogeneous job cannot be an array"));
        }
        check_kind(request.kind(), &script, array.is_some())?;
        let tasks = array.as_ref().map(|array| self.check_array(array)).transpose()?;
        self.check_room(tasks.as_ref().map_or(1, pb::TaskSet::len))?;
        let dependencies = parsed.dependency.take();
        parsed.dependency = dependencies.as_ref().and_then(lasting);
        let awaited: Vec<u64> = dependencies.iter().flat_map(|all| &all.clauses).map(|clause| clause.job).collect();
        let held = request.hold() || request.priority == Some(0);
        let record = pb::JobRecord {
            id: self.state.cluster.next_job_id,
            hold: if held { pb::Hold::User } else { pb::Hold::None }.into(),
            submitted: self.now(),
            not_before: request.begin(),
            dependencies: self.bind_dependencies(dependencies, tasks.is_some()),
            array_id: if tasks.is_some() { self.state.cluster.next_job_id } else { 0 },
            tasks,
            component,
            ..Default::default()
        };
        if component.is_some() && awaited.iter().any(|id| record.component_ids().contains(id)) {
            return Err(Cause::CircularDependency.because("a component cannot wait for another of its own job"));
        }
        let mut spec = pb::JobSpec {
            owner: Some(actor.user.clone()),
            request: Some(request),
            parsed: Some(parsed),
            ..Default::default()
        };
        let shape = self.admit(actor, &mut spec, record.tasks.as_ref().map_or(1, pb::TaskSet::len), None)?;

        spec.script_hash = self.blobs.store(script, &mut self.writes);
        spec.environment_hash = self.blobs.store(environment, &mut self.writes);
        if let (Some(array), Some(tasks)) = (array, &record.tasks) {
            self.put_array(array_record(record.array_id, tasks, array.throttle));
        }
        self.insert_job(Job::new(record, &spec, Some(shape)), &spec);
        Ok(())
    }

    fn check_array(&self, array: &pb::ArrayRequest) -> Result<pb::TaskSet, pb::Refusal> {
        let size = self.state.site.jobs.max_array_size;
        let Some(largest) = size.checked_sub(1).map(|largest| largest.min(limits::ARRAY_INDEX)) else {
            return Err(Cause::InvalidArray.because("job arrays are turned off (MaxArraySize=0)"));
        };
        array.tasks.clone().filter(|tasks| !tasks.is_empty() && tasks.is_valid(largest)).ok_or_else(|| {
            Cause::InvalidArray.because(format!("array indices run from 0 to {largest} (MaxArraySize={size})"))
        })
    }

    fn check_room(&self, tasks: u64) -> Result<(), pb::Refusal> {
        let queued = self.state.index.unfinished_tasks;
        match self.state.site.jobs.max_job_count {
            Some(most) if queued + tasks > most => Err(Cause::TooManyJobs
                .because(format!("the queue has {queued} jobs, and no room for {tasks} more (MaxJobCount={most})"))),
            _ => Ok(()),
        }
    }
}

fn check_kind(kind: pb::JobKind, script: &[u8], is_array: bool) -> Result<(), pb::Refusal> {
    match kind {
        pb::JobKind::Batch if script.starts_with(b"#!") => Ok(()),
        pb::JobKind::Batch => {
            Err(Cause::InvalidRequest.because("a script must start with #! and the path of an interpreter"))
        }
        _ if !script.is_empty() => Err(Cause::InvalidRequest.because("only a batch job has a script")),
        _ if is_array => Err(Cause::InvalidArray.because("only a batch job can be an array")),
        _ => Ok(()),
    }
}

fn array_record(id: u64, tasks: &pb::TaskSet, throttle: u32) -> pb::ArrayRecord {
    pb::ArrayRecord {
        id,
        throttle,
        count: tasks.len().try_into().unwrap_or(u32::MAX),
        min: tasks.first().unwrap_or(0),
        max: tasks.last().unwrap_or(0),
        step: if let [range] = tasks.ranges[..] { range.step } else { 1 },
        ..Default::default()
    }
}
