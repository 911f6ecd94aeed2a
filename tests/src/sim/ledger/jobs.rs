//! Each submission as its client meant it, and the ids that it has shown up under.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use muster_proto::NORMAL_QOS;
use muster_proto::pb::JobKind;

use super::{Check, Cue, Ledger, Ticket};
use crate::sim::site::{FIXED_LICENSE, Partition, VARIED_LICENSE};

#[derive(Clone)]
pub struct Wish {
    pub kind: JobKind,
    pub partition: Partition,
    pub account: Option<&'static str>,
    pub qos: Option<&'static str>,
    pub reservation: Option<String>,
    pub nodes: u32,
    pub on_node: Option<&'static str>,
    pub is_contiguous: bool,
    /// These three are for each node.
    pub cpus: u32,
    pub memory: u64,
    pub gpus: u64,
    pub license: Option<(&'static str, u64)>,
    /// As many of the other license would do as well.
    pub takes_either_license: bool,
    /// In seconds.
    pub time_limit: u32,
    /// An array's size and throttle.
    pub array: Option<(u32, u32)>,
    /// The name of the job that must complete first.
    pub after: Option<String>,
    pub may_requeue: bool,
    /// --no-kill
    pub survives_node_loss: bool,
    pub mail_type: Option<&'static str>,
    pub held: bool,
    pub work: Duration,
    /// How long it takes to die of a SIGTERM.
    pub lingers: Duration,
    /// After its work it runs out of memory.
    pub is_hog: bool,
    /// With which an allocation is released.
    pub exit_code: i32,
    /// With the leader of a heterogeneous job: its other component, which counts as a job by the name `follower_of` gives.
    pub follower: Option<Box<Wish>>,
}

impl Default for Wish {
    fn default() -> Self {
        Self {
            kind: JobKind::Batch,
            partition: Partition::Steady,
            account: None,
            qos: None,
            reservation: None,
            nodes: 1,
            on_node: None,
            is_contiguous: false,
            cpus: 1,
            memory: 100,
            gpus: 0,
            license: None,
            takes_either_license: false,
            time_limit: 300,
            array: None,
            after: None,
            may_requeue: true,
            survives_node_loss: false,
            mail_type: None,
            held: false,
            work: Duration::from_millis(100),
            lingers: Duration::ZERO,
            is_hog: false,
            exit_code: 0,
            follower: None,
        }
    }
}

impl Wish {
    pub fn qos(&self) -> &'static str {
        self.qos.unwrap_or(NORMAL_QOS)
    }

    pub fn licenses(&self) -> Option<String> {
        let (name, count) = self.license?;
        let other = if name == FIXED_LICENSE { VARIED_LICENSE } else { FIXED_LICENSE };
        Some(if self.takes_either_license {
            format!("{name}:{count}|{other}:{count}")
        } else {
            format!("{name}:{count}")
        })
    }
}

/// As a command line.
impl fmt::Display for Wish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { nodes, cpus, memory, gpus, work, time_limit, .. } = self;
        let command = match self.kind {
            JobKind::Batch => "sbatch",
            JobKind::Interactive => "srun",
            JobKind::Detached => "salloc --no-shell",
        };
        let options = [
            Some(format!("{command} -p {} -N{nodes} -c{cpus} --mem={memory} -t 0:{time_limit}", self.partition.name())),
            self.account.map(|account| format!("-A {account}")),
            self.qos.map(|qos| format!("-q {qos}")),
            self.reservation.as_ref().map(|name| format!("--reservation={name}")),
            self.on_node.map(|node| format!("-w {node}")),
            self.is_contiguous.then(|| "--contiguous".into()),
            (*gpus > 0).then(|| format!("--gres=gpu:{gpus}")),
            self.licenses().map(|licenses| format!("-L {licenses}")),
            self.array.map(|(size, throttle)| format!("-a 0-{}%{throttle}", size - 1)),
            self.after.as_ref().map(|first| format!("-d afterok:{first}")),
            (!self.may_requeue).then(|| "--no-requeue".into()),
            self.survives_node_loss.then(|| "--no-kill".into()),
            self.mail_type.map(|events| format!("--mail-type={events}")),
            self.held.then(|| "-H".into()),
            self.follower.as_ref().map(|follower| format!(": ({follower})")),
        ];
        write!(f, "{}, works for {work:?}", options.into_iter().flatten().collect::<Vec<_>>().join(" "))
    }
}

/// A submission, and what clients have tried to do to it since.
pub struct Job {
    pub wish: Wish,
    pub uid: u32,
    pub id: Option<u64>,
    pub cancel_sent: bool,
    pub requeues_sent: u32,
    pub suspend_sent: bool,
    pub update_sent: bool,
    /// Its srun or salloc has died.
    pub has_lost_holder: bool,
    /// It, or a task of it, has ended without completing, for a cause that was checked.
    pub is_excused: bool,
    /// Under which id each task has been seen.
    ids: BTreeMap<Option<u32>, u64>,
    call: Ticket,
}

#[derive(Default)]
pub struct Jobs {
    /// Every submission has a name of its own.
    pub by_name: BTreeMap<String, Job>,
    pub(super) names: BTreeMap<u64, String>,
}

impl Ledger {
    pub fn submitting(&mut self, name: &str, wish: Wish) {
        self.note(format_args!("submitting {name}: {wish}"));
        let call = self.histories.ids.call(name.to_owned());
        let (id, cancel_sent, requeues_sent, suspend_sent, update_sent, has_lost_holder, is_excused, ids) =
            Default::default();
        let job = Job {
            wish,
            uid: 0,
            id,
            cancel_sent,
            requeues_sent,
            suspend_sent,
            update_sent,
            has_lost_holder,
            is_excused,
            ids,
            call,
        };
        self.jobs.by_name.insert(name.to_owned(), job);
    }

    pub fn job(&mut self, name: &str) -> &mut Job {
        self.jobs.by_name.get_mut(name).expect("every job was submitted by a client")
    }

    pub fn acknowledged(&mut self, name: &str, id: u64) {
        self.note_count("jobs acknowledged", format_args!("{name} is job {id}"));
        self.cue(Cue::Acknowledgement, "");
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
