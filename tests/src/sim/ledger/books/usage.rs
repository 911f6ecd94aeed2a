//! Each association's and QOS's usage is the sum over its runs, each second of which counts once.
//!
//! The sum is exact, unless the clock moves on within an entry that begins or ends a run, and that second may then
//! count or not. Decay is followed to within a thousandth of a second.

use std::collections::BTreeMap;

use muster_proto::pb::{self, JobState, QosFlag};

use super::directory::Directory;
use super::need::{MEASURES, RAW};
use super::rules::Group;
use super::{Queued, Step};
use crate::sim::accounting::Accounting;
use crate::sim::ledger::{Check, Ledger, Record};

const ROOT: Group = Group::Association(1);

/// In seconds, by [`MEASURES`].
type Amounts = [f64; MEASURES.len()];

fn place(measure: &str) -> usize {
    MEASURES.iter().position(|it| *it == measure).expect("the workload limits only what it measures")
}

/// Of each QOS, and of each association without those below it. So an account that moves takes its usage along.
#[derive(Clone, Default)]
pub struct Sums {
    own: BTreeMap<Group, Amounts>,
    /// Added to each answer, for the rounding of decay.
    margin: f64,
}

impl Sums {
    pub fn of(&self, group: &Group, measure: &str, directory: &Directory) -> f64 {
        let is_within = |part: &Group| match part {
            Group::Association(id) if *group == ROOT => directory.association(*id).is_some() || *part == ROOT,
            Group::Association(id) => directory.lineage(*id).any(|it| Group::Association(it.id) == *group),
            _ => part == group,
        };
        let parts = self.own.iter().filter(|(part, _)| is_within(part));
        parts.map(|(_, amounts)| amounts[place(measure)]).sum::<f64>() + self.margin
    }

    fn add(&mut self, group: Group, amounts: Amounts) {
        self.own.entry(group).or_default().iter_mut().zip(amounts).for_each(|(sum, amount)| *sum += amount);
    }

    fn charge(&mut self, job: &Queued, directory: &Directory, seconds: i64) {
        let (need, factor) = (job.need(0), directory.usage_factor(job.wish.qos()));
        let amounts = MEASURES.map(|measure| need.of(measure) * factor * seconds as f64);
        self.add(Group::Association(job.binding.association), amounts);
        job.wish
            .partition
            .qos()
            .into_iter()
            .chain([job.wish.qos()])
            .for_each(|it| self.add(Group::Qos(it.into()), amounts));
    }

    fn decay(&mut self, factor: f64, directory: &Directory) {
        for (group, amounts) in &mut self.own {
            if !matches!(group, Group::Qos(name) if directory.qos(name).is_some_and(|qos| qos.has(QosFlag::NoDecay))) {
                *amounts = amounts.map(|amount| amount * factor);
            }
        }
    }

    /// The workload sets only users' and QOS's usage. The account of a user who is deleted keeps theirs.
    fn follow(&mut self, step: &Step) {
        for pb::UsageSetting { qos, account, user, partition, raw } in &step.resets {
            let association = step.directories.iter().rev().find_map(|it| it.find(account, user, partition));
            let group = association.map_or_else(|| Group::Qos(qos.clone()), |it| Group::Association(it.id));
            let amounts = self.own.entry(group).or_default();
            if *raw == 0 {
                *amounts = Amounts::default();
            }
            amounts[place(RAW)] = *raw as f64;
        }
        let deleted = self.own.keys().filter_map(|group| {
            let &Group::Association(id) = group else { return None };
            let mut lineage = step.before.directory.lineage(id).map(|it| Group::Association(it.id));
            lineage.next().filter(|_| step.after.directory.association(id).is_none()).zip(lineage.next())
        });
        for (gone, heir) in deleted.collect::<Vec<_>>() {
            self.own.remove(&gone).into_iter().for_each(|amounts| self.add(heir.clone(), amounts));
        }
    }

    fn merged(&self, other: &Self, pick: fn(f64, f64) -> f64, margin: f64) -> Self {
        let both = self.own.keys().chain(other.own.keys()).map(|group| {
            let [one, other] = [self, other].map(|sums| sums.own.get(group).copied().unwrap_or_default());
            (group.clone(), std::array::from_fn(|place| pick(one[place], other[place])))
        });
        Self { own: both.collect(), margin }
    }
}

fn margin(accounting: Accounting) -> f64 {
    if accounting.half_life == 0 { 0.0 } else { 1e-3 }
}

/// The bounds of what has been used.
#[derive(Clone, Default)]
pub struct Spent {
    pub least: Sums,
    pub most: Sums,
}

#[derive(Default)]
pub struct Usage {
    spent: Spent,
    /// As the replicas last stored them.
    meters: BTreeMap<Group, pb::UsageRecord>,
}

impl Usage {
    pub fn most(&self, accounting: Accounting) -> Sums {
        Sums { margin: margin(accounting), ..self.spent.most.clone() }
    }
}

fn is_charged(job: &Queued) -> bool {
    job.record.state() == JobState::Running && job.run().is_some_and(|run| !run.is_waiting())
}

