//! A running step in Slurm's terms: the rows of `squeue --steps` and the records of `scontrol show step`.

use std::collections::HashMap;

use itertools::Itertools;
use muster_proto::{UNLIMITED, pb, step};

use super::format::{Field, NO_LETTER};
use super::job::{Job, gres_request, state_names};
use super::show::Record;
use super::text::{self, elapsed, long_duration, memory, or_null, short_duration};
use crate::{hostlist, request};

pub const FORMAT: &str = "%.15i %.8j %.9P %.8u %.9M %N";
pub const SORT: &str = "P,i";

/// `JOB[_TASK][.STEP]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub job: pb::JobTarget,
    /// `None` is all of the job's steps.
    pub step: Option<u32>,
}

impl Target {
    pub fn parse(text: &str) -> Option<Self> {
        let (job, step) = match text.split_once('.') {
            Some((job, name)) => (job, Some(step::parse(name)?)),
            None => (text, None),
        };
        Some(Self { job: request::parse_targets(job).ok()?.into_iter().exactly_one().ok()?, step })
    }

    pub fn matches(&self, Step { job, plan }: &Step) -> bool {
        let is_its_job = match (&self.job.tasks, job.tasks.as_deref()) {
            (None, _) => match self.job.component {
                Some(offset) => job.record.is_component(self.job.id, offset),
                None if self.step.is_none() && job.record.leader().0 == self.job.id => true,
                None => [job.record.id, job.array_id()].contains(&self.job.id),
            },
            (Some(wanted), Some(own)) => job.array_id() == self.job.id && !wanted.intersection(own).is_empty(),
            (Some(_), None) => false,
        };
        is_its_job && self.step.is_none_or(|id| id == plan.id)
    }
}

pub struct Step<'a> {
    pub job: Job<'a>,
    pub plan: &'a pb::StepPlan,
}

impl Step<'_> {
    pub fn uses_any(&self, nodes: &[String]) -> bool {
        self.plan.shares.iter().any(|share| nodes.contains(&share.node))
    }

    pub(super) fn id_text(&self) -> String {
        // As in Slurm, a component's steps go by its own id here.
        let job = self.job.record.component.map_or_else(|| self.job.id_text(), |_| self.job.record.id.to_string());
        format!("{job}.{}", step::Name(self.plan.id))
    }

    pub(super) fn nodes(&self) -> String {
        hostlist::compress(self.plan.shares.iter().map(|share| &share.node))
    }

    fn tasks(&self) -> u32 {
        self.plan.tasks()
    }

    pub(super) fn cpus(&self) -> usize {
        self.plan.shares.iter().map(|share| share.cpus.len()).sum()
    }

    /// Its own, whatever its job's.
    pub(super) fn time_limit(&self) -> u32 {
        self.plan.origin.as_ref().map(|origin| origin.time_limit).filter(|&limit| limit != 0).unwrap_or(UNLIMITED)
    }

    pub(super) fn time_used(&self) -> u32 {
        let suspended = self.job.run().and_then(|run| run.suspension.as_ref());
        elapsed(self.plan.started, suspended.map_or(self.job.style.now, |suspension| suspension.since))
    }

    pub(super) fn tres(&self) -> String {
        let shares = &self.plan.shares;
        let of_job: HashMap<_, _> = self.job.shares().iter().map(|share| (&share.node, share.memory)).collect();
        // One that books none may use all of the job's.
        let usable = |share: &pb::StepShare| match share.memory {
            0 => of_job.get(&share.node).copied().unwrap_or(0),
            booked => booked,
        };
        let booked = shares.iter().map(usable).fold(0, u64::saturating_add);
        let booked = if booked == 0 { String::new() } else { format!(",mem={}", memory(booked)) };
        let gres = shares.iter().flat_map(|share| &share.gres).map(|gres| (gres.name.as_str(), gres.count));
        format!("cpu={}{}{booked},node={}", self.cpus(), text::gres_tres(gres), shares.len())
    }

    /// What it has on its first node, in the form of a request.
    pub(super) fn gres_per_node(&self) -> String {
        let held = self.plan.shares.iter().take(1).flat_map(|share| &share.gres).map(|gres| (&gres.name, gres.count));
        held.into_grouping_map()
            .sum()
            .into_iter()
            .sorted()
            .map(|(name, count)| format!("gres:{name}:{count}"))
            .join(",")
    }

    /// With one task on each node the two are the same, and Slurm calls that cyclic.
    fn distribution(&self) -> &'static str {
        let ranks = self.plan.shares.iter().flat_map(|share| &share.ranks);
        if self.tasks() as usize > self.plan.shares.len() && ranks.is_sorted() { "Block" } else { "Cyclic" }
    }

    #[rustfmt::skip]
    pub fn record(&self) -> Record {
        let (job, plan) = (&self.job, self.plan);
        let distribution = if plan.id == step::BATCH { String::new() } else { format!(" Dist={}", self.distribution()) };
        let (host, pid) = plan.origin.as_ref().map_or(("", 0), |origin| (&origin.host, origin.pid));
        let mut record = Record::from(vec![
            format!("StepId={} UserId={} StartTime={} TimeLimit={}", self.id_text(), job.owner().uid, job.style.instant(plan.started, "Unknown"), long_duration(self.time_limit())),
            format!("State={} Partition={} NodeList={}", state_names(job.state()).0, job.partition(), self.nodes()),
            format!("Nodes={} CPUs={} Tasks={} Name={} Network=(null)", plan.shares.len(), self.cpus(), self.tasks(), plan.name),
            format!("TRES={}", self.tres()),
            "ResvPorts=(null)".to_owned(),
            format!("CPUFreqReq=Default{distribution}"),
            format!("SrunHost:Pid={}:{pid}", or_null(host)),
        ]);
        record.add_if_set("TresPerNode", &self.gres_per_node(), "");
        record
    }
}

