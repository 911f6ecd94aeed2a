//! Gives a new cluster its epoch, and makes a restored state that of a new cluster.
//!
//! Nothing tells what the lost cluster did after the state was copied, nor whether the same copy was
//! restored before. So the epoch and the next job id are functions of the time.

use muster_proto::{Timestamp, pb};

use crate::keys;
use crate::machine::{Machine, put};
use crate::state::State;

/// No cluster is taken to use job ids faster than this, on average since it was founded or restored.
const JOB_IDS_PER_SECOND: u64 = 1000;
/// For a cluster too young to have an average.
const SPARE_JOB_IDS: u64 = 1_000_000;

pub struct Refounding {
    pub now: Timestamp,
    /// The only replica.
    pub founder: pb::ControllerConfig,
    /// In place of one that follows from the time. No lower than [`State::next_job_id`] is taken.
    pub first_job_id: Option<u64>,
    pub pause_reason: String,
}

impl State {
    /// When the cluster was founded or last restored, or 0 before its first configuration.
    pub fn epoch(&self) -> u32 {
        self.cluster.epoch
    }

    /// When it was founded.
    pub fn first_epoch(&self) -> u32 {
        self.cluster.first_epoch
    }

    pub fn next_job_id(&self) -> u64 {
        self.cluster.next_job_id
    }
}

impl Machine {
    /// Job ids and log indexes start again in every new cluster, so only this tells it from the last.
    pub(crate) fn found(&mut self) {
        let epoch = u32::try_from(self.now()).unwrap_or(u32::MAX).max(1);
        (self.state.cluster.first_epoch, self.state.cluster.epoch) = (epoch, epoch);
    }

    pub fn refound(&mut self, refounding: Refounding) {
        let Refounding { now, founder, first_job_id, pause_reason } = refounding;
        let (copied, now) = (self.now(), now.max(self.now()));
        let ids_since = |time: Timestamp| now.saturating_sub(time).unsigned_abs().saturating_mul(JOB_IDS_PER_SECOND);
        // The same whichever backup is restored, so it is also past what other restores have used.
        let founded = self.state.first_epoch().into();
        let by_age = ids_since(founded).saturating_add(self.state.site.jobs.first_job_id + SPARE_JOB_IDS);
        let cluster = &mut self.state.cluster;
        let by_time = by_age.max(cluster.next_job_id.saturating_add(ids_since(copied)));
        cluster.next_job_id = first_job_id.unwrap_or(by_time).min(u64::MAX / 2).max(cluster.next_job_id);
        cluster.epoch = u32::try_from(now).unwrap_or(u32::MAX).max(cluster.epoch.saturating_add(1));

        self.set_members(pb::Members { controllers: vec![founder], feature_level: 0 });
        let pause = pb::Pause { by_user: None, since: now, reason: pause_reason };
        put(&mut self.writes, keys::PAUSE.to_vec(), &pause);
        self.state.pause = Some(pause);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FOUNDED: Timestamp = 1_800_000_000;
    const DAY: Timestamp = 86_400;

    /// The epoch and the next job id after a restore of a copy with this epoch, time and next job id.
    fn restored(epoch: u32, time: Timestamp, next_job_id: u64, now: Timestamp) -> (u32, u64) {
        let mut machine = Machine::default();
        let first_epoch = FOUNDED as u32;
        machine.state.cluster = pb::ClusterRecord { epoch, first_epoch, time, next_job_id, ..Default::default() };
        let (founder, pause_reason) = Default::default();
        machine.refound(Refounding { now, founder, first_job_id: None, pause_reason });
        assert!(machine.state.pause().is_some());
        (machine.state.epoch(), machine.state.next_job_id())
    }

    #[test]
    fn a_later_restore_outranks_an_earlier_one_whichever_backup_it_takes() {
        let now = FOUNDED + 10 * DAY;
        let (epoch, id) = restored(0, FOUNDED + DAY, 500, now);
        assert_eq!((i64::from(epoch), id), (now, 865_000_000));
        let copies = [(0, FOUNDED + DAY, 500), (0, FOUNDED + 9 * DAY, 9000), (epoch, now + 30, id + 5)];
        for (its_epoch, time, next) in copies {
            assert_eq!(restored(its_epoch, time, next, now + 60), (epoch + 60, id + 60_000));
        }
    }

    #[test]
    fn nothing_goes_back_with_a_slow_clock_or_ids_that_are_far_ahead() {
        assert_eq!(restored(2_000_000_000, FOUNDED + 1, 7, 0), (2_000_000_001, 1_001_000));
        assert_eq!(restored(0, FOUNDED, 1 << 40, FOUNDED + 2).1, (1 << 40) + 2000);
    }
}
