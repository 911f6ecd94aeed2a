//! One replay. At each moment the runs that are due end, then the new jobs come, and then the planner decides.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use muster_proto::pb::{self, user_command::Kind};
use muster_proto::{JobId, Timestamp};
use muster_scheduler::JobEvent;
use muster_slurm::{errors, request};

use crate::accounts::{self, user_of};
use crate::agents::Agents;
use crate::cluster::{Cluster, root};
use crate::figures::{Figures, Ledger};
use crate::trace::{Job, Trace};

/// Jobs that an idle cluster has not started this long after the last one came or ended never will.
const PATIENCE: i64 = 7 * 86_400;
const FIRST_UID: u32 = 1000;

pub struct Policy {
    /// What the report calls it.
    pub name: String,
    pub site: pb::SiteConfig,
    /// The output of `sacctmgr dump`.
    pub accounts: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PolicyError(String);

impl From<pb::Refusal> for PolicyError {
    fn from(refusal: pb::Refusal) -> Self {
        Self(format!("{}: {}", errors::text(&refusal), refusal.details.join("; ")))
    }
}

/// `progress` is told how many of the jobs are over.
pub fn replay(trace: &Trace, policy: &Policy, mut progress: impl FnMut(usize)) -> Result<Figures, PolicyError> {
    let mut replay = Replay::new(trace, policy)?;
    let (mut arrivals, mut last_change) = (trace.jobs.iter().peekable(), replay.cluster.now);
    loop {
        let Replay { cluster, agents, queued, .. } = &mut replay;
        let coming = arrivals.peek().map(|job| job.arrival).into_iter().chain(agents.next_end()).min();
        let timer =
            cluster.next_moment().filter(|&at| coming.is_some() || (!queued.is_empty() && at < last_change + PATIENCE));
        let Some(now) = coming.into_iter().chain(timer).min() else { return Ok(replay.conclude()) };
        cluster.now = now.max(cluster.now);
        if coming == Some(now) {
            last_change = now;
        }
        agents.end_due_runs(cluster);
        replay.follow_events();
        replay.cluster.tick();
        arrivals.peeking_take_while(|job| job.arrival <= now).for_each(|job| replay.submit(job));
        replay.follow_events();
        while replay.cluster.plan() {
            replay.follow_events();
        }
        let waiting = replay.queued.len() - replay.agents.run_count();
        replay.ledger.sample(replay.cluster.now, replay.agents.busy_cpus, waiting as u64);
        progress(trace.jobs.len() - arrivals.len() - replay.queued.len());
    }
}

struct Replay<'a> {
    cluster: Cluster,
    agents: Agents,
    ledger: Ledger<'a>,
    /// Submitted and not over.
    queued: BTreeMap<JobId, &'a Job>,
    uids: HashMap<&'a str, u32>,
    strays: u64,
}

impl<'a> Replay<'a> {
    fn new(trace: &'a Trace, policy: &Policy) -> Result<Self, PolicyError> {
        let begin: Timestamp = trace.jobs.first().map_or(1, |job| job.arrival);
        let mut cluster = Cluster::new(policy.site.clone(), begin)?;
        let (state, mut notes) = (cluster.state(), Vec::new());
        if policy.site.submit_policy.as_ref().is_some_and(|policy| !policy.script.is_empty()) {
            notes.push("job_submit.lua was not run: the trace has the jobs as a policy left them".into());
        }
        let site = state.site();
        if policy.accounts.is_none() && (site.preemption.by_qos || site.priority.qos_weight > 0) {
            notes.push("without --accounts, no QOS had a priority or preempted another".into());
        }
        let in_service = |node: &pb::NodeConfig| if state.is_available(&node.name) { u64::from(node.cpus) } else { 0 };
        let cpus = site.nodes().map(|(_, node)| in_service(node)).sum();
        let cpus_of = |partition| site.nodes_of(partition).iter().map(|&node| in_service(site.node(node))).sum();
        let partitions = site.partitions().map(|(index, partition)| (partition.name.clone(), cpus_of(index))).collect();
        let change = match &policy.accounts {
            Some(dump) => {
                let (change, warnings) = accounts::from_dump(state, dump).map_err(PolicyError)?;
                notes.extend(warnings);
                Some(change)
            }
            None => accounts::matter_to(state.site()).then(|| {
                notes.push("without --accounts, all accounts and their users had equal shares and no limits".into());
                accounts::from_trace(state, trace)
            }),
        };
        change.map(|change| cluster.ask(root(), Kind::Accounts(change))).transpose()?;
        let ledger = Ledger::new(policy.name.clone(), cpus, partitions, begin, notes);
        Ok(Self {
            cluster,
            agents: Agents::default(),
            ledger,
            queued: BTreeMap::new(),
            uids: HashMap::new(),
            strays: 0,
        })
    }

    fn submit(&mut self, job: &'a Job) {
        let site = self.cluster.state().site();
        let named = |name: &str| (!name.is_empty()).then(|| name.to_owned());
        let partitions = job.partition.split(',').filter(|name| site.partition_named(name).is_some()).join(",");
        self.strays += u64::from(partitions.is_empty() && !job.partition.is_empty());
        let request = pb::JobRequest {
            account: named(&job.account),
            qos: named(&job.qos),
            partitions: named(&partitions),
            gres_per_job: named(&job.gres),
            licenses: named(&job.licenses),
            tasks: Some(job.cpus),
            min_nodes: job.nodes,
            max_nodes: job.nodes,
            memory: job.memory.filter(|_| site.selection.books_memory),
            time_limit: job.limit,
            ..Default::default()
        };
        let next_uid = FIRST_UID + self.uids.len() as u32;
        let uid = *self.uids.entry(user_of(job)).or_insert(next_uid);
        let user = pb::User { uid, gid: uid, name: user_of(job).into(), group: String::new() };
        let submitted = request::parse(&request).and_then(|parsed| {
            let submission = pb::Submission { request: Some(request), script: b"#!"[..].into(), environment: None };
            let submit = pb::Submit { submission: Some(submission), parsed: Some(parsed) };
            self.cluster.ask(pb::Caller { user: Some(user), ..Default::default() }, Kind::Submit(submit))
        });
        match submitted {
            Ok(id) => drop(self.queued.insert(id, job)),
            Err(refusal) => self.ledger.refused.add(errors::text(&refusal), job.line, &refusal.details.join("; ")),
        }
    }

    fn follow_events(&mut self) {
        loop {
            for run in self.agents.take_ended() {
                let job =
                    if run.is_requeued { self.queued.get(&run.job).copied() } else { self.queued.remove(&run.job) };
                job.into_iter().for_each(|job| self.ledger.count(job, &run, self.cluster.now));
            }
            let events = self.cluster.take_job_events();
            if events.is_empty() {
                return;
            }
            for (id, _) in
                events.into_iter().filter(|(_, what)| ![JobEvent::Submitted, JobEvent::Changed].contains(what))
            {
                self.queued.get(&id).inspect(|job| self.agents.follow(&mut self.cluster, id, job.run_time));
            }
        }
    }

    fn conclude(mut self) -> Figures {
        let reason = self.queued.keys().next().map(|&first| self.cluster.reason(first)).unwrap_or_default();
        for job in self.queued.values() {
            self.ledger.never_started.add("the job still waited when all else was over", job.line, &reason);
        }
        if self.strays > 0 {
            let note = "named no partition of this configuration, and went to the default one";
            self.ledger.notes.push(format!("{} of the jobs {note}", self.strays));
        }
        self.ledger.figures()
    }
}
