//! A job in memory: its record, its encoded specification, and the little of that which
//! scheduling reads often.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use muster_proto::{JobId, NORMAL_QOS, Seconds, Timestamp, UNLIMITED, pb};
use prost::Message;

use crate::accounts::Patron;
use crate::mail_types::MailTypes;
use crate::occupancy::Booking;
use crate::shape::Shape;

#[derive(Clone, Debug)]
pub struct Job {
    pub record: pb::JobRecord,
    pub(crate) encoded_spec: Bytes,
    /// None if the request has become invalid under a new configuration.
    pub shape: Option<Arc<Shape>>,
    pub uid: u32,
    pub name: Arc<str>,
    pub patron: Patron,
    /// 0 for none.
    pub reservation: u64,
    pub nice: i32,
    /// Set by an administrator.
    pub fixed_priority: Option<u32>,
    /// 0 for none. An `Option` would put every job in the allocator's next size class.
    pub(crate) deadline: Timestamp,
    /// The least time that it asked to run for, or 0: with `deadline`, its last start.
    pub(crate) least_time: Seconds,
    pub(crate) requeue: Option<bool>,
    /// It has a script, rather than an `srun` or `salloc` that waits for it.
    pub(crate) is_batch: bool,
    pub(crate) survives_node_loss: bool,
    pub(crate) mail: MailTypes,
}

impl Job {
    pub(crate) fn new(record: pb::JobRecord, spec: &pb::JobSpec, shape: Option<Arc<Shape>>) -> Self {
        Self::with_encoding(record, spec, spec.encode_to_vec().into(), shape)
    }

    pub(crate) fn with_encoding(
        record: pb::JobRecord,
        spec: &pb::JobSpec,
        encoded_spec: Bytes,
        shape: Option<Arc<Shape>>,
    ) -> Self {
        static NORMAL: LazyLock<Arc<str>> = LazyLock::new(|| NORMAL_QOS.into());
        let unset = pb::JobRequest::default();
        let request = spec.request.as_ref().unwrap_or(&unset);
        let limit = request.time_min.or(request.time_limit);
        Self {
            record,
            encoded_spec,
            uid: spec.owner.as_ref().map_or(0, |owner| owner.uid),
            name: request.name().into(),
            patron: Patron {
                association: spec.association,
                qos: request.qos.as_deref().filter(|&qos| qos != NORMAL_QOS).map_or_else(|| NORMAL.clone(), Into::into),
            },
            reservation: spec.reservation,
            nice: request.nice(),
            fixed_priority: request.priority.filter(|&priority| priority != 0),
            deadline: request.deadline(),
            least_time: limit.filter(|&limit| limit != UNLIMITED).unwrap_or(0),
            requeue: request.requeue,
            is_batch: request.kind() == pb::JobKind::Batch,
            survives_node_loss: request.survives_node_loss(),
            mail: MailTypes::of(request.mail_type()),
            shape,
        }
    }

    pub fn id(&self) -> JobId {
        JobId(self.record.id)
    }

    pub fn state(&self) -> pb::JobState {
        self.record.state()
    }

    /// Decodes the specification, which costs about a microsecond.
    pub fn spec(&self) -> pb::JobSpec {
        // `new` encoded it.
        pb::JobSpec::decode(self.encoded_spec.clone()).unwrap_or_default()
    }

    pub fn has_spec_of(&self, other: &Self) -> bool {
        self.encoded_spec == other.encoded_spec
    }

    pub fn array_id(&self) -> Option<JobId> {
        (self.record.array_id != 0).then_some(JobId(self.record.array_id))
    }

    /// The id that it was submitted under: its array's, its heterogeneous job's, or its own.
    pub fn origin(&self) -> JobId {
        self.array_id().unwrap_or(self.record.leader())
    }

    pub fn is_component(&self) -> bool {
        self.record.component.is_some()
    }

    /// How many jobs the record stands for.
    pub fn task_count(&self) -> u64 {
        self.record.tasks.as_ref().map_or(1, pb::TaskSet::len)
    }

