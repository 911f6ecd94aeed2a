//! Jobs as commands see them.

use std::collections::BTreeMap;

use bytes::Bytes;
use muster_proto::{JobId, UNLIMITED, pb};
use prost::Message;

use crate::actor::Actor;
use crate::job::Job;
use crate::state::State;

/// What Slurm shows as the signal of a job that ran out of memory.
const OUT_OF_MEMORY_SIGNAL: i32 = 125;

/// The hashes under which a job's script and environment are stored.
#[derive(Clone, Debug)]
pub struct Payload {
    pub script: Bytes,
    pub environment: Bytes,
}

impl State {
    /// Without an outlook, which only the leader has.
    pub fn job_view(&self, id: JobId) -> Option<pb::JobView> {
        let job = self.job(id)?;
        let mut view =
            view(job.record.clone(), job.spec(), job.shape.as_ref().map(|shape| shape.footprint(&self.site)));
        view.array = job.array_id().and_then(|id| self.arrays.get(&id)).copied();
        let footprint = view.footprint.get_or_insert_default();
        footprint.requeue = self.may_requeue(job);
        if footprint.sharing() == pb::Sharing::Default {
            footprint.set_sharing(self.partition_of(job).map_or(pb::Sharing::Default, imposed_sharing));
        }
        Some(view)
    }

    /// Where it was placed or, until then, the partition that its footprint is for.
    fn partition_of(&self, job: &Job) -> Option<&pb::PartitionConfig> {
        match job.record.run.as_ref().and_then(|run| run.placement.as_ref()) {
            Some(placement) => self.site.partition_named(&placement.partition),
            None => Some(self.site.partition(job.shape.as_ref()?.likely_route()?.terms.partition)),
        }
    }

    /// For the job's owner or an administrator.
    pub fn payload(&self, actor: &Actor, id: JobId) -> Result<Payload, pb::Refusal> {
        actor.require_control(self, self.job(id).ok_or(pb::Cause::InvalidJobId)?)?;
        self.launch_payload(id).ok_or(pb::Cause::InvalidJobId.into())
    }

    /// For the node that runs the job.
    pub fn launch_payload(&self, id: JobId) -> Option<Payload> {
        let spec = self.job(id)?.spec();
        Some(Payload { script: spec.script_hash, environment: spec.environment_hash })
    }

    /// Whether a job, or every task of an array, has finished. None once it has left the queue.
    pub fn job_end(&self, id: JobId) -> Option<pb::JobEnd> {
        let finished = match self.index.arrays.get(&id) {
            Some(tally) => tally.unfinished == 0,
            None => self.job(id)?.state().is_finished(),
        };
        if !finished {
            return Some(pb::JobEnd::default());
        }
        let exits = self.records_under(id).filter_map(|job| exit(&job.record));
        Some(pb::JobEnd { finished, exit: exits.max_by_key(|exit| (exit.code, exit.signal)) })
    }
}

/// A script may exit with 0 after one of its processes ran out of memory, and that is no success.
fn exit(record: &pb::JobRecord) -> Option<pb::Exit> {
    match record.run.as_ref()?.exit {
        None | Some(pb::Exit { code: 0, signal: 0 }) if record.state() == pb::JobState::OutOfMemory => {
            Some(pb::Exit { code: 0, signal: OUT_OF_MEMORY_SIGNAL })
        }
        exit => exit,
    }
}

pub fn historic_end(record: &pb::JobRecord) -> pb::JobEnd {
    pb::JobEnd { finished: true, exit: exit(record) }
}

fn imposed_sharing(partition: &pb::PartitionConfig) -> pb::Sharing {
    match partition.over_subscribe() {
        pb::OverSubscribe::Exclusive => pb::Sharing::Exclusive,
        _ if partition.exclusive_user => pb::Sharing::ExclusiveUser,
        pb::OverSubscribe::Force if partition.share_count > 1 => pb::Sharing::Oversubscribe,
        _ => pb::Sharing::Default,
    }
}

/// A job from history.
pub fn historic_view(stored: pb::StoredJob) -> pb::JobView {
    let (record, spec) = (stored.record.unwrap_or_default(), pb::JobSpec::decode(stored.spec).unwrap_or_default());
    let array = spec.parsed.as_ref().and_then(|parsed| parsed.array.as_ref());
    let array =
        array.map(|array| pb::ArrayRecord { id: record.array_id, throttle: array.throttle, ..Default::default() });
    let asked = record.run.as_ref().and_then(|_| stored.asked.clone());
    pb::JobView { array, asked, ..view(record, spec, stored.asked) }
}

fn view(record: pb::JobRecord, spec: pb::JobSpec, asked: Option<pb::Footprint>) -> pb::JobView {
    let asked = asked.unwrap_or_else(|| as_written(&spec.request.clone().unwrap_or_default()));
    let footprint = match record.run.as_ref().and_then(|run| run.placement.as_ref()) {
        Some(placement) => as_placed(placement, asked),
        None => asked,
    };
    pb::JobView {
        record: Some(record),
        spec: Some(pb::JobSpec { script_hash: Bytes::new(), environment_hash: Bytes::new(), ..spec }),
        footprint: Some(footprint),
        ..Default::default()
    }
}

/// For a request that the configuration can no longer make sense of.
fn as_written(request: &pb::JobRequest) -> pb::Footprint {
    let nodes = request.min_nodes.unwrap_or(1);
    let (tasks, cpus_per_task) = (request.tasks.unwrap_or(nodes), request.cpus_per_task.unwrap_or(1));
    pb::Footprint {
        nodes,
        tasks,
        cpus: tasks.saturating_mul(cpus_per_task),
        min_cpus_per_node: cpus_per_task,
        memory: request.memory,
        sharing: request.sharing().into(),
        time_limit: request.time_limit.unwrap_or(UNLIMITED),
        ..Default::default()
    }
}

fn as_placed(placement: &pb::Placement, asked: pb::Footprint) -> pb::Footprint {
    let shares = &placement.shares;
    let total = |of: fn(&pb::Share) -> u64| shares.iter().map(of).fold(0, u64::saturating_add);
    let count = |of| total(of).try_into().unwrap_or(u32::MAX);
    let mut gres = BTreeMap::<(&String, &String), u64>::new();
    for share in shares.iter().flat_map(|share| &share.gres) {
        let sum = gres.entry((&share.name, &share.model)).or_default();
        *sum = sum.saturating_add(share.count);
    }
    let booked_memory = total(|share| share.memory);
    pb::Footprint {
        nodes: count(|_| 1),
        cpus: count(|share| share.cpus.into()),
        tasks: count(|share| share.tasks.into()),
        total_memory: if booked_memory > 0 { booked_memory } else { asked.total_memory },
        gres: (gres.into_iter())
            .map(|((name, model), count)| pb::GresCount { name: name.clone(), model: model.clone(), count })
            .collect(),
        time_limit: placement.time_limit,
        ..asked
    }
}