impl Ledger {
    /// Gives the bounds that held all through the entry.
    pub(super) fn charge(&mut self, step: &Step) -> Spent {
        let Step { before, after, began, accounting, .. } = step;
        let Usage { spent: Spent { least, most }, meters } = &mut self.books.usage;
        for job in before.jobs.values().filter(|job| *began > before.time && is_charged(job)) {
            least.charge(job, &before.directory, began - before.time);
            most.charge(job, &before.directory, began - before.time);
        }
        let mut opening = Spent { least: least.clone(), most: most.clone() };
        let decays = accounting.half_life > 0 && after.decayed > before.decayed && !meters.is_empty();
        let each_second = if decays { 1.0 - 0.693 / f64::from(accounting.half_life) } else { 1.0 };
        let factor = each_second.powf((after.decayed - before.decayed) as f64);

        // Each bound takes the entry's events in the order that is worst for it.
        let (span, is_calm) = (after.time - began, step.directories.len() == 1);
        let is_steady = |old: &Queued, job: &Queued| {
            let suspended = |job: &Queued| job.run().map(|run| run.time_suspended);
            is_calm && is_charged(old) && is_charged(job) && suspended(old) == suspended(job)
        };
        let steady: Vec<_> = step.stayed().filter(|&(old, job)| span > 0 && is_steady(old, job)).collect();
        steady.iter().for_each(|(_, job)| least.charge(job, &after.directory, span));
        least.follow(step);
        least.decay(factor, &after.directory);
        most.decay(factor, &after.directory);
        let mut possible: BTreeMap<u64, &Queued> = BTreeMap::new();
        possible.extend(step.written().filter(|(_, job)| job.record.runs > 0).map(|(_, job)| (job.record.id, job)));
        possible.extend(before.jobs.iter().filter(|(_, job)| is_charged(job)).map(|(id, job)| (*id, job.as_ref())));
        most.follow(step);
        for job in possible.into_values().filter(|_| span > 0) {
            step.directories.iter().for_each(|directory| most.charge(job, directory, span));
        }

        opening.least.decay(factor, &after.directory);
        let least = opening.least.merged(least, f64::min, -margin(*accounting));
        let most = opening.most.merged(most, f64::max, margin(*accounting));
        if decays {
            self.count("decays of usage");
        }
        Spent { least, most }
    }

    pub(super) fn check_meters(&mut self, step: &Step, records: &[Record]) {
        for record in records {
            let Record::Usage(group, meter) = record else { continue };
            let meters = &mut self.books.usage.meters;
            match meter {
                Some(meter) => meters.insert(group.clone(), pb::UsageRecord::clone(meter)),
                None => meters.remove(group),
            };
            if meter.as_ref().map_or(step.began, |meter| meter.charged_until) == step.after.time {
                self.check_meter(group, &step.after.directory);
            }
        }
    }

    fn check_meter(&mut self, group: &Group, directory: &Directory) {
        let Usage { spent: Spent { least, most }, meters } = &self.books.usage;
        let (meter, margin) =
            (meters.get(group).cloned().unwrap_or_default(), self.site.accounting.map_or(0.0, margin));
        let readings = MEASURES.map(|measure| {
            let shown = match measure {
                RAW => meter.raw,
                "" => meter.wall,
                tres => meter.tres.get(tres).copied(),
            };
            let shown = shown.map_or(0, u128::from) as f64 / 1e6;
            (measure, shown, least.of(group, measure, directory), most.of(group, measure, directory))
        });
        for (measure, shown, least, most) in readings {
            if !(least - margin..=most + margin).contains(&shown) {
                let cause =
                    format!("{group:?} is charged {shown} for {measure:?}, and its runs used {least} to {most}");
                self.fail(Check::Usage, cause);
            }
        }
        let is_exact = readings.iter().all(|(_, _, least, most)| least == most);
        self.count(if is_exact { "meters compared exactly" } else { "meters compared within bounds" });
    }

    /// Once nothing runs. It finds a meter that was not written when it should have been.
    pub(in crate::sim::ledger) fn check_final_usage(&mut self) {
        let (directory, usage) = (self.books.page.directory.clone(), &self.books.usage);
        let groups = usage.meters.keys().chain(usage.spent.most.own.keys()).chain([&ROOT]);
        for group in groups.cloned().collect::<Vec<_>>() {
            self.check_meter(&group, &directory);
        }
    }

    /// As `sshare` shows it once nothing runs, if nothing decays.
    pub fn check_shares(&mut self, shown: &[pb::ShareView]) {
        let decays = self.site.accounting.is_none_or(|it| it.half_life > 0);
        for view in shown.iter().filter(|_| !decays) {
            let group = Group::Association(view.association.as_ref().map_or(0, |it| it.id));
            let Spent { least, most } = &self.books.usage.spent;
            let [least, most] = [least, most].map(|sums| sums.of(&group, RAW, &self.books.page.directory) as u64);
            if !(least..=most).contains(&view.raw_usage) {
                let cause = format!("{group:?} is shown with {}, and its runs used {least} to {most}", view.raw_usage);
                self.fail(Check::Usage, cause);
            }
        }
    }

    /// The `RawUsage` of the QOS, in whole seconds.
    pub fn raw_usage(&self, qos: &str) -> u64 {
        self.books.usage.spent.most.of(&Group::Qos(qos.into()), RAW, &self.books.page.directory) as u64
    }
}
