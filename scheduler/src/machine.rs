//! The state together with what only `apply` needs, and the few edits that every command is made of.
//! Going through these keeps the indexes, the store and the events in step.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use muster_proto::{JobId, Timestamp, pb};
use prost::Message;

use crate::accounts::Holder;
use crate::apply::blobs::Blobs;
use crate::apply::dependency::Dependents;
use crate::apply::requests::Requests;
use crate::apply::shapes::Shapes;
use crate::event::{Event, JobEvent};
use crate::job::Job;
use crate::keys;
use crate::state::State;

/// Changes to the store; None deletes.
pub(crate) type Writes = BTreeMap<Vec<u8>, Option<Bytes>>;

pub(crate) fn put(writes: &mut Writes, key: Vec<u8>, record: &impl Message) {
    writes.insert(key, Some(record.encode_to_vec().into()));
}

#[derive(Debug, Default)]
pub struct Machine {
    pub(crate) state: State,
    pub(crate) requests: Requests,
    pub(crate) blobs: Blobs,
    pub(crate) shapes: Shapes,
    pub(crate) dependents: Dependents,
    pub(crate) writes: Writes,
    /// Encoded only when the writes are taken, once however often they changed.
    pub(crate) changed_jobs: BTreeSet<JobId>,
    pub(crate) changed_meters: BTreeSet<Holder>,
    pub(crate) restaked_later: Option<JobId>,
    pub(crate) stored_cluster: pb::ClusterRecord,
    pub(crate) events: Vec<Event>,
}

impl Machine {
    pub fn state(&self) -> &State {
        &self.state
    }

    /// What the commands since the last call changed in the store, in order of key.
    pub fn take_writes(&mut self) -> Vec<(Vec<u8>, Option<Bytes>)> {
        for id in std::mem::take(&mut self.changed_jobs) {
            let stored = self.state.job(id).map(|job| job.stored().encode_to_vec().into());
            self.writes.insert(keys::numbered(keys::JOBS, id.0), stored);
        }
        for holder in std::mem::take(&mut self.changed_meters) {
            let record =
                self.state.meters.get(&holder).map(|meter| pb::UsageRecord::from(&**meter).encode_to_vec().into());
            self.writes.extend(keys::usage(&holder).map(|key| (key, record)));
        }
        if self.stored_cluster != self.state.cluster {
            self.stored_cluster = self.state.cluster;
            put(&mut self.writes, keys::CLUSTER.to_vec(), &self.state.cluster);
        }
        std::mem::take(&mut self.writes).into_iter().collect()
    }

    /// For a machine that has no store.
    pub fn discard_writes(&mut self) {
        self.changed_jobs.clear();
        self.changed_meters.clear();
        self.writes.clear();
    }

