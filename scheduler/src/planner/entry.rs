//! A waiting job, reduced to what decides its place in the queue.

use std::sync::Arc;

use muster_proto::pb::{self, JobState};
use muster_proto::{JobId, Timestamp};

use crate::accounts::Patron;
use crate::job::Job;
use crate::priority::{Credentials, waiting_since};
use crate::shape::ShapeKey;
use crate::state::State;

/// Breaks ties of priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seniority {
    since: Timestamp,
    origin: JobId,
    task: u32,
    pub job: JobId,
}

impl Seniority {
    pub const FIRST: Self = Self { since: Timestamp::MIN, origin: JobId::MIN, task: 0, job: JobId::MIN };
    pub const LAST: Self = Self { since: Timestamp::MAX, origin: JobId::MAX, task: u32::MAX, job: JobId::MAX };
}

/// Whose a job is, and on what terms.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Party {
    pub uid: u32,
    nice: i32,
    pub fixed_priority: Option<u32>,
    pub patron: Patron,
    /// With a heterogeneous job's leader: the lanes that its other components would have.
    pub others: Option<Vec<Entry>>,
}

impl Party {
    /// Sorts before every other of that owner's.
    pub fn first_of(uid: u32) -> Self {
        Self {
            uid,
            nice: i32::MIN,
            fixed_priority: None,
            patron: Patron { association: 0, qos: "".into() },
            others: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub party: Arc<Party>,
    pub shape: ShapeKey,
    pub seniority: Seniority,
}

impl Entry {
    /// A heterogeneous job has one, its leader's, while each of its components would.
    pub fn of(job: &Job, state: &State) -> Option<Self> {
        let mut own = Self::alone(job, state).filter(|_| job.record.is_leader())?;
        if job.is_component() {
            let lane = |other: &Arc<Job>| Some(Self { seniority: Seniority::FIRST, ..Self::alone(other, state)? });
            Arc::make_mut(&mut own.party).others =
                Some(state.components(job).skip(1).map(lane).collect::<Option<_>>()?);
        }
        Some(own)
    }

    /// None unless the record waits for nothing but resources, or its array's throttle.
    pub fn alone(job: &Job, state: &State) -> Option<Self> {
        let waits = job.state() == JobState::Pending && job.record.eligible != 0 && job.record.claim.is_none();
        let shape = job.shape.as_ref().filter(|shape| waits && shape.can_ever_run())?;
        let Job { uid, nice, fixed_priority, .. } = *job;
        Some(Self {
            party: Arc::new(Party { uid, nice, fixed_priority, patron: job.patron.clone(), others: None }),
            shape: ShapeKey::of(shape),
            seniority: Seniority {
                since: waiting_since(job, &state.site().priority).unwrap_or(0),
                origin: job.origin(),
                task: job.record.tasks.as_ref().and_then(pb::TaskSet::first).unwrap_or(0),
                job: job.id(),
            },
        })
    }

    pub fn id(&self) -> JobId {
        self.seniority.job
    }

    /// Itself, and then those of the other components.
    pub fn with_others(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.party.others.iter().flatten())
    }

    /// The same as the job's, without a look at the job.
    pub fn credentials(&self) -> Credentials<'_> {
        let Party { nice, fixed_priority, ref patron, .. } = *self.party;
        let Seniority { since, origin, .. } = self.seniority;
        Credentials { patron, nice, fixed_priority, origin, waiting_since: (since != 0).then_some(since) }
    }
}