#[rustfmt::skip]
pub fn fields<'a>() -> Vec<Field<Step<'a>>> {
    let field = Field::<Step<'a>>::new;
    let named = |name, header, text| field(NO_LETTER, name, header, text);
    vec![
        field('A', "NumTasks", "TASKS", |s| s.tasks().to_string()).natural(),
        field('b', "tres-per-node", "TRES_PER_JOB", |s| or_null(s.gres_per_node())),
        field('i', "StepId", "STEPID", Step::id_text).by(|s| (s.job.id_rank() << 32) + i128::from(s.plan.id)),
        field('j', "StepName", "NAME", |s| s.plan.name.clone()),
        field('l', "TimeLimit", "TIME_LIMIT", |s| short_duration(s.time_limit())).by(|s| s.time_limit().into()).uncut(),
        field('M', "TimeUsed", "TIME", |s| short_duration(s.time_used())).by(|s| s.time_used().into()).uncut(),
        field('N', "Nodes", "NODELIST", Step::nodes).natural().uncut_header(),
        field('P', "Partition", "PARTITION", |s| s.job.partition()),
        field('S', "StartTime", "START_TIME", |s| s.job.style.instant(s.plan.started, "N/A")).by(|s| s.plan.started.into()),
        field('u', "UserName", "USER", |s| s.job.user()),
        field('U', "UserId", "UID", |s| s.job.owner().uid.to_string()).natural(),
        named("ArrayJobId", "ARRAY_JOB_ID", |s| s.job.record.array_id.to_string()).natural(),
        named("ArrayTaskId", "ARRAY_TASK_ID", |s| s.job.task_text().unwrap_or("N/A".into())).natural(),
        named("Cluster", "CLUSTER", |s| s.job.style.cluster.clone()),
        named("JobId", "JOB_ID", |s| s.job.record.id.to_string()).natural(),
        named("NumCPUs", "NUM_CPUS", |s| s.cpus().to_string()).natural(),
        named("StepState", "STATE", |s| state_names(s.job.state()).0.into()),
        named("Gres", "TRES_PER_JOB", |s| or_null(s.gres_per_node())),
        // A step's plan has what it got and not what it asked for, so these are what it inherits from its job.
        named("cpus-per-tres", "CPUS_PER_TRES", |s| or_null(s.job.cpus_per_tres())),
        named("mem-per-tres", "MEM_PER_TRES", |s| or_null(s.job.memory_per_tres())),
        named("tres-per-job", "TRES_PER_STEP", |s| or_null(gres_request(s.job.request().gres_per_job()))),
        named("tres-per-socket", "TRES_PER_SOCKET", |s| or_null(gres_request(s.job.request().gres_per_socket()))),
        named("tres-per-step", "TRES_PER_STEP", |s| or_null(gres_request(s.job.request().gres_per_job()))),
        named("tres-per-task", "TRES_PER_TASK", |s| or_null(gres_request(s.job.request().gres_per_task()))),
        // Features that Muster lacks, with the value that Slurm shows when they are not used.
        named("Container", "CONTAINER", |_| or_null("")),
        named("CPUFreq", "CPU_FREQ", |_| "Unknown-Unknown:Unknown".into()),
        named("Network", "NETWORK", |_| or_null("")),
        named("ResvPort", "RESERVED_PORTS", |_| or_null("")),
        named("ResvPorts", "RESERVED_PORTS", |_| or_null("")),
        named("tres-bind", "TRES_BIND", |_| or_null("")),
        named("tres-freq", "TRES_FREQ", |_| or_null("")),
    ]
}
