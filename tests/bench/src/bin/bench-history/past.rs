//! Makes up a year of jobs. Each is a real job's record with other ids, times, names and figures, and gets its keys
//! from the code that `apply` uses.

use std::collections::BTreeSet;

use muster_bench::watch;
use muster_proto::{JobId, Timestamp, pb};
use muster_raft::Edits;
use muster_scheduler::{history, keys};
use prost::Message;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

pub const FIRST_ID: u64 = 100;
pub const DAY: i64 = 24 * 3600;
const YEAR: i64 = 365 * DAY;
const USERS: u32 = 1000;
const FIRST_UID: u32 = 200_000;
const NODES: u32 = 2000;
const ARRAY_TASKS: u32 = 50;
/// The benchmark's own user submits every so many of the jobs and arrays.
const OWN_EVERY: u64 = 20;
const ARRAY_EVERY: u64 = 101;
const BATCH_JOBS: u64 = 5000;

pub struct Model {
    pub record: pb::JobRecord,
    pub spec: pb::JobSpec,
    pub asked: Option<pb::Footprint>,
    /// For each of its nodes.
    pub steps: Vec<pb::NodeSteps>,
}

impl Model {
    /// Its own and its steps'.
    fn lines(&self) -> u64 {
        let steps: BTreeSet<_> = self.steps.iter().flat_map(|node| &node.steps).map(|step| step.id).collect();
        1 + steps.len() as u64
    }
}

/// A job or an array, and the lines that `sacct` has for it.
#[derive(Clone, Copy)]
pub struct Sample {
    pub id: u64,
    pub lines: u64,
}

/// What has been made so far, with what `sacct` must show of it.
pub struct Past {
    models: Vec<Model>,
    random: StdRng,
    total: u64,
    made: u64,
    submissions: u64,
    /// Just before the first real job.
    pub end: Timestamp,
    pub lines: u64,
    pub last_day_lines: u64,
    pub own_last_day_lines: u64,
    pub jobs: Vec<Sample>,
    pub arrays: Vec<Sample>,
}

impl Past {
    pub fn new(models: Vec<Model>, total: u64) -> Self {
        Self {
            end: models[0].record.submitted - 1,
            models,
            random: StdRng::seed_from_u64(1),
            total,
            made: 0,
            submissions: 0,
            lines: 0,
            last_day_lines: 0,
            own_last_day_lines: 0,
            jobs: Vec::new(),
            arrays: Vec::new(),
        }
    }

    /// None once there are so many jobs.
    pub fn next_batch(&mut self, jobs: u64) -> Option<Edits> {
        watch::check_interrupts();
        let (mut edits, until) = (Edits::new(), jobs.min(self.made + BATCH_JOBS));
        while self.made < until {
            self.submit(jobs, &mut edits);
        }
        (!edits.is_empty()).then_some(edits)
    }

    fn submit(&mut self, most_jobs: u64, edits: &mut Edits) {
        self.submissions += 1;
        let (model, is_own) =
            (self.random.random_range(0..self.models.len()), self.submissions.is_multiple_of(OWN_EVERY));
        let is_array = self.submissions.is_multiple_of(ARRAY_EVERY) && self.made + u64::from(ARRAY_TASKS) <= most_jobs;
        let (spec, first_id) = (self.spec(model, is_own), FIRST_ID + self.made);
        let submitted = self.end - YEAR + (self.made * YEAR as u64 / self.total) as i64;
        let (count, lines) = (if is_array { ARRAY_TASKS } else { 1 }, self.models[model].lines());
        for task in 1..=count {
            let mut record = pb::JobRecord { id: first_id, submitted, runs: 0, ..self.models[model].record.clone() };
            if is_array {
                // The last task has the array's id.
                record.id += u64::from(task % count);
                (record.array_id, record.tasks) = (first_id, Some(pb::TaskSet::single(task)));
            }
            if self.random.random_ratio(1, 50) {
                self.run(model, &mut record, &spec, true, edits);
                (record.submitted, record.restarts) = (record.ended, 1);
            }
            self.run(model, &mut record, &spec, false, edits);
            let recent_lines = if record.ended >= self.end - DAY { lines } else { 0 };
            self.last_day_lines += recent_lines;
            self.own_last_day_lines += if is_own { recent_lines } else { 0 };
        }
        let sample = Sample { id: first_id, lines: lines * u64::from(count) };
        if is_array { &mut self.arrays } else { &mut self.jobs }.push(sample);
        (self.made, self.lines) = (self.made + u64::from(count), self.lines + sample.lines);
    }

