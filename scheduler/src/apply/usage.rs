//! Keeping the tallies and the meters in step with the jobs, and what each `PriorityCalcPeriod` does to usage.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use jiff::tz::Offset;
use muster_proto::pb::{self, EndCause, QosFlag, UsageReset};
use muster_proto::{JobId, MILLION, Timestamp};

use crate::accounts::limits::Rules;
use crate::accounts::{Amounts, Holder, Meter, Stake, Tallies, decay_factor};
use crate::event::Event;
use crate::job::Job;
use crate::machine::Machine;
use crate::state::State;

const DEFAULT_CALC_PERIOD: i64 = 300;
const DAY: i64 = 24 * 3600;

/// A number that changes whenever such a period begins.
fn period_of(reset: UsageReset, time: Timestamp) -> i64 {
    let date = Offset::UTC.to_datetime(jiff::Timestamp::from_second(time).unwrap_or_default()).date();
    let month = i64::from(date.year()) * 12 + i64::from(date.month()) - 1;
    match reset {
        UsageReset::None | UsageReset::Now => 0,
        UsageReset::Daily => time / DAY,
        // 1970 began on a Thursday.
        UsageReset::Weekly => (time / DAY + 4) / 7,
        UsageReset::Monthly => month,
        UsageReset::Quarterly => month / 3,
        UsageReset::Yearly => month / 12,
    }
}

impl State {
    /// What the holder will have used by then, if its runs go on.
    pub(crate) fn usage(&self, holder: &Holder, now: Timestamp) -> Amounts {
        let Some(mut meter) = self.meters.get(holder).map(|meter| Meter::clone(meter)) else {
            return Amounts::default();
        };
        self.tallies.of(holder).inspect(|tally| meter.run(tally.rate(), now));
        meter.used
    }

    /// The job's stake as the tallies have it.
    pub(crate) fn counted_stake(&self, job: &Job) -> Option<Arc<Stake>> {
        self.tallies.counted(job.id()).cloned().or_else(|| self.stake(job).map(Arc::new))
    }

    pub(crate) fn recounted(&self) -> Tallies {
        let mut tallies = Tallies::default();
        let mut list = |job: &Job, stake| tallies.list((job.id(), 0), &Arc::new(stake), true);
        // Jobs that only wait are many, and those of one owner, patron and partition count alike.
        let mut waiting = BTreeMap::<_, (&Job, u64)>::new();
        for job in self.jobs().filter(|job| job.patron.association != 0) {
            match job.shape.as_ref().map(|shape| shape.routes()) {
                Some([route]) if job.state() == pb::JobState::Pending && job.claimed().is_none() => {
                    let alike = (job.uid, job.patron.association, route.terms.partition, &job.patron.qos);
                    waiting.entry(alike).or_insert((job, 0)).1 += job.task_count();
                }
                _ => self.stake(job).into_iter().for_each(|stake| list(job, stake)),
            }
        }
        for (job, submitted) in waiting.into_values() {
            self.stake(job).into_iter().for_each(|stake| list(job, Stake { submitted, ..stake }));
        }
        tallies
    }

    pub(crate) fn next_decay(&self) -> Option<Timestamp> {
        let period = Some(self.site.priority.calc_period).filter(|&period| period > 0);
        (!self.meters.is_empty()).then(|| self.cluster.decayed + period.map_or(DEFAULT_CALC_PERIOD, i64::from))
    }

    fn is_metered(&self, holder: &Holder) -> bool {
        match holder {
            Holder::Association(id) => self.directory.association(*id).is_some(),
            Holder::Qos(name) => self.directory.qos(name).is_some(),
            Holder::QosUser(..) | Holder::QosAccount(..) => false,
        }
    }

    fn decays(&self, holder: &Holder) -> bool {
        !matches!(holder, Holder::Qos(name) if self.directory.qos(name).is_some_and(|qos| qos.has(QosFlag::NoDecay)))
    }
}

impl Machine {
    /// Follows each change to a job. `before` is what it was counted as.
    pub(crate) fn restake(&mut self, id: JobId, before: Option<Arc<Stake>>) {
        if self.restaked_later == Some(id) {
            return;
        }
        let after = self.state.job(id).and_then(|job| self.state.stake(job)).map(Arc::new);
        if before == after {
            return;
        }
        for (stake, present) in [(before, false), (after, true)] {
            let Some(stake) = stake else { continue };
            if stake.holding.as_ref().is_some_and(|holding| !holding.rate.is_zero()) {
                stake.holders.iter().for_each(|holder| self.edit_meter(holder, |_| {}));
            }
            self.state.tallies.list((id, 0), &stake, present);
        }
    }

    /// Counts several edits of one job as one. `edits` must not read the tallies or the meters.
    pub(super) fn restake_once(&mut self, id: JobId, edits: impl FnOnce(&mut Self)) {
        let before = self.state.job(id).and_then(|job| self.state.counted_stake(job));
        self.restaked_later = Some(id);
        edits(self);
        self.restaked_later = None;
        self.restake(id, before);
    }

