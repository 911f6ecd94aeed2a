//! What a replay is judged by. docs/replay.md defines each figure.

use std::collections::BTreeMap;

use itertools::Itertools;
use muster_proto::pb::EndCause;
use muster_proto::{Seconds, Timestamp};
use serde::Serialize;

use crate::accounts::user_of;
use crate::agents::EndedRun;
use crate::omissions::Omissions;
use crate::trace::Job;

/// A shorter run counts as this long, or the shortest jobs would decide the mean slowdown.
const SLOWDOWN_BOUND: Seconds = 10;
const PERIODS: i64 = 200;
const HOUR: f64 = 3600.0;

#[derive(Debug, Serialize)]
pub struct Figures {
    pub configuration: String,
    /// On the nodes in service.
    pub cpus: u64,
    /// From the first arrival to the last end.
    pub span_seconds: i64,
    #[serde(flatten)]
    pub overall: Summary,
    pub reached_a_limit: u64,
    pub preemptions: Preemptions,
    pub refused: Omissions,
    pub never_started: Omissions,
    pub notes: Vec<String>,
    /// These two have the largest consumer first.
    pub by_user: Vec<Group>,
    pub by_partition: Vec<Group>,
    pub by_size: Vec<Group>,
    #[serde(skip)]
    pub(crate) course: Vec<Period>,
}

/// Of some jobs that ran to their ends.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Summary {
    pub jobs: u64,
    pub cpu_hours: f64,
    /// From 0 to 1.
    pub utilisation: f64,
    pub mean_wait_seconds: f64,
    pub median_wait_seconds: u64,
    pub p95_wait_seconds: u64,
    pub longest_wait_seconds: u64,
    pub mean_bounded_slowdown: f64,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Group {
    pub name: String,
    #[serde(flatten)]
    pub summary: Summary,
}

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Preemptions {
    pub requeued: u64,
    pub cancelled: u64,
    pub suspended: u64,
    pub lost_cpu_hours: f64,
}

/// Means over one of the equal parts of the span.
#[derive(Clone, Debug, Default)]
pub(crate) struct Period {
    pub middle_day: f64,
    pub utilisation: f64,
    pub waiting_jobs: f64,
}

struct Served<'a> {
    job: &'a Job,
    partition: usize,
    cpus: u32,
    seconds: Seconds,
    wait: u64,
}

/// What holds from `since` on.
struct Sample {
    since: Timestamp,
    busy_cpus: u64,
    waiting_jobs: u64,
}

#[derive(Default)]
pub(crate) struct Ledger<'a> {
    configuration: String,
    cpus: u64,
    begin: Timestamp,
    end: Timestamp,
    served: Vec<Served<'a>>,
    /// Each with its CPUs in service.
    partitions: Vec<(String, u64)>,
    samples: Vec<Sample>,
    reached_a_limit: u64,
    preemptions: Preemptions,
    pub refused: Omissions,
    pub never_started: Omissions,
    pub notes: Vec<String>,
}

fn cpu_hours(cpus: u32, seconds: Seconds) -> f64 {
    f64::from(cpus) * f64::from(seconds) / HOUR
}

fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// 1, 2-4, 5-16, 17-64 and so on, each by its upper end.
fn size_class(cpus: u32) -> u64 {
    std::iter::successors(Some(1), |most| Some(most * 4)).find(|&most| u64::from(cpus) <= most).unwrap_or(1)
}

impl<'a> Ledger<'a> {
    pub fn new(
        configuration: String,
        cpus: u64,
        partitions: Vec<(String, u64)>,
        begin: Timestamp,
        notes: Vec<String>,
    ) -> Self {
        Self { configuration, cpus, partitions, begin, end: begin, notes, ..Self::default() }
    }

    pub fn count(&mut self, job: &'a Job, run: &EndedRun, now: Timestamp) {
        self.end = now;
        self.preemptions.suspended += u64::from(run.suspensions);
        if run.cause == EndCause::Preempted {
            let count = if run.is_requeued { &mut self.preemptions.requeued } else { &mut self.preemptions.cancelled };
            *count += 1;
            self.preemptions.lost_cpu_hours += cpu_hours(run.cpus, run.seconds);
            return;
        }
        self.reached_a_limit += u64::from(run.cause == EndCause::TimeLimit);
        let partition = self.partitions.iter().position(|(name, _)| *name == run.partition).expect("it ran in one");
        let wait = (now - job.arrival - i64::from(run.seconds)).unsigned_abs();
        self.served.push(Served { job, partition, cpus: run.cpus, seconds: run.seconds, wait });
    }

