//! Changing what a job asked for. A pending job is admitted again; a running one keeps its resources.

use std::collections::BTreeSet;

use muster_proto::pb::{self, Cause, Hold, JobState};
use muster_proto::{JobId, Seconds, UNLIMITED, limits};
use prost::Message;

use super::admission::{check_request, check_size};
use super::control::Part;
use super::dependency::lasting;
use crate::actor::Actor;
use crate::event::JobEvent;
use crate::job::Job;
use crate::machine::Machine;

impl Machine {
    /// Binds the update's dependencies before any record gets a new id, and returns the jobs that they
    /// wait for. Updating other jobs leaves those as they are, so once is enough for a whole change.
    pub(super) fn bind_update(&self, update: &mut pb::JobUpdate) -> BTreeSet<JobId> {
        let Some(asked) = update.parsed.as_mut().and_then(|parsed| parsed.dependency.as_mut()) else {
            return BTreeSet::new();
        };
        *asked = self.bind_dependencies(Some(std::mem::take(asked)), true).unwrap_or_default();
        self.state.awaited_by(&asked.clauses)
    }

    pub(super) fn update(
        &mut self,
        actor: &Actor,
        part: &Part,
        update: &pb::JobUpdate,
        awaited: &BTreeSet<JobId>,
    ) -> Result<(), pb::Refusal> {
        let job = &part.job;
        let mut patch = update.request.clone().unwrap_or_default();
        let mut parsed = update.parsed.clone().unwrap_or_default();
        if let Some(change) = update.time_limit_change {
            patch.time_limit = Some(changed_limit(job, change)?);
        }
        patch.time_limit = patch.time_limit.map(|limit| if limit == 0 { UNLIMITED } else { limit });
        // For an owner it is only a hold, and must not erase the priority that an administrator fixed.
        if patch.priority.take_if(|priority| *priority == 0 && !actor.is_operator()).is_some() {
            patch.hold = Some(true);
        }
        patch.mail_type.take_if(|_| !job.record.is_leader());
        check_request(actor, &patch)?;
        check_rights(actor, job, &patch)?;
        let array = job.array_id().and_then(|id| self.state.arrays.get(&id)).copied();
        if update.array_throttle.is_some() && array.is_none() {
            return Err(Cause::InvalidArray.because("the job is not an array"));
        }
        if awaited.contains(&job.id()) {
            return Err(Cause::CircularDependency.into());
        }
        let mut spec = job.spec();
        let asked = parsed.dependency.take();
        if let Some(asked) = &asked {
            spec.parsed.get_or_insert_default().dependency = lasting(asked);
        }
        let dependencies = asked.map(|asked| self.bind_dependencies(Some(asked), job.array_id().is_some()));
        merge_parsed(spec.parsed.get_or_insert_default(), parsed);
        let request = spec.request.get_or_insert_default();
        merge_request(request, &patch);
        check_size("the updated request", request.encoded_len(), limits::REQUEST_BYTES)?;
        let moves = job.state() == JobState::Pending && (affects_placement(&patch) || patch.time_limit.is_some());
        let shape = if moves {
            Some(self.admit(
                actor,
                &mut spec,
                part.tasks.as_ref().map_or(job.task_count(), pb::TaskSet::len),
                Some(job),
            )?)
        } else {
            self.shapes.of(&spec, &self.state.site).ok()
        };

        if let Some((array, throttle)) = array.zip(update.array_throttle) {
            self.put_array(pb::ArrayRecord { throttle, ..array });
        }
        let id = self.detach(job.id(), part.tasks.as_ref());
        let new_dependencies = dependencies.is_some();
        self.edit_job(id, JobEvent::Changed, |job| {
            *job = Job::new(std::mem::take(&mut job.record), &spec, shape);
            let record = &mut job.record;
            record.not_before = patch.begin.unwrap_or(record.not_before);
            if let Some(dependencies) = dependencies {
                record.dependencies = dependencies;
            }
            if moves {
                record.claim = None;
            }
            if let Some(placement) = record.run.as_mut().and_then(|run| run.placement.as_mut()) {
                placement.time_limit = patch.time_limit.unwrap_or(placement.time_limit);
            }
            match patch.priority.map(|priority| priority == 0).or(patch.hold) {
                Some(true) if actor.is_operator() => record.set_hold(Hold::Admin),
                Some(true) if record.hold() != Hold::Admin => record.set_hold(Hold::User),
                Some(false) => record.set_hold(Hold::None),
                _ => {}
            }
        });
        if patch.name.is_some() {
            self.dependents.name_freed(job);
        }
        if new_dependencies || patch.name.is_some() {
            self.settle_new_dependencies(id);
        }
        Ok(())
    }
}

