//! Each submission as its client meant it, and the ids that it has shown up under.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::{Check, Ledger, Ticket};
use crate::sim::site::Partition;
use crate::sim::standin::clock::now;

#[derive(Clone)]
pub struct Wish {
    pub partition: Partition,
    pub nodes: u32,
    pub on_node: Option<&'static str>,
    /// These three are for each node.
    pub cpus: u32,
    pub memory: u64,
    pub gpus: u64,
    pub license: Option<(&'static str, u64)>,
    /// An array's size and throttle.
    pub array: Option<(u32, u32)>,
    /// The name of the job that must complete first.
    pub after: Option<String>,
    pub may_requeue: bool,
    pub held: bool,
    pub work: Duration,
    /// How long it takes to die of a SIGTERM.
    pub lingers: Duration,
}

impl Default for Wish {
    fn default() -> Self {
        Self {
            partition: Partition::Steady,
            nodes: 1,
            on_node: None,
            cpus: 1,
            memory: 100,
            gpus: 0,
            license: None,
            array: None,
            after: None,
            may_requeue: true,
            held: false,
            work: Duration::from_millis(100),
            lingers: Duration::ZERO,
        }
    }
}

/// As the options of `sbatch`.
impl fmt::Display for Wish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { nodes, cpus, memory, gpus, work, .. } = self;
        let options = [
            Some(format!("-p {} -N{nodes} -c{cpus} --mem={memory}", self.partition.name())),
            self.on_node.map(|node| format!("-w {node}")),
            (*gpus > 0).then(|| format!("--gres=gpu:{gpus}")),
            self.license.map(|(name, count)| format!("-L {name}:{count}")),
            self.array.map(|(size, throttle)| format!("-a 0-{}%{throttle}", size - 1)),
            self.after.as_ref().map(|first| format!("-d afterok:{first}")),
            (!self.may_requeue).then(|| "--no-requeue".into()),
            self.held.then(|| "-H".into()),
        ];
        write!(f, "{}, works for {work:?}", options.into_iter().flatten().collect::<Vec<_>>().join(" "))
    }
}

/// A submission, and what clients have tried to do to it since.
pub struct Job {
    pub wish: Wish,
    pub id: Option<u64>,
    pub cancel_sent: bool,
    pub requeues_sent: u32,
    /// Under which id each task has been seen.
    ids: BTreeMap<Option<u32>, u64>,
    call: Ticket,
}

#[derive(Default)]
pub struct Jobs {
    /// Every submission has a name of its own.
    pub by_name: BTreeMap<String, Job>,
    pub(super) names: BTreeMap<u64, String>,
    pub(super) last_acknowledged: Duration,
}

impl Ledger {
    pub fn submitting(&mut self, name: &str, wish: Wish) {
        self.note(format_args!("submitting {name}: {wish}"));
        let call = self.histories.ids.call(name.to_owned());
        let job = Job { wish, id: None, cancel_sent: false, requeues_sent: 0, ids: BTreeMap::new(), call };
        self.jobs.by_name.insert(name.to_owned(), job);
    }

    pub fn job(&mut self, name: &str) -> &mut Job {
        self.jobs.by_name.get_mut(name).expect("every job was submitted by a client")
    }

    pub fn acknowledged(&mut self, name: &str, id: u64) {
        self.note_count("jobs acknowledged", format_args!("{name} is job {id}"));
        self.jobs.last_acknowledged = now();
        let job = self.job(name);
        job.id = Some(id);
        let (call, is_array) = (job.call, job.wish.array.is_some());
        self.histories.ids.answer(call, id);
        if is_array { self.claim_id(name, id) } else { self.seen(name, None, id) }
    }

    /// The job, or a task of it, has shown up under `id`.
    pub fn seen(&mut self, name: &str, task: Option<u32>, id: u64) {
        self.claim_id(name, id);
        let first = *self.job(name).ids.entry(task).or_insert(id);
        if first != id {
            self.fail(Check::Unique, format!("{name} is both job {first} and job {id}"));
        }
    }

    fn claim_id(&mut self, name: &str, id: u64) {
        let owner = self.jobs.names.entry(id).or_insert_with(|| name.to_owned()).clone();
        if owner != name {
            self.fail(Check::Unique, format!("job {id} is both {owner} and {name}"));
        }
    }
}