    pub fn sample(&mut self, since: Timestamp, busy_cpus: u64, waiting_jobs: u64) {
        if self.samples.last().is_none_or(|last| (last.busy_cpus, last.waiting_jobs) != (busy_cpus, waiting_jobs)) {
            self.samples.push(Sample { since, busy_cpus, waiting_jobs });
        }
    }

    fn summary(&self, jobs: &[&Served], cpus: u64) -> Summary {
        let waits = jobs.iter().map(|each| each.wait).sorted_unstable().collect_vec();
        let percentile =
            |percent: usize| waits.get((waits.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or(0);
        let total = |figure: fn(&Served) -> f64| jobs.iter().fold(0.0, |sum, each| sum + figure(each));
        let slowdown = |each: &Served| {
            ((each.wait as f64 + f64::from(each.seconds)) / f64::from(each.seconds.max(SLOWDOWN_BOUND))).max(1.0)
        };
        let used = total(|each| cpu_hours(each.cpus, each.seconds));
        Summary {
            jobs: jobs.len() as u64,
            cpu_hours: used,
            utilisation: ratio(used, cpus as f64 * (self.end - self.begin) as f64 / HOUR),
            mean_wait_seconds: ratio(total(|each| each.wait as f64), jobs.len() as f64),
            median_wait_seconds: percentile(50),
            p95_wait_seconds: percentile(95),
            longest_wait_seconds: percentile(100),
            mean_bounded_slowdown: ratio(total(slowdown), jobs.len() as f64),
        }
    }

    /// In the order of the keys. `name` also gives the CPUs that the group could have used.
    fn groups<K: Ord>(&self, key: impl Fn(&Served<'a>) -> K, name: impl Fn(K) -> (String, u64)) -> Vec<Group> {
        let mut groups = BTreeMap::<K, Vec<&Served>>::new();
        self.served.iter().for_each(|each| groups.entry(key(each)).or_default().push(each));
        let named = groups.into_iter().map(|(key, jobs)| (name(key), jobs));
        named.map(|((name, cpus), jobs)| Group { name, summary: self.summary(&jobs, cpus) }).collect()
    }

    fn course(&self) -> Vec<Period> {
        let length = ((self.end - self.begin) / PERIODS).max(1);
        let period = |from: Timestamp| {
            let until = (from + length).min(self.end);
            let first = self.samples.partition_point(|sample| sample.since <= from).saturating_sub(1);
            let samples = self.samples[first..].iter().take_while(|sample| sample.since < until);
            let ends = samples.clone().skip(1).map(|sample| sample.since).chain([until]);
            let mut mean =
                Period { middle_day: ((from + until) / 2 - self.begin) as f64 / HOUR / 24.0, ..Period::default() };
            for (sample, end) in samples.zip(ends) {
                let weight = (end - sample.since.max(from)) as f64 / (until - from) as f64;
                mean.utilisation += weight * ratio(sample.busy_cpus as f64, self.cpus as f64);
                mean.waiting_jobs += weight * sample.waiting_jobs as f64;
            }
            mean
        };
        (self.begin..=self.end - length).step_by(length as usize).map(period).collect()
    }

    pub fn figures(self) -> Figures {
        let largest_first = |groups: Vec<Group>| {
            groups.into_iter().sorted_by(|a, b| b.summary.cpu_hours.total_cmp(&a.summary.cpu_hours)).collect()
        };
        let sizes = |most: u64| if most == 1 { "1".into() } else { format!("{}-{most}", most / 4 + 1) };
        Figures {
            overall: self.summary(&self.served.iter().collect_vec(), self.cpus),
            by_user: largest_first(self.groups(|each| user_of(each.job), |name| (name.into(), self.cpus))),
            by_partition: largest_first(self.groups(|each| each.partition, |at| self.partitions[at].clone())),
            by_size: self.groups(|each| size_class(each.job.cpus), |most| (sizes(most), self.cpus)),
            course: self.course(),
            span_seconds: self.end - self.begin,
            configuration: self.configuration,
            cpus: self.cpus,
            reached_a_limit: self.reached_a_limit,
            preemptions: self.preemptions,
            refused: self.refused,
            never_started: self.never_started,
            notes: self.notes,
        }
    }
}