fn time_limit(job: &Job) -> Seconds {
    let asked = || Some(job.shape.as_ref()?.likely_route()?.terms.time_limit);
    job.placement().map(|placement| placement.time_limit).or_else(asked).unwrap_or(UNLIMITED)
}

fn changed_limit(job: &Job, change: i64) -> Result<Seconds, pb::Refusal> {
    let limit = time_limit(job);
    if limit == UNLIMITED {
        return Err(Cause::InvalidTimeLimit.because("the job has no time limit to add to or take from"));
    }
    let changed = Seconds::try_from(i64::from(limit).saturating_add(change)).ok();
    changed
        .filter(|limit| (1..UNLIMITED).contains(limit))
        .ok_or_else(|| Cause::InvalidTimeLimit.because("the change would put the time limit out of range"))
}

/// Whether the patch sets anything but what a running job may change.
fn affects_placement(patch: &pb::JobRequest) -> bool {
    let rest = pb::JobRequest {
        name: None,

        wckey: None,
        comment: None,
        admin_comment: None,
        time_limit: None,
        nice: None,
        priority: None,
        hold: None,
        requeue: None,
        mail_user: None,
        mail_type: None,
        ..patch.clone()
    };
    rest != pb::JobRequest::default()
}

fn check_rights(actor: &Actor, job: &Job, patch: &pb::JobRequest) -> Result<(), pb::Refusal> {
    if patch.array.is_some() || !patch.arguments.is_empty() || !patch.components.is_empty() {
        return Err(Cause::NotSupported.because("a job's array indices, arguments and components cannot be changed"));
    }
    if patch.kind.is_some() {
        return Err(Cause::NotSupported.because("whether a job is a batch job cannot be changed"));
    }
    if job.state() != JobState::Pending {
        if affects_placement(patch) {
            return Err(Cause::JobNotPending.into());
        }
        if patch.time_limit.is_some_and(|limit| limit > time_limit(job)) {
            actor.require_operator("raise the time limit of a running job")?;
        }
    }
    if patch.admin_comment.is_some() {
        actor.require_operator("set the administrator's comment")?;
    }
    if patch.sharing.is_some() {
        actor.require_operator("change whether a job shares its nodes")?;
    }
    if patch.hold == Some(false) && job.record.hold() == Hold::Admin {
        actor.require_operator("release a job that an administrator held")?;
    }
    Ok(())
}

fn merge_request(request: &mut pb::JobRequest, patch: &pb::JobRequest) {
    // Protobuf's merge replaces each field that is set, and these bytes were only just encoded.
    request.merge(patch.encode_to_vec().as_slice()).ok();
    request.memory = patch.memory.or(request.memory);
    for text in [
        &mut request.account,
        &mut request.qos,
        &mut request.reservation,
        &mut request.wckey,
        &mut request.comment,
        &mut request.admin_comment,
        &mut request.partitions,
        &mut request.required_nodes,
        &mut request.excluded_nodes,
        &mut request.constraint,
        &mut request.preferred,
        &mut request.gres_per_node,
        &mut request.gres_per_job,
        &mut request.gres_per_task,
        &mut request.gres_per_socket,
        &mut request.licenses,
        &mut request.dependency,
    ] {
        text.take_if(|text| text.is_empty());
    }
}

fn merge_parsed(parsed: &mut pb::ParsedRequest, patch: pb::ParsedRequest) {
    let old = std::mem::take(parsed);
    *parsed = pb::ParsedRequest {
        partitions: patch.partitions.or(old.partitions),
        required_nodes: patch.required_nodes.or(old.required_nodes),
        excluded_nodes: patch.excluded_nodes.or(old.excluded_nodes),
        constraint: patch.constraint.or(old.constraint),
        preferred: patch.preferred.or(old.preferred),
        gres_per_node: patch.gres_per_node.or(old.gres_per_node),
        gres_per_job: patch.gres_per_job.or(old.gres_per_job),
        gres_per_task: patch.gres_per_task.or(old.gres_per_task),
        gres_per_socket: patch.gres_per_socket.or(old.gres_per_socket),
        licenses: patch.licenses.or(old.licenses),
        dependency: old.dependency,
        array: None,
        components: Vec::new(),
    };
}