    /// Brings the meter up to date first.
    pub(super) fn edit_meter(&mut self, holder: &Holder, edit: impl FnOnce(&mut Meter)) {
        let (now, state) = (self.now(), &mut self.state);
        if !state.is_metered(holder) {
            return;
        }
        if state.meters.is_empty() {
            state.cluster.decayed = now;
        }
        let unused = || Arc::new(Meter { charged_until: now, ..Meter::default() });
        let meter = Arc::make_mut(state.meters.entry(holder.clone()).or_insert_with(unused));
        meter.run(state.tallies.of(holder).map_or(&Amounts::default(), |tally| tally.rate()), now);
        edit(meter);
        self.changed_meters.insert(holder.clone());
    }

    pub(super) fn drop_meter(&mut self, holder: &Holder) {
        if self.state.meters.remove(holder).is_some() {
            self.changed_meters.insert(holder.clone());
        }
    }

    /// Comes before a change to what the stakes depend on, other than their jobs; `recount` comes after.
    pub(super) fn settle_meters(&mut self) {
        self.state.meters.clone().keys().for_each(|holder| self.edit_meter(holder, |_| {}));
    }

    pub(super) fn recount(&mut self) {
        self.state.tallies = self.state.recounted();
        let running = self.state.tallies.iter().filter(|(_, tally)| !tally.rate().is_zero());
        for holder in running.map(|(holder, _)| holder.clone()).collect_vec() {
            self.edit_meter(&holder, |_| {});
        }
    }

    /// Sets a holder's `RawUsage`, and changes that of those above it by as much.
    pub(super) fn set_usage(&mut self, holder: &Holder, seconds: u64) {
        let raw = u128::from(seconds) * u128::from(MILLION);
        let old = self.state.usage(holder, self.now());
        let new = if seconds == 0 { Amounts::default() } else { Amounts { raw, ..old.clone() } };
        let holders = match holder {
            Holder::Association(id) => self.state.directory.chain(*id).map(|a| Holder::Association(a.id)).collect(),
            _ => vec![holder.clone()],
        };
        let was_ranked = self.state.meters.get(holder).map_or(0, |meter| meter.ranked);
        for holder in holders {
            self.edit_meter(&holder, |meter| {
                meter.used.combine(&old, u128::saturating_sub);
                meter.used.combine(&new, u128::saturating_add);
                meter.ranked = meter.ranked.saturating_sub(was_ranked).saturating_add(raw);
            });
        }
    }

    pub(super) fn reset_usage(&mut self) {
        self.age_usage(0);
    }

    pub(super) fn decay_usage(&mut self) {
        let (now, last, config) = (self.now(), self.state.cluster.decayed, &self.state.site.priority);
        if self.state.next_decay().is_none_or(|due| now < due) {
            return;
        }
        let is_reset = period_of(config.usage_reset(), last) != period_of(config.usage_reset(), now);
        self.age_usage(if is_reset { 0 } else { decay_factor(config.half_life, (now - last).unsigned_abs()) });
        self.stop_overspenders();
    }

    fn age_usage(&mut self, factor: u128) {
        for holder in self.state.meters.clone().keys() {
            let decays = self.state.decays(holder);
            self.edit_meter(holder, |meter| {
                if decays {
                    meter.used.decay(factor);
                }
                meter.ranked = meter.used.raw;
            });
            let is_idle = self.state.tallies.of(holder).is_none_or(|tally| tally.rate().is_zero());
            if is_idle && self.state.usage(holder, self.now()).is_zero() {
                self.drop_meter(holder);
            }
        }
        self.state.cluster.decayed = self.now();
        self.events.push(Event::Accounts);
    }

    /// Ends the runs whose `GrpTRESMins` or `GrpWall` has run out.
    fn stop_overspenders(&mut self) {
        let (state, now) = (&self.state, self.now());
        let is_budget = |limit: &pb::Limit| matches!(limit.kind(), pb::LimitKind::GrpTresMins | pb::LimitKind::GrpWall);
        let has_budget = |holder: &Holder| match holder {
            Holder::Association(id) => state.directory.association(*id).is_some_and(|a| a.limits.iter().any(is_budget)),
            Holder::Qos(name) => state.directory.qos(name).is_some_and(|qos| qos.limits.iter().any(is_budget)),
            Holder::QosUser(..) | Holder::QosAccount(..) => false,
        };
        let budgeted = state.tallies.iter().filter(|(holder, _)| has_budget(holder));
        let jobs: BTreeSet<JobId> = budgeted.flat_map(|(_, tally)| tally.jobs()).collect();
        let overspent = jobs.into_iter().filter_map(|id| {
            let job = state.job(id).filter(|job| !job.is_ending())?;
            let partition = state.site.partition_named(&job.placement()?.partition)?;
            Some((id, Rules::new(state, job, partition)?.exhausted(&job.run()?.tres(), now)?))
        });
        for (id, breach) in overspent.collect_vec() {
            let detail = format!("{} was reached", breach.reason());
            self.end(id, pb::Ending { detail, breach: Some(breach), ..self.ending(EndCause::TimeLimit) });
        }
    }
}