    /// The run that holds resources now.
    pub fn run(&self) -> Option<&pb::Run> {
        self.record.run.as_deref().filter(|_| self.state().has_run())
    }

    pub fn run_id(&self) -> Option<pb::RunId> {
        self.run()?.id
    }

    pub fn placement(&self) -> Option<&pb::Placement> {
        self.run()?.placement.as_ref()
    }

    /// Those of its run, also where the node is done.
    pub fn shares(&self) -> &[pb::Share] {
        self.placement().map_or(&[], |placement| &placement.shares)
    }

    /// Whether its run goes on if the node of this share fails.
    pub(crate) fn outlives_share(&self, share: usize) -> bool {
        self.survives_node_loss && share > 0
    }

    /// The placement that a claim holds for it.
    pub fn claimed(&self) -> Option<&pb::Placement> {
        self.record.claim.as_ref()?.placement.as_ref()
    }

    pub fn suspension(&self) -> Option<&pb::Suspension> {
        self.run()?.suspension.as_ref()
    }

    /// Whether its run has been told to end, or has ended on some node. That includes a grace time.
    pub fn is_ending(&self) -> bool {
        self.run().is_some() && self.record.ending.is_some()
    }

    /// What its run books now with one of its shares, or would book if `resumed`.
    pub fn booking(&self, node: &pb::NodeConfig, share: usize, resumed: bool) -> Option<Booking> {
        let placement = self.placement()?;
        let share = placement.shares.get(share).filter(|share| !share.done)?;
        let mut booking = Booking::new(node, self.uid, placement, share);
        if self.suspension().is_some() && !resumed {
            booking.cpus = 0;
        }
        Some(booking)
    }

    /// The licenses that its run holds now.
    pub fn held_licenses(&self) -> &[pb::LicenseCount] {
        match self.placement() {
            Some(placement) if !self.suspension().is_some_and(|s| s.licenses_released) => &placement.licenses,
            _ => &[],
        }
    }

    /// When its run reaches the time limit, if it runs without a break from `now` on. None if it has
    /// no run or no limit.
    pub fn limit_reached(&self, now: Timestamp) -> Option<Timestamp> {
        let (run, limit) = (self.run()?, self.placement()?.time_limit);
        let paused = run.suspension.map_or(0, |suspension| (now - suspension.since).max(0));
        let from = if run.is_waiting() { now } else { run.started + i64::from(run.time_suspended) + paused };
        (limit != UNLIMITED).then(|| from + i64::from(limit))
    }

    /// The job must have ended by then.
    pub fn deadline(&self) -> Option<Timestamp> {
        (self.deadline != 0).then_some(self.deadline)
    }

    /// The last moment at which it could start and still meet its deadline.
    pub fn last_start(&self) -> Option<Timestamp> {
        Some(self.deadline()?.saturating_sub(self.least_time.max(1).into()))
    }

    pub(crate) fn stored(&self) -> pb::StoredJob {
        pb::StoredJob { record: Some(self.record.clone()), spec: self.encoded_spec.clone(), asked: None }
    }

    /// When the passing of time alone next changes it.
    pub(crate) fn due(&self) -> Option<Timestamp> {
        let record = &self.record;
        match self.state() {
            pb::JobState::Pending => (self.dependencies().iter().map(|clause| clause.met_at))
                .chain([record.not_before])
                .filter(|&time| time != 0)
                .chain(record.claim.as_ref().map(|claim| claim.expires))
                .chain(self.last_start().map(|time| time.saturating_add(1)))
                .min(),
            pb::JobState::Running => match &record.ending {
                Some(ending) => Some(ending.at + i64::from(ending.grace)),
                None => self.mail.next_warning(self.run()?).map(|(due, ..)| due),
            },
            _ => None,
        }
    }

    pub(crate) fn dependencies(&self) -> &[pb::Dependency] {
        self.record.dependencies.as_ref().map_or(&[], |dependencies| &dependencies.clauses)
    }
}