    /// What happened since the last call, in order.
    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.state.time()
    }

    pub(crate) fn job(&self, id: JobId) -> Option<Arc<Job>> {
        self.state.job(id).cloned()
    }

    /// Adds the job under the next id.
    pub(crate) fn insert_job(&mut self, mut job: Job, spec: &pb::JobSpec) -> JobId {
        job.record.id = self.state.cluster.next_job_id;
        self.state.cluster.next_job_id += 1;
        let id = job.id();
        refresh_eligibility(&mut job.record, self.now());
        self.state.index.add(&job);
        self.blobs.hold(spec);
        self.dependents.watch(&job);
        self.state.jobs.insert(id, Arc::new(job));
        self.restake(id, None);
        self.job_changed(id, JobEvent::Submitted);
        id
    }

    pub(crate) fn edit_job(&mut self, id: JobId, event: JobEvent, edit: impl FnOnce(&mut Job)) {
        let now = self.now();
        let stake = self.state.job(id).and_then(|job| self.state.counted_stake(job));
        let Some(job) = self.state.jobs.get_mut(&id) else { return };
        let job = Arc::make_mut(job);
        self.state.index.edit(job, |job| {
            edit(job);
            job.record.revision = job.record.revision.wrapping_add(1);
            refresh_eligibility(&mut job.record, now);
            if job.state() == pb::JobState::Completing {
                job.record.run.iter_mut().filter(|run| run.stopped == 0).for_each(|run| run.stopped = now);
            }
        });
        let shares = job.placement().into_iter().flat_map(|placement| &placement.shares);
        let nodes = shares.filter(|share| !share.done).map(|share| Event::Node(share.node.as_str().into()));
        self.events.extend(nodes);
        self.restake(id, stake);
        self.job_changed(id, event);
    }

    pub(crate) fn edit_run(&mut self, id: JobId, event: JobEvent, edit: impl FnOnce(&mut pb::Run)) {
        self.edit_job(id, event, |job| job.record.run.as_deref_mut().map_or((), edit));
    }

    /// For what no node needs to hear of. `edit_run` would tell all of a wide job's nodes about each of the others.
    pub(crate) fn edit_run_quietly(&mut self, id: JobId, edit: impl FnOnce(&mut pb::Run)) {
        let Some(job) = self.state.jobs.get_mut(&id) else { return };
        self.state.index.edit(Arc::make_mut(job), |job| job.record.run.as_deref_mut().map_or((), edit));
        self.job_changed(id, JobEvent::Changed);
    }

    /// Tells only that share's node.
    pub(crate) fn edit_share(&mut self, id: JobId, share: usize, edit: impl FnOnce(&mut pb::Share)) {
        let mut node = None;
        self.edit_run_quietly(id, |run| {
            if let Some(share) = run.placement.as_mut().and_then(|placement| placement.shares.get_mut(share)) {
                edit(share);
                node = Some(Event::Node(share.node.as_str().into()));
            }
        });
        self.events.extend(node);
    }

    pub(crate) fn job_changed(&mut self, id: JobId, event: JobEvent) {
        self.changed_jobs.insert(id);
        self.events.push(Event::Job(id, event));
    }

    pub(crate) fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut pb::NodeRecord)) {
        let Some(mut node) = self.state.node(name).cloned() else { return };
        edit(&mut node);
        if self.state.node(name) != Some(&node) {
            self.put_node(node);
        }
    }

    pub(crate) fn put_node(&mut self, node: pb::NodeRecord) {
        let name: Arc<str> = node.name.as_str().into();
        put(&mut self.writes, keys::named(keys::NODES, &node.name), &node);
        self.state.nodes.get(&name).into_iter().for_each(|old| self.state.index.list_node(old, false));
        self.state.index.list_node(&node, true);
        self.follow_outage(&node);
        if self.state.node(&name).is_some_and(|old| standing(old) != standing(&node)) {
            self.events.push(Event::NodeState(name.clone()));
        }
        self.state.nodes.insert(name.clone(), Arc::new(node));
        self.events.push(Event::Node(name));
    }

    pub(crate) fn put_array(&mut self, array: pb::ArrayRecord) {
        put(&mut self.writes, keys::numbered(keys::ARRAYS, array.id), &array);
        self.state.arrays.insert(JobId(array.id), array);
    }

    /// Gives these of a record's tasks a record of their own, unless they are all that it has. The
    /// rest keep its id, so an array's last task runs under the array's id, as in Slurm.
    pub(crate) fn detach(&mut self, id: JobId, tasks: Option<&pb::TaskSet>) -> JobId {
        let (Some(job), Some(tasks)) = (self.job(id), tasks) else { return id };
        let Some(rest) = job.record.tasks.as_ref().map(|all| all.difference(tasks)).filter(|rest| !rest.is_empty())
        else {
            return id;
        };
        let mut part = Job::clone(&job);
        part.record.tasks = Some(tasks.clone());
        self.edit_job(id, JobEvent::Changed, |job| job.record.tasks = Some(rest));
        self.insert_job(part, &job.spec())
    }
}

fn standing(node: &pb::NodeRecord) -> impl PartialEq {
    let power = (node.power_state(), node.power_wish());
    (node.report.is_some(), node.down, node.drain, node.silent, &node.reason, node.reboot, power)
}

fn refresh_eligibility(record: &mut pb::JobRecord, now: Timestamp) {
    if record.state() != pb::JobState::Pending {
        record.claim = None;
        return;
    }
    if record.not_before <= now {
        record.not_before = 0;
    }
    if record.hold() != pb::Hold::None || record.dependencies.is_some() || record.not_before != 0 {
        record.eligible = 0;
        record.claim = None;
    } else if record.eligible == 0 {
        // 0 means "not eligible", even on a virtual clock that starts there.
        record.eligible = now.max(1);
    }
}