    fn spec(&mut self, model: usize, is_own: bool) -> pb::JobSpec {
        let mut spec = self.models[model].spec.clone();
        let (user, case) = (self.random.random_range(0..USERS), self.random.random::<u32>());
        if !is_own {
            let (name, group) = (format!("user{user}"), format!("lab{}", user / 10));
            spec.owner = Some(pb::User { uid: FIRST_UID + user, gid: FIRST_UID + user / 10, name, group });
        }
        let request = spec.request.get_or_insert_default();
        request.name = Some(format!("case-{case:08x}"));
        request.account = Some(format!("project{}", user / 10));
        request.work_dir = Some(format!("/scratch/user{user}/study-{}/case-{case:08x}", case % 97));
        request.submit_line = Some(format!("{} --seed {}", request.submit_line(), self.random.random::<u64>()));
        spec
    }

    /// Gives the record its next run, and writes that. Most are short, and one in a thousand takes weeks.
    fn run(&mut self, model: usize, record: &mut pb::JobRecord, spec: &pb::JobSpec, requeued: bool, edits: &mut Edits) {
        let (model, random) = (&self.models[model], &mut self.random);
        let longest = match random.random_range(0..1000) {
            0 => 42 * DAY,
            1..50 => 3 * DAY,
            50..400 => DAY / 4,
            _ => 1200,
        };
        let started = self.end.min(record.submitted + random.random_range(0..1800));
        let ended = self.end.min(started + random.random_range(1..longest));
        (record.eligible, record.ended, record.runs) = (record.submitted, ended, record.runs + 1);
        record.ending.iter_mut().for_each(|ending| (ending.at, ending.requeue) = (ended, requeued));
        let run = record.run.as_deref_mut().expect("a model has run");
        run.id.iter_mut().for_each(|id| (id.job, id.number) = (record.id, record.runs));
        (run.started, run.stopped) = (started, ended);
        let shares = run.placement.iter_mut().flat_map(|placement| &mut placement.shares);
        let first_node = random.random_range(0..NODES) as usize;
        for (position, (share, steps)) in shares.zip(&model.steps).enumerate() {
            share.node = format!("node{:04}", first_node + position);
            let mut steps = pb::NodeSteps { node: share.node.clone(), ..steps.clone() };
            for step in &mut steps.steps {
                let usage = step.usage.get_or_insert_default();
                (usage.user_cpu_ms, usage.peak_memory) =
                    (random.random_range(0..1 << 28), random.random_range(0..1 << 32));
                (step.started, step.ended) = (started, ended);
            }
            edits.push((keys::node_steps(JobId(record.id), record.runs, position), Some(steps.encode_to_vec().into())));
        }
        let (uid, spec) = (spec.owner.as_ref().map_or(0, |owner| owner.uid), spec.encode_to_vec().into());
        let stored = pb::StoredJob { record: Some(record.clone()), spec, asked: model.asked.clone() };
        edits.extend(history::writes(&stored, uid, requeued).into_iter().map(|(key, value)| (key, Some(value))));
    }

    /// `sacct`'s options for the last so many seconds.
    pub fn period(&self, seconds: i64) -> [String; 2] {
        let style = muster_slurm::output::text::Style::new(0, jiff::tz::TimeZone::UTC);
        [("starttime", self.end - seconds), ("endtime", self.end)]
            .map(|(option, time)| format!("--{option}={}", style.instant(time, "")))
    }
}
