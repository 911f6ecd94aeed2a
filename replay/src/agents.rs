//! What the nodes would do: run each job for as long as the trace says, and obey at once. A job uses all of its grace
//! time, dies at the first signal after it, and starts from the beginning when requeued.

use std::collections::{BTreeMap, BTreeSet};

use muster_proto::pb::{self, EndCause, JobState, run_report::Kind};
use muster_proto::{JobId, Seconds, Timestamp, UNLIMITED};

use crate::cluster::Cluster;

/// One run, until its nodes are done.
struct Work {
    cpus: u32,
    /// The seconds after which it ends by itself, and why.
    length: Seconds,
    cause: EndCause,
    /// Up to `since`.
    done: Seconds,
    /// None while it is suspended.
    since: Option<Timestamp>,
    suspensions: u32,
}

impl Work {
    fn end(&self) -> Option<Timestamp> {
        Some(self.since? + i64::from(self.length - self.done))
    }
}

pub struct EndedRun {
    pub job: JobId,
    pub partition: String,
    pub cpus: u32,
    pub seconds: Seconds,
    pub suspensions: u32,
    pub cause: EndCause,
    pub is_requeued: bool,
}

#[derive(Default)]
pub struct Agents {
    runs: BTreeMap<JobId, Work>,
    ends: BTreeSet<(Timestamp, JobId)>,
    pub busy_cpus: u64,
    ended: Vec<EndedRun>,
}

impl Agents {
    pub fn run_count(&self) -> usize {
        self.runs.len()
    }

    pub fn next_end(&self) -> Option<Timestamp> {
        self.ends.first().map(|(at, _)| *at)
    }

    pub fn take_ended(&mut self) -> Vec<EndedRun> {
        std::mem::take(&mut self.ended)
    }

    pub fn end_due_runs(&mut self, cluster: &mut Cluster) {
        while let Some(&(_, id)) = self.ends.first().filter(|(at, _)| *at <= cluster.now) {
            self.end(cluster, id);
        }
    }

    /// Brings the job's run in line with the state. `run_time` is how long the job needs.
    pub fn follow(&mut self, cluster: &mut Cluster, id: JobId, run_time: Seconds) {
        let (state, now) = (cluster.state(), cluster.now);
        let Some(job) = state.job(id) else { return };
        let Some(placement) = job.placement() else { return };
        self.runs.entry(id).or_insert_with(|| {
            let allowed = placement.time_limit.saturating_add(state.site().over_time(&placement.partition));
            let cause = if allowed != UNLIMITED && run_time > allowed { EndCause::TimeLimit } else { EndCause::Exited };
            let cpus = placement.shares.iter().map(|share| share.cpus).sum();
            Work { cpus, length: run_time.min(allowed), cause, done: 0, since: None, suspensions: 0 }
        });
        match job.suspension().copied() {
            _ if job.state() == JobState::Completing => self.end(cluster, id),
            None => self.set_running(id, now, true),
            Some(suspension) if !suspension.confirmed => {
                self.set_running(id, now, false);
                self.runs.entry(id).and_modify(|work| work.suspensions += 1);
                report_everywhere(cluster, id, |_| Kind::Suspended(suspension.sequence));
            }
            Some(_) => {}
        }
    }

    fn set_running(&mut self, id: JobId, now: Timestamp, runs: bool) {
        let Some(work) = self.runs.get_mut(&id).filter(|work| work.since.is_some() != runs) else { return };
        if let Some(end) = work.end() {
            self.ends.remove(&(end, id));
            self.busy_cpus -= u64::from(work.cpus);
            (work.done, work.since) = (work.length - (end - now) as Seconds, None);
        } else {
            work.since = Some(now);
            self.ends.extend(work.end().map(|end| (end, id)));
            self.busy_cpus += u64::from(work.cpus);
        }
    }

    fn end(&mut self, cluster: &mut Cluster, id: JobId) {
        self.set_running(id, cluster.now, false);
        let (Some(work), Some(job)) = (self.runs.remove(&id), cluster.state().job(id)) else { return };
        let ending = job.record.ending.as_deref();
        self.ended.push(EndedRun {
            job: id,
            partition: job.placement().map(|placement| placement.partition.clone()).unwrap_or_default(),
            cpus: work.cpus,
            seconds: work.done,
            suspensions: work.suspensions,
            cause: ending.map_or(work.cause, pb::Ending::cause),
            is_requeued: ending.is_some_and(|ending| ending.requeue),
        });
        report_everywhere(cluster, id, |is_first| {
            Kind::Done(pb::RunDone {
                cause: work.cause.into(),
                exit: is_first.then(pb::Exit::default),
                ..Default::default()
            })
        });
    }
}

/// `report` is told whether the node is the run's first.
fn report_everywhere(cluster: &mut Cluster, id: JobId, report: impl Fn(bool) -> Kind) {
    let Some(job) = cluster.state().job(id) else { return };
    let Some(run) = job.run_id() else { return };
    let nodes: Vec<String> = job.shares().iter().map(|share| share.node.clone()).collect();
    for (position, node) in nodes.into_iter().enumerate() {
        cluster.report(node, run, report(position == 0));
    }
}
