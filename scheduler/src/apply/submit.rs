//! A new job.

use muster_proto::pb::{self, Cause};
use muster_proto::{JobId, limits};
use prost::Message;

use super::admission::{check_request, check_size};
use super::dependency::lasting;
use crate::actor::Actor;
use crate::job::Job;
use crate::machine::Machine;

impl Machine {
    pub(super) fn submit(&mut self, actor: &Actor, submit: pb::Submit) -> Result<JobId, pb::Refusal> {
        actor.require_submitter()?;
        let submission = submit.submission.unwrap_or_default();
        let request = submission.request.unwrap_or_default();
        let environment = submission.environment.unwrap_or_default();
        check_request(actor, &request)?;
        check_size("the script", submission.script.len(), limits::SCRIPT_BYTES)?;
        check_size("the environment", environment.size(), limits::ENVIRONMENT_BYTES)?;

        let mut parsed = submit.parsed.unwrap_or_default();
        let array = parsed.array.take().filter(|array| *array != pb::ArrayRequest::default());
        check_kind(request.kind(), &submission.script, array.is_some())?;
        let tasks = array.as_ref().map(|array| self.check_array(array)).transpose()?;
        self.check_room(tasks.as_ref().map_or(1, pb::TaskSet::len))?;
        let dependencies = parsed.dependency.take();
        parsed.dependency = dependencies.as_ref().and_then(lasting);
        let held = request.hold() || request.priority == Some(0);
        let record = pb::JobRecord {
            hold: if held { pb::Hold::User } else { pb::Hold::None }.into(),
            submitted: self.now(),
            not_before: request.begin(),
            dependencies: self.bind_dependencies(dependencies, tasks.is_some()),
            array_id: if tasks.is_some() { self.state.cluster.next_job_id } else { 0 },
            tasks,
            ..Default::default()
        };
        let mut spec = pb::JobSpec {
            owner: Some(actor.user.clone()),
            request: Some(request),
            parsed: Some(parsed),
            ..Default::default()
        };
        let shape = self.admit(actor, &mut spec, record.tasks.as_ref().map_or(1, pb::TaskSet::len), None)?;

        spec.script_hash = self.blobs.store(submission.script, &mut self.writes);
        spec.environment_hash = self.blobs.store(environment.encode_to_vec().into(), &mut self.writes);
        if let (Some(array), Some(tasks)) = (array, &record.tasks) {
            self.put_array(array_record(record.array_id, tasks, array.throttle));
        }
        let id = self.insert_job(Job::new(record, &spec, Some(shape)));
        self.settle_new_dependencies(id);
        Ok(id)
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
