//! Jobs as `squeue` shows them by default. Most differ only in their records and names, and those need no
//! look at their specifications.

use std::collections::BTreeMap;

use muster_proto::{Seconds, pb};

use crate::job::Job;
use crate::site::PartitionIndex;
use crate::state::State;

/// The rest of what a brief listing shows of a job.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Look {
    uid: u32,
    /// None once it is placed, when its record tells.
    partition: Option<PartitionIndex>,
    nodes: u32,
    cpus: u32,
    time_limit: Seconds,
    throttle: u32,
}

/// Numbers the looks of one listing.
#[derive(Default)]
pub struct Looks {
    numbers: BTreeMap<Look, u32>,
    user_names: BTreeMap<u32, String>,
    unsent: Vec<pb::JobView>,
}

impl Looks {
    /// Without an outlook. None for a job that needs a whole view.
    pub fn brief(&mut self, state: &State, job: &Job) -> Option<pb::BriefJob> {
        let (look, next) = (Look::of(state, job)?, self.numbers.len() as u32);
        let number = *self.numbers.entry(look).or_insert(next);
        if number == next {
            let name = self.user_names.entry(job.uid).or_insert_with(|| job.spec().owner.unwrap_or_default().name);
            self.unsent.push(look.view(state, name.clone()));
        }
        Some(pb::BriefJob { record: Some(job.record.clone()), name: (*job.name).into(), look: number, outlook: None })
    }

    /// Those that are new since the last call.
    pub fn take_new(&mut self) -> Vec<pb::JobView> {
        std::mem::take(&mut self.unsent)
    }
}

impl Look {
    fn of(state: &State, job: &Job) -> Option<Self> {
        let throttle = job.array_id().and_then(|id| state.arrays.get(&id)).map_or(0, |array| array.throttle);
        let (partition, nodes, cpus, time_limit) = match job.record.run.as_ref().and_then(|run| run.placement.as_ref())
        {
            Some(_) if job.state() == pb::JobState::Pending => return None,
            Some(pb::Placement { shares, time_limit, .. }) => {
                let cpus = shares.iter().map(|share| share.cpus).fold(0, u32::saturating_add);
                (None, shares.len() as u32, cpus, *time_limit)
            }
            None => {
                // Only the specification has several partitions in their owner's order.
                let shape = job.shape.as_ref()?;
                let [route] = shape.routes() else { return None };
                let pb::Footprint { nodes, cpus, time_limit, .. } = route.footprint(shape.demand());
                (Some(route.terms.partition), nodes, cpus, time_limit)
            }
        };
        Some(Self { uid: job.uid, partition, nodes, cpus, time_limit, throttle })
    }

    fn view(self, state: &State, user_name: String) -> pb::JobView {
        let Self { uid, partition, nodes, cpus, time_limit, throttle } = self;
        let partitions = partition.map(|index| pb::NameList { names: vec![state.site.partition(index).name.clone()] });
        let spec = pb::JobSpec {
            owner: Some(pb::User { uid, name: user_name, ..Default::default() }),
            parsed: Some(pb::ParsedRequest { partitions, ..Default::default() }),
            ..Default::default()
        };
        pb::JobView {
            spec: Some(spec),
            array: (throttle > 0).then(|| pb::ArrayRecord { throttle, ..Default::default() }),
            footprint: Some(pb::Footprint { nodes, cpus, time_limit, ..Default::default() }),
            ..Default::default()
        }
    }
}
